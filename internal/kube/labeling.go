package kube

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
)

const (
	// PoolLabel names a node's pool.
	PoolLabel = nodegroup.PoolLabel
	// JoiningTaint keeps pods off a new node until it has its pool's labels and taints. A kubelet
	// may not set every label, and could not take one back.
	JoiningTaint        = "drover/joining"
	ownedKeysAnnotation = "drover/traits"
)

// ownedKeys are the labels and taints that drover put on a node. It removes no others.
type ownedKeys struct {
	Labels []string `json:"labels,omitempty"`
	Taints []string `json:"taints,omitempty"`
}

func readOwned(n *corev1.Node) []string {
	var owned ownedKeys
	_ = json.Unmarshal([]byte(n.Annotations[ownedKeysAnnotation]), &owned) // absent on a new node
	return slices.Concat(owned.Labels, owned.Taints)
}

// LabelingOf converts stored traits for the engine.
func LabelingOf(stored boot.PoolSettings) nodegroup.Labeling {
	traits := nodegroup.Labeling{Labels: stored.Labels, RemovedKeys: stored.RemovedKeys, SetByKubelet: stored.SetByKubelet}
	for _, taint := range stored.Taints {
		traits.Taints = append(traits.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return traits
}

func isJoining(taint corev1.Taint) bool { return taint.Key == JoiningTaint }

// ApplyLabeling gives a node its pool's labels and taints, and lifts the joining taint. A node that
// may have pods gets no new NoExecute taint: only the roll engine adds one, after a drain.
func ApplyLabeling(n *corev1.Node, pool string, stored boot.PoolSettings) {
	traits := LabelingOf(stored)
	if !slices.ContainsFunc(n.Spec.Taints, isJoining) {
		traits = traits.WithoutEvictions(n.Spec.Taints)
	}
	setLabeling(n, pool, traits)
}

// HasLabeling reports whether KeepTraits would change nothing.
func HasLabeling(n *corev1.Node, pool string, traits boot.PoolSettings) bool {
	edited := n.DeepCopy()
	ApplyLabeling(edited, pool, traits)
	return equality.Semantic.DeepEqual(n, edited)
}

// SetLabeling implements runner.Kubernetes.
func (v *View) SetLabeling(ctx context.Context, name, pool string, traits nodegroup.Labeling) error {
	return v.editNode(ctx, name, func(n *corev1.Node) { setLabeling(n, pool, traits) })
}

func setLabeling(n *corev1.Node, pool string, traits nodegroup.Labeling) {
	n.Labels, n.Spec.Taints = traits.Apply(nodegroup.NodeMeta{Labels: n.Labels, Taints: n.Spec.Taints, OwnedKeys: readOwned(n)}, pool)
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isJoining)
	if traits.SetByKubelet {
		return
	}
	owned := ownedKeys{Labels: slices.Sorted(maps.Keys(traits.Labels))}
	for _, taint := range traits.Taints {
		owned.Taints = append(owned.Taints, nodegroup.TaintKey(taint))
	}
	slices.Sort(owned.Taints)
	annotate(n, ownedKeysAnnotation, owned)
}
