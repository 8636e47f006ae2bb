package roll

import (
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
)

// labelingOf returns those of a revision's nodes, or nil if they are left alone.
func (p *pool) labelingOf(revision string) *nodegroup.Labeling {
	if p.PreviousLabeling != nil && revision != p.Revision {
		return p.PreviousLabeling
	}
	return p.Labeling
}

// needsRelabel leaves a node that is still joining to the agents.
func (p *pool) needsRelabel(m *member) bool {
	traits := p.labelingOf(m.Revision)
	return traits != nil && m.joined && !m.node.Joining && !traits.AppliedTo(m.node.Meta(), p.Name)
}

// relabel gives nodes their labels and taints, apart from any taint that would evict a pod.
func (p *pool) relabel() {
	for _, m := range p.members {
		if !p.needsRelabel(m) {
			continue
		}
		traits := p.labelingOf(m.Revision)
		// A machine that is back from a change in place is still empty.
		if empty := m.cordoned() && !m.hasReadyPods(); !empty {
			harmless := traits.WithoutEvictions(m.node.Taints)
			traits = &harmless
		}
		if !traits.AppliedTo(m.node.Meta(), p.Name) {
			p.addMachineTask(m, SetLabeling{m.Node, p.Name, *traits})
		}
	}
}

// keepsMachine is true of one that this run neither replaces nor removes.
func (p *pool) keepsMachine(m *member) bool {
	return !m.removalStarted() && !m.surplus() && (!m.outdated || !p.mayReplace())
}

// displacedPods lists the pods that a staying machine's taints do not let stay.
func (p *pool) displacedPods(m *member) []Pod {
	traits := p.labelingOf(m.Revision)
	if traits == nil || !p.keepsMachine(m) {
		return nil
	}
	evicting, drain := traits.EvictingTaints(m.node.Taints), traits.DrainTaints()
	if len(evicting)+len(drain) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.node.Pods), func(pod Pod) bool {
		drained := len(drain) > 0 && !pod.Spec.Matches(m.Node, m.node.Labels, drain)
		return !drained && !pod.Spec.EvictedBy(evicting)
	})
}
