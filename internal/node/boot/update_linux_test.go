package boot

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// fakeSystemctl runs no agent. One whose file says "crash" has no process, and one that says "good" boots.
const fakeSystemctl = `#!/bin/sh
agent=$ROOT/opt/drover/bin/drover
case $1 in
is-active) ! grep -q crash "$agent" ;;
show) if grep -q crash "$agent"; then echo 0; else echo 7; fi ;;
restart) ! grep -q good "$agent" || echo "drover booted" >>"$ROOT/var/log/drover.log" ;;
esac`

type updatedMachine struct {
	*testing.T
	root string
}

func newUpdatedMachine(t *testing.T, agent string) updatedMachine {
	m := updatedMachine{t, t.TempDir()}
	for path, text := range map[string]string{AgentPath: agent, LogPath: DoneLine + "\n", "/bin/systemctl": fakeSystemctl, "/bin/journalctl": "#!/bin/sh\necho panic: oops"} {
		if err := os.MkdirAll(filepath.Dir(m.root+path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(m.root+path, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func (m updatedMachine) run(args ...string) (status int, output string) {
	command := exec.Command(args[0], args[1:]...)
	command.Env = append(os.Environ(), "ROOT="+m.root, "PATH="+m.root+"/bin:"+os.Getenv("PATH"))
	out, _ := command.CombinedOutput()
	return command.ProcessState.ExitCode(), string(out)
}

// update offers the machine one program, and asks for another or the same.
func (m updatedMachine) update(offered, wanted string, wantStatus int, wantAgent string) string {
	m.Helper()
	update := AgentUpdate{
		Checksum: checksum([]byte(wanted)), Fetch: []string{"printf", offered}, Trial: true, Watch: time.Second, BootTimeout: time.Second,
	}
	status, output := m.run(update.commandIn(m.root)...)
	if status != wantStatus || m.read(AgentPath) != wantAgent {
		m.Fatalf("the status is %d and the agent %q: %s", status, m.read(AgentPath), output)
	}
	return output
}

func (m updatedMachine) read(path string) string {
	text, _ := os.ReadFile(m.root + path)
	return string(text)
}

func TestUpdateStatusDistinguishesAgentFaultsFromMachineFaults(t *testing.T) {
	m := newUpdatedMachine(t, "# good 1")
	m.update("damaged", "# good 2", AgentNotFetched, "# good 1")
	m.update("# hangs", "# hangs", AgentStuck, "# hangs")
	if output := m.update("# crash", "# crash", AgentStopped, "# crash"); !strings.Contains(output, "panic: oops") {
		t.Errorf("the cause is missing from %q", output)
	}
	m.update("", "# crash", AgentStopped, "# crash")
	m.update("", "# good 1", 0, "# good 1")
	if m.read(TrialDropInPath) != "" {
		t.Error("the previous agent is on trial")
	}

	m = newUpdatedMachine(t, "# crash 1")
	m.update("# crash 2", "# crash 2", 1, "# crash 2")
	m.update("# good", "# good", 0, "# good")
}

func TestAMachineRollsBackAnAgentThatKeepsStopping(t *testing.T) {
	m := newUpdatedMachine(t, "# good")
	m.update("# crash", "# crash", AgentStopped, "# crash")
	_, afterStop, _ := strings.Cut(m.read(TrialDropInPath), "ExecStopPost=-")
	for _, want := range []string{"# crash", "# crash", "# crash", "# good", "# good"} {
		if _, output := m.run(strings.Fields(afterStop)...); m.read(AgentPath) != want {
			t.Fatalf("the agent is %q, want %q: %s", m.read(AgentPath), want, output)
		}
	}
	if m.read(RejectedAgentPath) != checksum([]byte("# crash"))+"\n" || m.read(TrialDropInPath) != "" {
		t.Error("the machine would try that agent again")
	}
}
