package forecast

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Predict says what the change of nodes does to each workload.
func Predict(c Cluster) Result {
	nodes := make(map[string]*Node, len(c.Nodes))
	for i := range c.Nodes {
		if !c.Nodes[i].isNew() {
			nodes[c.Nodes[i].Name] = &c.Nodes[i]
		}
	}
	var moving []*Pod
	for _, p := range c.Pods {
		if moves(p, nodes[p.Node]) {
			moving = append(moving, p)
		}
	}
	report := newReport(c.Pods)
	report.addEvictions(moving, IndexBudgets(c.Budgets))
	lost := report.addLostVolumes(c)

	// The loss of a volume is reported already, and says more than that its pod cannot mount it.
	c.Volumes = slices.DeleteFunc(slices.Clone(c.Volumes), func(v Volume) bool { return lost[v.Name] })
	sim := newSimulation(c, nodes, len(moving))
	sim.run()
	needed := sim.needed(c.Nodes)
	report.addPending(sim.classes, sim.prove())
	return Result{Findings: report.sorted(), Needed: needed}
}

// moves is true if the change evicts the pod from its node, which is nil if it is not known.
func moves(p *Pod, n *Node) bool {
	if n == nil || p.Terminating {
		return false
	}
	if p.Kind == Daemon || p.Kind == Static {
		return false
	}
	return n.Change != Kept || evictedByChange(p, n)
}

// evictedByChange leaves out the taints of a node that has failed, which no change put there.
func evictedByChange(p *Pod, n *Node) bool {
	return slices.ContainsFunc(n.Taints, func(taint corev1.Taint) bool {
		return !reportsFailure(taint) && p.Spec.orEmpty().evictedBy(taint)
	})
}

func (p *Pod) hasSuccessor() bool { return p.Kind == Replica || p.Kind == JobPod }
