package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/runner"
)

// parallel is how many calls are made at once.
const parallel = 16

// putGroups creates groups and changes them in place. Only the roll engine gives an existing
// group another revision.
func (w *work) putGroups(ctx context.Context, pools []pool) (err error) {
	if w.fleet, err = w.site.Nodes.List(ctx); err != nil {
		return err
	}
	for _, p := range pools {
		group, exists := w.fleet.Group(p.name)
		if !exists {
			group.Revision, group.Desired = p.revision, p.min
		}
		revision := group.Revision
		if w.neverUsed(group) {
			revision = p.revision
		}
		// A delegated group that is between revisions is for the engine to put right.
		if _, known := w.record.Pools[p.name].Revisions[group.Revision]; p.deleted && !exists || group.Strategy == nodegroup.Delegated && !known {
			continue
		}
		spec, err := w.groupSpec(p, revision, group.Desired)
		if err != nil {
			return err
		}
		if len(differences(asFarAsItCanChange(group, spec), spec)) > 0 {
			if err := w.site.Groups.PutGroup(ctx, spec); err != nil {
				return fmt.Errorf("setting up pool %s: %w", p.name, err)
			}
		}
	}
	return nil
}

// asFarAsItCanChange leaves out the user data of a delegated group, which the cloud would roll for.
func asFarAsItCanChange(group nodegroup.Group, wanted provider.GroupConfig) provider.GroupConfig {
	if group.Strategy == nodegroup.Delegated && !group.ProviderPicksMachine {
		group.UserData = wanted.UserData
	}
	return provider.GroupConfig{GroupSpec: group.GroupSpec}
}

func (w *work) convergeAll(ctx context.Context) error {
	if err := w.converge(ctx, w.pools...); err != nil || w.options.NoWait {
		return err
	}
	return w.await(ctx, "cluster DNS", w.dnsTrouble)
}

// converge sets up groups, and runs the roll engine until the pools are as wanted.
func (w *work) converge(ctx context.Context, pools ...pool) error {
	if err := w.putGroups(ctx, pools); err != nil {
		return err
	}
	if w.view == nil {
		if err := w.watch(ctx); err != nil {
			return err
		}
	}
	err := w.runEngine(ctx, pools)
	if failure, failed := errors.AsType[*roll.Failure](err); failed && ctx.Err() == nil {
		// A rollback leaves the bounds stretched by its surge.
		return errors.Join(err, w.concludeFailure(ctx, failure), w.putGroups(ctx, pools))
	}
	return err
}

func (w *work) runEngine(ctx context.Context, pools []pool) error {
	hooks := newHooks(w, pools)
	defer hooks.stop()
	history := &ledger{turn: make(chan struct{}, 1), work: w, pools: pools}
	loop := runner.Runner{
		Driver: w.site.Nodes, Kubernetes: w.view, Pools: history.Pools, Options: w.scope,
		Store: history, States: storedState{w.store, rollStateKey}, Paused: w.isPaused, Hooks: hooks,
		Clock:    runner.RealClock{Driver: w.site.Nodes, Cluster: w.view.Changed(), Hooks: hooks.changed},
		Parallel: parallel, LastLines: boot.LastLines, Report: w.Progress.Roll,
		CheckQuorum: func(ctx context.Context, machine nodegroup.Machine) error {
			_, err := orderControlPlane(ctx, w.session, boot.CheckQuorum, machine.Node)
			return err
		},
		RemoveEtcdMember: func(ctx context.Context, machine nodegroup.Machine) error {
			_, err := orderControlPlane(ctx, w.session, boot.RemoveEtcdMember, machine.Node)
			return err
		},
	}
	err := loop.Run(ctx)
	if errors.Is(err, runner.ErrPaused) {
		return errPaused
	}
	return err
}

// concludeFailure drops a forced roll, so that the next `up` does not walk into it again, and
// says where the operator stands.
func (w *work) concludeFailure(ctx context.Context, failure *roll.Failure) error {
	if len(w.record.Pools[failure.Pool].Forced) > 0 {
		if err := w.save(ctx, func(r *Record) { r.editPool(failure.Pool, func(p *PoolRecord) { p.Forced = nil }) }); err != nil {
			return err
		}
	}
	if w.kubernetes().APIError != nil && w.record.Pools[controlPlane].Good != "" {
		return errors.New("if most of etcd's machines are gone for good, `drover restore` rebuilds the control plane")
	}
	if len(failure.Rollback) > 0 {
		return fmt.Errorf("rolled back to the last good revision: %s; edit the file, or try again with --retry",
			strings.Join(slices.Sorted(maps.Keys(failure.Rollback)), ", "))
	}
	return nil
}

// markForReplacement marks the machines that a roll or a repair replaces, and unmarks those of a cancelled roll.
func (w *work) markForReplacement(ctx context.Context) error {
	if w.scope.Scope != roll.Everything {
		return nil
	}
	marks, ctx := errgroup.WithContext(ctx)
	marks.SetLimit(parallel)
	mark := func(machine nodegroup.Machine, replace bool) {
		if machine.Marks.Replace == replace {
			return
		}
		machine.Marks.Replace = replace
		marks.Go(func() error {
			if err := w.site.Nodes.SetMarks(ctx, machine.ID, machine.Marks); !errors.Is(err, nodegroup.ErrNotFound) {
				return err
			}
			return nil
		})
	}
	for _, machine := range w.replace {
		mark(machine, true)
	}
	for _, machine := range w.cancelled {
		mark(machine, false)
	}
	return marks.Wait()
}

func (s *session) awaitAPI(ctx context.Context) error {
	return s.await(ctx, "the Kubernetes API", func() string { return errorText(s.view.State().APIError) })
}

// await watches the cluster until there is no trouble.
func (s *session) await(ctx context.Context, what string, trouble func() string) error {
	if trouble() == "" {
		return nil
	}
	return s.step(what, "wait", func() error {
		deadline := time.After(defaultRoll.JoinTimeout)
		for trouble() != "" {
			select {
			case <-s.view.Changed():
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-deadline:
				return fmt.Errorf("%s was not ready within %s: %s", what, defaultRoll.JoinTimeout, trouble())
			}
		}
		return nil
	})
}

// finish deletes what the machines' going has freed, and narrows the groups' bounds.
func (w *work) finish(ctx context.Context) error {
	if err := w.putGroups(ctx, w.pools); err != nil || w.scope.Scope == roll.Grow {
		return err
	}
	w.converging = false
	settings := w.settings
	settings.Pools = maps.Clone(settings.Pools)
	for _, p := range w.pools {
		if p.deleted {
			if err := w.site.Groups.DeleteGroup(ctx, p.name); err != nil && !errors.Is(err, nodegroup.ErrNotFound) {
				return fmt.Errorf("deleting pool %s: %w", p.name, err)
			}
			delete(settings.Pools, p.name)
		} else if w.record.Pools[p.name].Good == p.revision {
			settings.Pools[p.name] = p.traits.ForRevision(p.revision)
		}
	}
	if err := w.writeSettings(ctx, settings); err != nil {
		return err
	}
	if w.site.Features.MachineRoles {
		// Some resources, such as a deleted pool's role, had to outlive machines.
		if err := w.applyResources(ctx); err != nil {
			return err
		}
	}
	if err := w.save(ctx, w.forgetUnused); err != nil {
		return err
	}
	// Pools that were left out may still start from an older agent.
	if len(w.options.Pools) > 0 {
		return nil
	}
	return w.pruneBlobs(ctx)
}

func (w *work) forgetUnused(r *Record) {
	r.TagKeys = w.tagKeys(nil)
	for _, p := range w.pools {
		if p.deleted {
			delete(r.Pools, p.name)
			continue
		}
		r.editPool(p.name, func(stored *PoolRecord) {
			group, _ := w.fleet.Group(p.name)
			used := map[string]bool{p.revision: true, stored.Good: true, stored.Joined: true, group.Revision: true}
			for _, machine := range w.fleet.Machines {
				used[machine.Revision] = used[machine.Revision] || machine.Group == p.name
			}
			maps.DeleteFunc(stored.Revisions, func(revision string, _ Revision) bool { return !used[revision] })
			if w.scope.Scope == roll.Everything {
				stored.Forced = nil
			}
		})
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
