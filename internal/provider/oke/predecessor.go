package oke

import (
	"context"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

func (s *site) OpenReplaced(ctx context.Context, pool spec.Pool) (nodegroup.Driver, error) {
	g := &group{id: pool.Replaces}
	g.Name, g.Role = pool.Replaces, nodegroup.Worker
	var h header
	var err error
	if strings.HasPrefix(g.id, "ocid1.nodepool.") {
		var out engine.GetNodePoolResponse
		out, err = s.engine.GetNodePool(ctx, engine.GetNodePoolRequest{NodePoolId: &g.id})
		h, g.Instance.Mode, g.Instance.Compartment = headerOf(out.NodePool), okeconfig.NodePool, value(out.CompartmentId)
	} else {
		var out core.GetInstancePoolResponse
		out, err = s.pools.GetInstancePool(ctx, core.GetInstancePoolRequest{InstancePoolId: &g.id})
		h, g.Instance.Mode, g.Instance.Compartment = headerOf(out.InstancePool), okeconfig.InstancePool, value(out.CompartmentId)
		if len(out.LoadBalancers) > 0 && value(out.Size) > 0 {
			return nodegroup.Driver{}, &provider.FieldError{Field: "replaces", Message: "that instance pool has load balancers, which would be left with no machine: detach them first"}
		}
	}
	switch {
	case unseen(err), h.going():
		return nodegroup.Driver{}, nodegroup.ErrNotFound
	case h.FreeformTags[clusterTag] != "":
		return nodegroup.Driver{}, &provider.FieldError{Field: "replaces", Message: "that pool belongs to drover's cluster " + h.FreeformTags[clusterTag] + ": use its file"}
	}
	g.mode = s.modeOf(g.Instance.Mode, g.Instance.Compartment)
	f := newFleet(s, g)
	return nodegroup.Driver{Groups: f, SetMarks: f.SetMarks, Watch: f.Watch, Console: f.Console}, explain(err)
}
