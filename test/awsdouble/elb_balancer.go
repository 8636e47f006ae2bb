package awsdouble

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// placement is where a load balancer of either generation is in the network.
type placement struct {
	vpc        *vpc
	internal   bool
	groups     []*securityGroup
	interfaces []*networkInterface
}

// A balancer is a network load balancer.
type balancer struct {
	elbEntity
	placement
	dnsName, state    string
	created           time.Time
	hasSecurityGroups bool // made with security groups
	attributes        attributes
}

const (
	badConfiguration = "InvalidConfigurationRequest"
	roomForBalancer  = 8 // free addresses
)

func (p *placement) scheme() string {
	if p.internal {
		return "internal"
	}
	return "internet-facing"
}

func (p *placement) zones() []string {
	return mapSlice(p.interfaces, func(n *networkInterface) string { return n.subnet.zone })
}

// balancerSubnets checks subnets for a placement, whose VPC it sets if that is still open.
func (c *Cloud) balancerSubnets(p *placement, ids []string) []*subnet {
	if len(ids) == 0 {
		invalidValue.refuse("At least one subnet must be specified")
	}
	subnets := mapSlice(union(nil, ids...), func(id string) *subnet {
		if !c.subnets.exists(id) {
			refuse("SubnetNotFound", "The subnet ID '%s' is not valid", id)
		}
		return c.subnets.get(id)
	})
	if p.vpc == nil {
		p.vpc = subnets[0].vpc
	}
	switch {
	case slices.ContainsFunc(subnets, func(s *subnet) bool { return s.vpc != p.vpc }):
		refuse(badConfiguration, "All subnets must belong to one VPC")
	case !inDistinctZones(subnets):
		refuse(badConfiguration, "A load balancer cannot be attached to multiple subnets in the same Availability Zone")
	case !p.internal && c.gatewayOf(p.vpc) == nil:
		refuse("InvalidSubnet", "VPC %s has no internet gateway", p.vpc.id)
	case slices.ContainsFunc(without(subnets, subnetsOf(p.interfaces)...), func(s *subnet) bool { return s.free() < roomForBalancer }):
		refuse("InvalidSubnet", "A load balancer needs %d free addresses in each subnet", roomForBalancer)
	}
	return subnets
}

func (c *Cloud) balancerGroups(v *vpc, ids []string) (groups []*securityGroup) {
	if refused := attempt(func() { groups = c.groupsIn(v, ids) }); refused != nil {
		refuse("InvalidSecurityGroup", "One or more security groups are invalid: %s", refused.message)
	}
	return groups
}

func (c *Cloud) place(p *placement, subnets []*subnet, use, description string) {
	p.interfaces = c.ensureInterfaces(p.interfaces, subnets, p.groups, func(s *subnet) *networkInterface {
		n := c.addManagedInterface(s, use, description, nil)
		if !p.internal {
			n.public = c.newPublicAddress()
		}
		return n
	})
}

// removeBalancerInterfaces removes a deleted load balancer's interfaces after a delay.
func (c *Cloud) removeBalancerInterfaces(p *placement) {
	c.after(c.opts.Provision, func() { c.removeInterfacesLater(p.interfaces...) })
}

func (c *Cloud) placeBalancer(b *balancer, subnets []*subnet) {
	c.place(&b.placement, subnets, "network_load_balancer", "ELB "+strings.TrimPrefix(b.arn, regionalARN(elbName, "loadbalancer/")))
}

func (r *request) requestedSubnets() []string {
	r.oneSelector("Subnets", "SubnetMappings")
	return append(r.in.strs("Subnets"), mapSlice(r.in.list("SubnetMappings"), func(mapping *params) string {
		mapping.only("SubnetId")
		return mapping.need("SubnetId")
	})...)
}

func (b *balancer) zonesView() []doc {
	return mapSlice(subnetsOf(b.interfaces), func(s *subnet) doc { return doc{"ZoneName": s.zone, "SubnetId": s.id} })
}

func (b *balancer) view() doc {
	return doc{
		"LoadBalancerArn": b.arn, "LoadBalancerName": b.name, "DNSName": b.dnsName, "CanonicalHostedZoneId": balancerZone,
		"Type": "network", "Scheme": b.scheme(), "IpAddressType": "ipv4", "State": doc{"Code": b.state}, "CreatedTime": b.created,
		"VpcId": b.vpc.id, "AvailabilityZones": b.zonesView(), "SecurityGroups": mapSlice(b.groups, idOf),
	}
}

func sameSet[T comparable](a, b []T) bool { return len(without(a, b...))+len(without(b, a...)) == 0 }

func (c *Cloud) balancerNamed(name string) *balancer {
	return first(sortedValues(c.balancers), func(b *balancer) bool { return strings.EqualFold(b.name, name) })
}

func createBalancer(r *request) doc {
	if style := r.in.text("Type", "application"); style != "network" {
		unmodelled("%s load balancers", style)
	}
	r.in.choice("IpAddressType", "ipv4", "ipv4")
	r.checkBalancersAllowed()
	b := &balancer{created: r.now, attributes: defaultsOf(balancerDefaults)}
	b.name, b.tags = r.in.matching("Name", balancerName), r.newELBTags()
	if strings.HasPrefix(b.name, "internal-") {
		invalidValue.refuse("The load balancer name '%s' cannot begin with 'internal-'", b.name)
	}
	b.internal = r.in.choice("Scheme", "internet-facing", "internet-facing", "internal") == "internal"
	subnets := r.balancerSubnets(&b.placement, r.requestedSubnets())
	if ids := r.in.strs("SecurityGroups"); len(ids) > 0 {
		b.groups, b.hasSecurityGroups = r.balancerGroups(b.vpc, ids), true
	}
	if old := r.balancerNamed(b.name); old != nil {
		samePlacement := old.internal == b.internal && sameSet(subnetsOf(old.interfaces), subnets) && sameSet(old.groups, b.groups)
		if !samePlacement || !maps.Equal(old.tags, b.tags) {
			refuse("DuplicateLoadBalancerName", "A load balancer with the same name '%s' exists, but with different settings", b.name)
		}
		return doc{"LoadBalancers": []doc{old.view()}}
	}

	b.arn = regionalARN(elbName, "loadbalancer/net/"+b.name+"/"+r.newID("balancer " + b.name)[:16])
	if r.opts.Machines != nil {
		b.dnsName = r.opts.Machines.DNSName(b.name, b.internal)
	} else { // an address, so that no test asks a resolver
		r.serials["balancers"]++
		b.dnsName = fmt.Sprintf("127.77.%d.%d", r.serials["balancers"]/250, r.serials["balancers"]%250+1)
	}
	r.placeBalancer(b, subnets)
	r.provisionFor(r.provisionTime(slowBalancerDelay), &b.state, "provisioning", "active")
	r.balancers[b.arn] = b
	return doc{"LoadBalancers": []doc{b.view()}}
}

func describeBalancers(r *request) doc {
	r.oneSelector("LoadBalancerArns", "Names")
	found := mapSlice(r.in.atMost("LoadBalancerArns", 20), func(arn string) *balancer { return byARN(r.balancers, arn) })
	for _, name := range r.in.atMost("Names", 20) {
		if !balancerName.MatchString(name) {
			invalidValue.refuse("The load balancer name '%s' must match %s", name, balancerName)
		}
		if r.balancerNamed(name) == nil {
			refuse("LoadBalancerNotFound", "Load balancers '[%s]' not found", name)
		}
		found = append(found, r.balancerNamed(name))
	}
	if len(found) == 0 {
		found = sortedValues(r.balancers)
	}
	return elbPage(r, "LoadBalancers", found, func(b *balancer) string { return b.arn }, (*balancer).view)
}

// deleteBalancer hides the balancer at once, but its target groups stay in use while it is deleted.
func deleteBalancer(r *request) doc {
	b := r.balancers[r.in.need("LoadBalancerArn")]
	if b == nil {
		return nil
	}
	if b.attributes[deletionProtection] == "true" {
		refuse("OperationNotPermitted", "Load balancer '%s' has deletion protection enabled", b.arn)
	}
	for _, l := range r.listenersOf(b) {
		l.targetGroup.heldUntil = r.now.Add(r.opts.Provision)
		delete(r.listeners, l.arn)
	}
	delete(r.balancers, b.arn)
	r.removeBalancerInterfaces(&b.placement)
	return nil
}

func setSubnets(r *request) doc {
	b := byARN(r.balancers, r.in.need("LoadBalancerArn"))
	subnets := r.balancerSubnets(&b.placement, r.requestedSubnets())
	if !inDistinctZones(union(subnetsOf(b.interfaces), subnets...)) {
		refuse(badConfiguration, "A zone's subnet must be removed before another takes its place")
	}
	r.placeBalancer(b, subnets)
	return doc{"AvailabilityZones": b.zonesView()}
}

func setSecurityGroups(r *request) doc {
	b := byARN(r.balancers, r.in.need("LoadBalancerArn"))
	if !b.hasSecurityGroups {
		refuse(badConfiguration, "A network load balancer that was created without security groups cannot have any")
	}
	var groups []*securityGroup
	if ids := r.in.strs("SecurityGroups"); len(ids) > 0 {
		groups = r.balancerGroups(b.vpc, ids)
	}
	b.groups = groups
	r.placeBalancer(b, subnetsOf(b.interfaces))
	return doc{"SecurityGroupIds": mapSlice(b.groups, idOf)}
}
