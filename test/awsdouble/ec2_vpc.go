package awsdouble

import "net/netip"

type vpc struct {
	entity
	cidr                     netip.Prefix
	dnsSupport, dnsHostnames bool
	defaultGroup             *securityGroup
	mainTable                *routeTable
}

type subnet struct {
	entity
	vpc          *vpc
	cidr         netip.Prefix
	zone         string
	public       bool // whether its instances get a public address by default
	hostnameType string
	routeTable   *routeTable // nil leaves it to the main one
	association  string
	taken        map[netip.Addr]bool
	last         netip.Addr // given out
}

// reservedAddresses are a subnet's first four and its last.
const reservedAddresses = 5

// cidr reads a parameter as EC2 does, clearing any host bits.
func (r *request) cidr(parameter string) netip.Prefix {
	prefix, err := netip.ParsePrefix(r.in.need(parameter))
	if err != nil || !prefix.Addr().Is4() {
		invalidValue.refuse("Value (%s) for parameter %s is not a valid CIDR block.", r.in.str(parameter), parameter)
	}
	return prefix.Masked()
}

func allowedSize(cidr netip.Prefix) bool { return cidr.Bits() >= 16 && cidr.Bits() <= 28 }

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func (c *Cloud) vpcView(v *vpc) doc {
	return doc{
		"vpcId": v.id, "cidrBlock": v.cidr, "state": "available", "ownerId": Account, "isDefault": false, "tagSet": c.tagSet(&v.entity),
		"cidrBlockAssociationSet": []doc{{"cidrBlock": v.cidr, "cidrBlockState": doc{"state": "associated"}}},
	}
}

func createVPC(r *request) doc {
	cidr := r.cidr("CidrBlock")
	if !allowedSize(cidr) {
		refuse("InvalidVpc.Range", "The CIDR '%s' is invalid.", cidr)
	}
	r.checkVPCQuota()
	v := r.vpcs.add(&vpc{cidr: cidr, dnsSupport: true}, r.newTags(), "")
	v.mainTable = r.routeTables.add(&routeTable{entity: entity{builtIn: true}, vpc: v}, nil, v.id)
	v.defaultGroup = r.addSecurityGroup(v, "default", "default VPC security group", nil)
	v.defaultGroup.builtIn = true
	r.addRule(v.defaultGroup, permission{protocol: anyProtocol, from: -1, to: -1, peer: v.defaultGroup.id}, "", nil).builtIn = true
	return doc{"vpc": r.vpcView(v).with(doc{"state": "pending"})}
}

func describeVPCs(r *request) doc {
	return describe(r, &r.vpcs, listing{"VpcId", "vpcSet", 5, 1000, filters{
		"vpc-id": "vpcId", "state": "state", "cidr": "cidrBlock", "is-default": "isDefault",
	}}, r.vpcView)
}

func deleteVPC(r *request) doc {
	v := r.vpcs.get(r.in.need("VpcId"))
	inUse := r.gatewayOf(v) != nil ||
		r.subnets.has(func(s *subnet) bool { return s.vpc == v }) ||
		r.endpoints.has(func(e *vpcEndpoint) bool { return e.vpc == v }) ||
		r.routeTables.has(func(t *routeTable) bool { return t.vpc == v && !t.builtIn }) ||
		r.securityGroups.has(func(g *securityGroup) bool { return g.vpc == v && !g.builtIn })
	if inUse {
		dependencyViolation(&v.entity)
	}
	r.removeSecurityGroup(v.defaultGroup)
	r.routeTables.remove(v.mainTable)
	r.vpcs.remove(v)
	return done()
}

func modifyVPCAttribute(r *request) doc {
	v := r.vpcs.get(r.in.need("VpcId"))
	if r.in.has("EnableDnsSupport") == r.in.has("EnableDnsHostnames") {
		refuse("InvalidParameterCombination", "A call modifies exactly one attribute")
	}
	v.dnsSupport = r.in.flag("EnableDnsSupport.Value", v.dnsSupport)
	v.dnsHostnames = r.in.flag("EnableDnsHostnames.Value", v.dnsHostnames)
	return done()
}

func describeVPCAttribute(r *request) doc {
	v := r.vpcs.get(r.in.need("VpcId"))
	values := map[string]bool{"enableDnsSupport": v.dnsSupport, "enableDnsHostnames": v.dnsHostnames}
	name := r.in.choice("Attribute", "", sortedKeys(values)...)
	return doc{"vpcId": v.id, name: doc{"value": values[name]}}
}

func (s *subnet) free() int { return 1<<(32-s.cidr.Bits()) - reservedAddresses - len(s.taken) }

// takeAddress cycles through the subnet, so that an address is reused as late as possible.
func (s *subnet) takeAddress() netip.Addr {
	s.requireRoom(1)
	for {
		s.last = s.last.Next()
		if !s.cidr.Contains(s.last.Next()) {
			s.last = s.cidr.Addr().Next().Next().Next().Next()
		}
		if !s.taken[s.last] {
			s.taken[s.last] = true
			return s.last
		}
	}
}

func (s *subnet) requireRoom(addresses int) {
	if s.free() < addresses {
		refuse("InsufficientFreeAddressesInSubnet", "There are not enough free addresses in subnet '%s'", s.id)
	}
}

func (c *Cloud) subnetView(s *subnet) doc {
	return doc{
		"subnetId": s.id, "subnetArn": s.arn(), "vpcId": s.vpc.id, "cidrBlock": s.cidr, "state": "available", "ownerId": Account,
		"availabilityZone": s.zone, "availabilityZoneId": zoneID(s.zone), "availableIpAddressCount": s.free(),
		"mapPublicIpOnLaunch": s.public, "defaultForAz": false, "tagSet": c.tagSet(&s.entity),
		"privateDnsNameOptionsOnLaunch": doc{"hostnameType": s.hostnameType},
	}
}

func createSubnet(r *request) doc {
	v, cidr := r.vpcs.get(r.in.need("VpcId")), r.cidr("CidrBlock")
	zone := checkZone(r.in.text("AvailabilityZone", zones[0]))
	switch {
	case !allowedSize(cidr) || !covers(v.cidr, cidr):
		refuse("InvalidSubnet.Range", "The CIDR '%s' is invalid.", cidr)
	case r.subnets.has(func(s *subnet) bool { return s.vpc == v && s.cidr.Overlaps(cidr) }):
		refuse("InvalidSubnet.Conflict", "The CIDR '%s' conflicts with another subnet", cidr)
	}
	s := &subnet{
		vpc: v, cidr: cidr, zone: zone, hostnameType: "ip-name",
		taken: map[netip.Addr]bool{}, last: cidr.Addr().Next().Next().Next(),
	}
	return doc{"subnet": r.subnetView(r.subnets.add(s, r.newTags(), cidr.String()))}
}

func describeSubnets(r *request) doc {
	return describe(r, &r.subnets, listing{"SubnetId", "subnetSet", 5, 1000, filters{
		"subnet-id": "subnetId", "vpc-id": "vpcId", "state": "state", "cidr-block": "cidrBlock", "availability-zone": "availabilityZone",
	}}, r.subnetView)
}

func modifySubnetAttribute(r *request) doc {
	s := r.subnets.get(r.in.need("SubnetId"))
	if r.in.has("MapPublicIpOnLaunch") == r.in.has("PrivateDnsHostnameTypeOnLaunch") {
		refuse("InvalidParameterCombination", "A call modifies exactly one attribute")
	}
	s.public = r.in.flag("MapPublicIpOnLaunch.Value", s.public)
	s.hostnameType = r.in.choice("PrivateDnsHostnameTypeOnLaunch", s.hostnameType, "ip-name", "resource-name")
	return done()
}

func deleteSubnet(r *request) doc {
	s := r.subnets.get(r.in.need("SubnetId"))
	if len(s.taken) > 0 {
		dependencyViolation(&s.entity)
	}
	r.subnets.remove(s)
	return done()
}

func differentNetworks(a, b string) {
	invalidValue.refuse("%s and %s belong to different networks", a, b)
}
