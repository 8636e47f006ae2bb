package roll

import (
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

// labelingOf returns that of a revision's nodes, or nil if the run does not change their labels and taints.
func (p *pool) labelingOf(revision string) *nodegroup.Labeling {
	if p.PreviousLabeling != nil && revision != p.Revision {
		return p.PreviousLabeling
	}
	return p.Labeling
}

// needsRelabel is false for a node that is still joining, which the agents label.
func (p *pool) needsRelabel(m *member) bool {
	labeling := p.labelingOf(m.Revision)
	return labeling != nil && m.joined && !m.node.Joining && !labeling.AppliedTo(m.node.Meta(), p.Name)
}

// relabel gives nodes their labels and taints, apart from any taint that would evict a pod.
func (p *pool) relabel() {
	for _, m := range p.members {
		if !p.needsRelabel(m) {
			continue
		}
		labeling := p.labelingOf(m.Revision)
		// A machine that is back from a change in place is still empty.
		if empty := m.cordoned() && !m.node.HasReadyPods(); !empty {
			harmless := labeling.WithoutEvictions(m.node.Taints)
			labeling = &harmless
		}
		if !labeling.AppliedTo(m.node.Meta(), p.Name) {
			p.addMachineTask(m, SetLabeling{m.Node, p.Name, *labeling})
		}
	}
}

// keepsMachine is true of one that this run neither replaces nor removes.
func (p *pool) keepsMachine(m *member) bool {
	return !m.removalStarted() && !m.surplus() && (!m.outdated || !p.mayReplace())
}

// displacedPods lists the pods that must leave a machine that stays, because of its new taints.
func (p *pool) displacedPods(m *member) []kubestate.Pod {
	labeling := p.labelingOf(m.Revision)
	if labeling == nil || !p.keepsMachine(m) {
		return nil
	}
	evicting, drain := labeling.EvictingTaints(m.node.Taints), labeling.DrainTaints()
	if len(evicting)+len(drain) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.node.Pods), func(pod kubestate.Pod) bool {
		drained := len(drain) > 0 && !pod.Spec.Matches(m.Node, m.node.Labels, drain)
		return !drained && !pod.Spec.EvictedBy(evicting)
	})
}
