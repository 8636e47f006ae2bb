package cluster

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/drover-project/drover/internal/store"
)

// downLock is the lock of a `down`, which may be what makes room on a full disk. While the store
// has no room for a lock, no other run can take one either.
type downLock struct {
	backend store.Backend
	// optional is set if the run may go on without what it has no room to write.
	optional bool
	// unlock is nil until the lock is held.
	unlock func()
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func (l *downLock) tolerates(err error) bool { return l.optional && isDiskFull(err) }

// acquire takes the lock unless it is held, and returns the context for further writes.
func (l *downLock) acquire(ctx context.Context) (context.Context, error) {
	if l.unlock != nil {
		return ctx, nil
	}
	held, unlock, err := store.Lock(ctx, l.backend, "down")
	if l.tolerates(err) {
		return ctx, nil
	}
	if isDiskFull(err) {
		return ctx, fmt.Errorf("nothing was destroyed; --no-backup works on a full disk: %w", err)
	}
	if err != nil {
		return ctx, err
	}
	l.unlock = unlock
	return held, nil
}

// confirm checks that no other run has the lock.
func (l *downLock) confirm(ctx context.Context) error {
	if l.unlock == nil {
		return store.CheckUnlocked(ctx, l.backend)
	}
	return store.ConfirmLease(ctx)
}

func (l *downLock) release() {
	if l.unlock != nil {
		l.unlock()
	}
}
