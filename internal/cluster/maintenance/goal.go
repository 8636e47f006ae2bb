// Package maintenance works out what `drover maintain` wants of a cluster: what the store says was applied, with
// newer images and patch releases. Of the file it takes only what to follow, and how to roll.
package maintenance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
)

// Goal is what one run wants.
type Goal struct {
	file   *spec.Cluster
	record state.Record
	// pools has those that the store and the file both have.
	pools map[string]poolGoal
	// hostedPatch is a newer patch release for a control plane that the cloud runs.
	hostedPatch string
	// takesCA is set if pools are rolled for a new CA of such a control plane.
	takesCA bool
	// Notes say what is not taken, and why.
	Notes []string
}

// poolGoal is one pool's revision, and what is newer.
type poolGoal struct {
	// base is the revision that the pool has, or that an earlier run has begun to give it.
	base state.Revision
	// follows is the key of the pool's line of images, and is empty if the file fixes its image.
	follows string
	// image and kubernetes are empty unless they are newer than base's.
	image, kubernetes string
}

func (p poolGoal) updated() bool { return p.image != "" || p.kubernetes != "" }

func (p poolGoal) imageOrBase() string { return cmp.Or(p.image, p.base.Template.Image) }

func (p poolGoal) version() string { return cmp.Or(p.kubernetes, p.base.Versions.Kubernetes) }

// New returns the goal of a run that takes no new update.
func New(file *spec.Cluster, record state.Record) *Goal {
	g := &Goal{file: file, record: record, pools: map[string]poolGoal{}}
	for name, pool := range record.Pools {
		_, inFile := file.Pools[name]
		if base, known := pool.Revisions[pool.Applied()]; known && (inFile || isControl(name)) {
			g.pools[name] = poolGoal{base: base}
		}
	}
	return g
}

func isControl(pool string) bool { return pool == state.ControlPlane || pool == state.Etcd }

func (g *Goal) names() []string { return slices.Sorted(maps.Keys(g.pools)) }

func (g *Goal) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(g.Notes, text) {
		g.Notes = append(g.Notes, text)
	}
}

// clusterVersion is the control plane's. A hosted one has no revision.
func (g *Goal) clusterVersion() string {
	if servers, own := g.pools[state.ControlPlane]; own {
		return servers.version()
	}
	return cmp.Or(g.hostedPatch, g.record.Versions.Kubernetes)
}

// Upgrades is true if this run or an earlier one has chosen a patch release that some pool lacks.
func (g *Goal) Upgrades() bool {
	return g.hostedPatch != "" || slices.ContainsFunc(g.names(), g.patches)
}

func (g *Goal) patches(pool string) bool {
	stored := g.record.Pools[pool]
	return g.pools[pool].version() != stored.Revisions[stored.Good].Versions.Kubernetes
}

// File is a copy of the file with the machines and versions of the goal, so that the provider is asked about nothing
// that has not been applied. Hold completes what it resolves to.
func (g *Goal) File() *spec.Cluster {
	return g.fileWithLines(func(pool poolGoal) bool {
		// A cloud's image may be for one patch only.
		return pool.image != "" || pool.follows != "" && pool.kubernetes != "" && g.file.Hosted()
	})
}

// fileWithLines leaves the file's image in place for some pools, and gives the others their base's.
func (g *Goal) fileWithLines(keepsLine func(poolGoal) bool) *spec.Cluster {
	instance := func(name string, written spec.Instance) spec.Instance {
		applied := g.pools[name].base.Template.Instance
		if keepsLine(g.pools[name]) {
			applied.Image = written.Image
		}
		return applied
	}
	file, record := *g.file, g.record
	file.Kubernetes, file.Versions = g.clusterVersion(), g.overrides()
	file.Network = spec.Network{Pods: record.Pods, Services: record.Services, Plugin: record.NetworkPlugin}
	file.ControlPlane.Instance = instance(state.ControlPlane, file.ControlPlane.Instance)
	file.Etcd = nil
	if record.DedicatedEtcd {
		etcd := *cmp.Or(g.file.Etcd, &spec.Etcd{})
		etcd.Instance = instance(state.Etcd, etcd.Instance)
		file.Etcd = &etcd
	}
	file.Pools = map[string]spec.Pool{}
	for name, pool := range g.file.Pools {
		if goal, applied := g.pools[name]; applied {
			pool.Instance, pool.Kubernetes = instance(name, pool.Instance), ""
			if goal.version() != file.Kubernetes {
				pool.Kubernetes = goal.version()
			}
			file.Pools[name] = pool
		}
	}
	return &file
}

// overrides are the record's, without those of a change that the control plane or etcd has not taken.
func (g *Goal) overrides() spec.Versions {
	servers, own := g.pools[state.ControlPlane]
	if !own {
		return g.record.Overrides
	}
	overrides := servers.base.Overrides
	overrides.CoreDNS = g.record.Overrides.CoreDNS
	overrides.Etcd = g.pools[g.record.EtcdGroup()].base.Overrides.Etcd
	return overrides
}

// Record is the one that the goal was made from.
func (g *Goal) Record() state.Record { return g.record }

// Pin returns a copy of the record that has the new images, to plan with.
func (g *Goal) Pin() state.Record {
	record := g.record
	record.Pools = maps.Clone(record.Pools)
	for name, pool := range g.pools {
		if pool.image != "" {
			record.EditPool(name, func(p *state.PoolRecord) { p.Image = state.ImagePin{Follows: pool.follows, ID: pool.image} })
		}
	}
	return record
}

// Hold gives the pools that File has resolved to what the cluster has, in all but their updates. It leaves out those
// that another command has left half changed.
func (g *Goal) Hold(in state.Inputs) (state.Desired, error) {
	desired := in.Desired
	desired.Pools, desired.Interim = nil, nil
	for _, pool := range in.Pools {
		switch reason := g.whySkipped(in.Observed, pool); {
		case reason == "":
			desired.Pools = append(desired.Pools, g.hold(in.Observed, pool, g.takesUpdate(pool)))
		case pool.IsControl():
			return desired, fmt.Errorf("%s cannot be maintained, since %s; `drover up` comes first", pool.Name, reason)
		default:
			g.note("pool %s is skipped: %s", pool.Name, reason)
		}
	}
	if (in.Versions.CloudController == "") != (g.record.Versions.CloudController == "") {
		return desired, fmt.Errorf("cluster %s cannot be maintained while the file adds or removes its cloud controller; `drover up` comes first", in.Record.Name)
	}
	if in.Upgrading && !g.Upgrades() {
		return desired, fmt.Errorf("cluster %s cannot be maintained in the middle of an upgrade; `drover up` finishes that", in.Record.Name)
	}
	if in.RollBackTo != "" {
		return desired, fmt.Errorf("cluster %s cannot be maintained in the middle of a rollback; `drover up` finishes that", in.Record.Name)
	}
	for _, pool := range in.Interim {
		desired.Interim = append(desired.Interim, g.hold(in.Observed, pool, true))
	}
	return desired, nil
}

// takesUpdate is false if a new patch has brought an image that has failed before.
func (g *Goal) takesUpdate(resolved state.Pool) bool {
	pool := g.pools[resolved.Name]
	_, rejected := g.record.Rejection(resolved.Template.Image)
	return pool.updated() && (!rejected || resolved.Template.Image == pool.base.Template.Image)
}

func (g *Goal) whySkipped(observed state.Observed, pool state.Pool) string {
	stored := g.record.Pools[pool.Name]
	group, exists := observed.Inventory.Group(pool.Name)
	members := observed.Inventory.Members(pool.Name)
	size := group.Desired
	for _, machine := range members {
		if machine.Marks.Surplus != "" {
			size--
		}
	}
	changing := stored.Passed != "" || stored.Joined != "" || group.Revision != stored.Good && group.Revision != stored.Failed
	switch {
	case stored.Good == "" || !exists:
		return "it has not been created yet"
	case pool.Deleted:
		return "it is not in the file"
	case slices.ContainsFunc(members, func(m nodegroup.Machine) bool { return m.Unlisted }):
		return "one of its hosts is not in the file"
	case group.Edited != "":
		// Its tags are unknown, and the edit may be an urgent fix.
		return "someone has edited its launch template"
	case changing && stored.Applied() == stored.Good, len(stored.Forced) > 0:
		return "a roll that another command began is not finished"
	case size > appliedBounds(observed, pool, group).Max+1:
		// One too many is what a run leaves that is killed as it cancels a launch.
		return "it is waiting to shrink"
	}
	return ""
}

// appliedBounds prefers the settings, since a roll stretches the group's maximum.
func appliedBounds(observed state.Observed, pool state.Pool, group nodegroup.Group) nodegroup.Bounds {
	switch bounds := observed.Settings.Pools[pool.Name].Bounds; {
	case pool.IsControl():
		return nodegroup.Bounds{Min: group.Min, Max: group.Min}
	case bounds != nodegroup.Bounds{}:
		return bounds
	}
	return nodegroup.Bounds{Min: group.Min, Max: group.Max}
}

// hold starts from the stored template, so that a field which is added to the file later is held too.
func (g *Goal) hold(observed state.Observed, resolved state.Pool, updated bool) state.Pool {
	stored, base := g.record.Pools[resolved.Name], g.pools[resolved.Name].base
	group, _ := observed.Inventory.Group(resolved.Name)
	bounds := appliedBounds(observed, resolved, group)
	pool := state.Pool{
		Name: resolved.Name, Role: resolved.Role, Min: bounds.Min, Max: bounds.Max, Tags: group.Tags,
		Settings: observed.Settings.Pools[resolved.Name].ForRevision(stored.Good), Roll: resolved.Roll, Probe: resolved.Probe,
		Versions: base.Versions, Arch: base.Arch, Template: base.Template, Revision: stored.Applied(),
		Shapes: resolved.Shapes, Maintained: true,
	}
	if !pool.IsControl() {
		pool.Settings.Bounds = bounds
	}
	if g.takesCA && !g.isHalfway(pool.Name) {
		pool.Template.ClusterCA = resolved.Template.ClusterCA
	}
	if !updated && pool.Template.ClusterCA == base.Template.ClusterCA {
		return pool
	}
	if updated {
		pool.Template.Image = resolved.Template.Image
	}
	if updated && (resolved.Versions.Kubernetes != base.Versions.Kubernetes || resolved.Template.Etcd != base.Template.Etcd) {
		pool.Template.Etcd, pool.Versions = resolved.Template.Etcd, resolved.Versions
	}
	pool = pool.WithVersions(pool.Versions)
	pool.Shapes[pool.Revision] = pool.Shapes[stored.Good]
	// The update itself has no rejection, so a failure of this revision was no verdict on it.
	pool.Retry = stored.Failed == pool.Revision
	return pool
}
