package provider

import (
	"context"

	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

// Exporter writes a cluster's infrastructure as Terraform.
//
// If its file says `infrastructure: external`, Resources has only what drover still manages, and
// destroying that only terminates machines. PutGroup creates nothing: it sets a group's bounds, and
// chooses among the templates that were exported. DeleteGroup does nothing.
type Exporter interface {
	// Export changes nothing. A group that does not exist yet is declared with no machine.
	Export(ctx context.Context, export ExportSpec) (*terraform.File, error)
	// Diff lists what applying that export would change. A pending deletion does not block `up`.
	Diff(ctx context.Context, export ExportSpec) ([]resource.Change, error)
	// OnlyPlaceholders reports whether all that exists came from the export of a cluster that never ran.
	OnlyPlaceholders(ctx context.Context) (bool, error)
}

// PlaceholderRevision is the revision of a template that was exported before its cluster had a store. It
// cannot boot a node.
const PlaceholderRevision = "unborn"

// ExportSpec is all that a cluster's infrastructure must be for `up` to run.
type ExportSpec struct {
	InfraInputs
	Groups []ExportGroup
	// Placeholder is set if every revision is PlaceholderRevision.
	Placeholder bool
}

// ExportGroup is a group as the file wants it.
type ExportGroup struct {
	GroupConfig
	// OtherTemplates are the further templates that a roll may pass through, or roll back to.
	OtherTemplates []GroupConfig
	Labels         map[string]string
	Taints         []spec.Taint
	// Removed is set if the file has dropped the pool. It stays unchanged until `up` has drained it.
	Removed bool
}
