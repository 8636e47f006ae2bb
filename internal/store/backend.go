// Package store keeps the state that cannot be read from a live cluster: its id, its keys,
// pinned versions, last good revisions, node software and the lease that allows one writer at a time.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Errors that every Backend returns.
var (
	ErrNotFound = errors.New("not in the store")
	ErrConflict = errors.New("changed by someone else")
)

// ErrDamaged means that an object cannot be decoded.
var ErrDamaged = errors.New("is damaged")

// Version identifies an object's content, for conditional writes.
type Version string

// Conditions for a write, besides a Version that was read.
const (
	Always   Version = "always"
	IfAbsent Version = "absent"
)

// Reader is what a worker may do with the store.
type Reader interface {
	// Get reads a small object.
	Get(ctx context.Context, key string) ([]byte, Version, error)
	// Open streams a large object.
	Open(ctx context.Context, key string) (io.ReadCloser, error)
}

// ReadWriter is what a control-plane machine may do with the store.
type ReadWriter interface {
	Reader
	// Put writes atomically, or returns ErrConflict if the object is not at the given version.
	Put(ctx context.Context, key string, data []byte, when Version) (Version, error)
}

// Backend is a directory or a bucket. Reading one that does not exist yet finds nothing and
// creates nothing. Package storetest holds its conformance suite.
type Backend interface {
	ReadWriter
	// Upload stores a file that never changes afterwards.
	Upload(ctx context.Context, key, path string) error
	// Delete succeeds if the object is already gone and when is Always.
	Delete(ctx context.Context, key string, when Version) error
	// List returns the keys that start with prefix, in order.
	List(ctx context.Context, prefix string) ([]string, error)
	// Location says where the store is, for messages.
	Location() string
}

// Read decodes the JSON object at key.
func Read[T any](ctx context.Context, from Reader, key string) (T, Version, error) {
	var value T
	data, version, err := from.Get(ctx, key)
	if err != nil {
		return value, "", fmt.Errorf("reading %s: %w", key, err)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, version, fmt.Errorf("%s in the store %w: %w", key, ErrDamaged, err)
	}
	return value, version, nil
}

// ReadOptional is Read, but returns the zero value and IfAbsent for a key that does not exist.
func ReadOptional[T any](ctx context.Context, from Reader, key string) (T, Version, error) {
	value, version, err := Read[T](ctx, from, key)
	if errors.Is(err, ErrNotFound) {
		return value, IfAbsent, nil
	}
	return value, version, err
}

// Write encodes value as JSON and puts it at key.
func Write[T any](ctx context.Context, to ReadWriter, key string, value T, when Version) (Version, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return "", fmt.Errorf("encoding %s: %w", key, err)
	}
	version, err := to.Put(ctx, key, append(data, '\n'), when)
	if err != nil {
		return "", fmt.Errorf("writing %s: %w", key, err)
	}
	return version, nil
}
