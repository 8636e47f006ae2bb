package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

const everywhere = "0.0.0.0/0"

// routing is the ways out of a VPC of drover's.
type routing struct {
	gateway *part[ec2types.InternetGateway]
	tables  []*part[ec2types.RouteTable]
	all     several
}

// way is the gateway of a route table's default route.
type way struct {
	id     string
	wanted bool
	resource.Description
}

func wayThrough[S any](gateway *part[S]) func() way {
	return func() way { return way{gateway.id(), gateway.wanted, gateway.Description} }
}

func (s *services) routeTables(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.RouteTable, error) {
	return collect(ctx, ec2.NewDescribeRouteTablesPaginator(s.ec2, &ec2.DescribeRouteTablesInput{Filters: filters}),
		func(page *ec2.DescribeRouteTablesOutput) []ec2types.RouteTable { return page.RouteTables })
}

func (l *layout) addRoutes() (r routing) {
	r.gateway = l.addGateway()
	tables := &kind[ec2types.RouteTable]{
		name: "route table", tagType: ec2types.ResourceTypeRouteTable, list: l.routeTables,
		about: func(t ec2types.RouteTable) (*string, []ec2types.Tag) { return t.RouteTableId, t.Tags },
	}
	r.tables = append(r.tables, l.addTable(tables, "public", l.public, r.gateway, wayThrough(r.gateway)))
	nats := l.addNATs(r.gateway)
	for slot, subnet := range l.private {
		nat := nats[slot]
		if l.amazon.NAT == awsconfig.NATSingle {
			nat = nats[0]
		}
		r.tables = append(r.tables, l.addTable(tables, subnet.Name, l.private[slot:slot+1], allOf(nats), wayThrough(nat)))
	}
	r.all = allOf(r.tables)
	return r
}

func (l *layout) addGateway() *part[ec2types.InternetGateway] {
	gateways := &kind[ec2types.InternetGateway]{
		name: "internet gateway", tagType: ec2types.ResourceTypeInternetGateway,
		about: func(g ec2types.InternetGateway) (*string, []ec2types.Tag) { return g.InternetGatewayId, g.Tags },
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.InternetGateway, error) {
			return collect(ctx, ec2.NewDescribeInternetGatewaysPaginator(l.ec2, &ec2.DescribeInternetGatewaysInput{Filters: filters}),
				func(page *ec2.DescribeInternetGatewaysOutput) []ec2types.InternetGateway {
					return page.InternetGateways
				})
		},
	}
	return gateways.add(l, ec2Part[ec2types.InternetGateway]{
		name: "main", purpose: "for the public subnets", wanted: l.ownsVPC(), declare: declareGateway,
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return errorOf(l.ec2.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{TagSpecifications: tags}, ec2Once))
		},
		fixes: func(g ec2types.InternetGateway) []fix {
			return when(len(g.Attachments) == 0, "attach it", func(ctx context.Context) error {
				in := &ec2.AttachInternetGatewayInput{InternetGatewayId: g.InternetGatewayId, VpcId: new(l.vpc.id())}
				return unless(errorOf(l.ec2.AttachInternetGateway(ctx, in)), "Resource.AlreadyAssociated")
			})
		},
		remove: func(ctx context.Context, g ec2types.InternetGateway) error {
			return release(ctx, func() error {
				for _, attachment := range g.Attachments {
					in := &ec2.DetachInternetGatewayInput{InternetGatewayId: g.InternetGatewayId, VpcId: attachment.VpcId}
					if _, err := l.ec2.DetachInternetGateway(ctx, in); unless(err, "Gateway.NotAttached") != nil {
						return err
					}
				}
				return errorOf(l.ec2.DeleteInternetGateway(ctx, &ec2.DeleteInternetGatewayInput{InternetGatewayId: g.InternetGatewayId}))
			})
		},
	}, l.vpc)
}

// addTable adds a route table for some subnets. exit is its default route's gateway, if it should have one.
func (l *layout) addTable(tables *kind[ec2types.RouteTable], name string, subnets []*part[ec2types.Subnet], gateways needed, exit func() way) *part[ec2types.RouteTable] {
	return tables.add(l, ec2Part[ec2types.RouteTable]{
		name: name, purpose: "the way out of its subnets", wanted: subnets[0].wanted, declare: declareTable(name, subnets, exit),
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return errorOf(l.ec2.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: new(l.vpc.id()), TagSpecifications: tags}, ec2Once))
		},
		fixes: func(t ec2types.RouteTable) []fix {
			fixes := l.routeFixes(t, exit)
			for _, subnet := range subnets {
				associated := slices.ContainsFunc(t.Associations, func(a ec2types.RouteTableAssociation) bool { return a.SubnetId != nil && *a.SubnetId == subnet.id() })
				fixes = append(fixes, when(subnet.wanted && !associated, "give it to subnet "+subnet.Name, func(ctx context.Context) error {
					in := &ec2.AssociateRouteTableInput{RouteTableId: t.RouteTableId, SubnetId: new(subnet.id())}
					return unless(errorOf(l.ec2.AssociateRouteTable(ctx, in)), "Resource.AlreadyAssociated")
				})...)
			}
			return fixes
		},
		remove: func(ctx context.Context, t ec2types.RouteTable) error {
			for _, association := range t.Associations {
				if _, err := l.ec2.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: association.RouteTableAssociationId}); unlessAbsent(err) != nil {
					return err
				}
			}
			return release(ctx, func() error {
				return errorOf(l.ec2.DeleteRouteTable(ctx, &ec2.DeleteRouteTableInput{RouteTableId: t.RouteTableId}))
			})
		},
	}, l.vpc, allOf(subnets), gateways)
}

func (l *layout) routeFixes(t ec2types.RouteTable, exit func() way) []fix {
	routes := keep(t.Routes, func(r ec2types.Route) bool { return value(r.DestinationCidrBlock) == everywhere })
	had := append(routes, ec2types.Route{})[0]
	gateway, wanted := exit().id, exit().wanted
	if !wanted {
		// Any other way out is the operator's.
		return when(had.NatGatewayId != nil, "remove the way out", func(ctx context.Context) error {
			return unlessAbsent(errorOf(l.ec2.DeleteRoute(ctx, &ec2.DeleteRouteInput{RouteTableId: t.RouteTableId, DestinationCidrBlock: new(everywhere)})))
		})
	}
	return when(gateway == "" || gateway != cmp.Or(value(had.NatGatewayId), value(had.GatewayId)), "set the way out", func(ctx context.Context) error {
		var internet, nat *string
		if strings.HasPrefix(gateway, "nat-") {
			nat = &gateway
		} else {
			internet = &gateway
		}
		_, err := l.ec2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: t.RouteTableId, DestinationCidrBlock: new(everywhere), GatewayId: internet, NatGatewayId: nat})
		if hasCode(err, "RouteAlreadyExists") {
			_, err = l.ec2.ReplaceRoute(ctx, &ec2.ReplaceRouteInput{RouteTableId: t.RouteTableId, DestinationCidrBlock: new(everywhere), GatewayId: internet, NatGatewayId: nat})
		}
		return err
	})
}
