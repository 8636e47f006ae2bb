package roll

import (
	"cmp"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
)

// window is how many machines the pool may have too many, and too few.
func (p *pool) window() (surge, unavailable int) {
	unavailable = p.Roll.Unavailable.Down(p.want)
	if p.group.Strategy != nodegroup.InPlace {
		surge = p.Roll.Surge.Up(max(p.want, 1))
	}
	if surge == 0 {
		unavailable = max(unavailable, 1)
	}
	return surge, unavailable
}

// sortByUrgency puts machines in the order in which they should be replaced.
func (p *pool) sortByUrgency(machines []*member) {
	rank := make(map[*member]int, len(machines))
	for _, m := range machines {
		switch {
		case m.removalStarted():
		case p.failureReason(m) != "":
			rank[m] = 1
		case m.unready(), p.failsPods(m), p.hostsFailingSuccessor(m):
			rank[m] = 2
		case p.blockedByBudget(m):
			// Moving a pod that is not ready may open the budget for the others.
			if rank[m] = 6; slices.ContainsFunc(m.node.Pods, func(pod Pod) bool { return !pod.Ready && p.exhaustedBudget(pod) != nil }) {
				rank[m] = 5
			}
		case p.canaryPending && !m.hasReadyPods():
			rank[m] = 4 // a canary should be tried with pods
		default:
			rank[m] = 3
		}
	}
	slices.SortStableFunc(machines, func(a, b *member) int { return cmp.Compare(rank[a], rank[b]) })
}

// startReplacements fills the free surge slots, each with a machine in the old one's zone.
func (p *pool) startReplacements() {
	var waiting []*member
	for _, m := range p.members {
		if !m.outdated || m.surplus() || m.acted {
			continue
		}
		switch err := p.dataLossBlocker(m); {
		case err == nil && m.deadWorker():
			// There is nothing to drain or to wait for, and its group launches another.
			p.addMachineTask(m, p.terminateActions(m, false)...)
		case err == nil:
			waiting = append(waiting, m)
		case !m.cordoned():
			p.block(m, err)
		}
	}
	surge, _ := p.window()
	slots := surge - p.count(func(m *member) bool { return m.surplus() && !p.awaitsScaleDown(m) })
	if p.canaryPending {
		if slots = min(slots, 1); !p.needsCanaryDrain() {
			return
		}
	}
	// A replacement that is on its way must serve before the next is begun.
	awaited := p.unlaunched() > 0 || p.has(func(m *member) bool { return m.staying() && m.unready() || m.removalStarted() })
	if slots <= 0 || p.isControlPlane() && awaited {
		return
	}
	p.sortByUrgency(waiting)
	for _, m := range waiting[:min(slots, len(waiting))] {
		marks := m.Marks
		marks.Surplus, marks.LaunchToken = nodegroup.Replaced, p.token(m.ID)
		p.addMachineTask(m, append([]Action{MarkMachine{m.Machine, marks}}, p.launchFor(m, marks)...)...)
	}
}

func (p *pool) launchFor(m *member, marks nodegroup.Marks) []Action {
	launch := Launch{p.Name, m.Zone, marks.LaunchToken}
	marks.LaunchToken = ""
	return []Action{launch, MarkMachine{m.Machine, marks}}
}

// startRemovals takes machines out of service, as far as capacity allows. A machine's turn is
// judged anew in every round until its node is closed, so that none goes on old news.
func (p *pool) startRemovals(mayBegin bool) {
	surge, unavailable := p.window()
	if p.canaryPending && surge > 0 || p.halted() || p.queued {
		unavailable = 0
	}
	c := p.measureCapacity()
	removals := p.count(func(m *member) bool {
		return m.cordoned() && m.Marks.Surplus == nodegroup.Unwanted && len(m.node.Marks.Moved) > 0
	})
	growing := p.growingPool()
	for _, m := range p.removalCandidates(c, mayBegin, unavailable) {
		floor := p.want - unavailable
		if m.Marks.Surplus == nodegroup.Unwanted {
			floor = p.want
		}
		anchor := p.isLastInZone(m, c)
		rested := p.state.Removed.Add(p.Roll.Pause)
		switch err := p.dataLossBlocker(m); {
		case err != nil:
			p.block(m, err)
		case m.deadWorker() && m.surplus():
			p.addMachineTask(m, p.terminateActions(m, true)...)
		case p.awaitsScaleDown(m) && !p.mayGiveUpCapacity():
			m.status = MachineStatus{Phase: Outdated, Waiting: p.removalBlocker}
		case !m.surplus() && c.idle && p.abandoned(m):
			// The window may be held by drains that wait for this very machine to be replaced.
			c.remove(m)
			p.startRemoval(m)
		case c.without(m) < floor:
			if m.surplus() {
				m.status = MachineStatus{Phase: Outdated, Waiting: "its replacement"}
			}
		case m.Marks.Surplus == nodegroup.Unwanted && m.hasReadyPods() && removals >= p.removalWindow():
			m.status = MachineStatus{Phase: Outdated, Waiting: "its turn"}
		case growing != nil && p.isCapacity(m):
			m.status = MachineStatus{Phase: Outdated, Waiting: "the new machines of pool " + growing.Name}
		case m.Marks.Surplus == nodegroup.Replaced && !m.removalStarted() && p.awaitsCanaryCheck():
			m.status = MachineStatus{Phase: Outdated, Waiting: "the canary's checks"}
		case anchor && (!m.surplus() || c.pending[m.Zone] > 0 || p.unlaunched() > 0):
			m.status = MachineStatus{Phase: Outdated, Waiting: "a replacement in its zone"}
		case anchor && m.Marks.Surplus == nodegroup.Replaced && m.hasClaims():
			p.replaceAgain(m)
		case m.Marks.Surplus != nodegroup.Unwanted && !m.removalStarted() && !p.rolledBack() && !p.passedOrWake(rested):
			p.wait(m, Outdated, "the pause between machines", rested)
		default:
			if m.Marks.Surplus == nodegroup.Unwanted && m.hasReadyPods() {
				removals++
			}
			c.remove(m)
			p.startRemoval(m)
		}
	}
	for _, m := range p.members {
		if m.needsRemoval() && m.removalStarted() && !m.cordoned() && !m.acted && !m.selectedThisRound {
			p.postponeRemoval(m)
		}
	}
}

// removalCandidates lists the machines that may go if there is capacity, the most urgent first.
func (p *pool) removalCandidates(c *capacity, mayBegin bool, unavailable int) []*member {
	open := func(m *member) bool { return !m.cordoned() && !m.node.Marks.Cordoned && !m.acted }
	// These go before they are replaced, and their group then launches another.
	var unreplaced []*member
	if !p.halted() && !p.queued && (!p.canaryPending || p.mayRemoveForCanary()) && (c.unready > 0 || c.serving+c.stuck > p.want-unavailable) {
		unreplaced = p.filter(func(m *member) bool {
			return m.outdated && !m.surplus() && open(m) && (mayBegin || m.removalStarted()) && (m.unready() || unavailable > 0) &&
				!m.deadWorker() && p.dataLossBlocker(m) == nil
		})
		if p.sortByUrgency(unreplaced); p.canaryPending {
			unreplaced = unreplaced[:min(1, len(unreplaced))]
		}
	}
	next := append(p.filter(func(m *member) bool { return m.surplus() && open(m) && p.mayRemove(m) }), unreplaced...)
	// Of those that have a replacement, the ones whose zone's have all arrived go first.
	arrived := func(m *member) bool { return m.surplus() && c.pending[m.Zone] == 0 }
	slices.SortStableFunc(next, func(a, b *member) int {
		return cmp.Or(
			trueFirst(a.removalStarted(), b.removalStarted()),
			trueFirst(a.unready() && !a.joined, b.unready() && !b.joined),
			trueFirst(a.unready(), b.unready()),
			trueFirst(a.surplus(), b.surplus()),
			trueFirst(arrived(a), arrived(b)))
	})
	return next
}

// mayRemoveForCanary is true of a pool in trial that gets a canary only when a machine goes: it has no
// surge, or a machine of an abandoned revision has used it up.
func (p *pool) mayRemoveForCanary() bool {
	return !p.acted && !p.hasCanary() && !p.has(func(m *member) bool { return m.cordoned() && !m.surplus() })
}

// mayRemove is false of a machine whose roll this run leaves as it is.
func (p *pool) mayRemove(m *member) bool {
	return m.Marks.Surplus == nodegroup.Unwanted || p.mayReplace() && !p.queued
}
