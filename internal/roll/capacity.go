package roll

// capacity is what a pool has in service, as machines are let go one after another.
//
// A healthy machine goes only if enough healthy ones stay. A sick one goes only if enough stay
// that are healthy or, like it, sick and due to go. So broken machines never hold up their own
// repair, and yet a blip that makes them all look sick lets them go no faster than if they were well.
type capacity struct {
	serving, sick int
	// stuck counts the sick that must wait for a healthy machine to go first. Waiting for them in
	// turn would never end, so they count as healthy.
	stuck int
	// open has the machines of each zone that can be given pods, and coming those that soon can.
	open, coming map[string]int
	// quiet is set while no replacement is awaited, and no machine is leaving without one.
	quiet bool
}

func (p *pool) measure() *capacity {
	c := &capacity{open: map[string]int{}, coming: map[string]int{}}
	members := p.members
	if p.rolling() {
		members = p.those(func(m *member) bool { return !p.removalWaits(m) })
	}
	for _, m := range members {
		switch {
		case m.serving():
			c.serving++
			if !m.node.Unschedulable {
				c.open[m.Zone]++
			}
		case m.staying():
			c.coming[m.Zone]++
		}
	}
	c.quiet = len(c.coming) == 0 && p.unlaunched() == 0 && !p.has(func(m *member) bool { return m.closed() && !m.surplus() })
	// Until a canary has passed, one machine at most is replaced.
	oneAtATime := p.trial && p.has(func(m *member) bool { return !m.outdated && m.serving() })
	for _, m := range members {
		if !m.going() || !m.sick() || m.closed() || m.node.Marks.Cordoned {
			continue
		}
		// Scrap goes at once, whatever else there is.
		if held := p.holdings(m) != nil; held || !m.scrap() {
			c.sick++
			if held || !m.surplus() && (oneAtATime || p.anchorsZone(m, c)) {
				c.stuck++
			}
		}
	}
	return c
}

func (c *capacity) without(m *member) int {
	if m.sick() {
		return c.serving + c.sick - 1
	}
	return c.serving + c.stuck - 1
}

func (c *capacity) remove(m *member) {
	c.quiet = c.quiet && m.surplus()
	if m.sick() {
		c.sick--
		return
	}
	c.serving--
	if !m.node.Unschedulable {
		c.open[m.Zone]--
	}
}

// anchorsZone is true of the last machine of its zone, in a pool that can launch another first.
// A sick one matters only to pods whose volumes are there.
func (p *pool) anchorsZone(m *member, c *capacity) bool {
	others := c.open[m.Zone]
	if m.serving() && !m.node.Unschedulable {
		others--
	}
	surge, _ := p.window()
	return others == 0 && surge > 0 && !m.dead() && (!m.sick() || m.hasClaims())
}
