package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"
)

// Dir is a Backend in a directory that only its owner can read.
type Dir string

// Location implements Backend.
func (d Dir) Location() string { return string(d) }

func (d Dir) path(key string) (string, error) {
	if !fs.ValidPath(key) || strings.HasPrefix(filepath.Base(key), ".") {
		return "", fmt.Errorf("%q is not a store key", key)
	}
	return filepath.Join(string(d), filepath.FromSlash(key)), nil
}

// Open implements Backend.
func (d Dir) Open(_ context.Context, key string) (io.ReadCloser, error) {
	path, err := d.path(key)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	return file, err
}

// Get implements Backend.
func (d Dir) Get(ctx context.Context, key string) ([]byte, Version, error) {
	file, err := d.Open(ctx, key)
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	return data, VersionOf(data), err
}

// Put implements Backend.
func (d Dir) Put(ctx context.Context, key string, data []byte, when Version) (Version, error) {
	return VersionOf(data), d.withLock(ctx, key, when, func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return atomicwriter.WriteFile(path, data, 0o600)
	})
}

// Upload implements Backend. A hard link makes it free when both are on one file system.
func (d Dir) Upload(ctx context.Context, key, source string) error {
	return d.withLock(ctx, key, Always, func(path string) error {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.Link(source, path); err == nil || errors.Is(err, fs.ErrExist) {
			return nil
		}
		in, err := os.Open(source)
		if err != nil {
			return err
		}
		defer in.Close()
		return copyFile(in, path)
	})
}

// Receive stores a stream. It takes no lock, since a slow sender would hold it.
func (d Dir) Receive(key string, in io.Reader) error {
	path, err := d.path(key)
	if err != nil {
		return err
	}
	// A store that has been destroyed must not come back.
	if _, err := os.Stat(string(d)); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return copyFile(in, path)
}

// Delete implements Backend.
func (d Dir) Delete(ctx context.Context, key string, when Version) error {
	return d.withLock(ctx, key, when, os.RemoveAll)
}

// List implements Backend.
func (d Dir) List(_ context.Context, prefix string) ([]string, error) {
	var keys []string
	err := fs.WalkDir(os.DirFS(string(d)), ".", func(key string, entry fs.DirEntry, err error) error {
		isObject := err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".")
		if isObject && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	slices.Sort(keys)
	return keys, err
}

// withLock runs write under a lock that the kernel frees if the process dies.
func (d Dir) withLock(ctx context.Context, key string, when Version, write func(path string) error) error {
	path, err := d.path(key)
	if err != nil {
		return err
	}
	// Only a write that can create an object may create the store.
	if when == Always || when == IfAbsent {
		if err := os.MkdirAll(string(d), 0o700); err != nil {
			return err
		}
	}
	lock := flock.New(filepath.Join(string(d), ".lock"))
	_, err = lock.TryLockContext(ctx, 5*time.Millisecond)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrConflict
	}
	if err != nil {
		return err
	}
	defer lock.Close()

	if when != Always {
		_, found, err := d.Get(ctx, key)
		if errors.Is(err, ErrNotFound) {
			found = IfAbsent
		} else if err != nil {
			return err
		}
		if found != when {
			return ErrConflict
		}
	}
	return write(path)
}

// VersionOf derives a version from the content, for a store that keeps no versions of its own.
func VersionOf(data []byte) Version {
	sum := sha256.Sum256(data)
	return Version(hex.EncodeToString(sum[:]))
}

func copyFile(in io.Reader, path string) error {
	partial := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	out, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	_, err = io.Copy(out, in)
	if err := errors.Join(err, out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
