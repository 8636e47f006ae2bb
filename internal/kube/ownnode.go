package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/runner"
)

// terminationAnnotation has the time at which the cloud terminates a node's machine.
const terminationAnnotation = "drover/ends"

// TerminationTime is when the cloud terminates a node's machine, or zero.
func TerminationTime(n *corev1.Node) time.Time {
	at, _ := time.Parse(time.RFC3339, n.Annotations[terminationAnnotation]) // absent on most
	return at
}

// OwnNode is the cluster as a kubelet's credentials show it: one node and its pods, with no watch. It implements the
// part of runner.Kubernetes that a runner.Drain uses.
type OwnNode struct {
	runner.Kubernetes
	Client kubernetes.Interface
	Name   string
	Events *EventSender
}

// TerminationReason is the runner.Drain's for a machine that has announced its termination.
const TerminationReason = "the cloud is terminating its machine"

// RecordEvent implements runner.Events.
func (o OwnNode) RecordEvent(event runner.Event) { o.Events.RecordEvent(event) }

// FlushEvents implements runner.Events.
func (o OwnNode) FlushEvents() { o.Events.FlushEvents() }

// AnnounceTermination cordons the node, and tells the control plane's agents when its machine is terminated.
func (o OwnNode) AnnounceTermination(ctx context.Context, at time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "true"}, "annotations": {%q: %q}}, "spec": {"unschedulable": true}}`,
		corev1.LabelNodeExcludeBalancers, terminationAnnotation, at.UTC().Format(time.RFC3339))
	_, err := o.Client.CoreV1().Nodes().Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return ignoreNotFound(err)
}

// State implements runner.Kubernetes.
func (o OwnNode) State() kubestate.Cluster {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	n, err := o.Client.CoreV1().Nodes().Get(ctx, o.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return kubestate.Cluster{SingleNode: true}
	}
	if err != nil {
		return kubestate.Cluster{APIError: err}
	}
	pods, err := o.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + o.Name})
	if err != nil {
		return kubestate.Cluster{APIError: err}
	}
	view := View{objects: newObjects()}
	view.objects.onNode(n, false)
	for i := range pods.Items {
		view.objects.onPod(&pods.Items[i], false)
	}
	state := view.State()
	state.SingleNode = true
	return state
}

// StateWithPeers is State with every node and PersistentVolume, which a kubelet may list only if RBAC says so.
func (o OwnNode) StateWithPeers(ctx context.Context) (kubestate.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	nodes, err := o.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return kubestate.Cluster{}, err
	}
	volumes, err := o.Client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return kubestate.Cluster{}, err
	}
	pods, err := o.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + o.Name})
	if err != nil {
		return kubestate.Cluster{}, err
	}
	view := View{objects: newObjects()}
	for i := range nodes.Items {
		view.objects.onNode(&nodes.Items[i], false)
	}
	onVolume := mirror(view.objects.volumes, forecast.VolumeOf)
	for i := range volumes.Items {
		onVolume(&volumes.Items[i], false)
	}
	for i := range pods.Items {
		view.objects.onPod(&pods.Items[i], false)
	}
	return view.State(), nil
}

// MarkNode implements runner.Kubernetes.
func (o OwnNode) MarkNode(ctx context.Context, name string, wanted kubestate.NodeMarks) error {
	n, err := o.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	n, err = EditNode(ctx, o.Client, n, func(n *corev1.Node) {
		// A kubelet may not change its taints.
		taints := n.Spec.Taints
		n.Spec.Taints = nil
		setMarks(n, wanted)
		n.Spec.Taints = taints
	})
	if err != nil || n == nil {
		return err
	}
	_, err = setConditions(ctx, o.Client, n, wanted)
	return err
}

// Evict implements runner.Kubernetes. A kubelet's deletion would ignore the budget, so it never forces.
func (o OwnNode) Evict(ctx context.Context, pod kubestate.Pod, _ bool) error {
	return evict(ctx, o.Client, pod, false)
}
