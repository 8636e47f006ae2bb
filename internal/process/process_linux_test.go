package process

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"
)

func TestWaitReturnsWhenTheProcessEnds(t *testing.T) {
	child := exec.CommandContext(t.Context(), "cat")
	input, err := child.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	id, err := Find(child.Process.Pid)
	if err != nil || id.Ended() {
		t.Fatalf("a running process has ended (%v)", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := id.Wait(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled wait gave %v", err)
	}
	_ = input.Close()
	if err := id.Wait(t.Context()); err != nil || !id.Ended() || !id.InProcessTable() {
		t.Errorf("before it is reaped: ended %t, listed %t, %v", id.Ended(), id.InProcessTable(), err)
	}
	if err := child.Wait(); err != nil {
		t.Fatal(err)
	}
	if err := id.Wait(t.Context()); err != nil || !id.Ended() || id.InProcessTable() {
		t.Errorf("after it is reaped: ended %t, listed %t, %v", id.Ended(), id.InProcessTable(), err)
	}
}

func TestAReusedPIDIsAnotherProcess(t *testing.T) {
	self, err := Find(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	earlier := self
	earlier.Started--
	beforeReboot := self
	beforeReboot.Boot = "another"
	unseen := self
	unseen.Started = 1
	unseen.Namespace = "another"
	if !earlier.Ended() || !beforeReboot.Ended() || unseen.Ended() {
		t.Errorf("ended: an earlier one %t, one before a reboot %t, one in another namespace %t", earlier.Ended(), beforeReboot.Ended(), unseen.Ended())
	}
}
