package process

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"
)

func TestAProcessIsFollowedToItsEnd(t *testing.T) {
	child := exec.CommandContext(t.Context(), "cat")
	input, err := child.StdinPipe()
	if err := errors.Join(err, child.Start()); err != nil {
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
	if err := errors.Join(input.Close(), id.Wait(t.Context())); err != nil || !id.Ended() || !id.InProcessTable() {
		t.Errorf("before it is collected: ended %t, lingers %t, %v", id.Ended(), id.InProcessTable(), err)
	}
	if err := errors.Join(child.Wait(), id.Wait(t.Context())); err != nil || !id.Ended() || id.InProcessTable() {
		t.Errorf("after it is collected: ended %t, lingers %t, %v", id.Ended(), id.InProcessTable(), err)
	}
}

func TestAReusedNumberIsAnotherProcess(t *testing.T) {
	self, err := Find(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	earlier, beforeReboot, unseen := self, self, self
	earlier.Started--
	beforeReboot.Boot = "another"
	unseen.Started, unseen.Namespace = 1, "another"
	if !earlier.Ended() || !beforeReboot.Ended() || unseen.Ended() {
		t.Errorf("ended: an earlier one %t, one before a reboot %t, one out of sight %t", earlier.Ended(), beforeReboot.Ended(), unseen.Ended())
	}
}
