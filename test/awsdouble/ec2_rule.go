package awsdouble

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// A permission is all that makes a rule distinct. It has one of network, peer and prefixList.
type permission struct {
	egress           bool
	protocol         string
	from, to         int
	network          netip.Prefix
	peer, prefixList string
}

type groupRule struct {
	entity
	permission
	group       *securityGroup
	description string
}

const (
	anyProtocol      = "-1"
	maxRulesPerGroup = 60 // in each direction, and for each IP version
)

var (
	protocolSyntax = regexp.MustCompile(`^(?i:tcp|udp|icmp|icmpv6|-1|1?\d?\d|2[0-4]\d|25[0-5])$`)
	protocolNames  = map[string]string{"1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6"}
)

func hasPorts(protocol string) bool { return oneOf(protocol, "tcp", "udp", "icmp", "icmpv6") }

func (c *Cloud) addRule(g *securityGroup, p permission, description string, with tags) *groupRule {
	rule := c.rules.add(&groupRule{permission: p, group: g, description: description}, with, fmt.Sprint(g.id, p.from, p.peer))
	g.rules = append(g.rules, rule)
	return rule
}

func (g *securityGroup) rule(p permission) *groupRule {
	return first(g.rules, func(rule *groupRule) bool { return rule.permission == p })
}

func portsOf(in *params) permission {
	protocol := strings.ToLower(in.matching("IpProtocol", protocolSyntax))
	p := permission{protocol: cmp.Or(protocolNames[protocol], protocol), from: -1, to: -1}
	switch {
	case oneOf(p.protocol, "tcp", "udp"):
		p.from = in.needNumber("FromPort", 0, 65535)
		p.to = in.needNumber("ToPort", p.from, 65535)
	case hasPorts(p.protocol): // they are ICMP's type and code
		p.from, p.to = in.needNumber("FromPort", -1, 255), in.needNumber("ToPort", -1, 255)
	}
	return p
}

// requestedRules splits a request's permissions into rules, one for each source.
func (r *request) requestedRules(g *securityGroup) (rules []groupRule) {
	permissions := r.in.list("IpPermissions")
	if r.in.has("IpProtocol") {
		permissions = append(permissions, r.in)
	}
	for _, in := range permissions {
		sources := slices.Concat(in.list("IpRanges"), in.list("Ipv6Ranges"), in.list("Groups"), in.list("PrefixListIds"))
		if in.has("CidrIp") {
			sources = append(sources, in)
		}
		for _, source := range sources {
			p := portsOf(in)
			p.egress = strings.HasSuffix(r.action, "Egress")
			p.peer = source.str("GroupId")
			p.prefixList = source.str("PrefixListId")
			if cidr := cmp.Or(source.str("CidrIp"), source.str("CidrIpv6")); cidr != "" {
				network, err := netip.ParsePrefix(cidr)
				if err != nil || network.Addr().Is4() != source.has("CidrIp") {
					invalidValue.refuse("CIDR block %s is malformed", cidr)
				}
				p.network, p.peer = network.Masked(), ""
			} else if p.prefixList == "" && r.securityGroups.get(source.need("GroupId")).vpc != g.vpc {
				refuse(securityGroupKind.notFound, "%s and %s belong to different networks", g.id, p.peer)
			}
			if !groupText.MatchString(source.str("Description")) {
				invalidValue.refuse("A rule's description must match %s", groupText)
			}
			rules = append(rules, groupRule{permission: p, description: source.str("Description")})
		}
	}
	if len(rules) == 0 {
		missingValue.refuse("The request must contain a permission with a source")
	}
	return rules
}

func authorizeRules(r *request) doc {
	g := r.securityGroups.get(r.in.need("GroupId"))
	wanted := r.requestedRules(g)
	all := mapSlice(g.rules, func(rule *groupRule) permission { return rule.permission })
	for _, rule := range wanted {
		switch {
		case g.rule(rule.permission) != nil:
			refuse("InvalidPermission.Duplicate", "The rule for %s %d-%d already exists in %s", rule.protocol, rule.from, rule.to, g.id)
		case slices.Contains(all, rule.permission):
			invalidValue.refuse("The same permission must not appear multiple times")
		}
		all = append(all, rule.permission)
	}
	// A rule that names a group counts against both IP versions.
	for _, other := range []func(netip.Addr) bool{netip.Addr.Is4, netip.Addr.Is6} {
		counted := filterSlice(all, func(p permission) bool { return p.egress == wanted[0].egress && !other(p.network.Addr()) })
		if len(counted) > maxRulesPerGroup {
			refuse("RulesPerSecurityGroupLimitExceeded", "A security group has at most %d rules", maxRulesPerGroup)
		}
	}
	return done().with(doc{"securityGroupRuleSet": mapSlice(wanted, func(rule groupRule) doc {
		return r.ruleView(r.addRule(g, rule.permission, rule.description, r.newTags()))
	})})
}

func revokeRules(r *request) doc {
	g := r.securityGroups.get(r.in.need("GroupId"))
	doomed := mapSlice(r.in.strs("SecurityGroupRuleId"), r.rules.get)
	for _, rule := range doomed {
		if rule.group != g || rule.egress != strings.HasSuffix(r.action, "Egress") {
			ruleKind.missing(rule.id)
		}
	}
	if len(doomed) > 0 && r.in.has("IpPermissions") {
		refuse("InvalidParameterCombination", "Name rules either by id or by permission")
	}
	if len(doomed) == 0 {
		doomed = mapSlice(r.requestedRules(g), func(wanted groupRule) *groupRule { return g.rule(wanted.permission) })
	}
	if slices.Contains(doomed, nil) {
		refuse("InvalidPermission.NotFound", "The specified rule does not exist in this security group.")
	}
	g.rules = without(g.rules, doomed...)
	for _, rule := range doomed {
		r.rules.remove(rule)
	}
	return done()
}

func (c *Cloud) ruleView(rule *groupRule) doc {
	view := doc{
		"securityGroupRuleId": rule.id, "groupId": rule.group.id, "groupOwnerId": Account, "isEgress": rule.egress,
		"ipProtocol": rule.protocol, "fromPort": rule.from, "toPort": rule.to, "prefixListId": opt(rule.prefixList),
		"description": opt(rule.description), "tagSet": c.tagSet(&rule.entity),
	}
	switch {
	case rule.peer != "":
		view["referencedGroupInfo"] = doc{"groupId": rule.peer, "userId": Account}
	case rule.network.Addr().Is4():
		view["cidrIpv4"] = rule.network
	case rule.network.Addr().Is6():
		view["cidrIpv6"] = rule.network
	}
	return view
}

func describeRules(r *request) doc {
	return describe(r, &r.rules, listing{"SecurityGroupRuleId", "securityGroupRuleSet", 5, 1000, filters{
		"group-id": "groupId", "security-group-rule-id": "securityGroupRuleId",
	}}, r.ruleView)
}
