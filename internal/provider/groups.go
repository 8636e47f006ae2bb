package provider

import (
	"context"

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
	// NewestImage is the latest image of the same family as like, or like itself if drover knows no
	// family for it. With like empty, it is the latest default image.
	NewestImage(ctx context.Context, arch, like string) (string, error)
}

// Bastion is a machine that only forwards SSH, and is in no group.
type Bastion struct {
	// Path is where the file describes it.
	Path     string
	Instance spec.Instance
}
