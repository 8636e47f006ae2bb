//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/retry"
)

// The file descriptors that Start passes to the new process, and its reply.
const (
	lockFD    = 3
	readyFD   = 4
	readyWord = "ready"
)

// Program is the cluster's own copy of drover, which a rebuild or an upgrade does not replace.
func Program(host machine.Host) string { return filepath.Join(host.Dir, "bin", "drover") }

func processPath(host machine.Host) string { return filepath.Join(host.RunDir, "supervisor.json") }

// Start replaces the cluster's supervisor with a new one, and returns once that answers.
func Start(ctx context.Context, host machine.Host, config Config) error {
	lock, err := takeOverLock(ctx, host)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := writeJSON(configPath(host.Dir), config); err != nil {
		return err
	}
	logPath := LogPath(host)
	logFile, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	answer, ready, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answer.Close()

	daemon := exec.Command(Program(host), "supervise", host.Dir)
	daemon.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	daemon.Stdout, daemon.Stderr = logFile, logFile
	// Inheriting the lock leaves no moment at which a supervisor exists and the lock is free.
	daemon.ExtraFiles = []*os.File{lock, ready}
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNS}
	if err := errors.Join(daemon.Start(), ready.Close()); err != nil {
		return fmt.Errorf("starting the supervisor: %w", err)
	}
	go daemon.Wait() //nolint:errcheck // only so that it is reaped

	if err := answer.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	reply, err := io.ReadAll(answer)
	switch {
	case string(reply) == readyWord:
		return nil
	case len(reply) > 0:
		return errors.New(string(reply))
	}
	return errors.Join(fmt.Errorf("the supervisor did not start; see %s", logPath), err)
}

// reapTimeout is how long the host's init is given to reap exited processes. Some inits never do.
const reapTimeout = 5 * time.Second

// Stop ends the cluster's supervisor and its machines.
func Stop(ctx context.Context, host machine.Host) error {
	if lock, err := takeOverLock(ctx, host); err == nil {
		defer lock.Close()
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := host.StopAll(ctx); err != nil {
		return err
	}
	// Zombies still hold their namespaces. A missing file lists no process.
	supervisor, _ := readJSON[process.ID](processPath(host))
	stored, _ := readJSON[state](statePath(host))
	ended := []process.ID{supervisor}
	for _, m := range stored.Machines {
		ended = append(ended, m.Process)
	}
	deadline := time.Now().Add(reapTimeout)
	for slices.ContainsFunc(ended, process.ID.InProcessTable) && time.Now().Before(deadline) {
		if !retry.Sleep(ctx, 20*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// takeOverLock takes the lock that a supervisor holds while it runs, by killing that supervisor.
// Its state is on disk after every change, so it needs no graceful shutdown.
func takeOverLock(ctx context.Context, host machine.Host) (*os.File, error) {
	lock, err := os.OpenFile(filepath.Join(host.RunDir, "supervisor.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		if id, err := readJSON[process.ID](processPath(host)); err == nil && id.PID > 0 && !id.Ended() {
			// Its group includes any runc that is half way through starting a machine.
			_ = unix.Kill(-id.PID, unix.SIGKILL)
			_ = id.Wait(ctx)
		}
		if !retry.Sleep(ctx, 10*time.Millisecond) {
			return nil, errors.Join(fmt.Errorf("waiting for the supervisor to stop: %w", context.Cause(ctx)), lock.Close())
		}
	}
	return lock, nil
}

// LogPath is where the supervisor logs.
func LogPath(host machine.Host) string { return filepath.Join(host.Dir, "supervisor.log") }
