package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/unmanaged"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/store"
)

// Options narrow or widen `plan`, `up` and `roll`.
type Options struct {
	// Pools leaves all others as they are.
	Pools []string
	// NoRoll replaces no machine, and NoWait also removes none and waits for none.
	NoRoll, NoWait bool
	SkipAddons     bool
	// Retry tries a failed change again.
	Retry bool
	// Allow and Force are as in roll.Options.
	Allow []forecast.Harm
	Force bool
	// IgnoreAdvice is as in target.Needs.
	IgnoreAdvice bool
	// Confirm must be the cluster's name to delete a protected cluster or pool.
	Confirm string
	// Replace asks for new machines in the one pool of Pools: for Node alone, if that is set.
	Replace bool
	Node    string
	// Cancel withdraws what Replace asked for.
	Cancel bool
	// Saved refuses any change that is not in it.
	Saved *report.Plan

	restore *restoration
	// looking is set if the plan will not be applied, and so can do without the keys.
	looking bool
	// exporting is set if the machines will be left as they are.
	exporting bool
}

// work is a plan, and what applying it needs.
type work struct {
	*session
	report.Plan
	options  Options
	scope    roll.Options
	versions component.Versions
	// agents are this drover, and manifests the store's, each by architecture.
	agents    map[string]agentFile
	manifests map[string]bundle.Manifest
	settings  boot.Settings
	lineage   etcd.Bootstrap
	fleet     nodegroup.Inventory
	pools     []pool
	// replace are the machines to replace although their revision is right.
	replace []nodegroup.Machine
	// cancelled are the machines that need not be replaced after all.
	cancelled []nodegroup.Machine
	// forced is the whole pool that `drover roll` asked for.
	forced  []string
	paused  *store.Holder
	restore *restoration
	// bundles has the checksum of each manifest in the store.
	bundles   map[flavour]string
	takeovers []*unmanaged.Takeover
	addons    []addon.Step
	// converging is set from when a plan is applied until its pools are done.
	converging bool
	// idle is set if the cluster is healthy and the roll engine has nothing to do.
	idle bool
}

// Plan works out what Up would do. It changes nothing and takes no lock.
func (c *Cluster) Plan(ctx context.Context, options Options) (*report.Plan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options.looking = true
	w, err := c.plan(ctx, options, options.Saved)
	if err != nil {
		return nil, err
	}
	return &w.Plan, nil
}

// resolve reads the cluster, and settles what the file asks of it.
func (c *Cluster) resolve(ctx context.Context, options Options, earlier *report.Plan) (*work, error) {
	id := strings.ToLower(rand.Text()[:12])
	s, err := c.open(ctx)
	if strays, found := errors.AsType[strayError](err); found {
		id, err = c.adoptable(ctx, strays, options.exporting)
	}
	if err != nil && !errors.Is(err, ErrNoCluster) && (!options.looking || !errors.Is(err, errKeysDenied)) {
		return nil, err
	}
	w := &work{
		session: s, options: options, restore: options.restore, bundles: s.record.bundles(), manifests: map[string]bundle.Manifest{},
		Plan: report.Plan{Cluster: c.File.Name, ID: s.record.ID, Changes: []resource.Change{}, Workloads: []report.Workload{}},
	}
	if w.exists() {
		err = w.observe(ctx)
	} else {
		err = w.imagine(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	if err := w.consultCatalogue(ctx); err != nil {
		return nil, err
	}
	if err := w.readPools(func(want component.Versions) (component.Versions, error) { return c.Source.Resolve(ctx, want) }); err != nil {
		return nil, err
	}
	if err := errors.Join(w.findAgents(), w.choosePools()); err != nil {
		return nil, err
	}
	w.chooseScope(earlier)
	w.stageTraits()
	return w, w.checkPossible()
}

// plan watches the cluster until ctx ends. Where it has a choice, it agrees with earlier.
func (c *Cluster) plan(ctx context.Context, options Options, earlier *report.Plan) (*work, error) {
	w, err := c.resolve(ctx, options, earlier)
	if err != nil {
		return nil, err
	}
	collectHealth := w.askHealth(ctx)
	w.planCluster()
	infrastructure, err := w.site.Resources(w.needs()).Plan(ctx)
	if err != nil {
		return nil, err
	}
	w.Changes, w.Warnings = append(w.Changes, infrastructure.Changes()...), append(w.Warnings, infrastructure.Notes...)
	w.planUpgrade(ctx)
	err = errors.Join(w.planExternal(ctx), w.planRestore(), w.planEtcdQuota(ctx), w.findTakeovers(ctx), w.planPools())
	w.planTakeovers()
	if err := errors.Join(err, w.planAddons(ctx)); err != nil {
		return w, err
	}
	collectHealth()
	return w, nil
}

// observe reads everything at once, since each answer from a cloud takes its time.
func (w *work) observe(ctx context.Context) error {
	if w.record.Deleting {
		return fmt.Errorf("cluster %s is half destroyed: run `drover down` to finish, and then create it anew", w.File.Name)
	}
	if err := w.record.checkWritable(); err != nil {
		return err
	}
	var reads errgroup.Group
	reads.Go(func() (err error) {
		w.settings, _, err = store.Read[boot.Settings](ctx, w.store, store.SettingsKey)
		return err
	})
	reads.Go(func() (err error) { w.lineage, _, err = etcd.ReadBootstrap(ctx, w.store); return err })
	reads.Go(func() (err error) { w.paused, err = store.PausedBy(ctx, w.store); return err })
	if !w.isHosted() {
		reads.Go(func() (err error) {
			w.manifests[w.record.Arch], err = boot.ReadManifest(ctx, w.store, w.record.Bundles[w.record.Arch])
			return err
		})
	}
	reads.Go(func() (err error) { w.fleet, err = w.site.Nodes.List(ctx); return err })
	if w.blind == nil {
		reads.Go(func() error { return w.watch(ctx) })
	}
	return reads.Wait()
}

// imagine makes up the record of a cluster that does not exist yet.
func (w *work) imagine(ctx context.Context, id string) error {
	placement, err := w.Provider.Place(ctx)
	if err != nil {
		return err
	}
	w.record = Record{
		Format: Format, Name: w.File.Name, Target: w.File.Target(), Pods: w.File.Network.Pods, Services: w.File.Network.Services,
		Identity: provider.Identity{ID: id, Placement: placement}, Pools: map[string]PoolRecord{},
		DedicatedEtcd: w.File.Etcd != nil, NetworkPlugin: w.File.Network.Plugin,
	}
	w.site = w.Provider.Open(w.record.Identity)
	if obstacle := w.Provider.Check(ctx); obstacle != nil {
		w.Warnings = append(w.Warnings, obstacle.Error())
	}
	if w.isHosted() {
		// A cluster that is being attached to has nodes already.
		return w.watch(ctx)
	}
	if w.site.Validate != nil {
		// A cloud limits the size of user data, and these are part of it.
		return w.makeKeys()
	}
	return nil
}

func (w *work) choosePools() error {
	for _, name := range w.options.Pools {
		if !slices.ContainsFunc(w.pools, func(p pool) bool { return p.name == name }) {
			return fmt.Errorf("cluster %s has no pool %q; `drover status` lists them", w.File.Name, name)
		}
	}
	if len(w.options.Pools) > 0 {
		w.pools = slices.DeleteFunc(w.pools, func(p pool) bool { return p.role == nodegroup.Worker && !slices.Contains(w.options.Pools, p.name) })
	}
	return nil
}

func (w *work) chooseScope(earlier *report.Plan) {
	w.scope = roll.Options{NoWait: w.options.NoWait, Allow: w.options.Allow, Force: w.options.Force, Cancel: w.options.Cancel, Planned: map[string]bool{}}
	switch {
	case w.options.NoWait, w.paused != nil, w.restore != nil:
		w.scope.Scope = roll.Grow
	case w.options.NoRoll:
		w.scope.Scope = roll.Resize
	}
	if w.paused != nil {
		w.Warnings = append(w.Warnings, fmt.Sprintf("paused by %s: no machine is removed or replaced until `drover resume`", w.paused))
	}
	if earlier != nil {
		for _, change := range earlier.Changes {
			if change.Kind == report.MachineKind && change.Action == resource.Delete {
				w.scope.Planned[change.Name] = true
			}
		}
	}
}

// planCluster covers the record and the settings that agents follow.
func (w *work) planCluster() {
	change := resource.Change{Action: resource.Update, Kind: report.ClusterKind, Name: w.File.Name}
	change.Goal = resource.Digest(struct {
		component.Versions
		Network string
	}{w.versions, fmt.Sprint(w.File.Network, w.File.Backup)})
	if !w.exists() {
		change.Action, change.Reason = resource.Create, "Kubernetes "+w.versions.Kubernetes
		if w.File.Attached() {
			change.Reason = "pools of " + change.Reason + ", attached to " + w.record.Hosting.Name
		} else if !w.isHosted() {
			change.Reason += ", with its own keys"
		}
		w.Changes = append(w.Changes, change)
		return
	}
	reasons := differences(w.record.Versions, w.versions)
	if len(reasons) == 0 && w.record.Overrides != w.File.Versions {
		reasons = append(reasons, "versions: record which are pinned by the file")
	}
	if w.agentsDiffer() && w.isHosted() {
		reasons = append(reasons, "store this drover, "+component.DroverVersion()+", for new machines")
	} else if w.agentsDiffer() {
		reasons = append(reasons, "agents update in place to this drover, "+component.DroverVersion())
	}
	if w.site.Locator != nil && w.site.Locator.PlacementChanged() {
		reasons = append(reasons, "record the API's address")
	}
	if w.settings.Backup != w.File.Backup {
		reasons = append(reasons, fmt.Sprintf("backup: every %s, keeping %d", w.File.Backup.Every, w.File.Backup.Keep))
	}
	held := w.scope.Scope != roll.Everything && w.upgrading()
	if !held && w.systemSettings().System() != w.settings.System() || w.record.SystemStale && !w.options.NoWait {
		reasons = append(reasons, "system workloads")
	}
	if len(reasons) > 0 {
		change.Reason = strings.Join(reasons, "; ")
		w.Changes = append(w.Changes, change)
	}
}

// checkWithin is Plan.Within, which also knows which changes to add-ons are equivalent.
func checkWithin(plan report.Plan, approved *report.Plan) error {
	plan.Changes = slices.DeleteFunc(slices.Clone(plan.Changes), func(change resource.Change) bool { return approvesAddon(approved, change) })
	return plan.Within(approved)
}
