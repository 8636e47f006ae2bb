package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/retry"
)

// definition describes one piece of a cluster's infrastructure, which is found by its tags.
type definition[S any] struct {
	kind, name, purpose string
	// unwanted is set if the file does not ask for it.
	unwanted   bool
	collection collection[S]
	// create prepares the call that creates it. Its details are also its Terraform export.
	create func(context.Context, cloudkit.Tags) (oci.Create, error)
	// update writes the tags, and whatever else can change.
	update func(ctx context.Context, id string, tags cloudkit.Tags) error
	// diff is optional, and describes the differences other than tags.
	diff func(S) []string
	// access is optional. It lists who can reach or do what because of the resource, whose state is zero if it does not exist.
	access func(S) (current, wanted []resource.Setting)
	// propagation is how long a write takes to have its effect.
	propagation time.Duration
	terraform   terraformType
}

// infraResource is a definition in a cluster's graph.
type infraResource[S any] struct {
	*cloudkit.Resource[listed[S]]
	definition[S]
	infra *infra
}

func add[S any](inf *infra, d definition[S], needs ...cloudkit.Dependency) *infraResource[S] {
	r := &infraResource[S]{definition: d, infra: inf}
	r.Resource = cloudkit.Add(inf.set, &cloudkit.Resource[listed[S]]{
		Description: resource.Description{Kind: d.kind, Name: d.name, Purpose: d.purpose},
		Wanted:      !d.unwanted,
		Find: func(ctx context.Context) (listed[S], bool, error) {
			found, err := d.collection.named(ctx, d.name)
			abandoned := found.DeletionStarted() && d.collection.slowDelete
			return found, found.ID != "" && !abandoned, err
		},
		Create: r.createOnce,
		Fixes: func(current listed[S]) []cloudkit.Fix {
			differences := r.differences(current)
			fixes := cloudkit.FixIf(len(differences) > 0, strings.Join(differences, "; "), r.applyUpdate)
			desired := r.desiredTags(current)
			keys := cloudkit.SortedKeys(desired.With(current.Tags))
			return cloudkit.Showing(current.Tags.Settings(keys), desired.Settings(keys), fixes)
		},
		Settings: func(current listed[S]) (_, _ []resource.Setting) {
			if d.access == nil {
				return nil, nil
			}
			return d.access(current.value)
		},
		Delete: func(ctx context.Context, current listed[S]) error { return d.collection.destroy(ctx, current.ID) },
		IDOf:   func(current listed[S]) string { return current.ID },
	}, needs...)
	inf.wanted[d.kind+d.name] = !d.unwanted
	inf.exports = append(inf.exports, exportable{r.Description, r.export})
	return r
}

// ref returns the id of a loaded resource for a request.
func (r *infraResource[S]) ref() *string { return cloudkit.NilIfZero(r.ID()) }

// desiredTags keeps the current tags that the file has never had.
func (r *infraResource[S]) desiredTags(current listed[S]) cloudkit.Tags {
	wasInFile := func(key string) bool { return slices.Contains(r.infra.inputs.TagKeys, key) }
	return r.infra.tagsFor(r.name, r.infra.file.Tags).Over(current.Tags, wasInFile)
}

func (r *infraResource[S]) differences(current listed[S]) (reasons []string) {
	if current.Creating() {
		return []string{"wait for it"}
	}
	if r.diff != nil {
		reasons = r.diff(current.value)
	}
	if !maps.Equal(current.Tags, r.desiredTags(current)) {
		reasons = append(reasons, "tags")
	}
	return reasons
}

func (r *infraResource[S]) createOnce(ctx context.Context) (listed[S], error) {
	err := r.infra.store.CreateOnce(ctx, r.name, r.infra.id+"/"+r.kind, func(token *string) error {
		call, err := r.create(ctx, r.desiredTags(listed[S]{}))
		if err != nil {
			return err
		}
		if err := call.Send(ctx, token); err != nil {
			return err
		}
		return r.waitForWrite(ctx)
	})
	return r.State(), err
}

func (r *infraResource[S]) applyUpdate(ctx context.Context) error {
	if err := r.waitUntilReady(ctx); err != nil {
		return err
	}
	if len(r.differences(r.State())) == 0 {
		return nil
	}
	if err := oci.RetryBusy(ctx, func() error { return r.update(ctx, r.ID(), r.desiredTags(r.State())) }); err != nil {
		return err
	}
	return r.waitForWrite(ctx)
}

// waitUntilReady also refreshes the state that dependents see.
func (r *infraResource[S]) waitUntilReady(ctx context.Context) error {
	return oci.Poll(ctx, oci.OperationTimeout, func() (string, error) {
		current, err := r.collection.named(ctx, r.name)
		switch {
		case err != nil:
			return "", err
		case current.ID == "" || current.Creating():
			return "it is " + cmp.Or(current.LifecycleState, "not listed"), nil
		case current.LifecycleState == "FAILED" || current.DeletionStarted():
			return "", fmt.Errorf("it is %s: %s", current.LifecycleState, current.LifecycleDetails)
		}
		r.SetState(current)
		return "", nil
	})
}

func (r *infraResource[S]) waitForWrite(ctx context.Context) error {
	if err := r.waitUntilReady(ctx); err != nil {
		return err
	}
	retry.Sleep(ctx, r.propagation)
	return context.Cause(ctx)
}

type findFixes func(context.Context) ([]cloudkit.Fix, error)

// addTasks adds a resource that is only a list of fixes. Unlike cloudkit.Tasks, it finds them again before
// it applies them, since its dependencies may not have existed during the plan. `down` applies them too.
func (inf *infra) addTasks(kind, name string, find findFixes, needs ...cloudkit.Dependency) cloudkit.Dependency {
	apply := func(ctx context.Context) error {
		fixes, err := find(ctx)
		if err != nil {
			return err
		}
		for _, fix := range fixes {
			if err := fix.Apply(ctx); err != nil {
				return err
			}
		}
		return nil
	}
	return cloudkit.Add(inf.set, &cloudkit.Resource[[]cloudkit.Fix]{
		Description: resource.Description{Kind: kind, Name: name},
		Wanted:      true,
		Find: func(ctx context.Context) ([]cloudkit.Fix, bool, error) {
			fixes, err := find(ctx)
			return fixes, !inf.inputs.Destroy || len(fixes) > 0, err
		},
		Fixes: func(fixes []cloudkit.Fix) []cloudkit.Fix {
			if len(fixes) == 0 {
				return nil
			}
			return []cloudkit.Fix{{Reason: strings.Join(cloudkit.Reasons(fixes), "; "), Apply: apply, Values: cloudkit.ValuesOf(fixes)}}
		},
		Delete: func(ctx context.Context, _ []cloudkit.Fix) error { return apply(ctx) },
	}, needs...)
}

// reasonIf returns a list with the reason for a change, if one is needed.
func reasonIf(differs bool, reason string) []string {
	if !differs {
		return nil
	}
	return []string{reason}
}
