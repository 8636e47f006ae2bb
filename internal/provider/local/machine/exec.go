//go:build linux

package machine

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
)

// consoleFiles are what a real machine would have sent to its serial port, in order.
var consoleFiles = []string{"runc.log", "cloud-init-output.log", path.Base(boot.LogPath)}

// Console returns the end of this boot's log.
func (m Machine) Console() string {
	// The machine controls what is in this directory, links included.
	logs, err := os.OpenRoot(m.path("log"))
	if err != nil {
		return ""
	}
	defer logs.Close()
	var console strings.Builder
	for _, name := range consoleFiles {
		file, err := logs.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		const tail = 16 << 10
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			_, _ = io.Copy(&console, io.NewSectionReader(file, max(0, info.Size()-tail), tail))
		}
		_ = file.Close()
	}
	return console.String()
}

// Exec runs a command in the machine.
func (m Machine) Exec(ctx context.Context, command provider.Command) error {
	args := []string{"exec", "--cwd=/root", "--env=HOME=/root"}
	if command.Terminal {
		args = append(args, "--tty", "--env=TERM="+os.Getenv("TERM"))
	}
	run := m.runc(ctx, append(append(args, m.id), command.Args...)...)
	run.Stdin = command.Stdin
	run.Stdout, run.Stderr = command.Stdout, command.Stderr
	// runc forwards SIGTERM, but SIGKILL would leave the command running.
	run.Cancel = func() error { return run.Process.Signal(unix.SIGTERM) }
	err := run.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &provider.ExitError{Status: exit.ExitCode()}
	}
	return err
}
