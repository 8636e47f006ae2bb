//go:build linux

package podnet

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// waitForThirdPartyNetwork returns once that network's pod on this node is ready. It does not keep watching,
// since routes survive a restart of the pod, and an API outage must not empty the load balancers.
func waitForThirdPartyNetwork(ctx context.Context, client kubernetes.Interface, c Config, status *health) error {
	pods := client.CoreV1().Pods(metav1.NamespaceAll)
	filter := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector = c.Other
		options.FieldSelector = "spec.nodeName=" + c.Node
		return options
	}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return pods.List(ctx, filter(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return pods.Watch(ctx, filter(options))
		},
	}, client)
	_, err := watchtools.UntilWithSync(ctx, source, &corev1.Pod{}, nil, func(event watch.Event) (bool, error) {
		pod, isPod := event.Object.(*corev1.Pod)
		return isPod && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}), nil
	})
	if err == nil {
		status.markStarted()
	}
	return err
}
