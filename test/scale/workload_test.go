//go:build e2e && linux

package scale

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/test/testenv"
)

// A larger cluster has more apps and more teams, of the same size.
const (
	podsPerNode = 10
	replicas    = 20
	appsPerTeam = 5
)

// deploy creates the apps, and a PodDisruptionBudget for every other one.
func deploy(ctx context.Context, client kubernetes.Interface, nodes int) error {
	for i := range nodes * podsPerNode / replicas {
		name, team := fmt.Sprint("app-", i), fmt.Sprint("team-", i/appsPerTeam)
		if i%appsPerTeam == 0 {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team}}
			if _, err := client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
				return fmt.Errorf("creating namespace %s: %w", team, err)
			}
		}
		app := deployment(name)
		if _, err := client.AppsV1().Deployments(team).Create(ctx, app, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("deploying %s: %w", name, err)
		}
		if i%2 != 0 {
			continue
		}
		budget := &policyv1.PodDisruptionBudget{
			ObjectMeta: app.ObjectMeta,
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: app.Spec.Selector, MaxUnavailable: new(intstr.FromString("25%"))},
		}
		if _, err := client.PolicyV1().PodDisruptionBudgets(team).Create(ctx, budget, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("creating the budget of %s: %w", name, err)
		}
	}
	return nil
}

func deployment(name string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("1Gi")}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{Containers: []corev1.Container{
					{Name: "app", Image: "example.invalid/app:1", Resources: corev1.ResourceRequirements{Requests: requests}},
				}},
			},
		},
	}
}

// checkNodes wants one node for each machine and no other, all Ready and with no taint or cordon.
func checkNodes(ctx context.Context, client kubernetes.Interface, inventory nodegroup.Inventory) error {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		_, known := inventory.Machine(node.Name)
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		restricted := node.Spec.Unschedulable || len(node.Spec.Taints) > 0
		if !known || !ready || restricted {
			return fmt.Errorf("node %s: has a machine: %t, ready: %t, cordoned: %t, taints: %v", node.Name, known, ready, node.Spec.Unschedulable, node.Spec.Taints)
		}
	}
	return testenv.Expect(len(nodes.Items) == len(inventory.Machines), "%d nodes for %d machines", len(nodes.Items), len(inventory.Machines))
}

// checkPods wants all the pods and no more, each Ready on a machine that exists.
func checkPods(ctx context.Context, client kubernetes.Interface, inventory nodegroup.Inventory) error {
	// The Deployments are far cheaper to poll.
	apps, err := client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, app := range apps.Items {
		if app.Status.ReadyReplicas != replicas {
			return fmt.Errorf("%s has %d ready pods", app.Name, app.Status.ReadyReplicas)
		}
	}
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		_, known := inventory.Machine(pod.Spec.NodeName)
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if !known || !ready || pod.DeletionTimestamp != nil {
			return fmt.Errorf("pod %s is not serving, on node %q", pod.Name, pod.Spec.NodeName)
		}
	}
	return testenv.Expect(len(pods.Items) == podsPerNode*len(inventory.Machines), "%d pods on %d machines", len(pods.Items), len(inventory.Machines))
}
