package infra

import (
	"net/netip"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// reservedAddresses is how many of a subnet's addresses AWS keeps for itself.
const reservedAddresses = 5

// subnetRange is that of a subnet of drover's own VPC.
func subnetRange(vpc netip.Prefix, slot int, public bool) netip.Prefix {
	if public {
		vpc = provider.Subnet(vpc, 2, maxZones)
	}
	return provider.Subnet(vpc, 2, slot)
}

// PlannedSubnets is ClusterSubnets with those that are yet to be created, which have their name for an id.
func (n *Network) PlannedSubnets(public bool) (planned []ec2types.Subnet) {
	if !n.OwnsVPC() {
		return n.ClusterSubnets(public)
	}
	own := n.private
	if public {
		own = n.public
	}
	for slot, zone := range n.Placement().Zones {
		subnet := own[slot].State()
		if !own[slot].Exists() {
			cidr := subnetRange(n.Placement().Nodes, slot, public)
			subnet = ec2types.Subnet{
				SubnetId: &own[slot].Name, AvailabilityZone: &zone, CidrBlock: new(cidr.String()),
				AvailableIpAddressCount: new(int32(1)<<(32-cidr.Bits()) - reservedAddresses),
			}
		}
		planned = append(planned, subnet)
	}
	return planned
}

// AllowedSubnets returns those of PlannedSubnets, or of an existing VPC, in which the file lets a group's machines be.
func (n *Network) AllowedSubnets(instance awsconfig.Instance) (allowed []ec2types.Subnet) {
	for _, id := range instance.Subnets {
		if subnet, exists := n.ExistingSubnet(id); exists {
			allowed = append(allowed, subnet)
		}
	}
	if len(instance.Subnets) > 0 {
		return allowed
	}
	return cloudkit.Filter(n.PlannedSubnets(instance.PublicAddress), func(s ec2types.Subnet) bool {
		return len(instance.Zones) == 0 || slices.Contains(instance.Zones, cloudkit.Deref(s.AvailabilityZone))
	})
}
