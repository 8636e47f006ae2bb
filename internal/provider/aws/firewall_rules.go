package aws

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/provider/resource"
)

// rule admits a security group, by its name here, or a range.
type rule struct {
	protocol    string
	first, last int
	from        string
}

func admit(protocol string, first, last int, from ...string) []rule {
	return each(from, func(source string) rule { return rule{protocol, first, last, source} })
}

func tcp(port int, from ...string) []rule { return admit("tcp", port, port, from...) }

func ranges(prefixes []netip.Prefix) []string { return each(prefixes, netip.Prefix.String) }

// rulesOf is all that may reach each security group. Anything may leave.
func (l *layout) rulesOf(name string) []rule {
	switch {
	case l.HostedName == "":
	case name == endpointsFirewall:
		return tcp(443, l.placement.Nodes.String())
	default:
		return tcp(443, ranges(either(l.file.API.Private, l.file.API.Allow, nil))...)
	}
	settings, nodes := l.amazon, []string{controlFirewall, etcdFirewall, workerFirewall}
	logins := []string{bastionFirewall, accessFirewall}
	if other, borrowed := l.borrowedAccessPoint(); borrowed && l.borrowed != nil && settings.Bastion == nil {
		// By its range, since a reference to its security group would keep its owner from deleting that.
		for _, subnet := range l.borrowed.known() {
			if value(subnet.SubnetId) == value(other.SubnetId) {
				logins = append(logins, value(subnet.CidrBlock))
			}
		}
	}
	// Pods scrape kubelets, and leave their node with its address.
	node := slices.Concat(tcp(sshPort, logins...), podNetworkRules(l.file.Network.Plugin, nodes...), tcp(kubeletPort, controlFirewall, workerFirewall))
	switch name {
	case controlFirewall:
		rules := slices.Concat(node, tcp(boot.APIPort, append(nodes, internalFirewall, publicFirewall)...), tcp(boot.JoinPort, internalFirewall))
		if l.file.Etcd == nil {
			rules = append(rules, admit("tcp", etcd.ClientPort, etcd.PeerPort, controlFirewall)...)
		}
		return rules
	case etcdFirewall:
		return slices.Concat(node, admit("tcp", etcd.ClientPort, etcd.PeerPort, etcdFirewall), tcp(etcd.ClientPort, controlFirewall))
	case workerFirewall:
		// Webhooks and node ports may be on any port.
		rules := slices.Concat(tcp(sshPort, logins...), podNetworkRules(l.file.Network.Plugin, etcdFirewall), admit("-1", -1, -1, workerFirewall, controlFirewall))
		if ingress := settings.Ingress; ingress != nil {
			rules = slices.Concat(rules, tcp(ingress.HTTP, ingressFirewall), tcp(ingress.HTTPS, ingressFirewall), tcp(podnet.HealthPort, ingressFirewall))
		}
		return rules
	case internalFirewall:
		if l.file.API.Private {
			return append(admit("tcp", boot.APIPort, boot.JoinPort, nodes...), tcp(boot.APIPort, ranges(l.file.API.Allow)...)...)
		}
		return admit("tcp", boot.APIPort, boot.JoinPort, nodes...)
	case publicFirewall:
		return tcp(boot.APIPort, ranges(l.file.API.Allow)...)
	case ingressFirewall:
		allowed := ranges(value(settings.Ingress).Allow)
		return append(tcp(80, allowed...), tcp(443, allowed...)...)
	case sshFirewall:
		return tcp(sshPort, ranges(value(settings.Bastion).Allow)...)
	case bastionFirewall:
		return tcp(sshPort, sshFirewall)
	case endpointsFirewall:
		return tcp(443, nodes...)
	}
	return nil
}

func (s *services) ingressRules(ctx context.Context, group string) ([]ec2types.SecurityGroupRule, error) {
	if group == "" {
		return nil, nil
	}
	in := &ec2.DescribeSecurityGroupRulesInput{Filters: []ec2types.Filter{filter("group-id", group)}}
	found, err := collect(ctx, ec2.NewDescribeSecurityGroupRulesPaginator(s.ec2, in),
		func(page *ec2.DescribeSecurityGroupRulesOutput) []ec2types.SecurityGroupRule {
			return page.SecurityGroupRules
		})
	return keep(found, func(r ec2types.SecurityGroupRule) bool { return !value(r.IsEgress) }), unlessAbsent(err)
}

// addRules adds each group's rules apart from it, since groups refer to each other.
func (l *layout) addRules(more several) (all several) {
	needs := append(several{l.subnetList()}, more...)
	for _, name := range l.firewallNames() {
		needs = append(needs, l.firewalls[name])
	}
	for _, name := range l.firewallNames() {
		firewall := l.firewalls[name]
		if name == accessFirewall {
			continue
		}
		all = append(all, add(l, &part[[]ec2types.SecurityGroupRule]{
			Description: resource.Description{Kind: "rules", Name: name, Purpose: "who may reach that security group"}, wanted: firewall.wanted,
			handover: handover[[]ec2types.SecurityGroupRule]{declare: declareRules(name)},
			find: func(ctx context.Context) ([]ec2types.SecurityGroupRule, bool, error) {
				if err := together(func() error { return firewall.look(ctx) }, func() error {
					if l.HostedName != "" {
						return nil
					}
					return errorOf(l.accessPoints.get(ctx))
				}); err != nil {
					return nil, false, err
				}
				rules, err := l.ingressRules(ctx, firewall.id())
				return rules, len(rules) > 0 || firewall.id() != "" && firewall.wanted && !l.needs.Destroy, err
			},
			fixes: func(had []ec2types.SecurityGroupRule) []fix { return l.ruleFixes(name, had) },
			remove: func(ctx context.Context, _ []ec2types.SecurityGroupRule) error {
				// Controllers may have added some since the plan.
				rules, err := l.ingressRules(ctx, firewall.id())
				if err != nil {
					return err
				}
				return l.revoke(ctx, rules)
			},
		}, needs))
	}
	return all
}

func (s *services) revoke(ctx context.Context, rules []ec2types.SecurityGroupRule) error {
	return inParallel(rules, func(r ec2types.SecurityGroupRule) error {
		in := &ec2.RevokeSecurityGroupIngressInput{GroupId: r.GroupId, SecurityGroupRuleIds: []string{value(r.SecurityGroupRuleId)}}
		return unlessAbsent(errorOf(s.ec2.RevokeSecurityGroupIngress(ctx, in)))
	})
}

func (r rule) String() string {
	switch {
	case r.protocol == "-1":
		return "all from " + r.from
	case r.first == r.last:
		return fmt.Sprintf("%s %d from %s", r.protocol, r.first, r.from)
	}
	return fmt.Sprintf("%s %d-%d from %s", r.protocol, r.first, r.last, r.from)
}

// ruleOf reads one back.
func (l *layout) ruleOf(r ec2types.SecurityGroupRule) rule {
	read := rule{value(r.IpProtocol), int(value(r.FromPort)), int(value(r.ToPort)), value(r.CidrIpv4)}
	if read.protocol == "-1" {
		read.first, read.last = -1, -1
	}
	if id := value(value(r.ReferencedGroupInfo).GroupId); id != "" {
		read.from = id
		for name, firewall := range l.firewalls {
			if firewall.id() == id {
				read.from = name
			}
		}
	}
	return read
}

func (l *layout) wantedRules(name string) []rule {
	return keep(l.rulesOf(name), func(r rule) bool { return l.firewalls[r.from] == nil || l.firewalls[r.from].wanted })
}

// ruleFixes removes only rules with the cluster's tag. The rest are an operator's, or a controller's.
func (l *layout) ruleFixes(name string, had []ec2types.SecurityGroupRule) []fix {
	wanted := l.wantedRules(name)
	present := each(had, l.ruleOf)
	lacking := keep(wanted, func(r rule) bool { return !slices.Contains(present, r) })
	stale := keep(had, func(r ec2types.SecurityGroupRule) bool {
		return ec2Tags(r.Tags)[clusterTag] == l.ID && !slices.Contains(wanted, l.ruleOf(r))
	})
	describe := func(rules []rule) string { return strings.Join(each(rules, rule.String), ", ") }
	return append(
		when(len(lacking) > 0, "allow "+describe(lacking), func(ctx context.Context) error {
			err := l.authorise(ctx, name, lacking...)
			if hasCode(err, duplicateRule) {
				// One that AWS does not list yet spoils the whole call.
				return inParallel(lacking, func(r rule) error { return unless(l.authorise(ctx, name, r), duplicateRule) })
			}
			return err
		}),
		when(len(stale) > 0, "no longer allow "+describe(each(stale, l.ruleOf)), func(ctx context.Context) error { return l.revoke(ctx, stale) })...)
}

const duplicateRule = "InvalidPermission.Duplicate"

func (l *layout) authorise(ctx context.Context, name string, rules ...rule) error {
	permissions := each(rules, func(r rule) ec2types.IpPermission {
		permission := ec2types.IpPermission{IpProtocol: &r.protocol}
		if r.protocol != "-1" {
			permission.FromPort, permission.ToPort = new(int32(r.first)), new(int32(r.last))
		}
		if source, isGroup := l.firewalls[r.from]; isGroup {
			permission.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: new(source.id())}}
		} else {
			permission.IpRanges = []ec2types.IpRange{{CidrIp: &r.from}}
		}
		return permission
	})
	return errorOf(l.ec2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{
		GroupId: new(l.firewalls[name].id()), IpPermissions: permissions, TagSpecifications: tags{clusterTag: l.ID}.on(ec2types.ResourceTypeSecurityGroupRule),
	}))
}
