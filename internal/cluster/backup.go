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

	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// Backup takes a snapshot now. With a path, it also copies it there with the keys that open it.
// It takes no lock, so that it works during a roll.
func (c *Cluster) Backup(ctx context.Context, path string) (backup.Snapshot, error) {
	if err := c.checkOwnPlane(); err != nil {
		return backup.Snapshot{}, err
	}
	if err := c.Provider.Check(ctx); err != nil {
		return backup.Snapshot{}, err
	}
	s, err := c.open(ctx)
	if err != nil {
		return backup.Snapshot{}, err
	}
	snapshot, err := s.takeSnapshot(ctx, backup.Manual)
	if err != nil || path == "" {
		return snapshot, err
	}
	return snapshot, s.export(ctx, snapshot, path)
}

// Snapshots lists the good ones in the store, oldest first, and tells Progress of damaged ones.
func (c *Cluster) Snapshots(ctx context.Context) ([]backup.Snapshot, error) {
	if err := c.checkOwnPlane(); err != nil {
		return nil, err
	}
	s, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	snapshots, damaged, err := backup.List(ctx, s.store)
	for _, warning := range damageWarnings(damaged) {
		c.Progress.Note(warning)
	}
	return snapshots, err
}

func damageWarnings(damaged []backup.Damaged) (warnings []string) {
	for _, snapshot := range damaged {
		warnings = append(warnings, snapshot.Error())
	}
	return warnings
}

func (s *session) takeSnapshot(ctx context.Context, reason backup.Reason) (snapshot backup.Snapshot, err error) {
	err = s.step("snapshot", "take", func() (err error) {
		snapshot, err = orderControlPlane(ctx, s, boot.TakeSnapshot, string(reason))
		return err
	})
	if err != nil {
		return snapshot, fmt.Errorf("taking a snapshot: %w", err)
	}
	return snapshot, nil
}

func (s *session) export(ctx context.Context, snapshot backup.Snapshot, path string) error {
	// Read now, so that they include any that a rotation has added since the command began.
	keys, err := pki.Load(ctx, s.store)
	if err != nil {
		return err
	}
	archive := backup.Archive{Cluster: s.record.Name, Pods: s.record.Pods, Services: s.record.Services, Snapshot: snapshot, Keys: keys}
	return archive.Write(ctx, s.store, path)
}

func (s *session) lastBackupName() string { return s.record.Name + "-" + s.record.ID + ".tar" }

// lastBackupPlace is where `down` keeps a cluster's last snapshot. A cloud's store is a safer
// place than this machine.
func (s *session) lastBackupPlace() string {
	if s.site.Features.DurableStore {
		return s.store.Location() + "/" + store.FinalBackupPrefix + s.lastBackupName()
	}
	return filepath.Join(s.Home, "backups", s.lastBackupName())
}

// keptKey returns the key of a last backup in the store, if from names one.
func (c *Cluster) keptKey(from string) (key string, kept bool) {
	_, err := os.Stat(from)
	if err == nil {
		return "", false
	}
	return strings.CutPrefix(from, c.Provider.Store().Location()+"/")
}

// download copies an object out of the store.
func (c *Cluster) download(ctx context.Context, key, path string) error {
	object, err := c.Provider.Store().Open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, object)
	return errors.Join(err, file.Close())
}

// keepLastBackup falls back on the newest stored snapshot only if etcd is down, and says so.
func (s *session) keepLastBackup(ctx context.Context) (note string, err error) {
	snapshot, takeErr := s.takeSnapshot(ctx, backup.Final)
	if takeErr != nil {
		fleet, err := s.site.Nodes.List(ctx)
		alive := func(i inspection) bool { return len(i.Etcd) > 0 }
		if err != nil || slices.ContainsFunc(s.inspect(ctx, liveMachines(fleet, controlPlane, etcdPool)), alive) {
			return "", takeErr
		}
		snapshots, _, err := backup.List(ctx, s.store)
		if err != nil || ctx.Err() != nil || len(snapshots) == 0 {
			return "", errors.Join(takeErr, err)
		}
		snapshot, note = snapshots[len(snapshots)-1], fmt.Sprintf(" It is not the latest data: %v.", takeErr)
	}
	place := s.lastBackupPlace()
	note = fmt.Sprintf("Snapshot %s is kept, with its keys, in %s.%s", snapshot.Name, place, note)
	if !s.site.Features.DurableStore {
		return note, s.export(ctx, snapshot, place)
	}
	staged, remove, err := s.scratchFile()
	if err != nil {
		return "", err
	}
	defer remove()
	err = s.export(ctx, snapshot, staged)
	if err != nil {
		return "", err
	}
	note += " That bucket and its key stay until you delete them."
	return note, s.store.Upload(ctx, store.FinalBackupPrefix+s.lastBackupName(), staged)
}
