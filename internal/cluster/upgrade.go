package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
)

// span is the oldest and the newest of some versions. Both are empty if there are none.
type span struct{ oldest, newest string }

func (s *span) include(version string) {
	if s.oldest == "" || component.Compare(version, s.oldest) < 0 {
		s.oldest = version
	}
	if s.newest == "" || component.Compare(version, s.newest) > 0 {
		s.newest = version
	}
}

func (s span) only(version string) bool { return s == span{} || s == span{version, version} }

// running is the versions that a pool has reached. A machine that never joined has changed
// nothing, so its version can still be abandoned.
func (w *work) running(pool string) (kubernetes, etcd span) {
	stored, cluster := w.record.Pools[pool], w.kubernetes()
	include := func(name string) {
		if revision, known := stored.Revisions[name]; known {
			kubernetes.include(revision.Versions.Kubernetes)
			etcd.include(revision.Versions.Etcd)
		}
	}
	for _, machine := range w.fleet.Machines {
		_, joined := cluster.Nodes[machine.Node]
		if machine.Group == pool && machine.State != nodegroup.Terminating && (joined || cluster.APIError != nil && machine.Boot.Failure == "") {
			include(machine.Revision)
		}
	}
	if kubernetes == (span{}) {
		include(stored.Good)
	}
	include(stored.Joined)
	return kubernetes, etcd
}

func (w *work) etcdPool() string {
	if w.record.DedicatedEtcd {
		return etcdPool
	}
	return controlPlane
}

// upgrading is true until every API server runs the file's Kubernetes, and etcd its version.
func (w *work) upgrading() bool {
	if w.isHosted() {
		return w.upgradingHosted()
	}
	kubernetes, _ := w.running(controlPlane)
	_, etcd := w.running(w.etcdPool())
	return w.restore == nil && (!kubernetes.only(w.versions.Kubernetes) || !etcd.only(w.versions.Etcd))
}

// beforeUpgrade is true while an upgrade is due, and has not touched the control plane or etcd.
func (w *work) beforeUpgrade() bool {
	kubernetes, _ := w.running(controlPlane)
	_, etcd := w.running(w.etcdPool())
	etcdIsDone := w.record.DedicatedEtcd && etcd.only(w.versions.Etcd) && kubernetes.oldest != w.versions.Kubernetes &&
		slices.ContainsFunc(w.knownRevisions(etcdPool), func(r Revision) bool { return r.Versions.Etcd != w.versions.Etcd })
	begun := slices.ContainsFunc(w.fleet.Groups, func(g nodegroup.Group) bool {
		return g.Role != nodegroup.Worker && g.Revision != w.record.Pools[g.Name].Good
	})
	return w.upgrading() && !begun && !etcdIsDone && !slices.ContainsFunc(w.controlStages(), w.rolledBack)
}

// rolledBack is true of a change that has failed, and that this run does not try again.
func (w *work) rolledBack(p pool) bool {
	return !w.options.Retry && !p.retry && w.record.Pools[p.name].Failed == p.revision
}

// upgradeIsStuck is true of a run that will stop at the control plane, and never reach the pools.
func (w *work) upgradeIsStuck() bool {
	return w.scope.Scope == roll.Everything && w.upgrading() && slices.ContainsFunc(w.controlStages(), w.rolledBack)
}

// interimEtcd is the etcd pool with the new etcd and the old kubelet, if an upgrade needs that
// step: etcd goes before the API servers, and a kubelet may not.
func (w *work) interimEtcd() (interim pool, needed bool) {
	kubernetes, _ := w.running(controlPlane)
	_, etcd := w.running(etcdPool)
	if !w.record.DedicatedEtcd || w.restore != nil || kubernetes.only(w.versions.Kubernetes) || etcd.only(w.versions.Etcd) {
		return pool{}, false
	}
	versions := w.versions
	versions.Kubernetes = kubernetes.oldest
	return w.etcdGroup(versions), true
}

func (w *work) planUpgrade(ctx context.Context) {
	if w.isHosted() {
		w.warnOfHost()
		return
	}
	if !w.upgrading() || w.scope.Scope != roll.Everything {
		return
	}
	if w.beforeUpgrade() {
		w.add(resource.Create, report.SnapshotKind, "before the upgrade", "then etcd, the control plane, system workloads and pools, in that order", "")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, needed := w.interimEtcd(); needed {
		w.Warnings = append(w.Warnings, "each etcd machine is replaced twice: for etcd before the control plane, and for its kubelet after")
	}
	var warnings []string
	for _, machine := range liveMachines(w.fleet, controlPlane) {
		// Each server knows only of the calls that it has had.
		deprecations, err := order(ctx, w.session, machine, boot.Deprecations, "")
		if err != nil {
			warnings = append(warnings, "APIs in use could not be checked: "+err.Error())
		}
		for _, used := range deprecations {
			if component.Compare(used.Removed, component.Series(w.versions.Kubernetes)) <= 0 {
				warnings = append(warnings, fmt.Sprintf("%s is in use, and Kubernetes %s removes it", used.API, used.Removed))
			}
		}
	}
	slices.Sort(warnings)
	w.Warnings = append(w.Warnings, slices.Compact(warnings)...)
}

// rollControlPlane replaces etcd's machines and then the control plane's, before any worker's
// template changes. It leaves plain growth to be done beside the pools'.
func (w *work) rollControlPlane(ctx context.Context) (err error) {
	if w.scope.Scope != roll.Everything || w.view == nil || w.isHosted() {
		return nil
	}
	if w.fleet, err = w.site.Nodes.List(ctx); err != nil {
		return err
	}
	if w.beforeUpgrade() {
		if err := w.awaitAPI(ctx); err != nil {
			return err
		}
		if _, err := w.takeSnapshot(ctx, backup.Upgrade); err != nil {
			return err
		}
	}
	for _, p := range w.controlStages() {
		outdated := func(m nodegroup.Machine) bool { return m.Group == p.name && m.Revision != p.revision }
		if !slices.ContainsFunc(w.fleet.Machines, outdated) && !slices.ContainsFunc(w.replace, func(m nodegroup.Machine) bool { return m.Group == p.name }) {
			continue
		}
		if err := w.converge(ctx, p); err != nil {
			return err
		}
		if w.fleet, err = w.site.Nodes.List(ctx); err != nil {
			return err
		}
		// The engine is content with the last good revision, but what follows would get ahead of it.
		if w.rolledBack(p) && w.upgrading() {
			return w.failedChange(p)
		}
	}
	return nil
}

// controlStages are the changes to the control plane and etcd, in the order that they are made.
func (w *work) controlStages() []pool {
	if interim, needed := w.interimEtcd(); needed {
		return []pool{interim, w.pools[0], w.pools[1]}
	}
	if kubernetes, _ := w.running(controlPlane); w.record.DedicatedEtcd && kubernetes.only(w.versions.Kubernetes) {
		return []pool{w.pools[1], w.pools[0]}
	}
	return w.controlPools()
}

// controlPools are the control plane and, if it has machines of its own, etcd.
func (w *work) controlPools() []pool {
	return slices.DeleteFunc(slices.Clone(w.pools), func(p pool) bool { return p.role == nodegroup.Worker })
}
