package cluster

import (
	"errors"
	"fmt"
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

// scratchFile names a temporary file that no other run uses: the cluster's lock does not cover
// Home, which clusters of one name in different accounts share. Call remove when done.
func (c *Cluster) scratchFile() (path string, remove func(), err error) {
	err = os.MkdirAll(c.Home, 0o700)
	if err != nil {
		return "", nil, err
	}
	c.removeAbandonedScratch()
	// Another run may take a new folder for abandoned in the moment before it is locked.
	for range 10 {
		dir, err := os.MkdirTemp(c.Home, scratchPrefix)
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
	return "", nil, fmt.Errorf("temporary folders in %s keep being removed", c.Home)
}

// removeAbandonedScratch removes what killed runs left, which may hold keys. What it cannot remove
// is for the next run.
func (c *Cluster) removeAbandonedScratch() {
	entries, _ := os.ReadDir(c.Home)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		lock := flock.New(filepath.Join(c.Home, entry.Name(), scratchLock))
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
