package oke

import (
	"context"
	"fmt"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/spec"
)

// virtualPools have no machines to roll: OKE changes them in place, and chooses which node to remove.
type virtualPools struct {
	collection[engine.VirtualNodePoolSummary]
}

func (s *scope) virtualPools(compartment string) virtualPools {
	remove := oci.Synchronous(s.Clients, s.Engine.DeleteVirtualNodePool)
	return virtualPools{newCollection[engine.VirtualNodePoolSummary](s, compartment, s.Engine.ListVirtualNodePools, remove)}
}

func (p virtualPools) read(ctx context.Context, g *group) error {
	out, err := oci.ByID(ctx, p.scope.Engine.GetVirtualNodePool, g.id)
	if err != nil {
		return err
	}
	g.etag = out.Etag
	g.tags = oci.HeaderOf(out).Tags
	g.size = cloudkit.Deref(out.Size)
	g.labels = map[string]string{}
	for _, label := range out.InitialVirtualNodeLabels {
		g.labels[cloudkit.Deref(label.Key)] = cloudkit.Deref(label.Value)
	}
	g.taints = cloudkit.Map(out.Taints, func(t engine.Taint) string {
		return spec.Taint{Key: cloudkit.Deref(t.Key), Value: cloudkit.Deref(t.Value), Effect: cloudkit.Deref(t.Effect)}.String()
	})
	state := out.LifecycleState
	g.updating = state == engine.VirtualNodePoolLifecycleStateUpdating || state == engine.VirtualNodePoolLifecycleStateCreating
	request := engine.ListVirtualNodesRequest{VirtualNodePoolId: &g.id}
	nodes, err := oci.List[engine.VirtualNodeSummary](ctx, p.scope.Engine.ListVirtualNodes, request)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		m := nodegroup.Machine{
			ID: cloudkit.Deref(node.Id), Zone: cloudkit.Deref(node.AvailabilityDomain), Address: parseAddress(node.PrivateIp),
			Revision: g.Revision, State: nodegroup.Running, Started: cloudkit.Deref(node.TimeCreated).Time,
		}
		m.Boot.Failure = cloudkit.Deref(node.VirtualNodeError)
		switch node.LifecycleState {
		case engine.VirtualNodeLifecycleStateDeleted:
			continue
		case engine.VirtualNodeLifecycleStateDeleting:
			m.State = nodegroup.Terminating
		case engine.VirtualNodeLifecycleStateCreating:
			m.State = nodegroup.Pending
		}
		g.machines = append(g.machines, m)
	}
	if g.updating || state == engine.VirtualNodePoolLifecycleStateActive {
		return nil
	}
	return p.scope.readOKEFailure(ctx, g, p.compartment)
}

func virtualPoolDetails(d desiredGroup, tags cloudkit.Tags) engine.UpdateVirtualNodePoolDetails {
	if len(d.FaultDomains) == 0 {
		d.FaultDomains = []int{1, 2, 3}
	}
	pods := &engine.PodConfiguration{SubnetId: d.podSubnetID, Shape: &d.Machine, NsgIds: append([]string{}, d.podSecurityGroupIDs...)}
	return engine.UpdateVirtualNodePoolDetails{
		NsgIds: append([]string{}, d.securityGroupIDs...), PodConfiguration: pods,
		PlacementConfigurations: oci.Map(d.availabilityDomains, func(domain string) engine.PlacementConfiguration {
			return engine.PlacementConfiguration{AvailabilityDomain: &domain, SubnetId: d.subnetID, FaultDomain: faultDomains(d.Compute)}
		}),
		InitialVirtualNodeLabels: oci.Map(cloudkit.SortedKeys(d.Labels), func(key string) engine.InitialVirtualNodeLabel {
			return engine.InitialVirtualNodeLabel{Key: &key, Value: new(d.Labels[key])}
		}),
		Taints:       oci.Map(d.Taints, func(t boot.Taint) engine.Taint { return engine.Taint{Key: &t.Key, Value: &t.Value, Effect: &t.Effect} }),
		FreeformTags: oci.Freeform(tags), DefinedTags: oci.Defined(tags),
		VirtualNodeTags: &engine.VirtualNodeTags{FreeformTags: oci.Freeform(d.machineTags), DefinedTags: oci.Defined(d.machineTags)},
	}
}

func (p virtualPools) newCreate(d desiredGroup, tags cloudkit.Tags) oci.Create {
	details := oci.Convert[engine.CreateVirtualNodePoolDetails](virtualPoolDetails(d, tags))
	details.CompartmentId, details.ClusterId = &d.compartment, &d.clusterID
	details.DisplayName = p.scope.displayName(d.Name)
	details.Size = &d.Min
	return oci.NewCreate(tracked(p.scope, p.scope.Engine.CreateVirtualNodePool), details, tags)
}

func (virtualPools) terraformType() terraformType {
	return terraformType{name: "oci_containerengine_virtual_node_pool", ignored: []string{"size", launchTokensArgument}}
}

func (p virtualPools) update(ctx context.Context, g group, d desiredGroup, tags cloudkit.Tags) error {
	if p.scope.file.External() {
		return nil
	}
	update := oci.Synchronous(p.scope.Clients, p.scope.Engine.UpdateVirtualNodePool)
	return oci.Err(update(ctx, engine.UpdateVirtualNodePoolRequest{
		VirtualNodePoolId: &g.id, IfMatch: g.etag, UpdateVirtualNodePoolDetails: virtualPoolDetails(d, tags),
	}))
}

func (p virtualPools) resize(ctx context.Context, g group, size int, tags cloudkit.Tags) error {
	details := engine.UpdateVirtualNodePoolDetails{Size: &size, FreeformTags: oci.Freeform(tags)}
	request := engine.UpdateVirtualNodePoolRequest{VirtualNodePoolId: &g.id, IfMatch: g.etag, UpdateVirtualNodePoolDetails: details}
	return oci.Err(tracked(p.scope, p.scope.Engine.UpdateVirtualNodePool)(ctx, request))
}

func (virtualPools) removeMachine(context.Context, group, string, bool) error {
	return fmt.Errorf("%w: OKE does not remove one virtual node by its id", nodegroup.ErrDenied)
}
