package cloudkit

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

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

// First returns the first item that matches, or the zero value.
func First[T any](items []T, match func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i], true
	}
	return item, false
}

// Without returns the items that are not among the excluded ones.
func Without[T comparable](items, excluded []T) []T {
	return Filter(items, func(item T) bool { return !slices.Contains(excluded, item) })
}

// SortedKeys returns a map's keys in order.
func SortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// SortedSet returns the distinct items in order.
func SortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
