package forecast

import (
	"fmt"
	"slices"
)

// attempt names a shared proof, so that it is tried once.
type attempt struct {
	nodes     nodeSet
	resource  int
	atLeast   int64
	port      hostPort
	exclusion exclusion
}

// proveShared counts the pods that can use only these nodes against what the nodes have, for each resource that c needs.
func (p *prover) proveShared(c *candidate, nodes nodeSet) {
	group, found := p.groups[nodes]
	if !found {
		group = filtered(p.candidates, func(other *candidate) bool { return other.usable.within(nodes) })
		p.groups[nodes] = group
	}
	if len(group) < 2 {
		return
	}
	worthTrying := func(a attempt) bool {
		a.nodes = nodes
		if p.proofs[c.class] != nil || p.tried[a] {
			return false
		}
		p.tried[a] = true
		return true
	}
	for _, port := range c.pod.spec.ports {
		if worthTrying(attempt{port: port}) {
			p.countPort(group, port)
		}
	}
	for _, e := range c.exclusions {
		if worthTrying(attempt{exclusion: e}) {
			p.countExclusion(group, e)
		}
	}
	for resource, amount := range c.pod.requests {
		if amount > 0 && worthTrying(attempt{resource: resource}) {
			p.sumRequests(group, resource)
		}
	}
	for resource, amount := range c.pod.requests {
		if amount > 0 && worthTrying(attempt{resource: resource, atLeast: amount}) {
			p.countLargePods(group, resource, amount)
		}
	}
}

func filtered[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// extent is how many pods a group has, and the nodes that any of them can use.
func (p *prover) extent(group []*candidate) (int, nodeSet) {
	pods := 0
	union := make([]byte, (len(p.nodes)+7)/8)
	for _, c := range group {
		pods += c.count
		for i := range union {
			union[i] |= c.usable[i]
		}
	}
	return pods, nodeSet(union)
}

func (p *prover) countPort(group []*candidate, port hostPort) {
	// Pods on two other addresses would not conflict with each other.
	everywhere := hostPort{port.Port, port.Protocol, anyAddress}
	group = filtered(group, func(c *candidate) bool {
		return slices.Contains(c.pod.spec.ports, port) || slices.Contains(c.pod.spec.ports, everywhere)
	})
	pods, nodes := p.extent(group)
	p.record(group, pods-nodes.size(), fmt.Sprintf("%d pods need %s, which is free on %s", pods, port, plural(nodes.size(), "node")))
}

func (p *prover) countExclusion(group []*candidate, e exclusion) {
	// Pods that only have the term may share a domain, and so may those that it only selects.
	var involved []*candidate
	var both, holding, selected int
	for _, c := range group {
		holds, isSelected := e.holders.includes(c.pod), e.selected.includes(c.pod)
		switch {
		case holds && isSelected:
			both += c.count
		case holds:
			holding = 1
		case isSelected:
			selected = 1
		default:
			continue
		}
		involved = append(involved, c)
	}
	_, nodes := p.extent(involved)
	domains, known := p.domainsIn(nodes, e.holders.topology)
	if known {
		p.record(involved, both+holding+selected-domains, describeExclusion(e, domains))
	}
}

func (p *prover) sumRequests(group []*candidate, resource int) {
	group = filtered(group, func(c *candidate) bool { return c.pod.requests[resource] > 0 })
	_, nodes := p.extent(group)
	var requested, free, largest int64
	for _, c := range group {
		requested += int64(c.count) * c.pod.requests[resource]
		largest = max(largest, c.pod.requests[resource])
	}
	for n := range p.nodesIn(nodes) {
		if n.free(resource) >= requested-free {
			return
		}
		free += n.free(resource)
	}
	name := p.resources[resource]
	cause := fmt.Sprintf("the pods that move request %s of %s, and the nodes left have %s free", formatAmount(name, requested), name, formatAmount(name, free))
	if resource == podsResource {
		cause = fmt.Sprintf("%d pods move, and the limit of pods on the nodes left allows %d", requested, free)
	}
	p.record(group, int((requested-free+largest-1)/largest), cause)
}

// countLargePods leaves out each node's free capacity that is too small to use.
func (p *prover) countLargePods(group []*candidate, resource int, size int64) {
	group = filtered(group, func(c *candidate) bool { return c.pod.requests[resource] >= size })
	pods, nodes := p.extent(group)
	slots := 0
	for n := range p.nodesIn(nodes) {
		slots += int(min(int64(pods), n.free(resource)/size))
	}
	name := p.resources[resource]
	p.record(group, pods-slots, fmt.Sprintf("%d pods request at least %s of %s each, and the nodes left can take %d", pods, formatAmount(name, size), name, slots))
}

// record notes a proof, if the group is short of nodes. Pods of a higher priority are part of it
// but are not named, since they would preempt the others.
func (p *prover) record(group []*candidate, short int, cause string) {
	if short <= 0 {
		return
	}
	found := &proof{short: short, cause: cause}
	for _, c := range group {
		found.among = append(found.among, c.pod.Owner)
		found.worst += len(c.waiting)
		if c.pod.spec.priority == p.priority && p.proofs[c.class] == nil {
			p.proofs[c.class] = found
		}
	}
	found.worst = max(found.worst, short)
	slices.SortFunc(found.among, compareRefs)
	found.among = slices.Compact(found.among)
}
