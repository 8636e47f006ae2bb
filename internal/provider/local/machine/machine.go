//go:build linux

// Package machine runs one local machine: a runc container that boots systemd from an overlay on
// the cluster's image. It has every privilege, and is no security boundary.
package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider"
)

// Host is what one cluster's machines share.
type Host struct {
	// Cluster is the cluster's id, which names everything of its own on the host.
	Cluster string
	// Dir holds what outlives a reboot of the host, and RunDir what does not.
	Dir, RunDir string
}

// Runc is the program that starts machines.
func (h Host) Runc() string { return filepath.Join(h.Dir, "bin", "runc") }

// Image is the root file system that machines start from.
func (h Host) Image() string { return filepath.Join(h.Dir, "image") }

// Machine returns one of the host's machines, which need not exist.
func (h Host) Machine(id string) Machine { return Machine{h, id} }

// Machine is one machine's files and container.
type Machine struct {
	host Host
	id   string
}

func (m Machine) path(name ...string) string {
	return filepath.Join(append([]string{m.host.Dir, "machines", m.id}, name...)...)
}

// SocketDir is mounted into the machine, for its socket to the supervisor.
func (m Machine) SocketDir() string { return filepath.Join(m.host.RunDir, "sockets", m.id) }

func (m Machine) runc(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, m.host.Runc(), append([]string{"--root", filepath.Join(m.host.RunDir, "runc")}, args...)...)
}

// Seed is what a machine is told on its first boot.
type Seed struct {
	Hostname          string
	Address, Resolver netip.Addr
	UserData          string
}

// Format makes the machine's disk, unless it has one.
func (m Machine) Format(seed Seed) error {
	if hostos.Exists(m.path("root")) {
		return nil
	}
	root := m.path("root.partial")
	nocloud := root + "/var/lib/cloud/seed/nocloud"
	err := hostos.WriteFiles(
		hostos.PublicFile(root+"/etc/hostname", seed.Hostname+"\n"),
		hostos.PublicFile(root+"/etc/hosts", fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", seed.Address, seed.Hostname)),
		hostos.PublicFile(root+"/etc/resolv.conf", fmt.Sprintf("nameserver %s\n", seed.Resolver)),
		hostos.PrivateFile(nocloud+"/meta-data", fmt.Sprintf("instance-id: %q\nlocal-hostname: %q\n", m.id, seed.Hostname)),
		hostos.PrivateFile(nocloud+"/user-data", seed.UserData))
	if err != nil {
		return err
	}
	return os.Rename(root, m.path("root"))
}

// Start boots the machine. connect gives it its network, before anything in it runs. The caller
// must be in a mount namespace of its own, with Host.Dir as its working directory.
func (m Machine) Start(ctx context.Context, hostname string, role nodegroup.Role, connect func(pid int) error) (process.ID, error) {
	if err := m.Stop(ctx); err != nil {
		return process.ID{}, err
	}
	if err := m.prepare(m.container(hostname, role)); err != nil {
		return process.ID{}, err
	}
	// Relative paths, because a comma or a colon in a directory's name would be read as syntax.
	dir := filepath.Join("machines", m.id)
	options := fmt.Sprintf("lowerdir=image,upperdir=%s/root,workdir=%s/work", dir, dir)
	if err := unix.Mount("overlay", m.path("merged"), "overlay", 0, options); err != nil {
		return process.ID{}, fmt.Errorf("mounting an overlay in %s, which needs a disk such as ext4 or XFS: %w", m.host.Dir, err)
	}
	// The container keeps a mount of its own.
	defer unix.Unmount(m.path("merged"), unix.MNT_DETACH) //nolint:errcheck // it ends with the namespace

	// A pipe would break when the supervisor is restarted.
	console, err := os.OpenFile(m.path("log", "runc.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return process.ID{}, err
	}
	defer console.Close()
	create := m.runc(ctx, "create", "--bundle", m.path(), "--pid-file", m.path("pid"), m.id)
	create.Stdout, create.Stderr = console, console
	if err := create.Run(); err != nil {
		return process.ID{}, fmt.Errorf("runc create: %w: %s", err, strings.TrimSpace(m.Console()))
	}
	text, err := os.ReadFile(m.path("pid"))
	if err != nil {
		return process.ID{}, err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return process.ID{}, err
	}
	id, err := process.Find(pid)
	if err != nil {
		return id, err
	}
	if err := connect(pid); err != nil {
		return id, fmt.Errorf("attaching %s to the network: %w", hostname, err)
	}
	if out, err := m.runc(ctx, "start", m.id).CombinedOutput(); err != nil {
		return id, fmt.Errorf("runc start: %w: %s", err, out)
	}
	return id, nil
}

// Stop kills the machine's processes, and keeps its disk.
func (m Machine) Stop(ctx context.Context) error {
	if err := removeCgroups(ctx, m.cgroup()); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(m.host.RunDir, "runc", m.id))
}

// Destroy stops the machine and deletes its disk.
func (m Machine) Destroy(ctx context.Context) error {
	if err := m.Stop(ctx); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(m.path()), os.RemoveAll(m.SocketDir()))
}

// ArchiveDisk keeps what was written to a dead machine's root, such as local volumes, until the
// cluster is deleted.
func (m Machine) ArchiveDisk(name string) error {
	lost := filepath.Join(m.host.Dir, "lost")
	if err := os.MkdirAll(lost, 0o700); err != nil {
		return err
	}
	if err := os.Rename(m.path("root"), filepath.Join(lost, name)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// StopAll stops every machine of the cluster, recorded or not.
func (h Host) StopAll(ctx context.Context) error { return removeCgroups(ctx, h.cgroupPrefix()) }

func (h Host) cgroupPrefix() string { return cgroupPrefix + h.Cluster + "-" }
func (m Machine) cgroup() string    { return m.host.cgroupPrefix() + m.id }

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
