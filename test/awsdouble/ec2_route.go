package awsdouble

import (
	"cmp"
	"net/netip"
	"slices"
)

type routeTable struct {
	entity
	vpc    *vpc
	routes []route // except for the local one, and those of endpoints
}

// A route has one of its two targets.
type route struct {
	destination netip.Prefix
	gateway     *internetGateway
	nat         *natGateway
}

const s3PrefixList = "pl-6da54004"

func (c *Cloud) subnetsUsing(t *routeTable) []*subnet {
	return c.subnets.where(func(s *subnet) bool { return s.routeTable == t })
}

func (c *Cloud) routeTableView(t *routeTable) doc {
	routes := []doc{{"destinationCidrBlock": t.vpc.cidr, "gatewayId": "local", "state": "active", "origin": "CreateRouteTable"}}
	for _, one := range t.routes {
		view := doc{"destinationCidrBlock": one.destination, "state": "active", "origin": "CreateRoute"}
		if one.nat != nil {
			view["natGatewayId"] = one.nat.id
		} else {
			view["gatewayId"] = one.gateway.id
		}
		natDeleted := one.nat != nil && one.nat.gone
		gatewayDetached := one.gateway != nil && one.gateway.vpc != t.vpc
		if natDeleted || gatewayDetached {
			view["state"] = "blackhole"
		}
		routes = append(routes, view)
	}
	for _, e := range c.endpoints.where(func(e *vpcEndpoint) bool { return slices.Contains(e.routeTables, t) }) {
		routes = append(routes, doc{"destinationPrefixListId": s3PrefixList, "gatewayId": e.id, "state": "active", "origin": "CreateRoute"})
	}
	association := func(id, subnetID string) doc {
		return doc{
			"routeTableAssociationId": id, "routeTableId": t.id, "subnetId": opt(subnetID), "main": subnetID == "",
			"associationState": doc{"state": "associated"},
		}
	}
	associations := mapSlice(c.subnetsUsing(t), func(s *subnet) doc { return association(s.association, s.id) })
	if t.builtIn {
		associations = append(associations, association("rtbassoc-"+t.serial(), ""))
	}
	return doc{
		"routeTableId": t.id, "vpcId": t.vpc.id, "ownerId": Account,
		"routeSet": routes, "associationSet": associations, "tagSet": c.tagSet(&t.entity),
	}
}

func createRouteTable(r *request) doc {
	t := r.routeTables.add(&routeTable{vpc: r.vpcs.get(r.in.need("VpcId"))}, r.newTags(), "")
	return doc{"routeTable": r.routeTableView(t), "clientToken": opt(r.in.str("ClientToken"))}
}

func describeRouteTables(r *request) doc {
	return describe(r, &r.routeTables, listing{"RouteTableId", "routeTableSet", 5, 100, filters{
		"route-table-id": "routeTableId", "vpc-id": "vpcId",
		"association.subnet-id": "associationSet.subnetId", "association.main": "associationSet.main",
	}}, r.routeTableView)
}

func deleteRouteTable(r *request) doc {
	t := r.routeTables.get(r.in.need("RouteTableId"))
	if t.builtIn || len(r.subnetsUsing(t)) > 0 {
		dependencyViolation(&t.entity)
	}
	for _, e := range r.endpoints.rows {
		e.routeTables = without(e.routeTables, t)
	}
	r.routeTables.remove(t)
	return done()
}

func associateRouteTable(r *request) doc {
	t, s := r.routeTables.get(r.in.need("RouteTableId")), r.subnets.get(r.in.need("SubnetId"))
	switch {
	case s.vpc != t.vpc:
		differentNetworks(t.id, s.id)
	case s.routeTable == nil:
		s.routeTable, s.association = t, "rtbassoc-0"+r.newID("association " + s.id)[:16]
	case s.routeTable != t:
		refuse("Resource.AlreadyAssociated", "The subnet %s is associated with the route table %s", s.id, s.routeTable.id)
	}
	return doc{"associationId": s.association, "associationState": doc{"state": "associated"}}
}

func (r *request) associatedSubnet() *subnet {
	id := r.in.need("AssociationId")
	if r.routeTables.has(func(t *routeTable) bool { return t.builtIn && id == "rtbassoc-"+t.serial() }) {
		invalidValue.refuse("The main route table's association %s cannot be removed", id)
	}
	s := first(r.subnets.rows, func(s *subnet) bool { return s.association == id })
	if s == nil {
		refuse("InvalidAssociationID.NotFound", "The association ID '%s' does not exist", id)
	}
	return s
}

func disassociateRouteTable(r *request) doc {
	s := r.associatedSubnet()
	s.routeTable, s.association = nil, ""
	return done()
}

// namedRoute returns the table, and the index in it of the route to the destination, or -1.
func (r *request) namedRoute() (*routeTable, int) {
	t, destination := r.routeTables.get(r.in.need("RouteTableId")), r.cidr("DestinationCidrBlock")
	if covers(t.vpc.cidr, destination) {
		invalidValue.refuse("The destination %s lies within the VPC, whose local route cannot change", destination)
	}
	return t, slices.IndexFunc(t.routes, func(one route) bool { return one.destination == destination })
}

func (r *request) newRoute(t *routeTable) route {
	made := route{destination: r.cidr("DestinationCidrBlock")}
	gatewayID, natID := r.in.str("GatewayId"), r.in.str("NatGatewayId")
	var network *vpc
	switch {
	case (gatewayID == "") == (natID == ""):
		refuse("InvalidParameterCombination", "A route needs exactly one target")
	case gatewayID != "" && !r.gateways.exists(gatewayID):
		refuse("InvalidGatewayID.NotFound", "The gateway ID '%s' does not exist", gatewayID)
	case gatewayID != "":
		made.gateway = r.gateways.get(gatewayID)
		network = made.gateway.vpc
	case !r.nats.exists(natID) || r.nats.get(natID).gone:
		refuse("InvalidNatGatewayID.NotFound", "The natGateway ID '%s' does not exist", natID)
	default:
		made.nat = r.nats.get(natID)
		network = made.nat.subnet.vpc
	}
	if network != t.vpc {
		differentNetworks(t.id, cmp.Or(gatewayID, natID))
	}
	return made
}

func createRoute(r *request) doc {
	t, index := r.namedRoute()
	switch made := r.newRoute(t); {
	case index < 0:
		t.routes = append(t.routes, made)
	case t.routes[index] != made:
		refuse("RouteAlreadyExists", "The route identified by %s already exists.", made.destination)
	}
	return done()
}

func replaceRoute(r *request) doc {
	t, index := r.namedRoute()
	if index < 0 {
		invalidValue.refuse("There is no route to %s to replace", r.in.str("DestinationCidrBlock"))
	}
	t.routes[index] = r.newRoute(t)
	return done()
}

func deleteRoute(r *request) doc {
	t, index := r.namedRoute()
	if index < 0 {
		refuse("InvalidRoute.NotFound", "There is no route to %s in %s", r.in.str("DestinationCidrBlock"), t.id)
	}
	t.routes = slices.Delete(t.routes, index, index+1)
	return done()
}
