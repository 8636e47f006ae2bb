package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// pool is a group as the file wants it: the control plane, a pool, or one that is to be deleted.
type pool struct {
	name     string
	role     nodegroup.Role
	min, max int
	tags     map[string]string
	traits   boot.PoolSettings
	versions component.Versions
	arch     string
	template Template
	revision string
	roll     spec.Roll
	deleted  bool
	// retry is set if a change of it that failed is to be tried again.
	retry bool
}

// defaultRoll serves the groups that the file gives no settings for.
var defaultRoll = spec.Roll{Surge: nodegroup.Count(1), JoinTimeout: 10 * time.Minute, DrainTimeout: 15 * time.Minute}

// controlGroup is the control plane or etcd, before its template is filled in.
func (s *session) controlGroup(role nodegroup.Role, size int, instance spec.Instance, versions component.Versions) pool {
	key := "node-role.kubernetes.io/" + string(role)
	p := pool{name: string(role), role: role, min: size, max: size, tags: s.File.Tags, roll: defaultRoll}
	p.roll.Soak = s.File.PoolDefaults.Roll.Soak
	p.traits = boot.PoolSettings{
		Labels:      map[string]string{key: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""},
		Taints:      []boot.Taint{{Key: key, Effect: "NoSchedule"}},
		RepairAfter: controlRepairAfter,
	}
	p.template.Instance, p.arch = s.catalogue.resolve(instance)
	p.arch = cmp.Or(s.catalogue.byGroup[p.name], p.arch)
	if role == nodegroup.ControlPlane {
		p.template.APIServer = s.File.ControlPlane.APIServer
	}
	if role == nodegroup.Etcd || s.File.Etcd == nil {
		p.template.Etcd = versions.Etcd
	}
	return p.running(versions)
}

const controlRepairAfter = 5 * time.Minute

func (s *session) etcdGroup(versions component.Versions) pool {
	return s.controlGroup(nodegroup.Etcd, s.File.Etcd.Size, s.File.Etcd.Instance, versions)
}

// running completes the template with versions, and so fixes the revision.
func (p pool) running(v component.Versions) pool {
	p.template.Kubernetes, p.template.Containerd, p.template.Runc, p.template.CNIPlugins = v.Kubernetes, v.Containerd, v.Runc, v.CNIPlugins
	p.versions, p.revision = v, p.template.Revision()
	return p
}

func (s *session) workerGroup(name string, versions component.Versions) pool {
	given := s.File.Pools[name]
	p := pool{name: name, role: nodegroup.Worker, tags: map[string]string{}, roll: given.Roll}
	p.min, p.max = given.Bounds()
	maps.Copy(p.tags, s.File.Tags)
	maps.Copy(p.tags, given.Tags)
	p.traits.Labels = given.Labels
	for _, taint := range given.Taints {
		p.traits.Taints = append(p.traits.Taints, boot.Taint(taint))
	}
	if given.Repair {
		p.traits.RepairAfter = given.RepairAfter
	}
	p.template = Template{MaxPods: given.MaxPods, Kubelet: given.Kubelet, CloudInit: given.CloudInit}
	p.template.Instance, p.arch = s.catalogue.resolve(given.Instance)
	p.arch = cmp.Or(s.catalogue.byGroup[name], p.arch)
	if s.site.Features.TerminationNotices {
		p.traits.DrainTimeout = given.Roll.DrainTimeout
	}
	if ownRole := s.site.PoolRules.OwnRole; ownRole != nil {
		p.template.OwnRole = ownRole(given)
	}
	if s.isHosted() {
		return s.onHost(p)
	}
	return p.running(versions)
}

// readPools lists the control plane, etcd if it has machines, the file's pools, and then those that only exist.
func (w *work) readPools(resolve resolver) (err error) {
	var restored string
	if w.restore != nil {
		restored = w.restore.snapshot.Kubernetes
	}
	if w.isHosted() {
		w.versions = component.Versions{Kubernetes: w.hostedVersion("")}
	} else if w.versions, err = w.clusterVersions(restored, resolve); err != nil {
		return err
	} else {
		w.pools = []pool{w.controlGroup(nodegroup.ControlPlane, w.File.ControlPlane.Size, w.File.ControlPlane.Instance, w.versions)}
	}
	if w.File.Etcd != nil {
		w.pools = append(w.pools, w.etcdGroup(w.versions))
	}
	for _, name := range slices.Sorted(maps.Keys(w.File.Pools)) {
		versions := w.versions
		if pinned := w.File.Pools[name].Kubernetes; pinned != "" && !w.isHosted() {
			if versions, err = w.pin(pinned, append(w.knownRevisions(name), Revision{Versions: w.versions}), resolve); err != nil {
				return err
			}
		}
		p := w.workerGroup(name, versions)
		p.traits = p.traits.WithRemovedKeys(w.settings.Pools[name])
		w.pools = append(w.pools, p)
	}
	for _, name := range slices.Sorted(maps.Keys(w.record.Pools)) {
		if !slices.ContainsFunc(w.pools, func(p pool) bool { return p.name == name }) {
			group, _ := w.fleet.Group(name)
			w.pools = append(w.pools, w.deletedPool(name, group))
		}
	}
	return nil
}

// deletedPool keeps its traits, for a machine that its group launches meanwhile, and its last roll settings.
func (w *work) deletedPool(name string, group nodegroup.Group) pool {
	settings := cmp.Or(w.record.Pools[name].Roll, &defaultRoll)
	return pool{name: name, role: nodegroup.Worker, tags: group.Tags, traits: w.settings.Pools[name], revision: group.Revision, roll: *settings, deleted: true}
}

// goal is the pool as the roll engine sees it.
func (w *work) goal(p pool) roll.Pool {
	record := w.record.Pools[p.name]
	goal := roll.Pool{
		Name: p.name, Min: p.min, Max: p.max, Revision: p.revision, History: record.History, Roll: p.roll.Settings(), Awaited: record.Awaited,
		Quorum: p.template.Etcd != "", Probe: p.role == nodegroup.Worker && !w.isHosted(), Shapes: map[string]roll.Shape{},
	}
	for name, revision := range record.Revisions {
		goal.Shapes[name] = w.shapeOf(revision.Template)
	}
	if p.deleted {
		goal.History = roll.History{Good: p.revision}
		return goal
	}
	goal.Shapes[p.revision] = w.shapeOf(p.template)
	goal.Labeling = new(kube.LabelingOf(p.traits))
	if p.traits.Previous != nil {
		goal.PreviousLabeling = new(kube.LabelingOf(p.traits.ForRevision(record.Good)))
	}
	if good, known := record.Revisions[record.Good]; known {
		goal.Changes = changeKeys(good.Template, p.template)
		goal.ForwardOnly = p.role != nodegroup.Worker && (good.Template.Kubernetes != p.template.Kubernetes || good.Template.Etcd != p.template.Etcd)
	}
	return goal
}

// kubeletMaxPods is the kubelet's own default.
const kubeletMaxPods = 110

// shapeOf says which templates' nodes have the same room for pods.
func (w *work) shapeOf(t Template) roll.Shape {
	instance := t.Instance
	instance.Image = ""
	shape := roll.Shape{
		Hardware: resource.Digest(instance), MaxPods: t.MaxPods,
		Settings: resource.Digest(Template{Kubelet: t.Kubelet, CloudInit: t.CloudInit}),
	}
	if w.site.Features.ReusesHosts || len(w.File.MachineTypes(t.Instance)) > 1 {
		shape.Hardware = ""
	}
	if w.isHosted() {
		// The memory that a node reserves depends on its pods.
		shape.Settings += fmt.Sprint(t.MaxPods, t.PodsByType)
	} else {
		shape.MaxPods = cmp.Or(t.MaxPods, kubeletMaxPods)
	}
	return shape
}

// groupSpec is the pool's group with one of its revisions. The bounds stretch to the group's
// present size: narrowing them would let a cloud remove machines without a drain.
func (w *work) groupSpec(p pool, revision string, size int) (_ provider.GroupConfig, err error) {
	stored, known := w.record.Pools[p.name].Revisions[revision]
	if !known && revision == p.revision {
		stored = Revision{Template: p.template, Arch: p.arch, Bundle: w.bundles[p.flavour()]}
	}
	group := provider.GroupConfig{
		GroupSpec: nodegroup.GroupSpec{Name: p.name, Role: p.role, Min: min(p.min, size), Max: max(p.max, size), Tags: p.tags, Revision: revision},
		Template:  stored.Template.MachineTemplate,
	}
	if hosted, is := w.hosted(); is {
		group.Template.Version = stored.Template.Kubernetes
		group.UserData, err = w.hostedUserData(hosted, p.name, p.traits.ForRevision(revision), stored)
		return group, err
	}
	access := w.site.BootAccess()
	config := boot.Config{
		Platform: access.Platform, ClusterRef: access.ClusterRef, Pool: p.name, Role: p.role, Bundle: stored.Bundle,
		JoinCA: w.record.Keys.Join, MaxPods: stored.Template.MaxPods, Kubelet: stored.Template.Kubelet, APIServer: stored.Template.APIServer,
	}
	if access.SSH {
		config.SSHCA = w.record.Keys.SSH
	}
	group.UserData, err = boot.UserData(config, w.agents[stored.Arch].File, access.Fetch, stored.Template.CloudInit)
	return group, err
}
