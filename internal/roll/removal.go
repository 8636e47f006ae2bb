package roll

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/op"
	"github.com/drover-project/drover/internal/roll/rollstatus"
	"github.com/drover-project/drover/internal/roll/timer"
)

// startRemoval marks a machine, runs the beforeDrain hook and cordons its node.
func (p *pool) startRemoval(m *member) {
	if p.awaitJobs(m, true) {
		return
	}
	m.selectedThisRound = true
	if !m.surplus() && !m.unready() && !p.isControlPlane() {
		p.state.Spread = p.state.Spread.With(p.Cluster, m.node)
	}
	var actions []op.Action
	if !m.removalStarted() {
		marks := m.Marks
		marks.RemovalStarted = p.Now
		actions = append(actions, op.MarkMachine{Machine: m.Machine, Marks: marks})
	}
	if m.joined {
		marks := kubestate.NodeMarks{Cordoned: true, ExternallyDeregistered: m.externallyDeregistered()}
		marks.Surging = !p.failsUsers(m) && len(p.surgingPods(m)) > 0
		actions = append(actions, p.afterHook(m, p.cordonAction(m, marks))...)
	}
	if len(actions) > 0 {
		p.addMachineTask(m, actions...)
	}
}

// afterHook returns next once the beforeDrain hook has passed, and until then the action that starts the hook, if
// any.
func (p *pool) afterHook(m *member, next op.Action) []op.Action {
	hook, result, started := p.hook(op.BeforeDrain, m)
	switch {
	case len(p.Roll.BeforeDrain) == 0, m.dead(), result.Finished && result.Err == nil:
		return []op.Action{next}
	case result.Err != nil:
		p.block(m, fmt.Errorf("beforeDrain failed: %w", result.Err))
		return nil
	}
	p.wait(m, rollstatus.Draining, "the beforeDrain hook", time.Time{})
	if started {
		return nil
	}
	return []op.Action{op.StartHook{Hook: hook}}
}

// cordonAction cordons a node, and records what is needed to check or undo the drain.
func (p *pool) cordonAction(m *member, marks kubestate.NodeMarks) op.Action {
	had := m.node.Marks
	marks.Protected = p.Min != p.Max
	marks.Outdated = marks.Outdated || p.Mode == Evacuate
	marks.Moved = map[string]int{}
	maps.Copy(marks.Moved, had.Moved)
	for _, pod := range m.node.Pods {
		if m.lacksBaseline(pod) {
			// Another drain may be moving one of its pods, and that drain's baseline is deleted with its node.
			marks.Moved[pod.Workload] = max(p.Cluster.Workloads[pod.Workload].Ready, p.workloads.BaselineOf(pod.Workload).Ready)
			marks.MovedAfter = latest(marks.MovedAfter, p.workloads.NextCreation(pod.Workload))
		}
	}
	switch {
	case len(had.Moved) > 0:
		marks.MovedAfter, marks.MovedAt = had.MovedAfter, had.MovedAt
	case len(marks.Moved) > 0:
		marks.MovedAt = p.Now
	}
	return op.MarkNode{Node: m.Node, Marks: marks}
}

// lacksBaseline is true of a pod that should be ready elsewhere once it has moved, and is not yet in Moved.
func (m *member) lacksBaseline(pod kubestate.Pod) bool {
	_, noted := m.node.Marks.Moved[pod.Workload]
	return pod.Serving() && pod.Kind == forecast.Replica && !noted
}

func (p *pool) continueRemovals() {
	for _, m := range p.members {
		if m.cordoned() && m.needsRemoval() && p.mayRemove(m) {
			p.continueRemoval(m)
		}
	}
}

type drainStep func(m *member, deadline time.Time) (done bool)

func (p *pool) runSteps(m *member, deadline time.Time, steps ...drainStep) (done bool) {
	deadline = p.extendForSuccessors(m, deadline)
	for _, next := range steps {
		if !next(m, deadline) {
			return false
		}
	}
	return true
}

// continueRemoval takes the remaining steps for a cordoned machine, in order.
func (p *pool) continueRemoval(m *member) {
	inPlace := p.inPlace() && !m.surplus()
	if inPlace && m.current && m.Started.After(m.Marks.RemovalStarted) {
		// It has been reconfigured, which completes a requested replacement.
		p.addMachineTask(m, op.MarkMachine{Machine: m.Machine, Marks: nodegroup.Marks{RemovalStarted: m.Marks.RemovalStarted}})
		return
	}
	steps := []drainStep{p.cordon, p.surge, p.deregister, p.drain, p.awaitDetach, p.awaitSuccessors, p.soakReceivers}
	if p.failsUsers(m) {
		steps = []drainStep{p.cordon, p.drain, p.surge, p.deregister, p.awaitDetach, p.awaitSuccessors}
	}
	if m.dead() {
		// It has nothing to drain, but a canary still depends on the pods that did leave it.
		steps = nil
		if p.canaryPending {
			steps = append(steps, p.awaitSuccessors)
		}
	}
	if !p.runSteps(m, p.watchedSince(m.Marks.RemovalStarted).Add(p.Roll.DrainTimeout), steps...) {
		return
	}
	if err := p.dataLossBlocker(m); err != nil {
		p.block(m, err)
		return
	}
	m.drained = true
	if marks := m.node.Marks; m.up() && !marks.Drained {
		marks.Drained = true
		p.addMachineTask(m, op.MarkNode{Node: m.Node, Marks: marks})
		return
	}
	usable := !m.dead() && (!p.isControlPlane() || !p.state.GaveUp && m.voting())
	awaitsCanary := p.canaryPending && m.replaced() && p.hasCanary()
	switch {
	case awaitsCanary && usable:
		// Keeping it until the canary passes makes a rollback immediate.
		m.status = rollstatus.Machine{Phase: rollstatus.Drained, Waiting: "the canary"}
	case !p.recordMovedWorkloads(m):
	case p.mayKeep(m):
		p.keep(m)
	case inPlace && p.Quorum && len(p.members) > 1:
		p.addMachineTask(m, op.CheckQuorum{Machine: m.Machine}, op.Reconfigure{Machine: m.Machine})
	case inPlace:
		p.addMachineTask(m, op.Reconfigure{Machine: m.Machine})
	default:
		p.addMachineTask(m, p.terminateActions(m, m.surplus())...)
		m.status.Phase = rollstatus.Terminating
	}
}

// cordon cordons a node again if someone has uncordoned it, so that no evicted pod comes back, or if more pods have
// become ready since it was cordoned.
func (p *pool) cordon(m *member, _ time.Time) bool {
	if m.joined && (!m.node.Unschedulable || slices.ContainsFunc(m.node.Pods, m.lacksBaseline)) {
		p.addMachineTask(m, p.cordonAction(m, m.node.Marks))
	}
	return !m.acted
}

func (p *pool) deregister(m *member, deadline time.Time) bool {
	switch out := m.LoadBalancer == nodegroup.NoLoadBalancer || m.LoadBalancer == nodegroup.Deregistered; {
	case out && m.ServiceTarget && !p.passedOrWake(deadline.Add(-p.Roll.DrainTimeout/2)):
		// Their controller may never deregister it, so half of the time is kept for the drain.
	case out:
		return true
	case p.group.Role == nodegroup.ControlPlane && !p.has((*member).serving):
		// The drain needs the API, and its clients have nowhere else to go.
		return true
	case m.LoadBalancer != nodegroup.Draining:
		p.addMachineTask(m, op.SetBalanced{Machine: m.Machine, Registered: false})
	case p.passedOrWake(deadline):
		return p.forceOrBlock(m, errors.New("its load balancer still has connections to it"))
	}
	p.wait(m, rollstatus.Deregistering, "open connections to finish", deadline)
	return false
}

// awaitDetach waits for volumes, which a node that is down cannot release.
func (p *pool) awaitDetach(m *member, deadline time.Time) bool {
	if m.node.AttachedVolumes == 0 || !m.up() {
		return true
	}
	// They could not begin to detach before their pods were gone.
	deadline = latest(deadline, p.runTimer(timer.Drained, m.ID).Add(transientGrace))
	if p.passedOrWake(deadline) {
		return p.forceOrBlock(m, errors.New("it still has volumes attached"))
	}
	p.wait(m, rollstatus.Draining, "volumes to detach", deadline)
	return false
}

// forceOrBlock handles a step that has missed its deadline, and reports whether to continue.
func (p *pool) forceOrBlock(m *member, err error) bool {
	if p.Options.Force {
		return true
	}
	p.State.TimedOut = true
	advice := "fix that and run again"
	held, _ := errors.AsType[*heldError](err)
	switch {
	case held != nil && held.harm != "":
		advice += ", or accept it with --allow " + string(held.harm)
	case !m.node.HasReadyPods():
		advice += ", or use --force"
	}
	if requested := m.Marks.Replace && m.current && !m.unready(); requested && p.Options.Deferred == nil {
		advice += "; `drover roll " + p.Name + " --cancel` cancels the roll"
	}
	p.block(m, fmt.Errorf("%w after %s; %s", err, p.Roll.DrainTimeout, advice))
	return false
}
