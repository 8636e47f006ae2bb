//go:build !linux

package process

import (
	"errors"
	"os"
	"syscall"
)

// Find identifies a running process.
func Find(pid int) (ID, error) { return ID{PID: pid}, nil }

// OnThisMachine relies on the caller to compare host names.
func (id ID) OnThisMachine() bool { return id.Boot == "" }

// Ended reports whether a process of this host is known to be gone.
func (id ID) Ended() bool {
	found, err := os.FindProcess(id.PID)
	if err != nil {
		return true
	}
	return errors.Is(found.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
