package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"

	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/store"
)

const snapshotDir = stateDir + "/snapshot"

// takeSnapshot has etcd's own tool check the database before it is encrypted and stored.
func (a *agent) takeSnapshot(ctx context.Context, reason backup.Reason) (s backup.Snapshot, err error) {
	lock := flock.New(snapshotDir + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return s, err
	}
	defer lock.Close()
	defer os.RemoveAll(snapshotDir)

	// A member that is slow to answer is a reason for a snapshot, and none against it.
	view, err := backoff.Retry(ctx, func() (etcdView, error) {
		view, err := a.viewEtcd(ctx)
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			err = backoff.Permanent(err)
		}
		return view, err
	}, backoff.WithMaxElapsedTime(30*time.Second))
	if err != nil {
		return s, err
	}
	s = backup.Snapshot{Reason: reason, Taken: time.Now(), Kubernetes: a.manifest.Versions.Kubernetes}
	path := snapshotDir + "/db"
	err = writeStream(snapshotDir, path, func(file io.Writer) (err error) {
		s.Etcd, err = view.Snapshot(ctx, view.members, file)
		return err
	})
	if err != nil {
		return s, fmt.Errorf("reading etcd's database: %w", err)
	}
	out, err := a.etcdutl(ctx, snapshotDir, "snapshot", "status", "--write-out=json", path)
	if err != nil {
		return s, fmt.Errorf("checking the snapshot: %w", err)
	}
	var status struct{ Revision int64 }
	if err := json.Unmarshal([]byte(out[strings.LastIndexByte(out, '\n')+1:]), &status); err != nil {
		return s, fmt.Errorf("checking the snapshot: %w: %s", err, out)
	}
	s.Revision = status.Revision
	if s, err = backup.Save(ctx, a.platform.Store, a.keys.Snapshots, path, s); err != nil {
		return s, err
	}

	settings, err := a.readSettings(ctx)
	if err != nil {
		return s, err
	}
	// A restore must find the snapshot that it has chosen.
	if locked, ok := errors.AsType[*store.LockedError](store.CheckUnlocked(ctx, a.platform.Store)); ok && locked.Holder.Command == "restore" {
		return s, nil
	}
	return s, backup.Prune(ctx, a.platform.Store, s, settings.Backup.Keep)
}

// writeStream writes a file in an emptied folder.
func writeStream(dir, path string, write func(io.Writer) error) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// snapshotIfDue goes by the store, so that the schedule survives a change of leader.
func (a *agent) snapshotIfDue(ctx context.Context, interval time.Duration) error {
	snapshots, _, err := backup.List(ctx, a.platform.Store)
	if err != nil || interval == 0 {
		return err
	}
	for _, s := range snapshots {
		if s.Reason == backup.Scheduled && time.Since(s.Taken) < interval {
			return nil
		}
	}
	s, err := a.takeSnapshot(ctx, backup.Scheduled)
	if err == nil {
		log.Printf("stored snapshot %s", s.Name)
	}
	return err
}

// revisionBump takes a snapshot's revision to the time in microseconds. No etcd writes that fast,
// so the result is ahead of whatever came before, an earlier restore included.
func revisionBump(revision int64, now time.Time) int64 { return max(now.UnixMicro()-revision, 1e9) }

// restoreEtcd makes this machine's data from a snapshot. Its revision jumps ahead and everything
// before counts as compacted, so every watcher has to list again and none keeps a stale cache.
func (a *agent) restoreEtcd(ctx context.Context, name string) error {
	step("snapshot " + name + " to be restored")
	s, err := backup.Find(ctx, a.platform.Store, name)
	if err != nil {
		return err
	}
	dir := etcdDataDir + "/restore"
	defer os.RemoveAll(dir)
	if err := writeStream(dir, dir+"/db", func(file io.Writer) error { return s.Read(ctx, a.platform.Store, a.keys.Snapshots, file) }); err != nil {
		return err
	}
	peer := a.etcdHost().PeerURL()
	_, err = a.etcdutl(ctx, dir, "snapshot", "restore", dir+"/db", "--data-dir="+dir+"/data", "--name="+a.self.Node,
		"--initial-cluster="+a.self.Node+"="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster-token="+a.self.ID,
		fmt.Sprint("--bump-revision=", revisionBump(s.Revision, time.Now())), "--mark-compacted")
	if err != nil {
		return fatal{fmt.Errorf("restoring snapshot %s: %w", name, err)}
	}
	return os.Rename(dir+"/data/member", etcdDataDir+"/member")
}
