package store_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/store/storetest"
)

func newDir(t *testing.T) store.Backend { return store.Dir(filepath.Join(t.TempDir(), "store")) }

func TestDirConforms(t *testing.T) { storetest.Run(t, newDir) }

func TestReadingCreatesNothing(t *testing.T) {
	dir := newDir(t)
	if err := store.CheckUnlocked(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(dir.Location()); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the store exists: %v", err)
	}
}

func lock(t *testing.T, backend store.Backend) (context.Context, func()) {
	t.Helper()
	held, release, err := store.Lock(t.Context(), backend, "up")
	if err != nil {
		t.Fatal(err)
	}
	return held, release
}

func TestASecondWriterIsRefusedWhileTheHolderRenews(t *testing.T) {
	dir := newDir(t)
	synctest.Test(t, func(t *testing.T) {
		held, release := lock(t, dir)
		time.Sleep(5*time.Minute + time.Second)
		_, _, err := store.Lock(t.Context(), dir, "down")
		host, _ := os.Hostname()
		if err == nil || !strings.Contains(err.Error(), "@"+host+" (drover up, pid ") || !strings.Contains(err.Error(), "for 5m1s") {
			t.Errorf("got %v", err)
		}
		if held.Err() != nil {
			t.Errorf("the holder was stopped: %v", context.Cause(held))
		}
		release()
		_, release = lock(t, dir)
		release()
	})
}

func writeLease(t *testing.T, backend store.Backend, holder store.Holder) {
	t.Helper()
	if _, err := store.Write(t.Context(), backend, "locks/lease.json", holder, store.Always); err != nil {
		t.Fatal(err)
	}
}

func TestDeadHolderOnThisHostBlocksNobody(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	id, _ := process.Find(os.Getpid())
	id.PID = child.Process.Pid
	if err := child.Wait(); err != nil {
		t.Fatal(err)
	}
	dir := newDir(t)
	host, _ := os.Hostname()
	writeLease(t, dir, store.Holder{Host: host, Process: id, Expires: time.Now().Add(time.Hour)})
	_, release := lock(t, dir)
	release()
}

func TestHolderOnAnotherHostBlocksUntilItsLeaseExpires(t *testing.T) {
	dir := newDir(t)
	synctest.Test(t, func(t *testing.T) {
		writeLease(t, dir, store.Holder{Host: "elsewhere", Expires: time.Now().Add(time.Minute)})
		if _, locked := errors.AsType[*store.LockedError](store.CheckUnlocked(t.Context(), dir)); !locked {
			t.Error("not locked")
		}
		time.Sleep(61 * time.Second)
		_, release := lock(t, dir)
		release()
	})
}

func TestHolderThatLosesItsLeaseStopsAndLeavesTheNewOneAlone(t *testing.T) {
	dir := newDir(t)
	synctest.Test(t, func(t *testing.T) {
		held, release := lock(t, dir)
		writeLease(t, dir, store.Holder{Host: "elsewhere", Expires: time.Now().Add(time.Hour)})
		<-held.Done()
		if cause := context.Cause(held); !errors.Is(cause, store.ErrLeaseLost) || !strings.Contains(cause.Error(), "taken by @elsewhere") {
			t.Errorf("got %v", cause)
		}
		release()
		if store.CheckUnlocked(t.Context(), dir) == nil {
			t.Error("the new holder's lease was removed")
		}
	})
}

// flaky fails writes on request, before or after making them.
type flaky struct {
	store.Backend
	down, loseResponse atomic.Bool
}

func (f *flaky) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	if f.down.Load() {
		return "", errors.New("unreachable")
	}
	version, err := f.Backend.Put(ctx, key, data, when)
	if f.loseResponse.Swap(false) {
		return "", errors.New("timed out")
	}
	return version, err
}

func TestHolderThatCannotRenewStopsBeforeAnotherCanStart(t *testing.T) {
	backend := &flaky{Backend: newDir(t)}
	synctest.Test(t, func(t *testing.T) {
		held, release := lock(t, backend)
		defer release()
		backend.down.Store(true)
		<-held.Done()
		if store.CheckUnlocked(t.Context(), backend) == nil {
			t.Error("the lease expired before its holder stopped")
		}
		if err := store.ExplainLeaseLoss(held, held.Err()); !errors.Is(err, store.ErrLeaseLost) || !strings.Contains(err.Error(), "unreachable") {
			t.Errorf("the cause is hidden: %v", err)
		}
	})
}

func TestRenewalWhoseResponseIsLostKeepsTheLease(t *testing.T) {
	backend := &flaky{Backend: newDir(t)}
	synctest.Test(t, func(t *testing.T) {
		held, release := lock(t, backend)
		defer release()
		backend.loseResponse.Store(true)
		time.Sleep(3 * time.Minute)
		if held.Err() != nil {
			t.Error(context.Cause(held))
		}
	})
}
