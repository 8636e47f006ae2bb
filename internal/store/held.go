package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// clockCheckEvery is how soon work that is under way is stopped after this machine wakes.
const clockCheckEvery = 250 * time.Millisecond

// heldContext ends when its lease is lost. Go's timers stop while a machine sleeps, and others
// judge the lease by the wall clock, so it reads that clock whenever it is used.
type heldContext struct {
	context.Context
	lose      context.CancelCauseFunc
	wallClock func() time.Time
	backend   Reader
	token     string
	// stopAt is the wall clock's time, in Unix nanoseconds, at which work must stop.
	stopAt atomic.Int64
	// failure is why the last renewal failed, if it did.
	failure atomic.Pointer[error]
}

type heldKey struct{}

func (h *heldContext) Done() <-chan struct{} {
	h.checkClock()
	return h.Context.Done()
}

func (h *heldContext) Err() error {
	h.checkClock()
	return h.Context.Err()
}

func (h *heldContext) Value(key any) any {
	if key == (heldKey{}) {
		return h
	}
	return h.Context.Value(key)
}

func (h *heldContext) renewedUntil(expires time.Time) {
	h.failure.Store(nil)
	h.stopAt.Store(expires.Add(-leaseMargin).UnixNano())
}

func (h *heldContext) overdue() bool { return h.wallClock().UnixNano() >= h.stopAt.Load() }

func (h *heldContext) checkClock() {
	if h.overdue() {
		h.lose(h.overdueError())
	}
}

// watchClock stops work that is only waiting, and so does not use the context.
func (h *heldContext) watchClock() {
	ticker := time.NewTicker(clockCheckEvery)
	defer ticker.Stop()
	for {
		select {
		case <-h.Done():
			return
		case <-ticker.C:
		}
	}
}

func (h *heldContext) overdueError() error {
	cause := errors.New("this machine was asleep, or the store did not answer")
	last := h.failure.Load()
	if last != nil {
		cause = *last
	}
	return fmt.Errorf("%w: it could not be renewed for %s: %w; fix that, and run the same command again", ErrLeaseLost, leaseTerm-leaseMargin, cause)
}

// ConfirmLease asks the store whether the lease that ctx came from is still this process's. Call it
// before a write that cannot be made conditional, and that would destroy another holder's work.
func ConfirmLease(ctx context.Context) error {
	held, locked := ctx.Value(heldKey{}).(*heldContext)
	if !locked {
		return errors.New("the cluster is not locked")
	}
	_, err := ownLease(ctx, held.backend, held.token)
	if err != nil {
		held.lose(err)
		return err
	}
	if held.overdue() {
		return held.overdueError()
	}
	return nil
}
