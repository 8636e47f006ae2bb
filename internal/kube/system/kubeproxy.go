package system

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/retry"
)

// kubeProxyStallTimeout is how long a rollout may stand still, as it does at a node that is down.
const kubeProxyStallTimeout = 90 * time.Second

// WaitForKubeProxy returns once every node runs the present kube-proxy. A node that is between two
// keeps its old rules, and would go on sending requests to pods that a drain has stopped.
func WaitForKubeProxy(ctx context.Context, client kubernetes.Interface) error {
	var last appsv1.DaemonSetStatus
	for moved := time.Now(); ; {
		set, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "kube-proxy", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		} else if err == nil {
			now := set.Status
			if now.ObservedGeneration >= set.Generation && min(now.UpdatedNumberScheduled, now.NumberAvailable) == now.DesiredNumberScheduled {
				return nil
			} else if now.UpdatedNumberScheduled > last.UpdatedNumberScheduled {
				moved = time.Now()
			}
			last = now
		}
		if time.Since(moved) > kubeProxyStallTimeout {
			return errors.Join(fmt.Errorf("kube-proxy is up to date on %d of %d nodes, and ready on %d", last.UpdatedNumberScheduled, last.DesiredNumberScheduled, last.NumberAvailable), err)
		}
		if !retry.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}
