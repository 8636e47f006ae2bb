package aws

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// unbornTag is on the first things that an export makes of a cluster that does not exist yet.
const unbornTag = tagPrefix + "unborn"

var ec2Types = map[ec2types.ResourceType]string{
	ec2types.ResourceTypeVpc: "aws_vpc", ec2types.ResourceTypeSubnet: "aws_subnet", ec2types.ResourceTypeInternetGateway: "aws_internet_gateway",
	ec2types.ResourceTypeRouteTable: "aws_route_table", ec2types.ResourceTypeElasticIp: "aws_eip", ec2types.ResourceTypeNatgateway: "aws_nat_gateway",
	ec2types.ResourceTypeSecurityGroup: "aws_security_group", ec2types.ResourceTypeVpcEndpoint: "aws_vpc_endpoint",
}

// handover declares the resource with its tags, and has the part fill in the rest.
func (k *kind[S]) handover(p ec2Part[S], t tags) handover[S] {
	if p.declare == nil || ec2Types[k.tagType] == "" {
		return handover[S]{}
	}
	return handover[S]{declare: func(x *export, state S) {
		id, _ := k.about(state)
		b := x.resourceOf(resource.Description{Kind: k.name, Name: p.name}, ec2Types[k.tagType], value(id))
		p.declare(x, b, state)
		first := k.tagType == ec2types.ResourceTypeVpc || k.tagType == ec2types.ResourceTypeSecurityGroup
		b.Set("tags", tf.Map(t.with(either(first && x.unborn, tags{unbornTag: "true"}, nil))))
	}}
}

func (x *export) network() tf.Value {
	if x.ownsVPC() {
		return declared(x, x.vpc).Ref("id")
	}
	return tf.String(x.vpcID())
}

func declareVPC(x *export, b *tf.Block, _ ec2types.Vpc) {
	b.Set("cidr_block", tf.String(x.placement.Nodes.String())).Set("enable_dns_hostnames", tf.Optional(x.isolated() || x.HostedName != "", tf.Bool))
}

func declareSubnet(zone string, block netip.Prefix) func(*export, *tf.Block, ec2types.Subnet) {
	return func(x *export, b *tf.Block, _ ec2types.Subnet) {
		b.Set("vpc_id", x.network()).Set("availability_zone", tf.String(zone)).Set("cidr_block", tf.String(block.String()))
		for _, p := range slices.Concat(x.private, x.public) {
			if declared(x, p) == b {
				p.standIn(ec2types.Subnet{SubnetId: new("subnet " + p.Name), AvailabilityZone: &zone})
				x.references[p.id()] = b.Ref("id")
			}
		}
	}
}

func declareGateway(x *export, b *tf.Block, _ ec2types.InternetGateway) { b.Set("vpc_id", x.network()) }

// afterGateway orders what needs the VPC's way to the internet, if that is declared.
func (x *export) afterGateway(b *tf.Block) {
	if gateway := x.blocks[[2]string{"internet gateway", "main"}]; gateway != nil {
		b.DependsOn(gateway)
	}
}

func declareAddress(x *export, b *tf.Block, _ ec2types.Address) {
	x.afterGateway(b.Set("domain", tf.String("vpc")))
}

func declareNAT(subnet *part[ec2types.Subnet], address *part[ec2types.Address]) func(*export, *tf.Block, ec2types.NatGateway) {
	return func(x *export, b *tf.Block, _ ec2types.NatGateway) {
		b.Set("subnet_id", x.link(subnet.id())).Set("allocation_id", declared(x, address).Ref("id"))
		b.Ignore("subnet_id", "allocation_id").Comment("These never change, and an import that cannot read them would replace it.")
	}
}

func declareTable(name string, subnets []*part[ec2types.Subnet], exit func() way) func(*export, *tf.Block, ec2types.RouteTable) {
	return func(x *export, b *tf.Block, had ec2types.RouteTable) {
		b.Set("vpc_id", x.network())
		table := value(had.RouteTableId)
		if way := exit(); way.wanted {
			routed := slices.ContainsFunc(had.Routes, func(r ec2types.Route) bool { return value(r.DestinationCidrBlock) == everywhere })
			x.resource("aws_route", name, idIf(routed, "_", table, everywhere)).Set("route_table_id", b.Ref("id")).Set("destination_cidr_block", tf.String(everywhere)).
				Set(either(way.Kind == "NAT gateway", "nat_gateway_id", "gateway_id"), x.blocks[[2]string{way.Kind, way.Name}].Ref("id"))
		}
		for _, subnet := range keep(subnets, func(s *part[ec2types.Subnet]) bool { return s.wanted }) {
			associated := slices.ContainsFunc(had.Associations, func(a ec2types.RouteTableAssociation) bool { return value(a.SubnetId) == subnet.id() })
			x.resource("aws_route_table_association", subnet.Name, idIf(associated, "/", subnet.id(), table)).Set("subnet_id", x.link(subnet.id())).Set("route_table_id", b.Ref("id"))
		}
	}
}

func declareGatewayEndpoint(service string, tables []*part[ec2types.RouteTable]) func(*export, *tf.Block, ec2types.VpcEndpoint) {
	return func(x *export, b *tf.Block, _ ec2types.VpcEndpoint) {
		wanted := keep(tables, func(t *part[ec2types.RouteTable]) bool { return t.wanted })
		b.Set("vpc_id", x.network()).Set("service_name", tf.String(service)).Set("vpc_endpoint_type", tf.String(ec2types.VpcEndpointTypeGateway)).
			Set("route_table_ids", tf.ListOf(wanted, func(t *part[ec2types.RouteTable]) tf.Value { return declared(x, t).Ref("id") }))
	}
}

func declareInterfaceEndpoint(service string) func(*export, *tf.Block, ec2types.VpcEndpoint) {
	return func(x *export, b *tf.Block, _ ec2types.VpcEndpoint) {
		b.Set("vpc_id", x.network()).Set("service_name", tf.String(service)).Set("vpc_endpoint_type", tf.String(ec2types.VpcEndpointTypeInterface)).
			Set("private_dns_enabled", tf.Bool(true)).Set("subnet_ids", x.links(x.subnetIDs(false))).Set("security_group_ids", tf.List(x.firewall(endpointsFirewall)))
	}
}

func declareAccessPoint(x *export, had ec2types.Ec2InstanceConnectEndpoint) {
	const name = "access"
	if _, borrowed := x.borrowedAccessPoint(); borrowed || x.accessPoints.Peek().unavailable != nil {
		return
	}
	x.resource("aws_ec2_instance_connect_endpoint", name, value(had.InstanceConnectEndpointId)).Set("subnet_id", x.link(x.subnetIDs(false)[0])).
		Set("security_group_ids", tf.List(x.firewall(accessFirewall))).Set("preserve_client_ip", tf.Bool(false)).Set("tags", tf.Map(x.tagsFor(name)))
}

func (x *export) firewall(name string) tf.Value { return declared(x, x.firewalls[name]).Ref("id") }

func declareFirewall(name string) func(*export, *tf.Block, ec2types.SecurityGroup) {
	return func(x *export, b *tf.Block, _ ec2types.SecurityGroup) {
		b.Set("name", tf.String(x.of(name))).Set("description", tf.String(firewallDescription(name))).Set("vpc_id", x.network())
		// AWS gives a new group this rule, and Terraform would take it away.
		b.Block("egress").Set("protocol", tf.String("-1")).Set("from_port", tf.Int(0)).Set("to_port", tf.Int(0)).Set("cidr_blocks", tf.Strings([]string{everywhere}))
		x.firewalls[name].standIn(ec2types.SecurityGroup{GroupId: new("security group " + name)})
		x.references[x.firewalls[name].id()] = b.Ref("id")
	}
}

// declareRules gives each a resource, so that those of controllers and operators are left alone.
func declareRules(name string) func(*export, []ec2types.SecurityGroupRule) {
	return func(x *export, had []ec2types.SecurityGroupRule) {
		wanted := x.wantedRules(name)
		for i, r := range wanted {
			if slices.Index(wanted, r) < i {
				continue
			}
			present := append(keep(had, func(other ec2types.SecurityGroupRule) bool { return x.ruleOf(other) == r }), ec2types.SecurityGroupRule{})[0]
			b := x.resource("aws_vpc_security_group_ingress_rule", name+" "+r.String(), value(present.SecurityGroupRuleId)).Set("security_group_id", x.firewall(name))
			if b.Set("ip_protocol", tf.String(r.protocol)); r.protocol != "-1" {
				b.Set("from_port", tf.Int(r.first)).Set("to_port", tf.Int(r.last))
			}
			if x.firewalls[r.from] != nil {
				b.Set("referenced_security_group_id", x.firewall(r.from))
			} else {
				b.Set("cidr_ipv4", tf.String(r.from))
			}
			b.Set("tags", tf.Map(tags{clusterTag: x.ID}))
		}
	}
}

func (d targetDesign) declare(x *export, had targetGroup) {
	b := x.resource("aws_lb_target_group", d.name, had.arn).Set("name", tf.String(x.short(d.name))).Set("vpc_id", x.network()).
		Set("protocol", tf.String(elbtypes.ProtocolEnumTcp)).Set("port", tf.Int(d.port)).Set("deregistration_delay", tf.Int(d.drain)).
		Set("connection_termination", tf.Bool(d.cut)).Set("preserve_client_ip", tf.Bool(d.keepSource)).Set("tags", tf.Map(x.tagsFor(d.name)))
	b.Block("health_check").Set("protocol", tf.String(d.check)).Set("port", tf.Optional(d.checkPort, tf.Int)).Set("path", tf.Optional(d.path, tf.String)).
		Set("interval", tf.Int(checkEvery)).Set("timeout", tf.Int(checkTimeout)).Set("healthy_threshold", tf.Int(checksInARow)).Set("unhealthy_threshold", tf.Int(checksInARow))
	// A listener must be led to its successor first.
	b.Block("lifecycle").Set("create_before_destroy", tf.Bool(true))
	for _, p := range slices.Concat(slices.Collect(maps.Values(x.targetGroups))...) {
		if p.Name == d.name {
			p.standIn(targetGroup{arn: "arn:targetgroup/" + d.name})
			x.references[p.id()] = b.Ref("arn")
		}
	}
}

func declareBalancer(name, firewall string, public bool, ports map[int]*part[targetGroup]) func(*export, balancer) {
	return func(x *export, had balancer) {
		b := x.resourceOf(resource.Description{Kind: "balancer", Name: name}, "aws_lb", had.arn).Set("name", tf.String(x.short(name))).
			Set("load_balancer_type", tf.String(elbtypes.LoadBalancerTypeEnumNetwork)).Set("internal", tf.Bool(!public)).Set("subnets", x.links(x.subnetIDs(public))).
			Set("security_groups", tf.List(x.firewall(firewall))).Set("enable_cross_zone_load_balancing", tf.Bool(true)).Set("tags", tf.Map(x.tagsFor(name)))
		if public {
			x.afterGateway(b)
		}
		for _, port := range slices.Sorted(maps.Keys(ports)) {
			present := append(keep(had.listeners, func(l elbtypes.Listener) bool { return int(value(l.Port)) == port }), elbtypes.Listener{})[0]
			x.resource("aws_lb_listener", fmt.Sprint(name, "_", port), value(present.ListenerArn)).
				Set("load_balancer_arn", b.Ref("arn")).Set("protocol", tf.String(elbtypes.ProtocolEnumTcp)).Set("port", tf.Int(port)).
				Block("default_action").Set("type", tf.String(elbtypes.ActionTypeEnumForward)).Set("target_group_arn", x.link(ports[port].id()))
		}
	}
}

func declareRecords(x *export, live []liveRecord) {
	zone := x.amazon.DNS.Zone
	for _, r := range x.wantedRecords() {
		exists := slices.ContainsFunc(live, func(had liveRecord) bool { return had.Zone == zone && had.Name == r.name })
		x.resource("aws_route53_record", r.field, idIf(exists, "_", zone, r.name, "A")).Set("zone_id", tf.String(zone)).Set("name", tf.String(r.name)).Set("type", tf.String("A")).
			Block("alias").Set("name", declared(x, r.to).Ref("dns_name")).Set("zone_id", declared(x, r.to).Ref("zone_id")).Set("evaluate_target_health", tf.Bool(false))
	}
}
