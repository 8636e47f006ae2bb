package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// AWS wants this many addresses free in each subnet, although it takes fewer.
	balancerRoom = 8
	eksRoom      = 6
	// prefixAddresses is the size of a prefix that the CNI is given, with prefixDelegation.
	prefixAddresses = 16
	// internalBalancer is the only load balancer in the private subnets.
	internalBalancer = "internal"
	// s3Endpoint is the only endpoint that has no address, and is free.
	s3Endpoint = "s3"
)

func checkAddresses(ctx context.Context, c *checker) error {
	if len(c.growing())+len(c.created(balancerKind))+len(c.created(eksKind)) == 0 {
		return nil
	}
	if err := c.AllSubnets().Load(ctx); err != nil {
		return err
	}
	c.checkRoomForServices()
	// checkOfferings reports a failure, and without offerings the machines may be in any subnet.
	offerings, _ := c.Catalog.Offerings(ctx, typesOf(c.growing()))
	types, err := c.Catalog.Describe(ctx, typesOf(c.groups))
	if err != nil {
		return err
	}
	usable := map[string][]ec2types.Subnet{}
	for _, g := range c.groups {
		usable[g.Name] = asg.Offered(c.allowedSubnets(g), g.instance, offerings)
	}
	// Groups compete for a set of subnets if they can use no other.
	var seen [][]string
	for _, g := range c.growing() {
		ids := idsOf(usable[g.Name])
		if len(ids) == 0 || slices.ContainsFunc(seen, func(other []string) bool { return slices.Equal(ids, other) }) {
			continue
		}
		seen = append(seen, ids)
		confined := cloudkit.Filter(c.groups, func(other group) bool {
			return len(usable[other.Name]) > 0 && len(cloudkit.Without(idsOf(usable[other.Name]), ids)) == 0
		})
		c.compareAddresses(usable[g.Name], confined, types)
	}
	return nil
}

func (c *checker) checkRoomForServices() {
	require := func(what string, public bool, room int) {
		for _, subnet := range c.PlannedSubnets(public) {
			if free := int(cloudkit.Deref(subnet.AvailableIpAddressCount)); free < room {
				c.lack("%s needs %d free addresses in each of its subnets, and %s has %d: use a larger subnet",
					what, room, cloudkit.Deref(subnet.SubnetId), free)
			}
		}
	}
	for _, name := range c.created(balancerKind) {
		require("the "+name+" load balancer", name != internalBalancer, balancerRoom)
	}
	if len(c.created(eksKind)) > 0 {
		require("EKS", false, eksRoom)
	}
}

// freeAddresses is what is left of some subnets once the run's load balancers and endpoints have theirs.
func (c *checker) freeAddresses(subnets []ec2types.Subnet) (free int) {
	balancers := c.created(balancerKind)
	inPublic := len(cloudkit.Without(balancers, []string{internalBalancer}))
	inPrivate := len(balancers) - inPublic + len(cloudkit.Without(c.created(endpointKind), []string{s3Endpoint}))
	for _, subnet := range subnets {
		left := int(cloudkit.Deref(subnet.AvailableIpAddressCount))
		if id := cloudkit.Deref(subnet.SubnetId); slices.Contains(idsOf(c.PlannedSubnets(false)), id) {
			left -= inPrivate
		} else if slices.Contains(idsOf(c.PlannedSubnets(true)), id) {
			left -= inPublic
		}
		free += max(0, left)
	}
	return free
}

func (c *checker) compareAddresses(subnets []ec2types.Subnet, groups []group, types map[string]ec2types.InstanceTypeInfo) {
	free := c.freeAddresses(subnets)
	machines := addressMeter(func(group) int { return 1 }).demandOf(groups)
	withPods := addressMeter(func(g group) int { return c.addressesWithPods(types[g.instance.Machine]) }).demandOf(groups)
	state := fmt.Sprintf("there are %d for them in %s", free, strings.Join(idsOf(subnets), ", "))
	remedy := "use more or larger subnets"
	switch {
	case len(c.created(vpcKind)) > 0:
		remedy = "make network.nodes larger"
	case c.OwnsVPC():
		remedy = "move to a cluster with a larger network.nodes"
	}
	what := "machines"
	if c.File.EKS != nil {
		what = "machines and their first pods"
	}
	switch {
	case machines.certain > free:
		c.lack("the new machines of %s need %d addresses, and %s: %s, or %s",
			titles(groups), machines.certain, state, machines.smallerRun(groups), remedy)
	case withPods.peak > free:
		c.warn("the new %s of %s may need %d addresses, and %s: %s", what, titles(groups), withPods.peak, state, remedy)
	case withPods.toScale > free:
		c.warn("for a later roll or at their maximum, the %s of %s need %d more addresses, and %s: %s",
			what, titles(groups), withPods.toScale, state, remedy)
	}
}

func addressMeter(each func(group) int) meter {
	return meter{
		next: func(g group, _ int) (least, likely int) { return each(g), each(g) },
		old:  func(g group, _ provider.OldMachine) int { return each(g) },
	}
}

// addressesWithPods is what a node takes once it has a pod. EKS's CNI keeps a spare interface, or a spare prefix.
func (c *checker) addressesWithPods(info ec2types.InstanceTypeInfo) int {
	network := cloudkit.Deref(info.NetworkInfo)
	switch {
	case c.File.EKS == nil:
		return 1
	case c.File.EKS.PrefixDelegation:
		return 1 + 2*prefixAddresses
	}
	return int(min(2, cloudkit.Deref(network.MaximumNetworkInterfaces)) * cloudkit.Deref(network.Ipv4AddressesPerInterface))
}

// titles names those of the groups that get machines.
func titles(groups []group) string {
	return strings.Join(cloudkit.Map(cloudkit.Filter(groups, group.grows), group.title), " and ")
}
