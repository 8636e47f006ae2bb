package oke

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
)

// virtualPools have no machines to roll: OKE changes them in place, and chooses which node goes.
type virtualPools struct {
	*site
	compartment *string
}

func (p virtualPools) kind() kind[engine.VirtualNodePoolSummary] {
	return kind[engine.VirtualNodePoolSummary]{
		list: func(ctx context.Context, page *string) ([]engine.VirtualNodePoolSummary, *string, error) {
			out, err := p.engine.ListVirtualNodePools(ctx, engine.ListVirtualNodePoolsRequest{CompartmentId: p.compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			out, err := p.engine.DeleteVirtualNodePool(ctx, engine.DeleteVirtualNodePoolRequest{VirtualNodePoolId: id})
			return p.follow(ctx, out.OpcWorkRequestId, err)
		},
	}
}

func (p virtualPools) find(ctx context.Context, pool string) (string, error) {
	return p.kind().live(ctx, p.site, pool)
}
func (p virtualPools) all(ctx context.Context) ([]string, error) { return p.kind().ids(ctx, p.site) }
func (p virtualPools) remove(ctx context.Context, id string) error {
	return p.kind().destroy(ctx, p.site, id, false)
}

func (p virtualPools) read(ctx context.Context, g *group) error {
	out, err := p.engine.GetVirtualNodePool(ctx, engine.GetVirtualNodePoolRequest{VirtualNodePoolId: &g.id})
	if err != nil {
		return explain(err)
	}
	g.etag, g.tags, g.size = out.Etag, tagsOf(out.FreeformTags, out.DefinedTags), value(out.Size)
	g.updating = out.LifecycleState == engine.VirtualNodePoolLifecycleStateUpdating || out.LifecycleState == engine.VirtualNodePoolLifecycleStateCreating
	nodes, err := pages(func(page *string) ([]engine.VirtualNodeSummary, *string, error) {
		out, err := p.engine.ListVirtualNodes(ctx, engine.ListVirtualNodesRequest{VirtualNodePoolId: &g.id, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	for _, node := range nodes {
		m := nodegroup.Machine{ID: value(node.Id), Zone: value(node.AvailabilityDomain), Revision: g.Revision, State: nodegroup.Running, Started: value(node.TimeCreated).Time}
		m.Address, _ = netip.ParseAddr(value(node.PrivateIp))
		switch m.Boot.Failure = value(node.VirtualNodeError); node.LifecycleState {
		case engine.VirtualNodeLifecycleStateDeleted:
			continue
		case engine.VirtualNodeLifecycleStateDeleting:
			m.State = nodegroup.Terminating
		case engine.VirtualNodeLifecycleStateCreating:
			m.State = nodegroup.Pending
		}
		g.machines = append(g.machines, m)
	}
	if err != nil || g.updating || out.LifecycleState == engine.VirtualNodePoolLifecycleStateActive {
		return err
	}
	return p.readFailure(ctx, g, p.compartment)
}

func (p virtualPools) put(ctx context.Context, g group, d design) (string, error) {
	if g.id != "" && p.file.External() {
		return "", nil
	}
	if len(d.FaultDomains) == 0 {
		d.FaultDomains = []int{1, 2, 3}
	}
	t := p.groupTags(g, d)
	details := engine.UpdateVirtualNodePoolDetails{
		NsgIds: append([]string{}, d.groups...), PodConfiguration: &engine.PodConfiguration{SubnetId: d.podSubnet, Shape: &d.Machine, NsgIds: append([]string{}, d.podGroups...)},
		PlacementConfigurations: each(d.zones, func(zone string) engine.PlacementConfiguration {
			return engine.PlacementConfiguration{AvailabilityDomain: &zone, SubnetId: d.subnet, FaultDomain: d.faultDomains()}
		}),
		InitialVirtualNodeLabels: each(slices.Sorted(maps.Keys(d.Labels)), func(key string) engine.InitialVirtualNodeLabel {
			return engine.InitialVirtualNodeLabel{Key: &key, Value: new(d.Labels[key])}
		}),
		Taints:       each(d.Taints, func(t boot.Taint) engine.Taint { return engine.Taint{Key: &t.Key, Value: &t.Value, Effect: &t.Effect} }),
		FreeformTags: t.free(), DefinedTags: t.defined(), VirtualNodeTags: &engine.VirtualNodeTags{FreeformTags: d.machineTags.free(), DefinedTags: d.machineTags.defined()},
	}
	if g.id != "" {
		out, err := p.engine.UpdateVirtualNodePool(ctx, engine.UpdateVirtualNodePoolRequest{VirtualNodePoolId: &g.id, IfMatch: g.etag, UpdateVirtualNodePoolDetails: details})
		return "", p.follow(ctx, out.OpcWorkRequestId, err)
	}
	create, err := recast[engine.CreateVirtualNodePoolDetails](details)
	if err != nil {
		return "", err
	}
	create.CompartmentId, create.ClusterId, create.DisplayName, create.Size = p.compartment, new(p.located().Hosting.Name), p.title(d.Name), &d.Min
	return "", p.createGroup(ctx, p, d.Name, func(token *string) error {
		out, err := p.engine.CreateVirtualNodePool(ctx, engine.CreateVirtualNodePoolRequest{OpcRetryToken: token, CreateVirtualNodePoolDetails: create})
		return p.began(out.OpcWorkRequestId, err)
	})
}

func (p virtualPools) resize(ctx context.Context, g group, size int, t tags) error {
	details := engine.UpdateVirtualNodePoolDetails{Size: &size, FreeformTags: t.free()}
	out, err := p.engine.UpdateVirtualNodePool(ctx, engine.UpdateVirtualNodePoolRequest{VirtualNodePoolId: &g.id, IfMatch: g.etag, UpdateVirtualNodePoolDetails: details})
	return p.began(out.OpcWorkRequestId, err)
}

func (virtualPools) dismiss(context.Context, group, string, bool) error {
	return fmt.Errorf("%w: OKE does not remove one virtual node by its id", nodegroup.ErrDenied)
}
