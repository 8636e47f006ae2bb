package cluster

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

// change is the sequence of every command that changes a cluster. propose runs without the lock,
// since it may wait for the operator, and says whether there is work. apply runs with the lock,
// and must read the cluster again.
func (c *Cluster) change(ctx context.Context, lock *clusterLock, propose func() (bool, error), apply func(context.Context) error) error {
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	if err := store.CheckUnlocked(ctx, lock.backend); err != nil {
		return err
	}
	if proceed, err := propose(); err != nil || !proceed {
		return err
	}
	ctx, err := lock.acquire(ctx)
	if err != nil {
		return err
	}
	defer func() { lock.release() }()
	err = apply(ctx)
	return store.ExplainLeaseLoss(cmp.Or(lock.held, ctx), err)
}

// clusterLock is the store's lock, for one command.
type clusterLock struct {
	backend store.Backend
	command string
	// onFullDisk maps the error of a write that found no room. If it returns nil, the command goes on
	// without the lock, which no other run can take either.
	onFullDisk func(error) error
	// held is nil until the lock is held.
	held    context.Context
	release func()
}

func (c *Cluster) newLock(command string) *clusterLock {
	return &clusterLock{backend: c.Provider.Store(), command: command, onFullDisk: func(err error) error { return err }, release: func() {}}
}

func (l *clusterLock) checkWrite(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return l.onFullDisk(err)
	}
	return err
}

// acquire takes the lock unless it is held, and returns the context for further writes.
func (l *clusterLock) acquire(ctx context.Context) (context.Context, error) {
	if l.held != nil {
		return l.held, nil
	}
	held, release, err := store.Lock(ctx, l.backend, l.command)
	if err != nil {
		return ctx, l.checkWrite(err)
	}
	l.held, l.release = held, release
	return held, nil
}

// confirm checks that no other run has the lock.
func (l *clusterLock) confirm(ctx context.Context) error {
	if l.held == nil {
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
