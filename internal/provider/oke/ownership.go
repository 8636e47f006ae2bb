package oke

import (
	"context"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// drover's free-form tags. Existing clusters are found by these, so they must never change.
const (
	// clusterTag has the cluster's name and id, and is the only proof of ownership.
	clusterTag = "drover-cluster"
	// resourceTag tells a cluster's resources of one kind apart. On a machine it has the pool's name.
	resourceTag = "drover-resource"
	// launchTokensTag has the most recent launch tokens, written by the same call that acts on them.
	launchTokensTag = "drover-grown"
)

// owner is the value of clusterTag.
func (s *scope) owner() string { return s.file.Name + "/" + s.id }

func (s *scope) tagsFor(name string, userTags cloudkit.Tags) cloudkit.Tags {
	return userTags.With(cloudkit.Tags{clusterTag: s.owner(), resourceTag: name})
}

// collection lists and deletes the resources of one kind in one compartment.
type collection[S any] struct {
	scope       *scope
	compartment string
	list        func(ctx context.Context) ([]S, error)
	remove      func(ctx context.Context, id string) error
	// slowDelete is set if a deletion may take days, and so is not waited for.
	slowDelete bool
}

func newCollection[S, ListIn, ListOut, DeleteIn, DeleteOut any](
	s *scope, compartment string, list oci.Operation[ListIn, ListOut], remove oci.Operation[DeleteIn, DeleteOut],
) collection[S] {
	return collection[S]{
		scope: s, compartment: compartment,
		list:   func(ctx context.Context) ([]S, error) { return oci.ListIn[S](ctx, list, compartment) },
		remove: func(ctx context.Context, id string) error { return oci.Err(oci.ByID(ctx, remove, id)) },
	}
}

// listed is a resource from a listing. It is zero for one that does not exist.
type listed[S any] struct {
	oci.Header
	value S
}

// owned lists the cluster's resources that have not been deleted.
func (c collection[S]) owned(ctx context.Context) (owned []listed[S], err error) {
	all, err := c.list(ctx)
	for _, value := range all {
		if h := oci.HeaderOf(value); h.Tags[clusterTag] == c.scope.owner() && !h.Deleted() {
			owned = append(owned, listed[S]{h, value})
		}
	}
	return owned, err
}

// headers lists the resources of every owner.
func (c collection[S]) headers(ctx context.Context) ([]oci.Header, error) {
	all, err := c.list(ctx)
	return cloudkit.Map(all, oci.HeaderOf), err
}

func (c collection[S]) ids(ctx context.Context) ([]string, error) {
	owned, err := c.owned(ctx)
	return cloudkit.Map(owned, func(r listed[S]) string { return r.ID }), err
}

// named returns the cluster's resource of a name, and prefers one that is not being deleted.
func (c collection[S]) named(ctx context.Context, name string) (found listed[S], err error) {
	owned, err := c.owned(ctx)
	for _, candidate := range owned {
		if candidate.Tags[resourceTag] == name && (found.ID == "" || found.DeletionStarted()) {
			found = candidate
		}
	}
	return found, err
}

// find returns the id of the cluster's resource of a name, unless there is none or it is being deleted.
func (c collection[S]) find(ctx context.Context, name string) (string, error) {
	found, err := c.named(ctx, name)
	if err != nil || found.DeletionStarted() {
		return "", err
	}
	return found.ID, nil
}

// checkOwned must come just before any removal that does not go through destroy.
func (s *scope) checkOwned(ctx context.Context, listOwned func(context.Context) ([]string, error), id string) error {
	ids, err := listOwned(ctx)
	if err == nil && !slices.Contains(ids, id) {
		return fmt.Errorf("%s is no longer listed with the tag %s=%s, so drover does not change it", id, clusterTag, s.owner())
	}
	return err
}

// destroy deletes a resource and waits until it is no longer listed, since a 404 proves nothing. Each
// attempt follows a listing that shows the resource as the cluster's.
func (c collection[S]) destroy(ctx context.Context, id string) error {
	denials := 0
	return oci.Poll(ctx, oci.OperationTimeout, func() (string, error) {
		owned, err := c.owned(ctx)
		if err != nil {
			return "", err
		}
		current, exists := cloudkit.First(owned, func(r listed[S]) bool { return r.ID == id })
		switch {
		case !exists, current.DeletionStarted() && c.slowDelete:
			return "", nil
		case current.DeletionStarted():
			return "it is " + current.LifecycleState, nil
		}
		if err := c.scope.store.DeleteRetryTokens(ctx, current.Tags[resourceTag]); err != nil {
			return "", err
		}
		err = c.remove(ctx, id)
		if oci.IsNotFound(err) {
			denials++
			if denials > 3 {
				return "", fmt.Errorf("%w: it still exists: %w", nodegroup.ErrDenied, err)
			}
			err = nil
		}
		return "it is being deleted", err
	})
}
