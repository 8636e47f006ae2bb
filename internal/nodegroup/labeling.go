package nodegroup

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	// PoolLabel names a node's pool.
	PoolLabel = "drover/pool"
	// DrainTaint is the key of the taint on the nodes of a pool with `drain: true`.
	DrainTaint = "drover/drained"
)

// Labeling is the labels and taints that a pool gives its nodes.
type Labeling struct {
	Labels labels.Set
	Taints []corev1.Taint
	// RemovedKeys are the label keys and TaintKeys that the pool once had, and no longer has.
	RemovedKeys []string
	// SetByKubelet is set if nodes register with these, and so do not list them in OwnedKeys.
	SetByKubelet bool
}

// NodeMeta is the labels and taints that a node has.
type NodeMeta struct {
	Labels labels.Set
	Taints []corev1.Taint
	// OwnedKeys are the label keys and TaintKeys that the node says drover set.
	OwnedKeys []string
}

// TaintKey names a taint as key:effect.
func TaintKey(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// removes is true of a key that drover set on the node, and that the pool no longer has. A kubelet
// can write its own OwnedKeys, so they are trusted only for keys that the pool really had.
func (l Labeling) removes(node NodeMeta, key string) bool {
	return slices.Contains(l.RemovedKeys, key) && (l.SetByKubelet || slices.Contains(node.OwnedKeys, key))
}

// Apply returns the labels and taints that a node of the pool should have.
func (l Labeling) Apply(node NodeMeta, pool string) (labels.Set, []corev1.Taint) {
	set := labels.Merge(node.Labels, nil)
	maps.DeleteFunc(set, func(key, _ string) bool { return l.removes(node, key) })
	set[PoolLabel] = pool
	maps.Copy(set, l.Labels)

	taints := slices.DeleteFunc(slices.Clone(node.Taints), func(taint corev1.Taint) bool { return l.removes(node, TaintKey(taint)) })
	for _, wanted := range l.Taints {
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

// AppliedTo reports whether Apply would change nothing.
func (l Labeling) AppliedTo(node NodeMeta, pool string) bool {
	for key, value := range l.Labels {
		if had, present := node.Labels[key]; !present || had != value {
			return false
		}
	}
	missing := func(taint corev1.Taint) bool { return !hasTaint(node.Taints, taint) }
	stale := func(key string) bool {
		tainted := slices.ContainsFunc(node.Taints, func(taint corev1.Taint) bool { return TaintKey(taint) == key })
		return (tainted || node.Labels.Has(key)) && l.removes(node, key)
	}
	return node.Labels[PoolLabel] == pool && !slices.ContainsFunc(l.Taints, missing) && !slices.ContainsFunc(l.RemovedKeys, stale)
}

// MovesPods is true of NoExecute taints, and of DrainTaint.
func MovesPods(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoExecute || taint.Key == DrainTaint
}

// EvictingTaints lists the taints that move pods, and that are not among a node's current ones.
func (l Labeling) EvictingTaints(current []corev1.Taint) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(l.Taints), func(taint corev1.Taint) bool { return !MovesPods(taint) || hasTaint(current, taint) })
}

// WithoutEvictions leaves out the taints that must wait for a drain. For a new NoExecute taint,
// Kubernetes would delete a node's pods at once, ignoring their PodDisruptionBudgets.
func (l Labeling) WithoutEvictions(current []corev1.Taint) Labeling {
	evicting := l.EvictingTaints(current)
	l.Taints = slices.DeleteFunc(slices.Clone(l.Taints), func(taint corev1.Taint) bool { return hasTaint(evicting, taint) })
	for _, taint := range evicting {
		if i := indexOfTaint(current, taint); i >= 0 {
			l.Taints = append(l.Taints, current[i])
		}
	}
	return l
}

// DrainTaints has the DrainTaint, if the pool has it.
func (l Labeling) DrainTaints() []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(l.Taints), func(taint corev1.Taint) bool { return taint.Key != DrainTaint })
}
