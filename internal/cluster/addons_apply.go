package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/cluster/addon"
)

// withPodNetwork adds the change of the pod network's add-on to a step that waits for nodes. In a
// new cluster the two run side by side, since that step is what brings up the API.
func (w *work) withPodNetwork(step func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		at := slices.IndexFunc(w.addons, func(s addon.Step) bool { return s.Name() == string(w.File.Network.Plugin) })
		if at < 0 {
			return step(ctx)
		}
		network := []addon.Step{w.addons[at]}
		w.addons = slices.Delete(w.addons, at, at+1)
		run, err := w.beginAddons(ctx, network)
		if err != nil {
			return err
		}
		if w.kubernetes().APIError == nil && w.record.Pools[controlPlane].Good != "" {
			if err := w.endAddons(ctx, run, run.apply(ctx)); err != nil {
				return err
			}
			return step(ctx)
		}
		both, together := errgroup.WithContext(ctx)
		both.Go(func() error { return run.apply(together) })
		both.Go(func() error { return step(together) })
		return w.endAddons(ctx, run, both.Wait())
	}
}

func (w *work) applyAddons(ctx context.Context) error {
	if len(w.addons) == 0 {
		return nil
	}
	for _, step := range w.addons {
		if err := w.checkKernelModule(ctx, step); err != nil {
			return err
		}
	}
	run, err := w.beginAddons(ctx, w.addons)
	if err != nil {
		return err
	}
	return w.endAddons(ctx, run, run.apply(ctx))
}

// addonRun is some steps under way. It shares nothing with the work, which may go on beside it.
type addonRun struct {
	*Cluster
	steps  []addon.Step
	client *addon.Client
	clouds map[string]addon.Cloud
	// done has the steps that have succeeded.
	done sync.Map
}

// beginAddons notes their names first, so that a later run looks for them even if the file has none.
func (w *work) beginAddons(ctx context.Context, steps []addon.Step) (*addonRun, error) {
	err := w.editAddons(ctx, func(marks map[string]addon.Origin) {
		for _, step := range steps {
			marks[step.Name()] = step.PendingOrigin()
		}
	})
	if err != nil {
		return nil, err
	}
	key, err := w.makeAddonKey(ctx)
	if err != nil {
		return nil, err
	}
	run := &addonRun{Cluster: w.session.Cluster, steps: steps}
	if run.client, err = w.connectAddons(ctx, key); err != nil {
		return nil, err
	}
	run.clouds, err = w.addonClouds(ctx)
	return run, err
}

func (w *work) endAddons(ctx context.Context, run *addonRun, outcome error) error {
	return errors.Join(outcome, w.editAddons(ctx, func(marks map[string]addon.Origin) {
		for _, step := range run.steps {
			if _, done := run.done.Load(step.Name()); done && step.Addon == nil {
				delete(marks, step.Name())
			} else if done {
				marks[step.Name()] = step.Addon.Origin
			}
		}
	}))
}

func (s *session) editAddons(ctx context.Context, edit func(map[string]addon.Origin)) error {
	marks := map[string]addon.Origin{}
	maps.Copy(marks, s.record.Addons)
	edit(marks)
	return s.save(ctx, func(r *Record) { r.Addons = marks })
}

// apply removes one at a time, and then installs each as soon as those that it needs are ready.
func (r *addonRun) apply(ctx context.Context) error {
	if err := r.client.AwaitAPI(ctx, defaultRoll.JoinTimeout); err != nil {
		return err
	}
	finished, errs := map[string]chan struct{}{}, make([]error, len(r.steps))
	for _, step := range r.steps {
		if step.Addon != nil {
			finished[step.Name()] = make(chan struct{})
		} else if err := r.take(ctx, step); err != nil {
			return err
		}
	}
	var installs sync.WaitGroup
	for i, step := range r.steps {
		if step.Addon == nil {
			continue
		}
		installs.Go(func() {
			defer close(finished[step.Name()])
			for _, needed := range step.Addon.Needs {
				if finished[needed] == nil {
					continue
				}
				<-finished[needed]
				if _, done := r.done.Load(needed); !done {
					errs[i] = fmt.Errorf("add-on %s is left as it is, since it needs %s", step.Name(), needed)
					return
				}
			}
			errs[i] = r.take(ctx, step)
		})
	}
	installs.Wait()
	return errors.Join(errs...)
}

func (r *addonRun) take(ctx context.Context, step addon.Step) error {
	title := addon.Kind + " " + step.Name()
	report := func(what string, lasting bool) {
		if lasting {
			r.Progress.Note(title + ": " + what)
		} else {
			r.Progress.Step(title, what, false)
		}
	}
	err := r.step(title, string(step.Change().Action), func() error {
		if step.Addon == nil {
			return r.client.Remove(ctx, step.Release, report)
		}
		return r.client.Install(ctx, step.Addon, r.clouds[step.Name()], report)
	})
	if err != nil {
		r.Progress.Step(title, "failed", true)
		return err
	}
	r.done.Store(step.Name(), true)
	return nil
}
