package agent

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// nodeAPI lists the node and then deletes it, unless it is missing from the start.
type nodeAPI struct {
	corev1client.NodeInterface
	missing         bool
	listErr, getErr error
}

func (a nodeAPI) List(_ context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
	if options.FieldSelector != "metadata.name=web-1" {
		return nil, errors.New("a kubelet may not list other nodes")
	}
	if a.missing {
		return &corev1.NodeList{}, a.listErr
	}
	return &corev1.NodeList{Items: []corev1.Node{{}}}, a.listErr
}

func (a nodeAPI) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	events := watch.NewRaceFreeFake()
	if !a.missing {
		events.Delete(&corev1.Node{})
	}
	context.AfterFunc(ctx, events.Stop)
	return events, nil
}

func (a nodeAPI) Get(context.Context, string, metav1.GetOptions) (*corev1.Node, error) {
	return &corev1.Node{}, a.getErr
}

func TestTheKubeletIsRestartedOnlyForANodeThatIsKnownToBeMissing(t *testing.T) {
	notFound := apierrors.NewNotFound(corev1.Resource("nodes"), "web-1")
	down := errors.New("connection refused")
	for name, c := range map[string]struct {
		api         nodeAPI
		terminating bool
		restarts    int
	}{
		"it is deleted":              {api: nodeAPI{getErr: notFound}, restarts: 20},
		"a restore has lost it":      {api: nodeAPI{missing: true, getErr: notFound}, restarts: 20},
		"it registers by itself":     {api: nodeAPI{missing: true}},
		"the API is down":            {api: nodeAPI{missing: true, listErr: down, getErr: notFound}},
		"the API goes down":          {api: nodeAPI{getErr: down}},
		"its machine is terminating": {api: nodeAPI{getErr: notFound}, terminating: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			restarts := 0
			r := registrar{
				node: "web-1", connect: func() (corev1client.NodeInterface, error) { return c.api, nil },
				isTerminating: func(context.Context) (bool, error) { return c.terminating, nil },
				restart: func(context.Context) error {
					restarts++
					return nil
				},
			}
			for range 20 {
				_ = r.restartIfMissing(t.Context())
			}
			if restarts != c.restarts || restarts > 0 && r.delay != maxRestartDelay {
				t.Errorf("%s: %d restarts, and the next after %s", name, restarts, r.delay)
			}
		})
	}
}
