package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-project/drover/internal/cluster/unmanaged"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/runner"
)

// findTakeovers finds the groups that pools replace, and that are not empty yet.
func (w *work) findTakeovers(ctx context.Context) error {
	for _, p := range w.pools {
		name, path := w.File.Pools[p.name].Replaces, "pools."+p.name+".replaces"
		if name == "" || w.site.OpenReplaced == nil {
			continue
		}
		driver, err := w.site.OpenReplaced(ctx, w.File.Pools[p.name])
		if errors.Is(err, nodegroup.ErrNotFound) {
			w.Warn("pool %s replaces the group %s, which does not exist", p.name, name)
			continue
		}
		if err != nil {
			return w.blame("pools."+p.name, err)
		}
		t := &unmanaged.Takeover{Driver: driver, Cluster: w.record.Hosting.Name, Group: name, Pool: p.name, PoolMax: p.max, Settings: p.roll.Settings()}
		done, err := t.Observe(ctx, w.view)
		switch {
		case err != nil:
			return err
		case done:
			continue
		case w.scope.Scope != roll.Everything:
			w.Warn("group %s keeps its machines for now", name)
			continue
		case w.kubernetes().APIError == nil:
			if err := t.Check(w.view); err != nil {
				return w.File.Problem(path, "%v", err)
			}
		}
		w.takeovers = append(w.takeovers, t)
	}
	return nil
}

func (w *work) planTakeovers() {
	for _, t := range w.takeovers {
		w.Merge(t.Plan(roll.Snapshot{Now: time.Now(), Cluster: w.kubernetes(), Options: w.scope}))
	}
}

// takeOver runs once the pools are healthy. It shares a lease with `drover roll --asg`, which
// knows nothing of the store's lock.
func (w *work) takeOver(ctx context.Context) error {
	if len(w.takeovers) == 0 {
		return nil
	}
	client, err := w.adminClient()
	if err != nil {
		return err
	}
	env := unmanaged.TakeoverEnv{
		View: w.view, Own: w.site.Nodes, AwaitAPI: w.awaitAPI, Paused: w.isPaused,
		States: storedState{w.store, takeoverStateKey}, Options: w.scope, Progress: w.Progress,
	}
	return kube.WithLease(ctx, client, kube.RollLease, unmanaged.LeaseHolder("up"), func(ctx context.Context) error {
		for _, t := range w.takeovers {
			err := t.Run(ctx, env)
			if errors.Is(err, runner.ErrPaused) {
				return errPaused
			}
			if err != nil {
				return fmt.Errorf("moving the pods of group %s to pool %s: %w", t.Group, t.Pool, err)
			}
		}
		return nil
	})
}
