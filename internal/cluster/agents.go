package cluster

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

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

const (
	// canaryAgentWatch includes the agent's first reading of the store, by which it would update again.
	canaryAgentWatch = 12 * time.Second
	agentWatch       = 2 * time.Second
	agentBootTimeout = 2 * time.Minute
	// agentUpdateTimeout includes the download. A machine that is not Ready gets less, since it may hang.
	agentUpdateTimeout        = 10 * time.Minute
	unreadyAgentUpdateTimeout = time.Minute
	parallelAgentUpdates      = 64
)

// updateAgents moves every machine that it can reach to this drover's agent: a canary, the other
// workers, and then etcd and the control plane one at a time. If the new agent fails on any, all
// go back. It must come before any other step that stores the settings.
//
// Agents of every release follow Software.Agent by themselves, so that changes last. Until then
// the plan shows the update, and a run that was killed is simply repeated.
func (w *work) updateAgents(ctx context.Context) error {
	if !w.exists() || w.isHosted() || !w.agentsDiffer() {
		return nil
	}
	u := &agentUpdate{work: w, from: map[string]agentFile{}, to: map[string]agentFile{}, tried: map[string]nodegroup.Machine{}}
	for arch, agent := range w.agents {
		// No machine has an architecture that the settings lack.
		if software, known := w.settings.Software[arch]; known {
			u.from[arch], u.to[arch] = agentFile{File: software.Agent}, agent
		}
	}
	return w.step("agents", "update", func() error { return u.run(ctx) })
}

// agentUpdate is one run of updateAgents.
type agentUpdate struct {
	*work
	// from and to are by architecture.
	from, to map[string]agentFile

	mu sync.Mutex
	// tried has, by id, the machines that may have been changed.
	tried map[string]nodegroup.Machine
}

// agentFailure is a verdict on the new agent, and not on the machine.
type agentFailure struct{ error }

func (u *agentUpdate) run(ctx context.Context) error {
	if err := u.storeAgents(ctx, u.settings.AgentVersion, u.from, u.to); err != nil {
		return err
	}
	// The second pass is for machines that were launched during the first.
	for range 2 {
		err := u.updateUntried(ctx)
		if _, failed := errors.AsType[agentFailure](err); failed {
			return errors.Join(err, u.goBack(ctx))
		}
		if err != nil {
			return err
		}
	}
	// Another drover may have other manifests.
	if err := u.save(ctx, func(r *Record) { r.SystemStale = true }); err != nil {
		return err
	}
	return u.storeAgents(ctx, component.DroverVersion(), u.to, nil)
}

func (u *agentUpdate) storeAgents(ctx context.Context, release string, current, next map[string]agentFile) error {
	settings := u.settings
	settings.AgentVersion, settings.Software = release, maps.Clone(settings.Software)
	for arch, software := range settings.Software {
		software.Agent, software.NextAgent = cmp.Or(current[arch].File, software.Agent), next[arch].File
		settings.Software[arch] = software
	}
	if _, err := store.Write(ctx, u.store, store.SettingsKey, settings, store.Always); err != nil {
		return err
	}
	u.settings = settings
	return nil
}

func (u *agentUpdate) updateUntried(ctx context.Context) error {
	fleet, err := u.site.Nodes.List(ctx)
	if err != nil {
		return err
	}
	machines := slices.DeleteFunc(liveMachines(fleet), func(m nodegroup.Machine) bool {
		_, tried := u.tried[m.ID]
		return tried
	})
	nodes := u.kubernetes().Nodes
	ready := func(m nodegroup.Machine) bool { return nodes[m.Node].Ready }
	var workers, control, unready []nodegroup.Machine
	for _, machine := range machines {
		switch {
		case machine.Group == controlPlane || machine.Group == etcdPool:
			control = append(control, machine)
		case ready(machine):
			workers = append(workers, machine)
		default:
			unready = append(unready, machine)
		}
	}

	// Each architecture has its own program, and so its own canary.
	proven := map[string]bool{}
	alone := func(machine nodegroup.Machine) error {
		watch := agentWatch
		if !proven[u.archOf(machine)] {
			watch = canaryAgentWatch
		}
		updated, err := u.update(ctx, machine, ready(machine), watch)
		if updated {
			proven[u.archOf(machine)] = true
		}
		return err
	}
	var rest []nodegroup.Machine
	unreadyCanaries := 0
	for _, machine := range slices.Concat(workers, unready) {
		// Few of those, since each may take until its timeout.
		if proven[u.archOf(machine)] || unreadyCanaries == 2 {
			rest = append(rest, machine)
			continue
		}
		if !ready(machine) {
			unreadyCanaries++
		}
		if err := alone(machine); err != nil {
			return err
		}
	}
	updates, updating := errgroup.WithContext(ctx)
	updates.SetLimit(parallelAgentUpdates)
	for _, machine := range rest {
		updates.Go(func() error {
			// Those under way finish, so that going back does not race with them.
			if updating.Err() != nil {
				return nil //nolint:nilerr // the group has the error
			}
			_, err := u.update(ctx, machine, ready(machine), agentWatch)
			return err
		})
	}
	if err := updates.Wait(); err != nil {
		return err
	}
	for _, machine := range control {
		if err := alone(machine); err != nil {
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
	agent, update := u.to[u.archOf(machine)], boot.AgentUpdate{Trial: booted, Watch: watch}
	status, err := u.install(ctx, machine, agent, ready, update)
	if status == boot.AgentStuck && !u.previousAgentBoots(ctx, machine) {
		status, err = u.install(ctx, machine, agent, false, update)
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

// previousAgentBoots tells an agent that hangs from one that waits for something broken, such as etcd.
func (u *agentUpdate) previousAgentBoots(ctx context.Context, machine nodegroup.Machine) bool {
	_, err := u.install(ctx, machine, u.from[u.archOf(machine)], true, boot.AgentUpdate{Watch: agentWatch})
	return err == nil
}

// goBack always returns an error, which says where the machines stand.
func (u *agentUpdate) goBack(ctx context.Context) error {
	nodes := u.kubernetes().Nodes
	var installs errgroup.Group
	installs.SetLimit(parallelAgentUpdates)
	var errs []error
	for _, machine := range u.tried {
		installs.Go(func() error {
			_, err := u.install(ctx, machine, u.from[u.archOf(machine)], nodes[machine.Node].Ready, boot.AgentUpdate{Watch: agentWatch})
			if err != nil {
				u.mu.Lock()
				defer u.mu.Unlock()
				errs = append(errs, fmt.Errorf("going back to the previous agent on %s: %w", machine.Node, err))
			}
			return nil
		})
	}
	_ = installs.Wait() // each has its own error
	errs = append(errs, u.storeAgents(ctx, u.settings.AgentVersion, u.from, nil))
	return cmp.Or(errors.Join(errs...), fmt.Errorf("every machine runs the previous agent, of drover %s", u.settings.AgentVersion))
}

// install returns the exit status of an update that ran and failed.
func (u *agentUpdate) install(ctx context.Context, machine nodegroup.Machine, agent agentFile, ready bool, update boot.AgentUpdate) (status int, err error) {
	timeout := unreadyAgentUpdateTimeout
	if ready {
		timeout = agentUpdateTimeout
	}
	if ready && machine.Boot.Failure == "" {
		update.BootTimeout = agentBootTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	update.Checksum, update.Fetch = agent.SHA256, boot.FetchCommand(u.site.BootAccess().Fetch, agent.SHA256)
	status, err = u.runUpdate(ctx, machine, update, nil)
	if status != boot.AgentNotFetched {
		return status, err
	}
	// On metal only an agent can read the store, and this one is too old or does not run.
	program, err := u.openAgent(ctx, agent.File, agent.path)
	if err != nil {
		return 0, err
	}
	defer program.Close()
	update.Fetch = []string{"cat"}
	return u.runUpdate(ctx, machine, update, program)
}

func (u *agentUpdate) runUpdate(ctx context.Context, machine nodegroup.Machine, update boot.AgentUpdate, input io.Reader) (status int, err error) {
	var stderr strings.Builder
	err = u.site.Exec(ctx, machine.ID, provider.Command{Args: update.Command(), Stdin: input, Stdout: io.Discard, Stderr: &stderr})
	exit, ran := errors.AsType[*provider.ExitError](err)
	if !ran {
		return 0, err
	}
	return exit.Status, errors.New(cmp.Or(strings.TrimSpace(boot.LastLines(stderr.String())), err.Error()))
}

func (u *agentUpdate) openAgent(ctx context.Context, file bundle.File, path string) (io.ReadCloser, error) {
	if path != "" {
		return os.Open(path)
	}
	return u.store.Open(ctx, store.BlobKey(file.SHA256))
}

func (u *agentUpdate) archOf(machine nodegroup.Machine) string {
	return cmp.Or(u.record.Pools[machine.Group].Revisions[machine.Revision].Arch, u.record.Arch)
}
