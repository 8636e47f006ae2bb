package preflight

import (
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// A meter says how much of something scarce, such as a quota's vCPUs, each machine takes.
type meter struct {
	// next is for a group's nth machine, counted from 0: the least that it can take, and what it is likely to.
	next func(g group, n int) (least, likely int)
	// old is what a machine gives back.
	old func(g group, machine provider.OldMachine) int
}

// demand is how much more than now a run needs. Each figure is at least the one before.
type demand struct {
	// certain is needed in whatever order the pools go, and peak if they roll at the same time.
	certain, peak int
	// toRoll lets any one pool be rolled afterwards, and toScale every pool reach its maximum.
	toRoll, toScale int
	// surges is set if certain includes more than one extra machine of a pool, and keeps if it includes kept ones.
	surges, keeps bool
}

// usage is what one group takes, beyond what it has now.
type usage struct {
	// growth is for the machines that it gains, and replaced what is left over from its roll.
	growth, replaced int
	// peak is the most that it takes at any moment of its roll.
	peak int
}

func (m meter) demandOf(groups []group) (d demand) {
	least := cloudkit.Map(groups, m.leastUsage)
	var growth, savings, atEnd int
	for _, u := range least {
		growth += u.growth
		savings += min(0, u.replaced)
		atEnd += u.growth + u.replaced
	}
	d.certain = atEnd
	for i, g := range groups {
		// Other pools may have made room first. Workers roll once the others have grown, and the control plane before.
		needed := least[i].peak + savings - min(0, least[i].replaced)
		if g.Role == nodegroup.Worker {
			needed += growth - least[i].growth
		}
		if least[i].peak > 0 && needed >= d.certain {
			d.certain = needed
			d.surges, d.keeps = g.Surge > 1 && !g.Delegated, g.Kept > 0 && g.KeptAtOnce
		}
	}

	var final, widestSurge, scaling int
	for _, g := range groups {
		u := m.likelyUsage(g)
		if g.Role == nodegroup.Worker {
			d.peak += u.peak
		} else {
			d.peak += u.growth + max(0, u.replaced)
		}
		final += u.growth + u.replaced - m.sumOld(g, slices.Concat(g.Removed, g.Replaced[:g.Kept]))
		scaling += m.likely(g, g.Want, g.Max-g.Want)
		if g.Want > 0 {
			widestSurge = max(widestSurge, m.likely(g, g.Want, g.Surge))
		}
	}
	d.peak = max(d.peak, d.certain)
	d.toRoll = max(d.peak, final+widestSurge)
	d.toScale = max(d.toRoll, final+scaling)
	return d
}

// leastUsage follows a roll in batches, each of which is gone before the next is launched.
func (m meter) leastUsage(g group) (u usage) {
	u.replaced = -m.sumOld(g, g.Released)
	u.growth = m.least(g, g.Size, g.Want-g.Size)
	if g.TemporaryCanary {
		u.peak = m.least(g, 0, 1)
	}
	old := cloudkit.Map(g.Replaced, func(machine provider.OldMachine) int { return m.old(g, machine) })
	slices.Sort(old)
	slices.Reverse(old)
	if g.KeptAtOnce {
		clear(old[len(old)-g.Kept:])
	}
	each, batch := m.leastSuccessor(g), max(g.Surge, 1)
	if g.Delegated {
		batch = 1
	}
	for full := 0; len(old) > 0; {
		size, grown := min(batch, len(old)), u.growth
		if g.Canary && len(old) == len(g.Replaced) {
			size, grown = 1, 0
		} else {
			full++
		}
		// With unavailable machines, all but the first batch may follow the removal of some.
		if g.Surge > 0 && (g.Unavailable == 0 || full <= 1) {
			u.peak = max(u.peak, u.replaced+grown+size*each)
		}
		u.replaced += size*each - sum(old[:size])
		old = old[size:]
	}
	return u
}

// leastSuccessor is what any replacement takes, whichever of the group's machines it stands for.
func (m meter) leastSuccessor(g group) int {
	least := m.least(g, 0, 1)
	for n := range g.Want + g.Surge {
		least = min(least, m.least(g, n, 1))
	}
	return least
}

func (m meter) likelyUsage(g group) (u usage) {
	u.growth = m.likely(g, g.Size-g.Unlaunched, g.Want-g.Size+g.Unlaunched)
	released := m.sumOld(g, g.Released)
	u.replaced = m.likely(g, 0, len(g.Replaced)) - m.sumOld(g, g.Replaced[g.Kept:]) - released
	surge := min(g.Surge, len(g.Replaced))
	if g.Delegated && len(g.Replaced) > 0 {
		// EKS adds up to two machines in each zone.
		surge = max(surge, 2*len(cloudkit.SortedSet(g.Zones)))
	}
	if g.TemporaryCanary {
		surge = 1
	}
	lastToGo := g.Replaced[max(g.Kept, len(g.Replaced)-surge):]
	u.peak = u.growth + max(m.likely(g, g.Want, surge), u.replaced+released+m.sumOld(g, lastToGo))
	return u
}

func (m meter) least(g group, first, count int) (total int) {
	for n := range count {
		least, _ := m.next(g, first+n)
		total += least
	}
	return total
}

func (m meter) likely(g group, first, count int) (total int) {
	for n := range count {
		_, likely := m.next(g, first+n)
		total += likely
	}
	return total
}

func (m meter) sumOld(g group, machines []provider.OldMachine) int {
	return sum(cloudkit.Map(machines, func(machine provider.OldMachine) int { return m.old(g, machine) }))
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

// smallerRun says how the file could ask for less.
func (d demand) smallerRun(groups []group) string {
	switch {
	case d.keeps:
		return "take out roll.keep"
	case d.surges:
		return "lower roll.surge"
	case slices.ContainsFunc(groups, func(g group) bool {
		return g.Role == nodegroup.Worker && len(g.Replaced) > 0 && g.Surge > 0 && !g.Delegated
	}):
		return "roll with `surge: 0` and `unavailable: 1`"
	}
	return "ask for fewer machines"
}
