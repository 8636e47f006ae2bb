package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/gate"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/op"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/roll/timebox"
	"github.com/drover-project/drover/internal/store"
)

// runEngine runs the roll engine until the pools are as wanted, or as far as box allows. box may be nil.
func (c connection) runEngine(
	ctx context.Context, run *controlplane.Run, pools []state.Pool, options roll.Options, box *timebox.Box,
) error {
	hooks := &hooks{
		connection: c, stored: run.Stored, monitor: run.Monitor, pools: pools,
		changed: make(chan struct{}, 1), results: map[op.Hook]op.HookResult{},
	}
	defer hooks.stop()
	gates := gate.NewPoller(c.gateChecker(run.Stored).Check)
	defer gates.Stop()
	onControlPlane := func(command boot.Command[boot.NoResult]) func(context.Context, nodegroup.Machine) error {
		return func(ctx context.Context, machine nodegroup.Machine) error {
			_, err := remote.RunOnControlPlane(ctx, c.Infra, command, machine.Node)
			return err
		}
	}
	history := &poolStore{connection: c, run: run, pools: pools, semaphore: make(chan struct{}, 1)}
	states := storedState{c.Store, rollStateKey}
	if run.Planned.Restore != nil {
		// An earlier run's deadlines, such as the one for the API, were for the machines that a restore replaces.
		report.Ignore(c.Progress, states.Save(ctx, nil))
	}
	engine := runner.Runner{
		Driver: c.Infra.Nodes, Kubernetes: run.Monitor.View, Pools: history.Pools, Options: options,
		Store: history, States: states, Paused: c.isPaused, Hooks: hooks, Gates: gates,
		Clock:    runner.RealClock{Driver: c.Infra.Nodes, Cluster: run.Monitor.View.Changed(), Hooks: hooks.changed, Gates: gates.Changed()},
		Parallel: remote.Parallel, LastLines: boot.LastLines, Report: c.Progress.Roll,
		CheckQuorum: onControlPlane(boot.CheckQuorum), RemoveEtcdMember: onControlPlane(boot.RemoveEtcdMember),
	}
	if box != nil {
		engine.Decide, engine.Reason = box.Decide, "it is due for maintenance"
	}
	err := engine.Run(ctx)
	if errors.Is(err, runner.ErrPaused) {
		err = errPaused
	}
	if release := c.Infra.Nodes.Release; release != nil && ctx.Err() == nil {
		if failed := release(ctx); failed != nil {
			return errors.Join(err, fmt.Errorf("restoring the groups' settings: %w", failed))
		}
	}
	return err
}

func (c connection) gateChecker(stored state.Stored) *gate.Checker {
	return gate.NewChecker(func() (*rest.Config, error) { return c.plane.RESTConfig(stored) })
}

// poolNamed finds a pool that the engine was given.
func poolNamed(pools []state.Pool, name string) state.Pool {
	return pools[slices.IndexFunc(pools, func(p state.Pool) bool { return p.Name == name })]
}

// poolStore keeps the roll engine's history in the record. It implements runner.PoolStore.
type poolStore struct {
	connection
	pools []state.Pool
	// semaphore guards run and goals. It is a channel because it is held during a write, and
	// testing/synctest cannot advance time past a blocked mutex.
	semaphore chan struct{}
	run       *controlplane.Run
	// goals is cached, because working out the changes is slower than a decision.
	goals []roll.Pool
}

func (s *poolStore) lock() (unlock func()) {
	s.semaphore <- struct{}{}
	return func() { <-s.semaphore }
}

func (s *poolStore) Pools() []roll.Pool {
	defer s.lock()()
	if s.goals == nil {
		for _, pool := range s.pools {
			s.goals = append(s.goals, s.run.Record.Goal(pool))
		}
	}
	return s.goals
}

func (s *poolStore) save(ctx context.Context, edit func(*state.Record)) error {
	defer s.lock()()
	s.goals = nil
	return s.run.Save(ctx, edit)
}

func (s *poolStore) SaveHistory(ctx context.Context, histories map[string]nodegroup.History) error {
	return s.save(ctx, func(r *state.Record) {
		histories := maps.Clone(histories)
		for name, history := range histories {
			// The file's failed change is still the same one, for as long as the pool's good revision is.
			had := r.Pools[name].History
			if poolNamed(s.pools, name).Maintained && history.Failed == "" && history.Good == had.Good {
				histories[name] = history.WithFailureOf(had)
			}
		}
		r.SetHistories(histories)
	})
}

func (s *poolStore) SetAwaited(ctx context.Context, name string, workloads kubestate.Baselines) error {
	return s.save(ctx, func(r *state.Record) { r.EditPool(name, func(p *state.PoolRecord) { p.Awaited = workloads }) })
}

func (s *poolStore) UseRevision(ctx context.Context, name, revision string) error {
	inventory, err := s.Infra.Nodes.List(ctx)
	if err != nil {
		return err
	}
	unlock := s.lock()
	in := s.run.Current()
	unlock()
	group, _ := inventory.Group(name)
	in.Inventory = inventory
	pool := withRoomForKept(in.Observed, poolNamed(s.pools, name), revision)
	config, err := s.plane.Group(in, pool, revision, group.Desired)
	if err != nil {
		return err
	}
	return s.Infra.Groups.PutGroup(ctx, config)
}

// The keys of the roll engine's saved state, which exist only while a run is unfinished.
const (
	rollStateKey     = "roll.json"
	takeoverStateKey = "roll-replaces.json"
)

// storedState is one key of the store. It implements runner.StateStore.
type storedState struct {
	backend store.Backend
	key     string
}

func (s storedState) Load(ctx context.Context) ([]byte, error) {
	data, _, err := s.backend.Get(ctx, s.key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return data, err
}

func (s storedState) Save(ctx context.Context, data []byte) error {
	if data == nil {
		return s.backend.Delete(ctx, s.key, store.Always)
	}
	_, err := s.backend.Put(ctx, s.key, data, store.Always)
	return err
}

// hooks runs the file's commands on the operator's machine. It implements runner.Hooks.
type hooks struct {
	connection
	stored  state.Stored
	monitor health.Monitor
	pools   []state.Pool
	changed chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	results map[op.Hook]op.HookResult
	cancels []context.CancelFunc
}

func (h *hooks) Results() map[op.Hook]op.HookResult {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.results)
}

func (h *hooks) Start(ctx context.Context, hook op.Hook) {
	settings := poolNamed(h.pools, hook.Pool).Roll
	command, timeout := settings.BeforeDrain, settings.DrainTimeout
	if hook.Kind != op.BeforeDrain {
		command, timeout = settings.HealthGate, settings.JoinTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.results[hook] = op.HookResult{}
	h.cancels = append(h.cancels, cancel)
	h.running.Go(func() {
		err := h.run(ctx, hook, command, timeout)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.results[hook] = op.HookResult{Finished: true, Err: err}
		select {
		case h.changed <- struct{}{}:
		default:
		}
	})
}

func (h *hooks) run(ctx context.Context, hook op.Hook, command []string, timeout time.Duration) error {
	if hook.Kind == op.NetworkProbe || hook.Kind == op.PodProbe {
		return h.monitor.ProbeNewMachine(ctx, hook.Machine)
	}
	var server string
	if h.usesTunnel(ctx, h.stored.Record) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close()
		go h.forwardToAPI(ctx, listener)
		server = "https://" + listener.Addr().String()
	}
	config, err := h.plane.Kubeconfig(h.stored, timeout+time.Minute, server)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "drover-hook-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := clientcmd.WriteToFile(config, kubeconfig); err != nil {
		return err
	}

	run := exec.CommandContext(ctx, command[0], command[1:]...)
	run.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig,
		"DROVER_CLUSTER="+h.File.Name, "DROVER_POOL="+hook.Pool, "DROVER_NODE="+hook.Node, "DROVER_MACHINE="+hook.Machine)
	// A background process that it started may hold its output open.
	run.WaitDelay = time.Second
	out, err := run.CombinedOutput()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("it did not finish within %s", timeout)
	}
	if tail := strings.TrimSpace(string(out[max(0, len(out)-500):])); tail != "" {
		return fmt.Errorf("%w: %s", err, tail)
	}
	return err
}

// stop ends the hooks that are still running.
func (h *hooks) stop() {
	h.mu.Lock()
	for _, cancel := range h.cancels {
		cancel()
	}
	h.mu.Unlock()
	h.running.Wait()
}
