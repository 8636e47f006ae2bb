package forecast

import "slices"

// spreadScope is the nodes whose domains and pods a spread constraint counts.
type spreadScope struct {
	*topology
	eligible []bool
	// unknown is set if a new node's labels decide its domain, or whether it is eligible.
	unknown bool
	// inUse has the domains of the eligible nodes among the first `seen` of state.inUse.
	inUse map[domain]bool
	seen  int
}

type scopeKey struct {
	filter                       digest
	key, allKeys                 string
	honourAffinity, honourTaints bool
}

func (s *state) scopeFor(spec *Spec, c *spreadConstraint) *spreadScope {
	key := scopeKey{filter: spec.filterID, key: c.topologyKey, honourAffinity: c.honourAffinity, honourTaints: c.honourTaints}
	for i := range spec.spread {
		key.allKeys += spec.spread[i].topologyKey + ","
	}
	if s.scopes[key] != nil {
		return s.scopes[key]
	}
	scope := &spreadScope{topology: s.topologyOf(c.topologyKey), eligible: make([]bool, len(s.nodes)), inUse: map[domain]bool{}}
	for i, n := range s.nodes {
		eligibility := s.eligibility(spec, c, n)
		scope.eligible[i] = eligibility != never
		if eligibility == doubtful || eligibility == possible {
			scope.unknown = true
		}
	}
	s.scopes[key] = scope
	return scope
}

func (s *state) eligibility(spec *Spec, c *spreadConstraint, n *node) match {
	if c.honourTaints && !spec.tolerates(n) {
		return never
	}
	result := always
	if c.honourAffinity {
		result = spec.selects(n)
	}
	// A node counts for one of a pod's constraints only if it has the keys of all.
	for i := range spec.spread {
		switch s.topologyOf(spec.spread[i].topologyKey).of(n) {
		case noDomain:
			return never
		case unknownDomain:
			result = min(result, possible)
		}
	}
	return result
}

// domainsInUse is how many domains the scheduler would see now.
func (s *state) domainsInUse(scope *spreadScope) int {
	for _, n := range s.inUse[scope.seen:] {
		if scope.eligible[n.index] {
			scope.inUse[scope.of(n)] = true
		}
	}
	scope.seen = len(s.inUse)
	return len(scope.inUse)
}

// spreadRule is one of a pod's spread constraints.
type spreadRule struct {
	*spreadConstraint
	counter       *counter
	selectsItself bool
}

func (s *state) spreadFor(p *pod) []spreadRule {
	var rules []spreadRule
	for i := range p.spec.spread {
		constraint := &p.spec.spread[i]
		key := counterKey{term: constraint.keyFor(p.Pod), scope: s.scopeFor(p.spec, constraint)}
		c := s.counterFor(key, constraint.topologyKey, func() []*pod {
			selector := constraint.selectorFor(p.Pod)
			if selector.labels.Empty() {
				// The scheduler counts no pod for an empty selector.
				return nil
			}
			return slices.DeleteFunc(s.matching(selector), func(other *pod) bool { return other.Terminating })
		})
		rules = append(rules, spreadRule{constraint, c, c.includes(p)})
	}
	return rules
}

// skewed is true if the pod would put the node's domain too far ahead of the emptiest.
func (s *state) skewed(rule spreadRule, n *node) bool {
	c := rule.counter
	count := c.counts[c.of(n)]
	if rule.selectsItself {
		count++
	}
	if count <= rule.maxSkew || c.scope.unknown {
		return false
	}
	domains := s.domainsInUse(c.scope)
	if len(c.counts) < domains || domains < max(1, rule.minDomains) {
		return true
	}
	return count-c.least() > rule.maxSkew
}
