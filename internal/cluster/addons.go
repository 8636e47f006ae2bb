package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/review"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

func (c connection) hasAddons(record state.Record) bool {
	return len(c.File.Addons)+len(record.Addons) > 0
}

// addonKey is the key for digests of secret values. It is empty if it cannot be read, or if there is
// none yet and create is not set.
func (c connection) addonKey(ctx context.Context, stored state.Stored, create bool) (string, error) {
	if !stored.Exists() {
		return "", nil
	}
	if stored.Record.HasKeys() {
		// The SSH key is never rotated, and a final backup has it.
		return stored.Keys.SSH, nil
	}
	name := store.KeysPrefix + "addons.json"
	if c.File.Attached() {
		// An attached cluster has no KMS key to put it under.
		name = store.ControlPrefix + "addons.json"
	}
	key, _, err := store.Read[string](ctx, c.Store, name)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, nodegroup.ErrDenied) {
		err = nil
	}
	if create && key == "" && err == nil {
		key = rand.Text()
		_, err = store.Write(ctx, c.Store, name, key, store.IfAbsent)
	}
	return key, err
}

func (c connection) connectAddons(ctx context.Context, stored state.Stored, key string) (*addon.Client, error) {
	config, err := c.plane.RESTConfig(stored)
	if err != nil {
		return nil, err
	}
	return addon.Connect(ctx, config, addon.Owner{ID: stored.Record.ID, Key: key})
}

func (c connection) observeAddons(ctx context.Context, stored state.Stored, key string) ([]addon.Release, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := c.connectAddons(ctx, stored, key)
	if err != nil {
		return nil, err
	}
	return client.Observe(ctx, func(name string) bool {
		_, inFile := c.File.Addons[name]
		return inFile
	})
}

func (p planner) planAddons(ctx context.Context) (plan report.Plan, steps []addon.Step, _ error) {
	o := p.options
	if !p.hasAddons(p.in.Record) || p.in.Restore != nil || o.Replace {
		return plan, nil, nil
	}
	// Presets follow the control plane's version, and so wait for an upgrade that is deferred.
	narrowed := o.SkipAddons || o.NoWait || len(o.Pools) > 0
	if narrowed || p.in.DefersUpgrade() {
		plan.Warn("add-ons are left as they are")
		return plan, nil, p.checkPodNetworkInstalled()
	}
	key, err := p.addonKey(ctx, p.in.Stored, false)
	if err != nil {
		return plan, nil, err
	}
	releases, live, err := p.installedAddons(ctx, key)
	if err != nil {
		return plan, nil, err
	}
	if !live && len(p.in.Record.Addons) > 0 {
		plan.Warn("add-ons cannot be read from the API, so they are compared with what drover last installed")
	}
	addons, err := p.loadAddons(key, releases)
	if err != nil {
		return plan, nil, err
	}
	steps, err = addon.Compare(addons, releases)
	if err != nil {
		return plan, nil, err
	}
	unreachable, err := p.fetchAddons(ctx, steps)
	plan.Warnings = append(plan.Warnings, unreachable...)
	if len(steps) > 0 && err == nil {
		plan.Merge(p.previewAddons(ctx, steps, key, live))
	}
	for _, release := range releases {
		if release.UnreadyReason != "" {
			plan.Warn("add-on %s: %s", release.Name, release.UnreadyReason)
		}
	}
	return plan, steps, err
}

// previewAddons lists the steps, with the objects that each would change.
func (p planner) previewAddons(ctx context.Context, steps []addon.Step, key string, live bool) report.Plan {
	if !live {
		return review.Addons(ctx, steps, nil, nil)
	}
	// Without these, a preview is only less exact.
	client, _ := p.connectAddons(ctx, p.in.Stored, key)
	clouds, _ := p.addonClouds(ctx, p.in.Record.ID)
	return review.Addons(ctx, steps, client, clouds)
}

func (p planner) checkPodNetworkInstalled() error {
	plugin := string(p.File.Network.Plugin)
	installed := p.in.Record.Addons[plugin].Source != "" || p.in.Record.Pools[state.ControlPlane].Good != ""
	if plugin != "" && !installed && !p.options.NoWait {
		return fmt.Errorf("no node can be Ready until the add-on %s is installed: run `drover up` without --skip-addons or --pool", plugin)
	}
	return nil
}

// installedAddons falls back on the record, and live is then false.
func (p planner) installedAddons(ctx context.Context, key string) (releases []addon.Release, live bool, _ error) {
	if p.in.Kubernetes.APIError == nil {
		releases, err := p.observeAddons(ctx, p.in.Stored, key)
		// Releases are Secrets, which someone who may only view a cluster cannot list.
		if !p.options.readOnly || !apierrors.IsForbidden(err) {
			return releases, true, err
		}
	}
	return addon.ReleasesOf(p.in.Record.Addons), false, nil
}

func (p planner) loadAddons(key string, releases []addon.Release) ([]*addon.Addon, error) {
	owner := addon.Owner{ID: p.in.Record.ID, Key: key}
	options := addon.LoadOptions{Owner: owner, Kubernetes: p.in.Versions.Kubernetes, Installed: addon.Origins(releases)}
	addons, err := addon.Load(p.File, options)
	if err != nil || key != "" || !slices.ContainsFunc(addons, (*addon.Addon).HasSecrets) {
		return addons, err
	}
	owner.Key, err = localAddonKey(p.cluster.Home)
	for _, a := range addons {
		a.SetOwner(owner)
	}
	return addons, err
}

// localAddonKey replaces a cluster's key that is missing or unreadable, so that a plan which is
// saved and applied on this machine still notices a changed secret.
func localAddonKey(home string) (string, error) {
	path := filepath.Join(home, "plan.key")
	stored, err := os.ReadFile(path)
	if len(stored) > 0 || err != nil && !errors.Is(err, os.ErrNotExist) {
		return string(stored), err
	}
	if err := os.MkdirAll(home, 0o700); err != nil {
		return "", err
	}
	key := rand.Text()
	return key, os.WriteFile(path, []byte(key), 0o600)
}

// fetchAddons finds a wrong name or version before anything is changed.
func (p planner) fetchAddons(ctx context.Context, steps []addon.Step) (warnings []string, _ error) {
	errs := remote.Map(remote.Parallel, steps, func(step addon.Step) error {
		if step.Addon == nil {
			return nil
		}
		return p.cluster.downloads.Fetch(ctx, step.Addon)
	})
	for i, err := range errs {
		switch {
		case !errors.Is(err, addon.ErrUnreachable):
		case p.options.readOnly:
			warnings = append(warnings, err.Error())
			errs[i] = nil
		default:
			errs[i] = fmt.Errorf("%w; --skip-addons applies everything else", err)
		}
	}
	return warnings, errors.Join(errs...)
}

// AddonStatus is one add-on of the file or the cluster.
type AddonStatus struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	// Source is the chart or the manifest that is installed.
	Source  string `json:"source,omitempty"`
	Version string `json:"version,omitempty"`
	Ready   bool   `json:"ready"`
	Problem string `json:"trouble,omitempty"`
}

func (c connection) addonStatuses(ctx context.Context, stored state.Stored) (statuses []AddonStatus, _ error) {
	key, err := c.addonKey(ctx, stored, false)
	if err != nil {
		return nil, err
	}
	releases, err := c.observeAddons(ctx, stored, key)
	if err != nil {
		return nil, err
	}
	absent := maps.Clone(c.File.Addons)
	for _, r := range releases {
		if !r.Unmanaged {
			problem := cmp.Or(r.UnreadyReason, r.ReinstallReason)
			statuses = append(statuses, AddonStatus{r.Name, r.Origin.Namespace, r.Origin.Source, r.Origin.Version, problem == "", problem})
			delete(absent, r.Name)
		}
	}
	for name := range absent {
		statuses = append(statuses, AddonStatus{Name: name, Problem: "it is not installed"})
	}
	slices.SortFunc(statuses, func(a, b AddonStatus) int { return strings.Compare(a.Name, b.Name) })
	return statuses, nil
}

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
	clouds, err := a.addonClouds(ctx, a.run.Record.ID)
	return &addonBatch{steps: steps, client: client, clouds: clouds, progress: a.Progress}, err
}

// endAddons records the steps that succeeded, whatever the outcome of the others.
func (a applier) endAddons(ctx context.Context, batch *addonBatch, outcome error) error {
	origins := maps.Clone(a.run.Record.Addons)
	var applied []string
	for _, step := range batch.steps {
		if _, done := batch.done.Load(step.Name()); !done {
			continue
		}
		applied = append(applied, step.Name())
		delete(origins, step.Name())
		if step.Addon != nil {
			origins[step.Name()] = step.Addon.Origin
		}
	}
	report.Ignore(a.Progress, review.RecordAddons(ctx, a.Store, a.File, applied))
	return errors.Join(outcome, a.run.Save(ctx, func(r *state.Record) { r.Addons = origins }))
}

func (c connection) addonClouds(ctx context.Context, clusterID string) (map[string]addon.Cloud, error) {
	accounts := c.File.PresetAccounts()
	if c.Infra.Outputs == nil || len(accounts) == 0 {
		return nil, nil
	}
	outputs, err := c.Infra.Outputs(ctx)
	clouds := map[string]addon.Cloud{}
	for name, account := range accounts {
		cloud := addon.Cloud{ID: clusterID}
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
