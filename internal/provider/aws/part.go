package aws

import (
	"context"
	"fmt"
	"strings"

	"github.com/drover-project/drover/internal/provider/resource"
)

// part is one piece of a cluster's infrastructure, whose state is an S. It is a resource.Resource.
// Whatever creating it takes beyond one call is a fix, so that an interrupted creation is finished
// like any other difference.
type part[S any] struct {
	resource.Description
	wanted bool
	find   func(context.Context) (state S, exists bool, err error)
	// create may be nil if the fixes are all that there is to it.
	create func(context.Context) (S, error)
	// fixes may be nil, and may use the states of the parts that this one needs.
	fixes    func(S) []fix
	remove   func(context.Context, S) error
	identify func(S) string
	handover handover[S]

	needs []needed
	found *lazy[finding[S]]
	node  *resource.Node
}

type finding[S any] struct {
	state  S
	exists bool
}

// fix mends one difference.
type fix struct {
	reason string
	apply  func(context.Context) error
}

// needed is a part, or several, that another relies on.
type needed interface {
	look(ctx context.Context) error
	nodes() []*resource.Node
}

type several []needed

func (s several) look(ctx context.Context) error {
	return inParallel(s, func(n needed) error { return n.look(ctx) })
}

func (s several) nodes() (nodes []*resource.Node) {
	for _, n := range s {
		nodes = append(nodes, n.nodes()...)
	}
	return nodes
}

func allOf[S any](parts []*part[S]) several {
	return each(parts, func(p *part[S]) needed { return p })
}

func add[S any](l *layout, p *part[S], needs ...needed) *part[S] {
	p.needs = needs
	if p.Goal == "" {
		p.Goal = l.goal
	}
	p.found = newLazy(func(ctx context.Context) (finding[S], error) {
		state, exists, err := p.find(ctx)
		return finding[S]{state, exists}, err
	})
	l.parts = append(l.parts, p)
	if p.handover.stays || !l.file.External() {
		p.node = resource.AddIf(l.graph, p.wanted, p, several(needs).nodes()...)
	}
	return p
}

func (p *part[S]) look(ctx context.Context) error { return errorOf(p.found.get(ctx)) }

// nodes has none for a part that is left to Terraform.
func (p *part[S]) nodes() []*resource.Node {
	return either(p.node == nil, nil, []*resource.Node{p.node})
}

// need returns the state of a part that must exist by now.
func (p *part[S]) need(ctx context.Context) (S, error) {
	found, err := p.found.get(ctx)
	if err == nil && !found.exists {
		err = fmt.Errorf("%s %s does not exist; `drover up` creates it", p.Kind, p.Name)
	}
	return found.state, err
}

// known is the state of a part that has been looked for, which is zero if it does not exist.
func (p *part[S]) known() S { return p.found.Peek().state }

func (p *part[S]) id() string { return p.identify(p.known()) }

func (p *part[S]) Describe() resource.Description { return p.Description }

func (p *part[S]) Observe(ctx context.Context) (S, bool, error) {
	err := append(several{p}, p.needs...).look(ctx)
	found := p.found.Peek()
	return found.state, found.exists, err
}

func (p *part[S]) differences(state S) []fix {
	if p.fixes == nil {
		return nil
	}
	return p.fixes(state)
}

func (p *part[S]) Diff(state S) []string {
	return each(p.differences(state), func(f fix) string { return f.reason })
}

func (p *part[S]) Create(ctx context.Context) (err error) {
	state := p.known()
	if p.create != nil {
		if state, err = p.create(ctx); err != nil {
			return err
		}
	}
	p.found.Set(finding[S]{state, true})
	return p.Update(ctx, state)
}

func (p *part[S]) Update(ctx context.Context, state S) error {
	return applyFixes(ctx, p.differences(state))
}
func (p *part[S]) Delete(ctx context.Context, state S) error { return p.remove(ctx, state) }

func applyFixes(ctx context.Context, fixes []fix) error {
	for _, f := range fixes {
		if err := settle(ctx, func() error { return f.apply(ctx) }); err != nil {
			return fmt.Errorf("%s: %w", f.reason, err)
		}
	}
	return nil
}

// when returns a fix if it is needed.
func when(needed bool, reason string, apply func(context.Context) error) []fix {
	if !needed {
		return nil
	}
	return []fix{{reason, apply}}
}

func tagFixes(wanted, had tags, removable func(string) bool, set func(context.Context, tags) error, remove func(context.Context, []string) error) []fix {
	changed, gone := wanted.against(had, removable)
	return when(len(changed)+len(gone) > 0, "tags: "+strings.Join(append(sortedKeys(changed), gone...), ", "), func(ctx context.Context) (err error) {
		if len(gone) > 0 {
			err = remove(ctx, gone)
		}
		if err == nil && len(changed) > 0 {
			err = set(ctx, changed)
		}
		return err
	})
}

// leftovers is a part that stands for things which should not exist. It lists them again before
// it removes them, since other changes come first.
func leftovers[T any](kind, name string, first, again func(context.Context) ([]T, error), remove func(context.Context, T) error) *part[[]T] {
	return &part[[]T]{
		Description: resource.Description{Kind: kind, Name: name}, handover: handover[[]T]{surplus: true},
		find: func(ctx context.Context) ([]T, bool, error) {
			found, err := first(ctx)
			return found, len(found) > 0, err
		},
		remove: func(ctx context.Context, _ []T) error {
			found, err := again(ctx)
			if err != nil {
				return err
			}
			return inParallel(found, func(thing T) error { return remove(ctx, thing) })
		},
	}
}

// ifStillThere ends the reading of something that was listed, which a run that holds the lock may
// have deleted since. `down` gets the error, since AWS says the same of what is too new, and that must not be left.
func ifStillThere[S any](l *layout, state S, err error) (_ S, exists bool, _ error) {
	if absent(err) && !l.needs.Destroy {
		var none S
		return none, false, nil
	}
	return state, true, err
}
