package software

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

const (
	// canaryAgentWatch includes the agent's first read of the store, after which it might update again.
	canaryAgentWatch = 12 * time.Second
	agentWatch       = 2 * time.Second
	agentBootTimeout = 2 * time.Minute
	// agentUpdateTimeout includes the download. A machine that is not Ready gets less, since it may hang.
	agentUpdateTimeout        = 10 * time.Minute
	unreadyAgentUpdateTimeout = time.Minute
	parallelAgentUpdates      = 64
	// maxUnreadyCanaries is low, since each may take until its timeout.
	maxUnreadyCanaries = 2
)

// UpdateAgents moves every machine that it can reach to this drover's agent: a canary, the other
// workers, and then etcd and the control plane one at a time. If the new agent fails on any, all
// are rolled back. It must come before any other step that stores the settings.
//
// Agents of every release follow Software.Agent by themselves, so that changes last. Until then
// the plan shows the update, and a run that was killed is simply repeated.
func (r Repository) UpdateAgents(
	ctx context.Context, infra provider.Cluster, writer *state.Writer, monitor health.Monitor, agents map[string]state.AgentFile,
) error {
	u := &agentUpdate{
		Repository: r, infra: infra, writer: writer, monitor: monitor,
		from: map[string]state.AgentFile{}, to: map[string]state.AgentFile{}, tried: map[string]nodegroup.Machine{},
	}
	for arch, agent := range agents {
		// No machine has an architecture that the settings lack.
		if software, known := writer.Settings.Software[arch]; known {
			u.from[arch], u.to[arch] = state.AgentFile{File: software.Agent}, agent
		}
	}
	return report.Step(r.Progress, "agents", "update", func() error { return u.run(ctx) })
}

type agentUpdate struct {
	Repository
	infra   provider.Cluster
	writer  *state.Writer
	monitor health.Monitor
	// from and to are by architecture.
	from, to map[string]state.AgentFile

	mu sync.Mutex
	// tried has, by id, the machines that may have been changed.
	tried map[string]nodegroup.Machine
}

// agentFailure is a failure of the new agent, and not of the machine.
type agentFailure struct{ error }

func (u *agentUpdate) run(ctx context.Context) error {
	if err := u.saveAgents(ctx, u.writer.Settings.AgentVersion, u.from, u.to); err != nil {
		return err
	}
	// The second pass is for machines that were launched during the first.
	for range 2 {
		err := u.updateUntried(ctx)
		if _, failed := errors.AsType[agentFailure](err); failed {
			return errors.Join(err, u.rollBack(ctx))
		}
		if err != nil {
			return err
		}
	}
	// Another drover may have other manifests.
	if err := u.writer.Save(ctx, func(r *state.Record) { r.SystemStale = true }); err != nil {
		return err
	}
	return u.saveAgents(ctx, component.DroverVersion(), u.to, nil)
}

func (u *agentUpdate) saveAgents(ctx context.Context, release string, current, next map[string]state.AgentFile) error {
	settings := u.writer.Settings
	settings.AgentVersion = release
	settings.Software = maps.Clone(settings.Software)
	for arch, software := range settings.Software {
		software.Agent = cmp.Or(current[arch].File, software.Agent)
		software.NextAgent = next[arch].File
		settings.Software[arch] = software
	}
	return u.writer.SaveSettings(ctx, settings)
}

func (u *agentUpdate) updateUntried(ctx context.Context) error {
	inventory, err := u.infra.Nodes.List(ctx)
	if err != nil {
		return err
	}
	nodes := u.monitor.State().Nodes
	var workers, control, unready []nodegroup.Machine
	for _, machine := range remote.Running(inventory) {
		switch _, tried := u.tried[machine.ID]; {
		case tried:
		case state.IsControl(machine):
			control = append(control, machine)
		case nodes[machine.Node].Ready:
			workers = append(workers, machine)
		default:
			unready = append(unready, machine)
		}
	}

	// Each architecture has its own binary, and so its own canary.
	canaryPassed := map[string]bool{}
	updateAlone := func(machine nodegroup.Machine) error {
		watch := agentWatch
		if !canaryPassed[u.archOf(machine)] {
			watch = canaryAgentWatch
		}
		updated, err := u.update(ctx, machine, nodes[machine.Node].Ready, watch)
		if updated {
			canaryPassed[u.archOf(machine)] = true
		}
		return err
	}
	var rest []nodegroup.Machine
	unreadyCanaries := 0
	for _, machine := range slices.Concat(workers, unready) {
		if canaryPassed[u.archOf(machine)] || unreadyCanaries == maxUnreadyCanaries {
			rest = append(rest, machine)
			continue
		}
		if !nodes[machine.Node].Ready {
			unreadyCanaries++
		}
		if err := updateAlone(machine); err != nil {
			return err
		}
	}
	updates, updating := errgroup.WithContext(ctx)
	updates.SetLimit(parallelAgentUpdates)
	for _, machine := range rest {
		updates.Go(func() (err error) {
			// Updates in progress finish, so that the rollback does not race with them.
			if updating.Err() == nil {
				_, err = u.update(ctx, machine, nodes[machine.Node].Ready, agentWatch)
			}
			return err
		})
	}
	if err := updates.Wait(); err != nil {
		return err
	}
	for _, machine := range control {
		if err := updateAlone(machine); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// update fails only for a fault of the new agent. A machine that is unreachable or broken is
// skipped, since this run may be what replaces it.
func (u *agentUpdate) update(ctx context.Context, machine nodegroup.Machine, ready bool, watch time.Duration) (updated bool, err error) {
	u.mu.Lock()
	u.tried[machine.ID] = machine
	u.mu.Unlock()
	booted := machine.Boot.Done || ready && machine.Boot.Failure == ""
	update := boot.AgentUpdate{Trial: booted, Watch: watch}
	status, err := u.install(ctx, machine, u.to, ready, update)
	// If the previous agent hangs too, the boot is waiting for something else that is broken, such as etcd.
	if status == boot.AgentStuck && u.installPrevious(ctx, machine, true) != nil {
		status, err = u.install(ctx, machine, u.to, false, update)
	}
	if err == nil {
		return true, nil
	}
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	if booted && (status == boot.AgentStopped || status == boot.AgentStuck) {
		return false, agentFailure{fmt.Errorf("the agent of drover %s failed on %s: %w", component.DroverVersion(), machine.Node, err)}
	}
	u.Progress.Note(fmt.Sprintf("The agent on %s was not updated, and will update itself when it can: %v", machine.Node, err))
	return false, nil
}

func (u *agentUpdate) installPrevious(ctx context.Context, machine nodegroup.Machine, ready bool) error {
	if _, err := u.install(ctx, machine, u.from, ready, boot.AgentUpdate{Watch: agentWatch}); err != nil {
		return fmt.Errorf("going back to the previous agent on %s: %w", machine.Node, err)
	}
	return nil
}

// rollBack always returns an error, which says what the machines run.
func (u *agentUpdate) rollBack(ctx context.Context) error {
	nodes := u.monitor.State().Nodes
	errs := remote.Map(parallelAgentUpdates, slices.Collect(maps.Values(u.tried)), func(machine nodegroup.Machine) error {
		return u.installPrevious(ctx, machine, nodes[machine.Node].Ready)
	})
	release := u.writer.Settings.AgentVersion
	errs = append(errs, u.saveAgents(ctx, release, u.from, nil))
	return cmp.Or(errors.Join(errs...), fmt.Errorf("every machine runs the previous agent, of drover %s", release))
}

// install returns the exit status of an update that ran and failed.
func (u *agentUpdate) install(
	ctx context.Context, machine nodegroup.Machine, agents map[string]state.AgentFile, ready bool, update boot.AgentUpdate,
) (status int, err error) {
	timeout := unreadyAgentUpdateTimeout
	if ready {
		timeout = agentUpdateTimeout
	}
	if ready && machine.Boot.Failure == "" {
		update.BootTimeout = agentBootTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	agent := agents[u.archOf(machine)]
	update.Checksum = agent.SHA256
	update.Fetch = boot.FetchCommand(u.infra.BootAccess().Fetch, agent.SHA256)
	status, err = u.exec(ctx, machine, update, nil)
	if status != boot.AgentNotFetched {
		return status, err
	}
	// With some providers only an agent can read the store, and this one is too old or does not run.
	binary, err := u.openAgent(ctx, agent)
	if err != nil {
		return 0, err
	}
	defer binary.Close()
	update.Fetch = []string{"cat"}
	return u.exec(ctx, machine, update, binary)
}

func (u *agentUpdate) exec(ctx context.Context, machine nodegroup.Machine, update boot.AgentUpdate, stdin io.Reader) (int, error) {
	var stderr strings.Builder
	err := u.infra.Exec(ctx, machine.ID, provider.Command{Args: update.Command(), Stdin: stdin, Stdout: io.Discard, Stderr: &stderr})
	exit, ran := errors.AsType[*provider.ExitError](err)
	if !ran {
		return 0, err
	}
	return exit.Status, errors.New(cmp.Or(strings.TrimSpace(boot.LastLines(stderr.String())), err.Error()))
}

func (u *agentUpdate) openAgent(ctx context.Context, agent state.AgentFile) (io.ReadCloser, error) {
	if agent.Path != "" {
		return os.Open(agent.Path)
	}
	return u.Store.Open(ctx, store.BlobKey(agent.SHA256))
}

func (u *agentUpdate) archOf(machine nodegroup.Machine) string {
	return cmp.Or(u.writer.Record.Pools[machine.Group].Revisions[machine.Revision].Arch, u.writer.Record.Arch)
}
