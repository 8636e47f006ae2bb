package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

// DownOptions are the operator's choices for Down.
type DownOptions struct {
	Confirm string
	// NoBackup keeps no last snapshot.
	NoBackup bool
	// NoDrain ends the machines of an attached cluster with their pods on them.
	NoDrain bool
}

// Down destroys the cluster, and says what it has kept. Cut off at any instant and run again, it
// finishes. It needs no API, and without a backup not even the store.
func (c *Cluster) Down(ctx context.Context, options DownOptions, approve Approval) (kept string, err error) {
	if err := c.Provider.Check(ctx); err != nil {
		return "", err
	}
	backend := c.Provider.Store()
	if err := store.CheckUnlocked(ctx, backend); err != nil {
		return "", err
	}
	proposed, err := c.planDown(ctx, options)
	if err != nil {
		return "", err
	}
	if err := c.checkConfirmed(&proposed.Plan, options.Confirm); err != nil {
		return "", err
	}
	if err := approve(&proposed.Plan); err != nil {
		return "", err
	}

	lock := &downLock{backend: backend, optional: options.NoBackup}
	defer lock.release()
	ctx, err = lock.acquire(ctx)
	if err != nil {
		return "", err
	}
	defer func() { err = store.ExplainLeaseLoss(ctx, err) }()
	d, err := c.planDown(ctx, options)
	if err != nil {
		return "", err
	}
	if d.ID != proposed.ID {
		return "", errors.New("another cluster of this name was created meanwhile, so nothing was done")
	}
	if d.backsUp {
		if kept, err = d.keepLastBackup(ctx); err != nil {
			return "", fmt.Errorf("nothing was destroyed, because no last snapshot could be kept; --no-backup does without one: %w", err)
		}
	}
	if d.recorded && d.record.Hosting.Attached && !d.record.Deleting && !options.NoDrain {
		d.site = d.sites[0]
		if err := d.drainAttached(ctx); err != nil {
			return "", fmt.Errorf("the pools could not be drained; --no-drain destroys them all the same: %w", err)
		}
	}
	if d.recorded {
		err := d.save(ctx, func(r *Record) { r.Deleting = true })
		if err != nil && !lock.tolerates(err) {
			return kept, err
		}
	}
	for i, resources := range d.resources {
		if err := resources.Apply(ctx, c.reportChange); err != nil {
			return kept, err
		}
		// There may be room for the lock now, and so for another run to take it.
		ctx, err = lock.acquire(ctx)
		if err != nil {
			return kept, err
		}
		// The store is what a later run finds its way by, so it stays while anything else does.
		rest, err := d.sites[i].Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(ctx)
		if err != nil {
			return kept, err
		}
		if left := rest.Changes(); len(left) > 0 {
			return kept, fmt.Errorf("%s %s is still there; run `drover down` again", left[0].Kind, left[0].Name)
		}
		kept = strings.TrimSpace(strings.Join(append([]string{kept}, rest.Notes...), "\n"))
	}
	c.removeAbandonedScratch()
	err = lock.confirm(ctx)
	if err != nil {
		return kept, err
	}
	return kept, d.forget(ctx)
}

// forget erases the store. A target refuses that while there is a record that is not marked as
// deleting, so one that is damaged, or could not be marked on a full disk, is deleted first.
func (d *demolition) forget(ctx context.Context) error {
	if d.recordVersion != "" && !d.record.Deleting {
		err := d.store.Delete(ctx, store.RecordKey, d.recordVersion)
		if err != nil {
			return fmt.Errorf("deleting %s: %w", store.RecordKey, err)
		}
	}
	return d.Provider.DeleteStore(ctx)
}

type demolition struct {
	*session
	report.Plan
	recorded, backsUp bool
	sites             []provider.Cluster
	resources         []*resource.Plan
}

func (c *Cluster) planDown(ctx context.Context, options DownOptions) (d *demolition, err error) {
	d = &demolition{session: &session{Cluster: c, store: c.Provider.Store()}, Plan: report.Plan{Cluster: c.File.Name, Changes: []resource.Change{}}}
	var ids []string
	d.record, d.recordVersion, err = readRecord(ctx, d.store)
	if errors.Is(err, store.ErrDamaged) {
		// If this fails, so does forget, and the next run tries again.
		_, d.recordVersion, _ = d.store.Get(ctx, store.RecordKey)
	}
	if d.recorded = err == nil; d.recorded {
		if err := c.checkTarget(d.record); err != nil {
			return nil, err
		}
		ids = []string{d.record.ID}
	} else if errors.Is(err, store.ErrDamaged) && !options.NoBackup {
		return nil, fmt.Errorf("%w, so no last snapshot can be kept; --no-backup destroys the cluster all the same", err)
	} else if !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrDamaged) {
		return nil, err
	} else if ids, err = c.Provider.OrphanedClusterIDs(ctx); err != nil {
		return nil, err
	}

	if d.recorded && !d.record.Deleting && !options.NoBackup {
		// A cluster whose control plane never served has nothing to keep.
		snapshots, damaged, err := backup.List(ctx, d.store)
		if err != nil {
			return nil, err
		}
		d.site = c.Provider.Open(d.record.Identity)
		fleet, _ := d.site.Nodes.List(ctx) // reported below
		served := slices.ContainsFunc(liveMachines(fleet, controlPlane), func(m nodegroup.Machine) bool { return m.Boot.Done })
		d.backsUp = served || len(snapshots)+len(damaged) > 0 || d.record.Pools[controlPlane].Good != ""
		d.Warnings = append(d.Warnings, damageWarnings(damaged)...)
		if d.backsUp {
			d.Changes = append(d.Changes, resource.Change{Action: resource.Create, Kind: report.SnapshotKind, Name: "last", Reason: "kept, with its keys, in " + d.lastBackupPlace()})
		}
	}
	for _, id := range ids {
		site := c.Provider.Open(provider.Identity{ID: id, Placement: d.record.Placement})
		fleet, err := site.Nodes.List(ctx)
		if err != nil {
			d.Warnings = append(d.Warnings, "the machines cannot be listed: "+err.Error())
		}
		fate := "with all its data"
		if site.Features.ReusesHosts {
			fate = "its host is reset, and keeps the data of local PersistentVolumes"
		}
		for _, machine := range fleet.Machines {
			d.Changes = append(d.Changes, resource.Change{Action: resource.Delete, Kind: report.MachineKind, Name: machine.Node, Reason: fate})
		}
		resources, err := site.Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(ctx)
		if err != nil {
			return nil, err
		}
		d.ID, d.sites, d.resources = id, append(d.sites, site), append(d.resources, resources)
		d.Warnings = append(d.Warnings, resources.Notes...)
		reason := "with its keys"
		if d.record.Hosting.Attached {
			reason = "only drover's record of its pools"
		}
		d.Changes = append(append(d.Changes, resources.Changes()...),
			resource.Change{Action: resource.Delete, Kind: report.ClusterKind, Name: c.File.Name, Reason: reason})
	}
	return d, nil
}
