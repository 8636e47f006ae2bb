package aws

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// propagation is how long a new resource may stay unknown to the rest of AWS.
	propagation = 2 * time.Minute
	// patience bounds the slow things: gateways, balancers and instances coming and going.
	patience = 15 * time.Minute
)

// errNotYet makes poll go round again.
var errNotYet = errors.New("not yet")

// poll repeats an attempt, ever less often, for as long as it fails in a way that may pass.
func poll(ctx context.Context, limit time.Duration, passing func(error) bool, attempt func() error) error {
	return cloudkit.Retry.WithTimeout(limit).If(passing).Do(ctx, attempt)
}

func notYet(err error) bool { return errors.Is(err, errNotYet) }

// await waits until nothing is awaited.
func await(ctx context.Context, limit time.Duration, check func() (awaited string, err error)) error {
	return poll(ctx, limit, notYet, func() error {
		awaited, err := check()
		if err == nil && awaited != "" {
			return fmt.Errorf("%s: %w", awaited, errNotYet)
		}
		return err
	})
}

// settle makes a call that names something which may be too new for AWS to know of everywhere.
func settle(ctx context.Context, call func() error) error {
	return poll(ctx, propagation, func(err error) bool {
		return absent(err) || says(err, "instance profile", "iaminstanceprofile", "invalid principal")
	}, call)
}

// release deletes something once whatever uses it has let go. What is gone already is no error.
func release(ctx context.Context, call func() error) error {
	return unlessAbsent(poll(ctx, patience, func(err error) bool {
		return notYet(err) || hasCode(err, "DependencyViolation", "ResourceInUse", inUse, "ResourceInUseFault", "VolumeInUse",
			"ScalingActivityInProgress", "IncorrectState", "InvalidIPAddress.InUse", "DeleteConflict")
	}, call))
}

// lazy is an answer that knows how to ask for itself.
type lazy[T any] struct{ *cloudkit.Lazy[T] }

func newLazy[T any](ask func(context.Context) (T, error)) *lazy[T] {
	return &lazy[T]{cloudkit.NewLazy(ask)}
}

func (l *lazy[T]) get(ctx context.Context) (T, error) { return l.Get(ctx) }

// inParallel does something for each item, a few at a time, and returns the first failure.
func inParallel[T any](items []T, do func(T) error) error {
	var calls errgroup.Group
	calls.SetLimit(64)
	for _, item := range items {
		calls.Go(func() error { return do(item) })
	}
	return calls.Wait()
}

// together makes several calls at once.
func together(calls ...func() error) error {
	return inParallel(calls, func(call func() error) error { return call() })
}
