package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
)

// Groups creates, updates and deletes the cluster's own groups.
type Groups interface {
	// PutGroup creates a group with group.Min machines, or updates one and leaves its size and its
	// machines alone.
	PutGroup(ctx context.Context, group GroupConfig) error
	// DeleteGroup deletes an empty group.
	DeleteGroup(ctx context.Context, name string) error
}

// GroupConfig is a group as drover wants it, with the template of its machines.
type GroupConfig struct {
	nodegroup.GroupSpec
	// Template is not stored or reported, since Revision identifies it.
	Template MachineTemplate `json:"-"`
}

// MachineTemplate is what a cloud builds a machine from.
type MachineTemplate struct {
	spec.Instance
	// OwnRole is set if the machines do not share the cloud identity of other workers.
	OwnRole bool `json:"policies,omitempty"`
	// FixedTags are the tags of a Delegated group's machines, which only a roll can change.
	FixedTags map[string]string `json:"tags,omitempty"`
	// Version is the Kubernetes version to give a Delegated group.
	Version string `json:"-"`
}

// Catalog is a provider's machine types and images.
type Catalog interface {
	// Architecture checks that machines can be made as asked, and returns their architecture.
	Architecture(ctx context.Context, instance spec.Instance) (string, error)
	// ImageLine names the line of images that a value of image follows, or is "" for an id. The name is
	// stored. The default line is named for its architecture, or by ImageFamily.
	ImageLine(arch, image string) string
	// LineOf names the line that has the successors of an id, or is "" if drover knows none. family is the default line.
	LineOf(ctx context.Context, family, id string) (string, error)
	// NewestImage is the latest image of a line. It is not older than pinned, which may be empty, unless
	// the line's owner has pointed it back.
	NewestImage(ctx context.Context, line, pinned string) (string, error)
}

// Bastion is a machine that only forwards SSH, and is in no group.
type Bastion struct {
	// Path is where the file describes it.
	Path     string
	Instance spec.Instance
}

// PoolRules are a provider's own rules for pools. Each is optional, and makes no API calls.
type PoolRules struct {
	// OwnRole reports whether a pool's machines need a cloud identity that other workers do not share.
	OwnRole func(pool spec.Pool) bool
	// ValidateChange refuses a change that a pool cannot take.
	ValidateChange func(change PoolChange) spec.Problems
	// DataLoss tells a plan's reader what is deleted with a machine, beyond its root disk, or is empty.
	DataLoss func(template MachineTemplate) string
}

// PoolChange is a pool as it is, and as the file wants it.
type PoolChange struct {
	Name                string
	Exists, HasMachines bool
	// Old is nil if the pool has no recorded template, and New is nil if the file has dropped the pool.
	Old, New *PoolTemplate
	// AppliedExternally is set if Terraform has already changed the group. Old is then its last good template.
	AppliedExternally bool
	// OldestVersion and NewestVersion are the Kubernetes versions that its nodes run, if any.
	OldestVersion, NewestVersion string
	// RunningVersion is that of a managed control plane now, and NextVersion that after this run.
	RunningVersion, NextVersion string
	// Upgrading is set if the file asks for a newer control plane, and RollingBack if for an older one.
	Upgrading, RollingBack bool
}

// PoolTemplate is a machine template, and the architecture that it resolved to.
type PoolTemplate struct {
	MachineTemplate
	Arch string
}

// FieldError is a cloud's refusal of one field of a machine's settings.
type FieldError struct{ Field, Message string }

// FieldErrorf returns a *FieldError with a formatted message.
func FieldErrorf(field, format string, args ...any) error {
	return &FieldError{field, fmt.Sprintf(format, args...)}
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Message }

// Positioned gives a *FieldError its position in the file, below path. It returns other errors as they are.
func Positioned(file *spec.Cluster, path string, err error) error {
	if refusal, is := errors.AsType[*FieldError](err); is {
		return file.Problem(path+"."+refusal.Field, "%s", refusal.Message)
	}
	return err
}

// NeedsNewPool turns a *FieldError into the advice to rename the pool. Any other error gives no problem.
func NeedsNewPool(file *spec.Cluster, pool string, err error) spec.Problems {
	refusal, is := errors.AsType[*FieldError](err)
	if !is {
		return nil
	}
	return spec.Problems{file.Problem("pools."+pool+"."+refusal.Field, "%s: rename the pool, and its pods move to the new one", refusal.Message)}
}

// CheckUnchanged returns a *FieldError for the first field, by name, that has changed.
func CheckUnchanged(unchanged map[string]bool) error {
	for _, field := range slices.Sorted(maps.Keys(unchanged)) {
		if !unchanged[field] {
			return &FieldError{field, field + " cannot change in this pool, because the cloud does not allow it"}
		}
	}
	return nil
}
