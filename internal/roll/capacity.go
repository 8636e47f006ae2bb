package roll

// capacity is what a pool has in service, as a round chooses machines for removal one after another.
//
// A healthy machine is removed only if enough healthy ones stay. An unready one is removed only if enough
// stay that are healthy, or also unready and due for removal. So broken machines never block their own
// repair, and a short outage that makes them all look unready does not speed up their removal.
type capacity struct {
	serving, unready int
	// stuck counts the unready machines that must wait until a healthy one is removed. They count as healthy, or
	// each would wait for the other.
	stuck int
	// schedulable counts, by zone, the machines that can get pods, and pending those that soon can.
	schedulable, pending map[string]int
	// idle is set while no replacement is awaited, and no machine is being removed without one.
	idle bool
}

func (p *pool) measureCapacity() *capacity {
	c := &capacity{schedulable: map[string]int{}, pending: map[string]int{}}
	members := p.members
	if p.rolling() {
		members = p.filter(func(m *member) bool { return !p.awaitsScaleDown(m) })
	}
	for _, m := range members {
		switch {
		case m.serving():
			c.serving++
			if !m.node.Unschedulable {
				c.schedulable[m.Zone]++
			}
		case m.staying():
			c.pending[m.Zone]++
		}
	}
	c.idle = len(c.pending) == 0 && p.unlaunched() == 0 && !p.has(func(m *member) bool { return m.cordoned() && !m.surplus() })
	// Until a canary has passed, one machine at most is replaced.
	oneAtATime := p.canaryPending && p.has(func(m *member) bool { return !m.outdated && m.serving() })
	for _, m := range members {
		if !m.needsRemoval() || !m.unready() || m.outOfService() {
			continue
		}
		// Dead workers are removed at once, and do not count against `unavailable`.
		if held := m.holdsData(); held || !m.deadWorker() {
			c.unready++
			waitsForHealthy := !m.surplus() && (oneAtATime || p.isLastInZone(m, c))
			if held || waitsForHealthy {
				c.stuck++
			}
		}
	}
	return c
}

func (c *capacity) without(m *member) int {
	if m.unready() {
		return c.serving + c.unready - 1
	}
	return c.serving + c.stuck - 1
}

func (c *capacity) remove(m *member) {
	c.idle = c.idle && m.surplus()
	if m.unready() {
		c.unready--
		return
	}
	c.serving--
	if !m.node.Unschedulable {
		c.schedulable[m.Zone]--
	}
}

// isLastInZone is true of the last machine of its zone, in a pool that can launch another first. An unready one
// counts only if its pods have volumes.
func (p *pool) isLastInZone(m *member, c *capacity) bool {
	others := c.schedulable[m.Zone]
	if m.serving() && !m.node.Unschedulable {
		others--
	}
	surge, _ := p.window()
	return others == 0 && surge > 0 && !m.dead() && (!m.unready() || m.node.HasClaims())
}
