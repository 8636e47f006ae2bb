package system

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/retry"
)

const (
	fieldManager = "drover"
	applyTimeout = 2 * time.Minute
)

var applyRetries = retry.Policy{Delay: 25 * time.Millisecond, Growth: 0.5, MaxDelay: 500 * time.Millisecond, Jitter: 0.2}

// Apply makes the cluster's system objects match c, by server-side apply. It does not wait for
// pods. It keeps an operator's count of CoreDNS replicas, and their Corefile until drover's own
// changes. The API server may still be starting.
func Apply(ctx context.Context, config *rest.Config, c Config, controller component.CloudController) error {
	c.cloudManifest = controller.Manifest
	all, err := objects(c)
	if err != nil {
		return err
	}
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()

	// Workloads come last: a pod that lacks its service account, permissions or ConfigMap backs off for seconds.
	var prerequisites, workloads []*unstructured.Unstructured
	for _, object := range all {
		if object.GroupVersionKind().Group == "apps" {
			workloads = append(workloads, object)
		} else {
			prerequisites = append(prerequisites, object)
		}
	}
	for _, stage := range [][]*unstructured.Unstructured{prerequisites, workloads} {
		group, ctx := errgroup.WithContext(ctx)
		for _, object := range stage {
			group.Go(func() error { return applyWithRetries(ctx, client, object) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// RemoveCloudController stops the controller, and leaves the load balancers that it created.
func RemoveCloudController(ctx context.Context, client kubernetes.Interface) error {
	err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Delete(ctx, "cloud-controller-manager", metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func applyWithRetries(ctx context.Context, client dynamic.Interface, object *unstructured.Unstructured) error {
	// The guess is right for every kind here, and saves discovery.
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	resource := client.Resource(plural).Namespace(object.GetNamespace())

	var lastErr error // it says more than a timeout does
	policy := applyRetries.If(func(err error) bool { return !isPermanent(object, err) })
	err := policy.Do(ctx, func() error {
		err := apply(ctx, resource, object.DeepCopy())
		if ctx.Err() == nil {
			lastErr = err
		}
		return err
	})
	if err == nil {
		return nil
	}
	if ctx.Err() != nil && lastErr != nil {
		err = fmt.Errorf("%w, after: %w", context.Cause(ctx), lastErr)
	}
	return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
}

// isPermanent reports whether retrying cannot help. An API server that has just started lacks kube-system
// and its roles, and finds a Service's address invalid until it has registered the service range.
func isPermanent(object *unstructured.Unstructured, err error) bool {
	return apierrors.IsBadRequest(err) || apierrors.IsUnauthorized(err) ||
		apierrors.IsInvalid(err) && object.GetKind() != "Service"
}

func apply(ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	if needed, err := keepEdits(ctx, resource, object); err != nil || !needed {
		return err
	}
	_, err := resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err
}

// corefileAnnotation holds the hash of the Corefile that drover last wrote.
const corefileAnnotation = "drover/corefile-sha256"

// keepEdits adjusts an object to the edits that operators may make, and says whether it still
// needs applying. Any other edit to a field that drover sets is undone.
func keepEdits(ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured) (needed bool, err error) {
	kind := object.GetKind()
	if object.GetName() != "coredns" || kind != "ConfigMap" && kind != "Deployment" {
		return true, nil
	}
	if kind == "ConfigMap" {
		corefile, _, _ := unstructured.NestedString(object.Object, "data", "Corefile") // drover rendered it
		object.SetAnnotations(map[string]string{corefileAnnotation: fmt.Sprintf("%x", sha256.Sum256([]byte(corefile)))})
	}
	live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return true, nil
	case err != nil:
		return false, err
	case kind == "Deployment":
		return true, keepReplicas(live, object)
	}
	// A ConfigMap without the annotation was replaced by an operator.
	written, ours := live.GetAnnotations()[corefileAnnotation]
	return ours && written != object.GetAnnotations()[corefileAnnotation], nil
}

// keepReplicas repeats the live count, since leaving out a field that drover alone owns would reset it.
func keepReplicas(live, deployment *unstructured.Unstructured) error {
	replicas, _, err := unstructured.NestedInt64(live.Object, "spec", "replicas")
	if err != nil {
		return err
	}
	// If it is scaled meanwhile, the apply conflicts and is tried again.
	deployment.SetResourceVersion(live.GetResourceVersion())
	return unstructured.SetNestedField(deployment.Object, replicas, "spec", "replicas")
}
