package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Source is a typed client of one kind of object, whose lists are Ls.
type Source[L runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// ListAndWatch calls handle for every object that the field selector matches, then listed, and then handle for every
// change until ctx ends or the watch breaks. An informer would hide the break and back off for up to a minute, and a
// roll must know at once that its view is stale.
func ListAndWatch[T metav1.Object, L runtime.Object](
	ctx context.Context, from Source[L], fields string, handle func(object T, gone bool), listed func(),
) error {
	version, err := listAll(ctx, from, fields, handle)
	if err != nil {
		return err
	}
	listed()
	for {
		events, err := from.Watch(ctx, metav1.ListOptions{FieldSelector: fields, ResourceVersion: version, AllowWatchBookmarks: true})
		if err != nil {
			return err
		}
		// This is after Watch, which retries for ten seconds if a proxy accepts connections and closes them.
		opened := time.Now()
		for event := range events.ResultChan() {
			object, ok := event.Object.(T)
			if !ok {
				events.Stop()
				return apierrors.FromObject(event.Object)
			}
			version = object.GetResourceVersion()
			if event.Type != watch.Bookmark {
				handle(object, event.Type == watch.Deleted)
			}
		}
		// client-go reports a dropped connection as a watch with nothing in it.
		if time.Since(opened) < time.Second {
			return errors.New("the API server closed the connection")
		}
	}
}

func listAll[T metav1.Object, L runtime.Object](
	ctx context.Context, from Source[L], fields string, handle func(T, bool),
) (version string, err error) {
	options := metav1.ListOptions{FieldSelector: fields, Limit: 500}
	for {
		pageCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := from.List(pageCtx, options)
		cancel()
		if err != nil {
			return "", err
		}
		// Each item gets its own allocation, so that keeping one does not keep its page.
		err = meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
			handle(object.(T), false)
			return nil
		})
		if err != nil {
			return "", err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		options.Continue = list.GetContinue()
		if options.Continue == "" {
			return list.GetResourceVersion(), nil
		}
	}
}
