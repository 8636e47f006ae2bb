package agent

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/drover-project/drover/internal/node/boot"
)

// Places on the machine.
const (
	stateDir      = "/var/lib/drover"
	installedPath = stateDir + "/installed"
	pluginsPath   = stateDir + "/plugins"
	cniDir        = "/opt/cni/bin"
	unitDir       = "/etc/systemd/system"
	kubeDir       = "/etc/kubernetes"
	pkiDir        = kubeDir + "/pki"
)

//go:embed units
var units embed.FS

// Install makes the agent a service, and starts it. User data calls it.
func Install(ctx context.Context) error {
	if joinsByItself() {
		return installAttendant(ctx)
	}
	if err := writeUnits(); err != nil {
		return err
	}
	return run(ctx, "systemctl", "enable", "--now", "--no-block", "drover", "containerd", "kubelet")
}

// writeUnits also runs whenever the agent starts, so that a newer one's apply from the next boot.
func writeUnits() error {
	names, err := fs.Glob(units, "units/*")
	if err != nil {
		return err
	}
	for _, name := range names {
		unit, err := units.ReadFile(name)
		if err != nil {
			return err
		}
		if err := updateFile(filepath.Join(unitDir, filepath.Base(name)), unit, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// openLog sends the log to a file as well as to standard error, which systemd copies to the console.
func openLog() error {
	file, err := os.OpenFile(boot.LogPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	log.SetOutput(io.MultiWriter(file, os.Stderr))
	log.SetFlags(log.Ldate | log.Lmicroseconds)
	return nil
}

// announceHostKey keeps the key on a console that holds only its last lines.
func announceHostKey(ctx context.Context) error {
	announce := func() error {
		key, err := os.ReadFile(boot.HostKeyPath)
		if err == nil {
			log.Print(boot.HostKeyLine(string(key)))
		}
		return err
	}
	_ = announce() // the next attempt reports it
	return repeat(ctx, "announcing the host key", 10*time.Minute, announce)
}

func step(waitingFor string) { log.Print(boot.StepLine(waitingFor)) }

// run keeps the end of a failed command's output.
func run(ctx context.Context, name string, args ...string) error {
	_, err := output(ctx, name, args...)
	return err
}

func output(ctx context.Context, name string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, name, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		text := strings.TrimSpace(string(out) + string(exit.Stderr))
		return "", fmt.Errorf("%s %s: %w\n%s", filepath.Base(name), args[0], err, text[max(0, len(text)-2000):])
	}
	return strings.TrimSpace(string(out)), err
}

func program(name string) string { return filepath.Join(boot.BinDir, name) }

func writeFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, data, mode)
}

// updateFile leaves a file that is already right alone.
func updateFile(path string, data []byte, mode os.FileMode) error {
	if had, err := os.ReadFile(path); err == nil && bytes.Equal(had, data) {
		return nil
	}
	return writeFile(path, data, mode)
}

// writeJSON writes a configuration file. JSON is YAML, and no value can break out of it.
func writeJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, append(data, '\n'), 0o600)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// checkService fails once a service has died several times, with the end of its journal.
func checkService(ctx context.Context, unit string) error {
	restarts, err := output(ctx, "systemctl", "show", "--value", "--property=NRestarts", unit)
	if err != nil || restarts == "0" || restarts == "1" {
		return nil //nolint:nilerr // not knowing is no reason to give up
	}
	return errors.New(unit + " keeps stopping\n" + journalOf(ctx, unit))
}

// stackTrace matches what follows a Go program's panic, and would push its message out of sight.
var stackTrace = regexp.MustCompile(`(?m)^goroutine \d+ .*\n(\S.*\n\s+\S+\.(go|s):\d+.*\n)*`)

func journalOf(ctx context.Context, unit string) string {
	journal, _ := output(ctx, "journalctl", "--unit", unit, "--lines=200", "--output=cat", "--no-pager")
	lines := strings.Split(stackTrace.ReplaceAllString(journal, ""), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "\n")
}
