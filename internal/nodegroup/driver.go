// Package nodegroup is the interface between the roll engine and the owner of the machines. It imports
// nothing else of drover's.
package nodegroup

import (
	"context"
	"errors"
	"time"
)

// Errors that are part of the contract. Callers treat any other error as transient, and retry.
var (
	// ErrNotFound means that the group or machine does not exist.
	ErrNotFound = errors.New("not found")
	// ErrNoCapacity means that the provider cannot supply a machine of that kind now.
	ErrNoCapacity = errors.New("no capacity")
	// ErrDenied means that the credentials have expired or lack a permission, so retrying is useless.
	ErrDenied = errors.New("access denied")
)

// Groups are groups of machines that behave like a cloud's: a group launches machines
// asynchronously, replaces dead ones, and may be resized by others. No call sets a size, so none can
// write back a stale one. Package conformance tests all of this.
type Groups interface {
	// List reflects every call that has returned. It finds nothing before the infrastructure exists.
	List(ctx context.Context) (Inventory, error)
	// Add grows a group by one machine, even past its maximum. An empty zone leaves the choice to the
	// group, and some groups always choose. Repeating a call with the same token adds nothing.
	Add(ctx context.Context, group, zone, token string) error
	// CancelAdd shrinks a group by one machine that it has not launched yet, if there is one.
	CancelAdd(ctx context.Context, group string) error
	// Remove terminates a machine, and its group launches another unless shrink is set. Repeating
	// the call does not shrink the group again.
	Remove(ctx context.Context, id string, shrink bool) error
}

// Driver is Groups, and the optional operations that their owner has.
type Driver struct {
	Groups
	// SetMarks replaces a machine's marks. Without it, a roll keeps them in its saved state.
	SetMarks func(ctx context.Context, id string, marks Marks) error
	// Watch returns when List may differ from seen. Without it, a roll polls.
	Watch func(ctx context.Context, seen Inventory) error
	// SetBalanced registers a machine with its load balancers, or starts to deregister it. Without it,
	// machines are in no load balancer.
	SetBalanced func(ctx context.Context, id string, member bool) error
	// DeregistrationDelay is how long a group's load balancers are expected to take to release a machine. It makes
	// no API call, and is only for estimates.
	DeregistrationDelay func(group string) time.Duration
	// Reconfigure starts to bring a machine to its group's template, keeping its disks. Only InPlace
	// groups need it.
	Reconfigure func(ctx context.Context, id string) error
	// Console returns the end of a machine's boot log.
	Console func(ctx context.Context, id string) (string, error)
	// Release comes after a roll, however it ended. It undoes what the other calls have changed in the settings of
	// drover's own groups, unless a machine that is still being removed needs that.
	Release func(ctx context.Context) error
	// Guard is for groups that another tool created, and is nil if they need none.
	Guard Guard
}

// Guard keeps a group that drover did not create from interfering with a roll. In such groups a
// revision is a readable name for the template, and a machine's Node is its id.
type Guard interface {
	// Hold stops a group from terminating machines by itself.
	Hold(ctx context.Context, group string) error
	// Protect makes a group that someone else shrinks terminate any machine but these.
	Protect(ctx context.Context, group string, ids []string) error
	// Release undoes Hold, and whatever else a roll has changed in the group's settings.
	Release(ctx context.Context, group string) error
	// Cap lets a group shrink to zero, and stops it from growing.
	Cap(ctx context.Context, group string) error
}
