package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

// validate refuses what cannot be done to this cluster, before anything is changed.
func (p planner) validate() error {
	in := p.in
	versionProblems, err := p.plane.Validate(in)
	if err != nil {
		return err
	}
	if problems := slices.Concat(p.checkImmutableFields(), versionProblems, p.checkSkew(), p.checkPoolRules()); len(problems) > 0 {
		return problems
	}
	if err := p.checkGroups(); err != nil || in.Restore != nil || p.options.exporting {
		return err
	}
	if in.Record.Restoring != nil {
		return fmt.Errorf("cluster %s is half restored: run `drover restore` to finish", p.File.Name)
	}
	hosts := etcd.WithVolumes(etcd.HostsOf(in.Inventory.Machines, in.Record.DedicatedEtcd), in.Inventory.Volumes)
	if in.Kubernetes.APIError != nil && in.Bootstrap.DataLost(hosts) {
		return etcd.ErrLost
	}
	return nil
}

func (p planner) checkImmutableFields() (problems spec.Problems) {
	record, network := p.in.Record, p.File.Network
	checkRange := func(path string, had, want netip.Prefix) {
		if want.IsValid() && want != had {
			problems = append(problems, p.File.Problem(path, "%s is %s, and cannot change to %s in a cluster that exists", path, had, want))
		}
	}
	checkRange("network.pods", record.Pods, network.Pods)
	checkRange("network.services", record.Services, network.Services)
	checkRange("network.nodes", record.Nodes, network.Nodes)
	if had := record.NetworkPlugin; network.Plugin != had {
		problems = append(problems, p.File.Problem("network.plugin", "the pod network is %s, and cannot change in a cluster that exists", cmp.Or(had, "drover's own")))
	}
	if (p.File.Etcd != nil) != record.DedicatedEtcd {
		problems = append(problems, p.File.Problem("etcd", "etcd runs on the %s machines, and cannot move in a cluster that exists", record.EtcdGroup()))
	}
	return problems
}

// checkSkew keeps every kubelet at or behind the API servers, and not too far behind.
func (p planner) checkSkew() (problems spec.Problems) {
	refuse := func(path, format string, args ...any) {
		problems = append(problems, p.File.Problem(path, format, args...))
	}
	api := slices.MaxFunc([]string{p.in.Versions.Kubernetes, p.in.Catalog.Managed.Running}, component.Compare)
	for _, pool := range p.in.Pools {
		path, version := "pools."+pool.Name, pool.Versions.Kubernetes
		switch {
		case pool.IsControl() || pool.Deleted:
		case component.Compare(version, api) > 0:
			refuse(path+".kubernetes", "pool %s would run Kubernetes %s, which is newer than the control plane's %s", pool.Name, version, api)
		case state.Minor(api)-state.Minor(version) > spec.MaxSkew:
			refuse(path+".kubernetes", "pool %s would run Kubernetes %s, more than %d minor versions behind the control plane's %s", pool.Name, version, spec.MaxSkew, api)
		case p.in.DefersUpgrade() && p.in.Record.Pools[pool.Name].Good == "":
			refuse(path, "pool %s cannot be created until the control plane is upgraded, which this run would not do", pool.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.in.Record.Pools)) {
		switch running, _ := p.in.Running(name); {
		case running.Empty() || name == state.ControlPlane || name == state.Etcd:
		case state.Minor(api)-state.Minor(running.Oldest) > spec.MaxSkew:
			refuse("kubernetes", "pool %s still runs Kubernetes %s, too far behind %s: roll it first", name, running.Oldest, api)
		case p.in.Restore != nil && state.Minor(running.Newest) > state.Minor(api):
			refuse("kubernetes", "pool %s runs Kubernetes %s, so the control plane cannot be restored as %s", name, running.Newest, api)
		}
	}
	return problems
}

func (p planner) checkPoolRules() (problems spec.Problems) {
	if p.Infra.PoolRules.ValidateChange == nil {
		return nil
	}
	for _, pool := range p.in.Pools {
		stored := p.in.Record.Pools[pool.Name]
		group, exists := p.in.Inventory.Group(pool.Name)
		running, _ := p.in.Running(pool.Name)
		change := provider.PoolChange{
			Name: pool.Name, Exists: exists, OldestVersion: running.Oldest, NewestVersion: running.Newest,
			RunningVersion: p.in.Catalog.Managed.Running, NextVersion: p.in.ManagedVersion, Upgrading: p.in.Upgrading,
			RollingBack: p.in.RollBackTo != "",
			HasMachines: slices.ContainsFunc(p.in.Inventory.Machines, func(m nodegroup.Machine) bool { return m.Group == pool.Name }),
		}
		old, known := stored.Revisions[group.Revision]
		if !known {
			change.AppliedExternally = true
			old, known = stored.Revisions[stored.Good]
		}
		if exists && known {
			change.Old = &provider.PoolTemplate{MachineTemplate: old.Template.MachineTemplate, Arch: old.Arch}
		}
		if !pool.Deleted {
			change.New = &provider.PoolTemplate{MachineTemplate: pool.Template.MachineTemplate, Arch: pool.Arch}
			change.New.Version = pool.Versions.Kubernetes
		}
		problems = append(problems, p.Infra.PoolRules.ValidateChange(change)...)
	}
	return problems
}

// checkGroups asks the provider whether it could create the groups.
func (p planner) checkGroups() error {
	if p.Infra.Validate == nil {
		return nil
	}
	var groups []provider.GroupConfig
	for _, pool := range p.in.Templates() {
		group, err := p.plane.Group(p.in, pool, pool.Revision, pool.Min)
		if err != nil {
			return err
		}
		groups = append(groups, group)
	}
	return p.Infra.Validate(groups)
}
