package oke

import (
	"context"
	"errors"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

type routeTable = infraResource[core.RouteTable]

// The names of the route tables.
const publicRoutes, privateRoutes = "public", "private"

func (inf *infra) addRouteTables() (public, private *routeTable) {
	internet := inf.addInternetGateway()
	nat := inf.addNATGateway()
	services := inf.addServiceGateway()
	defaultRoute := func(gateway *string) core.RouteRule {
		return core.RouteRule{Destination: new(anywhere), DestinationType: core.RouteRuleDestinationTypeCidrBlock, NetworkEntityId: gateway}
	}
	public = inf.addRouteTable(publicRoutes, func(context.Context) ([]core.RouteRule, error) {
		return []core.RouteRule{defaultRoute(internet.ref())}, nil
	}, internet)
	private = inf.addRouteTable(privateRoutes, func(ctx context.Context) ([]core.RouteRule, error) {
		all, err := inf.allServices(ctx)
		return []core.RouteRule{
			defaultRoute(nat.ref()),
			{Destination: all.CidrBlock, DestinationType: core.RouteRuleDestinationTypeServiceCidrBlock, NetworkEntityId: services.ref()},
		}, err
	}, nat, services)
	reportRouteDrift(public, internet)
	reportRouteDrift(private, nat, services)
	return public, private
}

func (inf *infra) addInternetGateway() *infraResource[core.InternetGateway] {
	api := inf.Network
	return add(inf, definition[core.InternetGateway]{
		kind: "internet gateway", name: "main", purpose: "for the public subnets",
		collection: newCollection[core.InternetGateway](inf.scope, inf.compartment, api.ListInternetGateways, api.DeleteInternetGateway),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(api.CreateInternetGateway, core.CreateInternetGatewayDetails{
				CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName("internet"), IsEnabled: new(true),
			}, tags), nil
		},
		update:    oci.Updater(api.UpdateInternetGateway),
		terraform: terraformType{name: "oci_core_internet_gateway"},
	}, inf.vcn)
}

func (inf *infra) addNATGateway() *infraResource[core.NatGateway] {
	api := inf.Network
	return add(inf, definition[core.NatGateway]{
		kind: "NAT gateway", name: "main", purpose: "internet access for private machines",
		collection: newCollection[core.NatGateway](inf.scope, inf.compartment, api.ListNatGateways, api.DeleteNatGateway),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			details := core.CreateNatGatewayDetails{CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName("nat")}
			return oci.NewCreate(api.CreateNatGateway, details, tags), nil
		},
		update:    oci.Updater(api.UpdateNatGateway),
		terraform: terraformType{name: "oci_core_nat_gateway"},
	}, inf.vcn)
}

func (inf *infra) addServiceGateway() *infraResource[core.ServiceGateway] {
	api := inf.Network
	return add(inf, definition[core.ServiceGateway]{
		kind: "service gateway", name: "main", purpose: "access to Oracle's services for private machines",
		collection: newCollection[core.ServiceGateway](inf.scope, inf.compartment, api.ListServiceGateways, api.DeleteServiceGateway),
		create: func(ctx context.Context, tags cloudkit.Tags) (oci.Create, error) {
			all, err := inf.allServices(ctx)
			return oci.NewCreate(api.CreateServiceGateway, core.CreateServiceGatewayDetails{
				CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName("services"),
				Services: []core.ServiceIdRequestDetails{{ServiceId: all.Id}},
			}, tags), err
		},
		update:    oci.Updater(api.UpdateServiceGateway),
		terraform: terraformType{name: "oci_core_service_gateway"},
	}, inf.vcn)
}

// allServices returns the entry for the whole of Oracle's services network.
func (inf *infra) allServices(ctx context.Context) (core.Service, error) {
	services, err := oci.List[core.Service](ctx, inf.Network.ListServices, core.ListServicesRequest{})
	if err != nil {
		return core.Service{}, err
	}
	all, found := cloudkit.First(services, func(s core.Service) bool { return strings.HasPrefix(cloudkit.Deref(s.CidrBlock), "all-") })
	if !found {
		return all, errors.New("the region has no service gateway for all services")
	}
	return all, nil
}

// addRouteTable sets the rules only at creation, so the operator's later changes survive.
func (inf *infra) addRouteTable(
	name string, rules func(context.Context) ([]core.RouteRule, error), gateways ...cloudkit.Dependency,
) *routeTable {
	api := inf.Network
	return add(inf, definition[core.RouteTable]{
		kind: "route table", name: name, purpose: "outbound routes for its subnets",
		collection: newCollection[core.RouteTable](inf.scope, inf.compartment, api.ListRouteTables, api.DeleteRouteTable),
		create: func(ctx context.Context, tags cloudkit.Tags) (oci.Create, error) {
			routes, err := rules(ctx)
			return oci.NewCreate(api.CreateRouteTable, core.CreateRouteTableDetails{
				CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName(name), RouteRules: routes,
			}, tags), err
		},
		update:    oci.Updater(api.UpdateRouteTable),
		terraform: terraformType{name: "oci_core_route_table", createOnly: "routeRules"},
	}, append(gateways, inf.vcn)...)
}
