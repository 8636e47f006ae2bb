package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/copies"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/store"
)

// DownOptions are the operator's choices for Down.
type DownOptions struct {
	Confirm string
	// NoBackup keeps no final snapshot.
	NoBackup bool
	// NoDrain terminates the machines of an attached cluster with their pods on them.
	NoDrain bool
}

// downPlan is a plan to destroy a cluster, and what applying it needs.
type downPlan struct {
	report.Plan
	// stored has no record if that is missing or damaged, and no version if it is missing.
	stored  state.Stored
	backsUp bool
	// deletesVersions is set if the store has versions from which it, or a final backup, could be got back.
	deletesVersions bool
	// targets has the cluster or, without a record, every orphaned cluster of its name.
	targets []downTarget
}

type downTarget struct {
	connection
	id        string
	resources *resource.Plan
}

// Down destroys the cluster, and says what it has kept. If it is interrupted, running it again
// finishes it. It needs no API, and without a backup not even the store.
func (c *Cluster) Down(ctx context.Context, options DownOptions, approve Approval) (kept string, err error) {
	if err := c.checkUnlocked(ctx); err != nil {
		return "", c.failedEarly(ctx, "down", err)
	}
	approved, err := c.planDown(ctx, options)
	if err != nil {
		return "", c.failedEarly(ctx, "down", err)
	}
	if err := approved.CheckConfirmed(c.File, options.Confirm); err != nil {
		return "", c.failedEarly(ctx, "down", err)
	}
	if approved.backsUp {
		approved.Warnings = append(approved.Warnings, c.copies().PassphraseWarnings(ctx)...)
	}
	if err := approve(&approved.Plan); err != nil {
		return "", err
	}
	return c.destroy(ctx, approved, options)
}

func (c *Cluster) destroy(ctx context.Context, approved downPlan, options DownOptions) (kept string, err error) {
	lock := downLock{backend: c.Provider.Store(), optional: options.NoBackup}
	ctx, err = lock.acquire(ctx)
	if err != nil {
		return "", c.failedEarly(ctx, "down", err)
	}
	run := c.journal().New("down")
	defer run.Wait()
	defer func() {
		err = store.ExplainLeaseLoss(ctx, err)
		run.End(ctx, err)
		if lock.release != nil {
			lock.release()
		}
	}()
	plan, err := c.planDown(ctx, options)
	if err != nil {
		return "", err
	}
	if plan.ID != approved.ID {
		return "", errors.New("another cluster of this name was created meanwhile, so nothing was done")
	}
	if plan.deletesVersions && !approved.deletesVersions {
		return "", errors.New("the store has versions that the plan did not list, so nothing was done; run `drover down` again")
	}
	if len(plan.Changes) > 0 {
		run.Start(ctx, plan.Plan, "")
	}
	writer := state.Writer{Backend: c.Provider.Store(), Stored: plan.stored}
	for _, target := range plan.targets {
		if plan.backsUp {
			kept, err = target.keepFinalBackup(ctx, writer.Record)
			if err != nil {
				return "", fmt.Errorf("nothing was destroyed, because no last snapshot could be kept; --no-backup skips it: %w", err)
			}
		}
		if !writer.Record.Deleting && !options.NoDrain {
			if err := target.drainPools(ctx, &writer); err != nil {
				return "", fmt.Errorf("the pools could not be drained; --no-drain destroys them anyway: %w", err)
			}
		}
		if writer.Record.ID != "" {
			err := writer.Save(ctx, func(r *state.Record) { r.Deleting = true })
			if err != nil && (!lock.optional || !isDiskFull(err)) {
				return kept, err
			}
		}
		if err := target.resources.Apply(ctx, c.reportChange); err != nil {
			return kept, err
		}
		// A full disk may have room for the lock now, and so for another run to take it.
		ctx, err = lock.acquire(ctx)
		if err != nil {
			return kept, err
		}
		// A later run needs the store to find the resources, so it stays while any of them does.
		rest, err := target.Infra.Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(ctx)
		if err != nil {
			return kept, err
		}
		if left := rest.Changes(); len(left) > 0 {
			return kept, fmt.Errorf("%s %s is still there; run `drover down` again", left[0].Kind, left[0].Name)
		}
		if location := target.copies().Location(target.id); location != "" {
			rest.Notes = append(rest.Notes, "The copies of its snapshots stay in "+location+" until you delete them.")
		}
		kept = strings.TrimSpace(strings.Join(append([]string{kept}, rest.Notes...), "\n"))
	}
	c.repository().RemoveAbandonedScratch()
	if err := lock.confirm(ctx); err != nil {
		return kept, err
	}
	// A provider refuses to delete a store whose record is not marked as deleting. One that is
	// damaged, or could not be marked on a full disk, is deleted first.
	if writer.Version != "" && !writer.Record.Deleting {
		if err := writer.Backend.Delete(ctx, store.RecordKey, writer.Version); err != nil {
			return kept, fmt.Errorf("deleting %s: %w", store.RecordKey, err)
		}
	}
	err = c.Provider.DeleteStore(ctx)
	if errors.Is(err, store.ErrVersionsRemain) {
		// The bucket's owner may forbid deleting versions on purpose.
		kept = strings.TrimSpace(kept + "\nWarning: " + err.Error())
	} else if err != nil {
		return kept, err
	}
	run.StoreErased()
	return kept, nil
}

// drainPools empties the pools of a cluster that outlives them.
func (c connection) drainPools(ctx context.Context, writer *state.Writer) error {
	pools, err := c.plane.PoolsToDrain(ctx, writer.Record)
	if err != nil || len(pools) == 0 {
		return err
	}
	monitor, err := c.plane.Watch(ctx, writer.Stored)
	if err != nil {
		return err
	}
	if err := monitor.State().APIError; err != nil {
		return fmt.Errorf("the API does not answer: %w", err)
	}
	return c.runEngine(ctx, &controlplane.Run{Writer: writer, Monitor: monitor}, pools, roll.Options{}, nil)
}

// findClusters returns the record if it can be read, and the ids of the clusters to destroy.
func (c *Cluster) findClusters(ctx context.Context, options DownOptions) (stored state.Stored, ids []string, err error) {
	stored.Record, stored.Version, err = state.ReadRecord(ctx, c.Provider.Store())
	switch damaged := errors.Is(err, store.ErrDamaged); {
	case err == nil:
		return stored, []string{stored.Record.ID}, stored.Record.CheckProvider(c.File)
	case damaged && !options.NoBackup:
		return stored, nil, fmt.Errorf("%w, so no last snapshot can be kept; --no-backup destroys the cluster anyway", err)
	case damaged:
		// If this fails, so does deleting the store, and the next run tries again.
		_, stored.Version, _ = c.Provider.Store().Get(ctx, store.RecordKey)
	case !errors.Is(err, store.ErrNotFound):
		return stored, nil, err
	}
	ids, err = c.Provider.OrphanedClusterIDs(ctx)
	return stored, ids, err
}

func (c *Cluster) planDown(ctx context.Context, options DownOptions) (downPlan, error) {
	stored, ids, err := c.findClusters(ctx, options)
	if err != nil {
		return downPlan{}, err
	}
	record := stored.Record
	plan := downPlan{Plan: report.Plan{Cluster: c.File.Name, Changes: []resource.Change{}}, stored: stored}
	for _, id := range ids {
		conn := c.connect(provider.Identity{ID: id, Placement: record.Placement})
		inventory, listErr := conn.Infra.Nodes.List(ctx)
		if record.ID != "" && !record.Deleting && !options.NoBackup {
			snapshots, damaged, err := backup.List(ctx, conn.Store)
			if err != nil {
				return plan, err
			}
			plan.Warnings = controlplane.DamageWarnings(damaged)
			// A cluster whose control plane never served has nothing to keep.
			booted := func(m nodegroup.Machine) bool { return remote.MayHaveBooted(ctx, conn.Infra.Nodes, m) }
			plan.backsUp = len(snapshots)+len(damaged) > 0 || record.Pools[state.ControlPlane].Good != "" ||
				slices.ContainsFunc(remote.Running(inventory, state.ControlPlane), booted)
		}
		if location, _ := conn.finalBackupLocation(record); plan.backsUp {
			plan.Add(resource.Create, report.SnapshotKind, "last", "kept, with its keys, in "+location, "")
		}
		if location := conn.copies().Location(id); plan.backsUp && location != "" {
			plan.Add(resource.Create, copies.Kind, "last", "kept, with the earlier ones, in "+location, "")
		}
		if listErr != nil {
			plan.Warn("the machines cannot be listed: %v", listErr)
		}
		effect := "with all its data"
		if conn.Infra.Features.ReusesHosts {
			effect = "its host is reset, and keeps the data of local PersistentVolumes"
		}
		for _, machine := range inventory.Machines {
			plan.Add(resource.Delete, report.MachineKind, machine.Node, effect, "")
		}
		resources, err := conn.Infra.Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(ctx)
		if err != nil {
			return plan, err
		}
		plan.Merge(report.Plan{Changes: resources.Changes(), Warnings: resources.Notes})
		effect = "with its keys"
		if record.Hosting.Attached {
			effect = "only drover's record of its pools"
		}
		plan.Add(resource.Delete, report.ClusterKind, c.File.Name, effect, "")
		plan.ID = id
		plan.targets = append(plan.targets, downTarget{conn, id, resources})
	}
	err = c.planVersions(ctx, &plan)
	return plan, err
}

// planVersions lists the deletion of the store's versions. It needs approval even if no cluster is left,
// since they may be all that remains of a store that was deleted by accident.
func (c *Cluster) planVersions(ctx context.Context, plan *downPlan) (err error) {
	plan.deletesVersions, err = c.storeRecoverable(ctx)
	if err != nil || !plan.deletesVersions {
		return err
	}
	plan.Add(resource.Delete, "versions", c.Provider.Store().Location(), "every earlier version of the store's objects, so that none can be got back", "")
	if len(plan.targets) == 0 {
		// Otherwise the deletion of the cluster is what needs --confirm.
		plan.Protected = append(plan.Protected, plan.Changes[0].String())
	}
	if plan.stored.Record.ID == "" {
		plan.Warn("%s", recoveryHint)
	}
	return nil
}

// downLock is the lock of `down`, which may be what makes room on a full disk. While the store has
// no room for a lock, no other run can take one either.
type downLock struct {
	backend store.Backend
	// optional is set if the run may continue when a full disk fails its writes.
	optional bool
	// release is nil until the lock is held.
	release func()
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// acquire takes the lock unless it is held, and returns the context for further writes.
func (l *downLock) acquire(ctx context.Context) (context.Context, error) {
	if l.release != nil {
		return ctx, nil
	}
	held, release, err := store.Lock(ctx, l.backend, "down")
	switch {
	case err == nil:
		l.release = release
		return held, nil
	case !isDiskFull(err):
		return ctx, err
	case l.optional:
		return ctx, nil
	}
	return ctx, fmt.Errorf("nothing was destroyed; --no-backup works on a full disk: %w", err)
}

// confirm checks that no other run has the lock.
func (l *downLock) confirm(ctx context.Context) error {
	if l.release == nil {
		return store.CheckUnlocked(ctx, l.backend)
	}
	return store.ConfirmLease(ctx)
}
