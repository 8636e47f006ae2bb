package awsdouble

import (
	"maps"
	"slices"
)

// These return new slices, so that an answer may keep sharing the old one after the lock is gone.

func mapSlice[T, U any](values []T, f func(T) U) []U {
	out := make([]U, len(values))
	for i, v := range values {
		out[i] = f(v)
	}
	return out
}

func filterSlice[T any](values []T, wanted func(T) bool) []T {
	var out []T
	for _, v := range values {
		if wanted(v) {
			out = append(out, v)
		}
	}
	return out
}

func without[T comparable](values []T, unwanted ...T) []T {
	return filterSlice(values, func(v T) bool { return !slices.Contains(unwanted, v) })
}

func union[T comparable](values []T, more ...T) []T {
	out := slices.Clone(values)
	for _, v := range more {
		if !slices.Contains(out, v) {
			out = append(out, v)
		}
	}
	return out
}

// first returns the first wanted value, or the zero value.
func first[T any](values []T, wanted func(T) bool) (found T) {
	if i := slices.IndexFunc(values, wanted); i >= 0 {
		return values[i]
	}
	return found
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func sortedValues[V any](m map[string]V) []V {
	return mapSlice(sortedKeys(m), func(key string) V { return m[key] })
}

// selects reports whether a list of names, in which none means all, includes name.
func selects(names []string, name string) bool {
	return len(names) == 0 || slices.Contains(names, name)
}

func oneOf(value string, choices ...string) bool { return slices.Contains(choices, value) }
