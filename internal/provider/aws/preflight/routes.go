package preflight

import (
	"context"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// checkRoutes only warns, since machines may have VPC endpoints or a proxy.
func checkRoutes(ctx context.Context, c *checker) error {
	publicBalancers := cloudkit.Without(c.created(balancerKind), []string{internalBalancer})
	if c.OwnsVPC() || len(c.untried())+len(publicBalancers) == 0 {
		return nil
	}
	var tables []ec2types.RouteTable
	read := func(ctx context.Context) ([]ec2types.RouteTable, error) {
		return c.RouteTables(ctx, awsapi.Filter("vpc-id", c.VPCID()))
	}
	if err := cloudkit.Concurrently(ctx, c.AllSubnets().Load, cloudkit.Into(&tables, read)); err != nil {
		return err
	}
	having := func(subnets []ec2types.Subnet, kinds ...awsapi.Egress) string {
		matching := cloudkit.Filter(subnets, func(s ec2types.Subnet) bool { return slices.Contains(kinds, awsapi.EgressOf(s, tables)) })
		return strings.Join(idsOf(matching), ", ")
	}
	var private, public []ec2types.Subnet
	if len(publicBalancers) > 0 {
		public = c.PlannedSubnets(true)
	}
	for _, g := range c.untried() {
		if g.instance.PublicAddress {
			public = append(public, c.allowedSubnets(g)...)
		} else {
			private = append(private, c.allowedSubnets(g)...)
		}
	}
	if ids := having(private, awsapi.NoEgress); ids != "" {
		c.warn("there is no route out of %s, so machines there can join only if VPC endpoints reach S3, AWS's APIs and their images: "+
			"add a default route to a NAT gateway, or use other subnets", ids)
	}
	exposed, unreachable := having(private, awsapi.GatewayEgress), having(public, awsapi.NoEgress, awsapi.PrivateEgress)
	swapped := exposed != "" && having(c.PlannedSubnets(false), awsapi.GatewayEgress) != "" &&
		having(c.PlannedSubnets(true), awsapi.NoEgress, awsapi.PrivateEgress) != ""
	if swapped {
		c.warn("%s.vpc.private and public look swapped: the default route of %s is an internet gateway, which machines without a public address cannot use, "+
			"and the public subnets have no route to one", c.File.Target(), exposed)
		return nil
	}
	if exposed != "" {
		c.warn("the default route of %s is an internet gateway, so machines without a public address have no route out of there: "+
			"use subnets with a NAT gateway, or set the pool's publicAddress", exposed)
	}
	if unreachable != "" {
		c.warn("there is no default route from %s to an internet gateway, so public addresses and load balancers there may not be reachable: "+
			"use public subnets for them", unreachable)
	}
	return nil
}
