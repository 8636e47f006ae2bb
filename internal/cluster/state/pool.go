package state

import (
	"fmt"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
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
	// Probe and Shapes are as in roll.Pool.
	Probe  bool
	Shapes map[string]roll.Shape
}

// IsControl reports whether the pool is the control plane or etcd.
func (p Pool) IsControl() bool { return p.Role != nodegroup.Worker }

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
		goal.History = roll.History{Good: p.Revision}
		return goal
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
	stored, known := r.Pools[p.Name].Revisions[revision]
	if !known {
		return fmt.Sprintf("revision %s → %s", revision, p.Revision)
	}
	return strings.Join(Differences(stored.Template, p.Template), "; ")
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
