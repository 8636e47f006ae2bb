package oke

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// change reads a group just before it is changed, and again whenever OCI is busy with it or someone else was first.
func (f *fleet) change(ctx context.Context, pool string, do func(group) error) error {
	leave, err := f.locks.Lock(ctx, pool)
	if err != nil {
		return err
	}
	defer leave()
	return insist(ctx, func() error {
		g, err := f.group(ctx, pool)
		if err != nil {
			return err
		}
		return do(g)
	})
}

// resize returns once the size shows, since the next listing must have it.
func (f *fleet) resize(ctx context.Context, g group, size int, t tags) error {
	if err := g.mode.resize(ctx, g, size, t); err != nil {
		return err
	}
	return f.awaitEffect(ctx, g.Name, func(now group) bool { return now.size != g.size })
}

func (f *fleet) awaitEffect(ctx context.Context, pool string, shows func(group) bool) error {
	return await(ctx, 10*time.Minute, func() (string, error) {
		now, err := f.group(ctx, pool)
		if shows(now) {
			return "", err
		}
		return "OCI has not begun the change", err
	})
}

// Add raises the size once for all the tokens that are waiting, since OCI takes one change at a time.
func (f *fleet) Add(ctx context.Context, pool, zone, token string) error {
	token = cloudkit.LaunchToken(token)
	defer f.launches.Add(pool, token)()
	return f.change(ctx, pool, func(g group) error {
		if loose, is := g.mode.(looseInstances); is {
			return loose.launch(ctx, g, zone, token)
		}
		grown := strings.Fields(g.tags[grownTag])
		batch := f.launches.Batch(pool, token, grown)
		if len(batch) == 0 {
			return nil
		}
		return f.resize(ctx, g, g.size+len(batch), g.tags.with(tags{grownTag: cloudkit.JoinTokens(append(grown, batch...))}))
	})
}

func (f *fleet) CancelAdd(ctx context.Context, pool string) error {
	size := -1
	return f.change(ctx, pool, func(g group) error {
		switch virtual := g.Instance.Mode == okeconfig.VirtualNodePool; {
		case size > g.size:
			// The call before took effect, although its answer was lost.
			return nil
		case virtual && g.size == 1 && f.site.file.External():
			// The last one goes with its pool, which the next export leaves out.
			return f.site.editState(ctx, func(state *fleetState) { delete(state.Groups, pool) })
		case virtual && g.size == 1:
			// OKE has no empty pool of them.
			return g.mode.remove(ctx, g.id)
		case virtual || g.size > len(g.members()):
			size = g.size
			return f.resize(ctx, g, g.size-1, g.tags)
		}
		return nil
	})
}

func (f *fleet) poolOf(ctx context.Context, id string) (pool string, err error) {
	look := func() { pool = f.seen[id] }
	if f.remember(look); pool == "" {
		_, err = f.List(ctx)
	}
	if f.remember(look); pool == "" && err == nil {
		err = fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
	}
	return pool, err
}

func (f *fleet) Remove(ctx context.Context, id string, shrink bool) error {
	pool, err := f.poolOf(ctx, id)
	if err != nil {
		return err
	}
	return f.change(ctx, pool, func(g group) error {
		if !slices.ContainsFunc(g.members(), func(m nodegroup.Machine) bool { return m.ID == id }) {
			return nil
		}
		if err := g.mode.dismiss(ctx, g, id, shrink); err != nil {
			return err
		}
		// Until the size shows it too, the pool would seem to have a machine too many.
		f.remember(func() { f.dismissed[id] = true })
		return f.awaitEffect(ctx, pool, func(now group) bool { return !shrink || now.size != g.size })
	})
}

func (f *fleet) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	if _, err := f.poolOf(ctx, id); err != nil {
		return err
	}
	return f.site.editState(ctx, func(state *fleetState) {
		state.Marks[id] = marks
		f.remember(func() {
			maps.DeleteFunc(state.Marks, func(id string, marks nodegroup.Marks) bool {
				// A machine that this fleet does not list may be another's, so only age shows that an earlier run ended it.
				stale := !marks.RemovalStarted.IsZero() && time.Since(marks.RemovalStarted) > 30*24*time.Hour
				return marks == nodegroup.Marks{} || (f.dismissed[id] || stale) && f.seen[id] == ""
			})
		})
	})
}
