package controlplane

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// running returns the versions of the API servers and of etcd.
func running(observed state.Observed) (kubernetes, etcd state.VersionRange) {
	kubernetes, _ = observed.Running(state.ControlPlane)
	_, etcd = observed.Running(observed.Record.EtcdGroup())
	return kubernetes, etcd
}

// needsUpgrade is true until every API server and etcd member runs the wanted version.
func needsUpgrade(observed state.Observed, want component.Versions) bool {
	kubernetes, etcd := running(observed)
	return !kubernetes.Only(want.Kubernetes) || !etcd.Only(want.Etcd)
}

// upgrading is Desired.Upgrading, for inputs that have changed since they were resolved.
func upgrading(in state.Inputs) bool {
	return in.Restore == nil && needsUpgrade(in.Observed, in.Versions)
}

// interimEtcd is the etcd pool with the new etcd and the old kubelet, if an upgrade needs that
// step: etcd is upgraded before the API servers, and a kubelet may not be.
func interimEtcd(observed state.Observed, desired state.Desired) (interim []state.Pool) {
	kubernetes, etcd := running(observed)
	if kubernetes.Only(desired.Versions.Kubernetes) || etcd.Only(desired.Versions.Etcd) {
		return nil
	}
	versions := desired.Versions
	versions.Kubernetes = kubernetes.Oldest
	for _, p := range desired.WithRole(nodegroup.Etcd) {
		step := p.WithVersions(versions)
		step.Shapes[step.Revision] = p.Shapes[p.Revision]
		interim = append(interim, step)
	}
	return interim
}

// upgradeStages are the changes to the control plane and etcd, in the order that they are made.
func upgradeStages(in state.Inputs) []state.Pool {
	servers, members := in.WithRole(nodegroup.ControlPlane), in.WithRole(nodegroup.Etcd)
	if kubernetes, _ := running(in.Observed); len(in.Interim) == 0 && kubernetes.Only(in.Versions.Kubernetes) {
		return slices.Concat(members, servers)
	}
	return slices.Concat(in.Interim, servers, members)
}

// beforeUpgrade is true while an upgrade is due, and has not changed the control plane or etcd.
func beforeUpgrade(in state.Inputs) bool {
	kubernetes, etcd := running(in.Observed)
	hadOtherEtcd := slices.ContainsFunc(in.Record.KnownRevisions(state.Etcd), func(r state.Revision) bool {
		return r.Versions.Etcd != in.Versions.Etcd
	})
	etcdIsDone := hadOtherEtcd && etcd.Only(in.Versions.Etcd) && kubernetes.Oldest != in.Versions.Kubernetes
	begun := etcdIsDone || slices.ContainsFunc(in.Inventory.Groups, func(g nodegroup.Group) bool {
		return g.Role != nodegroup.Worker && g.Revision != in.Record.Pools[g.Name].Good
	})
	return upgrading(in) && !begun && !in.ControlRolledBack()
}

// Validate lets only a restore go back to an older version.
func (k kubeadm) Validate(in state.Inputs) (spec.Problems, error) {
	if in.Restore != nil {
		return nil, nil
	}
	kubernetes, etcd := running(in.Observed)
	if problems := k.checkUpgradePath("kubernetes", "Kubernetes", kubernetes, in.Versions.Kubernetes); problems != nil {
		return problems, nil
	}
	return k.checkUpgradePath("versions.etcd", "etcd", etcd, in.Versions.Etcd), nil
}

func (k kubeadm) checkUpgradePath(path, name string, has state.VersionRange, want string) spec.Problems {
	if has.Empty() {
		return nil
	}
	if component.Compare(want, has.Newest) < 0 {
		return k.refuse(path, "the cluster runs %s %s, which only goes forward, and not to %s: set it to %[2]s or later, or go back with `drover restore`",
			name, has.Newest, want)
	}
	var steps []string
	for minor := state.Minor(has.Oldest) + 1; minor <= state.Minor(want); minor++ {
		steps = append(steps, fmt.Sprintf("%s.%d", want[:1], minor))
	}
	if len(steps) > 1 {
		return k.refuse(path, "the cluster runs %s %s, and cannot skip a minor version: run `drover up` with each of %s in turn",
			name, has.Oldest, strings.Join(steps, ", "))
	}
	return nil
}

func (k kubeadm) planUpgrade(ctx context.Context, in state.Inputs) (plan report.Plan) {
	if !in.Upgrading || in.Scope != roll.Everything {
		return plan
	}
	if beforeUpgrade(in) {
		plan.Add(resource.Create, report.SnapshotKind, "before the upgrade", "then etcd, the control plane, system workloads and pools, in that order", "")
	}
	if len(in.Interim) > 0 {
		plan.Warn("each etcd machine is replaced twice: for etcd before the control plane, and for its kubelet after")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var warnings []string
	for _, machine := range remote.Running(in.Inventory, state.ControlPlane) {
		// Each API server knows only of the requests that it has served.
		deprecations, err := remote.Run(ctx, k.Infra, machine, boot.Deprecations, "")
		if err != nil {
			warnings = append(warnings, "APIs in use could not be checked: "+err.Error())
		}
		for _, used := range deprecations {
			if component.Compare(used.Removed, component.Series(in.Versions.Kubernetes)) <= 0 {
				warnings = append(warnings, fmt.Sprintf("%s is in use, and Kubernetes %s removes it", used.API, used.Removed))
			}
		}
	}
	slices.Sort(warnings)
	plan.Warnings = append(plan.Warnings, slices.Compact(warnings)...)
	return plan
}

// rollMachines replaces etcd's machines and the control plane's, before any worker's template
// changes. Plain growth is left to run beside the pools'.
func (k kubeadm) rollMachines(ctx context.Context, run *Run) error {
	if run.Planned.Scope != roll.Everything || run.Monitor.View == nil {
		return nil
	}
	if err := run.Relist(ctx, k.Infra.Nodes); err != nil {
		return err
	}
	if beforeUpgrade(run.Current()) {
		if err := run.Monitor.AwaitAPI(ctx, k.Progress); err != nil {
			return err
		}
		if _, err := k.TakeSnapshot(ctx, backup.Upgrade); err != nil {
			return err
		}
	}
	for _, p := range upgradeStages(run.Current()) {
		due := func(m nodegroup.Machine) bool {
			return m.Group == p.Name && (m.Revision != p.Revision || run.Replace.Has(m.ID))
		}
		if !slices.ContainsFunc(run.Inventory.Machines, due) {
			continue
		}
		if err := run.Converge(ctx, p); err != nil {
			return err
		}
		if err := run.Relist(ctx, k.Infra.Nodes); err != nil {
			return err
		}
		// The engine accepts the last good revision, but the later stages would get ahead of it.
		if run.Record.RolledBack(p) && upgrading(run.Current()) {
			return run.Record.FailedChange(p)
		}
	}
	return nil
}
