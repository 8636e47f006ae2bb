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

// kubeProxyStallTimeout is how long a rollout may make no progress, as at a node that is down.
const kubeProxyStallTimeout = 90 * time.Second

// WaitForKubeProxy returns once every node runs the current kube-proxy. While a node's kube-proxy restarts,
// the node keeps its old rules, and would send requests to pods that a drain has stopped.
func WaitForKubeProxy(ctx context.Context, client kubernetes.Interface) error {
	var last appsv1.DaemonSetStatus
	for progressed := time.Now(); ; {
		set, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "kube-proxy", metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err == nil {
			if set.Status.UpdatedNumberScheduled > last.UpdatedNumberScheduled {
				progressed = time.Now()
			}
			last = set.Status
			if last.ObservedGeneration >= set.Generation && min(last.UpdatedNumberScheduled, last.NumberAvailable) == last.DesiredNumberScheduled {
				return nil
			}
		}
		if time.Since(progressed) > kubeProxyStallTimeout {
			return errors.Join(fmt.Errorf("kube-proxy is up to date on %d of %d nodes, and ready on %d",
				last.UpdatedNumberScheduled, last.DesiredNumberScheduled, last.NumberAvailable), err)
		}
		if !retry.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}
