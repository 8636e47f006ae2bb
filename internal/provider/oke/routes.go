package oke

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
)

func (l *layout) addRoutes() (public, private *thing[core.RouteTable]) {
	internet := add(l, true, "main", "for the public subnets", &thing[core.InternetGateway]{
		kind: kind[core.InternetGateway]{
			name: "internet gateway",
			list: func(ctx context.Context, page *string) ([]core.InternetGateway, *string, error) {
				out, err := l.network.ListInternetGateways(ctx, core.ListInternetGatewaysRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				details := core.UpdateInternetGatewayDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(l.network.UpdateInternetGateway(ctx, core.UpdateInternetGatewayRequest{IgId: id, UpdateInternetGatewayDetails: details}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.network.DeleteInternetGateway(ctx, core.DeleteInternetGatewayRequest{IgId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			return done(l.network.CreateInternetGateway(ctx, core.CreateInternetGatewayRequest{OpcRetryToken: token, CreateInternetGatewayDetails: core.CreateInternetGatewayDetails{
				CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title("internet"), FreeformTags: t.free(), DefinedTags: t.defined(), IsEnabled: new(true),
			}}))
		},
	}, l.vcn)
	nat := add(l, true, "main", "private machines' way to the internet", &thing[core.NatGateway]{
		kind: kind[core.NatGateway]{
			name: "NAT gateway",
			list: func(ctx context.Context, page *string) ([]core.NatGateway, *string, error) {
				out, err := l.network.ListNatGateways(ctx, core.ListNatGatewaysRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				details := core.UpdateNatGatewayDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(l.network.UpdateNatGateway(ctx, core.UpdateNatGatewayRequest{NatGatewayId: id, UpdateNatGatewayDetails: details}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.network.DeleteNatGateway(ctx, core.DeleteNatGatewayRequest{NatGatewayId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			return done(l.network.CreateNatGateway(ctx, core.CreateNatGatewayRequest{OpcRetryToken: token, CreateNatGatewayDetails: core.CreateNatGatewayDetails{
				CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title("nat"), FreeformTags: t.free(), DefinedTags: t.defined(),
			}}))
		},
	}, l.vcn)
	services := add(l, true, "main", "private machines' way to Oracle's services", &thing[core.ServiceGateway]{
		kind: kind[core.ServiceGateway]{
			name: "service gateway",
			list: func(ctx context.Context, page *string) ([]core.ServiceGateway, *string, error) {
				out, err := l.network.ListServiceGateways(ctx, core.ListServiceGatewaysRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				details := core.UpdateServiceGatewayDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(l.network.UpdateServiceGateway(ctx, core.UpdateServiceGatewayRequest{ServiceGatewayId: id, UpdateServiceGatewayDetails: details}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.network.DeleteServiceGateway(ctx, core.DeleteServiceGatewayRequest{ServiceGatewayId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			all, err := l.allServices(ctx)
			if err != nil {
				return err
			}
			return done(l.network.CreateServiceGateway(ctx, core.CreateServiceGatewayRequest{OpcRetryToken: token, CreateServiceGatewayDetails: core.CreateServiceGatewayDetails{
				CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title("services"), FreeformTags: t.free(), DefinedTags: t.defined(), Services: []core.ServiceIdRequestDetails{{ServiceId: all.Id}},
			}}))
		},
	}, l.vcn)
	route := func(destination *string, to core.RouteRuleDestinationTypeEnum, gateway *string) core.RouteRule {
		return core.RouteRule{Destination: destination, DestinationType: to, NetworkEntityId: gateway}
	}
	public = l.addRouteTable("public", func(context.Context) ([]core.RouteRule, error) {
		return []core.RouteRule{route(new(everywhere), core.RouteRuleDestinationTypeCidrBlock, internet.id())}, nil
	}, internet)
	private = l.addRouteTable("private", func(ctx context.Context) ([]core.RouteRule, error) {
		all, err := l.allServices(ctx)
		return []core.RouteRule{route(new(everywhere), core.RouteRuleDestinationTypeCidrBlock, nat.id()), route(all.CidrBlock, core.RouteRuleDestinationTypeServiceCidrBlock, services.id())}, err
	}, nat, services)
	return public, private
}

// allServices stands for the whole of Oracle's services network.
func (s *services) allServices(ctx context.Context) (core.Service, error) {
	offered, err := pages(func(page *string) ([]core.Service, *string, error) {
		out, err := s.network.ListServices(ctx, core.ListServicesRequest{Page: page})
		return out.Items, out.OpcNextPage, err
	})
	at := slices.IndexFunc(offered, func(service core.Service) bool { return strings.HasPrefix(value(service.CidrBlock), "all-") })
	if at < 0 {
		return core.Service{}, cmp.Or(err, errors.New("the region has no service gateway for all services"))
	}
	return offered[at], nil
}

// addRouteTable sets the rules once. Any that are added or changed later are the operator's.
func (l *layout) addRouteTable(name string, rules func(context.Context) ([]core.RouteRule, error), gateways ...needed) *thing[core.RouteTable] {
	return add(l, true, name, "the way out of its subnets", &thing[core.RouteTable]{
		kind: kind[core.RouteTable]{
			name: "route table",
			list: func(ctx context.Context, page *string) ([]core.RouteTable, *string, error) {
				out, err := l.network.ListRouteTables(ctx, core.ListRouteTablesRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				details := core.UpdateRouteTableDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(l.network.UpdateRouteTable(ctx, core.UpdateRouteTableRequest{RtId: id, UpdateRouteTableDetails: details}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.network.DeleteRouteTable(ctx, core.DeleteRouteTableRequest{RtId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			routes, err := rules(ctx)
			if err != nil {
				return err
			}
			return done(l.network.CreateRouteTable(ctx, core.CreateRouteTableRequest{OpcRetryToken: token, CreateRouteTableDetails: core.CreateRouteTableDetails{
				CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title(name), FreeformTags: t.free(), DefinedTags: t.defined(), RouteRules: routes,
			}}))
		},
	}, append(gateways, l.vcn)...)
}
