package cluster

import (
	"context"
	"reflect"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// earlyPlan is a plan of a cloud's resources that began before the machines were listed, which saves a round trip or more.
// Its inputs seldom depend on the machines. If they do, it is discarded.
type earlyPlan struct {
	inputs provider.InfraInputs
	// result is set once planning has ended.
	planning errgroup.Group
	result   *resource.Plan
}

// planResourcesEarly returns nil if the inputs cannot be known from the store.
func (c connection) planResourcesEarly(ctx context.Context, options Options, in state.Inputs) *earlyPlan {
	if !in.Exists() || !c.File.Provider().Has(spec.Cloud) {
		return nil
	}
	in, err := c.resolve(in, nil, in.Record.ResolveOffline)
	if err != nil {
		return nil
	}
	early := &earlyPlan{inputs: infraInputs(c.File, options, in, false)}
	graph := c.Infra.Resources(early.inputs)
	readInto(&early.planning, &early.result, func() (*resource.Plan, error) { return graph.Plan(ctx) })
	return early
}

func (p planner) planResources(ctx context.Context) (*resource.Plan, error) {
	inputs := infraInputs(p.File, p.options, p.in, false)
	if p.early != nil && reflect.DeepEqual(p.early.inputs, inputs) {
		err := p.early.planning.Wait()
		return p.early.result, err
	}
	return p.Infra.Resources(inputs).Plan(ctx)
}
