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
	// JoiningTaint keeps pods off a new node until it has its pool's labels and taints. A kubelet may not set every
	// label, and could not remove one.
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

// LabelingOf converts a pool's stored settings for the engine.
func LabelingOf(stored boot.PoolSettings) nodegroup.Labeling {
	labeling := nodegroup.Labeling{Labels: stored.Labels, RemovedKeys: stored.RemovedKeys, SetByKubelet: stored.SetByKubelet}
	for _, taint := range stored.Taints {
		labeling.Taints = append(labeling.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return labeling
}

func isJoining(taint corev1.Taint) bool { return taint.Key == JoiningTaint }

// ApplyLabeling gives a node its pool's labels and taints, and removes the joining taint. A node that may have pods
// gets no new NoExecute taint: only the roll engine adds one, after a drain.
func ApplyLabeling(n *corev1.Node, pool string, stored boot.PoolSettings) {
	labeling := LabelingOf(stored)
	if !slices.ContainsFunc(n.Spec.Taints, isJoining) {
		labeling = labeling.WithoutEvictions(n.Spec.Taints)
	}
	setLabeling(n, pool, labeling)
}

// HasLabeling reports whether ApplyLabeling would change nothing.
func HasLabeling(n *corev1.Node, pool string, labeling boot.PoolSettings) bool {
	edited := n.DeepCopy()
	ApplyLabeling(edited, pool, labeling)
	return equality.Semantic.DeepEqual(n, edited)
}

// SetLabeling implements runner.Kubernetes.
func (v *View) SetLabeling(ctx context.Context, name, pool string, labeling nodegroup.Labeling) error {
	return v.editNode(ctx, name, func(n *corev1.Node) { setLabeling(n, pool, labeling) })
}

func setLabeling(n *corev1.Node, pool string, labeling nodegroup.Labeling) {
	n.Labels, n.Spec.Taints = labeling.Apply(nodegroup.NodeMeta{Labels: n.Labels, Taints: n.Spec.Taints, OwnedKeys: readOwned(n)}, pool)
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isJoining)
	if labeling.SetByKubelet {
		return
	}
	owned := ownedKeys{Labels: slices.Sorted(maps.Keys(labeling.Labels))}
	for _, taint := range labeling.Taints {
		owned.Taints = append(owned.Taints, nodegroup.TaintKey(taint))
	}
	slices.Sort(owned.Taints)
	annotate(n, ownedKeysAnnotation, owned)
}
