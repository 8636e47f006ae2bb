package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/cluster/journal"
	"github.com/drover-project/drover/internal/cluster/maintenance"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/history"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/roll/timebox"
	"github.com/drover-project/drover/internal/store"
)

const (
	maintainCommand = "maintain"
	// maxPasses covers an unfinished update, then a patch, then the control plane's image, and old machines after a failure.
	maxPasses = 4
)

// MaintainOptions are the choices of `maintain`.
type MaintainOptions struct {
	// Allow and Force are as in roll.Options.
	Allow []forecast.Harm
	Force bool
	// Retry tries the images and patches that have failed again.
	Retry bool
	// DryRun shows what a run would do now if it had all the time it needs.
	DryRun bool
}

// Maintained is how `maintain` ended.
type Maintained struct {
	// Skipped says why it changed nothing, if it did not.
	Skipped string
	// Left are the machines that are still due.
	Left []timebox.Left
}

// maintainer is one run of `maintain`. Each of its passes plans, and applies that under the lock.
type maintainer struct {
	cluster *Cluster
	options MaintainOptions
	show    func(*report.Plan)
	window  *report.Maintenance
	limits  timebox.Limits
	// timeout is set if it ends the run before the window does.
	timeout time.Duration
	// failed is set once an update has been rolled back. The run then takes no other.
	failed bool
}

// Maintain replaces old machines and takes updates, if a window is open. It applies nothing else of the file, and ends
// by the window's end or by ctx's deadline. show is given each plan.
func (c *Cluster) Maintain(ctx context.Context, options MaintainOptions, show func(*report.Plan)) (Maintained, error) {
	settings, now := c.File.Maintenance, time.Now()
	m := &maintainer{cluster: c, options: options, show: show, window: maintenance.Window(settings, now)}
	m.limits.OldestAllowed = maintenance.OldestAllowed(settings, now)
	switch {
	case !settings.HasWork():
		return Maintained{Skipped: "the file has neither maintenance.maxAge nor maintenance.update"}, nil
	case options.DryRun:
		return m.run(ctx)
	case !m.window.Open:
		return Maintained{Skipped: "the next window is " + m.window.NextWindow.String()}, nil
	}
	m.limits.End = m.window.NextWindow.End
	if deadline, limited := ctx.Deadline(); limited && (m.limits.End.IsZero() || deadline.Before(m.limits.End)) {
		m.limits.End, m.timeout = deadline, deadline.Sub(now).Round(time.Second)
	}
	m.limits.Reserve = timebox.ReserveOf(m.limits.End.Sub(now))

	err := c.checkUnlocked(ctx)
	if locked, is := errors.AsType[*store.LockedError](err); is && locked.Holder.Command == maintainCommand {
		return Maintained{Skipped: "it is already being maintained by " + locked.Holder.String()}, nil
	}
	// Whatever else is wrong with a paused cluster, someone is at work on it.
	if holder, _ := store.PausedBy(ctx, c.Provider.Store()); holder != nil {
		return Maintained{Skipped: pausedBy(holder)}, nil
	}
	if err != nil {
		return Maintained{}, c.failedEarly(ctx, maintainCommand, err)
	}
	return m.run(ctx)
}

func pausedBy(holder *store.Holder) string {
	return fmt.Sprintf("it is paused by %s; `drover resume` ends that", holder)
}

func (m *maintainer) run(ctx context.Context) (result Maintained, failures error) {
	for pass := range maxPasses {
		plan, err := m.preview(ctx, pass == 0)
		if err != nil {
			return result, errors.Join(failures, m.cluster.failedEarly(ctx, maintainCommand, err))
		}
		result.Left = plan.box.Left()
		if plan.skipped != "" {
			if pass == 0 {
				result.Skipped = plan.skipped
			}
			return result, errors.Join(failures, m.cluster.failedEarly(ctx, maintainCommand, m.neglected(plan)))
		}
		result.Left, err = m.apply(ctx, plan)
		failure, rollFailed := errors.AsType[*roll.Failure](err)
		rolledBack := rollFailed && len(failure.Rollback) > 0
		switch {
		case errors.Is(err, runner.ErrPaused) && !rollFailed:
			result.Skipped = "it was paused in the middle of a roll; `drover resume` ends the pause"
			return result, failures
		case rolledBack && !m.failed && ctx.Err() == nil:
			m.failed, failures = true, err
		case err != nil, len(result.Left) > 0, m.failed, len(m.cluster.File.Maintenance.Update) == 0:
			return result, errors.Join(failures, err)
		}
	}
	return result, failures
}

// preview plans without the lock. The first pass also reports what it leaves to `up`.
func (m *maintainer) preview(ctx context.Context, first bool) (maintenancePlan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	up, upErr := m.cluster.plan(ctx, Options{readOnly: true, SkipAddons: !first}, nil)
	plan, err := m.plan(ctx, upErr == nil && !up.changesResources)
	if err != nil {
		return plan, err
	}
	if upErr != nil {
		plan.Warn("`drover up` could not apply the file: %v", upErr)
	}
	if first {
		plan.Maintenance.Unapplied = maintenance.Unapplied(up.Changes, plan.Changes)
		plan.Problems = up.Problems
	}
	var wouldFail error
	if plan.skipped == "" {
		wouldFail = plan.preflight(ctx)
	}
	if first || plan.skipped == "" {
		m.show(&plan.Plan)
	}
	if plan.skipped == "" && m.options.DryRun {
		plan.skipped = "this was a dry run"
	}
	return plan, errors.Join(wouldFail, plan.refusal())
}

func (m *maintainer) apply(ctx context.Context, previewed maintenancePlan) (left []timebox.Left, _ error) {
	err := m.cluster.withLock(ctx, maintainCommand, func(ctx context.Context, run *journal.Run) error {
		plan, err := m.plan(ctx, previewed.resourcesMatch)
		if err != nil || plan.skipped != "" {
			return err
		}
		if err := plan.refusal(); err != nil {
			return err
		}
		plan.Maintenance.Unapplied = previewed.Maintenance.Unapplied
		run.Start(ctx, plan.Plan, "")
		err = plan.apply(ctx)
		left = plan.box.Left()
		if err != nil {
			return cmp.Or(context.Cause(ctx), errors.Join(err, plan.box.Err()))
		}
		err = m.neglected(plan)
		if err == nil && len(left) > 0 {
			run.SetOutcome(history.Stopped, fmt.Sprintf("there was no time for the rest; machines left for the next window: %d", len(left)))
		}
		return err
	})
	return left, err
}

// neglected names what no later run would do either, unless the operator acts.
func (m *maintainer) neglected(plan maintenancePlan) error {
	windows := m.cluster.File.Maintenance.Windows
	longest := m.window.NextWindow.End.Sub(m.window.NextWindow.Start)
	for _, window := range windows {
		longest = max(longest, window.Duration)
	}
	limit := "window"
	if m.timeout > 0 && (m.timeout < longest || m.window.NextWindow.End.IsZero()) {
		limit, longest = "run with this --timeout", m.timeout
	}
	left := plan.box.Left()
	i := slices.IndexFunc(left, func(machine timebox.Left) bool { return machine.Needs+timebox.ReserveOf(longest) > longest })
	known := errors.Join(plan.box.Err(), plan.lookupErr)
	if i < 0 || m.limits.End.IsZero() {
		return known
	}
	return errors.Join(known, fmt.Errorf("no %s is long enough for pool %s: replacing %s needs about %s, and there is at most %s", limit,
		left[i].Pool, cmp.Or(left[i].Node, "its canary"), (left[i].Needs+timebox.ReserveOf(longest)).Round(time.Second), longest))
}
