// Package preflight tells a provider what a plan would ask of its cloud, and adds the answers to the plan.
package preflight

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/rollstatus"
)

// batchTime is about how long a cloud takes to replace a batch of machines.
const batchTime = 5 * time.Minute

// Checker has what one plan was made from.
type Checker struct {
	// Cloud is nil for a provider without checks.
	Cloud provider.Preflight
	In    state.Inputs
	// Previews are in the order of In.Pools.
	Previews []rollstatus.PoolPreview
	// IgnoreAdvice turns refusals into warnings.
	IgnoreAdvice bool
}

// Check adds warnings and the cost to a plan, and returns all its refusals.
func (c Checker) Check(ctx context.Context, plan *report.Plan) error {
	if c.Cloud == nil || len(plan.Changes)+len(plan.Behind) == 0 {
		return nil
	}
	findings := c.Cloud(ctx, c.run(plan))
	plan.Cost = findings.Cost
	plan.Warnings = append(plan.Warnings, findings.Warnings...)
	if !c.IgnoreAdvice && c.In.Restore == nil {
		return errors.Join(findings.Refusals...)
	}
	for _, refusal := range findings.Refusals {
		plan.Warn("%v", refusal)
	}
	return nil
}

// Images returns the image that each pool launches.
func Images(in state.Inputs) map[string]string {
	images := map[string]string{}
	for _, pool := range in.Pools {
		if template, _ := launchedFrom(in, pool); !pool.Deleted {
			images[pool.Name] = template.Image
		}
	}
	return images
}

// launchedFrom returns the template of the machines that a run gives a pool.
func launchedFrom(in state.Inputs, pool state.Pool) (_ provider.MachineTemplate, untried bool) {
	stored := in.Record.Pools[pool.Name]
	good, hasGood := stored.Revisions[stored.Good]
	template := pool.Template
	untried = stored.Good != pool.Revision && !pool.Deleted
	if hasGood && (in.Scope != roll.Everything || in.Record.RolledBack(pool)) {
		template, untried = good.Template, false
	}
	template.Version = template.Kubernetes
	return template.MachineTemplate, untried
}

func (c Checker) run(plan *report.Plan) provider.Run {
	run := provider.Run{
		Resources: slices.Concat(plan.Changes, plan.Behind), BastionImage: c.In.Catalog.Bastion.Template.Image,
		RunningVersion: c.In.Catalog.Managed.Running, NextVersion: c.In.ManagedVersion, Repairs: c.In.Restore != nil,
	}
	for i, preview := range c.Previews {
		pool := c.In.Pools[i]
		run.Pools = append(run.Pools, c.poolRun(pool, preview))
		goesBack := len(preview.Return) > 0 || c.In.Record.RolledBack(pool) && len(preview.Replace) > 0
		run.Repairs = run.Repairs || goesBack || slices.ContainsFunc(preview.Replace, c.isBroken)
	}
	return run
}

func (c Checker) isBroken(change rollstatus.MachineChange) bool {
	node, joined := c.In.Kubernetes.Nodes[change.Machine.Node]
	return change.Problem != "" || joined && !node.Ready
}

func (c Checker) poolRun(pool state.Pool, preview rollstatus.PoolPreview) provider.PoolRun {
	group, _ := c.In.Inventory.Group(pool.Name)
	members := c.In.Inventory.Members(pool.Name)
	run := provider.PoolRun{
		Name: pool.Name, Role: pool.Role, Size: preview.Size, Want: preview.Want, Max: pool.Max, MaxRaised: pool.Max > group.Max,
		Unlaunched: max(0, group.Desired-len(members)), TemporaryCanary: preview.TemporaryCanary,
		Delegated: group.Strategy == nodegroup.Delegated,
	}
	run.Template, run.Untried = launchedFrom(c.In, pool)
	goal := c.In.Record.Goal(pool)
	run.Canary = run.Untried && goal.NeedsCanary()
	run.Surge, run.Unavailable = pool.Roll.Settings().Window(preview.Want, group.Strategy)
	for _, machine := range members {
		run.Zones = append(run.Zones, machine.Zone)
	}
	returning := len(preview.Return)
	for _, change := range preview.Replace {
		switch old := c.oldMachine(change.Machine); {
		case change.Machine.Marks.Surplus != "":
			// An earlier run has launched its successor.
			run.Released = append(run.Released, old)
		case returning > 0:
			run.Released = append(run.Released, old)
			returning--
		default:
			run.Replaced = append(run.Replaced, old)
		}
	}
	for _, change := range preview.Remove {
		if old := c.oldMachine(change.Machine); change.Machine.Marks.Surplus != "" || c.isBroken(change) {
			run.Released = append(run.Released, old)
		} else {
			run.Removed = append(run.Removed, old)
		}
	}
	run.Kept = min(preview.Keep, len(run.Replaced))
	laterBatches := (len(run.Replaced) - 1) / max(run.Surge, 1)
	run.KeptAtOnce = pool.Roll.Keep >= time.Duration(laterBatches)*(batchTime+pool.Roll.Pause)
	return run
}

func (c Checker) oldMachine(machine nodegroup.Machine) provider.OldMachine {
	revision := c.In.Record.Pools[machine.Group].Revisions[machine.Revision]
	return provider.OldMachine{ID: machine.ID, Template: revision.Template.MachineTemplate}
}
