package cluster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
)

func (w *work) planPools() error {
	if err := w.chooseForced(); err != nil {
		return err
	}
	snapshot, stuck := w.snapshot(), w.upgradeIsStuck()
	if !stuck {
		w.planWorkloads(snapshot)
		snapshot.Options = w.scope
	}
	for i, outlook := range roll.Preview(snapshot) {
		p, goal := w.pools[i], snapshot.Pools[i]
		if stuck && p.role == nodegroup.Worker {
			w.Warnings = append(w.Warnings, fmt.Sprintf("pool %s is left as it is until the upgrade is tried again or taken back", p.name))
			continue
		}
		if err := w.planGroup(p, goal, outlook); err != nil {
			return err
		}
		w.planMachines(p, goal, outlook)
		for _, fate := range outlook.Unready {
			if snapshot.Cluster.APIError == nil && w.restore == nil {
				w.Warnings = append(w.Warnings, fmt.Sprintf("%s is not healthy; it is waiting for: %s", fate.Machine.Node, fate.Problem))
			}
		}
	}
	w.planPaused(snapshot)
	decision := roll.Decide(snapshot)
	for _, task := range decision.Tasks {
		if orphan, ok := task.Actions[0].(roll.DeleteNode); ok {
			w.add(resource.Delete, report.NodeKind, orphan.Node, "its machine is gone", "")
		}
	}
	if unknown := snapshot.Cluster.APIError; unknown != nil && w.exists() && w.restore == nil {
		w.Warnings = append(w.Warnings, fmt.Sprintf("this plan knows nothing of nodes and pods, because the API does not answer: %v", unknown))
	} else if w.exists() {
		w.idle = !decision.Busy && len(decision.Blocked) == 0 && !w.rollSettingsChanged()
		w.Warnings = append(w.Warnings, brokenDaemonWarnings(decision)...)
	}
	return nil
}

// rollSettingsChanged is true if the record is behind the file. That changes nothing in the cluster, so no plan lists it.
func (w *work) rollSettingsChanged() bool {
	return slices.ContainsFunc(w.pools, func(p pool) bool {
		stored := w.record.Pools[p.name].Roll
		if p.role != nodegroup.Worker || p.deleted {
			return false
		}
		if stored == nil {
			return len(p.roll.BeforeDrain) > 0
		}
		return len(differences(*stored, p.roll)) > 0
	})
}

// snapshot is the cluster as the roll engine would first see it.
func (w *work) snapshot() roll.Snapshot {
	now := time.Now()
	snapshot := roll.Snapshot{Now: now, Inventory: w.fleet, Cluster: w.kubernetes(), Options: w.scope, State: roll.State{Started: now}}
	for _, p := range w.pools {
		goal := w.goal(p)
		if p.retry {
			goal.History.Failed, goal.History.Cause = "", ""
		}
		snapshot.Pools = append(snapshot.Pools, goal)
	}
	snapshot.Inventory.Machines = slices.Clone(w.fleet.Machines)
	asked := map[string]bool{}
	for _, machine := range w.replace {
		asked[machine.ID] = true
	}
	for _, machine := range w.cancelled {
		asked[machine.ID] = false
	}
	for i, machine := range snapshot.Inventory.Machines {
		if replace, changed := asked[machine.ID]; changed {
			snapshot.Inventory.Machines[i].Marks.Replace = replace
		}
	}
	return snapshot
}

func (w *work) add(action resource.Action, kind, name, reason, goal string) {
	w.Changes = append(w.Changes, resource.Change{Action: action, Kind: kind, Name: name, Reason: reason, Goal: goal})
}

// inPlace is what of a pool changes without touching a machine, named as in the file.
type inPlace struct {
	Size   string            `json:"size"`
	Tags   map[string]string `json:"tags,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints map[string]string `json:"taints,omitempty"`
	Repair string            `json:"repair"`
	Drain  string            `json:"roll.drainTimeout"`
}

func inPlaceOf(fewest, most int, tags map[string]string, traits boot.PoolSettings) inPlace {
	settings := inPlace{Size: fmt.Sprint(fewest), Tags: tags, Labels: traits.Labels, Taints: map[string]string{}, Drain: traits.DrainTimeout.String()}
	if settings.Repair = "after " + traits.RepairAfter.String(); traits.RepairAfter == 0 {
		settings.Repair = "false"
	}
	if fewest != most {
		settings.Size = fmt.Sprintf("%d to %d", fewest, most)
	}
	for _, taint := range traits.Taints {
		settings.Taints[taint.Key+":"+taint.Effect] = taint.Value
	}
	return settings
}

func (w *work) planGroup(p pool, goal roll.Pool, outlook roll.PoolPreview) error {
	wanted := inPlaceOf(p.min, p.max, p.tags, p.traits)
	digest := resource.Digest(wanted) + "-" + p.revision
	group, exists := w.fleet.Group(p.name)
	switch {
	case p.deleted && w.scope.Scope == roll.Grow:
		w.Warnings = append(w.Warnings, fmt.Sprintf("pool %s is not in the file, and stays for now", p.name))
		return nil
	case p.deleted:
		reason := "it is not in the file"
		if len(p.roll.BeforeDrain) > 0 && len(outlook.Remove) > 0 {
			reason += "; its last beforeDrain hook runs for each machine"
		}
		w.add(resource.Delete, report.PoolKind, p.name, reason, "")
		return nil
	case !exists, w.neverUsed(group):
		w.add(resource.Create, report.PoolKind, p.name, "size "+wanted.Size, digest)
		return nil
	}

	if group.Desired > p.max && w.scope.Scope == roll.Grow {
		w.Warnings = append(w.Warnings, fmt.Sprintf("pool %s keeps its %d machines for now", p.name, group.Desired))
		if group.Min == p.min {
			group.Max = p.max
		}
	}
	had := inPlaceOf(group.Min, group.Max, group.Tags, w.settings.Pools[p.name])
	reasons := differences(had, wanted)
	if len(outlook.Relabel) > 0 && w.settings.Pools[p.name].SameLabelsAndTaints(p.traits) && w.scope.Scope != roll.Grow {
		reasons = append(reasons, "labels or taints are not as in the file on "+strings.Join(outlook.Relabel, ", "))
	}
	spec, err := w.groupSpec(p, group.Revision, 0)
	if err != nil {
		return err
	}
	if asFarAsItCanChange(group, spec).UserData != spec.UserData && (len(reasons) == 0 || !p.traits.SetByKubelet) {
		if group.Failure != "" && group.UserData == "" {
			reasons = append(reasons, "try again, after: "+group.Failure)
		} else {
			reasons = append(reasons, "new machines start with this drover")
		}
	}
	switch history := goal.History; {
	case history.Failed == p.revision:
		w.Failed = append(w.Failed, w.failedChange(p))
		if group.Revision != history.Good {
			reasons = append(reasons, "go back to the last good revision")
		}
	case group.Revision == p.revision:
	case w.scope.Scope == roll.Everything, history.Good == "", history.Good == p.revision:
		reasons = append(reasons, w.whyReplaced(p, group.Revision))
	default:
		w.Warnings = append(w.Warnings, fmt.Sprintf("pool %s: left for a later roll: %s", p.name, w.whyReplaced(p, group.Revision)))
	}
	if outlook.Unfinished && len(reasons)+len(outlook.Replace)+len(outlook.Remove) == 0 {
		w.add(resource.Update, report.PoolKind, p.name, report.TidyUp, digest)
	} else if len(reasons) > 0 {
		w.add(resource.Update, report.PoolKind, p.name, strings.Join(reasons, "; "), digest)
	}
	return nil
}

// failedChange describes a pool's change that was rolled back.
func (w *work) failedChange(p pool) report.FailedChange {
	history := w.record.Pools[p.name].History
	before, after := inPlaceOf(0, 0, nil, p.traits.ForRevision(history.Good)), inPlaceOf(0, 0, nil, p.traits)
	change := strings.Join(append([]string{w.whyReplaced(p, history.Good)}, differences(before, after)...), "; ")
	return report.FailedChange{p.name, change, history.Cause}
}

func (w *work) planMachines(p pool, goal roll.Pool, outlook roll.PoolPreview) {
	revision := p.revision
	if goal.History.Failed == revision {
		revision = goal.History.Good
	}
	for n := outlook.Size + 1; n <= outlook.Want; n++ {
		reason := fmt.Sprintf("size: %d → %d", outlook.Size, outlook.Want)
		if n > p.min {
			reason += ", for the pods that move there"
		}
		w.add(resource.Create, report.MachineKind, fmt.Sprintf("%s #%d", p.name, n), reason, revision)
	}
	group, _ := w.fleet.Group(p.name)
	switch {
	case len(outlook.Remove) == 0 || p.deleted:
	case p.role != nodegroup.Worker && p.min < group.Min:
		w.Protected = append(w.Protected, fmt.Sprintf("shrink %s from %d to %d machines", p.name, group.Min, p.min))
	case p.max == 0 && group.Max > 0:
		w.Protected = append(w.Protected, "empty pool "+p.name)
	}
	if len(outlook.Vacate) > 0 {
		w.add(resource.Update, report.PodsKind, "of "+p.name, fmt.Sprintf("those that do not tolerate its taints move off its nodes (%d), and the machines stay", len(outlook.Vacate)), "")
	}
	if outlook.TemporaryCanary {
		w.add(resource.Create, report.MachineKind, p.name+" canary", "tries the change, and is then removed", revision)
	}
	for _, fate := range outlook.Remove {
		w.scope.Planned[fate.Machine.Node] = true
		reason := fmt.Sprintf("size: %d → %d", outlook.Size, outlook.Want)
		if p.deleted {
			reason = "its pool is deleted"
		} else if fate.Machine.Unlisted {
			reason = "its host is not in the file"
		} else if outlook.Size <= outlook.Want {
			reason = "an interrupted run was removing it"
		}
		w.add(resource.Delete, report.MachineKind, fate.Machine.Node, reason+w.lostWith(p, fate.Machine), "")
	}
	for _, fate := range outlook.Replace {
		reason := "asked for by `drover roll`"
		switch {
		case fate.Machine.Revision != revision && revision != p.revision:
			reason = "it has the change that failed"
		case fate.Machine.Revision != revision:
			reason = w.whyReplaced(p, fate.Machine.Revision)
		case fate.Problem != "":
			reason = fate.Problem
			w.replace = append(w.replace, fate.Machine)
		}
		w.add(resource.Replace, report.MachineKind, fate.Machine.Node, reason+w.lostWith(p, fate.Machine), revision)
	}
	w.Warnings = append(w.Warnings, outlook.Warnings...)
}

// lostWith names the scratch volumes that go with a machine, by its own revision and not the file's.
func (w *work) lostWith(p pool, m nodegroup.Machine) string {
	if w.site.PoolRules.DataLoss == nil {
		return ""
	}
	if loss := w.site.PoolRules.DataLoss(w.record.Pools[p.name].Revisions[m.Revision].Template.MachineTemplate); loss != "" {
		return "; " + loss
	}
	return ""
}

// whyReplaced names the fields in which a revision differs from the file.
func (w *work) whyReplaced(p pool, revision string) string {
	stored, known := w.record.Pools[p.name].Revisions[revision]
	if !known {
		return fmt.Sprintf("revision %s → %s", revision, p.revision)
	}
	return strings.Join(differences(stored.Template, p.template), "; ")
}
