package oke

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/workrequests"

	"github.com/drover-project/drover/internal/nodegroup"
)

// instancePools are plain ones, or those that cluster networks are made of.
type instancePools struct {
	*site
	compartment *string
	networked   bool
}

func (p instancePools) kind() kind[core.InstancePoolSummary] {
	return kind[core.InstancePoolSummary]{
		list: func(ctx context.Context, page *string) ([]core.InstancePoolSummary, *string, error) {
			out, err := p.pools.ListInstancePools(ctx, core.ListInstancePoolsRequest{CompartmentId: p.compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			return done(p.pools.TerminateInstancePool(ctx, core.TerminateInstancePoolRequest{InstancePoolId: id}))
		},
	}
}

func (p instancePools) networks() kind[core.ClusterNetworkSummary] {
	return kind[core.ClusterNetworkSummary]{
		list: func(ctx context.Context, page *string) ([]core.ClusterNetworkSummary, *string, error) {
			out, err := p.pools.ListClusterNetworks(ctx, core.ListClusterNetworksRequest{CompartmentId: p.compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			return done(p.pools.TerminateClusterNetwork(ctx, core.TerminateClusterNetworkRequest{ClusterNetworkId: id}))
		},
	}
}

// networkOf has the id of each cluster network, by that of its instance pool.
func (p instancePools) networkOf(ctx context.Context) (map[string]string, error) {
	own, err := p.networks().owned(ctx, p.site)
	networks := map[string]string{}
	for _, network := range own {
		for _, pool := range network.state.InstancePools {
			networks[value(pool.Id)] = network.ID
		}
	}
	return networks, err
}

func (p instancePools) find(ctx context.Context, pool string) (string, error) {
	if !p.networked {
		return p.kind().live(ctx, p.site, pool)
	}
	network, err := p.networks().named(ctx, p.site, pool)
	if network.going() || len(network.state.InstancePools) == 0 {
		return "", err
	}
	return value(network.state.InstancePools[0].Id), err
}

func (p instancePools) all(ctx context.Context) ([]string, error) {
	networks, err := p.networkOf(ctx)
	if err != nil || p.networked {
		return slices.Sorted(maps.Keys(networks)), err
	}
	ids, err := p.kind().ids(ctx, p.site)
	return slices.DeleteFunc(ids, func(id string) bool { return networks[id] != "" }), err
}

func (p instancePools) remove(ctx context.Context, id string) error {
	if !p.networked {
		return p.kind().destroy(ctx, p.site, id, false)
	}
	networks, err := p.networkOf(ctx)
	if err != nil {
		return err
	}
	return p.networks().destroy(ctx, p.site, networks[id], false)
}

func (p instancePools) read(ctx context.Context, g *group) error {
	out, err := p.pools.GetInstancePool(ctx, core.GetInstancePoolRequest{InstancePoolId: &g.id})
	if err != nil {
		return explain(err)
	}
	g.etag, g.tags, g.size = out.Etag, tagsOf(out.FreeformTags, out.DefinedTags), value(out.Size)
	g.launches = value(out.InstanceConfigurationId)
	g.Changing = g.Changing || g.launches != g.Configuration
	members, err := pages(func(page *string) ([]core.InstanceSummary, *string, error) {
		out, err := p.pools.ListInstancePoolInstances(ctx, core.ListInstancePoolInstancesRequest{CompartmentId: p.compartment, InstancePoolId: &g.id, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	g.machines = each(members, func(i core.InstanceSummary) nodegroup.Machine {
		m := nodegroup.Machine{ID: value(i.Id), Zone: value(i.AvailabilityDomain)}
		if strings.HasPrefix(strings.ToUpper(value(i.State)), "TERMINAT") {
			m.State = nodegroup.Terminating
		}
		return m
	})
	if err != nil || len(members) >= g.size {
		return err
	}
	return p.readFailure(ctx, g)
}

// readFailure shows Compute's newest work request for a pool, if that has failed during this run.
func (p instancePools) readFailure(ctx context.Context, g *group) error {
	requests, err := pages(func(page *string) ([]workrequests.WorkRequestSummary, *string, error) {
		out, err := p.work.ListWorkRequests(ctx, workrequests.ListWorkRequestsRequest{CompartmentId: p.compartment, ResourceId: &g.id, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	if len(requests) == 0 {
		return err
	}
	last := slices.MaxFunc(requests, func(a, b workrequests.WorkRequestSummary) int {
		return value(a.TimeAccepted).Compare(value(b.TimeAccepted).Time)
	})
	if last.Status != workrequests.WorkRequestSummaryStatusFailed || !value(last.TimeFinished).After(p.opened) {
		return err
	}
	out, err := p.work.ListWorkRequestErrors(ctx, workrequests.ListWorkRequestErrorsRequest{WorkRequestId: last.Id})
	causes := each(out.Items, func(e workrequests.WorkRequestError) string { return value(e.Code) + ": " + value(e.Message) })
	g.failure = "work request " + value(last.Id) + " failed: " + strings.Join(causes, "; ")
	return explain(err)
}

func (p instancePools) put(ctx context.Context, g group, d design) (configuration string, err error) {
	if configuration, err = p.putConfiguration(ctx, d); err != nil {
		return "", err
	}
	t := p.groupTags(g, d)
	if g.id != "" {
		details := core.UpdateInstancePoolDetails{InstanceConfigurationId: &configuration, FreeformTags: t.free(), DefinedTags: t.defined()}
		return configuration, done(p.pools.UpdateInstancePool(ctx, core.UpdateInstancePoolRequest{InstancePoolId: &g.id, IfMatch: g.etag, UpdateInstancePoolDetails: details}))
	}
	return configuration, p.create(ctx, d, t, configuration)
}

func (p instancePools) create(ctx context.Context, d design, t tags, configuration string) error {
	subnet := &core.InstancePoolPlacementPrimarySubnet{SubnetId: d.subnet}
	return p.createGroup(ctx, p, d.Name, func(token *string) error {
		if p.networked {
			return done(p.pools.CreateClusterNetwork(ctx, core.CreateClusterNetworkRequest{OpcRetryToken: token, CreateClusterNetworkDetails: core.CreateClusterNetworkDetails{
				CompartmentId: p.compartment, DisplayName: p.title(d.Name), FreeformTags: t.free(), DefinedTags: t.defined(),
				PlacementConfiguration: &core.ClusterNetworkPlacementConfigurationDetails{AvailabilityDomain: &d.zones[0], PrimaryVnicSubnets: subnet},
				InstancePools:          []core.CreateClusterNetworkInstancePoolDetails{{InstanceConfigurationId: &configuration, Size: &d.Min, DisplayName: p.title(d.Name), FreeformTags: t.free(), DefinedTags: t.defined()}},
			}}))
		}
		return done(p.pools.CreateInstancePool(ctx, core.CreateInstancePoolRequest{OpcRetryToken: token, CreateInstancePoolDetails: core.CreateInstancePoolDetails{
			CompartmentId: p.compartment, DisplayName: p.title(d.Name), InstanceConfigurationId: &configuration, Size: &d.Min, FreeformTags: t.free(), DefinedTags: t.defined(),
			PlacementConfigurations: each(d.zones, func(zone string) core.CreateInstancePoolPlacementConfigurationDetails {
				return core.CreateInstancePoolPlacementConfigurationDetails{AvailabilityDomain: &zone, FaultDomains: d.faultDomains(), PrimaryVnicSubnets: subnet}
			}),
		}}))
	})
}

func (p instancePools) resize(ctx context.Context, g group, size int, t tags) error {
	details := core.UpdateInstancePoolDetails{Size: &size, FreeformTags: t.free()}
	return done(p.pools.UpdateInstancePool(ctx, core.UpdateInstancePoolRequest{InstancePoolId: &g.id, IfMatch: g.etag, UpdateInstancePoolDetails: details}))
}

func (p instancePools) dismiss(ctx context.Context, g group, machine string, shrink bool) error {
	details := core.DetachInstancePoolInstanceDetails{InstanceId: &machine, IsDecrementSize: &shrink, IsAutoTerminate: new(true)}
	return done(p.pools.DetachInstancePoolInstance(ctx, core.DetachInstancePoolInstanceRequest{InstancePoolId: &g.id, DetachInstancePoolInstanceDetails: details}))
}
