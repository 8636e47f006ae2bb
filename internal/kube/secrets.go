package kube

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// RewriteSecrets has the API server store every Secret again, under the key that it writes with
// now. It returns how many there were.
func RewriteSecrets(ctx context.Context, client kubernetes.Interface) (count int, err error) {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(8)
	_, listErr := listAll(ctx, client.CoreV1().Secrets(""), "", func(secret *corev1.Secret, _ bool) {
		count++
		writes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			// A write that changes nothing is still stored if the old bytes are under another key.
			_, err := client.CoreV1().Secrets(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
			if ignoreNotFound(err) != nil {
				return fmt.Errorf("rewriting Secret %s/%s: %w", secret.Namespace, secret.Name, err)
			}
			return nil
		})
	})
	if err := writes.Wait(); err != nil {
		return count, err
	}
	return count, listErr
}
