package forecast

import (
	"fmt"
	"slices"
)

// FreeCapacity is what the nodes can take now. Pods that are Terminating or not yet scheduled use none of it. It is
// not safe for concurrent use.
type FreeCapacity struct {
	cluster Cluster
	// state is built on first use.
	state *state
	// reserved has the pods that are no longer on the node that they name.
	reserved map[podName]*pod
}

type podName struct{ namespace, name string }

// NewFreeCapacity takes the nodes as they are, whatever their Change, and those that are Added or Optional.
// It keeps the cluster's slices, which must not change.
func NewFreeCapacity(c Cluster) *FreeCapacity {
	return &FreeCapacity{cluster: c, reserved: map[podName]*pod{}}
}

// Reserve reserves a place for the successor of a running pod, as if the pod itself were gone. The error says why
// there is none. A rule that cannot be evaluated counts as met.
func (r *FreeCapacity) Reserve(given *Pod) error {
	if !given.hasSuccessor() {
		return nil
	}
	p := r.find(given)
	s := r.state
	from := p.node
	s.unbind(p)
	podRules := s.rulesFor(p)
	to, _ := s.choose(podRules, schedulable)
	if to == nil {
		to, _ = s.preempt(podRules, schedulable)
	}
	if to != nil {
		s.place(p, to)
		r.reserved[podName{p.Namespace, p.Name}] = p
		return nil
	}
	defer r.restore(p, from)
	suits := func(n *node) bool { return schedulable(n) && podRules.checkNode(n).kind == noObstacle }
	if p.spec.otherScheduler && slices.ContainsFunc(s.nodes, suits) {
		return nil
	}
	cause := s.explain(podRules, func(n *node) obstacle { return s.check(podRules, n) })
	return fmt.Errorf("pod %s has no node to move to: %s", given, cause)
}

// FitsOn is true if the pod's successor could be scheduled on the node now, without preemption. It reserves nothing.
func (r *FreeCapacity) FitsOn(given *Pod, name string) bool {
	p := r.find(given)
	s := r.state
	n := s.byName[name]
	if n == nil || !schedulable(n) {
		return false
	}
	defer r.restore(p, p.node)
	s.unbind(p)
	return s.check(s.rulesFor(p), n).kind == noObstacle
}

func schedulable(n *node) bool { return !n.Unschedulable }

func (r *FreeCapacity) restore(p *pod, n *node) {
	if n != nil {
		r.state.bind(p, n)
	}
}

// find returns the state's form of a pod, and adds it if the cluster did not have it.
func (r *FreeCapacity) find(given *Pod) *pod {
	if r.state == nil {
		r.build()
	}
	s := r.state
	p := r.reserved[podName{given.Namespace, given.Name}]
	if p != nil {
		return p
	}
	same := func(other *pod) bool { return other.Name == given.Name && other.Namespace == given.Namespace }
	var likely []*pod
	if s.byName[given.Node] != nil {
		likely = s.byName[given.Node].pods
	}
	for _, pods := range [][]*pod{likely, s.pods} {
		i := slices.IndexFunc(pods, same)
		if i >= 0 {
			return pods[i]
		}
	}
	s.forgetCounters()
	return s.add(given)
}

func (r *FreeCapacity) build() {
	s := newState(r.cluster, len(r.cluster.Pods)+1, func(*Node) bool { return true })
	for _, given := range r.cluster.Pods {
		p := s.add(given)
		n := s.byName[given.Node]
		if n != nil && !given.Terminating {
			s.bind(p, n)
		}
	}
	r.state = s
}

// forgetCounters drops all that was derived from the list of pods, so that one can be added.
func (s *state) forgetCounters() {
	s.podIndex = nil
	s.antiAffinity = nil
	clear(s.counters)
	for _, p := range s.pods {
		p.counters = nil
	}
}
