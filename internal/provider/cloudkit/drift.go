package cloudkit

import (
	"context"
	"fmt"

	"github.com/drover-project/drover/internal/provider/resource"
)

// ReportDrift has `plan` and `status` name what was done to a resource outside drover, if that is wanted and exists.
// find makes no call, and may use the states of the resource's dependencies and of more. They are all loaded at once.
func ReportDrift[S any](r *Resource[S], find func(S) []resource.Drift, more ...Dependency) {
	if !r.Wanted {
		return
	}
	r.set.Graph.ReportDrift(func(ctx context.Context) ([]resource.Drift, error) {
		if err := (Dependencies{r, r.needs, Dependencies(more)}).Load(ctx); err != nil {
			return nil, fmt.Errorf("looking at %s %s: %w", r.Kind, r.Name, err)
		}
		if !r.Exists() {
			return nil, nil
		}
		return DriftOf(r.Kind, r.Name, find(r.State())), nil
	})
}

// DriftOf gives some drift its resource.
func DriftOf(kind, name string, drift []resource.Drift) []resource.Drift {
	for i := range drift {
		drift[i].Kind, drift[i].Name = kind, name
	}
	return drift
}

// Added returns drift that stays, one for each item. The format has one %s.
func Added(format string, items ...string) []resource.Drift {
	return Map(SortedSet(items), func(item string) resource.Drift { return resource.Drift{Detail: fmt.Sprintf(format, item)} })
}

// DriftIf returns drift that stays, if it was found.
func DriftIf(found bool, detail string) []resource.Drift {
	if !found {
		return nil
	}
	return []resource.Drift{{Detail: detail}}
}

// RevertedIf returns drift that `drover up` undoes, if it was found.
func RevertedIf(found bool, detail string) []resource.Drift {
	if !found {
		return nil
	}
	return []resource.Drift{{Detail: detail, Reverted: true}}
}
