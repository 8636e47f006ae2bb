package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// Backup takes a snapshot now. With a path, it also copies it there with the keys that open it.
// It takes no lock, so that it works during a roll.
func (c *Cluster) Backup(ctx context.Context, path string) (backup.Snapshot, error) {
	conn, stored, err := c.openKubeadm(ctx, c.checkAndOpen)
	if err != nil {
		return backup.Snapshot{}, err
	}
	snapshot, err := conn.TakeSnapshot(ctx, backup.Manual)
	if err != nil || path == "" {
		return snapshot, err
	}
	return snapshot, writeArchive(ctx, conn.Store, stored.Record, snapshot, path)
}

// Snapshots lists the good ones in the store, oldest first, and tells Progress of damaged ones.
func (c *Cluster) Snapshots(ctx context.Context) ([]backup.Snapshot, error) {
	conn, _, err := c.openKubeadm(ctx, c.open)
	if err != nil {
		return nil, err
	}
	snapshots, damaged, err := backup.List(ctx, conn.Store)
	for _, snapshot := range damaged {
		c.Progress.Note(snapshot.Error())
	}
	return snapshots, err
}

func writeArchive(ctx context.Context, from store.Backend, record state.Record, snapshot backup.Snapshot, path string) error {
	// The keys are read again, since a rotation may have added one after the command began.
	keys, err := pki.Load(ctx, from)
	if err != nil {
		return err
	}
	archive := backup.Archive{Cluster: record.Name, Pods: record.Pods, Services: record.Services, Snapshot: snapshot, Keys: keys}
	return archive.Write(ctx, from, path)
}

// finalBackupLocation is where `down` keeps a cluster's last snapshot. A store that outlives the
// cluster is safer than this machine, and key is then set.
func (c connection) finalBackupLocation(record state.Record) (location, key string) {
	name := record.Name + "-" + record.ID + ".tar"
	if !c.Infra.Features.DurableStore {
		return filepath.Join(c.cluster.Home, "backups", name), ""
	}
	key = store.FinalBackupPrefix + name
	return c.Store.Location() + "/" + key, key
}

// keepFinalBackup falls back on the newest stored snapshot only if etcd is down, and says so.
func (c connection) keepFinalBackup(ctx context.Context, record state.Record) (note string, _ error) {
	snapshot, takeErr := c.TakeSnapshot(ctx, backup.Final)
	if takeErr != nil {
		inventory, err := c.Infra.Nodes.List(ctx)
		inspections := remote.Inspect(ctx, c.Infra, remote.Running(inventory, state.ControlPlane, state.Etcd))
		if err != nil || slices.ContainsFunc(inspections, func(i remote.Inspection) bool { return len(i.Etcd) > 0 }) {
			return "", takeErr
		}
		snapshots, _, err := backup.List(ctx, c.Store)
		if err != nil || ctx.Err() != nil || len(snapshots) == 0 {
			return "", errors.Join(takeErr, err)
		}
		snapshot = snapshots[len(snapshots)-1]
		note = fmt.Sprintf(" It is not the latest data: %v.", takeErr)
	}
	location, key := c.finalBackupLocation(record)
	note = fmt.Sprintf("Snapshot %s is kept, with its keys, in %s.%s", snapshot.Name, location, note)
	if key == "" {
		return note, writeArchive(ctx, c.Store, record, snapshot, location)
	}
	staged, remove, err := c.Repository.ScratchFile()
	if err != nil {
		return "", err
	}
	defer remove()
	if err := writeArchive(ctx, c.Store, record, snapshot, staged); err != nil {
		return "", err
	}
	return note + " It stays there until you delete it, as do the bucket and any KMS key.", c.Store.Upload(ctx, key, staged)
}

// Restore gives the cluster a new control plane with the data of a snapshot, while its workers keep
// running. from is a stored snapshot's name, a backup file, the location of a final backup, or empty
// for the newest stored snapshot. From a backup it can also recreate the cluster.
func (c *Cluster) Restore(ctx context.Context, from, confirm string, approve Approval) error {
	if err := c.checkKubeadm(); err != nil {
		return err
	}
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	_, statErr := os.Stat(from)
	if key, inStore := strings.CutPrefix(from, c.Provider.Store().Location()+"/"); inStore && statErr != nil {
		path, remove, err := c.download(ctx, key)
		if err != nil {
			return fmt.Errorf("reading %s: %w", from, err)
		}
		defer remove()
		from = path
	}
	source, err := c.findSnapshot(ctx, from)
	if err != nil {
		return err
	}
	return c.Up(ctx, Options{Confirm: confirm, restore: source}, approve)
}

func (c *Cluster) download(ctx context.Context, key string) (path string, remove func(), _ error) {
	object, err := c.Provider.Store().Open(ctx, key)
	if err != nil {
		return "", nil, err
	}
	defer object.Close()
	return c.repository().Stage(object)
}

// findSnapshot also verifies it, since the machines that it replaces will be gone by the time it is used.
func (c *Cluster) findSnapshot(ctx context.Context, from string) (*state.Restore, error) {
	if _, err := os.Stat(from); err == nil {
		archive, err := backup.OpenArchive(from)
		return &state.Restore{Snapshot: archive.Snapshot, Archive: &archive}, err
	}
	conn, stored, err := c.open(ctx)
	if errors.Is(err, state.ErrNoCluster) {
		return nil, fmt.Errorf("%w, as does `drover restore` with a backup file", err)
	}
	if err != nil {
		return nil, err
	}
	snapshots, damaged, err := backup.List(ctx, conn.Store)
	if err != nil {
		return nil, err
	}
	if from == "" && stored.Record.Restoring != nil {
		from = stored.Record.Restoring.Snapshot
	}
	// A final snapshot holds the very state that an earlier restore was asked to discard.
	unwanted := func(snapshot backup.Snapshot) bool { return snapshot.Reason == backup.Final }
	if from != "" {
		if i := slices.IndexFunc(damaged, func(snapshot backup.Damaged) bool { return snapshot.Name == from }); i >= 0 {
			return nil, fmt.Errorf("%w; `drover backup --list` lists those that can be restored", damaged[i])
		}
		damaged = nil
		unwanted = func(snapshot backup.Snapshot) bool { return snapshot.Name != from }
	}
	snapshots = slices.DeleteFunc(snapshots, unwanted)
	if len(snapshots) == 0 {
		return nil, fmt.Errorf("cluster %s has no such snapshot, and there is no such file; `drover backup --list` lists those that it has", c.File.Name)
	}
	newest := snapshots[len(snapshots)-1]
	return &state.Restore{Snapshot: newest, Skipped: damaged}, newest.Read(ctx, conn.Store, stored.Keys.Snapshots, io.Discard)
}
