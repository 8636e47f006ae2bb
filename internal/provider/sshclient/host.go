package sshclient

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
)

// Host is one server. Scripts run one at a time in one root shell, so that each costs one round trip
// and adds nothing to the host's sudo log. Streaming commands share that shell's connection.
type Host struct {
	Name string
	ssh  *OpenSSH

	// shellLock guards the next three fields.
	shellLock chan struct{}
	settings  *settings
	failure   error
	failedAt  time.Time

	mu    sync.Mutex
	shell *shell
	// newKeyFile is where ssh writes a host key that it had not seen. Later logins must match it.
	newKeyFile string
	recorded   bool
}

const (
	scriptTimeout = time.Minute
	// promptTimeout leaves time to type a passphrase.
	promptTimeout = 3 * time.Minute
	// asRoot runs its arguments in the root directory.
	asRoot = `cd / && if [ "$(id -u)" = 0 ]; then exec "$@"; else exec sudo -n -H -- "$@"; fi`
	// Prelude starts every script.
	Prelude = "set -eu; umask 077; PATH=$PATH:/usr/sbin:/sbin; export LC_ALL=C\n"
)

// Run runs a short script as root, in the root directory, and returns what it printed. The script is
// in no process's arguments. Once sent, it runs to completion even if ctx or drover ends.
func (h *Host) Run(ctx context.Context, script string) (string, error) {
	select {
	case h.shellLock <- struct{}{}:
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	var out string
	done := make(chan error, 1)
	go func() {
		defer func() { <-h.shellLock }()
		s, err := h.open()
		if err == nil {
			out, err = s.run(script, scriptTimeout)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return out, err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// Exec runs a command as root, in the root directory.
func (h *Host) Exec(ctx context.Context, command provider.Command) error {
	if _, err := h.Run(ctx, ":"); err != nil {
		return err
	}
	h.mu.Lock()
	options := h.shell.options
	h.mu.Unlock()
	terminal := "-T"
	if command.Terminal {
		terminal = "-t"
	}
	flags := []string{terminal, "-oControlMaster=no", "-oStrictHostKeyChecking=yes"}
	args := slices.Concat(flags, options, destination(h.Name), rootCommand(command.Args...))
	run := exec.CommandContext(ctx, "ssh", args...)
	run.Stdin = command.Stdin
	run.Stdout, run.Stderr = command.Stdout, command.Stderr
	run.WaitDelay = time.Second
	err := run.Run()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		return &provider.ExitError{Status: exit.ExitCode()}
	}
	return err
}

// Stream runs a script that may take long or transfer much data. The script is a process's argument, so it must hold no secret.
func (h *Host) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) error {
	var stderr strings.Builder
	err := h.Exec(ctx, provider.Command{Args: []string{"sh", "-c", Prelude + script}, Stdin: in, Stdout: out, Stderr: &stderr})
	if _, failed := errors.AsType[*provider.ExitError](err); failed && stderr.Len() > 0 {
		return errors.New(lastLines(stderr.String()))
	}
	return err
}

func rootCommand(args ...string) []string {
	words := []string{"sh", "-c", boot.ShellQuote(asRoot), "sh"}
	for _, word := range args {
		words = append(words, boot.ShellQuote(word))
	}
	return []string{strings.Join(words, " ")}
}

// NewKey is the host's key if no known_hosts file has it, and otherwise nil.
func (h *Host) NewKey() ssh.PublicKey {
	h.mu.Lock()
	defer h.mu.Unlock()
	line, _ := os.ReadFile(h.newKeyFile)
	if _, _, key, _, _, err := ssh.ParseKnownHosts(line); err == nil && !h.recorded {
		return key
	}
	return nil
}

// Record adds a new key to KnownHosts, so that any other is refused from now on.
func (h *Host) Record() error {
	if h.NewKey() == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	line, err := os.ReadFile(h.newKeyFile)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(h.ssh.KnownHosts), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(h.ssh.KnownHosts, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	err = errors.Join(err, file.Close())
	h.recorded = err == nil
	return err
}

// open returns the shell, and logs in if there is none.
func (h *Host) open() (*shell, error) {
	h.mu.Lock()
	s := h.shell
	h.mu.Unlock()
	if s != nil && !s.ended() {
		return s, nil
	}
	if time.Since(h.failedAt) < retryAfter {
		return nil, h.failure
	}
	options, err := h.loginOptions()
	if err == nil {
		s, err = h.logIn(options, "-oBatchMode=yes", scriptTimeout)
		if errors.Is(err, ErrLogin) && h.ssh.Ask {
			h.ssh.promptLock.Lock()
			s, err = h.logIn(options, "-oBatchMode=no", promptTimeout)
			h.ssh.promptLock.Unlock()
		}
	}
	if err != nil {
		h.failure, h.failedAt = err, time.Now()
	}
	return s, err
}

func (h *Host) loginOptions() ([]string, error) {
	socket, err := h.ssh.tempPath()
	if err != nil {
		return nil, err
	}
	if h.settings == nil {
		resolved, err := h.ssh.resolve(h.Name)
		if err != nil {
			return nil, err
		}
		h.mu.Lock()
		h.settings = &resolved
		h.newKeyFile = socket + ".key"
		h.mu.Unlock()
	}
	// ssh adds a new key to the first file.
	files := optionPath(h.newKeyFile)
	for _, path := range append([]string{h.ssh.KnownHosts}, h.settings.knownHosts...) {
		files += " " + optionPath(path)
	}
	options := []string{"UserKnownHostsFile=" + files, "HashKnownHosts=no", "UpdateHostKeys=no", "CheckHostIP=no", "ControlPersist=no"}
	if !h.settings.strict {
		options = append(options, "StrictHostKeyChecking=accept-new")
	}
	if !h.settings.hasTimeout {
		options = append(options, connectTimeout)
	}
	if multiplexes {
		options = append(options, "ControlPath="+optionPath(socket))
	}
	if multiplexes && h.settings.jump != "" {
		proxy, err := h.ssh.proxyOption(h.settings.jump)
		if err != nil {
			return nil, err
		}
		options = append(options, proxy)
	}
	return h.ssh.options(options...), nil
}

func (h *Host) logIn(options []string, batch string, timeout time.Duration) (*shell, error) {
	args := []string{"-T", batch}
	if multiplexes {
		args = append(args, "-oControlMaster=yes")
	}
	s := &shell{options: options, endMarker: rand.Text(), done: make(chan struct{})}
	s.ssh = exec.Command("ssh", slices.Concat(args, options, destination(h.Name), rootCommand("sh"))...)
	if err := s.start(); err != nil {
		return nil, err
	}
	// This also skips whatever the login printed.
	if _, err := s.run(":", timeout); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.shell = s
	return s, nil
}

func (h *Host) logOut() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shell != nil {
		_ = h.shell.ssh.Process.Kill() // it may have ended
	}
}
