package ocidouble

import (
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	"github.com/oracle/oci-go-sdk/v65/core"
)

var (
	vcns             = &kind{name: "Vcn", path: coreAPI + "/vcns", states: availableStates}
	subnets          = &kind{name: "Subnet", path: coreAPI + "/subnets", states: availableStates}
	internetGateways = &kind{name: "InternetGateway", path: coreAPI + "/internetGateways", states: availableStates}
	natGateways      = &kind{name: "NatGateway", path: coreAPI + "/natGateways", states: availableStates}
	serviceGateways  = &kind{name: "ServiceGateway", path: coreAPI + "/serviceGateways", states: availableStates}
	routeTables      = &kind{name: "RouteTable", path: coreAPI + "/routeTables", states: availableStates}
	securityLists    = &kind{name: "SecurityList", path: coreAPI + "/securityLists", states: availableStates}
	dhcpOptions      = &kind{name: "DhcpOptions", path: coreAPI + "/dhcps", states: availableStates}
	securityGroups   = &kind{name: "NetworkSecurityGroup", path: coreAPI + "/networkSecurityGroups", states: availableStates}
	bastions         = &kind{name: "Bastion", path: bastionAPI + "/bastions", states: activeStates}

	dnsLabel = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]{0,14}$`)

	services = []core.Service{
		{Id: new("ocid1.service.oc1..storage"), Name: new("OCI FRA Object Storage"), CidrBlock: new("oci-fra-objectstorage"), Description: new("OCI FRA Object Storage")},
		{
			Id: new("ocid1.service.oc1..all"), Name: new("All FRA Services In Oracle Services Network"),
			CidrBlock: new("all-fra-services-in-oracle-services-network"), Description: new("All FRA Services In Oracle Services Network"),
		},
	}
)

func (c *Cloud) serveNetwork() {
	c.serve(vcns, behaviour{
		create: conforms[core.CreateVcnDetails], update: conforms[core.UpdateVcnDetails], admit: admitVcn, created: addVcnDefaults,
	})
	c.serve(subnets, behaviour{create: conforms[core.CreateSubnetDetails], update: conforms[core.UpdateSubnetDetails], admit: admitSubnet})
	c.serve(internetGateways, behaviour{
		create: conforms[core.CreateInternetGatewayDetails], update: conforms[core.UpdateInternetGatewayDetails], admit: admitGateway,
	})
	c.serve(natGateways, behaviour{
		create: conforms[core.CreateNatGatewayDetails], update: conforms[core.UpdateNatGatewayDetails], admit: admitGateway,
	})
	c.serve(serviceGateways, behaviour{
		create: conforms[core.CreateServiceGatewayDetails], update: conforms[core.UpdateServiceGatewayDetails], admit: admitGateway,
	})
	c.serve(routeTables, behaviour{
		create: conforms[core.CreateRouteTableDetails], update: conforms[core.UpdateRouteTableDetails], admit: admitRouteTable,
	})
	c.serve(securityLists, behaviour{
		create: conforms[core.CreateSecurityListDetails], update: conforms[core.UpdateSecurityListDetails], admit: admitSecurityList,
	})
	c.serve(securityGroups, behaviour{
		create: conforms[core.CreateNetworkSecurityGroupDetails], update: conforms[core.UpdateNetworkSecurityGroupDetails],
	})
	c.serveBastions()
	c.serveReads(dhcpOptions)
	c.handle("ListPrivateIps", "GET "+coreAPI+"/privateIps", func(r *request) { replyPage(r, r.loadBalancers[r.need("subnetId")]) })
	c.handle("ListServices", "GET "+coreAPI+"/services", func(r *request) { replyPage(r, services) })
}

func parseBlock(text string) netip.Prefix {
	block, err := netip.ParsePrefix(text)
	if err != nil || block != block.Masked() {
		invalid("%q is not a CIDR block", text)
	}
	return block
}

func checkDNSLabel(res *resource) {
	if res.has("dnsLabel") && !dnsLabel.MatchString(res.text("dnsLabel")) {
		invalid("The DNS label %q is not a letter and at most 14 more letters or digits", res.text("dnsLabel"))
	}
}

func admitVcn(_ *request, res, _ *resource) {
	res.setDefault("cidrBlocks", []string{res.text("cidrBlock")})
	blocks := res.texts("cidrBlocks")
	if len(blocks) == 0 {
		missing("cidrBlocks")
	}
	for _, block := range blocks {
		if bits := parseBlock(block).Bits(); bits < 16 || bits > 30 {
			invalid("A VCN's block is from /16 to /30, not %s", block)
		}
	}
	res.set("cidrBlock", blocks[0])
	checkDNSLabel(res)
	if res.has("dnsLabel") {
		res.set("vcnDomainName", res.text("dnsLabel")+".oraclevcn.com")
	}
}

func addVcnDefaults(r *request, vcn *resource) {
	add := func(k *kind, title string, model any) string {
		fields := documentOf(model)
		fields.set("vcnId", vcn.id)
		fields.set("displayName", "Default "+title+" for "+vcn.name())
		return r.addPart(vcn, k, fields).id
	}
	anywhere := new("0.0.0.0/0")
	ssh := &core.TcpOptions{DestinationPortRange: &core.PortRange{Min: new(22), Max: new(22)}}
	vcn.set("defaultRouteTableId", add(routeTables, "Route Table", core.RouteTable{RouteRules: []core.RouteRule{}}))
	vcn.set("defaultDhcpOptionsId", add(dhcpOptions, "DHCP Options", core.DhcpOptions{Options: []core.DhcpOption{core.DhcpDnsOption{ServerType: "VcnLocalPlusInternet"}}}))
	vcn.set("defaultSecurityListId", add(securityLists, "Security List", core.SecurityList{
		IngressSecurityRules: []core.IngressSecurityRule{{
			Protocol: new("6"), Source: anywhere, SourceType: "CIDR_BLOCK", IsStateless: new(false), TcpOptions: ssh,
		}},
		EgressSecurityRules: []core.EgressSecurityRule{{Protocol: new("all"), Destination: anywhere, DestinationType: "CIDR_BLOCK", IsStateless: new(false)}},
	}))
	r.provision(vcn)
}

// mustBeIn refuses parts of other networks.
func (c *Cloud) mustBeIn(vcnID string, ids ...string) {
	for _, id := range ids {
		if res := c.byID[id]; res != nil && res.text("vcnId") != vcnID {
			invalid("The %s %s is in another VCN", res.kind.name, res.name())
		}
	}
}

func admitSubnet(r *request, res, _ *resource) {
	vcn, block := r.live(vcns, res.text("vcnId")), parseBlock(res.text("cidrBlock"))
	within := func(text string) bool {
		return parseBlock(text).Contains(block.Addr()) && parseBlock(text).Bits() <= block.Bits()
	}
	if !slices.ContainsFunc(vcn.texts("cidrBlocks"), within) || block.Bits() > 30 {
		invalid("The block %s is not a subnet of the VCN's", block)
	}
	checkDNSLabel(res)
	label := res.text("dnsLabel")
	for _, other := range r.having(subnets, "vcnId", vcn.id) {
		sameLabel := label != "" && label == other.text("dnsLabel")
		if other.id != res.id && (sameLabel || block.Overlaps(parseBlock(other.text("cidrBlock")))) {
			invalid("The block %s or its DNS label clashes with the subnet %s", block, other.name())
		}
	}
	if label != "" {
		if !vcn.has("dnsLabel") {
			invalid("A subnet can have a DNS label only if its VCN has one")
		}
		res.set("subnetDomainName", label+"."+vcn.text("vcnDomainName"))
	}
	res.setDefault("routeTableId", vcn.text("defaultRouteTableId"))
	res.setDefault("dhcpOptionsId", vcn.text("defaultDhcpOptionsId"))
	if len(res.texts("securityListIds")) == 0 {
		res.set("securityListIds", []string{vcn.text("defaultSecurityListId")})
	}
	r.mustBeIn(vcn.id, append(res.texts("securityListIds"), res.text("routeTableId"), res.text("dhcpOptionsId"))...)
	private := res.flag("prohibitPublicIpOnVnic") || res.flag("prohibitInternetIngress")
	res.set("prohibitPublicIpOnVnic", private)
	res.set("prohibitInternetIngress", private)
	res.set("virtualRouterIp", block.Addr().Next())
	res.set("virtualRouterMac", "00:00:17:00:00:01")
}

// allocate gives out a subnet's addresses in turn, so that one is used again as late as possible.
func (c *Cloud) allocate(subnet *resource) netip.Addr {
	block, taken := parseBlock(subnet.text("cidrBlock")), map[netip.Addr]bool{}
	for _, res := range c.resources {
		if res.machine != nil && !res.isDeleted() && res.machine.subnet == subnet {
			taken[res.machine.address] = true
		}
	}
	usable := 1<<(32-block.Bits()) - 3 // OCI keeps the first two and the last
	for range usable {
		bytes, n := block.Addr().As4(), 2+subnet.offset%usable
		subnet.offset++
		bytes[2], bytes[3] = bytes[2]|byte(n>>8), bytes[3]|byte(n)
		if address := netip.AddrFrom4(bytes); !taken[address] {
			return address
		}
	}
	invalid("The subnet %s has no free address", subnet.name())
	return netip.Addr{}
}

func (c *Cloud) publicAddress() string { return fmt.Sprintf("203.0.113.%d", 1+c.next("public")%254) }

func admitGateway(r *request, res, old *resource) {
	if old == nil && len(r.having(res.kind, "vcnId", res.text("vcnId"))) > 0 {
		refuse(http.StatusBadRequest, "LimitExceeded", "The VCN already has its %s", res.kind.name)
	}
	switch res.kind {
	case natGateways:
		res.setDefault("blockTraffic", false)
		res.setDefault("natIp", r.publicAddress())
	case serviceGateways:
		res.setDefault("blockTraffic", false)
		enabled := res.children("services")
		for _, entry := range enabled {
			i := slices.IndexFunc(services, func(s core.Service) bool { return *s.Id == entry.text("serviceId") })
			if i < 0 {
				notFound()
			}
			entry.set("serviceName", services[i].Name)
		}
		res.set("services", enabled)
	}
}

func admitRouteTable(r *request, res, _ *resource) {
	rules := res.children("routeRules")
	for _, rule := range rules {
		rule.setDefault("destinationType", "CIDR_BLOCK")
		rule.setDefault("routeType", "STATIC")
		rule.setDefault("destination", rule.text("cidrBlock"))
		r.checkPeer(rule, "destination")
		r.mustBeIn(res.text("vcnId"), rule.text("networkEntityId"))
		if gateway := r.byID[rule.text("networkEntityId")]; gateway != nil && (gateway.kind == serviceGateways) != (rule.text("destinationType") == "SERVICE_CIDR_BLOCK") {
			invalid("A service gateway is the target of the rules for services, and of no others")
		}
	}
	res.set("routeRules", rules)
}

// serveBastions names a work request for its outcome and its bastion.
func (c *Cloud) serveBastions() {
	began := func(r *request, res *resource, outcome string) {
		r.header.Set("Opc-Work-Request-Id", outcome+"-"+res.id)
	}
	c.serve(bastions, behaviour{
		create: conforms[bastion.CreateBastionDetails], update: conforms[bastion.UpdateBastionDetails], admit: admitBastion,
		created: func(r *request, res *resource) {
			r.provision(res)
			began(r, res, "CREATED")
		},
		updated: func(r *request, res *resource) { began(r, res, "UPDATED") },
		remove: func(r *request, res *resource) {
			res.enter(bastions.deleting)
			r.after(r.opts.Provision, func() { r.erase(res) })
			began(r, res, "DELETED")
		},
	})
	c.handle("GetWorkRequest", "GET "+bastionAPI+"/workRequests/{id}", func(r *request) {
		outcome, id, _ := strings.Cut(r.httpRequest.PathValue("id"), "-")
		work := bastion.WorkRequest{
			Status: "IN_PROGRESS", Resources: []bastion.WorkRequestResource{{EntityType: new("bastion"), ActionType: bastion.ActionTypeEnum(outcome), Identifier: &id}},
		}
		if res := r.find(bastions, id); res.ready() || res.isDeleted() {
			work.Status, work.TimeFinished = "SUCCEEDED", r.timestamp()
		}
		r.reply(work)
	})
}

func admitBastion(r *request, res, _ *resource) {
	res.set("targetVcnId", r.live(subnets, res.text("targetSubnetId")).text("vcnId"))
	res.setDefault("maxSessionTtlInSeconds", 10800)
	for _, block := range res.texts("clientCidrBlockAllowList") {
		parseBlock(block)
	}
	if !res.has("privateEndpointIpAddress") {
		res.set("privateEndpointIpAddress", r.allocate(r.byID[res.text("targetSubnetId")]))
	}
}

// SetBalancers says which load balancers have an address in a subnet. No other address is listed.
func (c *Cloud) SetBalancers(subnet string, names ...string) {
	c.read(func() {
		c.loadBalancers[subnet] = nil
		for _, name := range names {
			c.loadBalancers[subnet] = append(c.loadBalancers[subnet], core.PrivateIp{DisplayName: &name, SubnetId: &subnet})
		}
	})
}
