package software

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

const (
	scratchPrefix = "scratch-"
	scratchLock   = "lock"
)

// ScratchFile names a temporary file that no other run uses: the cluster's lock does not cover
// Home, which clusters of one name in different accounts share. Call remove when done.
func (r Repository) ScratchFile() (path string, remove func(), err error) {
	err = os.MkdirAll(r.Home, 0o700)
	if err != nil {
		return "", nil, err
	}
	r.RemoveAbandonedScratch()
	// Another run may remove a new directory as abandoned in the moment before it is locked.
	for range 10 {
		dir, err := os.MkdirTemp(r.Home, scratchPrefix)
		if err != nil {
			return "", nil, err
		}
		lock := flock.New(filepath.Join(dir, scratchLock))
		locked, err := lock.TryLock()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", nil, fmt.Errorf("locking %s: %w", dir, err)
		}
		_, err = os.Stat(lock.Path())
		if locked && err == nil {
			return filepath.Join(dir, "file"), func() { removeScratch(lock) }, nil
		}
		_ = lock.Close()
	}
	return "", nil, fmt.Errorf("temporary directories in %s keep being removed", r.Home)
}

// RemoveAbandonedScratch removes what killed runs left, which may hold keys. The next run retries
// what it cannot remove.
func (r Repository) RemoveAbandonedScratch() {
	entries, _ := os.ReadDir(r.Home)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		lock := flock.New(filepath.Join(r.Home, entry.Name(), scratchLock))
		locked, _ := lock.TryLock()
		if locked {
			removeScratch(lock)
		}
	}
}

func removeScratch(lock *flock.Flock) {
	dir := filepath.Dir(lock.Path())
	err := os.RemoveAll(dir)
	_ = lock.Close()
	if err != nil {
		// Windows does not remove a file that is open.
		_ = os.RemoveAll(dir)
	}
}

// Stage copies a stream to a ScratchFile.
func (r Repository) Stage(from io.Reader) (path string, remove func(), err error) {
	path, remove, err = r.ScratchFile()
	if err != nil {
		return "", nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = io.Copy(file, from)
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if err != nil {
		remove()
		return "", nil, err
	}
	return path, remove, nil
}
