package roll

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/nodegroup"
)

// PoolLabel names a node's pool.
const PoolLabel = "drover/pool"

// Labeling are the labels and taints that a pool gives its nodes.
type Labeling struct {
	Labels labels.Set
	Taints []corev1.Taint
	// RemovedKeys has the label keys, and the taints as key:effect, that the pool has had and has no more.
	RemovedKeys []string
	// Registered is set if nodes come with these by themselves, and so do not list them as Owned.
	Registered bool
}

// TaintKey names a taint in Former and Owned.
func TaintKey(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// removes is true of a label or taint that drover put on the node, and that the pool has no more.
// A kubelet can write its own Owned, so that is believed only of what the pool really had.
func (t Labeling) removes(node Node, key string) bool {
	return slices.Contains(t.RemovedKeys, key) && (t.Registered || slices.Contains(node.OwnedKeys, key))
}

// Apply returns the labels and taints that a node has with these traits.
func (t Labeling) Apply(node Node, pool string) (labels.Set, []corev1.Taint) {
	set := labels.Set{}
	maps.Copy(set, node.Labels)
	maps.DeleteFunc(set, func(key, _ string) bool { return t.removes(node, key) })
	set[PoolLabel] = pool
	maps.Copy(set, t.Labels)

	taints := slices.DeleteFunc(slices.Clone(node.Taints), func(taint corev1.Taint) bool { return t.removes(node, TaintKey(taint)) })
	for _, wanted := range t.Taints {
		if i := indexOfTaint(taints, wanted); i >= 0 {
			taints[i].Value = wanted.Value
		} else {
			taints = append(taints, wanted)
		}
	}
	return set, taints
}

func indexOfTaint(taints []corev1.Taint, like corev1.Taint) int {
	return slices.IndexFunc(taints, func(taint corev1.Taint) bool { return like.MatchTaint(&taint) })
}

func hasTaint(taints []corev1.Taint, wanted corev1.Taint) bool {
	i := indexOfTaint(taints, wanted)
	return i >= 0 && taints[i].Value == wanted.Value
}

// AppliedTo reports whether On would change nothing.
func (t Labeling) AppliedTo(node Node, pool string) bool {
	for key, value := range t.Labels {
		if had, present := node.Labels[key]; !present || had != value {
			return false
		}
	}
	lacks := func(taint corev1.Taint) bool { return !hasTaint(node.Taints, taint) }
	lingers := func(key string) bool {
		tainted := slices.ContainsFunc(node.Taints, func(taint corev1.Taint) bool { return TaintKey(taint) == key })
		return (tainted || node.Labels.Has(key)) && t.removes(node, key)
	}
	return node.Labels[PoolLabel] == pool && !slices.ContainsFunc(t.Taints, lacks) && !slices.ContainsFunc(t.RemovedKeys, lingers)
}

// MovesPods is true of the taints that take a node's capacity away: NoExecute ones, and that of `drain: true`.
func MovesPods(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute || taint.Key == nodegroup.DrainTaint
}

// evicting lists those of them that a node does not have yet.
func (t Labeling) evicting(node Node) []corev1.Taint {
	var taints []corev1.Taint
	for _, taint := range t.Taints {
		if MovesPods(taint) && !hasTaint(node.Taints, taint) {
			taints = append(taints, taint)
		}
	}
	return taints
}

// WithoutEvictions leaves out the taints that must wait for a drain. For a new NoExecute one,
// Kubernetes would delete a node's pods at once, whatever their budgets.
func (t Labeling) WithoutEvictions(node Node) Labeling {
	evicting := t.evicting(node)
	t.Taints = slices.DeleteFunc(slices.Clone(t.Taints), func(taint corev1.Taint) bool { return hasTaint(evicting, taint) })
	for _, taint := range evicting {
		if i := indexOfTaint(node.Taints, taint); i >= 0 {
			t.Taints = append(t.Taints, node.Taints[i])
		}
	}
	return t
}

// drainTaint is the taint of a pool with `drain: true`, or none.
func (t Labeling) drainTaint() []corev1.Taint {
	i := slices.IndexFunc(t.Taints, func(taint corev1.Taint) bool { return taint.Key == nodegroup.DrainTaint })
	if i < 0 {
		return nil
	}
	return t.Taints[i : i+1]
}

// labelingOf returns those of a revision's nodes, or nil if they are left alone.
func (p *pool) labelingOf(revision string) *Labeling {
	if p.PreviousLabeling != nil && revision != p.Revision {
		return p.PreviousLabeling
	}
	return p.Labeling
}

// needsRelabel leaves a node that is still joining to the agents.
func (p *pool) needsRelabel(m *member) bool {
	traits := p.labelingOf(m.Revision)
	return traits != nil && m.joined && !m.node.Joining && !traits.AppliedTo(m.node, p.Name)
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
			harmless := traits.WithoutEvictions(m.node)
			traits = &harmless
		}
		if !traits.AppliedTo(m.node, p.Name) {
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
	evicting, drain := traits.evicting(m.node), traits.drainTaint()
	if len(evicting)+len(drain) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(m.node.Pods), func(pod Pod) bool {
		drained := len(drain) > 0 && !pod.Spec.Matches(m.Node, m.node.Labels, drain)
		return !drained && !pod.Spec.EvictedBy(evicting)
	})
}
