package roll

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// queueCanaries lets each untried change be tried by one pool, and makes the others wait.
func (r *round) queueCanaries() {
	passed, trying := map[string]bool{}, map[string]bool{}
	var trials []*pool
	for _, p := range r.pools {
		if p.canaryPending {
			trials = append(trials, p)
		} else if p.changing() {
			for _, change := range p.Changes {
				passed[change] = true
			}
		}
	}
	held := map[*pool]bool{}
	for _, p := range trials {
		held[p] = len(p.members) > 0 && !p.has(func(m *member) bool { return p.dataLossBlocker(m) == nil })
	}
	slices.SortFunc(trials, func(a, b *pool) int {
		return cmp.Or(
			// A pool that is being emptied waits for the others, so they must not wait for it.
			trueFirst(!a.emptying(), !b.emptying()),
			trueFirst(a.group.Revision == a.goal, b.group.Revision == b.goal),
			trueFirst(!held[a], !held[b]),
			trueFirst(a.group.Strategy != nodegroup.Delegated, b.group.Strategy != nodegroup.Delegated),
			trueFirst(a.want > 0, b.want > 0),
			cmp.Compare(len(b.Changes), len(a.Changes)),
			cmp.Compare(a.Name, b.Name))
	})
	for _, p := range trials {
		untried := slices.DeleteFunc(slices.Clone(p.Changes), func(change string) bool { return passed[change] })
		if len(untried) > 0 || len(p.Changes) == 0 {
			p.soak = p.Roll.Soak
		}
		begun := p.group.Revision == p.goal && (p.hasCanary() || p.has((*member).replacementStarted) || p.group.Strategy == nodegroup.Delegated)
		switch {
		case !r.mayReplace(), !begun && (r.State.Halted() || r.Cluster.APIError != nil):
			p.queued = true
		case !begun && p.group.Strategy == nodegroup.Delegated && p.has(func(m *member) bool { return p.dataLossBlocker(m) != nil }):
			// The cloud would replace every machine, whatever it holds.
			p.queued = true
			for _, m := range p.members {
				if err := p.dataLossBlocker(m); err != nil {
					p.block(m, err)
				}
			}
		case slices.ContainsFunc(untried, func(change string) bool { return trying[change] }):
			p.queued, p.status.Waiting = true, "another pool's canary"
		default:
			for _, change := range untried {
				trying[change] = true
			}
		}
	}
}

// halted pools finish what is under way and begin nothing. A rollback is never halted by the
// failure that caused it.
func (p *pool) halted() bool {
	return !p.mayReplace() || p.state.GaveUp || p.State.Halted() && !p.rolledBack()
}

// setTemplate makes the group launch the goal or, until its canary may start, the last good revision.
func (p *pool) setTemplate() {
	revision := p.goal
	if p.queued && p.mayRollBack() {
		revision = p.History.Good
	}
	// The cloud would take a new template as an order to roll.
	held := p.group.Strategy == nodegroup.Delegated && !p.mayReplace()
	// A group of virtual nodes goes with its last one, and a template would bring it back.
	gone := p.group.Name == "" && p.Max == 0
	if p.Mode != Managed || p.group.Revision == revision || held || gone {
		return
	}
	if p.group.Strategy == nodegroup.Delegated && p.canaryPending && revision == p.goal {
		if baselines := p.cloudBaselines(); len(baselines) > len(p.Awaited) {
			p.addTask(SetAwaited{p.Name, baselines})
			return
		}
	}
	p.addTask(UseRevision{p.Name, revision})
}

// adoptRevision gives a new pool its first good revision, as soon as a machine serves on it.
func (p *pool) adoptRevision() {
	if p.Mode == Managed && p.History.Good == "" && p.has(func(m *member) bool { return m.serving() && m.Revision == p.group.Revision }) {
		p.addTask(SaveHistory{p.Name: {Good: p.group.Revision}})
	}
}

// hasCanary is true once a machine of the goal exists, or has been asked for.
func (p *pool) hasCanary() bool {
	return p.unlaunched() > 0 || p.has(func(m *member) bool { return !m.outdated && m.Marks.Surplus != nodegroup.Unwanted })
}

// needsCanaryDrain is true of a pool in trial that should begin one replacement. With surge, that
// holds even if a new machine is there already, since only a drain moves pods onto it.
func (p *pool) needsCanaryDrain() bool {
	if surge, _ := p.window(); p.has((*member).replacementStarted) || surge == 0 && p.hasCanary() {
		return false
	}
	return p.Max > 0 && p.has(func(m *member) bool { return m.outdated && !m.surplus() && p.dataLossBlocker(m) == nil })
}

// evaluateCanary passes a revision once its first machine has passed its checks, has run pods of
// the pool, and has stayed healthy for the soak.
func (p *pool) evaluateCanary() {
	canary := p.canary()
	draining := p.has(func(m *member) bool {
		return m.outdated && (m.replacementStarted() || m.node.Marks.Vacating) && !m.drained && !m.needsGrowth
	})
	if canary == nil || draining || p.needsCanaryDrain() {
		return
	}
	if p.canaryChecked && p.moveCanaryPod(canary) {
		return
	}
	if end := p.soakStart(canary).Add(p.soak); p.soak > 0 && !p.passedOrWake(end) {
		p.wait(canary, Soaking, "it must stay healthy for "+p.soak.String(), end)
		p.status.AwaitsMachines = true
		return
	}
	if !p.canaryChecked {
		return
	}
	history := p.History
	history.Passed = p.goal
	p.addTask(SaveHistory{p.Name: history})
}

// soakStart is since when a canary has been healthy. Kubernetes' times cover what happened
// between rounds or before the run, and the spell what only the run has seen.
func (p *pool) soakStart(canary *member) time.Time {
	start := latest(canary.Started, canary.node.ReadyChanged)
	for _, daemon := range canary.node.Daemons {
		if daemon.Ready {
			start = latest(start, daemon.Since)
		}
	}
	for _, old := range p.filter(func(m *member) bool { return m.replacementStarted() || m.node.Marks.Vacating }) {
		for _, pod := range canary.node.Pods {
			if _, moved := old.node.Marks.Moved[pod.Workload]; moved && pod.Ready && pod.Created.Before(p.runTimer(drainedTimer, old.ID)) {
				start = latest(start, pod.ReadyChanged)
			}
		}
	}
	if p.State.FirstStarted.IsZero() {
		// A decision that is only displayed has no timers, and estimates the soak from those times.
		return start
	}
	return latest(start, p.runTimer(soakTimer, canary.ID))
}

// runHealthGates runs the file's gate once for each finished replacement, and reports whether
// all have passed.
func (p *pool) runHealthGates() bool {
	if len(p.Roll.HealthGate) == 0 || !p.state.Rolled && !p.changing() || p.rolledBack() || p.state.GaveUp || !p.mayReplace() {
		return true
	}
	newcomers := p.filter(func(m *member) bool { return p.isNew(m) && m.staying() && m.serving() })
	// A replacement is not finished until the machine it replaces has been drained.
	due := len(newcomers) - p.count(func(m *member) bool { return m.Marks.Surplus == nodegroup.Replaced && !m.drained })
	passed := true
	for i, m := range newcomers {
		hook, result, started := p.hook(HealthGate, m)
		switch {
		case result.Err != nil:
			p.fail(m, fmt.Sprintf("healthGate failed for %s: %v", m.Node, result.Err))
		case result.Finished, !started && i >= due:
			continue
		case !started:
			p.addTask(StartHook{hook})
		}
		passed = false
		p.wait(m, Soaking, "the healthGate hook", time.Time{})
	}
	return passed
}

// fail ends a pool's attempt. If it was trying a new revision, every pool that shares a change
// with it goes back to its last good one.
func (p *pool) fail(m *member, cause string) {
	if !p.giveUp(m, cause) || !p.changing() || p.queued || !p.mayReplace() || !p.mayRollBack() {
		return
	}
	failure := p.decision.Failure
	failure.Final = false
	for _, other := range p.pools {
		affected := other == p || other.changing() && other.sharesChangeWith(p) && other.mayRollBack()
		switch {
		case affected && other.Mode == NoRollback:
			setKey(&failure.kept, other.Name, other.machinesToKeep(failure.Machine.ID))
		case affected:
			history := other.History
			history.Passed, history.Failed, history.Cause = "", other.Revision, cause
			setKey(&failure.Rollback, other.Name, history)
		}
	}
}

// failOnRefusedLaunch fails the pool if the target has had no capacity for a launch.
func (p *pool) failOnRefusedLaunch() {
	if tokens := sortedKeys(p.state.refused); len(tokens) > 0 {
		p.fail(nil, "cannot launch a machine: "+p.state.refused[tokens[0]])
	}
}

// giveUp reports a failure, unless one has been already.
func (p *pool) giveUp(m *member, cause string) bool {
	if p.decision.Failure != nil || p.state.GaveUp {
		return false
	}
	// With no control plane there is nothing that the other pools could finish.
	final := p.isControlPlane() && (p.Cluster.APIError != nil || !p.has((*member).voting))
	p.decision.Failure = &Failure{Pool: p.Name, Cause: cause, Final: final}
	if m != nil {
		p.decision.Failure.Machine = m.Machine
	}
	return true
}

func (p *pool) sharesChangeWith(other *pool) bool {
	return slices.ContainsFunc(p.Changes, func(change string) bool { return slices.Contains(other.Changes, change) })
}

// finished is true of a pool with nothing left to do.
func (p *pool) finished() bool {
	return !p.busy && !p.blocked && !p.hostsSuccessor && !p.canaryPending && !p.state.GaveUp && p.Cluster.APIError == nil && len(p.Awaited) == 0 &&
		p.group.Desired == p.want && len(p.members) == p.want &&
		!p.has(func(m *member) bool { return m.needsRemoval() || !m.serving() })
}

// recordGoodRevisions commits a change once every pool that shares it has settled. Until then a
// failure in one can still take them all back.
func (r *round) recordGoodRevisions() {
	settled := make(map[*pool]bool, len(r.pools))
	for _, p := range r.pools {
		settled[p] = p.finished()
	}
	good := SaveHistory{}
	for _, p := range r.pools {
		waits := func(other *pool) bool { return other.changing() && !settled[other] && other.sharesChangeWith(p) }
		done := History{Good: p.goal}
		if settled[p] && !p.rolledBack() && p.History != done && !slices.ContainsFunc(r.pools, waits) {
			good[p.Name] = done
		}
	}
	if len(good) > 0 {
		r.decision.Tasks = append(r.decision.Tasks, Task{Actions: []Action{good}})
	}
}
