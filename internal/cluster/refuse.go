package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

type refusal func(path, format string, args ...any)

// checkPossible refuses what cannot be done to this cluster, before anything is touched.
func (w *work) checkPossible() error {
	var problems spec.Problems
	refuse := func(path, format string, args ...any) {
		problems = append(problems, w.File.Problem(path, format, args...))
	}
	w.checkFixed(refuse)
	if w.isHosted() {
		if err := w.checkOffered(); err != nil {
			return err
		}
		w.checkHosted(refuse)
	} else if w.restore == nil {
		w.checkUpgradePath(refuse)
	}
	w.checkSkew(refuse)
	problems = append(problems, w.checkPoolRules()...)
	if len(problems) > 0 {
		return problems
	}
	if err := w.vet(); err != nil || w.restore != nil || w.options.exporting {
		return err
	}
	if w.record.Restoring != nil {
		return fmt.Errorf("cluster %s is half restored: run `drover restore` to finish", w.File.Name)
	}
	if w.kubernetes().APIError != nil && w.lineage.DataLost(etcd.WithVolumes(etcd.HostsOf(w.fleet.Machines, w.record.DedicatedEtcd), w.fleet.Volumes)) {
		return etcd.ErrLost
	}
	return nil
}

// vet asks a cloud whether it could make the groups.
func (w *work) vet() error {
	if w.site.Validate == nil {
		return nil
	}
	var groups []provider.GroupConfig
	for _, p := range w.allPools() {
		group, err := w.groupSpec(p, p.revision, p.min)
		if err != nil {
			return err
		}
		groups = append(groups, group)
	}
	return w.site.Validate(groups)
}

// checkTarget matters where two targets keep their stores in one place.
func (c *Cluster) checkTarget(record Record) error {
	if c.File.Target() != record.Target {
		return c.File.Problem(string(c.File.Target()), "cluster %s runs on %s, and cannot move", c.File.Name, record.Target)
	}
	return nil
}

func (w *work) checkFixed(refuse refusal) {
	for _, network := range []struct {
		path      string
		had, want netip.Prefix
	}{
		{"network.pods", w.record.Pods, w.File.Network.Pods},
		{"network.services", w.record.Services, w.File.Network.Services},
		{"network.nodes", w.record.Nodes, w.File.Network.Nodes},
	} {
		if network.want.IsValid() && network.want != network.had {
			refuse(network.path, "%s is %s, and cannot change to %s in a cluster that exists", network.path, network.had, network.want)
		}
	}
	if had := w.record.NetworkPlugin; w.File.Network.Plugin != had {
		refuse("network.plugin", "the pod network is %s, and cannot change in a cluster that exists", cmp.Or(had, "drover's own"))
	}
	if (w.File.Etcd != nil) != w.record.DedicatedEtcd {
		refuse("etcd", "etcd runs on the %s machines, and cannot move in a cluster that exists", w.etcdPool())
	}
}

func (w *work) checkPoolRules() (problems spec.Problems) {
	if w.site.PoolRules.ValidateChange == nil {
		return nil
	}
	for _, p := range w.pools {
		stored := w.record.Pools[p.name]
		group, exists := w.fleet.Group(p.name)
		running, _ := w.running(p.name)
		change := provider.PoolChange{
			Name: p.name, Exists: exists, OldestVersion: running.oldest, NewestVersion: running.newest,
			RunningVersion: w.plane.Running, NextVersion: w.planeVersion(), Upgrading: w.upgrading(),
			HasMachines: slices.ContainsFunc(w.fleet.Machines, func(m nodegroup.Machine) bool { return m.Group == p.name }),
		}
		old, known := stored.Revisions[group.Revision]
		if !known {
			change.AppliedExternally = true
			old, known = stored.Revisions[stored.Good]
		}
		if exists && known {
			change.Old = &provider.PoolTemplate{MachineTemplate: old.Template.MachineTemplate, Arch: old.Arch}
		}
		if !p.deleted {
			change.New = &provider.PoolTemplate{MachineTemplate: p.template.MachineTemplate, Arch: p.arch}
			change.New.Version = p.versions.Kubernetes
		}
		problems = append(problems, w.site.PoolRules.ValidateChange(change)...)
	}
	return problems
}

// minorOf reads the 34 of 1.34.3, or the 6 of 3.6.18.
func minorOf(version string) (minor int) {
	_, _ = fmt.Sscanf(version, "%d.%d", new(int), &minor) // versions are checked when they are read
	return minor
}

func (w *work) checkUpgradePath(refuse refusal) {
	kubernetes, _ := w.running(controlPlane)
	_, etcdVersions := w.running(w.etcdPool())
	for _, step := range []struct {
		path, name, want string
		has              span
	}{{"kubernetes", "Kubernetes", w.versions.Kubernetes, kubernetes}, {"versions.etcd", "etcd", w.versions.Etcd, etcdVersions}} {
		switch {
		case step.has == span{}:
		case component.Compare(step.want, step.has.newest) < 0:
			refuse(step.path, "the cluster runs %s %s, which only goes forward, and not to %s: set it to %[2]s or later, or go back with `drover restore`",
				step.name, step.has.newest, step.want)
			return
		case minorOf(step.want) > minorOf(step.has.oldest)+1:
			var path []string
			for minor := minorOf(step.has.oldest) + 1; minor <= minorOf(step.want); minor++ {
				path = append(path, fmt.Sprintf("%s.%d", step.want[:1], minor))
			}
			refuse(step.path, "the cluster runs %s %s, and cannot skip a minor version: run `drover up` with each of %s in turn",
				step.name, step.has.oldest, strings.Join(path, ", "))
			return
		}
	}
}

// checkSkew keeps every kubelet at or behind the API servers, and not too far behind.
func (w *work) checkSkew(refuse refusal) {
	api := w.versions.Kubernetes
	if component.Compare(w.plane.Running, api) > 0 {
		api = w.plane.Running
	}
	for _, p := range w.pools {
		path, version := "pools."+p.name+".kubernetes", p.versions.Kubernetes
		switch {
		case p.role != nodegroup.Worker || p.deleted:
		case component.Compare(version, api) > 0:
			refuse(path, "pool %s would run Kubernetes %s, which is newer than the control plane's %s", p.name, version, api)
		case minorOf(api)-minorOf(version) > spec.MaxSkew:
			refuse(path, "pool %s would run Kubernetes %s, more than %d minor versions behind the control plane's %s", p.name, version, spec.MaxSkew, api)
		case w.scope.Scope != roll.Everything && w.record.Pools[p.name].Good == "" && w.upgrading():
			refuse("pools."+p.name, "pool %s cannot be created until the control plane is upgraded, which this run would not do", p.name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(w.record.Pools)) {
		switch has, _ := w.running(name); {
		case has == span{} || name == controlPlane || name == etcdPool:
		case minorOf(api)-minorOf(has.oldest) > spec.MaxSkew:
			refuse("kubernetes", "pool %s still runs Kubernetes %s, too far behind %s: roll it first", name, has.oldest, api)
		case w.restore != nil && minorOf(has.newest) > minorOf(api):
			refuse("kubernetes", "pool %s runs Kubernetes %s, so the control plane cannot be restored as %s", name, has.newest, api)
		}
	}
}

// checkConfirmed guards what destroys a protected cluster's data.
func (c *Cluster) checkConfirmed(plan *report.Plan, confirm string) error {
	if confirm != "" && confirm != c.File.Name {
		return fmt.Errorf("--confirm says %q, but the file is for cluster %s", confirm, c.File.Name)
	}
	if !c.File.Protect || confirm != "" {
		return nil
	}
	guarded := slices.Clone(plan.Protected)
	for _, change := range plan.Changes {
		deletes := change.Action == resource.Delete && (change.Kind == report.PoolKind || change.Kind == report.ClusterKind)
		if deletes || change.Action == resource.Replace && change.Kind == report.DataKind {
			guarded = append(guarded, change.String())
		}
	}
	var errs []error
	for _, change := range guarded {
		errs = append(errs, fmt.Errorf("to %s needs --confirm %s, or `protect: false` in the file", change, c.File.Name))
	}
	return errors.Join(errs...)
}
