package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

// agentCloud is a cloud that knows which agent each machine runs.
type agentCloud struct {
	*cloud
	// runs has the checksum of each agent that has been replaced, by machine.
	runs map[string]string
	// fails gives the exit status of an update.
	fails func(id, checksum string, streamed bool) int
}

type agentExec struct {
	provider.Cluster
	cloud *agentCloud
}

func (c *agentCloud) Open(id provider.Identity) provider.Cluster {
	infra := c.cloud.Open(id)
	infra.Exec = agentExec{infra, c}.Exec
	return infra
}

var updateChecksum = regexp.MustCompile(`(?m)^checksum='(\w+)'$`)

func (s agentExec) Exec(ctx context.Context, id string, command provider.Command) error {
	match := updateChecksum.FindStringSubmatch(command.Args[2])
	if match == nil || id == s.cloud.unreachable {
		return s.Cluster.Exec(ctx, id, command)
	}
	return s.cloud.write("agent "+id, func() error {
		status := s.cloud.fails(id, match[1], command.Stdin != nil)
		if status != boot.AgentNotFetched {
			s.cloud.runs[id] = match[1]
		}
		if status == 0 {
			return nil
		}
		_, err := io.WriteString(command.Stderr, "panic: oops")
		return errors.Join(err, &provider.ExitError{Status: status})
	})
}

// agentRig is a control plane and three workers, and a new build of drover.
type agentRig struct {
	rig
	agents   *agentCloud
	old, new string
}

const threeWorkers = "pools: {web: {size: 3}}"

func newAgentRig(t *testing.T) agentRig {
	r := agentRig{rig: created(t, threeWorkers)}
	r.agents = &agentCloud{r.cloud, map[string]string{}, func(string, string, bool) int { return 0 }}
	r.old = r.stored().Agent.SHA256
	r.new = r.build("the second build")
	return r
}

func (r agentRig) build(text string) (checksum string) {
	path := filepath.Join(r.home, "drover")
	r.must(os.WriteFile(path, []byte(text), 0o600))
	file, err := boot.DescribeFile(path, "drover", bundle.Program)
	r.must(err)
	return file.SHA256
}

func (r agentRig) update(with rig) error {
	c := with.cluster(threeWorkers)
	c.Provider = r.agents
	return c.Up(with.ctx, Options{}, approveAll)
}

func (r agentRig) stored() boot.Software {
	settings, _, err := store.Read[boot.Settings](r.ctx, r.cloud.dir, store.SettingsKey)
	r.must(err)
	return settings.Software["amd64"]
}

// expect checks the agent of the settings and of every machine that answers.
func (r agentRig) expect(checksum string) {
	r.Helper()
	if software := r.stored(); software.Agent.SHA256 != checksum || software.NextAgent.SHA256 != "" {
		r.Errorf("the settings have %+v", software)
	}
	for _, m := range r.cloud.machines {
		runs, replaced := r.agents.runs[m.ID]
		if !replaced {
			runs = r.old
		}
		if runs != checksum && m.ID != r.cloud.unreachable {
			r.Errorf("%s runs the wrong agent after %q", m.ID, r.cloud.writes)
		}
	}
}

func (r agentRig) updated() []string {
	return slices.DeleteFunc(slices.Clone(r.cloud.writes), func(what string) bool { return !strings.HasPrefix(what, "agent ") })
}

func TestAgentUpdateDoesWorkersFirstAndSkipsUnreachableMachines(t *testing.T) {
	t.Parallel()
	r := newAgentRig(t)
	r.cloud.unreachable = r.cloud.members("web")[0].ID
	r.agents.fails = func(_, _ string, streamed bool) int {
		if r.stored().Agent.SHA256 != r.old {
			t.Error("released agents would update themselves before their turn")
		}
		if !streamed {
			return boot.AgentNotFetched
		}
		return 0
	}
	r.must(r.update(r.rig))
	r.expect(r.new)
	if got := fmt.Sprint(slices.Compact(r.updated())); got != "[agent web-3 agent web-4 agent control-plane-1]" {
		t.Errorf("got %s", got)
	}
	r.plans(threeWorkers, Options{})
}

func TestFailedAgentIsRolledBackOnEveryMachine(t *testing.T) {
	t.Parallel()
	for where, updates := range map[string]int{"web": 2, state.ControlPlane: 8} {
		r := newAgentRig(t)
		r.agents.fails = func(id, checksum string, _ bool) int {
			if checksum == r.new && strings.HasPrefix(id, where) {
				return boot.AgentStopped
			}
			return 0
		}
		err := r.update(r.rig)
		if got := fmt.Sprint(err); !strings.Contains(got, "failed on "+where) || !strings.Contains(got, "panic: oops") || len(r.updated()) != updates {
			t.Errorf("got %v after %q", err, r.updated())
		}
		r.expect(r.old)
		fixed := r.build("the third build")
		r.must(r.update(r.rig))
		r.expect(fixed)
	}
}

func TestHangingAgentFailsOnlyIfThePreviousAgentBoots(t *testing.T) {
	t.Parallel()
	for _, bothHang := range []bool{false, true} {
		r := newAgentRig(t)
		attempts := 0
		r.agents.fails = func(id, checksum string, _ bool) int {
			if !strings.HasPrefix(id, state.ControlPlane) {
				return 0
			}
			attempts++
			// The third attempt does not wait for the boot.
			if attempts < 3 && (bothHang || checksum == r.new) {
				return boot.AgentStuck
			}
			return 0
		}
		if err := r.update(r.rig); (err == nil) != bothHang {
			t.Errorf("got %v", err)
		}
		if bothHang {
			r.expect(r.new)
		} else {
			r.expect(r.old)
		}
	}
}

func TestAKilledUpdateOfAgentsIsFinishedByEitherDrover(t *testing.T) {
	t.Parallel()
	for _, build := range []string{"the first build", "the second build"} {
		t.Run(build, func(t *testing.T) {
			atEveryWrite(t, func(t *testing.T, writes int) bool {
				r := newAgentRig(t)
				killed := r.killed(writes, r.update)
				want := r.build(build)
				r.must(r.update(r.rig))
				r.expect(want)
				r.plans(threeWorkers, Options{})
				return killed
			})
		})
	}
}
