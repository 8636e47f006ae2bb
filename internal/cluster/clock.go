package cluster

import (
	"context"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// Clock is real time, cut short by changes. It implements roll.Clock.
type Clock struct {
	Fleet          nodegroup.Driver
	Cluster, Hooks <-chan struct{}
}

// Now implements roll.Clock.
func (Clock) Now() time.Time { return time.Now() }

// Wait implements roll.Clock.
func (c Clock) Wait(ctx context.Context, until time.Time, seen nodegroup.Inventory) {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	// A decision costs more in a larger cluster, where changes also come faster. Letting them
	// gather for a moment keeps the total in proportion.
	gathered := time.After(min(20*time.Millisecond+time.Duration(len(seen.Machines))*400*time.Microsecond, 400*time.Millisecond))
	fleet := make(chan struct{})
	go func() {
		if c.Fleet.Watch(ctx, seen) == nil {
			close(fleet)
		}
	}()
	select {
	case <-ctx.Done():
	case <-fleet:
	case <-c.Cluster:
	case <-c.Hooks:
	}
	select {
	case <-ctx.Done():
	case <-gathered:
	}
}
