//go:build e2e && linux

package kwok

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// runningLabel is on the nodes that kwok acts for.
const runningLabel = "kwok.x-k8s.io/running"

// StartNode registers a node, as a kubelet would. It soon becomes Ready, as do the pods put on it.
func (c *Cluster) StartNode(ctx context.Context, name, providerID string, labels map[string]string, taints ...corev1.Taint) error {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("110"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Spec:       corev1.NodeSpec{ProviderID: providerID, Taints: taints},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
	}
	maps.Copy(node.Labels, labels)
	return c.Register(ctx, node)
}

// Register is StartNode for a node of any size.
func (c *Cluster) Register(ctx context.Context, node *corev1.Node) error {
	node = node.DeepCopy()
	metav1.SetMetaDataLabel(&node.ObjectMeta, runningLabel, "true")
	if _, err := c.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("starting node %s: %w", node.Name, err)
	}
	return nil
}

// StopNode is the end of a node's kubelet: no pod starts or stops there any more. The Node object
// stays, and is Ready for another hour.
func (c *Cluster) StopNode(ctx context.Context, name string) error {
	patch := []byte(`{"metadata": {"labels": {"` + runningLabel + `": null}}}`)
	if _, err := c.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("stopping node %s: %w", name, err)
	}
	return nil
}
