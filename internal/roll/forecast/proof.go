package forecast

import (
	"iter"
	"math/bits"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// proof shows that some pods have no node, in whatever order they are scheduled.
type proof struct {
	// among are the workloads of which at least one has such a pod, sorted.
	among []Ref
	// short is how many pods have no node at least, and worst how many may have none.
	short, worst int
	cause        string
}

// candidate is a class, with the nodes that it could use given the pods that cannot be preempted.
type candidate struct {
	*class
	usable nodeSet
	// count is how many of its pods could have a node, if no other pod moved.
	count int
}

// prover looks for proofs about the pods of one priority.
type prover struct {
	*simulation
	priority int32
	// candidates have that priority or a higher one.
	candidates []*candidate
	proofs     map[*class]*proof
	groups     map[nodeSet][]*candidate
	tried      map[attempt]bool
}

// prove looks for proofs where the simulation failed. Afterwards the state has only the pods that cannot be
// preempted.
func (sim *simulation) prove() map[*class]*proof {
	proofs := map[*class]*proof{}
	priorities := sets.New[int32]()
	for _, c := range sim.classes {
		if c.provable() && len(c.waiting) > 0 {
			priorities.Insert(c.pod.spec.priority)
		}
	}
	if len(priorities) == 0 {
		return proofs
	}
	sim.undo()
	for _, priority := range sets.List(priorities) {
		// A pod that preempts may free more capacity than it takes, and its victims may fit elsewhere.
		sim.keepOnlyFrom(max(priority, sim.preemptor))
		p := &prover{simulation: sim, priority: priority, proofs: proofs, groups: map[nodeSet][]*candidate{}, tried: map[attempt]bool{}}
		p.run()
	}
	return proofs
}

func (c *class) provable() bool {
	return c.pod.Serving() && !c.preempted && !c.pod.spec.otherScheduler
}

// finishes is true of a pod that may end by itself, and so free its capacity.
func (p *pod) finishes() bool { return p.Kind == JobPod || p.Kind == LastJobAttempt || p.spec.finishes }

// undo reverts all that the simulation did to the pods.
func (sim *simulation) undo() {
	for _, c := range sim.classes {
		for _, p := range c.pods {
			sim.unbind(p)
		}
	}
	for p, n := range sim.displaced {
		sim.bind(p, n)
	}
}

// keepOnlyFrom unbinds the pods that may finish, and those that a pod of this priority could preempt.
func (sim *simulation) keepOnlyFrom(priority int32) {
	for _, p := range sim.pods {
		if p.Kind != Static && (p.finishes() || p.spec.priority < priority) {
			sim.unbind(p)
		}
	}
}

func (p *prover) run() {
	for _, c := range p.classes {
		if c.provable() && c.pod.spec.priority >= p.priority {
			p.consider(c)
		}
	}
	everywhere := p.nodeSetOf(anyNode)
	for _, c := range p.candidates {
		// Any set of pods that cannot all be placed has one that the simulation did not place.
		unexplained := len(c.waiting) > len(c.pods)-c.count
		if !unexplained || c.pod.spec.priority != p.priority {
			continue
		}
		suitable := p.nodeSetOf(func(n *node) bool { return c.checkNode(n).kind == noObstacle })
		for _, nodes := range []nodeSet{c.usable, suitable, everywhere} {
			if p.proofs[c.class] == nil {
				p.proveShared(c, nodes)
			}
		}
	}
}

// consider proves what it can of a class by itself, and makes it a candidate for shared proofs.
func (p *prover) consider(c *class) {
	check := fixedCheck(c.rules)
	cand := &candidate{class: c, count: len(c.pods)}
	cand.usable = p.nodeSetOf(func(n *node) bool { return check(n).kind == noObstacle })
	cause := ""
	switch {
	case len(c.waiting) == 0:
	case cand.usable.size() == 0:
		cand.count = 0
		cause = p.explain(c.rules, check)
	case !c.pod.finishes():
		cand.count, cause = p.capacityFor(cand)
	}
	short := len(c.pods) - cand.count
	if short > 0 && c.pod.spec.priority == p.priority {
		p.proofs[c] = &proof{among: []Ref{c.pod.Owner}, short: short, worst: short, cause: cause}
	}
	if cand.count > 0 && !c.pod.finishes() {
		p.candidates = append(p.candidates, cand)
	}
}

// fixedCheck finds the obstacles that no order of scheduling avoids.
func fixedCheck(r *rules) func(*node) obstacle {
	// Affinity is such an obstacle only if none of the pods that it selects can move.
	mayMove := func(p *pod) bool { return p.node == nil || p.Kind == Daemon }
	if len(r.affinity.terms) == 0 || slices.ContainsFunc(r.affinity.terms[0].members, mayMove) {
		return r.checkCapacity
	}
	return func(n *node) obstacle {
		found := r.checkCapacity(n)
		term := r.affinity.unmet(n)
		if found.kind == noObstacle && term >= 0 {
			return obstacle{affinityUnmet, term}
		}
		return found
	}
}

// nodeSet has a bit for each node. It is a string so that it can be a map's key.
type nodeSet string

func (s *state) nodeSetOf(includes func(*node) bool) nodeSet {
	set := make([]byte, (len(s.nodes)+7)/8)
	for i, n := range s.nodes {
		if includes(n) {
			set[i/8] |= 1 << (i % 8)
		}
	}
	return nodeSet(set)
}

func (set nodeSet) within(other nodeSet) bool {
	if set == other {
		return true
	}
	for i := range len(set) {
		if set[i]&^other[i] != 0 {
			return false
		}
	}
	return true
}

func (set nodeSet) size() int {
	size := 0
	for i := range len(set) {
		size += bits.OnesCount8(set[i])
	}
	return size
}

func (s *state) nodesIn(set nodeSet) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for i, n := range s.nodes {
			if set[i/8]&(1<<(i%8)) != 0 && !yield(n) {
				return
			}
		}
	}
}
