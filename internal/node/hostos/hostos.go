// Package hostos manages the files, systemd services and static pods of the machine that it runs on.
package hostos

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/drover-project/drover/internal/node/task"
)

// Directories on the machine.
const (
	StateDir    = "/var/lib/drover"
	KubeDir     = "/etc/kubernetes"
	PKIDir      = KubeDir + "/pki"
	ManifestDir = KubeDir + "/manifests"
	// HeldManifestDir has the control plane's static pods until etcd runs. Without etcd they would
	// crash, and the kubelet would back off.
	HeldManifestDir = KubeDir + "/held"
)

// Run is Output for a command whose output matters only if it fails.
func Run(ctx context.Context, name string, args ...string) error {
	_, err := Output(ctx, name, args...)
	return err
}

// Output runs a command. If that fails, the error has the end of its output.
func Output(ctx context.Context, name string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, name, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		text := strings.TrimSpace(string(out) + string(exit.Stderr))
		return "", fmt.Errorf("%s %s: %w\n%s", filepath.Base(name), args[0], err, text[max(0, len(text)-2000):])
	}
	return strings.TrimSpace(string(out)), err
}

// WriteFile replaces a file atomically, and creates its directory.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, data, mode)
}

// File is a file for WriteFiles.
type File struct {
	path, text string
	mode       os.FileMode
}

// PublicFile is one that every user may read.
func PublicFile(path, text string) File { return File{path, text, 0o644} }

// PrivateFile is one that only root may read.
func PrivateFile(path, text string) File { return File{path, text, 0o600} }

// WriteFiles writes files in order, and stops at the first failure.
func WriteFiles(files ...File) error {
	for _, file := range files {
		if err := WriteFile(file.path, []byte(file.text), file.mode); err != nil {
			return err
		}
	}
	return nil
}

// UpdateFile is WriteFile, unless the file already has that content.
func UpdateFile(path string, data []byte, mode os.FileMode) error {
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, data) {
		return nil
	}
	return WriteFile(path, data, mode)
}

// WriteJSON writes a configuration file. JSON is valid YAML, and escapes every value.
func WriteJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// ReadJSON decodes a file into value, which may hold defaults.
func ReadJSON[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

// Exists reports whether a file exists.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Lock waits for a lock file, which the agent shares with the commands that drover runs on the machine.
func Lock(ctx context.Context, path string) (*flock.Flock, error) {
	lock := flock.New(path)
	_, err := lock.TryLockContext(ctx, 50*time.Millisecond)
	return lock, err
}

// LoadKernelModules loads the modules whose sysctls a node sets before anything else would load them.
func LoadKernelModules(ctx context.Context) error {
	for module, sysctl := range map[string]string{"br_netfilter": "bridge", "nf_conntrack": "netfilter/nf_conntrack_max"} {
		if Exists("/proc/sys/net/" + sysctl) {
			continue
		}
		if err := Run(ctx, "modprobe", module); err != nil {
			return fmt.Errorf("nodes need the kernel module %s: %w", module, err)
		}
	}
	return nil
}

// RestartKubelet also resets the kubelet's back-offs.
func RestartKubelet(ctx context.Context) error { return Run(ctx, "systemctl", "restart", "kubelet") }

// ServiceActive reports whether a systemd unit is running.
func ServiceActive(ctx context.Context, unit string) bool {
	return Run(ctx, "systemctl", "is-active", unit) == nil
}

// CheckService returns a task.Fatal error once a service has been restarted twice, with the end of its journal.
func CheckService(ctx context.Context, unit string) error {
	restarts, err := Output(ctx, "systemctl", "show", "--value", "--property=NRestarts", unit)
	if err != nil || restarts == "0" || restarts == "1" {
		return nil //nolint:nilerr // a failure of systemctl is not a crash of the service
	}
	return task.Fatal(errors.New(unit + " keeps stopping\n" + Journal(ctx, unit)))
}

// stackTrace matches the lines after a Go panic, which would push its message out of the last ten.
var stackTrace = regexp.MustCompile(`(?m)^goroutine \d+ .*\n(\S.*\n\s+\S+\.(go|s):\d+.*\n)*`)

// Journal returns the last ten lines that a unit logged.
func Journal(ctx context.Context, unit string) string {
	journal, _ := Output(ctx, "journalctl", "--unit", unit, "--lines=200", "--output=cat", "--no-pager")
	lines := strings.Split(stackTrace.ReplaceAllString(journal, ""), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "\n")
}
