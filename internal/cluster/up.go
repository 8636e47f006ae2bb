package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/journal"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/history"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll/runner"
)

// Approval shows a plan to the operator, and returns an error unless it may be applied.
type Approval func(*report.Plan) error

var errPaused = fmt.Errorf("%w, with machines still to be replaced or removed: `drover resume` continues", runner.ErrPaused)

// Up makes the cluster match the file, and waits until it is healthy. If it is interrupted, running
// it again finishes it.
func (c *Cluster) Up(ctx context.Context, options Options, approve Approval) error {
	command := options.command()
	if err := c.checkUnlocked(ctx); err != nil {
		return c.failedEarly(ctx, command, err)
	}
	approved, err := c.propose(ctx, options)
	if err != nil {
		return c.failedEarly(ctx, command, err)
	}
	if err := approve(&approved.Plan); err != nil {
		return err
	}
	if approved.idle {
		return approved.unappliedChanges()
	}
	return c.withLock(ctx, command, func(ctx context.Context, run *journal.Run) error {
		// The cluster may have changed while the plan awaited approval.
		plan, err := c.plan(ctx, options, &approved.Plan)
		if err != nil {
			return err
		}
		if err := errors.Join(plan.checkWithin(&approved.Plan), plan.checkTerraformApplied(), plan.Refusal(plan.pools.options)); err != nil {
			return err
		}
		plan.Stale = approved.Stale
		// Any other run only waits for the cluster's health, and is recorded only if that fails.
		if len(plan.Changes) > 0 || !plan.pools.idle {
			run.Start(ctx, plan.Plan, options.scope())
		}
		if err := newApplier(plan).apply(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return plan.unappliedChanges()
	})
}

func (o Options) command() string {
	switch {
	case o.Replace, o.Cancel:
		return "roll"
	case o.restore != nil:
		return "restore"
	}
	return "up"
}

func (o Options) scope() history.Scope {
	if o.command() == "up" && len(o.Pools) == 0 && !o.SkipAddons {
		return history.WholeFile
	}
	return history.PartOfFile
}

// propose returns a plan that may be applied once the operator approves it.
func (c *Cluster) propose(ctx context.Context, options Options) (planned, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	plan, err := c.plan(ctx, options, options.Saved)
	if err != nil {
		return plan, err
	}
	if (options.Replace || options.Cancel) && !plan.from.in.Exists() {
		return plan, fmt.Errorf("cluster %s %w; `drover up` creates it", c.File.Name, state.ErrNoCluster)
	}
	c.journal().CheckStale(ctx, &plan.Plan)
	wouldFail := errors.Join(plan.preflight(ctx), plan.Refusal(plan.pools.options))
	refusal := cmp.Or(plan.checkTerraformApplied(), plan.checkWithin(options.Saved), wouldFail, plan.CheckConfirmed(c.File, options.Confirm))
	if refusal != nil && plan.Stale != nil {
		// The plan is not shown, and the refusal's advice, such as --confirm, would be the wrong fix.
		return plan, fmt.Errorf("%w\n%s", refusal, journal.DescribeStale(plan.Stale))
	}
	return plan, refusal
}

// checkWithin is Plan.Within, and also knows which changes to add-ons are equivalent. approved may be nil.
func (p planned) checkWithin(approved *report.Plan) error {
	if approved == nil {
		return nil
	}
	p.Changes = slices.DeleteFunc(slices.Clone(p.Changes), func(change resource.Change) bool {
		return change.Kind == addon.Kind && slices.ContainsFunc(approved.Changes, func(saved resource.Change) bool {
			return saved.Kind == change.Kind && saved.Name == change.Name && addon.Approves(saved.Goal, change.Goal)
		})
	})
	return p.Within(approved)
}

// unappliedChanges says why the cluster still differs from the file although all that was planned is done.
func (p planned) unappliedChanges() (err error) {
	if options := p.from.options; options.NoRoll || options.NoWait || options.restore != nil {
		return nil
	}
	for _, failed := range p.Failed {
		err = errors.Join(err, failed)
	}
	if len(p.Pending) > 0 {
		return errors.Join(err, errPaused)
	}
	return err
}
