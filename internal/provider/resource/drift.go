package resource

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// Drift is one thing that was done to a resource outside drover. It is not a change, and does not affect health.
type Drift struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
	// Reverted is set if `drover up` undoes it. Otherwise it stays.
	Reverted bool `json:"reverted"`
}

func (d Drift) String() string {
	text := d.Kind + " " + d.Name + ": " + d.Detail
	if d.Reverted {
		return text + "; `drover up` reverts that"
	}
	return text
}

// Findings are what both `plan` and `status` say about a graph.
type Findings struct {
	Drift    []Drift
	Warnings []string
}

type inspection func(context.Context) (Findings, error)

// ReportDrift adds a source of drift. Its failure is only a warning.
func (g *Graph) ReportDrift(find func(context.Context) ([]Drift, error)) {
	g.inspections = append(g.inspections, func(ctx context.Context) (Findings, error) {
		drift, err := find(ctx)
		return Findings{Drift: drift}, err
	})
}

// Warn adds a source of warnings that `status` shows as well as `plan`. Unlike a Note, it cannot fail, and `down` skips it.
func (g *Graph) Warn(find func(context.Context) []string) {
	g.inspections = append(g.inspections, func(ctx context.Context) (Findings, error) { return Findings{Warnings: find(ctx)}, nil })
}

// InspectionsOnly returns a graph with no resources, and the same sources of drift and warnings.
func (g *Graph) InspectionsOnly() *Graph { return &Graph{inspections: slices.Clone(g.inspections)} }

// Inspect asks every source of drift and warnings at once. It observes only the resources that those need.
func (g *Graph) Inspect(ctx context.Context) (all Findings) {
	found := make([]Findings, len(g.inspections))
	errs := make([]error, len(g.inspections))
	var inspectors sync.WaitGroup
	for i, inspect := range g.inspections {
		inspectors.Go(func() { found[i], errs[i] = inspect(ctx) })
	}
	inspectors.Wait()
	for _, one := range found {
		all.Drift = append(all.Drift, one.Drift...)
		all.Warnings = append(all.Warnings, one.Warnings...)
	}
	// Many sources share one listing, so only the first error is shown.
	if err := cmp.Or(errs...); err != nil {
		all.Warnings = append(all.Warnings, "some drift may be missing from this report: "+err.Error())
	}
	return all
}
