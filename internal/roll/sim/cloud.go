package sim

import (
	"slices"
	"time"
)

// cloudRoll is the state of a cloud's own roll of a delegated group, one machine at a time.
type cloudRoll struct {
	// extra is set while the cloud has raised the group's size by one.
	extra bool
	// since is when it last made progress.
	since   time.Time
	ticking bool
}

const (
	cloudFailure     = "new machines did not join"
	cloudTick        = 5 * time.Second
	cloudJoinTimeout = 2 * time.Minute
)

func (g *group) rollByCloud() {
	stale := func(m *machine) bool { return m.Revision != g.Revision }
	switch {
	case slices.ContainsFunc(g.members, stale):
		if !g.cloud.ticking {
			g.cloud.ticking, g.cloud.since = true, g.w.now
			g.w.After(cloudTick, func() { g.tickCloud(stale) })
		}
	case g.cloud.extra:
		g.cloud.extra = false
		if !g.cancelLaunch() && len(g.members) > 0 {
			g.members[len(g.members)-1].terminate(true)
		}
	}
}

func (g *group) tickCloud(stale func(*machine) bool) {
	old := find(g.members, func(m *machine) bool { return stale(m) && !m.healthy() })
	if old == nil {
		old = find(g.members, stale)
	}
	if old == nil {
		g.cloud.ticking = false
		if g.Failure == cloudFailure {
			g.Failure = ""
		}
		return
	}
	g.w.After(cloudTick, func() { g.tickCloud(stale) })
	waiting := len(g.orders) > 0 || slices.ContainsFunc(g.members, func(m *machine) bool { return !stale(m) && !m.healthy() })
	switch {
	case !g.cloud.extra:
		g.cloud.extra, g.cloud.since = true, g.w.now
		g.add(old.Zone)
	case !waiting:
		// The cloud's own drain is not simulated.
		g.cloud.extra, g.cloud.since = false, g.w.now
		if old.node != nil {
			old.node.Unschedulable = true
			old.node.collectPods()
		}
		g.accountForLoss(old, false)
		old.terminate(true)
	case g.w.now.Sub(g.cloud.since) > cloudJoinTimeout && g.Failure == "":
		g.Failure = cloudFailure
	}
}
