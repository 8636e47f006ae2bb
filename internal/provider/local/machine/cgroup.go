//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/retry"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	cgroupPrefix = "drover-"
)

// removeCgroups kills everything in the cgroups whose names start with prefix, and removes them.
// Matching by name rather than by runc's records also finds what an interrupted start left behind.
func removeCgroups(ctx context.Context, prefix string) error {
	policy := retry.Policy{Delay: 5 * time.Millisecond, Growth: 1, MaxDelay: 200 * time.Millisecond, Timeout: time.Minute}
	return policy.Do(ctx, func() (busy error) {
		groups := findCgroups(prefix)
		for _, group := range groups {
			killAll(group)
		}
		for _, group := range slices.Backward(groups) {
			if err := unix.Rmdir(group); err != nil && !errors.Is(err, unix.ENOENT) && busy == nil {
				busy = fmt.Errorf("removing cgroup %s: %w", group, err)
			}
		}
		return busy
	})
}

// findCgroups lists the matching cgroups of every hierarchy, each followed by those inside it.
func findCgroups(prefix string) []string {
	var found []string
	_ = filepath.WalkDir(cgroupRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || !entry.IsDir():
			// Cgroups may be removed during the walk.
		case strings.Contains(path, "/"+prefix):
			found = append(found, path)
		case strings.HasPrefix(entry.Name(), cgroupPrefix) && strings.Contains(entry.Name(), "-m-"):
			return fs.SkipDir // another machine
		}
		return nil //nolint:nilerr // see above
	})
	return found
}

// killAll ignores errors: what survives keeps its cgroup busy, and is tried again.
func killAll(group string) {
	pids, _ := os.ReadFile(filepath.Join(group, "cgroup.procs"))
	for field := range strings.FieldsSeq(string(pids)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	// With cgroup v1, a paused container does not die until it is thawed.
	if freezer, err := os.OpenFile(filepath.Join(group, "freezer.state"), os.O_WRONLY, 0); err == nil {
		_, _ = freezer.WriteString("THAWED")
		_ = freezer.Close()
	}
}
