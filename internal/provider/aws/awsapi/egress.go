package awsapi

import (
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Egress is where a subnet sends traffic for the internet.
type Egress int

// The kinds of egress.
const (
	// UnknownEgress is that of a subnet whose route table cannot be read, as in a VPC that another account shares.
	UnknownEgress Egress = iota
	NoEgress
	// GatewayEgress is an internet gateway, which serves only machines with a public address.
	GatewayEgress
	// PrivateEgress is a NAT gateway, a transit gateway, a firewall or the like.
	PrivateEgress
)

// EgressOf takes the route tables of the subnet's VPC.
func EgressOf(subnet ec2types.Subnet, tables []ec2types.RouteTable) Egress {
	var own, main *ec2types.RouteTable
	for _, table := range tables {
		for _, association := range table.Associations {
			if cloudkit.Deref(association.SubnetId) == cloudkit.Deref(subnet.SubnetId) {
				own = &table
			} else if cloudkit.Deref(association.Main) {
				main = &table
			}
		}
	}
	if own == nil {
		own = main
	}
	if own == nil {
		return UnknownEgress
	}
	egress := NoEgress
	for _, route := range own.Routes {
		// A VPN's default route is often written as two halves.
		destination := cloudkit.Deref(route.DestinationCidrBlock)
		switch isDefault := destination == "0.0.0.0/0" || destination == "0.0.0.0/1"; {
		case !isDefault || route.State == ec2types.RouteStateBlackhole:
		case !strings.HasPrefix(cloudkit.Deref(route.GatewayId), "igw-"):
			return PrivateEgress
		default:
			egress = GatewayEgress
		}
	}
	return egress
}
