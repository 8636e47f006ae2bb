package store

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// lockAndSleep takes a lease. Its function moves the wall clock and no timer, as sleep does.
func lockAndSleep(t *testing.T, dir Dir) (held context.Context, sleep func(time.Duration)) {
	t.Helper()
	var slept atomic.Int64
	held, release, err := lockWithClock(t.Context(), dir, "up", func() time.Time { return time.Now().Add(time.Duration(slept.Load())) })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return held, func(d time.Duration) { slept.Add(int64(d)) }
}

func TestAHolderThatHasSleptWritesNothingMore(t *testing.T) {
	dir := Dir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		held, sleep := lockAndSleep(t, dir)
		sleep(time.Second)
		if held.Err() != nil {
			t.Fatal(context.Cause(held))
		}
		sleep(time.Hour)
		_, err := dir.Put(held, RecordKey, nil, Always)
		if !errors.Is(ExplainLeaseLoss(held, err), ErrLeaseLost) {
			t.Errorf("got %v", err)
		}
	})
}

func TestBlockedWorkIsCancelledAfterSleep(t *testing.T) {
	dir := Dir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		held, sleep := lockAndSleep(t, dir)
		waiting, cancel := context.WithTimeout(held, renewInterval/2)
		defer cancel()
		sleep(time.Hour)
		<-waiting.Done()
		if !errors.Is(context.Cause(waiting), ErrLeaseLost) {
			t.Errorf("got %v", context.Cause(waiting))
		}
	})
}

func TestALeaseThatWasTakenIsNotConfirmed(t *testing.T) {
	dir := Dir(t.TempDir())
	held, _ := lockAndSleep(t, dir)
	detached := context.WithoutCancel(held)
	if err := ConfirmLease(detached); err != nil {
		t.Fatal(err)
	}
	if _, err := Write(t.Context(), dir, leaseKey, ThisProcess("up"), Always); err != nil {
		t.Fatal(err)
	}
	if err := ConfirmLease(detached); !errors.Is(err, ErrLeaseLost) || held.Err() == nil {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAStoreWithoutALiveClusterIsErasable(t *testing.T) {
	for record, want := range map[string]bool{"": true, `{"id":"a","deleting":true}`: true, `{"id":"a"}`: false, `{"id":`: false} {
		dir := Dir(t.TempDir())
		if record != "" {
			if _, err := dir.Put(t.Context(), RecordKey, []byte(record), Always); err != nil {
				t.Fatal(err)
			}
		}
		if err := CheckErasable(t.Context(), dir); (err == nil) != want {
			t.Errorf("%s: got %v", record, err)
		}
	}
}

func TestADamagedPauseStillPauses(t *testing.T) {
	dir := Dir(t.TempDir())
	if _, err := dir.Put(t.Context(), pauseKey, []byte("{"), Always); err != nil {
		t.Fatal(err)
	}
	if holder, err := PausedBy(t.Context(), dir); holder == nil || err != nil {
		t.Errorf("got %v, %v", holder, err)
	}
}
