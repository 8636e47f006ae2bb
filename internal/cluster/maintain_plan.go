package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/estimate"
	"github.com/drover-project/drover/internal/cluster/maintenance"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/rollstatus"
	"github.com/drover-project/drover/internal/roll/timebox"
	"github.com/drover-project/drover/internal/spec"
)

// outlookTimeout bounds how long `plan` and `status` wait to hear of new images and patches.
const outlookTimeout = 5 * time.Second

// maintenancePlan lists all that is due. Its box decides how much of that there is time for.
type maintenancePlan struct {
	planned
	goal *maintenance.Goal
	box  *timebox.Box
	// resourcesMatch is set if the provider's resources are as the file says, so that applying them changes only updates.
	resourcesMatch bool
	// lookupErr is why updates may be missing. Old machines are replaced all the same.
	lookupErr error
	// skipped says why there is nothing to apply, if there is not.
	skipped string
}

func (c connection) withFile(file *spec.Cluster) connection {
	c.File = file
	c.plane = controlplane.New(c.Env)
	return c
}

func (c connection) planeOf(file *spec.Cluster) controlplane.ControlPlane {
	return c.withFile(file).plane
}

// lookUpUpdates is for `plan` and `status`, which must work without an answer.
func (c connection) lookUpUpdates(ctx context.Context, stored state.Stored) *maintenance.Goal {
	goal := maintenance.New(c.File, stored.Record)
	if !stored.Exists() {
		return goal
	}
	ctx, cancel := context.WithTimeout(ctx, outlookTimeout)
	defer cancel()
	if err := goal.FindUpdates(ctx, c.planeOf, stored, true); err != nil {
		goal.Notes = append(goal.Notes, "updates could not be looked up: "+err.Error())
	}
	return goal
}

// plan watches the cluster until ctx ends.
func (m *maintainer) plan(ctx context.Context, resourcesMatch bool) (plan maintenancePlan, _ error) {
	conn, stored, err := m.cluster.open(ctx)
	if err != nil {
		return plan, err
	}
	if err := checkChangeable(stored.Record); err != nil {
		return plan, err
	}
	if m.options.Retry && !m.failed {
		stored.Record.Rejected = nil
	}
	plan.goal, plan.resourcesMatch = maintenance.New(conn.File, stored.Record), resourcesMatch
	// A hosted control plane is one of the provider's resources, which are applied together.
	withPatches := resourcesMatch || !conn.File.Hosted()
	if !m.failed {
		if err := plan.goal.FindUpdates(ctx, conn.planeOf, stored, withPatches); err != nil {
			plan.lookupErr = fmt.Errorf("looking up updates: %w", err)
		}
	}
	stored.Record = plan.goal.Pin()
	p, err := conn.withFile(plan.goal.File()).newPlanner(ctx, stored, Options{Allow: m.options.Allow, Force: m.options.Force, goal: plan.goal})
	if err != nil {
		return plan, err
	}
	if p.in.Kubernetes.APIError != nil {
		return plan, fmt.Errorf("cluster %s cannot be maintained while its API does not answer: %w", conn.File.Name, p.in.Kubernetes.APIError)
	}
	if p.in.Upgrading && !withPatches {
		return plan, errors.New("the control plane cannot be patched while the file has other changes to the infrastructure; `drover up` applies both")
	}
	plan.planned, err = p.planMaintenance(m.limits)
	if err != nil {
		return plan, err
	}
	if !withPatches && conn.File.Maintenance.UpdatesPatches() {
		plan.Warn("no patch is taken while the file has other changes to the infrastructure")
	}
	m.fitIntoWindow(&plan)
	return plan, nil
}

// planMaintenance lists the changes to machines, and what goes with them.
func (p planner) planMaintenance(limits timebox.Limits) (planned, error) {
	p.options.oldestAllowed = limits.OldestAllowed
	pools, actions, err := p.planPools(nil, nil)
	plan := report.Plan{Cluster: p.File.Name, ID: p.in.Record.ID, Changes: []resource.Change{}, Workloads: []report.Workload{}}
	plan.Drift = []resource.Drift{}
	plan.Maintenance = p.options.goal.Outlook(p.in.Observed, time.Now())
	for id := range actions.replace {
		// A machine that is broken is replaced only where the file lets drover repair.
		machine, _ := p.in.Inventory.Machine(id)
		if pool, isWorkers := p.File.Pools[machine.Group]; isWorkers && !pool.Repair {
			actions.replace.Delete(id)
		}
	}
	var reasons []string
	if p.options.goal.Upgrades() {
		reasons = state.Differences(p.in.Record.Versions, p.in.Versions)
	}
	if p.in.AgentsDiffer() {
		reasons = append(reasons, p.plane.AgentChange())
	}
	if len(reasons) > 0 {
		plan.Add(resource.Update, report.ClusterKind, p.File.Name, strings.Join(reasons, "; "), "")
	}
	plan.Merge(pools)
	return planned{Plan: plan, from: p, pools: actions}, err
}

// fitIntoWindow gives a plan its box, and says whether that would let anything start.
func (m *maintainer) fitIntoWindow(plan *maintenancePlan) {
	p, limits := plan.from, m.limits
	snapshot := newSnapshot(p.in.Observed, p.in.Pools, poolActions{})
	snapshot.Options = plan.pools.options
	limits.Times = estimate.ForWindow(snapshot, p.Infra.Nodes.DeregistrationDelay)
	plan.box = timebox.New(limits)
	limited := plan.box.Limit(snapshot)
	left := plan.box.Left()

	patchesHosted := p.in.Upgrading && p.File.Hosted() && len(left) == 0
	hasWork := m.failed || patchesHosted
	for i, preview := range roll.Preview(limited) {
		pool := limited.Pools[i]
		waits := slices.ContainsFunc(left, func(machine timebox.Left) bool { return machine.Pool == pool.Name })
		if upgrading := p.in.Upgrading && p.in.Pools[i].IsControl(); upgrading && waits && !startsWork(preview) {
			// The pools cannot be patched before it.
			hasWork = m.failed || hasLeftovers(p.in)
			break
		}
		hasWork = hasWork || startsWork(preview) && !pool.Postponed || preview.Unfinished && len(left) == 0
	}
	switch {
	case p.in.PausedBy != nil:
		plan.skipped = pausedBy(p.in.PausedBy)
	case hasWork || hasLeftovers(p.in):
	case len(left) > 0:
		plan.skipped = "the time that is left is too short for a replacement"
		if !slices.ContainsFunc(left, func(machine timebox.Left) bool { return machine.Needs > 0 }) {
			plan.skipped = "the machines that are due run a workload that has unready pods"
		}
	default:
		plan.skipped = "nothing is due"
		// These come only with other work.
		plan.Changes, plan.Estimate = []resource.Change{}, nil
	}
}

// startsWork leaves out broken machines, which are no reason for a run.
func startsWork(preview rollstatus.PoolPreview) bool {
	due := func(change rollstatus.MachineChange) bool {
		return change.Problem == "" || change.Machine.Marks.Replace
	}
	return preview.TemporaryCanary || slices.ContainsFunc(preview.Replace, due)
}

// hasLeftovers is true if an interrupted run has left a machine of these pools surplus, or out of service.
func hasLeftovers(in state.Inputs) bool {
	return slices.ContainsFunc(in.Inventory.Machines, func(m nodegroup.Machine) bool {
		maintained := slices.ContainsFunc(in.Pools, func(pool state.Pool) bool { return pool.Name == m.Group })
		marked := m.Marks.Surplus != "" || !m.Marks.RemovalStarted.IsZero() || in.Kubernetes.Nodes[m.Node].Marks.BlocksScheduling()
		return maintained && marked && !isKept(in.Observed, m.Node)
	})
}

// refusal leaves out the loss of data, since the engine keeps such a machine and goes on with the others.
func (p maintenancePlan) refusal() error {
	if p.skipped != "" {
		return nil
	}
	losesData := func(workload report.Workload) bool { return workload.Effect == forecast.LosesData }
	rest := report.Plan{Workloads: slices.DeleteFunc(slices.Clone(p.Workloads), losesData)}
	return rest.Refusal(p.pools.options)
}
