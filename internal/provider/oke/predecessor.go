package oke

import (
	"context"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"

	target "github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

func (s *site) OpenReplaced(ctx context.Context, pool spec.Pool) (target.Predecessor, error) {
	g := &group{id: pool.Replaces}
	g.Name, g.Role = pool.Replaces, target.Worker
	var h header
	var err error
	if strings.HasPrefix(g.id, "ocid1.nodepool.") {
		var out engine.GetNodePoolResponse
		out, err = s.engine.GetNodePool(ctx, engine.GetNodePoolRequest{NodePoolId: &g.id})
		h, g.Instance.Mode, g.Instance.Compartment = headerOf(out.NodePool), spec.NodePool, value(out.CompartmentId)
	} else {
		var out core.GetInstancePoolResponse
		out, err = s.pools.GetInstancePool(ctx, core.GetInstancePoolRequest{InstancePoolId: &g.id})
		h, g.Instance.Mode, g.Instance.Compartment = headerOf(out.InstancePool), spec.InstancePool, value(out.CompartmentId)
		if len(out.LoadBalancers) > 0 && value(out.Size) > 0 {
			return nil, &target.FieldError{Field: "replaces", Message: "that instance pool has load balancers, which would be left with no machine: detach them first"}
		}
	}
	switch {
	case unseen(err), h.going():
		return nil, target.ErrNotFound
	case h.FreeformTags[clusterTag] != "":
		return nil, &target.FieldError{Field: "replaces", Message: "that pool belongs to drover's cluster " + h.FreeformTags[clusterTag] + ": use its file"}
	}
	g.mode = s.modeOf(g.Instance.Mode, g.Instance.Compartment)
	return predecessor{newFleet(s, g)}, explain(err)
}

// predecessor has no bounds or processes to hold: a pool on OCI has only a size.
type predecessor struct{ *fleet }

func (predecessor) Hold(context.Context, string) error { return nil }

func (predecessor) Release(context.Context, string) error { return nil }

func (predecessor) Cap(context.Context, string) error { return nil }
