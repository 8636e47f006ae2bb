package process

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Find identifies a running process.
func Find(pid int) (ID, error) {
	id, zombie, err := inspect(pid)
	if zombie {
		return ID{}, fmt.Errorf("process %d has ended", pid)
	}
	return id, err
}

func inspect(pid int) (id ID, zombie bool, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ID{}, false, err
	}
	// The command's name comes in parentheses and may hold anything, so count from its end.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const stateField, startField = 0, 19
	if len(fields) <= startField {
		return ID{}, false, fmt.Errorf("process %d has no start time", pid)
	}
	id = localID()
	id.PID = pid
	id.Started, err = strconv.ParseUint(fields[startField], 10, 64)
	return id, fields[stateField] == "Z", err
}

func localID() ID {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	machine, _ := os.ReadFile("/etc/machine-id")
	return ID{Machine: string(bytes.TrimSpace(machine)), Boot: string(bytes.TrimSpace(boot)), Namespace: namespace}
}

// Ended reports whether a process of this host is known to be gone. One in another PID
// namespace cannot be seen, and counts as running.
func (id ID) Ended() bool {
	switch local := localID(); {
	case id.Boot != local.Boot:
		return true
	case id.Namespace != local.Namespace:
		return false
	}
	found, err := Find(id.PID)
	return err != nil || found != id
}

// OnThisMachine reports whether the process ran on this machine, which a host name alone does not prove.
func (id ID) OnThisMachine() bool {
	local := localID()
	return id.Boot == local.Boot || id.Machine != "" && id.Machine == local.Machine
}

// InProcessTable reports whether the process is still listed, which a zombie is until its parent
// reaps it.
func (id ID) InProcessTable() bool {
	found, _, err := inspect(id.PID)
	return err == nil && found == id
}

// Wait returns once the process has ended. It need not be a child.
func (id ID) Wait(ctx context.Context) error {
	return id.withHandle(func(handle *os.File) error {
		raw, err := handle.SyscallConn()
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = handle.Close() })()
		err = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	})
}

func (id ID) withHandle(use func(*os.File) error) error {
	fd, err := unix.PidfdOpen(id.PID, unix.PIDFD_NONBLOCK)
	if err != nil {
		if id.Ended() {
			return nil
		}
		return fmt.Errorf("opening process %d: %w", id.PID, err)
	}
	handle := os.NewFile(uintptr(fd), "process")
	defer handle.Close()
	if id.Ended() {
		return nil
	}
	return use(handle)
}
