package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/copies"
	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/maintenance"
	"github.com/drover-project/drover/internal/cluster/preflight"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/review"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/cluster/unmanaged"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/spec"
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
	// IgnoreAdvice is as in provider.InfraInputs, and also turns the refusals of provider.Preflight into warnings.
	IgnoreAdvice bool
	// Confirm must be the cluster's name to delete a protected cluster or pool.
	Confirm string
	// Replace asks for new machines in Pools, or with All in every pool, the control plane and etcd. If Node is set,
	// Pools has its one pool, and only that node is replaced.
	Replace, All bool
	Node         string
	// Cancel undoes what Replace asked for.
	Cancel bool
	// Saved refuses any change that is not in it.
	Saved *report.Plan

	restore *state.Restore
	// readOnly is set if the plan will not be applied, and so needs no keys.
	readOnly bool
	// plansResources is set if the provider's resources will be planned, so that this can start early.
	plansResources bool
	// exporting is set if the machines will be left as they are.
	exporting bool
	// goal and oldestAllowed are set for maintenance.
	goal          *maintenance.Goal
	oldestAllowed time.Time
}

func (o Options) chooses(pool string) bool { return o.All || slices.Contains(o.Pools, pool) }

func (o Options) request(paused bool) state.Request {
	request := state.Request{NoWait: o.NoWait, Retry: o.Retry, OnlyPools: o.Pools, Restore: o.restore}
	switch {
	case o.NoWait, paused, o.restore != nil:
		request.Scope = roll.Grow
	case o.NoRoll:
		request.Scope = roll.Resize
	}
	return request
}

// planned is a plan, and what applying it needs.
type planned struct {
	report.Plan
	from      planner
	pools     poolActions
	takeovers []*unmanaged.Takeover
	addons    []addon.Step
	copies    copies.Change
	// idle is set if there is nothing to do, and the cluster is healthy.
	idle bool
	// changesResources is set if the provider's resources are not as the file says.
	changesResources bool
}

// Plan works out what Up would do. It changes nothing and takes no lock.
func (c *Cluster) Plan(ctx context.Context, options Options) (*report.Plan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	options.readOnly = true
	result, err := c.plan(ctx, options, options.Saved)
	if err != nil {
		return nil, err
	}
	if err := result.preflight(ctx); err != nil {
		return nil, err
	}
	c.journal().CheckStale(ctx, &result.Plan)
	result.Maintenance = result.from.lookUpUpdates(ctx, result.from.in.Stored).Outlook(result.from.in.Observed, time.Now())
	return &result.Plan, nil
}

// plan watches the cluster until ctx ends. When it shrinks a pool, it prefers the machines that earlier removes.
func (c *Cluster) plan(ctx context.Context, options Options, earlier *report.Plan) (planned, error) {
	options.plansResources = true
	p, err := c.newPlanner(ctx, options)
	if err != nil {
		return planned{}, err
	}
	healthCtx, stopHealth := context.WithCancel(ctx)
	defer stopHealth()
	problems := make(chan []string, 1)
	go func() { problems <- p.healthProblems(healthCtx) }()

	plan := report.Plan{Cluster: c.File.Name, Changes: []resource.Change{}, Workloads: []report.Workload{}}
	if p.in.Exists() {
		plan.ID = p.in.Record.ID
	} else if obstacle := c.Provider.Check(ctx); obstacle != nil {
		plan.Warn("%v", obstacle)
	}
	if p.in.PausedBy != nil {
		plan.Warn("paused by %s: no machine is removed or replaced until `drover resume`", p.in.PausedBy)
	}
	resources, err := p.planResources(ctx)
	if err != nil {
		return planned{}, err
	}
	plan.Drift = withEditedGroups(resources.Drift, p.in.Inventory)
	// These are independent, so that one run reports every problem.
	controlPlane, controlPlaneErr := p.plane.Plan(ctx, p.in, report.Plan{Changes: resources.Changes(), Warnings: resources.Notes})
	external, externalErr := p.planExternal(ctx)
	takeovers, skipped, takeoversErr := p.findTakeovers(ctx)
	pools, actions, poolsErr := p.planPools(earlier, takeovers)
	addons, steps, addonsErr := p.planAddons(ctx)
	copying, copiesErr := p.copies().Plan(ctx, p.in.Observed, options.readOnly)
	if err := errors.Join(externalErr, controlPlaneErr, copiesErr, takeoversErr, poolsErr, addonsErr); err != nil {
		return planned{}, err
	}
	plan.Merge(controlPlane, copying.Plan, external, skipped, pools)
	for _, takeover := range takeovers {
		plan.Merge(takeover.Plan(roll.Snapshot{Now: time.Now(), Cluster: p.in.Kubernetes, Options: actions.options}))
	}
	plan.Merge(addons)
	review.Annotate(ctx, &plan, p.Store, c.File, p.in)

	// An `up` that has work to do does not wait for the health check, since it ends with its own.
	idle := actions.idle && len(plan.Changes) == 0
	if options.readOnly || idle {
		plan.Problems = <-problems
	}
	return planned{plan, p, actions, takeovers, steps, copying, idle && len(plan.Problems) == 0, len(resources.Changes()) > 0}, nil
}

// preflight adds the provider's warnings and the cost to a plan, and refuses what is certain to fail.
func (p *planned) preflight(ctx context.Context) error {
	checker := preflight.Checker{Cloud: p.from.Infra.Preflight, In: p.from.in, Previews: p.pools.previews}
	checker.IgnoreAdvice = p.from.options.IgnoreAdvice
	return checker.Check(ctx, &p.Plan)
}

// healthProblems ignores machines that cannot be probed, since a plan's credentials may not allow that.
func (p planner) healthProblems(ctx context.Context) []string {
	if !p.in.Exists() || p.in.KeysDenied || p.in.Restore != nil {
		return nil
	}
	return p.monitor.Problems(p.monitor.Check(ctx, p.in.Inventory, health.Prober.Quick))
}

// infraInputs is what the provider's resources depend on. converging is set while a run has pools still to roll.
func infraInputs(file *spec.Cluster, options Options, in state.Inputs, converging bool) provider.InfraInputs {
	inputs := provider.InfraInputs{
		Agent: in.Agents[in.Record.Arch].File, Bundle: in.Manifests[in.Record.Arch], Keys: in.Record.Keys,
		TagKeys: tagKeys(file, in.Record.TagKeys), BastionImage: in.Catalog.Bastion.Template.Image,
		Kubernetes: in.ManagedVersion, IgnoreAdvice: options.IgnoreAdvice, RemovedLabelKeys: map[string][]string{},
		Images: preflight.Images(in),
	}
	inputs.RollBackTo = in.RollBackTo
	inputs.RollBackControlPlane = in.RollsBackControlPlane() && !converging
	for _, pool := range in.Pools {
		if !pool.Deleted {
			inputs.Pools = append(inputs.Pools, pool.Name)
			inputs.RemovedLabelKeys[pool.Name] = pool.Settings.RemovedKeys
		}
		if in.EngineRelabels(pool, converging) {
			inputs.LabelsHeld = append(inputs.LabelsHeld, pool.Name)
		}
	}
	return inputs
}

// tagKeys merges the keys of the file's tags with others.
func tagKeys(file *spec.Cluster, others []string) []string {
	keys := slices.AppendSeq(slices.Clone(others), maps.Keys(file.Tags))
	for _, pool := range file.Pools {
		keys = slices.AppendSeq(keys, maps.Keys(pool.Tags))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
