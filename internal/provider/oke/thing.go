package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/retry"
)

// thing is one of a cluster's resources, which is known by its tags. It is a resource.Resource.
type thing[S any] struct {
	resource.Description
	kind[S]
	create func(ctx context.Context, token *string, t tags) error
	// differs may be nil, and may use the things that this one needs.
	differs func(S) []string
	// lingers is set if OCI may take days to finish deleting it.
	lingers bool

	layout *layout
	wanted bool
	needs  []needed
	node   *resource.Node
	found  *cloudkit.Lazy[found[S]]
	// holdsAfter is how long a write takes to have its effect.
	holdsAfter time.Duration
}

// kind is how resources of one kind are listed, changed and deleted.
type kind[S any] struct {
	name string
	list func(ctx context.Context, page *string) ([]S, *string, error)
	// update writes the tags, and whatever else can change.
	update func(ctx context.Context, id *string, t tags) error
	remove func(ctx context.Context, id *string) error
}

type found[S any] struct {
	header
	state S
}

type needed interface {
	look(ctx context.Context) error
	place() *resource.Node
}

func add[S any](l *layout, wanted bool, name, purpose string, t *thing[S], needs ...needed) *thing[S] {
	t.Description = resource.Description{Kind: t.name, Name: name, Purpose: purpose, Goal: l.goal}
	t.layout, t.wanted, t.needs = l, wanted, needs
	t.found = cloudkit.NewLazy(func(ctx context.Context) (found[S], error) { return t.named(ctx, l.site, name) })
	l.things = append(l.things, t)
	t.node = resource.AddIf(l.graph, wanted, t, each(needs, needed.place)...)
	return t
}

func (t *thing[S]) place() *resource.Node          { return t.node }
func (t *thing[S]) Describe() resource.Description { return t.Description }

// owned lists those of a kind that are the cluster's, and have not been deleted.
func (k kind[S]) owned(ctx context.Context, s *site) (own []found[S], err error) {
	all, err := pages(func(page *string) ([]S, *string, error) { return k.list(ctx, page) })
	for _, state := range all {
		if h := headerOf(state); h.FreeformTags[clusterTag] == s.owner() && !h.gone() {
			own = append(own, found[S]{h, state})
		}
	}
	return own, err
}

// checkOwned comes just before a removal that does not go through destroy.
func (k kind[S]) checkOwned(ctx context.Context, s *site, id string) error {
	own, err := k.ids(ctx, s)
	if err != nil {
		return err
	}
	if !slices.Contains(own, id) {
		return s.notOwned(id)
	}
	return nil
}

func (s *site) notOwned(id string) error {
	return fmt.Errorf("%s is no longer listed with the tag %s=%s, so drover leaves it", id, clusterTag, s.owner())
}

func (k kind[S]) named(ctx context.Context, s *site, name string) (one found[S], err error) {
	own, err := k.owned(ctx, s)
	for _, candidate := range own {
		if candidate.FreeformTags[resourceTag] == name && (one.ID == "" || one.going()) {
			one = candidate
		}
	}
	return one, err
}

// destroy waits until a listing no longer shows it, since a 404 proves nothing. Each attempt
// follows a listing that shows it as the cluster's.
func (k kind[S]) destroy(ctx context.Context, s *site, id string, lingers bool) error {
	denied := 0
	return await(ctx, patience, func() (string, error) {
		own, err := k.owned(ctx, s)
		at := slices.IndexFunc(own, func(f found[S]) bool { return f.ID == id })
		switch {
		case err != nil, at < 0, own[at].going() && lingers:
			return "", err
		case own[at].going():
			return "it is " + own[at].LifecycleState, nil
		}
		if err := s.store.dropTokens(ctx, own[at].FreeformTags[resourceTag]); err != nil {
			return "", err
		}
		if err = k.remove(ctx, &id); unseen(err) {
			if denied++; denied > 3 {
				return "", fmt.Errorf("%w: it is still there: %w", nodegroup.ErrDenied, err)
			}
			err = nil
		}
		return "it is being deleted", err
	})
}

func (t *thing[S]) get(ctx context.Context) (found[S], error) {
	return t.found.Get(ctx)
}

func (t *thing[S]) look(ctx context.Context) error { return done(t.get(ctx)) }

// known is a thing that has been looked for, which is zero if it does not exist.
func (t *thing[S]) known() found[S] { return t.found.Peek() }

func (t *thing[S]) id() *string { return optional(t.known().ID) }

func (t *thing[S]) Observe(ctx context.Context) (found[S], bool, error) {
	one, err := t.get(ctx)
	for _, other := range t.needs {
		err = cmp.Or(err, other.look(ctx))
	}
	return one, one.ID != "" && (!one.going() || !t.lingers), err
}

func (t *thing[S]) wantedTags(had tags) tags {
	return t.layout.tagsFor(t.Name, t.layout.file.Tags).over(had, t.layout.needs.TagKeys)
}

func (t *thing[S]) Diff(one found[S]) (reasons []string) {
	if one.coming() {
		return []string{"wait for it"}
	}
	if t.differs != nil {
		reasons = t.differs(one.state)
	}
	if !maps.Equal(one.tags(), t.wantedTags(one.tags())) {
		reasons = append(reasons, "tags")
	}
	return reasons
}

func (t *thing[S]) Create(ctx context.Context) error {
	s := t.layout.site
	err := s.store.once(ctx, t.Name, s.id+"/"+t.Kind, func(token *string) error {
		if err := t.create(ctx, token, t.wantedTags(nil)); err != nil {
			return err
		}
		return t.takeEffect(ctx)
	})
	if err != nil {
		return err
	}
	return t.Update(ctx, t.known())
}

// settle waits until it is listed and made, and shows that to the things that need it.
func (t *thing[S]) settle(ctx context.Context) error {
	return await(ctx, patience, func() (string, error) {
		one, err := t.named(ctx, t.layout.site, t.Name)
		switch {
		case err != nil:
			return "", err
		case one.ID == "" || one.coming():
			return "it is " + cmp.Or(one.LifecycleState, "not listed"), nil
		case one.LifecycleState == "FAILED" || one.going():
			return "", fmt.Errorf("it is %s: %s", one.LifecycleState, one.LifecycleDetails)
		}
		t.know(one)
		return "", nil
	})
}

func (t *thing[S]) know(one found[S]) {
	t.found.Set(one)
}

func (t *thing[S]) Update(ctx context.Context, _ found[S]) error {
	if err := t.settle(ctx); err != nil || len(t.Diff(t.known())) == 0 {
		return err
	}
	if err := insist(ctx, func() error { return t.update(ctx, t.id(), t.wantedTags(t.known().tags())) }); err != nil {
		return err
	}
	return t.takeEffect(ctx)
}

func (t *thing[S]) takeEffect(ctx context.Context) error {
	if err := t.settle(ctx); err != nil {
		return err
	}
	retry.Sleep(ctx, t.holdsAfter)
	return context.Cause(ctx)
}

func (t *thing[S]) Delete(ctx context.Context, one found[S]) error {
	return t.destroy(ctx, t.layout.site, one.ID, t.lingers)
}
