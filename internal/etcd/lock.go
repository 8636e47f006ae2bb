package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-project/drover/internal/store"
)

const lockKey = store.ControlPrefix + "etcd-turn.json"

// ErrLocked means that someone else holds the MaintenanceLock.
var ErrLocked = errors.New("one of etcd's members is being worked on")

// MaintenanceLock lets one holder at a time make a member unavailable. It is in the store, since a
// Kubernetes Lease cannot be renewed while etcd is full.
type MaintenanceLock struct {
	// Holder is a node's name, or a name for a roll.
	Holder  string    `json:"holder,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// ReclaimedAt is etcd's revision at the last pass that reclaimed space. No other starts at that
	// revision, or before NextReclaim.
	ReclaimedAt int64     `json:"reclaimedAt,omitempty"`
	NextReclaim time.Time `json:"nextReclaim,omitzero"`

	version store.Version
}

// ReadMaintenanceLock treats a missing or damaged record as a free lock.
func ReadMaintenanceLock(ctx context.Context, from store.Reader) (*MaintenanceLock, error) {
	lock, version, err := store.ReadOptional[MaintenanceLock](ctx, from, lockKey)
	if errors.Is(err, store.ErrDamaged) {
		return &MaintenanceLock{version: version}, nil
	}
	lock.version = version
	return &lock, err
}

// Acquire takes or extends the lock. It returns ErrLocked if someone else holds it, or wrote it since it was read.
func (l *MaintenanceLock) Acquire(ctx context.Context, in store.ReadWriter, holder string, duration time.Duration) error {
	if l.Holder != holder && time.Now().Before(l.Expires) {
		return fmt.Errorf("%w, by %s", ErrLocked, l.Holder)
	}
	l.Holder = holder
	l.Expires = time.Now().Add(duration)
	return l.write(ctx, in)
}

// Release frees a lock that was acquired.
func (l *MaintenanceLock) Release(ctx context.Context, in store.ReadWriter) error {
	l.Holder, l.Expires = "", time.Time{}
	return l.write(ctx, in)
}

func (l *MaintenanceLock) write(ctx context.Context, to store.ReadWriter) error {
	version, err := store.Write(ctx, to, lockKey, l, l.version)
	if errors.Is(err, store.ErrConflict) {
		return ErrLocked
	}
	if err == nil {
		l.version = version
	}
	return err
}
