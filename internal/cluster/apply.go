package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/review"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/timebox"
	"github.com/drover-project/drover/internal/store"
)

// applier applies one plan. Its only mutable state is run.
type applier struct {
	connection
	options Options
	plan    planned
	run     *controlplane.Run
	// box is set for maintenance.
	box *timebox.Box
}

type step = func(context.Context) error

func runSteps(ctx context.Context, steps ...step) error {
	for _, next := range steps {
		if err := next(ctx); err != nil {
			return err
		}
	}
	return nil
}

func newApplier(plan planned) applier {
	in := plan.from.in
	a := applier{connection: plan.from.connection, options: plan.from.options, plan: plan, run: &controlplane.Run{
		Planned: in, Changes: plan.Changes, Replace: plan.pools.replace,
		Writer:   &state.Writer{Backend: plan.from.Store, Stored: in.Stored, Settings: in.Settings},
		Software: in.Software, Inventory: in.Inventory, Monitor: plan.from.monitor,
	}}
	a.run.Converge = a.converge
	return a
}

func (a applier) apply(ctx context.Context) error {
	plane := a.plane.Steps()
	return runSteps(ctx,
		a.checkCopies,
		a.publishSoftware,
		a.plan.copies.Apply,
		a.optional(plane.Prepare),
		a.saveRecord,
		a.saveSettings,
		func(ctx context.Context) error { return a.applyResources(ctx, true) },
		a.savePlacement,
		a.recordApplied(review.RecordResources),
		a.optional(plane.AwaitEtcdQuota),
		a.stopForTerraform,
		a.markForReplacement,
		a.optional(plane.Restore),
		a.optional(plane.RollMachines),
		a.optional(plane.UpdateSystem),
		a.convergeWithPodNetwork,
		a.takeOver,
		a.optional(plane.SpreadDNS),
		a.cleanUp,
		a.recordApplied(review.RecordRemovals),
		a.applyAddons,
		a.awaitHealthy,
	)
}

func (a applier) optional(planeStep controlplane.Step) step {
	return func(ctx context.Context) error {
		if planeStep == nil {
			return nil
		}
		return planeStep(ctx, a.run)
	}
}

// recordApplied stores old values for later plans, which is no reason to stop a run.
func (a applier) recordApplied(record review.Recorder) step {
	return func(ctx context.Context) error {
		report.Ignore(a.Progress, record(ctx, a.Store, a.File, a.run.Current()))
		return nil
	}
}

// publishSoftware puts the bundles and the agent in the store, so that machines need nothing else.
func (a applier) publishSoftware(ctx context.Context) (err error) {
	in := a.run.Planned
	var fetched []*bundle.Bundle
	downloads, downloadCtx := errgroup.WithContext(ctx)
	downloads.Go(func() error { return a.prepareImage(downloadCtx) })
	downloads.Go(func() (err error) {
		fetched, a.run.Software.Bundles, err = a.Repository.Fetch(downloadCtx, in)
		return err
	})
	if err := downloads.Wait(); err != nil {
		return errors.Join(err, a.deleteUnusedStore(ctx))
	}
	if len(fetched) > 0 || in.AgentsDiffer() {
		err := report.Step(a.Progress, "node software", "upload", func() error { return a.Repository.Upload(ctx, in.Agents, fetched) })
		if err != nil {
			return err
		}
	}
	if !in.Exists() {
		// The download takes long, and the keys that are written next would replace another run's.
		if err := store.ConfirmLease(ctx); err != nil {
			return err
		}
	}
	a.run.Software.Manifests, err = a.Repository.ReadManifests(ctx, a.run.Software.Bundles, in.Versions, in.Architectures...)
	return err
}

func (a applier) prepareImage(ctx context.Context) error {
	if a.Infra.PrepareImage == nil {
		return nil
	}
	last := ""
	err := a.Infra.PrepareImage(ctx, func(doing string) {
		last = doing
		a.Progress.Step("machine image", doing, false)
	})
	if last != "" && err == nil {
		a.Progress.Step("machine image", last, true)
	}
	return err
}

// deleteUnusedStore erases a store that has only this run's lock, so that a failed or interrupted
// first download leaves nothing behind. Only `down` deletes the versions of an earlier store.
func (a applier) deleteUnusedStore(ctx context.Context) error {
	if a.run.Exists() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	if recoverable, err := a.cluster.storeRecoverable(ctx); err != nil || recoverable {
		return err
	}
	// Without the lock, someone else may have created the cluster since this run read the store.
	if err := store.ConfirmLease(ctx); err != nil {
		return err
	}
	return a.cluster.Provider.DeleteStore(ctx)
}

// saveRecord pins the versions and images, and records every pool's revision.
func (a applier) saveRecord(ctx context.Context) error {
	in := a.run.Current()
	return a.run.Save(ctx, func(r *state.Record) {
		r.Drover = component.DroverVersion()
		r.SetVersions(in, a.File.Versions)
		r.Images, r.Bastion = in.Catalog.Images, in.Catalog.Bastion
		r.TagKeys = tagKeys(a.File, r.TagKeys)
		for _, pool := range in.Templates() {
			r.EditPool(pool.Name, func(stored *state.PoolRecord) { a.recordPool(in, pool, stored) })
		}
	})
}

func (a applier) recordRevision(in state.Inputs, pool state.Pool, stored *state.PoolRecord) {
	revision, known := stored.Revisions[pool.Revision]
	if !known {
		revision = pool.NewRevision(in.Bundles)
	}
	overrides := a.File.Versions
	// A revision's Versions identify its bundle and cannot change, so it keeps the overrides that match them.
	if pool.Role == nodegroup.ControlPlane && revision.Versions.CoreDNS != pool.Versions.CoreDNS {
		overrides.CoreDNS = revision.Overrides.CoreDNS
	}
	if pool.Role == nodegroup.ControlPlane && revision.Versions.Etcd != pool.Versions.Etcd {
		overrides.Etcd = revision.Overrides.Etcd
	}
	revision.Overrides = overrides
	revision.PodsBasis = in.Catalog.Families[pool.Name].PodsBasis
	if pool.Maintained {
		// The file that it was resolved from is not what was applied.
		revision.PodsBasis = stored.Revisions[stored.Good].PodsBasis
	}
	stored.Revisions[pool.Revision] = revision
	if pool.Retry {
		stored.History = stored.WithFailureOf(nodegroup.History{})
	}
}

func (a applier) recordPool(in state.Inputs, pool state.Pool, stored *state.PoolRecord) {
	a.recordRevision(in, pool, stored)
	stored.TakeOverUpdate(pool.Revision)
	if pin := in.Catalog.Followed[pool.Name]; pin.ID != in.Catalog.Images[pin.Follows] {
		stored.Image = pin
	}
	if !pool.IsControl() {
		stored.Roll = new(pool.RecordedRoll())
	}
	group, _ := in.Inventory.Group(pool.Name)
	if a.File.External() && group.Strategy == nodegroup.Delegated && group.Revision == pool.Revision {
		// The cloud has rolled it for Terraform, so there is no canary to try, and no rollback.
		stored.History = nodegroup.History{Good: pool.Revision}
	}
	if forced := a.plan.pools.forced[pool.Name]; (len(forced) > 0 || a.options.Cancel) && a.options.chooses(pool.Name) {
		stored.Forced = forced
	}
}

// saveSettings comes after the agents' update, since older agents give a new taint to every node at once.
func (a applier) saveSettings(ctx context.Context) error {
	in := a.run.Current()
	return a.run.SaveSettings(ctx, in.WithPools(in.AgentSettings(a.File)))
}

func (a applier) applyResources(ctx context.Context, converging bool) error {
	plan, err := a.Infra.Resources(infraInputs(a.File, a.options, a.run.Current(), converging)).Plan(ctx)
	if err != nil {
		return err
	}
	return plan.Apply(ctx, a.cluster.reportChange)
}

func (c *Cluster) reportChange(change resource.Change, done bool) {
	c.Progress.Step(change.Kind+" "+change.Name, string(change.Action), done)
}

// savePlacement records the addresses that a cloud has given the cluster, before any machine needs them.
func (a applier) savePlacement(ctx context.Context) error {
	if a.Infra.Locator == nil {
		return nil
	}
	placement, err := a.Infra.Locator.Locate(ctx)
	if err != nil {
		return err
	}
	placement.Arch = a.run.Record.Arch
	if len(state.Differences(a.run.Record.Placement, placement)) == 0 {
		return nil
	}
	settings := a.run.Settings
	settings.Placement = placement
	if err := a.run.SaveSettings(ctx, settings); err != nil {
		return err
	}
	if err := a.run.Save(ctx, func(r *state.Record) { r.Placement = placement }); err != nil || a.run.Monitor.View == nil {
		return err
	}
	a.run.Monitor, err = a.plane.Watch(ctx, a.run.Stored)
	return err
}

// markForReplacement marks the machines that a roll or a repair replaces, and unmarks those of a cancelled roll.
func (a applier) markForReplacement(ctx context.Context) error {
	if a.run.Planned.Scope != roll.Everything {
		return nil
	}
	return cmp.Or(remote.Map(remote.Parallel, a.run.Planned.Inventory.Machines, func(machine nodegroup.Machine) error {
		replace := a.plan.pools.replaceMark(machine)
		if machine.Marks.Replace == replace {
			return nil
		}
		machine.Marks.Replace = replace
		if err := a.Infra.Nodes.SetMarks(ctx, machine.ID, machine.Marks); !errors.Is(err, nodegroup.ErrNotFound) {
			return err
		}
		return nil
	})...)
}

// putGroups creates groups and changes them in place. Only the roll engine gives an existing
// group another revision.
func (a applier) putGroups(ctx context.Context, pools []state.Pool) error {
	if err := a.run.Relist(ctx, a.Infra.Nodes); err != nil {
		return err
	}
	in := a.run.Current()
	for _, pool := range pools {
		group, exists := in.Inventory.Group(pool.Name)
		_, recorded := in.Record.Pools[pool.Name].Revisions[group.Revision]
		// The engine fixes a delegated group that is between revisions.
		betweenRevisions := group.Strategy == nodegroup.Delegated && !recorded
		if betweenRevisions || pool.Deleted && !exists {
			continue
		}
		if !exists {
			group.Desired = pool.Min
		}
		revision := in.Record.RevisionFor(group)
		neverGood := group.Edited != "" && revision == ""
		if !exists || neverGood || neverUsed(a.File, in.Record, group) {
			revision = pool.Revision
		}
		config, err := a.plane.Group(in, withRoomForKept(in.Observed, pool, revision), revision, group.Desired)
		if err != nil {
			return err
		}
		if userDataIsFixed(group) {
			group.UserData = config.UserData
		}
		if len(state.Differences(group.GroupSpec, config.GroupSpec)) > 0 {
			if err := a.Infra.Groups.PutGroup(ctx, config); err != nil {
				return fmt.Errorf("setting up pool %s: %w", pool.Name, err)
			}
		}
	}
	return nil
}

func (a applier) convergeAll(ctx context.Context) error {
	if err := a.converge(ctx, a.run.Planned.Pools...); err != nil || a.options.NoWait {
		return err
	}
	return a.run.Monitor.Await(ctx, a.Progress, "cluster DNS", a.run.Monitor.DNSProblem)
}

// converge sets up groups, and runs the roll engine until the pools are as wanted.
func (a applier) converge(ctx context.Context, pools ...state.Pool) error {
	err := a.putGroups(ctx, pools)
	if err == nil && a.run.Monitor.View == nil {
		a.run.Monitor, err = a.plane.Watch(ctx, a.run.Stored)
	}
	if err != nil {
		return err
	}
	existing := slices.DeleteFunc(slices.Clone(pools), func(pool state.Pool) bool {
		_, exists := a.run.Inventory.Group(pool.Name)
		return pool.Deleted && !exists
	})
	err = a.runEngine(ctx, a.run, existing, a.plan.pools.options, a.box)
	if failure, failed := errors.AsType[*roll.Failure](err); failed && ctx.Err() == nil {
		// A rollback leaves the bounds stretched by its surge.
		return errors.Join(err, a.handleFailure(ctx, failure), a.putGroups(ctx, pools))
	}
	return err
}

// handleFailure drops a forced roll, so that the next `up` does not repeat it, and returns advice.
func (a applier) handleFailure(ctx context.Context, failure *roll.Failure) error {
	if len(a.run.Record.Pools[failure.Pool].Forced) > 0 {
		if err := a.run.Save(ctx, func(r *state.Record) { r.EditPool(failure.Pool, func(p *state.PoolRecord) { p.Forced = nil }) }); err != nil {
			return err
		}
	}
	if a.run.Monitor.State().APIError != nil && a.run.Record.Pools[state.ControlPlane].Good != "" {
		return errors.New("if most of etcd's machines are gone for good, `drover restore` rebuilds the control plane")
	}
	if len(failure.Rollback) > 0 && a.box != nil {
		return fmt.Errorf("the update was rolled back: %s", strings.Join(slices.Sorted(maps.Keys(failure.Rollback)), ", "))
	}
	if len(failure.Rollback) > 0 {
		return fmt.Errorf("rolled back to the last good revision: %s; edit the file, or try again with --retry",
			strings.Join(slices.Sorted(maps.Keys(failure.Rollback)), ", "))
	}
	return nil
}

// cleanUp narrows the groups' bounds, and deletes what only the removed machines needed.
func (a applier) cleanUp(ctx context.Context) error {
	pools := a.run.Planned.Pools
	if err := a.putGroups(ctx, pools); err != nil || a.run.Planned.Scope == roll.Grow {
		return err
	}
	settings := a.run.Settings
	settings.Pools = maps.Clone(settings.Pools)
	for _, pool := range pools {
		if pool.Deleted {
			if err := a.Infra.Groups.DeleteGroup(ctx, pool.Name); err != nil && !errors.Is(err, nodegroup.ErrNotFound) {
				return fmt.Errorf("deleting pool %s: %w", pool.Name, err)
			}
			delete(settings.Pools, pool.Name)
		} else if a.run.Record.Pools[pool.Name].Good == pool.Revision {
			settings.Pools[pool.Name] = pool.Settings.ForRevision(pool.Revision)
		}
	}
	if err := a.run.SaveSettings(ctx, settings); err != nil {
		return err
	}
	if a.Infra.Features.MachineRoles {
		// Some resources, such as a deleted pool's role, had to outlive machines.
		if err := a.applyResources(ctx, false); err != nil {
			return err
		}
	}
	// Pools that --pool left out may still start from an older agent, so their software stays.
	if err := a.run.Save(ctx, a.pruneRecord); err != nil || len(a.options.Pools) > 0 {
		return err
	}
	return a.Repository.Prune(ctx, a.run.Record, a.run.Settings)
}

// pruneRecord drops deleted pools, and the revisions that nothing uses.
func (a applier) pruneRecord(r *state.Record) {
	r.TagKeys = tagKeys(a.File, nil)
	if a.run.Current().RollsBackControlPlane() {
		r.RollingBackFrom = ""
	}
	for _, pool := range a.run.Planned.Pools {
		if pool.Deleted {
			delete(r.Pools, pool.Name)
			continue
		}
		r.EditPool(pool.Name, func(stored *state.PoolRecord) {
			a.pruneRevisions(pool, stored)
			// Until the pool has left its line, the change may be reverted.
			if stored.Good == pool.Revision && stored.Image.Follows != a.run.Planned.Catalog.Followed[pool.Name].Follows {
				stored.Image = state.ImagePin{}
			}
			if a.run.Planned.Scope == roll.Everything {
				stored.Forced = nil
			}
		})
	}
}

func (a applier) pruneRevisions(pool state.Pool, stored *state.PoolRecord) {
	group, _ := a.run.Inventory.Group(pool.Name)
	used := map[string]bool{pool.Revision: true, stored.Good: true, stored.Joined: true, stored.Update.Revision: true, group.Revision: true}
	for _, machine := range a.run.Inventory.Machines {
		used[machine.Revision] = used[machine.Revision] || machine.Group == pool.Name
	}
	maps.DeleteFunc(stored.Revisions, func(revision string, _ state.Revision) bool { return !used[revision] })
}

func (a applier) awaitHealthy(ctx context.Context) error {
	if a.options.NoWait {
		return nil
	}
	return a.run.Monitor.AwaitHealthy(ctx, a.Infra.Nodes, a.Progress)
}
