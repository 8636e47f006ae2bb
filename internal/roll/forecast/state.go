package forecast

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func (n *Node) isNew() bool { return n.Change == Added || n.Change == Optional }

// node is one machine. An Optional Node becomes several.
type node struct {
	*Node
	index int
	// unused is set while an Optional node has no pods but those of DaemonSets.
	unused       bool
	limits, used amounts
	// estimate replaces unknown limits, once a pod has come from a node whose size is known.
	estimate amounts
	pods     []*pod
	ports    []hostPort

	cachedObject *corev1.Node
}

// generatedHostname is true of a new node whose hostname is known only to differ from all others.
func (n *node) generatedHostname() bool {
	return n.Change == Optional || n.Change == Added && n.Labels[corev1.LabelHostname] != n.Name
}

// object is the node in the form that Kubernetes' helpers take.
func (n *node) object() *corev1.Node {
	if n.cachedObject != nil {
		return n.cachedObject
	}
	n.cachedObject = nodeObject(n.Name, n.Labels)
	if n.generatedHostname() {
		n.cachedObject.Labels = labels.Merge(n.Labels, labels.Set{corev1.LabelHostname: fmt.Sprintf("(new node %d)", n.index)})
	}
	return n.cachedObject
}

// pod is a Pod or its successor.
type pod struct {
	*Pod
	spec     *Spec
	requests amounts
	// node is nil while it is on none.
	node *node
	// counters are those that count it wherever it is.
	counters []*counter
}

// state is the nodes and the pods on them, as the scheduler would see them.
type state struct {
	resources resourceNames
	nodes     []*node
	byName    map[string]*node
	pods      []*pod
	// volumes are those that limit where a pod can run, by claim.
	volumes map[string]*Volume
	// inUse are the nodes that are not unused, in the order in which they became so.
	inUse []*node
	// lowestPriority is at most that of any pod.
	lowestPriority int32
	// cursor is where the next search for a node starts.
	cursor int

	// The rest is filled in when it is first needed.

	requests      map[*Spec]amounts
	filters       map[digest]*filter
	volumeFilters map[volumeFilterKey]*filter
	topologies    map[string]*topology
	scopes        map[scopeKey]*spreadScope
	counters      map[counterKey]*counter
	podIndex      *podIndex
	antiAffinity  *antiAffinityIndex
}

// newState has only the pods that DaemonSets would put on new nodes. It creates at most maxOptional of each Optional
// node.
func newState(c Cluster, maxOptional int, exists func(*Node) bool) *state {
	s := &state{
		resources: resourceNamesOf(c.Nodes), byName: make(map[string]*node, len(c.Nodes)), volumes: map[string]*Volume{},
		pods:     make([]*pod, 0, len(c.Pods)),
		requests: map[*Spec]amounts{}, filters: map[digest]*filter{}, volumeFilters: map[volumeFilterKey]*filter{},
		topologies: map[string]*topology{}, scopes: map[scopeKey]*spreadScope{}, counters: map[counterKey]*counter{},
	}
	for i := range c.Volumes {
		v := &c.Volumes[i]
		if v.affinity != nil && !v.released {
			s.volumes[v.Claim] = v
		}
	}
	daemonSets := slices.Clone(c.DaemonSets)
	slices.SortStableFunc(daemonSets, func(a, b DaemonSet) int { return cmp.Compare(b.Spec.orEmpty().priority, a.Spec.orEmpty().priority) })
	for i := range c.Nodes {
		given := &c.Nodes[i]
		switch {
		case !exists(given):
		case given.Change == Optional:
			s.addNodes(given, min(given.Count, maxOptional), daemonSets)
		default:
			s.addNodes(given, 1, daemonSets)
		}
	}
	return s
}

func (s *state) addNodes(given *Node, count int, daemonSets []DaemonSet) {
	limits := s.resources.limits(given)
	var daemons []*Pod
	for i := range count {
		n := &node{Node: given, index: len(s.nodes), unused: given.Change == Optional, limits: limits, used: make(amounts, len(limits))}
		s.nodes = append(s.nodes, n)
		if !n.unused {
			s.inUse = append(s.inUse, n)
		}
		if i == 0 {
			daemons = daemonsFor(n, daemonSets)
		}
		// An existing node keeps its name if a new one has the same.
		if s.byName[given.Name] == nil || !given.isNew() {
			s.byName[given.Name] = n
		}
		for _, daemon := range daemons {
			p := s.add(daemon)
			if n.lacks(p.requests, n.limits) < 0 && n.takenPort(p.spec) < 0 {
				s.bind(p, n)
			}
		}
	}
}

// daemonsFor returns the pods that a new node is sure to get.
func daemonsFor(n *node, daemonSets []DaemonSet) []*Pod {
	if !n.isNew() {
		return nil
	}
	var daemons []*Pod
	for _, set := range daemonSets {
		spec := set.Spec.orEmpty()
		if spec.daemonTolerates(n.Taints) && spec.nodeSelector.match(n.object(), n.PossibleLabels) == always {
			daemons = append(daemons, &Pod{
				Namespace: set.Ref.Namespace, Name: set.Ref.Name, Owner: set.Ref, Kind: Daemon, Labels: set.Labels, Spec: spec,
			})
		}
	}
	return daemons
}

// add makes a pod known, on no node.
func (s *state) add(given *Pod) *pod {
	p := &pod{Pod: given, spec: given.Spec.orEmpty()}
	p.requests = s.requests[p.spec]
	if p.requests == nil {
		p.requests = s.resources.requests(p.spec)
		s.requests[p.spec] = p.requests
	}
	s.lowestPriority = min(s.lowestPriority, p.spec.priority)
	s.pods = append(s.pods, p)
	return p
}

func (s *state) bind(p *pod, n *node) {
	p.node = n
	n.pods = append(n.pods, p)
	n.ports = append(n.ports, p.spec.ports...)
	for i, amount := range p.requests {
		n.used[i] += amount
	}
	for _, c := range p.counters {
		c.count(p, 1)
	}
}

func (s *state) unbind(p *pod) {
	n := p.node
	if n == nil {
		return
	}
	for _, c := range p.counters {
		c.count(p, -1)
	}
	for i, amount := range p.requests {
		n.used[i] -= amount
	}
	for _, port := range p.spec.ports {
		n.ports = deleteFirst(n.ports, port)
	}
	n.pods = deleteFirst(n.pods, p)
	p.node = nil
}

func deleteFirst[T comparable](items []T, item T) []T {
	i := slices.Index(items, item)
	return slices.Delete(items, i, i+1)
}

// lacks returns the index of a resource of which too little is free, or -1.
func (n *node) lacks(requests, limits amounts) int {
	for i, amount := range requests {
		if amount > 0 && amount > limits[i]-n.used[i] {
			return i
		}
	}
	return -1
}

// takenPort returns the index of one of the pod's ports that is taken, or -1.
func (n *node) takenPort(spec *Spec) int {
	return slices.IndexFunc(spec.ports, func(port hostPort) bool { return slices.ContainsFunc(n.ports, port.conflicts) })
}
