package cloudkit

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"k8s.io/utils/ptr"
)

// Deref returns the value of an SDK's optional field, or the zero value for nil.
func Deref[T any](pointer *T) T { return ptr.Deref(pointer, *new(T)) }

// NilIfZero returns a pointer to v, or nil for the zero value, which a cloud would reject or take literally.
func NilIfZero[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// Map converts each item. The result is nil if there are none.
func Map[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// Filter returns the items that match, in a new slice.
func Filter[T any](items []T, match func(T) bool) (matching []T) {
	for _, item := range items {
		if match(item) {
			matching = append(matching, item)
		}
	}
	return matching
}

// SameItems reports whether two lists are equal apart from their order.
func SameItems(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// Hash returns the first hex digits of a text's SHA-256. Names and tags of existing resources depend on it.
func Hash(text string, digits int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:digits]
}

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
