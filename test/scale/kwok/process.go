//go:build e2e && linux

package kwok

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/drover-project/drover/test/testenv"
)

// logTail is how many bytes of a program's log explain its end.
const logTail = 2000

// run starts a program in the cluster's directory, and kills it when the cluster's context ends.
func (c *Cluster) run(t testing.TB, program string, args ...string) {
	t.Helper()
	name := filepath.Base(program)
	log, err := os.Create(filepath.Join(c.dir, name+".log"))
	testenv.Must(t, err)
	defer log.Close()
	cmd := exec.CommandContext(c.ctx, program, args...)
	cmd.Dir = c.dir
	cmd.Stdout = log
	cmd.Stderr = log
	// None of the user's settings reach it. Collecting less often trades memory for processor time.
	cmd.Env = []string{"HOME=" + c.dir, "GOGC=300"}
	// A test that times out or is interrupted runs no cleanup.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(t, cmd.Start())

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if _ = cmd.Wait(); c.ctx.Err() == nil {
			text, _ := os.ReadFile(log.Name())
			t.Errorf("the end of the log of %s:\n%s", name, text[max(0, len(text)-logTail):])
			c.fail(fmt.Errorf("%s ended: %s", name, cmd.ProcessState))
		}
	}()
	t.Cleanup(func() { <-ended })
}
