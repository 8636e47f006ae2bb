package awsdouble

import (
	"slices"
	"strings"
	"time"
)

type vpcEndpoint struct {
	entity
	vpc                    *vpc
	service, style, policy string // style is Gateway or Interface
	// state is in lower case as AWS sends it, although the SDK's enumeration is capitalised.
	state       string
	privateDNS  bool
	routeTables []*routeTable
	groups      []*securityGroup
	interfaces  []*networkInterface
}

var endpointServices = map[string][]string{
	"Gateway": {"s3", "dynamodb"},
	"Interface": {
		"autoscaling", "ebs", "ec2", "ec2messages", "ecr.api", "ecr.dkr", "elasticfilesystem", "elasticloadbalancing",
		"kms", "logs", "monitoring", "s3", "secretsmanager", "sqs", "ssm", "ssmmessages", "sts",
	},
}

func (c *Cloud) endpointView(e *vpcEndpoint) doc {
	return doc{
		"vpcEndpointId": e.id, "vpcEndpointType": e.style, "vpcId": e.vpc.id, "serviceName": e.service, "state": e.state,
		"policyDocument": opt(e.policy), "privateDnsEnabled": e.privateDNS, "ownerId": Account, "creationTimestamp": e.createdAt,
		"routeTableIdSet": mapSlice(e.routeTables, idOf), "subnetIdSet": mapSlice(subnetsOf(e.interfaces), idOf),
		"networkInterfaceIdSet": mapSlice(e.interfaces, idOf), "groupSet": groupSet(e.groups), "tagSet": c.tagSet(&e.entity),
	}
}

// checkEndpoint validates an endpoint as if it were in these subnets.
func (c *Cloud) checkEndpoint(e *vpcEndpoint, subnets []*subnet) {
	const invalid = "InvalidParameter"
	rivals := c.endpoints.where(func(other *vpcEndpoint) bool {
		return other.id != e.id && other.vpc == e.vpc && other.service == e.service
	})
	switch {
	case e.style == "Gateway" && (e.privateDNS || len(subnets)+len(e.groups) > 0):
		refuse(invalid, "Subnets, security groups and private DNS are for interface endpoints")
	case e.style == "Interface" && len(e.routeTables) > 0:
		refuse(invalid, "Route tables are for gateway endpoints")
	case e.privateDNS && (!e.vpc.dnsSupport || !e.vpc.dnsHostnames):
		refuse(invalid, "Private DNS needs enableDnsSupport and enableDnsHostnames on %s", e.vpc.id)
	case e.privateDNS && slices.ContainsFunc(rivals, func(other *vpcEndpoint) bool { return other.privateDNS }):
		refuse(invalid, "There is already a conflicting DNS domain for %s in %s", e.service, e.vpc.id)
	case !inDistinctZones(subnets):
		refuse("DuplicateSubnetsInSameZone", "An endpoint has at most one subnet in each zone")
	}
	for _, t := range e.routeTables {
		if t.vpc != e.vpc {
			differentNetworks(t.id, e.vpc.id)
		}
		if slices.ContainsFunc(rivals, func(other *vpcEndpoint) bool { return slices.Contains(other.routeTables, t) }) {
			refuse("RouteAlreadyExists", "The route table %s already has a route to %s", t.id, s3PrefixList)
		}
	}
	for _, s := range subnets {
		if s.vpc != e.vpc {
			differentNetworks(s.id, e.vpc.id)
		}
		s.requireRoom(1)
	}
}

func (c *Cloud) placeEndpoint(e *vpcEndpoint, subnets []*subnet) {
	e.interfaces = c.ensureInterfaces(e.interfaces, subnets, e.groups, func(s *subnet) *networkInterface {
		return c.addManagedInterface(s, "vpc_endpoint", "VPC Endpoint Interface "+e.id, nil)
	})
}

func createEndpoint(r *request) doc {
	e := &vpcEndpoint{
		vpc: r.vpcs.get(r.in.need("VpcId")), service: r.in.need("ServiceName"), policy: r.in.str("PolicyDocument"),
		style: r.in.choice("VpcEndpointType", "Gateway", "Gateway", "Interface"), state: "available",
		routeTables: mapSlice(r.in.strs("RouteTableId"), r.routeTables.get),
	}
	name, regional := strings.CutPrefix(e.service, "com.amazonaws."+Region+".")
	if !regional || !slices.Contains(endpointServices[e.style], name) {
		refuse("InvalidServiceName", "There is no %s endpoint service '%s'", e.style, e.service)
	}
	e.privateDNS = r.in.flag("PrivateDnsEnabled", e.style == "Interface")
	if e.privateDNS {
		r.require("route53:AssociateVPCWithHostedZone", anything)
	}
	if e.style == "Interface" || r.in.has("SecurityGroupId") {
		e.groups = r.groupsIn(e.vpc, r.in.strs("SecurityGroupId"))
	}
	subnets := mapSlice(r.in.strs("SubnetId"), r.subnets.get)
	r.checkEndpoint(e, subnets)
	r.placeEndpoint(r.endpoints.add(e, r.newTags(), e.service), subnets)
	if e.style == "Interface" {
		r.provision(&e.state, "pending", "available")
	}
	return doc{"vpcEndpoint": r.endpointView(e), "clientToken": opt(r.in.str("ClientToken"))}
}

// provision moves a state on, unless it has changed by then.
func (c *Cloud) provision(state *string, from, to string) {
	c.provisionFor(c.opts.Provision, state, from, to)
}

func (c *Cloud) provisionFor(delay time.Duration, state *string, from, to string) {
	*state = from
	c.after(delay, func() {
		if *state == from {
			*state = to
		}
	})
}

func describeEndpoints(r *request) doc {
	return describe(r, &r.endpoints, listing{"VpcEndpointId", "vpcEndpointSet", 1, 1 << 30, filters{
		"vpc-endpoint-id": "vpcEndpointId", "vpc-id": "vpcId", "service-name": "serviceName",
		"vpc-endpoint-state": "state", "vpc-endpoint-type": "vpcEndpointType",
	}}, r.endpointView)
}

// edited applies a request's Add and Remove parameters to a list.
func edited[T row](r *request, t *table[T], parameter string, old []T) []T {
	return without(union(old, mapSlice(r.in.strs("Add"+parameter), t.get)...), mapSlice(r.in.strs("Remove"+parameter), t.get)...)
}

func modifyEndpoint(r *request) doc {
	e := r.endpoints.get(r.in.need("VpcEndpointId"))
	if e.state != "available" {
		refuse("InvalidState", "The endpoint %s is %s", e.id, e.state)
	}
	next := *e
	next.policy, next.privateDNS = r.in.text("PolicyDocument", e.policy), r.in.flag("PrivateDnsEnabled", e.privateDNS)
	next.routeTables = edited(r, &r.routeTables, "RouteTableId", e.routeTables)
	next.groups = edited(r, &r.securityGroups, "SecurityGroupId", e.groups)
	r.groupsIn(e.vpc, mapSlice(next.groups, idOf))
	subnets := edited(r, &r.subnets, "SubnetId", subnetsOf(e.interfaces))
	r.checkEndpoint(&next, subnets)
	*e = next
	r.placeEndpoint(e, subnets)
	return done()
}

// deleteEndpoints succeeds even where it fails, and lists the failures.
func deleteEndpoints(r *request) doc {
	c := r.Cloud
	var failures []doc
	for _, id := range r.in.strs("VpcEndpointId") {
		e := c.endpoints.byID[id]
		if !c.endpoints.exists(id) || e.gone {
			failure := doc{"code": "InvalidVpcEndpoint.NotFound", "message": "The VPC endpoint '" + id + "' does not exist"}
			failures = append(failures, doc{"resourceId": id, "error": failure})
			continue
		}
		e.state = "deleting"
		c.after(c.opts.Provision, func() {
			c.removeInterfacesLater(e.interfaces...)
			e.state = "deleted"
			e.interfaces = nil
			e.routeTables = nil
			c.endpoints.markDeleted(e)
		})
	}
	return doc{"unsuccessful": failures}
}
