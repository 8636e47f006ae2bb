package infra

import (
	"cmp"
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

const anyAddress = "0.0.0.0/0"

// routeTable is a route table as it is wanted.
type routeTable struct {
	*Network
	name    string
	subnets []*subnet
	// nat is the gateway of the default route. If it is nil, the internet gateway is.
	nat *cloudkit.Resource[ec2types.NatGateway]
}

func (n *Network) addRoutes(options NetworkOptions) {
	n.InternetGateway = n.addInternetGateway()
	if options.AddBeforeNAT != nil {
		n.beforeBilling = cloudkit.Dependencies{options.AddBeforeNAT(n)}
	}
	tables := &ec2Kind[ec2types.RouteTable]{
		name: "route table", terraformType: "aws_route_table", tagType: ec2types.ResourceTypeRouteTable, list: n.RouteTables,
	}
	add := func(t routeTable, gateways cloudkit.Dependency) {
		table := tables.add(n.Stack, ec2Resource[ec2types.RouteTable]{
			name: t.name, purpose: "the routes of its subnets", wanted: t.subnets[0].Wanted,
			create: t.create, fixes: t.fixes, delete: t.delete, declare: t.declare,
		}, n.VPC, cloudkit.All(t.subnets), gateways)
		cloudkit.ReportDrift(table, t.drift)
		n.Routes = append(n.Routes, table)
	}
	add(routeTable{n, "public", n.public, nil}, n.InternetGateway)
	nats := n.addNATGateways()
	for slot, private := range n.private {
		nat := nats[slot]
		if n.Settings.NAT == awsconfig.NATSingle {
			nat = nats[0]
		}
		add(routeTable{n, private.Name, []*subnet{private}, nat}, cloudkit.All(nats))
	}
}

func (t routeTable) create(ctx context.Context, tags []ec2types.TagSpecification) error {
	in := &ec2.CreateRouteTableInput{VpcId: new(t.VPC.ID()), TagSpecifications: tags}
	return cloudkit.Err(t.EC2.CreateRouteTable(ctx, in, awsapi.NotIdempotent))
}

func defaultRoute(table ec2types.RouteTable) (ec2types.Route, bool) {
	return cloudkit.First(table.Routes, func(r ec2types.Route) bool { return cloudkit.Deref(r.DestinationCidrBlock) == anyAddress })
}

func isAssociated(table ec2types.RouteTable, s *subnet) bool {
	return slices.ContainsFunc(table.Associations, func(a ec2types.RouteTableAssociation) bool {
		return a.SubnetId != nil && *a.SubnetId == s.ID()
	})
}

func (t routeTable) fixes(table ec2types.RouteTable) []cloudkit.Fix {
	fixes := t.defaultRouteFixes(table)
	for _, subnet := range t.subnets {
		fixes = append(fixes, cloudkit.FixIf(subnet.Wanted && !isAssociated(table, subnet), "associate it with subnet "+subnet.Name, func(ctx context.Context) error {
			in := &ec2.AssociateRouteTableInput{RouteTableId: table.RouteTableId, SubnetId: new(subnet.ID())}
			return awsapi.IgnoreCodes(cloudkit.Err(t.EC2.AssociateRouteTable(ctx, in)), "Resource.AlreadyAssociated")
		})...)
	}
	return fixes
}

func (t routeTable) defaultRouteFixes(table ec2types.RouteTable) []cloudkit.Fix {
	current, _ := defaultRoute(table)
	route := ec2.CreateRouteInput{RouteTableId: table.RouteTableId, DestinationCidrBlock: new(anyAddress)}
	switch {
	case t.nat == nil:
		route.GatewayId = cloudkit.NilIfZero(t.InternetGateway.ID())
	case t.nat.Wanted:
		route.NatGatewayId = cloudkit.NilIfZero(t.nat.ID())
	default:
		// A default route through anything but a NAT gateway is the operator's.
		return cloudkit.FixIf(current.NatGatewayId != nil, "delete the default route", func(ctx context.Context) error {
			in := &ec2.DeleteRouteInput{RouteTableId: table.RouteTableId, DestinationCidrBlock: new(anyAddress)}
			return awsapi.IgnoreNotFound(cloudkit.Err(t.EC2.DeleteRoute(ctx, in)))
		})
	}
	gateway := cloudkit.Deref(cmp.Or(route.NatGatewayId, route.GatewayId))
	differs := gateway == "" || gateway != cmp.Or(cloudkit.Deref(current.NatGatewayId), cloudkit.Deref(current.GatewayId))
	return cloudkit.FixIf(differs, "set the default route", func(ctx context.Context) error {
		_, err := t.EC2.CreateRoute(ctx, new(route))
		if awsapi.HasCode(err, "RouteAlreadyExists") {
			_, err = t.EC2.ReplaceRoute(ctx, &ec2.ReplaceRouteInput{
				RouteTableId: table.RouteTableId, DestinationCidrBlock: new(anyAddress), GatewayId: route.GatewayId, NatGatewayId: route.NatGatewayId,
			})
		}
		return err
	})
}

func (t routeTable) delete(ctx context.Context, table ec2types.RouteTable) error {
	for _, association := range table.Associations {
		_, err := t.EC2.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: association.RouteTableAssociationId})
		if awsapi.IgnoreNotFound(err) != nil {
			return err
		}
	}
	in := &ec2.DeleteRouteTableInput{RouteTableId: table.RouteTableId}
	return awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(t.EC2.DeleteRouteTable(ctx, in)) })
}

func (t routeTable) declare(x *Export, b *tf.Block, table ec2types.RouteTable) {
	b.Set("vpc_id", t.VPCRef(x))
	id := cloudkit.Deref(table.RouteTableId)
	attribute, gateway := "gateway_id", x.Declared("aws_internet_gateway", t.InternetGateway.Name)
	if t.nat != nil {
		attribute, gateway = "nat_gateway_id", x.Declared("aws_nat_gateway", t.nat.Name)
	}
	if gateway != nil {
		_, routed := defaultRoute(table)
		x.Resource("aws_route", t.name, ImportID(routed, id+"_"+anyAddress)).
			Set("route_table_id", b.Ref("id")).Set("destination_cidr_block", tf.String(anyAddress)).Set(attribute, gateway.Ref("id"))
	}
	for _, subnet := range t.subnets {
		if subnet.Wanted {
			x.Resource("aws_route_table_association", subnet.Name, ImportID(isAssociated(table, subnet), subnet.ID()+"/"+id)).
				Set("subnet_id", x.Ref(subnet.ID())).Set("route_table_id", b.Ref("id"))
		}
	}
}
