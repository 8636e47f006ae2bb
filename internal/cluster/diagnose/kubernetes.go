package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// objectLimit bounds each list.
const objectLimit = 5000

// Only these fields are taken. An annotation or a pod's spec may hold anything.
type (
	node struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
		Spec   corev1.NodeSpec   `json:"spec"`
		Status corev1.NodeStatus `json:"status"`
	}
	pod struct {
		Name    string           `json:"name"`
		Node    string           `json:"node"`
		Deleted *metav1.Time     `json:"deleted,omitempty"`
		Status  corev1.PodStatus `json:"status"`
	}
	budget struct {
		Name   string                             `json:"name"`
		Spec   policyv1.PodDisruptionBudgetSpec   `json:"spec"`
		Status policyv1.PodDisruptionBudgetStatus `json:"status"`
	}
)

// Kubernetes adds the nodes, the PodDisruptionBudgets, the pods of kube-system, and the events of nodes and of that namespace.
func (a *Archive) Kubernetes(ctx context.Context, client kubernetes.Interface) {
	core := client.CoreV1()
	limited := metav1.ListOptions{Limit: objectLimit}
	var reads sync.WaitGroup
	defer reads.Wait()
	reads.Go(func() {
		JSON(ctx, a, "kubernetes/nodes.json", func(ctx context.Context) (nodes []node, _ error) {
			list, err := core.Nodes().List(ctx, limited)
			for _, n := range list.Items {
				n.Status.Images = nil
				nodes = append(nodes, node{n.Name, n.Labels, n.Spec, n.Status})
			}
			return nodes, err
		})
	})
	reads.Go(func() {
		JSON(ctx, a, "kubernetes/system-pods.json", func(ctx context.Context) (pods []pod, _ error) {
			list, err := core.Pods(metav1.NamespaceSystem).List(ctx, limited)
			for _, p := range list.Items {
				pods = append(pods, pod{p.Name, p.Spec.NodeName, p.DeletionTimestamp, p.Status})
			}
			return pods, err
		})
	})
	reads.Go(func() {
		JSON(ctx, a, "kubernetes/budgets.json", func(ctx context.Context) (budgets []budget, _ error) {
			list, err := client.PolicyV1().PodDisruptionBudgets("").List(ctx, limited)
			for _, b := range list.Items {
				budgets = append(budgets, budget{b.Namespace + "/" + b.Name, b.Spec, b.Status})
			}
			return budgets, err
		})
	})
	events := map[string]string{"node-events": "involvedObject.kind=Node", "system-events": "metadata.namespace=" + metav1.NamespaceSystem}
	for name, selector := range events {
		reads.Go(func() {
			a.Text(ctx, "kubernetes/"+name+".log", func(ctx context.Context) (string, error) {
				list, err := core.Events("").List(ctx, metav1.ListOptions{Limit: objectLimit, FieldSelector: selector})
				return eventLog(list.Items), err
			})
		})
	}
}

func eventLog(events []corev1.Event) string {
	var lines []string
	for _, e := range events {
		at := e.LastTimestamp.Time
		if at.IsZero() {
			at = e.EventTime.Time
		}
		lines = append(lines, fmt.Sprintf("%s %s %s/%s %s (%d times): %s\n",
			at.UTC().Format(time.RFC3339), e.Type, e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Reason, max(e.Count, 1), e.Message))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
