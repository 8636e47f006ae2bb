package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/store"
)

// ledger gives the roll engine the store. It implements runner.PoolStore.
type ledger struct {
	// turn is held while the store is written, which may take long.
	turn chan struct{}
	*work
	pools []pool
	// goals is cached, because working out the changes is slower than a decision.
	goals []roll.Pool
}

func (l *ledger) lock() (unlock func()) {
	l.turn <- struct{}{}
	return func() { <-l.turn }
}

func (l *ledger) Pools() []roll.Pool {
	defer l.lock()()
	if l.goals == nil {
		for _, p := range l.pools {
			if _, exists := l.fleet.Group(p.name); exists || !p.deleted {
				l.goals = append(l.goals, l.goal(p))
			}
		}
	}
	return l.goals
}

func (l *ledger) SaveHistory(ctx context.Context, histories map[string]roll.History) error {
	defer l.lock()()
	l.goals = nil
	return l.save(ctx, func(r *Record) {
		for name, history := range histories {
			r.editPool(name, func(p *PoolRecord) { p.History = history })
		}
	})
}

func (l *ledger) SetAwaited(ctx context.Context, name string, workloads roll.Baselines) error {
	defer l.lock()()
	l.goals = nil
	return l.save(ctx, func(r *Record) {
		r.editPool(name, func(p *PoolRecord) { p.Awaited = workloads })
	})
}

func (l *ledger) UseRevision(ctx context.Context, name, revision string) error {
	fleet, err := l.site.Nodes.List(ctx)
	if err != nil {
		return err
	}
	group, _ := fleet.Group(name)
	unlock := l.lock()
	p := l.pools[slices.IndexFunc(l.pools, func(p pool) bool { return p.name == name })]
	spec, err := l.groupSpec(p, revision, group.Desired)
	unlock()
	if err != nil {
		return err
	}
	return l.site.Groups.PutGroup(ctx, spec)
}

func (s *session) isPaused(ctx context.Context) (bool, error) {
	holder, err := store.PausedBy(ctx, s.store)
	return holder != nil, err
}

// The keys of the roll engine's saved state, which exist only while a run is unfinished.
const (
	rollStateKey     = "roll.json"
	takeoverStateKey = "roll-replaces.json"
)

// storedState is one key of the store. It implements runner.StateStore.
type storedState struct {
	backend store.Backend
	key     string
}

func (s storedState) Load(ctx context.Context) ([]byte, error) {
	data, _, err := s.backend.Get(ctx, s.key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return data, err
}

func (s storedState) Save(ctx context.Context, data []byte) error {
	if data == nil {
		return s.backend.Delete(ctx, s.key, store.Always)
	}
	_, err := s.backend.Put(ctx, s.key, data, store.Always)
	return err
}
