package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
)

func (s *session) hasAddons() bool { return len(s.File.Addons)+len(s.record.Addons) > 0 }

func (s *session) connectAddons(ctx context.Context, key string) (*addon.Client, error) {
	config, err := s.adminConfig()
	if err != nil {
		return nil, err
	}
	return addon.Connect(ctx, config, addon.Owner{ID: s.record.ID, Key: key})
}

func (s *session) observeAddons(ctx context.Context, key string) ([]addon.Release, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := s.connectAddons(ctx, key)
	if err != nil {
		return nil, err
	}
	return client.Observe(ctx, func(name string) bool { _, has := s.File.Addons[name]; return has })
}

// leavesAddons is true of a run that is about something else. Presets follow the control plane's
// version, and so wait for an upgrade that is being held back.
func (w *work) leavesAddons() bool {
	o := w.options
	return o.SkipAddons || o.NoWait || o.Replace || len(o.Pools) > 0 || w.restore != nil || w.scope.Scope != roll.Everything && w.upgrading()
}

func (w *work) planAddons(ctx context.Context) error {
	if !w.hasAddons() {
		return nil
	}
	if w.leavesAddons() {
		return w.planWithoutAddons()
	}
	key, err := w.addonKey(ctx)
	if err != nil {
		return err
	}
	releases, err := w.installedAddons(ctx, key)
	if err != nil {
		return err
	}
	setting := addon.LoadOptions{Owner: addon.Owner{ID: w.record.ID, Key: key}, Kubernetes: w.versions.Kubernetes, Installed: addon.Origins(releases)}
	addons, err := addon.Load(w.File, setting)
	if err != nil {
		return err
	}
	if key == "" && slices.ContainsFunc(addons, (*addon.Addon).HasSecrets) {
		if setting.Owner.Key, err = w.ownKey(); err != nil {
			return err
		}
		for _, a := range addons {
			a.SetOwner(setting.Owner)
		}
	}
	if w.addons, err = addon.Compare(addons, releases); err != nil {
		return err
	}
	if err := w.fetchAddons(ctx); err != nil {
		return err
	}
	for _, step := range w.addons {
		w.Changes = append(w.Changes, step.Change())
	}
	for _, release := range releases {
		if release.UnreadyReason != "" {
			w.Warnings = append(w.Warnings, "add-on "+release.Name+": "+release.UnreadyReason)
		}
	}
	return nil
}

func (w *work) installedAddons(ctx context.Context, key string) ([]addon.Release, error) {
	if w.kubernetes().APIError == nil {
		releases, err := w.observeAddons(ctx, key)
		// Someone who may only view a cluster cannot list its Secrets, which releases are.
		if !w.options.looking || !apierrors.IsForbidden(err) {
			return releases, err
		}
	}
	if len(w.record.Addons) > 0 {
		w.Warnings = append(w.Warnings, "the API cannot be asked, so add-ons are compared with what drover last installed")
	}
	return addon.ReleasesOf(w.record.Addons), nil
}

func (w *work) planWithoutAddons() error {
	plugin := string(w.File.Network.Plugin)
	switch {
	case w.restore != nil, w.options.Replace:
	case plugin != "" && w.record.Addons[plugin].Source == "" && w.record.Pools[controlPlane].Good == "" && !w.options.NoWait:
		return fmt.Errorf("no node can be Ready until the add-on %s is installed: run `drover up` without --skip-addons or --pool", plugin)
	default:
		w.Warnings = append(w.Warnings, "add-ons are left as they are")
	}
	return nil
}

// fetchAddons finds a wrong name or version before anything is touched.
func (w *work) fetchAddons(ctx context.Context) error {
	errs := make([]error, len(w.addons))
	var fetches errgroup.Group
	fetches.SetLimit(parallel)
	for i, step := range w.addons {
		if step.Addon != nil {
			fetches.Go(func() error { errs[i] = w.downloads.Fetch(ctx, step.Addon); return nil })
		}
	}
	_ = fetches.Wait() // each has its own error
	for i, err := range errs {
		switch {
		case !errors.Is(err, addon.ErrUnreachable):
		case w.options.looking:
			w.Warnings, errs[i] = append(w.Warnings, err.Error()), nil
		default:
			errs[i] = fmt.Errorf("%w; --skip-addons does the rest without it", err)
		}
	}
	return errors.Join(errs...)
}

// approvesAddon takes an update for a creation, which an interrupted run may have begun.
func approvesAddon(p *report.Plan, change resource.Change) bool {
	return change.Kind == addon.Kind && slices.ContainsFunc(p.Changes, func(saved resource.Change) bool {
		return saved.Kind == change.Kind && saved.Name == change.Name && addon.Approves(saved.Goal, change.Goal)
	})
}

func (s *session) addonClouds(ctx context.Context) (map[string]addon.Cloud, error) {
	clouds, accounts := map[string]addon.Cloud{}, s.File.PresetAccounts()
	if s.site.Outputs == nil || len(accounts) == 0 {
		return clouds, nil
	}
	outputs, err := s.site.Outputs(ctx)
	for name, account := range accounts {
		found := addon.Cloud{ID: s.record.ID}
		if at := slices.IndexFunc(outputs.Roles, func(role provider.NamedID) bool { return role.Name == account }); at >= 0 {
			found.Role = outputs.Roles[at].ID
		}
		clouds[name] = found
	}
	return clouds, err
}

// checkKernelModule names the workers that lack a module which an add-on needs.
func (w *work) checkKernelModule(ctx context.Context, step addon.Step) error {
	if step.Addon == nil || step.Addon.KernelModule() == "" {
		return nil
	}
	module := step.Addon.KernelModule()
	workers := liveMachines(w.fleet, slices.Collect(maps.Keys(w.File.Pools))...)
	errs := make([]error, len(workers))
	var checks errgroup.Group
	checks.SetLimit(parallel)
	for i, machine := range workers {
		checks.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			var said strings.Builder
			if err := w.site.Exec(ctx, machine.ID, provider.Command{Args: []string{"modprobe", module}, Stderr: &said}); err != nil {
				errs[i] = fmt.Errorf("add-on %s: %s cannot load the kernel module %s, which on Ubuntu may be in linux-modules-extra: %w: %s",
					step.Name(), machine.Node, module, err, strings.TrimSpace(said.String()))
			}
			return nil
		})
	}
	_ = checks.Wait() // each has its own error
	return errors.Join(errs...)
}
