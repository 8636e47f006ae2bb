package awsdouble

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

type securityGroup struct {
	entity
	vpc         *vpc
	description string
	rules       []*groupRule
}

// groupText is what the names and descriptions of groups and rules may be.
var groupText = regexp.MustCompile(`^[a-zA-Z0-9. _:/()#,@\[\]+=&;{}!$*-]{0,255}$`)

const maxGroupsPerInterface = 5

// groupsIn returns the groups for an interface in a VPC, which are the default one if none is named.
func (c *Cloud) groupsIn(v *vpc, ids []string) []*securityGroup {
	if len(ids) == 0 {
		return []*securityGroup{v.defaultGroup}
	}
	groups := mapSlice(union(nil, ids...), c.securityGroups.get)
	if len(groups) > maxGroupsPerInterface {
		refuse("SecurityGroupsPerInterfaceLimitExceeded", "An interface has at most %d security groups", maxGroupsPerInterface)
	}
	for _, g := range groups {
		if g.vpc != v {
			differentNetworks(g.id, v.id)
		}
	}
	return groups
}

func (c *Cloud) addSecurityGroup(v *vpc, name, description string, with tags) *securityGroup {
	g := c.securityGroups.add(&securityGroup{entity: entity{name: name}, vpc: v, description: description}, with, v.id)
	anywhere := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	c.addRule(g, permission{egress: true, protocol: anyProtocol, from: -1, to: -1, network: anywhere}, "", nil).builtIn = true
	return g
}

func (c *Cloud) removeSecurityGroup(g *securityGroup) {
	for _, rule := range g.rules {
		c.rules.remove(rule)
	}
	c.securityGroups.remove(g)
}

func createSecurityGroup(r *request) doc {
	if !r.in.has("VpcId") {
		refuse("VPCIdNotSpecified", "No default VPC for this user")
	}
	v, name := r.vpcs.get(r.in.str("VpcId")), r.in.matching("GroupName", groupText)
	switch {
	case strings.HasPrefix(name, "sg-"):
		invalidValue.refuse("A group's name may not begin with sg-")
	case r.securityGroups.has(func(g *securityGroup) bool { return g.vpc == v && strings.EqualFold(g.name, name) }):
		refuse("InvalidGroup.Duplicate", "The security group '%s' already exists for VPC '%s'", name, v.id)
	}
	g := r.addSecurityGroup(v, name, r.in.matching("GroupDescription", groupText), r.newTags())
	return doc{"groupId": g.id, "securityGroupArn": g.arn(), "tagSet": r.tagSet(&g.entity)}
}

func describeSecurityGroups(r *request) doc {
	return describe(r, &r.securityGroups, listing{"GroupId", "securityGroupInfo", 5, 1000, filters{
		"group-id": "groupId", "group-name": "groupName", "vpc-id": "vpcId", "description": "groupDescription",
		"ip-permission.group-id": "ipPermissions.groups.groupId", "egress.ip-permission.group-id": "ipPermissionsEgress.groups.groupId",
	}}, func(g *securityGroup) doc {
		return doc{
			"groupId": g.id, "groupName": g.name, "groupDescription": g.description, "securityGroupArn": g.arn(),
			"vpcId": g.vpc.id, "ownerId": Account, "tagSet": r.tagSet(&g.entity),
			"ipPermissions": r.permissionsView(g, false), "ipPermissionsEgress": r.permissionsView(g, true),
		}
	})
}

// permissionsView gathers the rules that have the same protocol and ports.
func (c *Cloud) permissionsView(g *securityGroup, egress bool) (views []doc) {
	byPorts := map[permission]doc{}
	for _, rule := range g.rules {
		if rule.egress != egress || !c.isVisible(rule.createdAt) {
			continue
		}
		ports := permission{protocol: rule.protocol, from: rule.from, to: rule.to}
		view := byPorts[ports]
		if view == nil {
			view = doc{"ipProtocol": rule.protocol}
			if hasPorts(rule.protocol) {
				view.with(doc{"fromPort": rule.from, "toPort": rule.to})
			}
			byPorts[ports], views = view, append(views, view)
		}
		set, source := "groups", doc{"groupId": rule.peer, "userId": Account}
		switch {
		case rule.prefixList != "":
			set, source = "prefixListIds", doc{"prefixListId": rule.prefixList}
		case rule.network.Addr().Is4():
			set, source = "ipRanges", doc{"cidrIp": rule.network}
		case rule.network.Addr().Is6():
			set, source = "ipv6Ranges", doc{"cidrIpv6": rule.network}
		}
		sources, _ := view[set].([]doc)
		view[set] = append(sources, source.with(doc{"description": opt(rule.description)}))
	}
	return views
}

func (c *Cloud) dependedOn(g *securityGroup) bool {
	return c.interfaces.has(func(n *networkInterface) bool { return slices.Contains(n.groups, g) }) ||
		c.rules.has(func(rule *groupRule) bool { return rule.peer == g.id && rule.group != g })
}

func deleteSecurityGroup(r *request) doc {
	g := r.securityGroups.get(r.in.need("GroupId"))
	switch {
	case g.builtIn:
		refuse("CannotDelete", "The default group %s cannot be deleted", g.id)
	case r.dependedOn(g):
		dependencyViolation(&g.entity)
	}
	r.removeSecurityGroup(g)
	return done().with(doc{"groupId": g.id})
}
