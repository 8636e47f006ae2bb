package ocidouble

import "slices"

// members is the behaviour of every kind of pool: it keeps a number of machines, spread over its placements.
type members struct {
	size     int
	stalled  bool // it launches nothing
	machines []*resource
	// placements returns them as the pool has them now. launch makes a machine in one, or refuses.
	placements func() []document
	launch     func(placement document, serial int) *resource
	serial     int
}

func (m *members) active() []*resource {
	return filterSlice(m.machines, func(res *resource) bool { return !res.deletionStarted() })
}

// steady reports whether the pool has its size, with no machine launching or terminating.
func (m *members) steady() bool {
	return len(m.active()) == m.size && !slices.ContainsFunc(m.machines, func(res *resource) bool { return !res.ready() && !res.isDeleted() })
}

// emptiest returns the placement whose availability domain has the fewest machines.
func (m *members) emptiest() document {
	count := map[string]int{}
	for _, res := range m.active() {
		count[res.text("availabilityDomain")]++
	}
	return slices.MinFunc(m.placements(), func(a, b document) int {
		return count[a.text("availabilityDomain")] - count[b.text("availabilityDomain")]
	})
}

// fill brings a pool to its size. The oldest machines go first, and their volumes with them.
func (c *Cloud) fill(pool *resource) {
	m := pool.members
	active := m.active()
	for _, res := range active[:max(len(active)-m.size, 0)] {
		c.terminate(res, true)
	}
	for n := len(active); n < m.size && !m.stalled; n++ {
		var res *resource
		if attempt(func() { res = m.launch(m.emptiest(), m.serial) }) != nil {
			return // the pool stays short, and tries again after the next change
		}
		res.machine.pool, m.machines = pool, append(m.machines, res)
		m.serial++
	}
}

// member returns one of a pool's machines that is not terminated.
func (c *Cloud) member(pool *resource, id string) *resource {
	res := c.live(instances, id)
	if res.machine.pool != pool {
		notFound()
	}
	return res
}

// faultDomainOf cycles through those that a placement allows.
func faultDomainOf(allowed []string, serial int) *string {
	if len(allowed) == 0 {
		allowed = faultDomains
	}
	return &allowed[serial%len(allowed)]
}

func checkSize(size int, placements []document) {
	if size < 0 || len(placements) == 0 {
		invalid("A pool needs a size that is not negative, and a placement")
	}
}
