// Package resource plans and applies a graph of infrastructure, in parallel where it can.
package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Resource is one piece of infrastructure, whose observed state is an S. Create, Update and
// Delete must be safe to repeat after an interruption.
type Resource[S any] interface {
	Describe() Description
	// Observe changes nothing, and must work when the resource's dependencies do not exist yet.
	Observe(ctx context.Context) (state S, exists bool, err error)
	// Diff describes each difference between the observed and the desired state.
	Diff(state S) []string
	Create(ctx context.Context) error
	Update(ctx context.Context, state S) error
	Delete(ctx context.Context, state S) error
}

// Description is how a resource appears in a plan.
type Description struct {
	Kind, Name string
	// Purpose is the reason given for creating it.
	Purpose string
	// Goal becomes Change.Goal.
	Goal string
	// Access is set if the resource's job is to say who can reach or do what.
	Access bool
}

// Change returns the resource's line in a plan.
func (d Description) Change(action Action, reason string, values []Value) Change {
	// An update that has only other values, such as tags, gives no one access.
	access := d.Access && (action != Update || len(values) == 0)
	access = access || slices.ContainsFunc(values, func(value Value) bool { return value.Access })
	return Change{Action: action, Kind: d.Kind, Name: d.Name, Reason: reason, Goal: d.Goal, Access: access, Values: values}
}

// Graph is a set of resources. A resource can only depend on ones added before it, so it has no cycle.
type Graph struct {
	nodes []*Node
	notes []func(ctx context.Context, destroy bool) ([]string, error)
	// inspections are the sources of drift, and of the warnings that `status` shows too.
	inspections []inspection
}

// Note adds a source of messages for the plan, which are not changes.
func (g *Graph) Note(note func(ctx context.Context, destroy bool) ([]string, error)) {
	g.notes = append(g.notes, note)
}

// Node is a resource's place in a graph.
type Node struct {
	dependencies, dependents []*Node
	wanted                   bool
	// plan observes the resource, and returns nil if there is nothing to do.
	plan func(ctx context.Context, destroy bool) (*step, error)
}

type step struct {
	change Change
	apply  func(context.Context) error
}

// Add puts a resource in the graph. It is created after its dependencies, and deleted before them.
func Add[S any](g *Graph, r Resource[S], dependencies ...*Node) *Node {
	return AddIf(g, true, r, dependencies...)
}

// AddIf is Add for a resource that may not be wanted. It is then deleted if it exists, after
// its dependents have been updated.
func AddIf[S any](g *Graph, wanted bool, r Resource[S], dependencies ...*Node) *Node {
	return AddWithValues(g, wanted, r, func(Action, S) []Value { return nil }, dependencies...)
}

// AddWithValues is AddIf with a function that lists what an action would set and unset. That is called only if the resource changes.
func AddWithValues[S any](g *Graph, wanted bool, r Resource[S], values func(Action, S) []Value, dependencies ...*Node) *Node {
	node := &Node{dependencies: dependencies, wanted: wanted, plan: func(ctx context.Context, destroy bool) (*step, error) {
		state, exists, err := r.Observe(ctx)
		description := r.Describe()
		if err != nil {
			return nil, fmt.Errorf("looking at %s %s: %w", description.Kind, description.Name, err)
		}
		do := func(action Action, reason string, apply func(context.Context) error) (*step, error) {
			return &step{description.Change(action, reason, values(action, state)), apply}, nil
		}
		switch {
		case destroy && exists:
			return do(Delete, "", func(ctx context.Context) error { return r.Delete(ctx, state) })
		case destroy, !wanted && !exists:
			return nil, nil
		case !wanted:
			return do(Delete, "the file no longer asks for it", func(ctx context.Context) error { return r.Delete(ctx, state) })
		case !exists:
			return do(Create, description.Purpose, r.Create)
		}
		if differences := r.Diff(state); len(differences) > 0 {
			return do(Update, strings.Join(differences, "; "), func(ctx context.Context) error { return r.Update(ctx, state) })
		}
		return nil, nil
	}}
	for _, dependency := range dependencies {
		dependency.dependents = append(dependency.dependents, node)
	}
	g.nodes = append(g.nodes, node)
	return node
}

// Plan is what must be done to a graph.
type Plan struct {
	nodes   []*Node
	steps   []*step
	destroy bool
	// Notes are the messages from Graph.Note and Graph.Warn.
	Notes []string
	Drift []Drift
}

// Plan observes every resource at once, and returns the changes that give the desired state.
func (g *Graph) Plan(ctx context.Context) (*Plan, error) { return g.plan(ctx, false) }

// PlanDestroy returns the changes that delete every resource that exists.
func (g *Graph) PlanDestroy(ctx context.Context) (*Plan, error) { return g.plan(ctx, true) }

func (g *Graph) plan(ctx context.Context, destroy bool) (*Plan, error) {
	plan := &Plan{nodes: g.nodes, steps: make([]*step, len(g.nodes)), destroy: destroy}
	errs := make([]error, len(g.nodes)+len(g.notes))
	notes := make([][]string, len(g.notes))
	var observers sync.WaitGroup
	for i, note := range g.notes {
		observers.Go(func() { notes[i], errs[len(g.nodes)+i] = note(ctx, destroy) })
	}
	for i, node := range g.nodes {
		observers.Go(func() { plan.steps[i], errs[i] = node.plan(ctx, destroy) })
	}
	var found Findings
	if !destroy {
		found = g.Inspect(ctx)
	}
	observers.Wait()
	plan.Notes = append(slices.Concat(notes...), found.Warnings...)
	plan.Drift = found.Drift
	// Expired credentials fail every resource, so only the first error is returned.
	return plan, cmp.Or(errs...)
}

// Changes lists the plan in an order in which it could be applied.
func (p *Plan) Changes() []Change {
	var changes []Change
	for _, step := range p.steps {
		if step != nil {
			changes = append(changes, step.change)
		}
	}
	if p.destroy {
		slices.Reverse(changes)
	}
	return changes
}

// Apply makes the changes. A failure stops what depends on it and lets the rest finish, so that
// one run reports every independent problem. report is called when each change starts and ends.
func (p *Plan) Apply(ctx context.Context, report func(change Change, done bool)) error {
	type outcome struct {
		finished  chan struct{}
		succeeded bool
	}
	outcomes := make(map[*Node]*outcome, len(p.nodes))
	for _, node := range p.nodes {
		outcomes[node] = &outcome{finished: make(chan struct{})}
	}
	errs := make([]error, len(p.nodes))
	var workers sync.WaitGroup
	for i, node := range p.nodes {
		workers.Go(func() {
			defer close(outcomes[node].finished)
			before := slices.DeleteFunc(slices.Clone(node.dependencies), func(other *Node) bool { return !other.wanted })
			if p.destroy || !node.wanted {
				before = node.dependents
			}
			for _, other := range before {
				<-outcomes[other].finished
				if !outcomes[other].succeeded {
					return
				}
			}
			if ctx.Err() != nil {
				return
			}
			if step := p.steps[i]; step != nil {
				report(step.change, false)
				if err := step.apply(ctx); err != nil {
					errs[i] = fmt.Errorf("could not %s: %w", step.change, err)
					return
				}
				report(step.change, true)
			}
			outcomes[node].succeeded = true
		})
	}
	workers.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errors.Join(errs...)
}
