package addon

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/retry"
)

const kindTimeout = 15 * time.Second

// Reporter receives progress: what an add-on is waiting for. A note instead says what was left
// unchanged, and should stay on the screen.
type Reporter func(text string, isNote bool)

// operation is the work on one release.
type operation struct {
	*Client
	ctx             context.Context
	name, namespace string
	timeout         time.Duration
	secrets         redact.Secrets
	report          Reporter
	// oldObjects are those that earlier revisions may have left.
	oldObjects []ref
	// previousClusterID is the cluster's id when the release was last changed.
	previousClusterID string
	// upgrading is set while Helm runs an upgrade.
	upgrading bool
}

func (o *operation) helm() *action.Configuration {
	connection := restClientGetter{o.Client, o.namespace}
	client := kube.New(connection)
	client.Namespace = o.namespace
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	config.RESTClientGetter = connection
	config.KubeClient = helmClient{client, o}
	config.Releases = o.storageIn(o.namespace)
	config.HookOutputFunc = func(_, _, _ string) io.Writer { return io.Discard }
	return config
}

// helmClient is Helm's client, with drover's rules for deleting and waiting.
type helmClient struct {
	kube.Interface
	o *operation
}

func refsOf(infos kube.ResourceList) (refs []ref) {
	for _, info := range infos {
		refs = append(refs, ref{info.Mapping.GroupVersionKind.GroupKind(), info.Namespace, info.Name})
	}
	return refs
}

// Build leaves validation to the server, which is as strict and saves downloading its schemas.
func (h helmClient) Build(manifest io.Reader, validate bool) (kube.ResourceList, error) {
	text, err := io.ReadAll(manifest)
	// In an upgrade, Helm skips validation only for the old revision, and for hooks that it deletes.
	if err == nil && h.o.upgrading && !validate {
		text, err = h.o.withoutUnserved(text)
	}
	if err != nil {
		return nil, err
	}
	// An operator may register its kinds a moment after it is ready.
	isUnknownKind := func(err error) bool { return strings.Contains(err.Error(), "no matches for kind") }
	return retry.Value(h.o.ctx, polling.WithTimeout(min(h.o.timeout, kindTimeout)).If(isUnknownKind), func() (kube.ResourceList, error) {
		infos, err := h.Interface.Build(bytes.NewReader(text), false)
		if err != nil && isUnknownKind(err) {
			h.o.mapper.Reset()
		}
		return infos, err
	})
}

// withoutUnserved omits objects whose API version is no longer served, for which Helm would refuse
// every upgrade. Helm then finds those objects by their annotations.
func (c *Client) withoutUnserved(manifest []byte) ([]byte, error) {
	objects, err := parseRendered("its old manifest", string(manifest))
	if err != nil {
		return nil, err
	}
	served := slices.DeleteFunc(objects, func(o object) bool {
		_, err := c.mapper.RESTMapping(kindOf(o), o.GroupVersionKind().Version)
		return meta.IsNoMatchError(err)
	})
	return []byte(asManifest(served)), nil
}

// Create is called for hooks, and for an install that finds none of its objects.
func (h helmClient) Create(targets kube.ResourceList, options ...kube.ClientCreateOption) (*kube.Result, error) {
	hooks := targets.Filter(func(info *resource.Info) bool { return isHook(info.Object.(metav1.Object)) })
	if err := h.annotateHooks(hooks); err != nil {
		return nil, err
	}
	result, err := h.writeWithRetry(targets, func(targets kube.ResourceList) (*kube.Result, error) {
		return h.Interface.Create(targets, options...)
	})
	if err != nil || len(hooks) > 0 {
		return result, err
	}
	return result, h.o.pruneExcept(refsOf(targets))
}

func isHook(o metav1.Object) bool { return o.GetAnnotations()[release.HookAnnotation] != "" }

// annotateHooks marks hooks as belonging to the release, which Helm does not do. It refuses a hook whose name
// another object has, because Helm would replace that object.
func (h helmClient) annotateHooks(hooks kube.ResourceList) error {
	for i, r := range refsOf(hooks) {
		live, err := h.o.get(h.o.ctx, r)
		if err != nil {
			return err
		}
		if live != nil && live.GetAnnotations()[releaseAnnotation] != h.o.name && !isHook(live) {
			return fmt.Errorf("%s exists, and the chart has a hook of that name", r)
		}
		hook := hooks[i].Object.(metav1.Object)
		annotations := map[string]string{releaseAnnotation: h.o.name, namespaceAnnotation: h.o.namespace}
		maps.Copy(annotations, hook.GetAnnotations())
		hook.SetAnnotations(annotations)
	}
	return nil
}

// pruneExcept deletes the objects of earlier revisions that are no longer wanted.
func (o *operation) pruneExcept(wanted []ref) error {
	return o.prune(slices.DeleteFunc(slices.Clone(o.oldObjects), func(r ref) bool { return slices.Contains(wanted, r) }))
}

// Update hides obsolete objects from Helm, and prunes them by drover's rules.
func (h helmClient) Update(originals, targets kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	wanted := refsOf(targets)
	h.o.oldObjects = append(h.o.oldObjects, wanted...)
	result, err := h.writeWithRetry(targets, func(targets kube.ResourceList) (*kube.Result, error) {
		return h.Interface.Update(originals.Intersect(targets), targets, options...)
	})
	if err != nil {
		return result, err
	}
	return result, h.o.pruneExcept(wanted)
}

// writeWithRetry retries while a webhook's pod is ready and its Service is not. Helm overwrites each
// object with the response, so every attempt gets copies.
func (h helmClient) writeWithRetry(targets kube.ResourceList, write func(kube.ResourceList) (*kube.Result, error)) (*kube.Result, error) {
	result := &kube.Result{}
	isTransient := func(err error) bool {
		return strings.Contains(err.Error(), "failed calling webhook") || apierrors.IsServiceUnavailable(err) || apierrors.IsTimeout(err)
	}
	err := polling.WithTimeout(h.o.timeout).If(isTransient).Do(h.o.ctx, func() error {
		copies := make(kube.ResourceList, len(targets))
		for i, info := range targets {
			copies[i] = new(*info)
			copies[i].Object = info.Object.DeepCopyObject()
		}
		written, err := write(copies)
		if written != nil {
			result = written
		}
		return err
	})
	return result, err
}

// Delete is called only for hooks.
func (h helmClient) Delete(hooks kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	hooks = hooks.Filter(func(info *resource.Info) bool { return !holdsData(info.Mapping.GroupVersionKind.GroupKind()) })
	if err := h.annotateHooks(hooks); err != nil {
		return nil, []error{err}
	}
	if len(hooks) == 0 {
		return &kube.Result{}, nil
	}
	return h.Interface.Delete(hooks, policy)
}

func (h helmClient) GetWaiter(kube.WaitStrategy) (kube.Waiter, error) { return h, nil }

func (h helmClient) Wait(objects kube.ResourceList, _ time.Duration) error {
	return h.o.waitUntilReady(refsOf(objects), false)
}

func (h helmClient) WaitWithJobs(objects kube.ResourceList, timeout time.Duration) error {
	return h.Wait(objects, timeout)
}

func (h helmClient) WatchUntilReady(hooks kube.ResourceList, _ time.Duration) error {
	return h.o.waitUntilReady(refsOf(hooks), true)
}

func (h helmClient) WaitForDelete(objects kube.ResourceList, _ time.Duration) error {
	return h.o.waitUntilDeleted(refsOf(objects))
}
