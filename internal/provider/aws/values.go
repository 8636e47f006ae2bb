package aws

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"
)

// optional is nil for the zero value, which AWS would often refuse.
func optional[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// each makes one slice of another.
func each[From, To any](from []From, convert func(From) To) []To {
	var to []To
	for _, item := range from {
		to = append(to, convert(item))
	}
	return to
}

// keep returns the items that match.
func keep[T any](items []T, match func(T) bool) (kept []T) {
	for _, item := range items {
		if match(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// errorOf drops an answer that says nothing.
func errorOf[T any](_ T, err error) error { return err }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func value[T any](pointer *T) T { return ptr.Deref(pointer, *new(T)) }

func either[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
