package state

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// The groups that are not the file's pools are named for their role.
const (
	ControlPlane = string(nodegroup.ControlPlane)
	Etcd         = string(nodegroup.Etcd)
)

// DefaultRoll is for groups that the file has no roll settings for.
var DefaultRoll = spec.Roll{Surge: nodegroup.Count(1), JoinTimeout: 10 * time.Minute, DrainTimeout: 15 * time.Minute}

// IsControl reports whether a machine runs the control plane or etcd.
func IsControl(machine nodegroup.Machine) bool {
	return machine.Group == ControlPlane || machine.Group == Etcd
}

// Pool is a group as the file wants it: the control plane, etcd, a pool, or one that is to be deleted.
type Pool struct {
	Name     string
	Role     nodegroup.Role
	Min, Max int
	Tags     map[string]string
	Settings boot.PoolSettings
	Versions component.Versions
	Arch     string
	Template Template
	Revision string
	Roll     spec.Roll
	Deleted  bool
	// Retry is set if a change that failed is to be tried again.
	Retry bool
	// Maintained is set if Revision is not from the file, but from the store and its updates.
	Maintained bool
	// Probe and Shapes are as in roll.Pool.
	Probe  bool
	Shapes map[string]nodegroup.Shape
}

// IsControl reports whether the pool is the control plane or etcd.
func (p Pool) IsControl() bool { return p.Role != nodegroup.Worker }

// RecordedRoll is the settings that the pool has once it is removed from the file. They have no gates,
// whose URLs may hold credentials, and which could then no longer be edited.
func (p Pool) RecordedRoll() spec.Roll {
	recorded := p.Roll
	recorded.Gates = nil
	recorded.Keep = 0
	return recorded
}

// WithVersions completes the template, and so fixes the revision.
func (p Pool) WithVersions(versions component.Versions) Pool {
	p.Versions = versions
	p.Template.Kubernetes = versions.Kubernetes
	p.Template.Containerd = versions.Containerd
	p.Template.Runc = versions.Runc
	p.Template.CNIPlugins = versions.CNIPlugins
	p.Revision = p.Template.Revision()
	return p
}

// NewRevision is the pool's template as it would be recorded.
func (p Pool) NewRevision(bundles map[BundleID]string) Revision {
	return Revision{Template: p.Template, Versions: p.Versions, Arch: p.Arch, Bundle: bundles[BundleID{p.Versions, p.Arch}]}
}

// Goal is the pool as the roll engine sees it.
func (r Record) Goal(p Pool) roll.Pool {
	stored := r.Pools[p.Name]
	goal := roll.Pool{
		Name: p.Name, Min: p.Min, Max: p.Max, Revision: p.Revision, History: stored.History, Roll: p.Roll.Settings(), Awaited: stored.Awaited,
		Quorum: p.Template.Etcd != "", Probe: p.Probe, Shapes: p.Shapes,
	}
	if p.Deleted {
		goal.History = nodegroup.History{Good: p.Revision}
		return goal
	}
	if p.Maintained && stored.Failed != p.Revision {
		// That failure is of a change in the file, and the engine would erase it.
		goal.History = goal.History.WithFailureOf(nodegroup.History{})
	}
	goal.Labeling = new(kube.LabelingOf(p.Settings))
	if p.Settings.Previous != nil {
		goal.PreviousLabeling = new(kube.LabelingOf(p.Settings.ForRevision(stored.Good)))
	}
	if good, known := stored.Revisions[stored.Good]; known {
		goal.Changes = changeKeys(good.Template, p.Template)
		goal.ForwardOnly = p.IsControl() && (good.Template.Kubernetes != p.Template.Kubernetes || good.Template.Etcd != p.Template.Etcd)
	}
	return goal
}

// RolledBack reports whether a pool's change has failed, and is not tried again by this run.
func (r Record) RolledBack(p Pool) bool { return !p.Retry && r.Pools[p.Name].Failed == p.Revision }

// WhyReplaced names the fields in which a revision differs from the file.
func (r Record) WhyReplaced(p Pool, revision string) string {
	if revision == nodegroup.EditedRevision {
		return "it comes from a launch template that someone edited"
	}
	stored, known := r.Pools[p.Name].Revisions[revision]
	if !known {
		return fmt.Sprintf("revision %s → %s", revision, p.Revision)
	}
	return strings.Join(Differences(stored.Template, p.Template), "; ")
}

// RevisionFor is a group's revision, or the one that it must get back if someone has pointed it at a template of their own.
func (r Record) RevisionFor(group nodegroup.Group) string {
	stored := r.Pools[group.Name]
	if _, known := stored.Revisions[group.Revision]; known || group.Edited == "" {
		return group.Revision
	}
	return stored.Good
}

// FailedChange describes a pool's change that was rolled back.
func (r Record) FailedChange(p Pool) report.FailedChange {
	history := r.Pools[p.Name].History
	inPlace := Differences(NewInPlace(0, 0, nil, p.Settings.ForRevision(history.Good)), NewInPlace(0, 0, nil, p.Settings))
	change := strings.Join(append([]string{r.WhyReplaced(p, history.Good)}, inPlace...), "; ")
	return report.FailedChange{Pool: p.Name, Change: change, Cause: history.Cause}
}

// InPlace is the fields of a pool that change without replacing a machine, named as in the file.
type InPlace struct {
	Size   string            `json:"size"`
	Tags   map[string]string `json:"tags,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints map[string]string `json:"taints,omitempty"`
	Repair string            `json:"repair"`
	Drain  string            `json:"roll.drainTimeout"`
}

// NewInPlace formats those fields for a plan.
func NewInPlace(minSize, maxSize int, tags map[string]string, settings boot.PoolSettings) InPlace {
	fields := InPlace{
		Size: fmt.Sprint(minSize), Tags: tags, Labels: settings.Labels, Taints: map[string]string{},
		Repair: "false", Drain: settings.DrainTimeout.String(),
	}
	if settings.RepairAfter != 0 {
		fields.Repair = "after " + settings.RepairAfter.String()
	}
	if minSize != maxSize {
		fields.Size = fmt.Sprintf("%d to %d", minSize, maxSize)
	}
	for _, taint := range settings.Taints {
		fields.Taints[taint.Key+":"+taint.Effect] = taint.Value
	}
	return fields
}

// Taints are the pool settings' taints, in the file's type.
func Taints(settings boot.PoolSettings) (taints []spec.Taint) {
	for _, taint := range settings.Taints {
		taints = append(taints, spec.Taint(taint))
	}
	return taints
}

// Template is the resolved fields whose change needs a new machine. Its JSON is hashed into the
// revision, so a new field must be left out when unset, or it would roll every existing pool.
type Template struct {
	Kubernetes string         `json:"kubernetes,omitempty"`
	Containerd string         `json:"versions.containerd,omitempty"`
	Runc       string         `json:"versions.runc,omitempty"`
	CNIPlugins string         `json:"versions.cniPlugins,omitempty"`
	Etcd       string         `json:"versions.etcd,omitempty"`
	MaxPods    int            `json:"maxPods,omitempty"`
	PodsByType string         `json:"maxPods by type,omitempty"`
	Kubelet    spec.Kubelet   `json:"kubelet,omitzero"`
	CloudInit  string         `json:"cloudInit,omitempty"`
	APIServer  spec.APIServer `json:"controlPlane.apiServer,omitzero"`
	// ClusterCA identifies the last CA that a cloud has added to its control plane, which only a new machine trusts.
	// It is empty until then.
	ClusterCA string `json:"cluster CA,omitempty"`
	provider.MachineTemplate
}

// plainTemplate is a Template without its JSON methods.
type plainTemplate Template

// MarshalJSON writes the provider's fields beside the common ones.
func (t Template) MarshalJSON() ([]byte, error) { return spec.MarshalFlat(plainTemplate(t)) }

// UnmarshalJSON keeps every key that it does not know as a field of the provider.
func (t *Template) UnmarshalJSON(data []byte) (err error) {
	t.Extra, err = spec.UnmarshalFlat(data, (*plainTemplate)(t))
	return err
}

// Revision names the template. It does not depend on the order of the fields.
func (t Template) Revision() string { return resource.Digest(fieldsOf(t)) }

// fields are a value's settings as JSON, by their dotted names in the file.
type fields map[string]string

func fieldsOf[T any](value T) fields {
	flat := fields{}
	var flatten func(prefix string, raw json.RawMessage)
	flatten = func(prefix string, raw json.RawMessage) {
		var object map[string]json.RawMessage
		if json.Unmarshal(raw, &object) != nil {
			flat[prefix] = string(raw)
		}
		for key, inner := range object {
			flatten(strings.TrimPrefix(prefix+"."+key, "."), inner)
		}
	}
	raw, _ := json.Marshal(value) // plain data
	flatten("", raw)
	return flat
}

// changed lists the names whose values differ.
func (f fields) changed(to fields) []string {
	all := maps.Clone(f)
	maps.Copy(all, to)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return f[name] == to[name] })
}

// Differences describes each change for a plan.
func Differences[T any](from, to T) []string {
	before, after := fieldsOf(from), fieldsOf(to)
	var described []string
	for _, name := range before.changed(after) {
		if !mayShow(name, before[name]) || !mayShow(name, after[name]) {
			described = append(described, name+" changed")
			continue
		}
		show := func(value string) string { return cmp.Or(strings.Trim(value, `"`), value, "unset") }
		described = append(described, fmt.Sprintf("%s: %s → %s", name, show(before[name]), show(after[name])))
	}
	return described
}

// mayShow is false of a value that may be a secret, and of a document, which is too long anyway.
// Nothing later could hide an old secret, since the file no longer has it.
func mayShow(name, value string) bool {
	field, _, _ := strings.Cut(name, ".")
	isOpaque := field == "cloudInit" || field == "settings" || strings.Contains(value, `\n`)
	return !isOpaque && !redact.IsSecretField(name, value)
}

// changeKeys identifies each change, to find the pools that share one.
func changeKeys(from, to Template) []string {
	after := fieldsOf(to)
	keys := fieldsOf(from).changed(after)
	for i, name := range keys {
		keys[i] = name + "=" + resource.Digest(after[name])
	}
	return keys
}
