package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

// Restoring is a restore that has begun. It stops `up` until it is finished.
type Restoring struct {
	Snapshot string `json:"snapshot"`
	// Fenced is set once every machine that had the old data is gone.
	Fenced bool `json:"fenced,omitempty"`
}

// restoration is what a restore starts from.
type restoration struct {
	snapshot backup.Snapshot
	// archive is set if the snapshot comes from a file.
	archive *backup.Archive
	// skipped are damaged snapshots, one of which may be newer than the one chosen.
	skipped []backup.Damaged
}

// Restore gives the cluster a new control plane with the data of a snapshot, while its workers
// carry on. from is a stored snapshot's name, a backup file, or empty for the newest stored. From
// a file it can also create the cluster anew.
func (c *Cluster) Restore(ctx context.Context, from, confirm string, approve Approval) error {
	if err := c.checkOwnPlane(); err != nil {
		return err
	}
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	key, kept := c.keptKey(from)
	if kept {
		path, remove, err := c.scratchFile()
		if err != nil {
			return err
		}
		defer remove()
		err = c.download(ctx, key, path)
		if err != nil {
			return fmt.Errorf("reading %s: %w", from, err)
		}
		from = path
	}
	source, err := c.findSnapshot(ctx, from)
	if err != nil {
		return err
	}
	return c.Up(ctx, Options{Confirm: confirm, restore: source}, approve)
}

// findSnapshot also reads it through, since the machines that it replaces will be gone by the
// time it is needed.
func (c *Cluster) findSnapshot(ctx context.Context, from string) (*restoration, error) {
	if _, err := os.Stat(from); err == nil {
		archive, err := backup.OpenArchive(from)
		return &restoration{snapshot: archive.Snapshot, archive: &archive}, err
	}
	s, err := c.open(ctx)
	if errors.Is(err, ErrNoCluster) {
		return nil, fmt.Errorf("%w, as does `drover restore` with a backup file", err)
	} else if err != nil {
		return nil, err
	}
	snapshots, damaged, err := backup.List(ctx, s.store)
	if err != nil {
		return nil, err
	}
	if from == "" && s.record.Restoring != nil {
		from = s.record.Restoring.Snapshot
	}
	for _, snapshot := range damaged {
		if snapshot.Name == from {
			return nil, fmt.Errorf("%w; `drover backup --list` lists those that can be restored", snapshot)
		}
	}
	if from != "" {
		damaged = nil
	}
	// A final snapshot is of the very state that a restore was asked to be rid of.
	snapshots = slices.DeleteFunc(snapshots, func(snapshot backup.Snapshot) bool {
		return from == "" && snapshot.Reason == backup.Final || from != "" && snapshot.Name != from
	})
	if len(snapshots) == 0 {
		return nil, fmt.Errorf("cluster %s has no such snapshot, and there is no such file; `drover backup --list` lists those that it has", c.File.Name)
	}
	newest := snapshots[len(snapshots)-1]
	return &restoration{snapshot: newest, skipped: damaged}, newest.Read(ctx, s.store, s.keys.Snapshots, io.Discard)
}

// resuming is true if an interrupted restore of the same snapshot has got past the old machines.
func (w *work) resuming() bool {
	return w.record.Restoring != nil && *w.record.Restoring == Restoring{w.restore.snapshot.Name, true}
}

func (w *work) planRestore() error {
	if w.restore == nil {
		return nil
	}
	snapshot, archive := w.restore.snapshot, w.restore.archive
	behind := minorOf(w.versions.Kubernetes) - minorOf(snapshot.Kubernetes)
	switch {
	case behind < 0 || behind > 1 || minorOf(snapshot.Etcd) > minorOf(w.versions.Etcd):
		return w.File.Problem("kubernetes", "the snapshot is of Kubernetes %s with etcd %s, which %s with etcd %s cannot take: set the file to those",
			snapshot.Kubernetes, snapshot.Etcd, w.versions.Kubernetes, w.versions.Etcd)
	case archive == nil:
	case archive.Pods != w.record.Pods || archive.Services != w.record.Services:
		return w.File.Problem("network", "the backup needs pods %s and services %s", archive.Pods, archive.Services)
	case w.exists() && archive.Keys.Kubernetes != w.keys.Kubernetes:
		return fmt.Errorf("the backup is of another cluster (%s) than this %s; it can only create a new one", archive.Cluster, w.File.Name)
	}
	w.Warnings = append(w.Warnings, damageWarnings(w.restore.skipped)...)
	action, reason := resource.Replace, "everything written since is lost"
	if !w.exists() {
		action, reason = resource.Create, "the cluster takes its keys"
	}
	w.add(action, report.DataKind, w.File.Name, fmt.Sprintf("from snapshot %s; %s", snapshot.Name, reason), snapshot.SHA256[:12])
	for _, machine := range w.controlMachines() {
		if machine.Unreachable && !machine.Unlisted {
			return fmt.Errorf("a restore must reset %s, and waits for %s; fix that, or take it out of the file", machine.Node, machine.Boot.Step)
		}
		if !w.resuming() {
			w.add(resource.Replace, report.MachineKind, machine.Node, "it must not come back with other data", "")
		}
	}
	return nil
}

func (w *work) controlMachines() []nodegroup.Machine {
	return slices.DeleteFunc(slices.Clone(w.fleet.Machines), func(m nodegroup.Machine) bool { return m.Group != controlPlane && m.Group != etcdPool })
}

// rebuildControlPlane is the restore itself.
func (w *work) rebuildControlPlane(ctx context.Context) error {
	if w.restore == nil {
		return nil
	}
	if !w.resuming() {
		if err := w.prepareRestore(ctx); err != nil {
			return err
		}
	}
	if err := w.converge(ctx, w.controlPools()...); err != nil {
		return err
	}
	// The snapshot knows nothing of a worker that joined after it.
	nodes := w.view.State().Nodes
	unknown := slices.DeleteFunc(liveMachines(w.fleet), func(m nodegroup.Machine) bool {
		_, known := nodes[m.Node]
		return known || !m.Boot.Done
	})
	w.tolerate(w.orderAll(ctx, unknown, boot.Reregister))
	lineage, version, err := etcd.ReadBootstrap(ctx, w.store)
	if err != nil {
		return err
	}
	// That lets the agents repair again.
	lineage.Snapshot = ""
	if _, err := store.Write(ctx, w.store, store.EtcdBootstrapKey, lineage, version); err != nil {
		return err
	}
	return w.save(ctx, func(r *Record) { r.Restoring = nil })
}

func (w *work) prepareRestore(ctx context.Context) error {
	name := w.restore.snapshot.Name
	keys := w.keys
	keys.Encryption = keys.Encryption.Unretire(nil)
	if archive := w.restore.archive; archive != nil {
		keys.Encryption = keys.Encryption.Unretire(archive.Keys.Encryption)
		err := w.importArchive(ctx, archive)
		if err != nil {
			return err
		}
	}
	if err := keys.Save(ctx, w.store); err != nil {
		return err
	}
	// What is about to be lost is kept if it can be, in case this was the wrong snapshot.
	if w.kubernetes().APIError == nil {
		if _, err := w.takeSnapshot(ctx, backup.Final); err != nil {
			w.tolerate(err)
		}
	}
	// Retention may have taken it while the question stood. It takes nothing under this lock.
	if err := w.restore.snapshot.Read(ctx, w.store, keys.Snapshots, io.Discard); err != nil {
		return err
	}
	if err := w.save(ctx, func(r *Record) { r.Restoring = &Restoring{Snapshot: name} }); err != nil {
		return err
	}
	if err := w.step("old control plane", "terminate", func() error { return w.fence(ctx) }); err != nil {
		return err
	}
	if _, err := store.Write(ctx, w.store, store.EtcdBootstrapKey, etcd.Bootstrap{Snapshot: name}, store.Always); err != nil {
		return err
	}
	return w.save(ctx, func(r *Record) {
		r.Restoring = &Restoring{Snapshot: name, Fenced: true}
		// No machine is left to compare a new one with, so these go straight to the file's revision.
		for _, p := range w.controlPools() {
			r.editPool(p.name, func(stored *PoolRecord) { stored.History, stored.Forced = roll.History{}, nil })
		}
	})
}

func (w *work) importArchive(ctx context.Context, archive *backup.Archive) error {
	staged, remove, err := w.scratchFile()
	if err != nil {
		return err
	}
	defer remove()
	return archive.Import(ctx, w.store, staged)
}

// fence empties the control plane's groups, and waits until the target says that their machines are gone.
func (w *work) fence(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, defaultRoll.DrainTimeout, errors.New("the old control plane's machines did not terminate"))
	defer cancel()
	for ctx.Err() == nil {
		if w.fleet, err = w.site.Nodes.List(ctx); err != nil {
			return err
		}
		var errs []error
		for _, machine := range w.controlMachines() {
			if errs = append(errs, nil); machine.State != nodegroup.Terminating {
				errs = append(errs, w.site.Nodes.Remove(ctx, machine.ID, true))
			}
		}
		for _, group := range w.fleet.Groups {
			if group.Role != nodegroup.Worker && group.Desired > 0 {
				errs = append(errs, w.site.Nodes.CancelAdd(ctx, group.Name))
			}
		}
		if len(errs) == 0 {
			return nil
		}
		if err := errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, nodegroup.ErrNotFound) })...); err != nil {
			return err
		}
		runner.RealClock{Driver: w.site.Nodes}.Wait(ctx, time.Now().Add(5*time.Second), w.fleet)
	}
	return context.Cause(ctx)
}
