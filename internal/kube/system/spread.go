package system

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/drover-project/drover/internal/retry"
)

const (
	spreadTimeout  = time.Minute
	spreadInterval = 100 * time.Millisecond
)

// SpreadDNS evicts one replica of CoreDNS if all are on one node and another node could run one, and
// waits until its replacement is ready. The scheduler prefers to spread them, but places them when a
// new cluster has one node. A rule that required it would leave a replica Pending on a single
// node, where its PodDisruptionBudget would then block every drain.
func SpreadDNS(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	replicas, err := dnsReplicas(ctx, client)
	if err != nil || !onOneNode(replicas) {
		return err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	// Prefer a replica that is not ready yet, since it serves no traffic.
	moved := replicas[max(0, slices.IndexFunc(replicas, notReady))]
	if !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return couldMove(&moved, &node) }) {
		return nil
	}
	if err := evict(ctx, client, moved); err != nil {
		return fmt.Errorf("evicting %s, to spread CoreDNS over nodes: %w", moved.Name, err)
	}
	for retry.Sleep(ctx, spreadInterval) {
		now, err := dnsReplicas(ctx, client)
		if err == nil && len(now) >= len(replicas) && !slices.ContainsFunc(now, notReady) {
			return nil
		}
	}
	return fmt.Errorf("waiting for the replacement of %s to be ready: %w", moved.Name, context.Cause(ctx))
}

func dnsReplicas(ctx context.Context, client kubernetes.Interface) ([]corev1.Pod, error) {
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		return ended || pod.DeletionTimestamp != nil || pod.Spec.ServiceAccountName != "coredns"
	}), nil
}

func onOneNode(pods []corev1.Pod) bool {
	if len(pods) < 2 || pods[0].Spec.NodeName == "" {
		return false
	}
	return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != pods[0].Spec.NodeName })
}

func notReady(pod corev1.Pod) bool { return !podutils.IsPodReady(&pod) }

// couldMove counts PreferNoSchedule too, since that outweighs the scheduler's preference for spreading.
func couldMove(pod *corev1.Pod, to *corev1.Node) bool {
	ready := slices.ContainsFunc(to.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	if !ready || to.Spec.Unschedulable || to.Name == pod.Spec.NodeName {
		return false
	}
	_, untolerated := scheduling.FindMatchingUntoleratedTaint(klog.Background(), to.Spec.Taints, pod.Spec.Tolerations, nil, false)
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(to)
	return selected && !untolerated
}

// evict waits for the PodDisruptionBudget, whose status lags behind pods that have just become ready.
func evict(ctx context.Context, client kubernetes.Interface, pod corev1.Pod) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	for {
		// client-go would itself wait the ten seconds that a refusal suggests.
		err := client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			MaxRetries(0).Body(eviction).Do(ctx).Error()
		if apierrors.IsNotFound(err) {
			return nil
		}
		if !apierrors.IsTooManyRequests(err) || !retry.Sleep(ctx, spreadInterval) {
			return err
		}
	}
}
