package cluster

import (
	"context"
	"time"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// inspectionInterval is how often a watch looks for drift, which takes a call for most resources.
const inspectionInterval = time.Minute

// inspection is the provider's drift and warnings, which `status` reads while it reads everything else.
type inspection struct {
	started time.Time
	wait    func() resource.Findings
}

// inspect builds the provider's resources before it returns, so that Outputs shares their listings.
func (c connection) inspect(ctx context.Context, stored state.Stored, catalog state.Catalog) inspection {
	in := state.Inputs{Observed: state.Observed{Stored: stored, Catalog: catalog}}
	none := inspection{time.Now(), func() resource.Findings { return resource.Findings{} }}
	if !c.File.Provider().Has(spec.Cloud) || stored.Record.Deleting {
		return none
	}
	var err error
	in.Desired, err = c.plane.Resolve(in.Request, in.Observed, stored.Record.ResolveOffline)
	if err != nil {
		// The rest of the status fails in the same way.
		return none
	}
	graph := c.Infra.Resources(infraInputs(c.File, Options{}, in, false))
	var found resource.Findings
	done := make(chan struct{})
	go func() {
		defer close(done)
		found = graph.Inspect(ctx)
	}()
	return inspection{time.Now(), func() resource.Findings {
		<-done
		return found
	}}
}

// withEditedGroups completes the drift of resources. The result is never nil, so that its JSON is a list.
func withEditedGroups(drift []resource.Drift, inventory nodegroup.Inventory) []resource.Drift {
	all := append([]resource.Drift{}, drift...)
	for _, group := range inventory.Groups {
		if group.Edited != "" {
			all = append(all, resource.Drift{Kind: "group", Name: group.Name, Detail: group.Edited, Reverted: true})
		}
	}
	return all
}
