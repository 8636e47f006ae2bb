package infra

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// machineServices are those that every machine calls, and so needs VPC endpoints for if there is no NAT gateway.
var machineServices = []string{"ec2", "autoscaling", "elasticloadbalancing", "sts", "ecr.api", "ecr.dkr"}

// EndpointsGroup names the security group of the interface endpoints, which AddSecurityGroups always adds.
const EndpointsGroup = "endpoints"

// AddEndpoints adds the VPC endpoints: one for S3, and without NAT one for each service that machines call.
func (n *Network) AddEndpoints(groups *SecurityGroups, moreServices ...string) cloudkit.Dependencies {
	endpoints := &ec2Kind[ec2types.VpcEndpoint]{
		name: "endpoint", terraformType: "aws_vpc_endpoint", tagType: ec2types.ResourceTypeVpcEndpoint,
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.VpcEndpoint, error) {
			found, err := awsapi.AllPages(ctx, ec2.NewDescribeVpcEndpointsPaginator(n.EC2, &ec2.DescribeVpcEndpointsInput{Filters: filters}),
				func(page *ec2.DescribeVpcEndpointsOutput) []ec2types.VpcEndpoint { return page.VpcEndpoints })
			// AWS returns these states in lower case, unlike the SDK's constants.
			return cloudkit.Filter(found, func(e ec2types.VpcEndpoint) bool {
				return !strings.HasPrefix(strings.ToLower(string(e.State)), "delet")
			}), err
		},
	}
	added := cloudkit.Dependencies{endpoints.add(n.Stack, n.s3Endpoint(), n.VPC, cloudkit.All(n.Routes))}
	for _, service := range slices.Concat(moreServices, machineServices) {
		needs := cloudkit.Dependencies{n.VPC, n.AllSubnets(), groups.Named(EndpointsGroup), n.beforeBilling}
		added = append(added, endpoints.add(n.Stack, n.interfaceEndpoint(service, groups), needs))
	}
	return added
}

func (n *Network) s3Endpoint() ec2Resource[ec2types.VpcEndpoint] {
	type table = cloudkit.Resource[ec2types.RouteTable]
	tables := cloudkit.Filter(n.Routes, func(t *table) bool { return t.Wanted })
	return ec2Resource[ec2types.VpcEndpoint]{
		name: "s3", purpose: "machines download their software without a NAT gateway", wanted: n.OwnsVPC(), delete: n.deleteEndpoint,
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return cloudkit.Err(n.EC2.CreateVpcEndpoint(ctx, &ec2.CreateVpcEndpointInput{
				VpcId: new(n.VPC.ID()), ServiceName: new(n.EndpointService("s3")), VpcEndpointType: ec2types.VpcEndpointTypeGateway,
				RouteTableIds: cloudkit.Map(tables, (*table).ID), TagSpecifications: tags,
			}, awsapi.NotIdempotent))
		},
		fixes: func(e ec2types.VpcEndpoint) []cloudkit.Fix {
			missing := cloudkit.Without(cloudkit.Map(tables, (*table).ID), e.RouteTableIds)
			return cloudkit.FixIf(len(missing) > 0, "add it to a route table", func(ctx context.Context) error {
				in := &ec2.ModifyVpcEndpointInput{VpcEndpointId: e.VpcEndpointId, AddRouteTableIds: missing}
				return cloudkit.Err(n.EC2.ModifyVpcEndpoint(ctx, in))
			})
		},
		declare: func(x *Export, b *tf.Block, _ ec2types.VpcEndpoint) {
			b.Set("vpc_id", n.VPCRef(x)).Set("service_name", tf.String(n.EndpointService("s3"))).
				Set("vpc_endpoint_type", tf.String(ec2types.VpcEndpointTypeGateway)).
				Set("route_table_ids", tf.ListOf(tables, func(t *table) tf.Value { return x.Declared("aws_route_table", t.Name).Ref("id") }))
		},
	}
}

func (n *Network) interfaceEndpoint(service string, groups *SecurityGroups) ec2Resource[ec2types.VpcEndpoint] {
	return ec2Resource[ec2types.VpcEndpoint]{
		name: service, purpose: "machines reach it without a NAT gateway", wanted: n.isolated(), delete: n.deleteEndpoint,
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			// An endpoint's private DNS name needs these.
			if err := n.EnableDNSHostnames(ctx); err != nil {
				return err
			}
			return cloudkit.Err(n.EC2.CreateVpcEndpoint(ctx, &ec2.CreateVpcEndpointInput{
				VpcId: new(n.VPC.ID()), ServiceName: new(n.EndpointService(service)), VpcEndpointType: ec2types.VpcEndpointTypeInterface,
				PrivateDnsEnabled: new(true), SubnetIds: n.SubnetIDs(false), SecurityGroupIds: groups.IDs(EndpointsGroup), TagSpecifications: tags,
			}, awsapi.NotIdempotent))
		},
		declare: func(x *Export, b *tf.Block, _ ec2types.VpcEndpoint) {
			b.Set("vpc_id", n.VPCRef(x)).Set("service_name", tf.String(n.EndpointService(service))).
				Set("vpc_endpoint_type", tf.String(ec2types.VpcEndpointTypeInterface)).Set("private_dns_enabled", tf.Bool(true)).
				Set("subnet_ids", x.Refs(n.SubnetIDs(false))).Set("security_group_ids", x.Refs(groups.IDs(EndpointsGroup)))
		},
	}
}

func (n *Network) deleteEndpoint(ctx context.Context, e ec2types.VpcEndpoint) error {
	out, err := n.EC2.DeleteVpcEndpoints(ctx, &ec2.DeleteVpcEndpointsInput{VpcEndpointIds: []string{cloudkit.Deref(e.VpcEndpointId)}})
	for _, failed := range cloudkit.Deref(out).Unsuccessful {
		if cause := cloudkit.Deref(failed.Error); !strings.Contains(cloudkit.Deref(cause.Code), "NotFound") {
			return errors.New(cloudkit.Deref(cause.Message))
		}
	}
	return awsapi.IgnoreNotFound(err)
}
