package controlplane

import (
	"fmt"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

// asksForRollback is true of a file that is older than a version which drover has applied. One that was left behind by an
// upgrade outside drover asks for nothing.
func (h hosted) asksForRollback(record state.Record, cloud provider.ManagedVersions, want string) bool {
	applied := record.Versions.Kubernetes == cloud.Running || record.RollingBackFrom == cloud.Running
	older := component.Compare(want, cloud.Running) < 0 && !state.Satisfies(cloud.Running, h.File.Kubernetes)
	return applied && older && cloud.Rollback != provider.Rollback{}
}

func (h hosted) refuseOlderVersion(in state.Inputs) spec.Problems {
	want, cloud := in.Versions.Kubernetes, in.Catalog.Managed
	if cloud.Rollback.Until.IsZero() {
		return h.refuse("kubernetes", "the cluster runs Kubernetes %s, which only goes forward, and not to %s: set it to %[1]s or later", cloud.Running, want)
	}
	return h.refuse("kubernetes", "the cluster was upgraded to Kubernetes %s outside drover, which rolls back only a version that it has applied: "+
		"set it to %[1]s, and to go back run `drover up --no-roll` before you set it to %s again", cloud.Running, want)
}

func (h hosted) checkRollback(in state.Inputs) spec.Problems {
	cloud := in.Catalog.Managed
	if obstacle := cloud.Rollback.Obstacle; obstacle != "" {
		return h.refuse("kubernetes", "the cluster runs Kubernetes %s, and cannot go back to %s: %s; set it to %[1]s or later",
			cloud.Running, in.RollBackTo, obstacle)
	}
	return nil
}

// confirmRollback guards the start of a rollback, since a file that is only out of date looks like one that was edited back.
func (h hosted) confirmRollback(in state.Inputs) report.Plan {
	running := in.Catalog.Managed.Running
	if in.RollBackTo == "" || in.Record.RollingBackFrom == running {
		return report.Plan{}
	}
	text := fmt.Sprintf("to go back from Kubernetes %s to %s needs `drover up --confirm %s`; if the file is only out of date, set kubernetes to %[1]s",
		running, in.RollBackTo, h.File.Name)
	return report.Plan{Warnings: []string{text}, Unconfirmed: []string{text}}
}

func rollbackWarnings(in state.Inputs) []string {
	cloud := in.Catalog.Managed
	until := cloud.Rollback.Until.UTC().Format(time.DateTime) + " UTC"
	switch {
	case in.RollBackTo == "":
		return nil
	case in.RollsBackControlPlane():
		return []string{fmt.Sprintf("the control plane goes back to Kubernetes %s last, so the pools must be finished by %s", in.RollBackTo, until)}
	}
	return []string{fmt.Sprintf("the control plane stays at Kubernetes %s until a run brings every pool to %s, which must be by %s",
		cloud.Running, in.RollBackTo, until)}
}
