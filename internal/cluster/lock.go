package cluster

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

// checkUnlocked fails early, before a plan that may wait for the operator's approval without the lock.
func (c *Cluster) checkUnlocked(ctx context.Context) error {
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	return store.CheckUnlocked(ctx, c.Provider.Store())
}

// withLock holds the store's lock during change, which must read the cluster again.
func (c *Cluster) withLock(ctx context.Context, command string, change func(context.Context) error) error {
	ctx, release, err := store.Lock(ctx, c.Provider.Store(), command)
	if err != nil {
		return err
	}
	defer release()
	return store.ExplainLeaseLoss(ctx, change(ctx))
}

// downLock is the lock of `down`, which may be what makes room on a full disk. While the store has
// no room for a lock, no other run can take one either.
type downLock struct {
	backend store.Backend
	// optional is set if the run may go on without what it has no room to write.
	optional bool
	// release is nil until the lock is held.
	release func()
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// acquire takes the lock unless it is held, and returns the context for further writes.
func (l *downLock) acquire(ctx context.Context) (context.Context, error) {
	if l.release != nil {
		return ctx, nil
	}
	held, release, err := store.Lock(ctx, l.backend, "down")
	switch {
	case err == nil:
		l.release = release
		return held, nil
	case !isDiskFull(err):
		return ctx, err
	case l.optional:
		return ctx, nil
	}
	return ctx, fmt.Errorf("nothing was destroyed; --no-backup works on a full disk: %w", err)
}

// confirm checks that no other run has the lock.
func (l *downLock) confirm(ctx context.Context) error {
	if l.release == nil {
		return store.CheckUnlocked(ctx, l.backend)
	}
	return store.ConfirmLease(ctx)
}

// pausePolicy is how long a roll is given to stop. It checks for a pause every few seconds.
var pausePolicy = retry.Policy{Delay: 200 * time.Millisecond, Timeout: 15 * time.Second}

// Pause stops rolls at their next step, and waits for the lock to be freed. It needs only the store.
func (c *Cluster) Pause(ctx context.Context) error {
	conn, _, err := c.open(ctx)
	if err != nil {
		return err
	}
	if err := store.Pause(ctx, conn.Store); err != nil {
		return err
	}
	// A holder that is not rolling keeps the lock, and will not start a roll.
	_ = pausePolicy.Do(ctx, func() error { return store.CheckUnlocked(ctx, conn.Store) })
	return nil
}

// Resume allows rolls again.
func (c *Cluster) Resume(ctx context.Context) error {
	conn, _, err := c.open(ctx)
	if err != nil {
		return err
	}
	return store.Resume(ctx, conn.Store)
}
