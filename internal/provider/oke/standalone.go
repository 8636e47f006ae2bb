package oke

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// standaloneInstances have no group in OCI. A pool's size is their number, and only drover launches them.
type standaloneInstances struct {
	collection[core.Instance]
	groups *nodeGroups
}

// standaloneGroupID takes the place of the id that such a pool does not have.
const standaloneGroupID = "instances"

func (n *nodeGroups) standaloneInstances(compartment string) standaloneInstances {
	return standaloneInstances{groups: n, collection: collection[core.Instance]{
		scope: n.scope, compartment: compartment,
		list: func(ctx context.Context) ([]core.Instance, error) {
			all, err := n.listInstances(ctx, compartment)
			// Only standalone instances have the token of their own launch.
			return cloudkit.Filter(all, func(i core.Instance) bool { return i.FreeformTags[launchTokensTag] != "" }), err
		},
		remove: func(ctx context.Context, id string) error {
			// Block volumes are deleted later by their tag, which someone may have removed to keep one.
			request := core.TerminateInstanceRequest{InstanceId: &id, PreserveBootVolume: new(false), PreserveDataVolumesCreatedAtLaunch: new(true)}
			return oci.Err(n.Compute.TerminateInstance(ctx, request))
		},
	}}
}

func (standaloneInstances) find(context.Context, string) (string, error) {
	return standaloneGroupID, nil
}

// resize does nothing, because their size is not stored: it follows from launching and terminating them.
func (standaloneInstances) resize(context.Context, group, int, cloudkit.Tags) error { return nil }

func (p standaloneInstances) read(ctx context.Context, g *group) error {
	all, err := p.list(ctx)
	g.tags = cloudkit.Tags{}
	for _, instance := range all {
		if !p.scope.isInPool(instance, g.Name) {
			continue
		}
		g.tags[launchTokensTag] += " " + instance.FreeformTags[launchTokensTag]
		switch instance.LifecycleState {
		case core.InstanceLifecycleStateTerminated:
		case core.InstanceLifecycleStateTerminating:
			g.machines = append(g.machines, nodegroup.Machine{ID: cloudkit.Deref(instance.Id), State: nodegroup.Terminating})
		default:
			g.machines = append(g.machines, nodegroup.Machine{ID: cloudkit.Deref(instance.Id), Zone: cloudkit.Deref(instance.AvailabilityDomain)})
			g.size++
		}
	}
	return err
}

var noCapacity = regexp.MustCompile(`(?i)out of host capacity|LimitExceeded|QuotaExceeded`)

// launch uses the availability domain with the fewest machines, if zone is not one of the pool's.
func (p standaloneInstances) launch(ctx context.Context, g group, zone, token string) error {
	launched := func(g group) bool { return strings.Contains(g.tags[launchTokensTag], token) }
	if launched(g) {
		return nil
	}
	zones, err := p.scope.catalog.AvailabilityDomains(ctx, g.Instance.Zones)
	if err != nil {
		return err
	}
	count := map[string]int{}
	for _, m := range g.members() {
		count[m.Zone]++
	}
	if !slices.Contains(zones, zone) {
		zone = slices.MinFunc(zones, func(a, b string) int { return count[a] - count[b] })
	}
	tags := p.scope.tagsFor(g.Name, g.Tags).With(cloudkit.Tags{launchTokensTag: token})
	launch := &launchDetails{AvailabilityDomain: &zone, DisplayName: p.scope.displayName(g.Name + "-" + token), FreeformTags: oci.Freeform(tags)}
	if domains := faultDomains(g.Instance.Compute); len(domains) > 0 {
		launch.FaultDomain = &domains[count[zone]%len(domains)]
	}
	err = retryUnknownTag(ctx, func() error {
		return oci.Err(p.scope.Pools.LaunchInstanceConfiguration(ctx, core.LaunchInstanceConfigurationRequest{
			InstanceConfigurationId: &g.Configuration, OpcRetryToken: new(cloudkit.Hash(p.scope.id+token, 40)),
			InstanceConfiguration: core.ComputeInstanceDetails{LaunchDetails: launch},
		}))
	})
	switch {
	case err == nil:
		return p.groups.waitForChange(ctx, g.Name, launched)
	case noCapacity.MatchString(err.Error()):
		return fmt.Errorf("%w in %s: %s", nodegroup.ErrNoCapacity, zone, err.Error())
	}
	return err
}

func (p standaloneInstances) removeMachine(ctx context.Context, g group, id string, shrink bool) error {
	if !shrink {
		old, _ := cloudkit.First(g.machines, func(m nodegroup.Machine) bool { return m.ID == id })
		if err := p.launch(ctx, g, old.Zone, cloudkit.LaunchToken(id)); err != nil {
			return err
		}
		// The launch may have taken minutes.
		if err := p.scope.checkOwned(ctx, p.ids, id); err != nil {
			return err
		}
	}
	return p.remove(ctx, id)
}
