package roll

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// depart begins the way out of a machine whose turn has come: the hook, and closing its node.
func (p *pool) depart(m *member) {
	m.departing = true
	var actions []Action
	if !m.leaving() {
		marks := m.Marks
		marks.RemovalStarted = p.Now
		actions = append(actions, MarkMachine{m.Machine, marks})
	}
	if m.joined {
		actions = append(actions, p.afterHook(m, p.closing(m, NodeMarks{Cordoned: true, ExternallyDeregistered: m.keptOut()}))...)
	}
	if len(actions) > 0 {
		p.act(m, actions...)
	}
}

// afterHook returns next once the beforeDrain hook has passed, and until then what runs the hook.
func (p *pool) afterHook(m *member, next Action) []Action {
	hook, result, started := p.hook(BeforeDrain, m)
	switch {
	case len(p.Roll.BeforeDrain) == 0 || m.dead() || result.Finished && result.Err == nil:
		return []Action{next}
	case result.Err != nil:
		p.stall(m, fmt.Errorf("beforeDrain failed: %w", result.Err))
		return nil
	}
	p.wait(m, Draining, "the beforeDrain hook", time.Time{})
	if started {
		return nil
	}
	return []Action{StartHook{hook}}
}

// closing cordons a node, and notes what it takes to judge or to undo the drain.
func (p *pool) closing(m *member, marks NodeMarks) Action {
	had := m.node.Marks
	marks.Protected = p.Min != p.Max
	marks.Moved = map[string]int{}
	maps.Copy(marks.Moved, had.Moved)
	for _, pod := range m.node.Pods {
		if m.unnoted(pod) {
			// Another drain may have one of its pods on the move, and its own note goes with its node.
			marks.Moved[pod.Workload] = max(p.Cluster.Workloads[pod.Workload].Ready, p.baselineOf(pod.Workload).Ready)
			marks.MovedAfter = latest(marks.MovedAfter, p.nextCreation(pod.Workload))
		}
	}
	switch {
	case len(had.Moved) > 0:
		marks.MovedAfter, marks.MovedAt = had.MovedAfter, had.MovedAt
	case len(marks.Moved) > 0:
		marks.MovedAt = p.Now
	}
	return MarkNode{m.Node, marks}
}

// unnoted is true of a pod that should be ready elsewhere once it has moved, and is not yet in Moved.
func (m *member) unnoted(pod Pod) bool {
	_, noted := m.node.Marks.Moved[pod.Workload]
	return pod.Serving() && pod.Kind == forecast.Replica && !noted
}

// continueLeaving moves each closed machine on by a step.
func (p *pool) continueLeaving() {
	for _, m := range p.members {
		if m.closed() && m.going() && p.mayLeave(m) {
			p.leave(m)
		}
	}
}

// step is one part of a drain. It reports whether it is done.
type step func(m *member, deadline time.Time) (done bool)

func takeSteps(m *member, deadline time.Time, steps ...step) (done bool) {
	for _, next := range steps {
		if !next(m, deadline) {
			return false
		}
	}
	return true
}

// leave is the rest of the way out, in order.
func (p *pool) leave(m *member) {
	inPlace := p.group.Strategy == nodegroup.InPlace && !m.surplus()
	if inPlace && m.Revision == p.goal && m.Started.After(m.Marks.RemovalStarted) {
		// It has been reconfigured, as it was marked to be.
		p.act(m, MarkMachine{m.Machine, nodegroup.Marks{RemovalStarted: m.Marks.RemovalStarted}})
		return
	}
	steps := []step{p.cordon, p.deregister, p.drain, p.detach, p.settle, p.soakReceivers}
	if m.dead() {
		// It has nothing to drain, but a canary is still judged by the pods that did leave it.
		if steps = nil; p.trial {
			steps = append(steps, p.settle)
		}
	}
	if !takeSteps(m, latest(m.Marks.RemovalStarted, p.resumed()).Add(p.Roll.DrainTimeout), steps...) {
		return
	}
	if err := p.holdings(m); err != nil {
		p.stall(m, err)
		return
	}
	m.cleared = true
	switch {
	case p.trial && m.Marks.Surplus == nodegroup.Replaced && !m.dead() && p.hasCanary() && (!p.control() || !p.run.GaveUp && m.voting()):
		// Kept until the canary passes, it makes a rollback immediate.
		m.status = MachineStatus{Phase: Drained, Waiting: "the canary"}
	case !p.handOverWorkloads(m):
	case inPlace && p.Quorum && len(p.members) > 1:
		p.act(m, CheckQuorum{m.Machine}, Reconfigure{m.Machine})
	case inPlace:
		p.act(m, Reconfigure{m.Machine})
	default:
		p.act(m, p.removal(m, m.surplus())...)
		m.status.Phase = Terminating
	}
}

// cordon closes a node again if someone has opened it, so that no evicted pod comes back, or if
// pods have become ready that were not when it was closed.
func (p *pool) cordon(m *member, _ time.Time) bool {
	if m.joined && (!m.node.Unschedulable || slices.ContainsFunc(m.node.Pods, m.unnoted)) {
		p.act(m, p.closing(m, m.node.Marks))
	}
	return !m.acted
}

func (p *pool) deregister(m *member, deadline time.Time) bool {
	switch {
	case m.LoadBalancer == nodegroup.NoLoadBalancer, m.LoadBalancer == nodegroup.Deregistered:
		return true
	case p.group.Role == nodegroup.ControlPlane && !p.has((*member).serving):
		// The drain needs the API, and its clients have nowhere else to go.
		return true
	case m.LoadBalancer != nodegroup.Draining:
		p.act(m, SetBalanced{m.Machine, false})
	case p.passed(deadline):
		return p.overdue(m, errors.New("its balancer still has connections to it"))
	}
	p.wait(m, Deregistering, "open connections to finish", deadline)
	return false
}

// detach waits for volumes, which a node that is down cannot release.
func (p *pool) detach(m *member, deadline time.Time) bool {
	if m.node.AttachedVolumes == 0 || !m.up() {
		return true
	}
	// They could not begin to detach before their pods were gone.
	if deadline = latest(deadline, p.since(spell{drained, m.ID}).Add(transientGrace)); p.passed(deadline) {
		return p.overdue(m, errors.New("it still has volumes attached"))
	}
	p.wait(m, Draining, "volumes to detach", deadline)
	return false
}

// overdue reports whether to go on although a step has run out of time.
func (p *pool) overdue(m *member, err error) bool {
	if p.Options.Force {
		return true
	}
	advice := "fix that and run again"
	held, _ := errors.AsType[*heldError](err)
	switch {
	case held != nil && held.harm != "":
		advice += ", or accept it with --allow " + string(held.harm)
	case !m.hasReadyPods():
		advice += ", or use --force"
	}
	if m.Marks.Replace && m.Revision == p.goal && !m.sick() {
		advice += "; `drover roll " + p.Name + " --cancel` withdraws the roll"
	}
	p.stall(m, fmt.Errorf("%w after %s; %s", err, p.Roll.DrainTimeout, advice))
	return false
}
