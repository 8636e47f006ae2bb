package oke

import (
	"slices"

	"k8s.io/utils/ptr"
)

func value[T any](pointer *T) T { return ptr.Deref(pointer, *new(T)) }

// optional is nil for the zero value, which OCI would take as asked for.
func optional[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

func each[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = convert(item)
	}
	return to
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// unless is a reason for a change, if one is needed.
func unless(right bool, reason string) []string {
	if right {
		return nil
	}
	return []string{reason}
}
