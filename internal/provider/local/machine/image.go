//go:build linux

package machine

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/drover-project/drover/internal/node/hostos"
)

const (
	debianSuite    = "trixie"
	debianPackages = "systemd,systemd-sysv,dbus,cloud-init,curl,ca-certificates,iproute2,nftables,kmod,procps,less,openssh-server,sudo,e2fsprogs"
)

//go:embed adapt.sh
var adaptScript string

// ImagePath is where the cache keeps the machines' root file system: a stock Debian with systemd and
// cloud-init, and nothing of Kubernetes.
func ImagePath(cache string) string {
	recipe := sha256.Sum256([]byte(debianSuite + debianPackages + adaptScript))
	return filepath.Join(cache, "machines", fmt.Sprintf("debian-%s-%s-%x", debianSuite, runtime.GOARCH, recipe[:4]))
}

// BuildImage makes the image unless the cache has it. It is safe to interrupt, and to run twice at once.
func BuildImage(ctx context.Context, cache string) error {
	path := ImagePath(cache)
	// The image has set-user-ID programs, which other users of the host must not reach.
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock, err := hostos.Lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if hostos.Exists(path) {
		return nil
	}
	partial := path + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "mmdebstrap", "--mode=root", "--variant=minbase", "--include="+debianPackages,
		"--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/man/*",
		"--dpkgopt=path-exclude=/usr/share/locale/*", "--customize-hook="+adaptScript, debianSuite, partial)
	// In its own namespaces, its mounts and processes cannot outlive it.
	build.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // Pdeathsig is sent when the parent thread exits
	defer runtime.UnlockOSThread()
	out, err := build.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("building the machines' image needs mmdebstrap: apt-get install mmdebstrap debian-archive-keyring")
	}
	if err != nil {
		return fmt.Errorf("building the machines' image with mmdebstrap: %w\n%s", err, out[max(0, len(out)-1500):])
	}
	syscall.Sync()
	return os.Rename(partial, path)
}

// CloneImage gives a cluster an image of its own, so that clearing the cache harms no machine. On one
// file system it takes no space.
func CloneImage(ctx context.Context, cache, to string) error {
	partial := to + ".partial"
	runtime.LockOSThread() // Pdeathsig is sent when the parent thread exits
	defer runtime.UnlockOSThread()
	var err error
	for _, how := range []string{"--link", "--reflink=auto"} {
		if err := os.RemoveAll(partial); err != nil {
			return err
		}
		clone := exec.CommandContext(ctx, "cp", "--archive", how, "--", ImagePath(cache), partial)
		clone.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		out, cloneErr := clone.CombinedOutput()
		if cloneErr == nil {
			return os.Rename(partial, to)
		}
		err = fmt.Errorf("copying the machines' image: %w\n%s", cloneErr, out[:min(len(out), 500)])
	}
	return err
}
