package controlplane

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
)

// workerPool is a pool of the file, before its image and versions are filled in.
func (e Env) workerPool(name string) state.Pool {
	given := e.File.Pools[name]
	p := state.Pool{Name: name, Role: nodegroup.Worker, Tags: map[string]string{}, Roll: given.Roll}
	p.Min, p.Max = given.Bounds()
	maps.Copy(p.Tags, e.File.Tags)
	maps.Copy(p.Tags, given.Tags)
	p.Template = state.Template{MaxPods: given.MaxPods, Kubelet: given.Kubelet, CloudInit: given.CloudInit}
	p.Template.Instance = given.Instance
	if ownRole := e.Infra.PoolRules.OwnRole; ownRole != nil {
		p.Template.OwnRole = ownRole(given)
	}
	p.Settings.Bounds = nodegroup.Bounds{Min: p.Min, Max: p.Max}
	p.Settings.Labels = given.Labels
	for _, taint := range given.Taints {
		p.Settings.Taints = append(p.Settings.Taints, boot.Taint(taint))
	}
	if e.Infra.Features.TerminationNotices {
		p.Settings.DrainTimeout = given.Roll.DrainTimeout
	}
	return p
}

// shapeFunc says which templates' nodes have the same room for pods.
type shapeFunc func(state.Template) nodegroup.Shape

func (e Env) baseShape(template state.Template) nodegroup.Shape {
	shape := nodegroup.Shape{
		MaxPods:  template.MaxPods,
		Settings: resource.Digest(state.Template{Kubelet: template.Kubelet, CloudInit: template.CloudInit}),
	}
	if !e.Infra.Features.ReusesHosts && len(e.File.MachineTypes(template.Instance)) <= 1 {
		template.Image = ""
		shape.Hardware = resource.Digest(template.Instance)
	}
	return shape
}

func recordedShapes(stored state.PoolRecord, shape shapeFunc) map[string]nodegroup.Shape {
	shapes := map[string]nodegroup.Shape{}
	for name, revision := range stored.Revisions {
		shapes[name] = shape(revision.Template)
	}
	return shapes
}

// withHistory completes the file's pools from what is stored, and appends those that the file has dropped.
func withHistory(pools []state.Pool, request state.Request, observed state.Observed, shape shapeFunc) (all []state.Pool) {
	for _, p := range pools {
		stored := observed.Record.Pools[p.Name]
		p.Retry = request.Retry
		p.Shapes = recordedShapes(stored, shape)
		p.Shapes[p.Revision] = shape(p.Template)
		if settings, known := observed.Settings.Pools[p.Name]; known {
			if !p.IsControl() {
				p.Settings = p.Settings.WithRemovedKeys(settings)
			}
			p = stageLabels(p, settings, stored.History, request.Scope == roll.Everything)
		}
		all = append(all, p)
	}
	for _, name := range slices.Sorted(maps.Keys(observed.Record.Pools)) {
		if !hasPool(pools, name) {
			group, _ := observed.Inventory.Group(name)
			p := deletedPool(name, group, observed.Record, shape)
			// Its group may still launch a machine.
			p.Settings = observed.Settings.Pools[name]
			p.Retry = request.Retry
			all = append(all, p)
		}
	}
	return all
}

func hasPool(pools []state.Pool, name string) bool {
	return slices.ContainsFunc(pools, func(p state.Pool) bool { return p.Name == name })
}

// deletedPool keeps its last roll settings.
func deletedPool(name string, group nodegroup.Group, record state.Record, shape shapeFunc) state.Pool {
	return state.Pool{
		Name: name, Role: nodegroup.Worker, Tags: group.Tags, Revision: record.RevisionFor(group), Deleted: true,
		Roll: *cmp.Or(record.Pools[name].Roll, &state.DefaultRoll), Shapes: recordedShapes(record.Pools[name], shape),
	}
}

// stageLabels ties a change of labels or taints to the roll that comes with it. Old machines then
// keep what they have, and a rollback reverts the whole change.
func stageLabels(p state.Pool, stored boot.PoolSettings, history nodegroup.History, rolls bool) state.Pool {
	if history.Good == "" || history.Good == p.Revision {
		return p
	}
	// The labels or taints may be why it failed.
	if rolls && history.Failed == p.Revision && !p.Settings.SameLabelsAndTaints(stored) {
		p.Retry = true
	}
	staged := stored.Previous != nil && stored.Revision != history.Good
	good := stored.ForRevision(history.Good)
	if (rolls || staged) && !p.Settings.SameLabelsAndTaints(good) {
		p.Settings.Previous = new(boot.PoolSettings{Labels: good.Labels, Taints: good.Taints}.WithRemovedKeys(p.Settings))
		p.Settings.Revision = p.Revision
	}
	return p
}

// selectPools drops the worker pools that a run with --pool leaves alone.
func (e Env) selectPools(pools []state.Pool, only []string) ([]state.Pool, error) {
	for _, name := range only {
		if !hasPool(pools, name) {
			return nil, fmt.Errorf("cluster %s has no pool %q; `drover status` lists them", e.File.Name, name)
		}
	}
	return slices.DeleteFunc(pools, func(p state.Pool) bool { return len(only) > 0 && !p.IsControl() && !slices.Contains(only, p.Name) }), nil
}

// baseGroup is a group without its user data. The bounds stretch to its present size, since
// narrowing them would let a cloud remove machines without a drain.
func baseGroup(in state.Inputs, p state.Pool, revision string, size int) (provider.GroupConfig, state.Revision) {
	stored, known := in.Record.Pools[p.Name].Revisions[revision]
	if !known && revision == p.Revision {
		stored = p.NewRevision(in.Bundles)
	}
	group := nodegroup.GroupSpec{Name: p.Name, Role: p.Role, Min: min(p.Min, size), Max: max(p.Max, size), Tags: p.Tags, Revision: revision}
	return provider.GroupConfig{GroupSpec: group, Template: stored.Template.MachineTemplate}, stored
}
