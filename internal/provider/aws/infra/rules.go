package infra

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// AllProtocols is the protocol of a Rule for all traffic. Its ports are -1.
const AllProtocols = "-1"

// Rule is an ingress rule. All egress is allowed.
type Rule struct {
	protocol         string
	fromPort, toPort int
	// source is the name of one of the cluster's security groups, or a CIDR.
	source string
}

// Allow returns a rule for each source.
func Allow(protocol string, fromPort, toPort int, sources ...string) []Rule {
	return cloudkit.Map(sources, func(source string) Rule { return Rule{protocol, fromPort, toPort, source} })
}

// AllowTCP is Allow for one TCP port.
func AllowTCP(port int, sources ...string) []Rule { return Allow("tcp", port, port, sources...) }

// CIDRs converts ranges to strings.
func CIDRs(prefixes []netip.Prefix) []string { return cloudkit.Map(prefixes, netip.Prefix.String) }

// String is also part of the rule's Terraform address.
func (r Rule) String() string {
	switch {
	case r.protocol == AllProtocols:
		return "all from " + r.source
	case r.fromPort == -1:
		return r.protocol + " from " + r.source
	case r.fromPort == r.toPort:
		return fmt.Sprintf("%s %d from %s", r.protocol, r.fromPort, r.source)
	}
	return fmt.Sprintf("%s %d-%d from %s", r.protocol, r.fromPort, r.toPort, r.source)
}

// ruleSet is the ingress rules of one security group.
type ruleSet struct {
	*Stack
	groups  map[string]*cloudkit.Resource[ec2types.SecurityGroup]
	group   *cloudkit.Resource[ec2types.SecurityGroup]
	rulesOf func(group string) []Rule
}

// AddRules adds each group's rules as a resource of their own, because groups refer to each other.
// rulesOf may use the subnets and whatever else is in needs.
func (g *SecurityGroups) AddRules(rulesOf func(group string) []Rule, needs ...cloudkit.Dependency) (added cloudkit.Dependencies) {
	needs = append(needs, g.network.AllSubnets(), g.All())
	for _, group := range g.specs {
		if group.OutboundOnly {
			drift := func(state ec2types.SecurityGroup) []resource.Drift { return g.ruleDrift(state, nil) }
			cloudkit.ReportDrift(g.byName[group.Name], drift, g.All(), g.tagged)
			continue
		}
		set := ruleSet{g.network.Stack, g.byName, g.byName[group.Name], rulesOf}
		rules := Add(set.Stack, &cloudkit.Resource[[]ec2types.SecurityGroupRule]{
			Description: resource.Description{Kind: "rules", Name: group.Name, Purpose: "who may reach that security group", Access: true},
			Wanted:      group.Wanted, Find: set.find, Fixes: set.fixes, Settings: set.settings, Delete: set.delete,
		}, Terraform[[]ec2types.SecurityGroupRule]{Declare: set.declare}, needs...)
		set.reportDrift(g, rules, needs)
		added = append(added, rules)
	}
	return added
}

func (s ruleSet) find(ctx context.Context) ([]ec2types.SecurityGroupRule, bool, error) {
	if err := s.group.Load(ctx); err != nil {
		return nil, false, err
	}
	rules, err := s.ingressRules(ctx, s.group.ID())
	groupStays := s.group.Exists() && s.group.Wanted && !s.Inputs.Destroy
	return rules, len(rules) > 0 || groupStays, err
}

func (s ruleSet) delete(ctx context.Context, _ []ec2types.SecurityGroupRule) error {
	// Controllers may have added some since the plan.
	rules, err := s.ingressRules(ctx, s.group.ID())
	if err != nil {
		return err
	}
	return s.revoke(ctx, rules)
}

// wanted leaves out rules whose source is a group that is not wanted.
func (s ruleSet) wanted() []Rule {
	return cloudkit.Filter(s.rulesOf(s.group.Name), func(r Rule) bool { return s.groups[r.source] == nil || s.groups[r.source].Wanted })
}

func (s ruleSet) convert(r ec2types.SecurityGroupRule) Rule {
	rule := Rule{cloudkit.Deref(r.IpProtocol), int(cloudkit.Deref(r.FromPort)), int(cloudkit.Deref(r.ToPort)), cloudkit.Deref(r.CidrIpv4)}
	if rule.protocol == AllProtocols {
		rule.fromPort, rule.toPort = -1, -1
	}
	if id := cloudkit.Deref(cloudkit.Deref(r.ReferencedGroupInfo).GroupId); id != "" {
		rule.source = id
		for name, group := range s.groups {
			if group.ID() == id {
				rule.source = name
			}
		}
	}
	return rule
}

// fixes removes only rules with the cluster's tag. The rest are an operator's or a controller's.
func (s ruleSet) fixes(current []ec2types.SecurityGroupRule) []cloudkit.Fix {
	const duplicate = "InvalidPermission.Duplicate"
	wanted := s.wanted()
	missing := cloudkit.Without(wanted, cloudkit.Map(current, s.convert))
	stale := cloudkit.Filter(current, func(r ec2types.SecurityGroupRule) bool {
		return s.Owns(awsapi.FromEC2(r.Tags)) && !slices.Contains(wanted, s.convert(r))
	})
	describe := func(rules []Rule) string { return strings.Join(cloudkit.Map(rules, Rule.String), ", ") }
	fixes := cloudkit.FixIf(len(missing) > 0, "allow "+describe(missing), func(ctx context.Context) error {
		err := s.authorize(ctx, missing...)
		if awsapi.HasCode(err, duplicate) {
			// One rule that AWS does not list yet fails the whole call.
			return cloudkit.ForEach(missing, func(r Rule) error { return awsapi.IgnoreCodes(s.authorize(ctx, r), duplicate) })
		}
		return err
	})
	revoke := func(ctx context.Context) error { return s.revoke(ctx, stale) }
	return append(fixes, cloudkit.FixIf(len(stale) > 0, "no longer allow "+describe(cloudkit.Map(stale, s.convert)), revoke)...)
}

func (s ruleSet) authorize(ctx context.Context, rules ...Rule) error {
	permissions := cloudkit.Map(rules, func(r Rule) ec2types.IpPermission {
		permission := ec2types.IpPermission{IpProtocol: &r.protocol}
		if r.protocol != AllProtocols {
			permission.FromPort, permission.ToPort = new(int32(r.fromPort)), new(int32(r.toPort))
		}
		if source, isGroup := s.groups[r.source]; isGroup {
			permission.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: new(source.ID())}}
		} else {
			permission.IpRanges = []ec2types.IpRange{{CidrIp: &r.source}}
		}
		return permission
	})
	return cloudkit.Err(s.EC2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{
		GroupId: new(s.group.ID()), IpPermissions: permissions,
		TagSpecifications: awsapi.TagSpecs(cloudkit.Tags{awsapi.ClusterTag: s.ID}, ec2types.ResourceTypeSecurityGroupRule),
	}))
}

// declare gives each rule a resource, so that Terraform leaves those of controllers and operators alone.
func (s ruleSet) declare(x *Export, current []ec2types.SecurityGroupRule) {
	const kind = "aws_vpc_security_group_ingress_rule"
	for _, r := range s.wanted() {
		name := s.group.Name + " " + r.String()
		if x.Declared(kind, name) != nil {
			continue
		}
		existing, _ := cloudkit.First(current, func(other ec2types.SecurityGroupRule) bool { return s.convert(other) == r })
		b := x.Resource(kind, name, cloudkit.Deref(existing.SecurityGroupRuleId)).
			Set("security_group_id", x.Ref(s.group.ID())).Set("ip_protocol", tf.String(r.protocol))
		if r.protocol != AllProtocols {
			b.Set("from_port", tf.Int(r.fromPort)).Set("to_port", tf.Int(r.toPort))
		}
		if source, isGroup := s.groups[r.source]; isGroup {
			b.Set("referenced_security_group_id", x.Ref(source.ID()))
		} else {
			b.Set("cidr_ipv4", tf.String(r.source))
		}
		b.Set("tags", tf.Map(cloudkit.Tags{awsapi.ClusterTag: s.ID}))
	}
}

func (s *Stack) ingressRules(ctx context.Context, groupID string) ([]ec2types.SecurityGroupRule, error) {
	if groupID == "" {
		return nil, nil
	}
	in := &ec2.DescribeSecurityGroupRulesInput{Filters: []ec2types.Filter{awsapi.Filter("group-id", groupID)}}
	found, err := awsapi.AllPages(ctx, ec2.NewDescribeSecurityGroupRulesPaginator(s.EC2, in),
		func(page *ec2.DescribeSecurityGroupRulesOutput) []ec2types.SecurityGroupRule {
			return page.SecurityGroupRules
		})
	return cloudkit.Filter(found, func(r ec2types.SecurityGroupRule) bool { return !cloudkit.Deref(r.IsEgress) }), awsapi.IgnoreNotFound(err)
}

func (s *Stack) revoke(ctx context.Context, rules []ec2types.SecurityGroupRule) error {
	return cloudkit.ForEach(rules, func(r ec2types.SecurityGroupRule) error {
		in := &ec2.RevokeSecurityGroupIngressInput{GroupId: r.GroupId, SecurityGroupRuleIds: []string{cloudkit.Deref(r.SecurityGroupRuleId)}}
		return awsapi.IgnoreNotFound(cloudkit.Err(s.EC2.RevokeSecurityGroupIngress(ctx, in)))
	})
}
