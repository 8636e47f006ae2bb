//go:build e2e && linux

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/testenv"
)

// rebuild makes later commands those of another build of drover, whose program ends with a word.
func (s *shared) rebuild(t *testing.T, word string) bundle.File {
	program, err := os.ReadFile(s.Binary)
	testenv.Must(t, err)
	s.Binary = filepath.Join(s.Dir, "drover-"+word)
	testenv.Must(t, os.WriteFile(s.Binary, append(program, word...), 0o755))
	file, err := boot.DescribeFile(s.Binary, "drover", bundle.Program)
	testenv.Must(t, err)
	return file
}

// agents has the process id and the last bytes of the program of each node's agent.
func (s *shared) agents(t *testing.T) map[string]string {
	agents := map[string]string{}
	for _, m := range s.Status(t).Machines {
		agents[m.Node] = s.Try("ssh", m.Node, "--", `pid=$(systemctl show --value -p MainPID drover); echo $pid; tail -c 5 /proc/$pid/exe`).Stdout
	}
	return agents
}

// crashIfBroken makes a program that ends with "crash" fail as it starts.
const crashIfBroken = `mkdir -p /run/systemd/system/drover.service.d
cat >/run/systemd/system/drover.service.d/crash.conf <<'END'
[Service]
ExecStart=
ExecStart=/bin/sh -c 'tail -c 5 /opt/drover/bin/drover | grep -q crash || exec /opt/drover/bin/drover agent; echo panic: no such luck >&2; exit 2'
END
systemctl daemon-reload`

func (s *shared) crashingAgent(t *testing.T) {
	before, good := s.agents(t), s.Binary
	for node := range before {
		s.On(t, node, crashIfBroken)
	}
	crashing := s.rebuild(t, "crash")
	result := s.Fails(t, "up --yes", "failed on web-", "panic: no such luck", "every machine runs the previous agent")
	s.Binary = good
	s.expectPlan(t)
	for node, agent := range s.agents(t) {
		canary := strings.Contains(result.Stderr, "failed on "+node)
		if restarted := agent != before[node]; restarted != canary || strings.HasPrefix(agent, "0") {
			t.Errorf("the agent on %s was %q, and is %q", node, before[node], agent)
		}
	}
	if !*long {
		return
	}

	// This is how a machine that `up` could not reach learns of an agent. The next step updates them all.
	settings, _, err := store.Read[boot.Settings](t.Context(), s.Store(), store.SettingsKey)
	testenv.Must(t, err)
	software := settings.Software[settings.Arch]
	software.Agent = crashing
	settings.Software[settings.Arch] = software
	_, err = store.Write(t.Context(), s.Store(), store.SettingsKey, settings, store.Always)
	testenv.Must(t, err)
	for node := range before {
		testenv.Eventually(t, node+" to go back by itself", func() error {
			log := s.On(t, node, "sed -n '/the previous one is back/,$p' "+boot.LogPath)
			return testenv.Expect(strings.Contains(log, boot.DoneLine), "got %q", log)
		})
	}
}

func (s *shared) newAgent(t *testing.T) {
	s.rebuild(t, "newer")
	s.expectPlan(t, "update cluster life", "update supervisor life", "update pool control-plane", "update pool web")
	nodes := s.Nodes(t, "web")
	s.On(t, nodes[1], "systemctl stop drover")
	s.Up(t)
	if now := s.Nodes(t, "web"); !slices.Equal(now, nodes) {
		t.Errorf("machines %v became %v", nodes, now)
	}
	for node, agent := range s.agents(t) {
		if !strings.HasSuffix(agent, "newer") {
			t.Errorf("%s runs %q", node, agent)
		}
	}
	s.checkApp(t)
}
