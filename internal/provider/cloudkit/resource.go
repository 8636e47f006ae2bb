package cloudkit

import (
	"context"
	"fmt"
	"strings"

	"github.com/drover-project/drover/internal/provider/resource"
)

// Resource is one piece of a cluster's infrastructure, whose observed state is an S. Whatever creating
// it takes beyond one call is a Fix, so that an interrupted creation is finished like any other update.
type Resource[S any] struct {
	resource.Description
	// Wanted is false if the file does not ask for it. It is then deleted if it exists.
	Wanted bool
	// External leaves it out of the graph because another tool manages it. It can still be loaded.
	External bool
	// Find changes nothing, and is called at most once unless it fails.
	Find func(context.Context) (state S, exists bool, err error)
	// Create is nil if the Fixes do all the work.
	Create func(context.Context) (S, error)
	// Fixes is optional, and may use the states of the resource's dependencies.
	Fixes  func(S) []Fix
	Delete func(context.Context, S) error
	// Settings is optional, and makes no call. It gives the values that a plan shows when the resource is created, updated
	// or deleted. The state is zero if it does not exist, and current leaves out whatever drover would leave alone.
	Settings func(S) (current, wanted []resource.Setting)
	// IDOf is optional, and is needed by ID.
	IDOf func(S) string

	set      *Set
	needs    Dependencies
	observed *Lazy[observation[S]]
	node     *resource.Node
}

type observation[S any] struct {
	state  S
	exists bool
}

// Set is a graph of resources, and the settings that they share.
type Set struct {
	Graph *resource.Graph
	// Goal is for each resource whose Description has none.
	Goal string
	// RetryFix wraps the application of every Fix, unless it is nil.
	RetryFix func(ctx context.Context, apply func() error) error
}

// Add puts a resource in a set and returns it. It is created after those that it needs, and deleted before them.
func Add[S any](set *Set, r *Resource[S], needs ...Dependency) *Resource[S] {
	r.set, r.needs = set, needs
	if r.Goal == "" {
		r.Goal = set.Goal
	}
	r.observed = NewLazy(func(ctx context.Context) (observation[S], error) {
		state, exists, err := r.Find(ctx)
		return observation[S]{state, exists}, err
	})
	if !r.External {
		r.node = resource.AddWithValues(set.Graph, r.Wanted, graphResource[S]{r}, r.Values, r.needs.nodes()...)
	}
	return r
}

// Get returns the resource's state, and finds it first if necessary.
func (r *Resource[S]) Get(ctx context.Context) (state S, exists bool, err error) {
	observed, err := r.observed.Get(ctx)
	return observed.state, observed.exists, err
}

// Require is Get for a resource that must exist.
func (r *Resource[S]) Require(ctx context.Context) (S, error) {
	state, exists, err := r.Get(ctx)
	if err == nil && !exists {
		err = fmt.Errorf("%s %s does not exist; `drover up` creates it", r.Kind, r.Name)
	}
	return state, err
}

// Observe is Get, and also loads the dependencies that Fixes may use.
func (r *Resource[S]) Observe(ctx context.Context) (state S, exists bool, err error) {
	err = Dependencies{r, r.needs}.Load(ctx)
	return r.State(), r.Exists(), err
}

// State returns the state of a loaded resource.
func (r *Resource[S]) State() S { return r.observed.Peek().state }

// Exists reports whether a loaded resource exists.
func (r *Resource[S]) Exists() bool { return r.observed.Peek().exists }

// ID returns the cloud's id for a loaded resource, which is empty if it does not exist.
func (r *Resource[S]) ID() string { return r.IDOf(r.State()) }

// SetState records that the resource exists, with a state that its dependents will see.
func (r *Resource[S]) SetState(state S) { r.observed.Set(observation[S]{state, true}) }

// FixesFor returns the fixes that a state needs.
func (r *Resource[S]) FixesFor(state S) []Fix {
	if r.Fixes == nil {
		return nil
	}
	return r.Fixes(state)
}

// Values lists what an action would set and unset.
func (r *Resource[S]) Values(action resource.Action, state S) []resource.Value {
	var current, wanted []resource.Setting
	if r.Settings != nil {
		current, wanted = r.Settings(state)
	}
	switch action {
	case resource.Create:
		return resource.Compare(nil, wanted)
	case resource.Delete:
		return resource.Compare(current, nil)
	}
	return append(resource.Compare(current, wanted), ValuesOf(r.FixesFor(state))...)
}

// Load implements Dependency.
func (r *Resource[S]) Load(ctx context.Context) error { return r.observed.Load(ctx) }

func (r *Resource[S]) nodes() []*resource.Node {
	if r.External {
		return nil
	}
	return []*resource.Node{r.node}
}

// graphResource adapts a Resource to resource.Resource.
type graphResource[S any] struct{ *Resource[S] }

func (g graphResource[S]) Describe() resource.Description { return g.Description }

func (g graphResource[S]) Diff(state S) []string { return Reasons(g.FixesFor(state)) }

func (g graphResource[S]) Create(ctx context.Context) (err error) {
	state := g.State()
	if g.Resource.Create != nil {
		state, err = g.Resource.Create(ctx)
		if err != nil {
			return err
		}
	}
	g.SetState(state)
	return g.Update(ctx, state)
}

func (g graphResource[S]) Update(ctx context.Context, state S) error {
	return g.set.Apply(ctx, g.FixesFor(state))
}

func (g graphResource[S]) Delete(ctx context.Context, state S) error {
	return g.Resource.Delete(ctx, state)
}

// Dependency is what a resource needs: a Resource, several of them, or a Lazy value, which orders nothing.
type Dependency interface {
	// Load finds the state, unless that has been done.
	Load(ctx context.Context) error
	nodes() []*resource.Node
}

// Dependencies is a list that acts as one Dependency.
type Dependencies []Dependency

// All returns resources of one type as Dependencies.
func All[S any](resources []*Resource[S]) Dependencies {
	return Map(resources, func(r *Resource[S]) Dependency { return r })
}

// Load loads them concurrently.
func (d Dependencies) Load(ctx context.Context) error {
	return ForEach(d, func(one Dependency) error { return one.Load(ctx) })
}

func (d Dependencies) nodes() (nodes []*resource.Node) {
	for _, one := range d {
		nodes = append(nodes, one.nodes()...)
	}
	return nodes
}

// Load implements Dependency.
func (l *Lazy[T]) Load(ctx context.Context) error { return Err(l.Get(ctx)) }

func (*Lazy[T]) nodes() []*resource.Node { return nil }

// Fix corrects one difference between a resource and the file.
type Fix struct {
	// Reason is shown in the plan.
	Reason string
	Apply  func(context.Context) error
	// Values are shown below the reason, in addition to the resource's Settings.
	Values []resource.Value
}

// Showing gives the first of some fixes the values that they change.
func Showing(current, wanted []resource.Setting, fixes []Fix) []Fix {
	if len(fixes) > 0 {
		fixes[0].Values = append(fixes[0].Values, resource.Compare(current, wanted)...)
	}
	return fixes
}

// ValuesOf returns the values of every fix.
func ValuesOf(fixes []Fix) (values []resource.Value) {
	for _, fix := range fixes {
		values = append(values, fix.Values...)
	}
	return values
}

// FixIf returns one fix if it is needed, and otherwise none.
func FixIf(needed bool, reason string, apply func(context.Context) error) []Fix {
	if !needed {
		return nil
	}
	return []Fix{{Reason: reason, Apply: apply}}
}

// Reasons returns the reason of each fix.
func Reasons(fixes []Fix) []string { return Map(fixes, func(f Fix) string { return f.Reason }) }

// Apply applies fixes in order, until one fails.
func (s *Set) Apply(ctx context.Context, fixes []Fix) (err error) {
	for _, fix := range fixes {
		if s.RetryFix == nil {
			err = fix.Apply(ctx)
		} else {
			err = s.RetryFix(ctx, func() error { return fix.Apply(ctx) })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", fix.Reason, err)
		}
	}
	return nil
}

// TagFixes returns a fix that removes and then sets tags, if Tags.Diff finds any to change.
func TagFixes(wanted, current Tags, removable func(key string) bool,
	set func(context.Context, Tags) error, remove func(context.Context, []string) error,
) []Fix {
	changed, removed := wanted.Diff(current, removable)
	keys := append(SortedKeys(changed), removed...)
	fixes := FixIf(len(keys) > 0, "tags: "+strings.Join(keys, ", "), func(ctx context.Context) error {
		if len(removed) > 0 {
			if err := remove(ctx, removed); err != nil {
				return err
			}
		}
		if len(changed) == 0 {
			return nil
		}
		return set(ctx, changed)
	})
	return Showing(current.Settings(keys), changed.Settings(keys), fixes)
}

// Leftovers returns a resource for items that should not exist. It plans with list, and deletes what
// listAgain returns, because other changes are applied in between.
func Leftovers[T any](kind, name string, list, listAgain func(context.Context) ([]T, error),
	remove func(context.Context, T) error,
) *Resource[[]T] {
	return &Resource[[]T]{
		Description: resource.Description{Kind: kind, Name: name},
		Find: func(ctx context.Context) ([]T, bool, error) {
			items, err := list(ctx)
			return items, len(items) > 0, err
		},
		Delete: func(ctx context.Context, _ []T) error {
			items, err := listAgain(ctx)
			if err != nil {
				return err
			}
			return ForEach(items, func(item T) error { return remove(ctx, item) })
		},
	}
}

// Tasks returns a resource that always exists, and whose state is the fixes that are due.
func Tasks(kind, name string, find func(context.Context) ([]Fix, error)) *Resource[[]Fix] {
	return &Resource[[]Fix]{
		Description: resource.Description{Kind: kind, Name: name},
		Wanted:      true,
		Find: func(ctx context.Context) ([]Fix, bool, error) {
			fixes, err := find(ctx)
			return fixes, true, err
		},
		Fixes: func(fixes []Fix) []Fix { return fixes },
	}
}
