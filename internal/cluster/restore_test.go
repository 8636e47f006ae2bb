package cluster

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/pki"
)

func (r rig) restore(file, from string) error {
	return r.cluster(file).Restore(r.ctx, from, "", approveAll)
}

// restoredFrom checks that a restore is over, and has left a cluster that repairs itself.
func (r rig) restoredFrom(snapshot string) {
	r.Helper()
	bootstrap, _, err := etcd.ReadBootstrap(r.ctx, r.cloud.dir)
	r.must(err)
	if r.cloud.restored != snapshot || bootstrap.Snapshot != "" || r.record().Restoring != nil {
		r.Errorf("etcd began from %q, want %q; the bootstrap is %+v", r.cloud.restored, snapshot, bootstrap)
	}
}

func TestUpPointsToRestoreWhenEtcdIsLost(t *testing.T) {
	t.Parallel()
	r := created(t, twoWorkers)
	snapshot, err := r.cluster(twoWorkers).Backup(r.ctx, "")
	r.must(err)
	r.must(r.cloud.Remove(r.ctx, r.cloud.members(state.ControlPlane)[0].ID, true))
	r.cloud.writes = nil
	r.refused(r.up(twoWorkers, Options{}), "drover restore")
	r.must(r.restore(twoWorkers, ""))
	r.restoredFrom(snapshot.Name)
	r.plans(twoWorkers, Options{})
}

func TestARestoreKilledAtAnyWriteFinishesFromTheSameSnapshot(t *testing.T) {
	t.Parallel()
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := created(t, twoWorkers)
		old, workers := r.cloud.members(state.ControlPlane)[0], r.cloud.members("web")
		snapshot, err := r.cluster(twoWorkers).Backup(r.ctx, "")
		r.must(err)
		killed := r.killed(writes, func(r rig) error { return r.restore(twoWorkers, "") })
		r.cloud.writes = nil
		if r.record().Restoring != nil {
			r.refused(r.up(twoWorkers, Options{}), "half restored")
		}
		if killed {
			r.must(r.restore(twoWorkers, ""))
		}
		r.restoredFrom(snapshot.Name)
		r.plans(twoWorkers, Options{})
		if now := r.cloud.members(state.ControlPlane); len(now) != 1 || now[0].ID == old.ID || !slices.Equal(workers, r.cloud.members("web")) {
			t.Errorf("the machines are %v", r.cloud.machines)
		}
		return killed
	})
}

func TestBackupFileRecreatesItsClusterAndIsRefusedByAnother(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "shop.tar")
	source := created(t, twoWorkers)
	snapshot, err := source.cluster(twoWorkers).Backup(source.ctx, path)
	source.must(err)
	sameName := created(t, twoWorkers)
	sameName.refused(sameName.restore(twoWorkers, path), "another cluster")

	r := newRig(t)
	r.must(r.restore(twoWorkers, path))
	r.restoredFrom(snapshot.Name)
	r.plans(twoWorkers, Options{})
}

func TestDownKeepsAnOlderSnapshotOnlyIfEtcdIsUnreachable(t *testing.T) {
	t.Parallel()
	r := created(t, twoWorkers)
	down := func() (string, error) {
		return r.cluster(twoWorkers).Down(r.ctx, DownOptions{}, func(*report.Plan) error { return nil })
	}
	only := r.cloud.members(state.ControlPlane)[0].ID
	r.cloud.unreachable = only
	if _, err := down(); err == nil || len(r.cloud.machines) != 3 {
		t.Fatalf("with no snapshot to keep it left %d machines: %v", len(r.cloud.machines), err)
	}
	r.cloud.unreachable = ""
	snapshot, err := r.cluster(twoWorkers).Backup(r.ctx, "")
	r.must(err)
	r.cloud.unreachable = only
	message, err := down()
	r.must(err)
	if !strings.Contains(message, snapshot.Name) || !strings.Contains(message, "not the latest data") {
		t.Errorf("it said %q", message)
	}
}

func TestRestoreRevertsAnUpgrade(t *testing.T) {
	t.Parallel()
	before := clusterAt("1.34.1", "pools: {web: {kubernetes: 1.34.1}}")
	r := created(t, before)
	snapshot, err := r.cluster(before).Backup(r.ctx, "")
	r.must(err)
	r.must(r.up(clusterAt("1.34.3", "pools: {web: {kubernetes: 1.34.1}}"), Options{}))
	r.must(r.restore(before, snapshot.Name))
	r.plans(before, Options{})
	if !r.runs(state.ControlPlane, "1.34.1") {
		t.Error("the control plane did not go back")
	}
}

func TestARotationKilledAtAnyWriteLeavesEveryServerReadingWhatTheOthersWrite(t *testing.T) {
	t.Parallel()
	const file = "controlPlane: {size: 3}\n"
	rotate := func(r rig) error {
		_, err := r.cluster(file).RotateEncryptionKey(r.ctx)
		return err
	}
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := created(t, file)
		first, err := pki.Load(r.ctx, r.cloud.dir)
		r.must(err)
		r.cloud.loaded = map[string]pki.EncryptionKeys{}
		for _, m := range r.cloud.members(state.ControlPlane) {
			r.cloud.loaded[m.ID] = first.Encryption
		}
		r.cloud.watch = func(what string) {
			// A server may read the store's keys at any moment, without being told to.
			stored, _ := pki.Load(t.Context(), r.cloud.dir)
			r.cloud.loaded["the store"] = stored.Encryption.InUse()
			for writer, written := range r.cloud.loaded {
				for reader, readable := range r.cloud.loaded {
					if !slices.ContainsFunc(readable, func(key pki.EncryptionKey) bool { return key.Name == written[0].Name }) {
						t.Errorf("after %s, %s cannot read what %s writes", what, reader, writer)
					}
				}
			}
		}
		killed := r.killed(writes, rotate)
		r.must(rotate(r))
		last, err := pki.Load(r.ctx, r.cloud.dir)
		if used := last.Encryption.InUse(); err != nil || len(used) != 1 || used[0].Name == first.Encryption[0].Name {
			t.Errorf("%d keys are in use (%v)", len(used), err)
		}
		return killed
	})
}
