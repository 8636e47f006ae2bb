// Package cloudkit has what the cloud providers share: the resource framework, the retry policy, tags,
// launch tokens, the rules for a store in a bucket, and helpers for SDK values.
package cloudkit

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/retry"
)

// Retry is the backoff for every wait on a cloud. A provider adds the timeout, and the errors to retry.
var Retry = retry.Policy{Delay: 250 * time.Millisecond, Growth: 0.25, MaxDelay: 10 * time.Second}

// ForEach calls a function for each item, up to 64 at a time, and returns the first error.
func ForEach[T any](items []T, call func(T) error) error { return ForEachLimit(64, items, call) }

// ForEachLimit is ForEach with another limit.
func ForEachLimit[T any](limit int, items []T, call func(T) error) error {
	var calls errgroup.Group
	calls.SetLimit(limit)
	for _, item := range items {
		calls.Go(func() error { return call(item) })
	}
	return calls.Wait()
}

// Concurrently makes several calls at once, and returns the first error.
func Concurrently(ctx context.Context, calls ...func(context.Context) error) error {
	return ForEach(calls, func(call func(context.Context) error) error { return call(ctx) })
}

// Into returns a call for Concurrently that stores the result of get.
func Into[T any](result *T, get func(context.Context) (T, error)) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		*result, err = get(ctx)
		return err
	}
}

// Err discards a call's result.
func Err[T any](_ T, err error) error { return err }
