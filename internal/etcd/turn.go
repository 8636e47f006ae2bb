package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-project/drover/internal/store"
)

const turnKey = store.ControlPrefix + "etcd-turn.json"

// ErrLocked means that someone else has the turn.
var ErrLocked = errors.New("one of etcd's members is being worked on")

// MaintenanceLock is the right to make a member unavailable, which one holder has at a time. It is in the
// store, since a full etcd can renew no Kubernetes lease.
type MaintenanceLock struct {
	// Holder is a node's name, or what else has the turn.
	Holder  string    `json:"holder,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// ReclaimedAt is etcd's revision at the last pass that reclaimed space. No other starts at that
	// revision, or before NextReclaim.
	ReclaimedAt int64     `json:"reclaimedAt,omitempty"`
	NextReclaim time.Time `json:"nextReclaim,omitzero"`

	version store.Version
}

// ReadMaintenanceLock takes a record that is missing or damaged for a turn that is free.
func ReadMaintenanceLock(ctx context.Context, from store.Reader) (*MaintenanceLock, error) {
	turn, version, err := store.Read[MaintenanceLock](ctx, from, turnKey)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return &MaintenanceLock{version: store.IfAbsent}, nil
	case errors.Is(err, store.ErrDamaged):
		return &MaintenanceLock{version: version}, nil
	}
	turn.version = version
	return &turn, err
}

// Acquire takes or extends the turn. It returns ErrBusy if another holder has it, or has had it since it was read.
func (t *MaintenanceLock) Acquire(ctx context.Context, in store.ReadWriter, holder string, term time.Duration) error {
	if t.Holder != holder && time.Now().Before(t.Expires) {
		return fmt.Errorf("%w, by %s", ErrLocked, t.Holder)
	}
	t.Holder, t.Expires = holder, time.Now().Add(term)
	return t.write(ctx, in)
}

// Release frees a turn that was taken.
func (t *MaintenanceLock) Release(ctx context.Context, in store.ReadWriter) error {
	t.Holder, t.Expires = "", time.Time{}
	return t.write(ctx, in)
}

func (t *MaintenanceLock) write(ctx context.Context, to store.ReadWriter) error {
	version, err := store.Write(ctx, to, turnKey, t, t.version)
	if errors.Is(err, store.ErrConflict) {
		return ErrLocked
	}
	if err == nil {
		t.version = version
	}
	return err
}
