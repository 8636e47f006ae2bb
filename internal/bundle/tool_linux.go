package bundle

import (
	"os/exec"
	"runtime"
	"syscall"
)

// runAttached runs a command that ends when drover does, even by SIGKILL.
func runAttached(cmd *exec.Cmd) error {
	// The kernel sends Pdeathsig when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	// Signal the whole process group, to stop compilers and downloaders too.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return cmd.Run()
}
