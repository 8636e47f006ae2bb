package forecast

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// class is pods of one workload that the scheduler cannot tell apart.
type class struct {
	// rules are those of its first pod.
	*rules
	pods []*pod
	// preempted is set if its pods need a node because others took their place.
	preempted bool

	// waiting are the pods that the simulation has not placed, and cause says why.
	waiting []*pod
	cause   string
	// doubts is how many were placed on a doubtful node, and doubt says what is in doubt.
	doubts int
	doubt  string
}

// simulation places the successors of the pods that move, one after another.
type simulation struct {
	*state
	// before has the nodes that exist now, by name.
	before  map[string]*Node
	classes []*class
	// displaced has the node that each preempted pod was on.
	displaced map[*pod]*node
	// preemptor is the highest priority of a pod that had to preempt.
	preemptor int32
}

func newSimulation(c Cluster, before map[string]*Node, moving int) *simulation {
	s := newState(c, moving, func(n *Node) bool { return n.Change != Removed })
	sim := &simulation{state: s, before: before, displaced: map[*pod]*node{}, preemptor: math.MinInt32}
	templates := make(map[Ref]*Spec, len(c.DaemonSets))
	for _, set := range c.DaemonSets {
		templates[set.Ref] = set.Spec.orEmpty()
	}
	var successors []*pod
	for _, given := range c.Pods {
		p := s.add(given)
		from := before[given.Node]
		switch {
		case from == nil, given.Terminating:
		case moves(given, from):
			if given.hasSuccessor() {
				successors = append(successors, p)
			}
		case from.Change == Removed:
		case given.Kind != Daemon || daemonStays(given, templates[given.Owner], s.byName[given.Node]):
			s.bind(p, s.byName[given.Node])
		}
	}
	sim.classes = sim.classify(successors)
	return sim
}

// daemonStays is false if the node's new labels or taints end a DaemonSet's pod. The template may be nil.
func daemonStays(p *Pod, template *Spec, n *node) bool {
	return !evictedByChange(p, n.Node) && cmp.Or(template, p.Spec.orEmpty()).selects(n) != never
}

type classKey struct {
	owner   Ref
	kind    PodKind
	serving bool
	spec    digest
	// details are the pod's volumes and counters, which depend on its claims and labels.
	details string
}

// classify groups pods, in the order in which to place them.
func (sim *simulation) classify(pods []*pod) []*class {
	all := make([]*rules, len(pods))
	for i, p := range pods {
		all[i] = sim.rulesFor(p)
	}
	// Only now does each pod have all its counters.
	var classes []*class
	byKey := map[classKey]*class{}
	for i, p := range pods {
		key := classKey{p.Owner, p.Kind, p.Serving(), p.spec.id, all[i].details()}
		c := byKey[key]
		if c == nil {
			c = &class{rules: all[i]}
			byKey[key] = c
			classes = append(classes, c)
		}
		c.pods = append(c.pods, p)
		c.waiting = append(c.waiting, p)
	}
	slices.SortStableFunc(classes, placementOrder)
	return classes
}

func (r *rules) details() string {
	var details []byte
	for _, v := range r.volumes {
		details = append(details, v.affinity.id[:]...)
	}
	for _, c := range r.pod.counters {
		details = fmt.Appendf(details, "c%d", c.id)
	}
	for _, c := range r.affinity.terms {
		details = fmt.Appendf(details, "a%d", c.id)
	}
	for _, rule := range r.spread {
		details = fmt.Appendf(details, "s%d", rule.counter.id)
	}
	return string(details)
}

// placementOrder puts the most constrained pods first, so that the order seldom causes a failure.
func placementOrder(a, b *class) int {
	return cmp.Or(
		trueFirst(a.pod.Serving(), b.pod.Serving()),
		cmp.Compare(b.pod.spec.priority, a.pod.spec.priority),
		trueFirst(len(a.volumes) > 0, len(b.volumes) > 0),
		trueFirst(a.pod.spec.nodeSelector != nil, b.pod.spec.nodeSelector != nil),
		trueFirst(a.dependsOnPods(), b.dependsOnPods()),
		slices.Compare(b.pod.requests, a.pod.requests),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func (r *rules) dependsOnPods() bool {
	return len(r.pod.spec.ports)+len(r.avoid)+len(r.spread)+len(r.affinity.terms) > 0
}

func (sim *simulation) run() {
	// Affinity and spread may be met once other pods are placed, so those that wait are tried again.
	for progress, first := true, true; progress; first = false {
		progress = false
		// Preemption adds classes during this loop.
		for i := 0; i < len(sim.classes); i++ {
			c := sim.classes[i]
			worthTrying := first || c.preempted || len(c.spread)+len(c.affinity.terms) > 0
			for worthTrying && len(c.waiting) > 0 && sim.placeNext(c) {
				progress = true
			}
		}
	}
	for _, c := range sim.classes {
		if len(c.waiting) > 0 && c.pod.Serving() {
			c.cause = sim.explain(c.rules, func(n *node) obstacle { return sim.check(c.rules, n) })
		}
	}
}

func anyNode(*node) bool { return true }

func (sim *simulation) placeNext(c *class) bool {
	p := c.waiting[0]
	n, t := sim.choose(c.rules, anyNode)
	// A pod that is already unready does not preempt.
	if n == nil && p.Serving() {
		var victims []*pod
		n, victims = sim.preempt(c.rules, anyNode)
		sim.requeue(victims, n, p.spec.priority)
	}
	if n == nil {
		return false
	}
	if t == tierDoubtful {
		c.doubts++
		c.doubt = sim.describeDoubt(p, n)
	}
	sim.place(p, n)
	sim.estimateSize(n, sim.before[p.Node])
	c.waiting = c.waiting[1:]
	return true
}

func (sim *simulation) requeue(victims []*pod, from *node, priority int32) {
	for _, victim := range victims {
		sim.preemptor = max(sim.preemptor, priority)
		stayed := !moves(victim.Pod, sim.before[victim.Node])
		if stayed && sim.displaced[victim] == nil {
			sim.displaced[victim] = from
		}
	}
	victims = slices.DeleteFunc(victims, func(p *pod) bool { return !p.hasSuccessor() })
	for _, c := range sim.classify(victims) {
		c.preempted = true
		sim.classes = append(sim.classes, c)
	}
}

// estimateSize assumes that a node of unknown size is like the one that its first pod left.
func (sim *simulation) estimateSize(n *node, from *Node) {
	if n.Allocatable != nil || n.estimate != nil || from.Allocatable == nil {
		return
	}
	n.estimate = sim.resources.limits(&Node{Allocatable: from.Allocatable})
	if n.MaxPods > 0 {
		n.estimate[podsResource] = int64(n.MaxPods)
	}
}

func (sim *simulation) describeDoubt(p *pod, n *node) string {
	device := sim.unlistedDevice(p, n)
	if device >= 0 {
		return "new nodes may not have " + string(sim.resources[device])
	}
	keys := filtered(p.spec.nodeSelector.keys, func(key string) bool {
		values, unknown := n.PossibleLabels[key]
		return unknown && values == nil
	})
	return "new nodes may not have label " + strings.Join(keys, " or ") + ", which it selects"
}

// needed counts the Optional nodes in use, by pool.
func (sim *simulation) needed(nodes []Node) map[string]int {
	needed := map[string]int{}
	for i := range nodes {
		if nodes[i].Change == Optional {
			needed[nodes[i].Pool] = 0
		}
	}
	for _, n := range sim.inUse {
		if n.Change == Optional {
			needed[n.Pool]++
		}
	}
	return needed
}
