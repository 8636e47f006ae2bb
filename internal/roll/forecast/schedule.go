package forecast

import (
	"cmp"
	"slices"
)

// sampleSize is how many nodes are compared once one fits. The scheduler samples a large cluster too.
const sampleSize = 100

// tier orders the nodes that can take a pod, the best first.
type tier uint8

const (
	tierInUse tier = iota
	// tierUnused needs the autoscaler to add the node.
	tierUnused
	// tierOverEstimate needs a node of unknown size to be larger than its estimate.
	tierOverEstimate
	// tierDoubtful needs the node to have a label or a device that nothing says it will have.
	tierDoubtful
	tierNone
)

// choose finds the least allocated node that can take the pod, or nil.
func (s *state) choose(r *rules, allowed func(*node) bool) (*node, tier) {
	var best *node
	bestTier, bestLoad := tierNone, 0.0
	for visited := range s.nodes {
		if visited >= sampleSize && bestTier == tierInUse {
			s.cursor = (s.cursor + visited) % len(s.nodes)
			if visited > sampleSize {
				// Few nodes fit, so the next pod should try this one first.
				s.cursor = best.index
			}
			return best, bestTier
		}
		n := s.nodes[(s.cursor+visited)%len(s.nodes)]
		noBetter := n.unused && bestTier <= tierUnused
		if noBetter || s.check(r, n).kind != noObstacle || !allowed(n) {
			continue
		}
		t := s.tierOf(r, n)
		load := n.loadWith(r.pod.requests)
		if t < bestTier || t == bestTier && load < bestLoad {
			best = n
			bestTier = t
			bestLoad = load
		}
	}
	if best != nil && len(s.nodes) > sampleSize {
		s.cursor = best.index
	}
	return best, bestTier
}

func (s *state) tierOf(r *rules, n *node) tier {
	switch {
	case r.filter.on(n) == doubtful, s.unlistedDevice(r.pod, n) >= 0:
		return tierDoubtful
	case n.unused:
		return tierUnused
	case n.estimate != nil && n.lacks(r.pod.requests, n.estimate) >= 0:
		return tierOverEstimate
	default:
		return tierInUse
	}
}

// unlistedDevice returns the index of an extended resource that the pod needs and that a new node is not known to
// have, or -1.
func (s *state) unlistedDevice(p *pod, n *node) int {
	for i := memoryResource + 1; i < len(p.requests); i++ {
		unlisted := n.limits[i] == unlimited && n.Allocatable != nil
		if p.requests[i] > 0 && unlisted && isExtended(s.resources[i]) {
			return i
		}
	}
	return -1
}

// loadWith is the scheduler's LeastAllocated score, reversed. The number of pods breaks ties.
func (n *node) loadWith(requests amounts) float64 {
	limits := n.limits
	if n.estimate != nil {
		limits = n.estimate
	}
	load := float64(len(n.pods)) / 1000
	for i := cpuResource; i <= memoryResource; i++ {
		load += float64(n.used[i]+requests[i]) / float64(max(1, limits[i]))
	}
	return load
}

// place binds a pod to a node, which is then in use.
func (s *state) place(p *pod, n *node) {
	if n.unused {
		n.unused = false
		s.inUse = append(s.inUse, n)
	}
	s.bind(p, n)
}

// preempt finds a node where the pod fits without some pods of a lower priority, and unbinds those.
func (s *state) preempt(r *rules, allowed func(*node) bool) (*node, []*pod) {
	spec := r.pod.spec
	if !spec.preempts || spec.priority <= s.lowestPriority {
		return nil, nil
	}
	for _, n := range s.inUse {
		if !allowed(n) || r.checkNode(n).kind != noObstacle {
			continue
		}
		victims := s.victimsOn(r, n)
		if len(victims) > 0 {
			return n, victims
		}
	}
	return nil, nil
}

// victimsOn unbinds as few pods as it can, as the scheduler does, or none if that does not help.
func (s *state) victimsOn(r *rules, n *node) []*pod {
	lower := filtered(n.pods, func(other *pod) bool { return other.spec.priority < r.pod.spec.priority && other.Kind != Static })
	for _, other := range lower {
		s.unbind(other)
	}
	helps := s.check(r, n).kind == noObstacle
	slices.SortStableFunc(lower, func(a, b *pod) int { return cmp.Compare(b.spec.priority, a.spec.priority) })
	var victims []*pod
	for _, other := range lower {
		s.bind(other, n)
		if helps && s.check(r, n).kind != noObstacle {
			s.unbind(other)
			victims = append(victims, other)
		}
	}
	return victims
}
