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

	"github.com/cenkalti/backoff/v5"
	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/drover-project/drover/internal/cluster/redact"
)

const kindTimeout = 15 * time.Second

// Reporter hears what an add-on is waiting for or, if lasting, what was left as it is.
type Reporter func(what string, lasting bool)

// operation is the work on one release.
type operation struct {
	*Client
	ctx             context.Context
	name, namespace string
	timeout         time.Duration
	secrets         redact.Secrets
	report          Reporter
	// oldObjects are the objects that former revisions may have left.
	oldObjects []ref
	// previousClusterID is the one that the cluster had when the release was last changed.
	previousClusterID string
}

func (o *operation) helm() *action.Configuration {
	connection := restClientGetter{o.Client, o.namespace}
	client := kube.New(connection)
	client.Namespace = o.namespace
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	config.RESTClientGetter, config.KubeClient, config.Releases = connection, helmClient{client, o}, o.storageIn(o.namespace)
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
func (g helmClient) Build(manifest io.Reader, _ bool) (kube.ResourceList, error) {
	text, err := io.ReadAll(manifest)
	if err != nil {
		return nil, err
	}
	// An operator may register its kinds a moment after it is ready.
	return backoff.Retry(g.o.ctx, func() (kube.ResourceList, error) {
		infos, err := g.Interface.Build(bytes.NewReader(text), false)
		if err == nil || !strings.Contains(err.Error(), "no matches for kind") {
			return infos, backoff.Permanent(err)
		}
		g.o.mapper.Reset()
		return nil, err
	}, backoff.WithBackOff(delays()), backoff.WithMaxElapsedTime(min(g.o.timeout, kindTimeout)))
}

// upgradeClient is Helm's client for an upgrade, which Helm would refuse for good once the old revision
// names an API version that is no longer served.
type upgradeClient struct {
	kube.Interface
	o *operation
}

// Build leaves such objects out of what Helm does not validate: the old revision, and hooks that it
// deletes. It then finds them by their marks.
func (u upgradeClient) Build(manifest io.Reader, validate bool) (kube.ResourceList, error) {
	if validate {
		return u.Interface.Build(manifest, validate)
	}
	text, err := io.ReadAll(manifest)
	if err != nil {
		return nil, err
	}
	objects, err := parseRendered("its old manifest", string(text))
	if err != nil {
		return nil, err
	}
	served := slices.DeleteFunc(objects, func(o object) bool {
		_, err := u.o.mapper.RESTMapping(kindOf(o), o.GroupVersionKind().Version)
		return meta.IsNoMatchError(err)
	})
	return u.Interface.Build(strings.NewReader(asManifest(served)), validate)
}

// Create is called for hooks, and for an install that finds none of its objects.
func (g helmClient) Create(targets kube.ResourceList, options ...kube.ClientCreateOption) (*kube.Result, error) {
	hooks := targets.Filter(func(info *resource.Info) bool { return isHook(info.Object.(metav1.Object)) })
	if err := g.annotateHooks(hooks); err != nil {
		return nil, err
	}
	result, err := g.writeWithRetry(targets, func(targets kube.ResourceList) (*kube.Result, error) { return g.Interface.Create(targets, options...) })
	if err != nil || len(hooks) > 0 {
		return result, err
	}
	return result, g.o.pruneExcept(refsOf(targets))
}

func isHook(o metav1.Object) bool { return o.GetAnnotations()[release.HookAnnotation] != "" }

// annotateHooks marks hooks as the release's, which Helm does not. It would also replace whatever has their name.
func (g helmClient) annotateHooks(hooks kube.ResourceList) error {
	for i, r := range refsOf(hooks) {
		live, err := g.o.get(g.o.ctx, r)
		if err != nil {
			return err
		}
		if live != nil && live.GetAnnotations()[releaseAnnotation] != g.o.name && !isHook(live) {
			return fmt.Errorf("%s exists, and the chart has a hook of that name", r)
		}
		hook := hooks[i].Object.(metav1.Object)
		marks := map[string]string{releaseAnnotation: g.o.name, namespaceAnnotation: g.o.namespace}
		maps.Copy(marks, hook.GetAnnotations())
		hook.SetAnnotations(marks)
	}
	return nil
}

// pruneExcept deletes what earlier revisions have left.
func (o *operation) pruneExcept(wanted []ref) error {
	return o.prune(slices.DeleteFunc(slices.Clone(o.oldObjects), func(r ref) bool { return slices.Contains(wanted, r) }))
}

// Update shows Helm nothing to delete, and prunes in its place.
func (g helmClient) Update(originals, targets kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	wanted := refsOf(targets)
	g.o.oldObjects = append(g.o.oldObjects, wanted...)
	result, err := g.writeWithRetry(targets, func(targets kube.ResourceList) (*kube.Result, error) {
		return g.Interface.Update(originals.Intersect(targets), targets, options...)
	})
	if err != nil {
		return result, err
	}
	return result, g.o.pruneExcept(wanted)
}

// writeWithRetry outlasts a webhook whose pod is ready a moment before its Service is. Helm writes each
// answer over its request, so every attempt gets copies.
func (g helmClient) writeWithRetry(targets kube.ResourceList, write func(kube.ResourceList) (*kube.Result, error)) (*kube.Result, error) {
	result := &kube.Result{}
	_, err := backoff.Retry(g.o.ctx, func() (_ struct{}, err error) {
		copies := make(kube.ResourceList, len(targets))
		for i, info := range targets {
			copies[i] = new(*info)
			copies[i].Object = info.Object.DeepCopyObject()
		}
		written, err := write(copies)
		if written != nil {
			result = written
		}
		if err != nil && !strings.Contains(err.Error(), "failed calling webhook") && !apierrors.IsServiceUnavailable(err) && !apierrors.IsTimeout(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(delays()), backoff.WithMaxElapsedTime(g.o.timeout))
	return result, err
}

// Delete is called only for hooks.
func (g helmClient) Delete(hooks kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	hooks = hooks.Filter(func(info *resource.Info) bool { return !holdsData(info.Mapping.GroupVersionKind.GroupKind()) })
	if err := g.annotateHooks(hooks); err != nil {
		return nil, []error{err}
	} else if len(hooks) == 0 {
		return &kube.Result{}, nil
	}
	return g.Interface.Delete(hooks, policy)
}

func (g helmClient) GetWaiter(kube.WaitStrategy) (kube.Waiter, error) { return g, nil }

func (g helmClient) Wait(objects kube.ResourceList, _ time.Duration) error {
	return g.o.waitUntilReady(refsOf(objects), false)
}

func (g helmClient) WaitWithJobs(objects kube.ResourceList, timeout time.Duration) error {
	return g.Wait(objects, timeout)
}

func (g helmClient) WatchUntilReady(hooks kube.ResourceList, _ time.Duration) error {
	return g.o.waitUntilReady(refsOf(hooks), true)
}

func (g helmClient) WaitForDelete(objects kube.ResourceList, _ time.Duration) error {
	return g.o.waitUntilDeleted(refsOf(objects))
}
