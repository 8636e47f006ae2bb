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
	ctx        context.Context
	name, home string
	timeout    time.Duration
	secrets    redact.Secrets
	report     Reporter
	// earlier are the objects that former revisions may have left.
	earlier []ref
	// formerID is the one that the cluster had when the release was last changed.
	formerID string
}

func (o *operation) helm() *action.Configuration {
	connection := getter{o.Client, o.home}
	client := kube.New(connection)
	client.Namespace = o.home
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	config.RESTClientGetter, config.KubeClient, config.Releases = connection, guarded{client, o}, o.storageIn(o.home)
	config.HookOutputFunc = func(_, _, _ string) io.Writer { return io.Discard }
	return config
}

// guarded is Helm's client, with drover's rules for deleting and waiting.
type guarded struct {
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
func (g guarded) Build(manifest io.Reader, _ bool) (kube.ResourceList, error) {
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

// upgrading is Helm's client for an upgrade, which Helm would refuse for good once the old revision
// names an API version that is no longer served.
type upgrading struct {
	kube.Interface
	o *operation
}

// Build leaves such objects out of what Helm does not validate: the old revision, and hooks that it
// deletes. It then finds them by their marks.
func (u upgrading) Build(manifest io.Reader, validate bool) (kube.ResourceList, error) {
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
func (g guarded) Create(targets kube.ResourceList, options ...kube.ClientCreateOption) (*kube.Result, error) {
	hooks := targets.Filter(func(info *resource.Info) bool { return isHook(info.Object.(metav1.Object)) })
	if err := g.claim(hooks); err != nil {
		return nil, err
	}
	result, err := g.persist(targets, func(targets kube.ResourceList) (*kube.Result, error) { return g.Interface.Create(targets, options...) })
	if err != nil || len(hooks) > 0 {
		return result, err
	}
	return result, g.o.pruneAllBut(refsOf(targets))
}

func isHook(o metav1.Object) bool { return o.GetAnnotations()[release.HookAnnotation] != "" }

// claim marks hooks as the release's, which Helm does not. It would also replace whatever has their name.
func (g guarded) claim(hooks kube.ResourceList) error {
	for i, r := range refsOf(hooks) {
		live, err := g.o.get(g.o.ctx, r)
		if err != nil {
			return err
		}
		if live != nil && live.GetAnnotations()[releaseAnnotation] != g.o.name && !isHook(live) {
			return fmt.Errorf("%s exists, and the chart has a hook of that name", r)
		}
		hook := hooks[i].Object.(metav1.Object)
		marks := map[string]string{releaseAnnotation: g.o.name, homeAnnotation: g.o.home}
		maps.Copy(marks, hook.GetAnnotations())
		hook.SetAnnotations(marks)
	}
	return nil
}

// pruneAllBut deletes what earlier revisions have left.
func (o *operation) pruneAllBut(wanted []ref) error {
	return o.prune(slices.DeleteFunc(slices.Clone(o.earlier), func(r ref) bool { return slices.Contains(wanted, r) }))
}

// Update shows Helm nothing to delete, and prunes in its place.
func (g guarded) Update(originals, targets kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	wanted := refsOf(targets)
	g.o.earlier = append(g.o.earlier, wanted...)
	result, err := g.persist(targets, func(targets kube.ResourceList) (*kube.Result, error) {
		return g.Interface.Update(originals.Intersect(targets), targets, options...)
	})
	if err != nil {
		return result, err
	}
	return result, g.o.pruneAllBut(wanted)
}

// persist outlasts a webhook whose pod is ready a moment before its Service is. Helm writes each
// answer over its request, so every attempt gets copies.
func (g guarded) persist(targets kube.ResourceList, write func(kube.ResourceList) (*kube.Result, error)) (*kube.Result, error) {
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
func (g guarded) Delete(hooks kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	hooks = hooks.Filter(func(info *resource.Info) bool { return !holdsData(info.Mapping.GroupVersionKind.GroupKind()) })
	if err := g.claim(hooks); err != nil {
		return nil, []error{err}
	} else if len(hooks) == 0 {
		return &kube.Result{}, nil
	}
	return g.Interface.Delete(hooks, policy)
}

func (g guarded) GetWaiter(kube.WaitStrategy) (kube.Waiter, error) { return g, nil }

func (g guarded) Wait(objects kube.ResourceList, _ time.Duration) error {
	return g.o.awaitReady(refsOf(objects), false)
}

func (g guarded) WaitWithJobs(objects kube.ResourceList, timeout time.Duration) error {
	return g.Wait(objects, timeout)
}

func (g guarded) WatchUntilReady(hooks kube.ResourceList, _ time.Duration) error {
	return g.o.awaitReady(refsOf(hooks), true)
}

func (g guarded) WaitForDelete(objects kube.ResourceList, _ time.Duration) error {
	return g.o.awaitGone(refsOf(objects))
}
