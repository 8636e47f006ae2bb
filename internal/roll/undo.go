package roll

import (
	"cmp"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// finishMarks completes tasks that were cut off half way. Until then the pool's size is in doubt.
func (p *pool) finishMarks() {
	for _, m := range p.members {
		switch marks := m.Marks; {
		case p.state.refused[marks.LaunchToken] != "":
			marks.Surplus, marks.LaunchToken = "", ""
			p.addMachineTask(m, MarkMachine{m.Machine, marks})
		case marks.LaunchToken != "":
			p.addMachineTask(m, p.launchFor(m, marks)...)
		case marks.TakesSurplusFrom != "":
			relieved := p.filter(func(old *member) bool { return old.ID == marks.TakesSurplusFrom && old.surplus() })
			p.addMachineTask(m, finishSurplusMove(m, marks, relieved...)...)
		}
	}
}

// finishSurplusMove finishes moving a surplus mark to m.
func finishSurplusMove(m *member, marks nodegroup.Marks, relieved ...*member) []Action {
	var actions []Action
	for _, old := range relieved {
		actions = append(actions, clearSurplus(old))
	}
	marks.TakesSurplusFrom = ""
	return append(actions, MarkMachine{m.Machine, marks})
}

// clearSurplus makes a surplus machine count towards its pool's size again.
func clearSurplus(m *member) Action {
	marks := m.Marks
	marks.Surplus = ""
	return MarkMachine{m.Machine, marks}
}

// undoRemovals keeps machines that were on their way out and need not be any more, because the change
// failed or the file went back. What was launched for them goes instead.
func (p *pool) undoRemovals() {
	if p.Options.Scope == Grow || p.Options.NoWait || p.Cluster.APIError != nil {
		return
	}
	if p.mayReplace() {
		p.moveSurplusMarks(p.filter(func(m *member) bool { return !m.outdated && m.Marks.Surplus == nodegroup.Replaced }))
	}
	if p.isControlPlane() && p.state.GaveUp && !p.acted {
		p.removeFailedReplacement()
	}
	// A sound machine that was only marked for replacement must not keep a faulty one from its turn.
	urgent := p.mayReplace() && p.has(func(m *member) bool { return !m.replacementStarted() && p.failsPods(m) })
	for _, m := range p.members {
		switch {
		case m.acted:
		case m.Marks.Replace && (p.state.GaveUp || urgent && m.replacementStarted()) && p.failureReason(m) == "":
			marks := m.Marks
			marks.Replace = false
			p.addMachineTask(m, MarkMachine{m.Machine, marks})
		case p.state.GaveUp && !p.isControlPlane() && p.mayBeNeededAgain(m):
			p.addMachineTask(m, clearSurplus(m))
		case m.staying() && m.removalStarted() && (m.up() || p.group.Strategy != nodegroup.InPlace):
			p.returnToService(m)
		case m.staying() && m.removalStarted() && p.Quorum && p.passedOrWake(m.Started.Add(p.Roll.JoinTimeout/2)):
			// If it has lost its member, it cannot come up until the mark is gone.
			p.returnToService(m)
		}
	}
}

// mayBeNeededAgain is true of a sound machine that a shrink has closed. If its pods did not work
// elsewhere, they can come back. One that this run launched was never part of the pool's old size.
func (p *pool) mayBeNeededAgain(m *member) bool {
	shrinking := m.Marks.Surplus == nodegroup.Unwanted && m.cordoned() && !m.Unlisted
	return shrinking && p.isCapacity(m) && !p.isNew(m)
}

// moveSurplusMarks moves the surplus marks of machines that can stay to those that are less use. If there
// is none, the replacement is sound or yet to appear, and in the first case the machine goes as planned
// unless the roll was cancelled.
func (p *pool) moveSurplusMarks(kept []*member) {
	if len(kept) == 0 {
		return
	}
	heirs := map[string][]*member{}
	for _, m := range p.members {
		if !m.surplus() && (m.outdated || m.unready() && !m.removalStarted()) && p.dataLossBlocker(m) == nil {
			heirs[m.Zone] = append(heirs[m.Zone], m)
		}
	}
	uselessFirst := func(a, b *member) int {
		return cmp.Or(trueFirst(a.outdated, b.outdated), trueFirst(!a.joined, !b.joined), trueFirst(a.unready(), b.unready()),
			trueFirst(p.failsPods(a), p.failsPods(b)))
	}
	for _, inZone := range heirs {
		slices.SortStableFunc(inZone, uselessFirst)
	}
	unlaunched := p.unlaunched()
	for _, m := range kept {
		if len(heirs) == 0 {
			switch {
			case unlaunched > 0 && (p.state.GaveUp || p.Options.Cancel):
				// In this order, being cut off leaves a machine too many rather than too few.
				p.addMachineTask(m, clearSurplus(m), CancelLaunch{p.Name})
				unlaunched--
			case unlaunched == 0 && !m.unready():
				p.removeReplacement(m)
			}
			continue
		}
		zone := slices.MinFunc(sortedKeys(heirs), func(x, y string) int {
			return cmp.Or(uselessFirst(heirs[x][0], heirs[y][0]), trueFirst(x == m.Zone, y == m.Zone))
		})
		heir := heirs[zone][0]
		if m.unready() && !heir.outdated {
			continue
		}
		if heirs[zone] = heirs[zone][1:]; len(heirs[zone]) == 0 {
			delete(heirs, zone)
		}
		p.moveSurplusMark(m, heir)
	}
}

// removeReplacement lets another machine go in place of one that the operator wants kept, or
// that cannot be drained.
func (p *pool) removeReplacement(m *member) {
	if !p.Options.Cancel && p.dataLossBlocker(m) == nil {
		return
	}
	free := p.filter(func(other *member) bool {
		return !other.surplus() && !other.acted && p.dataLossBlocker(other) == nil && other.Started.After(m.Started)
	})
	if len(free) == 0 {
		return
	}
	p.moveSurplusMark(m, slices.MinFunc(free, func(a, b *member) int {
		return cmp.Or(trueFirst(!p.blockedByBudget(a), !p.blockedByBudget(b)), trueFirst(a.Zone == m.Zone, b.Zone == m.Zone), b.Started.Compare(a.Started))
	}))
}

// moveSurplusMark moves a surplus mark, in steps that leave the pool's size known wherever they are cut off.
func (p *pool) moveSurplusMark(kept, heir *member) {
	marks := heir.Marks
	marks.Surplus, marks.TakesSurplusFrom = nodegroup.Unwanted, kept.ID
	if heir.outdated {
		marks.Surplus = nodegroup.Replaced
	}
	kept.acted = true
	p.addMachineTask(heir, append([]Action{MarkMachine{heir.Machine, marks}}, finishSurplusMove(heir, marks, kept)...)...)
}

// replaceAgain is for a machine whose volumes need a replacement in its zone, when that one has
// been taken away. A machine of another zone goes in its stead, if one can be spared.
func (p *pool) replaceAgain(m *member) {
	switch spare := p.leastNeeded(1); {
	case len(spare) == 0, spare[0].hasClaims(), p.dataLossBlocker(spare[0]) != nil:
		p.addMachineTask(m, clearSurplus(m))
	case !spare[0].acted:
		p.moveSurplusMark(m, spare[0])
	}
}

// returnToService takes back a machine that stays after all, or has been reconfigured in place.
// Its node stays closed, with the note of who deregistered it, until markNodes opens it.
func (p *pool) returnToService(m *member) {
	var actions []Action
	if m.deregistered() && !m.externallyDeregistered() {
		actions = append(actions, SetBalanced{m.Machine, true})
	}
	p.addMachineTask(m, append(actions, MarkMachine{Machine: m.Machine})...)
	p.wait(m, Returning, "", time.Time{})
}

// externallyDeregistered is true of a machine that someone else has deregistered. A roll does that only after
// closing the node, unless there was no node to close.
func (m *member) externallyDeregistered() bool {
	if m.node.Marks.Cordoned {
		return m.node.Marks.ExternallyDeregistered
	}
	return m.deregistered() && m.joined && (!m.removalStarted() || m.node.Created.Before(m.Marks.RemovalStarted.Add(-clockSkew)))
}
