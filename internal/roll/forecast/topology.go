package forecast

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// domain numbers the values of a topology key from zero.
type domain int32

const (
	// noDomain is that of a node without the label.
	noDomain domain = -1
	// unknownDomain is that of a new node whose label is not known yet.
	unknownDomain domain = -2
)

// topology divides the nodes by the value of one label.
type topology struct {
	key string
	// domains is indexed by node.index.
	domains []domain
	byValue map[string]domain
}

func (s *state) topologyOf(key string) *topology {
	if s.topologies[key] != nil {
		return s.topologies[key]
	}
	t := &topology{key: key, domains: make([]domain, len(s.nodes)), byValue: map[string]domain{}}
	for i, n := range s.nodes {
		t.domains[i] = t.assign(n)
	}
	s.topologies[key] = t
	return t
}

func (t *topology) assign(n *node) domain {
	value, labelled := n.Labels[t.key]
	_, unknown := n.PossibleLabels[t.key]
	switch {
	case t.key == corev1.LabelHostname && n.isNew():
		value = n.object().Labels[t.key] + " (new)"
	case unknown:
		return unknownDomain
	case !labelled:
		return noDomain
	}
	d, seen := t.byValue[value]
	if !seen {
		d = domain(len(t.byValue))
		t.byValue[value] = d
	}
	return d
}

func (t *topology) of(n *node) domain { return t.domains[n.index] }

// counter keeps count of some pods in each domain, as they are bound and unbound.
type counter struct {
	id int
	*topology
	// members are the pods that it counts, bound or not.
	members []*pod
	// scope is set if only the pods on some nodes count.
	scope *spreadScope
	// counts has no zeros.
	counts map[domain]int
	// unknown is how many are on nodes of an unknown domain.
	unknown int
	// withCount has, for each count, how many domains have it. No domain has fewer than lowest.
	withCount []int
	lowest    int
}

type counterKey struct {
	term  termKey
	kind  counterKind
	scope *spreadScope
	// spec is set for affinity, where a pod counts only if it matches all the terms.
	spec digest
}

type counterKind uint8

const (
	// selected counts the pods that a term selects.
	selected counterKind = iota
	// holders counts the pods that have an anti-affinity term.
	holders
)

// counterFor returns the counter with this key, and calls members only if it is new.
func (s *state) counterFor(key counterKey, topologyKey string, members func() []*pod) *counter {
	if s.counters[key] != nil {
		return s.counters[key]
	}
	c := &counter{
		id: len(s.counters), topology: s.topologyOf(topologyKey), members: members(),
		scope: key.scope, counts: map[domain]int{}, lowest: 1,
	}
	for _, p := range c.members {
		p.counters = append(p.counters, c)
		if p.node != nil {
			c.count(p, 1)
		}
	}
	s.counters[key] = c
	return c
}

func (s *state) matching(selector podSelector) []*pod {
	if s.podIndex == nil {
		s.podIndex = newPodIndex(s.pods)
	}
	return s.podIndex.matching(selector)
}

func (c *counter) includes(p *pod) bool { return slices.Contains(p.counters, c) }

func (c *counter) count(p *pod, change int) {
	n := p.node
	d := c.of(n)
	// An Optional node may never exist, so its daemons matter only to pods on that node.
	hypothetical := p.Kind == Daemon && n.Change == Optional
	switch {
	case hypothetical && (c.scope != nil || c.key != corev1.LabelHostname):
	case c.scope != nil && !c.scope.eligible[n.index]:
	case d == unknownDomain:
		c.unknown += change
	case d != noDomain:
		c.set(d, c.counts[d]+change)
	}
}

func (c *counter) set(d domain, count int) {
	for len(c.withCount) <= count {
		c.withCount = append(c.withCount, 0)
	}
	c.withCount[c.counts[d]]--
	c.withCount[count]++
	if count == 0 {
		delete(c.counts, d)
		return
	}
	c.counts[d] = count
	c.lowest = min(c.lowest, count)
}

// least is the lowest count that is not zero. There must be one.
func (c *counter) least() int {
	for c.withCount[c.lowest] == 0 {
		c.lowest++
	}
	return c.lowest
}
