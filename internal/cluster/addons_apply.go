package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

func (a applier) isPodNetwork(step addon.Step) bool {
	return step.Name() == string(a.File.Network.Plugin)
}

// convergeWithPodNetwork changes the pod network's add-on, without which no node is Ready, and converges
// the pools. In a new cluster the two run side by side, since the pools are what brings up the API.
func (a applier) convergeWithPodNetwork(ctx context.Context) error {
	i := slices.IndexFunc(a.plan.addons, a.isPodNetwork)
	if i < 0 {
		return a.convergeAll(ctx)
	}
	batch, err := a.beginAddons(ctx, a.plan.addons[i:i+1])
	if err != nil {
		return err
	}
	if a.run.Monitor.State().APIError == nil && a.run.Record.Pools[state.ControlPlane].Good != "" {
		if err := a.endAddons(ctx, batch, batch.apply(ctx)); err != nil {
			return err
		}
		return a.convergeAll(ctx)
	}
	both, bothCtx := errgroup.WithContext(ctx)
	both.Go(func() error { return batch.apply(bothCtx) })
	both.Go(func() error { return a.convergeAll(bothCtx) })
	return a.endAddons(ctx, batch, both.Wait())
}

func (a applier) applyAddons(ctx context.Context) error {
	steps := slices.DeleteFunc(slices.Clone(a.plan.addons), a.isPodNetwork)
	if len(steps) == 0 {
		return nil
	}
	workers := remote.Running(a.run.Inventory, slices.Collect(maps.Keys(a.File.Pools))...)
	for _, step := range steps {
		if err := a.checkKernelModule(ctx, step.Addon, workers); err != nil {
			return err
		}
	}
	batch, err := a.beginAddons(ctx, steps)
	if err != nil {
		return err
	}
	return a.endAddons(ctx, batch, batch.apply(ctx))
}

// checkKernelModule names the workers that lack a module which an add-on needs.
func (c connection) checkKernelModule(ctx context.Context, wanted *addon.Addon, workers []nodegroup.Machine) error {
	if wanted == nil || wanted.KernelModule() == "" {
		return nil
	}
	return errors.Join(remote.Map(remote.Parallel, workers, func(machine nodegroup.Machine) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		var stderr strings.Builder
		if err := c.Infra.Exec(ctx, machine.ID, provider.Command{Args: []string{"modprobe", wanted.KernelModule()}, Stderr: &stderr}); err != nil {
			return fmt.Errorf("add-on %s: %s cannot load the kernel module %s, which on Ubuntu may be in linux-modules-extra: %w: %s",
				wanted.Name, machine.Node, wanted.KernelModule(), err, strings.TrimSpace(stderr.String()))
		}
		return nil
	})...)
}

// addonBatch is some steps in progress. It shares nothing with the applier, which may run beside it.
type addonBatch struct {
	steps    []addon.Step
	client   *addon.Client
	clouds   map[string]addon.Cloud
	progress report.Progress
	// done has the names of the steps that have succeeded.
	done sync.Map
}

// beginAddons records their names first, so that a later run looks for them even if the file has none.
func (a applier) beginAddons(ctx context.Context, steps []addon.Step) (*addonBatch, error) {
	origins := map[string]addon.Origin{}
	maps.Copy(origins, a.run.Record.Addons)
	for _, step := range steps {
		origins[step.Name()] = step.PendingOrigin()
	}
	if err := a.run.Save(ctx, func(r *state.Record) { r.Addons = origins }); err != nil {
		return nil, err
	}
	key, err := a.addonKey(ctx, a.run.Stored, true)
	if err != nil {
		return nil, err
	}
	client, err := a.connectAddons(ctx, a.run.Stored, key)
	if err != nil {
		return nil, err
	}
	clouds, err := a.addonClouds(ctx)
	return &addonBatch{steps: steps, client: client, clouds: clouds, progress: a.Progress}, err
}

// endAddons records the steps that succeeded, whatever the outcome of the others.
func (a applier) endAddons(ctx context.Context, batch *addonBatch, outcome error) error {
	origins := maps.Clone(a.run.Record.Addons)
	for _, step := range batch.steps {
		if _, done := batch.done.Load(step.Name()); done && step.Addon == nil {
			delete(origins, step.Name())
		} else if done {
			origins[step.Name()] = step.Addon.Origin
		}
	}
	return errors.Join(outcome, a.run.Save(ctx, func(r *state.Record) { r.Addons = origins }))
}

func (a applier) addonClouds(ctx context.Context) (map[string]addon.Cloud, error) {
	accounts := a.File.PresetAccounts()
	if a.Infra.Outputs == nil || len(accounts) == 0 {
		return nil, nil
	}
	outputs, err := a.Infra.Outputs(ctx)
	clouds := map[string]addon.Cloud{}
	for name, account := range accounts {
		cloud := addon.Cloud{ID: a.run.Record.ID}
		if i := slices.IndexFunc(outputs.Roles, func(role provider.NamedID) bool { return role.Name == account }); i >= 0 {
			cloud.Role = outputs.Roles[i].ID
		}
		clouds[name] = cloud
	}
	return clouds, err
}

// apply removes one at a time, and then installs each as soon as those that it needs are ready.
func (b *addonBatch) apply(ctx context.Context) error {
	if err := b.client.AwaitAPI(ctx, state.DefaultRoll.JoinTimeout); err != nil {
		return err
	}
	finished := map[string]chan struct{}{}
	var installs []addon.Step
	for _, step := range b.steps {
		if step.Addon != nil {
			finished[step.Name()] = make(chan struct{})
			installs = append(installs, step)
		} else if err := b.applyStep(ctx, step); err != nil {
			return err
		}
	}
	return errors.Join(remote.Map(len(installs), installs, func(step addon.Step) error {
		defer close(finished[step.Name()])
		for _, needed := range step.Addon.Needs {
			if finished[needed] == nil {
				continue
			}
			<-finished[needed]
			if _, done := b.done.Load(needed); !done {
				return fmt.Errorf("add-on %s is left as it is, since it needs %s", step.Name(), needed)
			}
		}
		return b.applyStep(ctx, step)
	})...)
}

func (b *addonBatch) applyStep(ctx context.Context, step addon.Step) error {
	title := addon.Kind + " " + step.Name()
	show := func(text string, lasting bool) {
		if lasting {
			b.progress.Note(title + ": " + text)
		} else {
			b.progress.Step(title, text, false)
		}
	}
	err := report.Step(b.progress, title, string(step.Change().Action), func() error {
		if step.Addon == nil {
			return b.client.Remove(ctx, step.Release, show)
		}
		return b.client.Install(ctx, step.Addon, b.clouds[step.Name()], show)
	})
	if err != nil {
		b.progress.Step(title, "failed", true)
		return err
	}
	b.done.Store(step.Name(), true)
	return nil
}
