//go:build linux

package vnet

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// threadNamespace is the network namespace of whichever thread opens it.
const threadNamespace = "/proc/thread-self/ns/net"

// runInNamespace calls work on a thread that enter has moved to another network
// namespace. work may call leave to return the thread to the host's namespace early.
func runInNamespace(enter func() error, work func(leave func() error) error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread represents the process in /proc and cannot be
			// discarded. While it is held here, the next try gets another.
			defer runtime.UnlockOSThread()
			done <- runInNamespace(enter, work)
			return
		}
		done <- runOnLockedThread(enter, work)
	}()
	return <-done
}

// runOnLockedThread unlocks the thread only once it is back in its namespace. Otherwise the thread
// ends with its goroutine.
func runOnLockedThread(enter func() error, work func(leave func() error) error) error {
	original, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer original.Close()
	if err := enter(); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	leave := sync.OnceValue(func() error {
		if err := join(original); err != nil {
			return err
		}
		runtime.UnlockOSThread()
		return nil
	})
	err = work(leave)
	return errors.Join(err, leave())
}

// inside calls work in the namespace ns. Goroutines that work starts are not in it.
func inside(ns *os.File, work func() error) error {
	return runInNamespace(func() error { return join(ns) }, func(func() error) error { return work() })
}

// insideNew calls work in a new namespace, which lasts only if work pins it.
func insideNew(work func() error) error {
	unshare := func() error { return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNET)) }
	return runInNamespace(unshare, func(func() error) error { return work() })
}

// join moves the calling thread to ns. Control keeps a concurrent Close from
// handing the descriptor's number to another file.
func join(ns *os.File) error {
	raw, err := ns.SyscallConn()
	if err != nil {
		return err
	}
	var joinErr error
	err = raw.Control(func(fd uintptr) { joinErr = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	if err := errors.Join(err, joinErr); err != nil {
		return fmt.Errorf("enter network namespace %s: %w", ns.Name(), err)
	}
	return nil
}

// dump repeats a netlink listing that a concurrent change interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		items, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}
