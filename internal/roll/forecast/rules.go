package forecast

// rules are all that decide where one pod can run.
type rules struct {
	pod     *pod
	filter  *filter
	volumes []volumeRule
	// exclusions concern the pod as a holder or as one that is selected, and avoid has the other side of each.
	exclusions []exclusion
	avoid      []*counter
	affinity   affinityRule
	spread     []spreadRule
}

type volumeRule struct {
	*Volume
	filter *filter
}

func (s *state) rulesFor(p *pod) *rules {
	r := &rules{pod: p, filter: s.filterFor(p.spec), exclusions: s.exclusionsFor(p), affinity: s.affinityFor(p), spread: s.spreadFor(p)}
	for _, claim := range p.Claims {
		v := s.volumes[claim]
		if v != nil {
			r.volumes = append(r.volumes, volumeRule{v, s.filterForVolume(v)})
		}
	}
	for _, e := range r.exclusions {
		if e.holders.includes(p) {
			r.avoid = append(r.avoid, e.selected)
		}
		if e.selected.includes(p) {
			r.avoid = append(r.avoid, e.holders)
		}
	}
	return r
}

// obstacle is what keeps a pod off a node. The zero value is none.
type obstacle struct {
	kind obstacleKind
	// which is an index into the list that the kind refers to, such as the pod's ports.
	which int
}

type obstacleKind uint8

const (
	noObstacle obstacleKind = iota
	nodeUnsuitable
	volumeElsewhere
	spreadKeyMissing
	affinityKeyMissing
	resourceShort
	portTaken
	antiAffinityBroken
	affinityUnmet
	spreadSkewed
)

// checkNode finds an obstacle that does not depend on other pods.
func (r *rules) checkNode(n *node) obstacle {
	if r.filter.on(n) == never {
		return obstacle{nodeUnsuitable, 0}
	}
	for i := range r.volumes {
		if r.volumes[i].filter.on(n) == never {
			return obstacle{volumeElsewhere, i}
		}
	}
	for i := range r.spread {
		if r.spread[i].counter.of(n) == noDomain {
			return obstacle{spreadKeyMissing, i}
		}
	}
	for i, c := range r.affinity.terms {
		if c.of(n) == noDomain {
			return obstacle{affinityKeyMissing, i}
		}
	}
	return obstacle{}
}

// checkCapacity also finds the obstacles that stay however many more pods are bound.
func (r *rules) checkCapacity(n *node) obstacle {
	found := r.checkNode(n)
	if found.kind != noObstacle {
		return found
	}
	resource := n.lacks(r.pod.requests, n.limits)
	if resource >= 0 {
		return obstacle{resourceShort, resource}
	}
	port := n.takenPort(r.pod.spec)
	if port >= 0 {
		return obstacle{portTaken, port}
	}
	for i, c := range r.avoid {
		if c.counts[c.of(n)] > 0 {
			return obstacle{antiAffinityBroken, i}
		}
	}
	return obstacle{}
}

// check finds any obstacle that the scheduler would find now.
func (s *state) check(r *rules, n *node) obstacle {
	found := r.checkCapacity(n)
	if found.kind != noObstacle {
		return found
	}
	term := r.affinity.unmet(n)
	if term >= 0 {
		return obstacle{affinityUnmet, term}
	}
	for i := range r.spread {
		if s.skewed(r.spread[i], n) {
			return obstacle{spreadSkewed, i}
		}
	}
	return obstacle{}
}
