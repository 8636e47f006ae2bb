package etcdnode

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

const snapshotDir = hostos.StateDir + "/snapshot"

// slowMemberRetry waits for members that are slow to answer, since a snapshot matters most then.
var slowMemberRetry = retry.Policy{
	Delay: time.Second / 2, Growth: 0.5, Timeout: 30 * time.Second,
	Retryable: func(err error) bool { return errors.Is(err, context.DeadlineExceeded) },
}

// TakeSnapshot checks the database with etcdutl, encrypts and stores it, and deletes expired snapshots.
func (m *Manager) TakeSnapshot(ctx context.Context, reason backup.Reason) (s backup.Snapshot, err error) {
	lock, err := hostos.Lock(ctx, snapshotDir+".lock")
	if err != nil {
		return s, err
	}
	defer lock.Close()
	defer os.RemoveAll(snapshotDir)

	view, err := retry.Value(ctx, slowMemberRetry, func() (clusterView, error) { return m.observe(ctx) })
	if err != nil {
		return s, err
	}
	s = backup.Snapshot{Reason: reason, Taken: time.Now(), Kubernetes: m.Manifest.Versions.Kubernetes}
	path := snapshotDir + "/db"
	err = writeInEmptyDir(path, func(file io.Writer) (err error) {
		s.Etcd, err = view.client.Snapshot(ctx, view.members, file)
		return err
	})
	if err != nil {
		return s, fmt.Errorf("reading etcd's database: %w", err)
	}
	out, err := m.etcdutl(ctx, snapshotDir, "snapshot", "status", "--write-out=json", path)
	if err != nil {
		return s, fmt.Errorf("checking the snapshot: %w", err)
	}
	var status struct{ Revision int64 }
	lastLine := out[strings.LastIndexByte(out, '\n')+1:]
	if err := json.Unmarshal([]byte(lastLine), &status); err != nil {
		return s, fmt.Errorf("checking the snapshot: %w: %s", err, out)
	}
	s.Revision = status.Revision
	s, err = backup.Save(ctx, m.Platform.Store, m.Keys.Snapshots, path, s)
	if err != nil {
		return s, err
	}

	settings, err := boot.ReadSettings(ctx, m.Platform.Store)
	if err != nil {
		return s, err
	}
	// Pruning could delete the snapshot that a restore has chosen.
	locked, isLocked := errors.AsType[*store.LockedError](store.CheckUnlocked(ctx, m.Platform.Store))
	if isLocked && locked.Holder.Command == "restore" {
		return s, nil
	}
	return s, backup.Prune(ctx, m.Platform.Store, s, settings.Backup.Keep)
}

// writeInEmptyDir deletes everything in a file's directory, and then writes the file.
func writeInEmptyDir(path string, write func(io.Writer) error) error {
	if err := os.RemoveAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// revisionBump raises a snapshot's revision to the time in microseconds. No etcd writes that fast,
// so the result is above every earlier revision, even after an earlier restore.
func revisionBump(revision int64, now time.Time) int64 { return max(now.UnixMicro()-revision, 1e9) }

// restoreSnapshot creates this machine's data from a snapshot. The revision jumps ahead and all earlier
// ones count as compacted, so every watcher must list again and none keeps a stale cache.
func (m *Manager) restoreSnapshot(ctx context.Context, name string) error {
	task.Step("snapshot " + name + " to be restored")
	s, err := backup.Find(ctx, m.Platform.Store, name)
	if err != nil {
		return err
	}
	const dir = dataDir + "/restore"
	defer os.RemoveAll(dir)
	err = writeInEmptyDir(dir+"/db", func(file io.Writer) error { return s.Read(ctx, m.Platform.Store, m.Keys.Snapshots, file) })
	if err != nil {
		return err
	}
	peer := m.host().PeerURL()
	_, err = m.etcdutl(ctx, dir, "snapshot", "restore", dir+"/db", "--data-dir="+dir+"/data", "--name="+m.Self.Node,
		"--initial-cluster="+m.Self.Node+"="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster-token="+m.Self.ID,
		fmt.Sprint("--bump-revision=", revisionBump(s.Revision, time.Now())), "--mark-compacted")
	if err != nil {
		return task.Fatal(fmt.Errorf("restoring snapshot %s: %w", name, err))
	}
	return os.Rename(dir+"/data/member", dataDir+"/member")
}

// etcdutl runs the tool from the server's own image, on files in dir.
func (m *Manager) etcdutl(ctx context.Context, dir string, args ...string) (string, error) {
	mount := fmt.Sprintf("--mount=type=bind,src=%[1]s,dst=%[1]s,options=rbind:rw", dir)
	return hostos.Ctr(ctx, append([]string{"run", "--rm", "--cgroup=", mount, m.image(), "etcdutl-" + rand.Text()[:8], "etcdutl"}, args...)...)
}
