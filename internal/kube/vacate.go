package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/sleep"
)

// outage is how long Vacate goes on without an answer from the API.
const outage = 2 * time.Minute

// Vacate drains a node that is going whatever happens, within budgets for as long as ctx lasts.
// The node's own credentials are enough, and those may not watch it.
func Vacate(ctx context.Context, client kubernetes.Interface, node string) error {
	for answered := time.Now(); ; {
		left, err := evictFrom(ctx, client, node)
		switch {
		case err == nil && len(left) == 0, apierrors.IsNotFound(err):
			return nil
		case err == nil:
			answered, err = time.Now(), fmt.Errorf("%d pods are left, such as %s", len(left), left[0])
		case time.Since(answered) > outage:
			return err
		}
		if !sleep.For(ctx, time.Second) {
			return err
		}
	}
}

// evictFrom closes the node and asks its pods to leave, the critical ones once the others have.
func evictFrom(ctx context.Context, client kubernetes.Interface, node string) (left []roll.Pod, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	closed := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "true"}}, "spec": {"unschedulable": true}}`, corev1.LabelNodeExcludeBalancers)
	if _, err := client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, closed, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return nil, err
	}
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, err
	}
	for _, p := range pods.Items {
		if compact := podOf(&p); !resident(compact) && !finished(&p) {
			left = append(left, *compact)
		}
	}
	ordinary := slices.ContainsFunc(left, func(p roll.Pod) bool { return !p.Critical })
	for _, p := range left {
		if !p.Terminating && (!p.Critical || !ordinary) {
			if err := evict(ctx, client, p, false); err != nil && !errors.Is(err, roll.ErrRefused) {
				return nil, err
			}
		}
	}
	return left, nil
}

func finished(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}
