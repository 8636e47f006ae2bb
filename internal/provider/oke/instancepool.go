package oke

import (
	"context"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/workrequests"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// instancePools are Compute's pools of self-managed nodes.
type instancePools struct {
	collection[core.InstancePoolSummary]
	networks collection[core.ClusterNetworkSummary]
}

func (s *scope) instancePools(compartment string) instancePools {
	pools := newCollection[core.InstancePoolSummary](s, compartment, s.Pools.ListInstancePools, s.Pools.TerminateInstancePool)
	networks := newCollection[core.ClusterNetworkSummary](s, compartment, s.Pools.ListClusterNetworks, s.Pools.TerminateClusterNetwork)
	return instancePools{pools, networks}
}

// networksByPool returns the id of each cluster network, by the id of its instance pool.
func (p instancePools) networksByPool(ctx context.Context) (map[string]string, error) {
	owned, err := p.networks.owned(ctx)
	networks := map[string]string{}
	for _, network := range owned {
		for _, pool := range network.value.InstancePools {
			networks[cloudkit.Deref(pool.Id)] = network.ID
		}
	}
	return networks, err
}

// ids leaves out the pools that belong to cluster networks.
func (p instancePools) ids(ctx context.Context) ([]string, error) {
	networks, err := p.networksByPool(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := p.collection.ids(ctx)
	return cloudkit.Without(ids, cloudkit.SortedKeys(networks)), err
}

func (p instancePools) read(ctx context.Context, g *group) error {
	out, err := oci.ByID(ctx, p.scope.Pools.GetInstancePool, g.id)
	if err != nil {
		return err
	}
	g.etag = out.Etag
	g.tags = oci.HeaderOf(out).Tags
	g.size = cloudkit.Deref(out.Size)
	g.currentConfiguration = cloudkit.Deref(out.InstanceConfigurationId)
	g.Changing = g.Changing || g.currentConfiguration != g.Configuration
	request := core.ListInstancePoolInstancesRequest{CompartmentId: &p.compartment, InstancePoolId: &g.id}
	members, err := oci.List[core.InstanceSummary](ctx, p.scope.Pools.ListInstancePoolInstances, request)
	if err != nil {
		return err
	}
	for _, member := range members {
		m := nodegroup.Machine{ID: cloudkit.Deref(member.Id), Zone: cloudkit.Deref(member.AvailabilityDomain)}
		if strings.HasPrefix(strings.ToUpper(cloudkit.Deref(member.State)), "TERMINAT") {
			m.State = nodegroup.Terminating
		}
		g.machines = append(g.machines, m)
	}
	if len(members) >= g.size {
		return nil
	}
	return p.readFailure(ctx, g)
}

// readFailure sets a group's failure if its newest work request in Compute has failed during this run.
func (p instancePools) readFailure(ctx context.Context, g *group) error {
	filter := workrequests.ListWorkRequestsRequest{CompartmentId: &p.compartment, ResourceId: &g.id}
	requests, err := oci.List[workrequests.WorkRequestSummary](ctx, p.scope.Work.ListWorkRequests, filter)
	if err != nil || len(requests) == 0 {
		return err
	}
	newest := slices.MaxFunc(requests, func(a, b workrequests.WorkRequestSummary) int {
		return cloudkit.Deref(a.TimeAccepted).Compare(cloudkit.Deref(b.TimeAccepted).Time)
	})
	if newest.Status != workrequests.WorkRequestSummaryStatusFailed || !cloudkit.Deref(newest.TimeFinished).After(p.scope.opened) {
		return nil
	}
	out, err := oci.ByID(ctx, p.scope.Work.ListWorkRequestErrors, cloudkit.Deref(newest.Id))
	causes := cloudkit.Map(out.Items, func(e workrequests.WorkRequestError) string {
		return cloudkit.Deref(e.Code) + ": " + cloudkit.Deref(e.Message)
	})
	g.failure = "work request " + cloudkit.Deref(newest.Id) + " failed: " + strings.Join(causes, "; ")
	return err
}

func (p instancePools) newCreate(d desiredGroup, tags cloudkit.Tags) oci.Create {
	subnet := &core.InstancePoolPlacementPrimarySubnet{SubnetId: d.subnetID}
	return oci.NewCreate(p.scope.Pools.CreateInstancePool, core.CreateInstancePoolDetails{
		CompartmentId: &d.compartment, DisplayName: p.scope.displayName(d.Name), InstanceConfigurationId: &d.configurationID, Size: &d.Min,
		PlacementConfigurations: oci.Map(d.availabilityDomains, func(domain string) core.CreateInstancePoolPlacementConfigurationDetails {
			return core.CreateInstancePoolPlacementConfigurationDetails{
				AvailabilityDomain: &domain, FaultDomains: faultDomains(d.Compute), PrimaryVnicSubnets: subnet,
			}
		}),
	}, tags)
}

func (instancePools) terraformType() terraformType {
	return terraformType{name: "oci_core_instance_pool", ignored: []string{"instance_configuration_id", "size", launchTokensArgument}}
}

func (p instancePools) update(ctx context.Context, g group, d desiredGroup, tags cloudkit.Tags) error {
	update := oci.With(p.scope.Pools.UpdateInstancePool, func(in *core.UpdateInstancePoolRequest) {
		in.IfMatch = g.etag
		in.InstanceConfigurationId = &d.configurationID
	})
	return oci.Updater(update)(ctx, g.id, tags)
}

func (p instancePools) resize(ctx context.Context, g group, size int, tags cloudkit.Tags) error {
	details := core.UpdateInstancePoolDetails{Size: &size, FreeformTags: oci.Freeform(tags)}
	request := core.UpdateInstancePoolRequest{InstancePoolId: &g.id, IfMatch: g.etag, UpdateInstancePoolDetails: details}
	return oci.Err(p.scope.Pools.UpdateInstancePool(ctx, request))
}

func (p instancePools) removeMachine(ctx context.Context, g group, id string, shrink bool) error {
	details := core.DetachInstancePoolInstanceDetails{InstanceId: &id, IsDecrementSize: &shrink, IsAutoTerminate: new(true)}
	request := core.DetachInstancePoolInstanceRequest{InstancePoolId: &g.id, DetachInstancePoolInstanceDetails: details}
	return oci.Err(p.scope.Pools.DetachInstancePoolInstance(ctx, request))
}

// clusterNetworks each wrap one instance pool, and the group's id is that pool's.
type clusterNetworks struct{ instancePools }

func (c clusterNetworks) find(ctx context.Context, pool string) (string, error) {
	network, err := c.networks.named(ctx, pool)
	if err != nil || network.DeletionStarted() || len(network.value.InstancePools) == 0 {
		return "", err
	}
	return cloudkit.Deref(network.value.InstancePools[0].Id), nil
}

func (c clusterNetworks) ids(ctx context.Context) ([]string, error) {
	networks, err := c.networksByPool(ctx)
	return cloudkit.SortedKeys(networks), err
}

func (c clusterNetworks) destroy(ctx context.Context, id string) error {
	networks, err := c.networksByPool(ctx)
	if err != nil {
		return err
	}
	return c.networks.destroy(ctx, networks[id])
}

func (c clusterNetworks) newCreate(d desiredGroup, tags cloudkit.Tags) oci.Create {
	name := c.scope.displayName(d.Name)
	return oci.NewCreate(c.scope.Pools.CreateClusterNetwork, core.CreateClusterNetworkDetails{
		CompartmentId: &d.compartment, DisplayName: name,
		PlacementConfiguration: &core.ClusterNetworkPlacementConfigurationDetails{
			AvailabilityDomain: &d.availabilityDomains[0], PrimaryVnicSubnets: &core.InstancePoolPlacementPrimarySubnet{SubnetId: d.subnetID},
		},
		InstancePools: []core.CreateClusterNetworkInstancePoolDetails{{
			InstanceConfigurationId: &d.configurationID, Size: &d.Min, DisplayName: name,
			FreeformTags: oci.Freeform(tags), DefinedTags: oci.Defined(tags),
		}},
	}, tags)
}

func (clusterNetworks) terraformType() terraformType {
	return terraformType{name: "oci_core_cluster_network", ignored: []string{
		"instance_pools[0].instance_configuration_id", "instance_pools[0].size", "instance_pools[0]." + launchTokensArgument,
	}}
}
