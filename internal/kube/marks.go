package kube

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/roll/kubestate"
)

const (
	marksAnnotation   = "drover/roll"
	outdatedTaint     = "drover/outdated"
	scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

// marks are a roll's marks, and which of their effects drover caused and so may undo.
type marks struct {
	kubestate.NodeMarks
	Unschedulable bool `json:"cordoned,omitempty"`
	Excluded      bool `json:"excluded,omitempty"`
	Annotated     bool `json:"annotated,omitempty"`
}

func readMarks(n *corev1.Node) (m marks) {
	if text, found := n.Annotations[marksAnnotation]; found {
		_ = json.Unmarshal([]byte(text), &m) // unreadable marks are as good as none
	}
	return m
}

// MarkNode implements runner.Kubernetes.
func (v *View) MarkNode(ctx context.Context, name string, wanted kubestate.NodeMarks) error {
	return v.editNode(ctx, name, func(n *corev1.Node) { setMarks(n, wanted) })
}

// IsCordonedByDrain reports whether a drain has cordoned the node.
func IsCordonedByDrain(n *corev1.Node) bool { return readMarks(n).Cordoned }

// Uncordon undoes what a drain did to a node.
func Uncordon(ctx context.Context, client kubernetes.Interface, n *corev1.Node) error {
	_, err := EditNode(ctx, client, n, func(n *corev1.Node) { setMarks(n, kubestate.NodeMarks{}) })
	return err
}

func setMarks(n *corev1.Node, wanted kubestate.NodeMarks) {
	m := readMarks(n)
	m.NodeMarks = wanted

	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == outdatedTaint })
	if wanted.Outdated {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: outdatedTaint, Effect: corev1.TaintEffectPreferNoSchedule})
	}
	if wanted.BlocksScheduling() {
		m.Unschedulable, n.Spec.Unschedulable = m.Unschedulable || !n.Spec.Unschedulable, true
	} else if m.Unschedulable {
		m.Unschedulable, n.Spec.Unschedulable = false, false
	}
	m.Excluded = setOwnedKey(&n.Labels, corev1.LabelNodeExcludeBalancers, wanted.Cordoned, m.Excluded)
	m.Annotated = setOwnedKey(&n.Annotations, scaleDownDisabled, wanted.Protected, m.Annotated)
	annotate(n, marksAnnotation, m)
}

// setOwnedKey sets a key unless someone else has, or removes it if it is ours. It returns whether it is ours.
func setOwnedKey(in *map[string]string, key string, wanted, ours bool) bool {
	_, present := (*in)[key]
	switch {
	case wanted && !present:
		if *in == nil {
			*in = map[string]string{}
		}
		(*in)[key] = "true"
		return true
	case !wanted && ours:
		delete(*in, key)
	}
	return wanted && ours
}

// annotate stores a value as JSON, and removes the annotation for an empty value.
func annotate[T marks | ownedKeys](n *corev1.Node, key string, value T) {
	if text, _ := json.Marshal(value); string(text) != "{}" {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, string(text))
	} else {
		delete(n.Annotations, key)
	}
}
