package system

import (
	"context"
	"crypto/sha256"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
)

// corefileAnnotation holds the hash of the Corefile that drover last wrote.
const corefileAnnotation = "drover/corefile-sha256"

// keepEdits adjusts an object to the edits that operators may make, and says whether it still
// needs applying. Any other edit to a field that drover sets is undone.
func keepEdits(ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured) (needed bool, err error) {
	switch object.GetKind() + "/" + object.GetName() {
	case "ConfigMap/coredns":
		return keepCorefile(ctx, resource, object)
	case "Deployment/coredns":
		return true, keepReplicas(ctx, resource, object)
	default:
		return true, nil
	}
}

func keepCorefile(ctx context.Context, resource dynamic.ResourceInterface, configMap *unstructured.Unstructured) (needed bool, err error) {
	corefile, _, err := unstructured.NestedString(configMap.Object, "data", "Corefile")
	if err != nil {
		return false, err
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(corefile)))
	configMap.SetAnnotations(map[string]string{corefileAnnotation: hash})

	live, err := resource.Get(ctx, configMap.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	// A ConfigMap without the annotation was replaced by an operator.
	written, ours := live.GetAnnotations()[corefileAnnotation]
	return ours && written != hash, nil
}

// keepReplicas repeats the live count, since leaving out a field that drover alone owns would reset it.
func keepReplicas(ctx context.Context, resource dynamic.ResourceInterface, deployment *unstructured.Unstructured) error {
	live, err := resource.Get(ctx, deployment.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	replicas, _, err := unstructured.NestedInt64(live.Object, "spec", "replicas")
	if err != nil {
		return err
	}
	// If it is scaled meanwhile, the apply conflicts and is tried again.
	deployment.SetResourceVersion(live.GetResourceVersion())
	return unstructured.SetNestedField(deployment.Object, replicas, "spec", "replicas")
}
