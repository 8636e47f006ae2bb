// Package storetest is the conformance suite for store backends.
package storetest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/drover-project/drover/internal/store"
)

// Run checks a backend. open returns an empty one each time.
func Run(t *testing.T, open func(*testing.T) store.Backend) {
	for name, check := range map[string]func(*testing.T, store.Backend){
		"an empty store holds nothing":     empty,
		"a stale version cannot write":     conditional,
		"one of many racing creators wins": race,
		"uploads are listed and streamed":  upload,
		"keys cannot escape the store":     escape,
	} {
		t.Run(name, func(t *testing.T) { check(t, open(t)) })
	}
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func empty(t *testing.T, b store.Backend) {
	_, _, err := b.Get(t.Context(), "a")
	expect(t, "get", err, store.ErrNotFound)
	_, err = b.Open(t.Context(), "a/b")
	expect(t, "open", err, store.ErrNotFound)
	if keys, err := b.List(t.Context(), ""); err != nil || len(keys) > 0 {
		t.Fatalf("list: %v, %v", keys, err)
	}
	expect(t, "delete", b.Delete(t.Context(), "a", store.Always), nil)
}

func conditional(t *testing.T, b store.Backend) {
	ctx := t.Context()
	first, err := b.Put(ctx, "a", []byte("1"), store.IfAbsent)
	expect(t, "create", err, nil)
	second, err := b.Put(ctx, "a", []byte("2"), first)
	expect(t, "update", err, nil)
	_, err = b.Put(ctx, "a", []byte("3"), first)
	expect(t, "stale update", err, store.ErrConflict)
	expect(t, "stale delete", b.Delete(ctx, "a", first), store.ErrConflict)
	if data, version, err := b.Get(ctx, "a"); err != nil || string(data) != "2" || version != second {
		t.Fatalf("get: %q at %s, %v", data, version, err)
	}
	expect(t, "delete", b.Delete(ctx, "a", second), nil)
	_, err = b.Put(ctx, "a", []byte("4"), second)
	expect(t, "update of a deleted object", err, store.ErrConflict)
}

func race(t *testing.T, b store.Backend) {
	var winners atomic.Int32
	var racers sync.WaitGroup
	for i := range 8 {
		racers.Go(func() {
			if _, err := b.Put(t.Context(), "claim", fmt.Append(nil, i), store.IfAbsent); err == nil {
				winners.Add(1)
			} else if !errors.Is(err, store.ErrConflict) {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	if winners.Load() != 1 {
		t.Fatalf("%d winners", winners.Load())
	}
}

func upload(t *testing.T, b store.Backend) {
	ctx := t.Context()
	path := filepath.Join(t.TempDir(), "file")
	expect(t, "write", os.WriteFile(path, []byte("program"), 0o600), nil)
	for _, key := range []string{"blobs/2", "blobs/1", "blobs/1", "other"} {
		expect(t, "upload "+key, b.Upload(ctx, key, path), nil)
	}
	expect(t, "remove the source", os.Remove(path), nil)
	if keys, err := b.List(ctx, "blobs/"); err != nil || !slices.Equal(keys, []string{"blobs/1", "blobs/2"}) {
		t.Fatalf("list: %v, %v", keys, err)
	}
	reader, err := b.Open(ctx, "blobs/1")
	expect(t, "open", err, nil)
	defer reader.Close()
	if data, err := io.ReadAll(reader); err != nil || string(data) != "program" {
		t.Fatalf("read: %q, %v", data, err)
	}
}

func escape(t *testing.T, b store.Backend) {
	for _, key := range []string{"../a", "/a", "public/../keys/a", ""} {
		if _, err := b.Put(t.Context(), key, []byte("x"), store.Always); err == nil {
			t.Errorf("%q was accepted", key)
		}
	}
}
