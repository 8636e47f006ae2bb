package cluster

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// slowSource lets something happen during a download, and fails if that does.
type slowSource struct {
	*source
	duringFetch func() error
}

func (s slowSource) Fetch(ctx context.Context, v component.Versions, arch string) (*bundle.Bundle, error) {
	err := s.duringFetch()
	if err != nil {
		return nil, err
	}
	return s.source.Fetch(ctx, v, arch)
}

func TestFirstUpThatLostItsLockDoesNotChangeAnotherRunsCluster(t *testing.T) {
	t.Parallel()
	for _, outcome := range []error{errors.New("the download broke"), nil} {
		r := newRig(t)
		var theirs pki.Keys
		suspended := r.cluster(twoWorkers)
		suspended.Source = slowSource{r.source, func() (err error) {
			// The lease runs out, and a colleague creates the cluster.
			err = errors.Join(r.cloud.dir.Delete(r.ctx, "locks/lease.json", store.Always), r.up(twoWorkers, Options{}))
			theirs, _ = pki.Load(r.ctx, r.cloud.dir)
			return errors.Join(err, outcome)
		}}
		err := suspended.Up(r.ctx, Options{}, approveAll)
		keys, keysErr := pki.Load(r.ctx, r.cloud.dir)
		if !errors.Is(err, store.ErrLeaseLost) || keysErr != nil || keys.Kubernetes != theirs.Kubernetes {
			t.Fatalf("after %v it said %v, and the keys are not theirs (%v)", outcome, err, keysErr)
		}
		r.plans(twoWorkers, Options{})
	}
}

func TestAFirstDownloadThatIsInterruptedLeavesNoStore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx, interrupt := context.WithCancel(r.ctx)
	defer interrupt()
	c := r.cluster(twoWorkers)
	c.Source = slowSource{r.source, func() error {
		interrupt()
		return ctx.Err()
	}}
	err := c.Up(ctx, Options{}, approveAll)
	if _, statErr := os.Stat(string(r.cloud.dir)); err == nil || statErr == nil {
		t.Errorf("it said %v, and the store is there", err)
	}
}

func TestRunsShareNoScratchFileAndRemoveOnlyAbandonedOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	abandoned := filepath.Join(r.home, "scratch-1")
	r.must(os.Mkdir(abandoned, 0o700))
	first, removeFirst, err := r.cluster("").repository().ScratchFile()
	r.must(err)
	r.must(os.WriteFile(first, nil, 0o600))
	second, removeSecond, err := r.cluster("").repository().ScratchFile()
	r.must(err)
	removeSecond()
	if _, err := os.Stat(first); err != nil || first == second {
		t.Errorf("the files are %s (%v) and %s", first, err, second)
	}
	removeFirst()
	if left, _ := filepath.Glob(filepath.Join(r.home, "scratch-*")); len(left) > 0 {
		t.Errorf("left %q", left)
	}
}

func TestADamagedSnapshotIsReportedAndBlocksNothing(t *testing.T) {
	t.Parallel()
	r := created(t, twoWorkers)
	c := r.cluster(twoWorkers)
	good, err := c.Backup(r.ctx, "")
	r.must(err)
	const broken = "20990101-000000.000-manual"
	_, err = r.cloud.dir.Put(r.ctx, "control/snapshots/"+broken+".json", []byte(`{"name": "2`), store.Always)
	r.must(err)

	status := r.statusOf(c)
	if !status.Healthy || !mentions(status.Warnings, broken+" is damaged") || status.LastSnapshot.Name != good.Name {
		t.Errorf("status is %+v", status)
	}
	r.cloud.writes = nil
	r.refused(r.restore(twoWorkers, broken), "is damaged")
	r.must(c.Restore(r.ctx, "", "", func(plan *report.Plan) error {
		if !mentions(plan.Warnings, broken) {
			t.Errorf("the plan warns %q", plan.Warnings)
		}
		return nil
	}))
	r.restoredFrom(good.Name)
	r.must(r.down(twoWorkers, DownOptions{}))
}

// fullDisk is a cloud whose store takes no writes while full says so. Like a real provider, it
// refuses to erase a live cluster's store.
type fullDisk struct {
	*cloud
	full func() bool
}

func (f fullDisk) Store() store.Backend { return fullStore{f.cloud.Store(), f.full} }

func (f fullDisk) DeleteStore(ctx context.Context) error {
	err := store.CheckErasable(ctx, f.Store())
	if err != nil {
		return err
	}
	return f.cloud.DeleteStore(ctx)
}

type fullStore struct {
	store.Backend
	full func() bool
}

func (f fullStore) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	if f.full() {
		return "", &fs.PathError{Op: "write", Path: key, Err: syscall.ENOSPC}
	}
	return f.Backend.Put(ctx, key, data, when)
}

func TestDownWithoutABackupWorksOnAFullDisk(t *testing.T) {
	t.Parallel()
	for _, staysFull := range []bool{false, true} {
		r := created(t, twoWorkers)
		c := r.cluster(twoWorkers)
		c.Provider = fullDisk{r.cloud, func() bool { return staysFull || r.cloud.network != "" }}
		_, err := c.Down(r.ctx, DownOptions{}, approveAll)
		r.refused(err, "--no-backup")
		_, err = c.Down(r.ctx, DownOptions{NoBackup: true}, approveAll)
		r.must(err)
		if _, err := os.Stat(string(r.cloud.dir)); err == nil || len(r.cloud.machines) > 0 {
			t.Errorf("the store or the machines are left: %v", r.cloud.machines)
		}
	}
}

func TestDownOnAFullDiskKeepsTheStoreOfARunThatGotTheLock(t *testing.T) {
	t.Parallel()
	r := created(t, twoWorkers)
	r.cloud.watch = func(what string) {
		if what == "delete network" {
			_, release, err := store.Lock(r.ctx, r.cloud.dir, "up")
			if err == nil {
				t.Cleanup(release)
			}
		}
	}
	c := r.cluster(twoWorkers)
	c.Provider = fullDisk{r.cloud, func() bool { return r.cloud.network != "" }}
	_, err := c.Down(r.ctx, DownOptions{NoBackup: true}, approveAll)
	if err == nil || !strings.Contains(err.Error(), "locked by") || r.record().ID == "" {
		t.Errorf("got %v", err)
	}
}

func TestDownWithoutABackupErasesADamagedRecord(t *testing.T) {
	t.Parallel()
	r := created(t, twoWorkers)
	_, err := r.cloud.dir.Put(r.ctx, store.RecordKey, []byte(`{"id": "`), store.Always)
	r.must(err)
	c := r.cluster(twoWorkers)
	c.Provider = fullDisk{r.cloud, func() bool { return false }}
	_, err = c.Down(r.ctx, DownOptions{NoBackup: true}, approveAll)
	r.must(err)
}
