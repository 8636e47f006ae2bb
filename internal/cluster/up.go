package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

// Approval shows a plan to the operator, and returns an error unless it may go ahead.
type Approval func(*report.Plan) error

// Up makes the cluster match the file, and waits until it is healthy. Cut off at any instant and
// run again, it finishes.
func (c *Cluster) Up(ctx context.Context, options Options, approve Approval) (err error) {
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	if err := store.CheckUnlocked(ctx, c.Provider.Store()); err != nil {
		return err
	}
	proposed, err := c.propose(ctx, options, approve)
	if err != nil {
		return err
	}
	if len(proposed.Changes) == 0 && proposed.idle {
		return proposed.unmet()
	}

	command := "up"
	if options.Replace || options.Cancel {
		command = "roll"
	} else if options.restore != nil {
		command = "restore"
	}
	ctx, release, err := store.Lock(ctx, c.Provider.Store(), command)
	if err != nil {
		return err
	}
	defer release()
	defer func() { err = store.ExplainLeaseLoss(ctx, err) }()
	// The question may have stood for a long time, and with no lock held.
	w, err := c.plan(ctx, options, &proposed.Plan)
	if err != nil {
		return err
	}
	if err := errors.Join(checkWithin(w.Plan, &proposed.Plan), w.checkNotBehind(), w.checkHarmless()); err != nil {
		return err
	}
	if err := w.apply(ctx); err != nil {
		return err
	}
	return w.unmet()
}

func (c *Cluster) propose(ctx context.Context, options Options, approve Approval) (*work, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, err := c.plan(ctx, options, options.Saved)
	if err != nil {
		return nil, err
	}
	if (options.Replace || options.Cancel) && !w.exists() {
		return nil, fmt.Errorf("cluster %s %w; `drover up` creates it", c.File.Name, ErrNoCluster)
	}
	if err := w.checkNotBehind(); err != nil {
		return nil, err
	}
	if options.Saved != nil {
		if err := checkWithin(w.Plan, options.Saved); err != nil {
			return nil, err
		}
	}
	if err := w.checkHarmless(); err != nil {
		return nil, err
	}
	if err := c.checkConfirmed(&w.Plan, options.Confirm); err != nil {
		return nil, err
	}
	return w, approve(&w.Plan)
}

func (w *work) apply(ctx context.Context) error {
	w.converging = true
	for _, step := range []func(context.Context) error{
		w.publishSoftware,
		w.updateAgents,
		w.writeRecords,
		w.writeTraits,
		w.applyResources,
		w.locate,
		w.awaitEtcdQuota,
		w.awaitTemplates(w.unborn()),
		w.markForReplacement,
		w.rebuildControlPlane,
		w.rollControlPlane,
		w.updateSystem,
		w.withPodNetwork(w.convergeAll),
		w.takeOver,
		w.spreadDNS,
		w.finish,
		w.applyAddons,
		w.checkHealth,
	} {
		if err := step(ctx); err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		}
	}
	return nil
}

func (w *work) applyResources(ctx context.Context) error {
	plan, err := w.site.Resources(w.needs()).Plan(ctx)
	if err != nil {
		return err
	}
	return plan.Apply(ctx, w.reportChange)
}

func (w *work) needs() provider.InfraInputs {
	var pools, held []string
	former := map[string][]string{}
	for _, p := range w.pools {
		if !p.deleted {
			pools, former[p.name] = append(pools, p.name), p.traits.RemovedKeys
		}
		if w.holdsTraits(p) {
			held = append(held, p.name)
		}
	}
	return provider.InfraInputs{
		Agent: w.agents[w.record.Arch].File, Bundle: w.manifests[w.record.Arch], Keys: w.record.Keys,
		TagKeys: w.tagKeys(w.record.TagKeys), BastionImage: w.catalogue.bastion.Template.Image, Pools: pools, Kubernetes: w.planeVersion(), IgnoreAdvice: w.options.IgnoreAdvice, RemovedTraits: former,
		TraitsHeld: held,
	}
}

// tagKeys lists the file's tags, and some others.
func (w *work) tagKeys(others []string) []string {
	keys := slices.AppendSeq(slices.Clone(others), maps.Keys(w.File.Tags))
	for _, pool := range w.File.Pools {
		keys = slices.AppendSeq(keys, maps.Keys(pool.Tags))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// locate records the addresses that a cloud has given the cluster, before any machine needs them.
func (w *work) locate(ctx context.Context) error {
	if w.site.Locator == nil {
		return nil
	}
	placement, err := w.site.Locator.Locate(ctx)
	if placement.Arch = w.record.Arch; err != nil || len(differences(w.record.Placement, placement)) == 0 {
		return err
	}
	settings := w.settings
	settings.Placement = placement
	if err := w.writeSettings(ctx, settings); err != nil {
		return err
	}
	watched := w.view != nil
	if err := w.save(ctx, func(r *Record) { r.Placement = placement }); err != nil || !watched {
		return err
	}
	return w.watch(ctx)
}

func (c *Cluster) reportChange(change resource.Change, done bool) {
	c.Progress.Step(change.Kind+" "+change.Name, string(change.Action), done)
}

// unmet says why the cluster still differs from the file although all that was planned is done.
func (w *work) unmet() error {
	var errs []error
	if w.options.NoRoll || w.options.NoWait || w.restore != nil {
		return nil
	}
	for _, failed := range w.Failed {
		errs = append(errs, failed)
	}
	if len(w.Pending) > 0 {
		errs = append(errs, errPaused)
	}
	return errors.Join(errs...)
}

var errPaused = fmt.Errorf("%w, with machines still to be replaced or removed: `drover resume` goes on", runner.ErrPaused)
