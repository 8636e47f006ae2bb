package infra

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Stack is the resources of one plan or export. It has every resource that a cluster can have, wanted or not, and
// finds them by the cluster's id alone, so that a cluster can be destroyed whatever its file says by then.
type Stack struct {
	*Cluster
	cloudkit.Set
	Inputs provider.InfraInputs
	// Placeholder is set in the export of a cluster that has no keys yet.
	Placeholder bool
	// Groups and Machines are the cluster's, listed once for all resources.
	Groups   *cloudkit.Lazy[[]awsapi.Group]
	Machines *cloudkit.Lazy[[]awsapi.Instance]

	exportSteps []ExportStep
}

// NewStack returns a stack without resources.
func (c *Cluster) NewStack(inputs provider.InfraInputs, placeholder bool) *Stack {
	file := c.File
	settings := []string{resource.Digest(file.AWS), resource.Digest(file.EKS), resource.Digest(file.API), resource.Digest(file.Tags)}
	return &Stack{
		Cluster: c, Inputs: inputs, Placeholder: placeholder,
		Set:    cloudkit.Set{Graph: &resource.Graph{}, Goal: resource.Digest(settings), RetryFix: awsapi.RetryNotFound},
		Groups: cloudkit.NewLazy(c.OwnGroups), Machines: cloudkit.NewLazy(c.OwnInstances),
	}
}

// Add adds a resource and its export to a stack. If the infrastructure is external, an exported resource is only read.
func Add[S any](s *Stack, r *cloudkit.Resource[S], export Terraform[S], needs ...cloudkit.Dependency) *cloudkit.Resource[S] {
	r.External = s.File.External() && !export.NotExported
	s.AddExportStep(export.step(r))
	return cloudkit.Add(&s.Set, r, needs...)
}

// AddTasks adds work that drover does even if the infrastructure is external: on machines, in Kubernetes or in the store.
func (s *Stack) AddTasks(kind, name string, find func(context.Context) ([]cloudkit.Fix, error)) {
	Add(s, cloudkit.Tasks(kind, name, find), Terraform[[]cloudkit.Fix]{NotExported: true})
}

// IsFileTag reports whether the file has ever had a tag. drover removes no other.
func (s *Stack) IsFileTag(key string) bool { return slices.Contains(s.Inputs.TagKeys, key) }

// TagFixes is cloudkit.TagFixes for the file's tags.
func (s *Stack) TagFixes(wanted, current cloudkit.Tags,
	set func(context.Context, cloudkit.Tags) error, remove func(context.Context, []string) error,
) []cloudkit.Fix {
	return cloudkit.TagFixes(wanted, current, s.IsFileTag, set, remove)
}

// FoundUnlessDeleted returns the results of a Find for a listed resource, which the run that holds the lease may have
// deleted since. `down` gets the error instead, because AWS returns the same one for a resource that is too new.
func FoundUnlessDeleted[S any](s *Stack, state S, err error) (_ S, exists bool, _ error) {
	if awsapi.IsNotFound(err) && !s.Inputs.Destroy {
		var none S
		return none, false, nil
	}
	return state, true, err
}

// WhileMachinesExist makes a resource exist for as long as there are machines that could add to it.
func WhileMachinesExist[S any](s *Stack, r *cloudkit.Resource[S]) *cloudkit.Resource[S] {
	find := r.Find
	r.Find = func(ctx context.Context) (S, bool, error) {
		state, exists, err := find(ctx)
		machines, listErr := s.Machines.Get(ctx)
		return state, exists || len(machines) > 0, cmp.Or(err, listErr)
	}
	return r
}

// LastPlan keeps the resources of a cluster's last plan. They have the ids that applying it created, which
// later steps would otherwise have to list again, and which AWS may not list yet.
type LastPlan[T any] struct {
	// Build returns new resources.
	Build func(inputs provider.InfraInputs) *T
	last  atomic.Pointer[T]
}

// New builds the resources for a plan, and keeps them.
func (p *LastPlan[T]) New(inputs provider.InfraInputs) *T {
	resources := p.Build(inputs)
	p.last.Store(resources)
	return resources
}

// Get returns the kept resources. If there has been no plan, it builds some that look everything up.
func (p *LastPlan[T]) Get() *T {
	if p.last.Load() == nil {
		p.last.CompareAndSwap(nil, p.Build(provider.InfraInputs{}))
	}
	return p.last.Load()
}
