package roll

// capacity is what a pool has in service, as machines are let go one after another.
//
// A healthy machine goes only if enough healthy ones stay. A sick one goes only if enough stay
// that are healthy or, like it, sick and due to go. So broken machines never hold up their own
// repair, and yet a blip that makes them all look sick lets them go no faster than if they were well.
type capacity struct {
	serving, unready int
	// stuck counts the sick that must wait for a healthy machine to go first. Waiting for them in
	// turn would never end, so they count as healthy.
	stuck int
	// schedulable has the machines of each zone that can be given pods, and coming those that soon can.
	schedulable, pending map[string]int
	// idle is set while no replacement is awaited, and no machine is leaving without one.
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
		if !m.needsRemoval() || !m.unready() || m.cordoned() || m.node.Marks.Cordoned {
			continue
		}
		// Scrap goes at once, whatever else there is.
		if held := p.dataLossBlocker(m) != nil; held || !m.deadWorker() {
			c.unready++
			if held || !m.surplus() && (oneAtATime || p.isLastInZone(m, c)) {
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

// isLastInZone is true of the last machine of its zone, in a pool that can launch another first.
// A sick one matters only to pods whose volumes are there.
func (p *pool) isLastInZone(m *member, c *capacity) bool {
	others := c.schedulable[m.Zone]
	if m.serving() && !m.node.Unschedulable {
		others--
	}
	surge, _ := p.window()
	return others == 0 && surge > 0 && !m.dead() && (!m.unready() || m.hasClaims())
}
