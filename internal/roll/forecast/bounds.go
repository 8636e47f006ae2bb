package forecast

import "fmt"

// capacityFor is an upper bound on how many of a class's pods its usable nodes can take, and says what limits that.
func (p *prover) capacityFor(c *candidate) (int, string) {
	slots := make([]int, len(p.nodes))
	total := 0
	limiting := obstacle{}
	var limited *node
	for n := range p.nodesIn(c.usable) {
		count, limit := slotsOn(n, c.class)
		slots[n.index] = count
		total += count
		if limited == nil {
			limiting, limited = limit, n
		}
	}
	best, cause := len(c.pods), ""
	if total < best {
		best = total
		cause = p.describe(c.rules, limiting, limited) + " on " + shareOfNodes(c.usable.size(), c.usable.size())
	}
	for _, e := range c.exclusions {
		if !e.holders.includes(c.pod) || !e.selected.includes(c.pod) {
			continue
		}
		domains, known := p.domainsIn(c.usable, e.holders.topology)
		if known && domains < best {
			best = domains
			cause = describeExclusion(e, domains)
		}
	}
	for _, rule := range c.spread {
		count, known := p.spreadCapacity(c, rule, slots)
		if known && count < best {
			best = count
			cause = fmt.Sprintf("topology spread by %s lets the nodes left take %d", rule.topologyKey, count)
		}
	}
	return best, cause
}

// slotsOn is how many of the class's pods a usable node can take, and what stops one more.
func slotsOn(n *node, c *class) (int, obstacle) {
	if len(c.pod.spec.ports) > 0 {
		return 1, obstacle{portTaken, 0}
	}
	slots, limit := int64(len(c.pods)), obstacle{}
	for i, amount := range c.pod.requests {
		if amount > 0 && n.free(i)/amount < slots {
			slots, limit = n.free(i)/amount, obstacle{resourceShort, i}
		}
	}
	return int(slots), limit
}

func (n *node) free(resource int) int64 {
	if n.limits[resource] == unlimited {
		return unlimited
	}
	return max(0, n.limits[resource]-n.used[resource])
}

// domainsIn counts the domains of some nodes. It is false if one may lack the label, since
// anti-affinity does not apply there.
func (s *state) domainsIn(nodes nodeSet, t *topology) (int, bool) {
	seen := map[domain]bool{}
	for n := range s.nodesIn(nodes) {
		if t.of(n) < 0 {
			return 0, false
		}
		seen[t.of(n)] = true
	}
	return len(seen), true
}

func describeExclusion(e exclusion, domains int) string {
	return fmt.Sprintf("pod anti-affinity allows one pod for each %s, and the nodes left have %d free", e.holders.key, domains)
}

// spreadCapacity bounds how many of a class's pods a spread constraint lets in. No domain can get
// further than maxSkew ahead of the most that the emptiest could ever hold.
func (p *prover) spreadCapacity(c *candidate, rule spreadRule, slots []int) (int, bool) {
	counter := rule.counter
	if counter.scope.unknown || !rule.selectsItself {
		return 0, false
	}
	room := make(map[domain]int, len(counter.byValue))
	certain := make([]bool, len(counter.byValue))
	for i, n := range p.nodes {
		if !counter.scope.eligible[i] {
			continue
		}
		room[counter.of(n)] += slots[i]
		if n.Change != Optional {
			certain[counter.of(n)] = true
		}
	}
	// Pods that have yet to leave a domain count in it while others are scheduled.
	leaving := map[domain]int{}
	others := -len(c.pods)
	for _, member := range counter.members {
		if member.node != nil && member.node.Change != Optional {
			continue
		}
		others++
		from := p.before[member.Node]
		if from == nil {
			continue
		}
		d, exists := counter.byValue[from.Labels[counter.key]]
		if exists {
			leaving[d]++
		}
	}
	emptiest := len(counter.members)
	for d, count := range room {
		if certain[d] {
			emptiest = min(emptiest, counter.counts[d]+leaving[d]+count+others)
		}
	}
	if len(room) < rule.minDomains && len(room)+p.vanishingDomains(counter.topology, room) < rule.minDomains {
		emptiest = 0
	}
	total := 0
	for d, count := range room {
		total += min(count, max(0, emptiest+rule.maxSkew-counter.counts[d]))
	}
	return total, true
}

// vanishingDomains counts those that nodes have now and that are not among the remaining ones.
func (p *prover) vanishingDomains(t *topology, remaining map[domain]int) int {
	vanishing := map[string]bool{}
	for _, n := range p.before {
		value, labelled := n.Labels[t.key]
		d, exists := t.byValue[value]
		_, remains := remaining[d]
		if labelled && (!exists || !remains) {
			vanishing[value] = true
		}
	}
	return len(vanishing)
}
