package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

func (r role) drift(state roleState) []resource.Drift {
	attached := cloudkit.Without(state.attached, slices.Concat(r.Attached, state.attachedByDrover()))
	inline := cloudkit.Filter(state.inlineNames, func(name string) bool {
		return r.nameInFile(name) == "" && (name != inlinePolicyName || r.Inline == nil)
	})
	trusted, wanted := iampolicy.Sentences(state.trust), iampolicy.Sentences(r.Trust().String())
	inProfile := cloudkit.Map(cloudkit.Deref(state.profile).Roles, func(other iamtypes.Role) string { return cloudkit.Deref(other.RoleName) })
	return slices.Concat(
		cloudkit.Added("the policy %s was attached", attached...),
		cloudkit.Added("the inline policy %s was added", inline...),
		cloudkit.Added("its trust policy was changed, and now has: %s", cloudkit.Without(trusted, wanted)...),
		cloudkit.Added("its trust policy was changed, and no longer has: %s", cloudkit.Without(wanted, trusted)...),
		cloudkit.Added("its instance profile was given the role %s", cloudkit.Without(inProfile, []string{r.Name})...),
		r.boundaryDrift(state))
}

// drift leaves out the local route, those of gateway endpoints, and those that a VPN propagates.
func (t routeTable) drift(table ec2types.RouteTable) (drift []resource.Drift) {
	for _, route := range table.Routes {
		destination := cloudkit.Deref(cmp.Or(route.DestinationCidrBlock, route.DestinationIpv6CidrBlock, route.DestinationPrefixListId))
		target := cloudkit.Deref(cmp.Or(route.NatGatewayId, route.GatewayId, route.TransitGatewayId, route.VpcPeeringConnectionId,
			route.InstanceId, route.NetworkInterfaceId, route.EgressOnlyInternetGatewayId,
			route.LocalGatewayId, route.CarrierGatewayId, route.CoreNetworkArn))
		ofEndpoint := route.DestinationPrefixListId != nil && strings.HasPrefix(target, "vpce-")
		isolated := t.nat != nil && !t.nat.Wanted
		switch {
		case target == "local", ofEndpoint, route.Origin == ec2types.RouteOriginEnableVgwRoutePropagation:
		case destination != anyAddress || isolated && route.NatGatewayId == nil:
			drift = append(drift, cloudkit.Added("the route to %s was added", destination+" through "+target)...)
		default:
			// One through a NAT gateway may be drover's, from before `nat` was changed.
			foreign := route.NatGatewayId == nil && (t.nat != nil || target != t.InternetGateway.ID())
			drift = append(drift, cloudkit.RevertedIf(foreign, "its default route was pointed at "+target)...)
		}
	}
	return drift
}

// controllerMarks are in the descriptions of the rules that cloud-provider-aws and the AWS Load Balancer Controller add for Services.
var controllerMarks = []string{"kubernetes.io/rule/nlb/", "elbv2.k8s.aws/targetGroupBinding="}

// listTaggedGroups lists the security groups with a tag by which the cluster's controllers know theirs.
func (s *Stack) listTaggedGroups(ctx context.Context) ([]ec2types.SecurityGroup, error) {
	return s.SecurityGroups(ctx, awsapi.Filter("tag-key", s.KubernetesTag(), awsapi.LBControllerTag))
}

// isOfController also knows the rule for a classic load balancer, which has no description, by its source.
func (g *SecurityGroups) isOfController(rule flatRule) bool {
	marked := slices.ContainsFunc(controllerMarks, func(mark string) bool { return strings.HasPrefix(rule.description, mark) })
	fromLoadBalancer := slices.ContainsFunc(g.tagged.Peek(), func(other ec2types.SecurityGroup) bool {
		return cloudkit.Deref(other.GroupId) == rule.source && g.network.CreatedByController(awsapi.FromEC2(other.Tags))
	})
	return !rule.egress && (marked || fromLoadBalancer)
}

// flatRule is one rule of a security group, in either direction.
type flatRule struct {
	Rule
	egress      bool
	description string
}

var allEgress = flatRule{Rule: Rule{AllProtocols, -1, -1, anyAddress}, egress: true}

func (r flatRule) String() string {
	if r.egress {
		return strings.Replace(r.Rule.String(), " from ", " to ", 1)
	}
	return r.Rule.String()
}

func (r flatRule) is(other flatRule) bool { return r.Rule == other.Rule && r.egress == other.egress }

// flatten lists a group's rules from its description. Those for other groups have their ids.
func flatten(group ec2types.SecurityGroup) (rules []flatRule) {
	for i, p := range slices.Concat(group.IpPermissions, group.IpPermissionsEgress) {
		add := func(peer, description *string) {
			rule := Rule{cloudkit.Deref(p.IpProtocol), -1, -1, cloudkit.Deref(peer)}
			if rule.protocol != AllProtocols && p.FromPort != nil {
				rule.fromPort, rule.toPort = int(*p.FromPort), int(cloudkit.Deref(p.ToPort))
			}
			rules = append(rules, flatRule{rule, i >= len(group.IpPermissions), cloudkit.Deref(description)})
		}
		for _, peer := range p.IpRanges {
			add(peer.CidrIp, peer.Description)
		}
		for _, peer := range p.Ipv6Ranges {
			add(peer.CidrIpv6, peer.Description)
		}
		for _, peer := range p.PrefixListIds {
			add(peer.PrefixListId, peer.Description)
		}
		for _, peer := range p.UserIdGroupPairs {
			add(peer.GroupId, peer.Description)
		}
	}
	return rules
}

// ruleDrift names a group's rules, other than the expected ones, that for all egress, and those of controllers.
// It needs every group, and the tagged ones, to be loaded.
func (g *SecurityGroups) ruleDrift(group ec2types.SecurityGroup, expected []flatRule) []resource.Drift {
	names := map[string]string{}
	for name, own := range g.byName {
		names[own.ID()] = name
	}
	var added []string
	for _, rule := range flatten(group) {
		ofController := g.isOfController(rule)
		rule.source = cmp.Or(names[rule.source], rule.source)
		if ofController || rule.is(allEgress) || slices.ContainsFunc(expected, rule.is) {
			continue
		}
		direction := "ingress"
		if rule.egress {
			direction = "egress"
		}
		added = append(added, strings.TrimSuffix(fmt.Sprintf("an %s rule was added: %s (%s)", direction, rule, rule.description), " ()"))
	}
	narrowed := group.GroupId != nil && !lacksEgress(group) && !slices.ContainsFunc(flatten(group), allEgress.is)
	return slices.Concat(cloudkit.Added("%s", added...), cloudkit.RevertedIf(lacksEgress(group), "its egress rule was deleted"),
		cloudkit.DriftIf(narrowed, "its rule for all egress was replaced by narrower ones"))
}

// reportDrift reads the rules from the group, which also has those for egress. Only the set knows which are drover's.
func (s ruleSet) reportDrift(g *SecurityGroups, set *cloudkit.Resource[[]ec2types.SecurityGroupRule], needs cloudkit.Dependencies) {
	cloudkit.ReportDrift(s.group, func(group ec2types.SecurityGroup) []resource.Drift {
		own := cloudkit.Filter(set.State(), func(r ec2types.SecurityGroupRule) bool { return s.Owns(awsapi.FromEC2(r.Tags)) })
		expected := append(s.wanted(), cloudkit.Map(own, s.convert)...)
		return g.ruleDrift(group, cloudkit.Map(expected, func(r Rule) flatRule { return flatRule{Rule: r} }))
	}, set, needs, g.tagged)
}

// lacksEgress is false if someone has put rules of their own in place of that for all egress. Restoring it would undo their restriction.
func lacksEgress(group ec2types.SecurityGroup) bool {
	// Interface endpoints open no connection.
	if group.GroupId == nil || awsapi.FromEC2(group.Tags)[awsapi.ResourceTag] == EndpointsGroup {
		return false
	}
	return !slices.ContainsFunc(flatten(group), func(r flatRule) bool {
		addedByEKS := r.source == *group.GroupId && r.protocol == AllProtocols
		return r.egress && !addedByEKS
	})
}

// egressFixes restores the rule that AWS gives every new group.
func (s *Stack) egressFixes(group ec2types.SecurityGroup) []cloudkit.Fix {
	fixes := cloudkit.FixIf(lacksEgress(group), "restore its egress rule", func(ctx context.Context) error {
		permission := ec2types.IpPermission{IpProtocol: new(AllProtocols), IpRanges: []ec2types.IpRange{{CidrIp: new(anyAddress)}}}
		in := &ec2.AuthorizeSecurityGroupEgressInput{GroupId: group.GroupId, IpPermissions: []ec2types.IpPermission{permission}}
		_, err := s.EC2.AuthorizeSecurityGroupEgress(ctx, in)
		if errors.Is(err, nodegroup.ErrDenied) {
			return fmt.Errorf("print `drover iam-policy` again, or give the group an egress rule of your own: %w", err)
		}
		return awsapi.IgnoreCodes(err, "InvalidPermission.Duplicate")
	})
	return cloudkit.Showing(nil, resource.Grants("egress", allEgress.String()), fixes)
}

// AddServiceGroup watches a security group that a service of AWS has created for the cluster, with rules for the group itself.
// id needs owner to be loaded, and is empty while there is no group. own has the cluster's rules in it, and may use needs.
func (g *SecurityGroups) AddServiceGroup(name string, id func() string, owner cloudkit.Dependency,
	own func() []Rule, needs ...cloudkit.Dependency,
) {
	s := g.network.Stack
	group := Add(s, &cloudkit.Resource[ec2types.SecurityGroup]{
		Description: resource.Description{Kind: "security group", Name: name},
		Wanted:      true, Fixes: s.egressFixes,
		Find: func(ctx context.Context) (none ec2types.SecurityGroup, exists bool, err error) {
			// It has the cluster's Kubernetes tag, so it is listed without waiting for its id.
			if err := (cloudkit.Dependencies{owner, g.tagged}).Load(ctx); err != nil {
				return none, true, err
			}
			found, _ := cloudkit.First(g.tagged.Peek(), func(other ec2types.SecurityGroup) bool { return cloudkit.Deref(other.GroupId) == id() })
			return found, true, nil
		},
	}, Terraform[ec2types.SecurityGroup]{NotExported: true}, owner)
	cloudkit.ReportDrift(group, func(state ec2types.SecurityGroup) []resource.Drift {
		self := Rule{AllProtocols, -1, -1, id()}
		expected := cloudkit.Map(own(), func(r Rule) flatRule { return flatRule{Rule: r} })
		return g.ruleDrift(state, append(expected, flatRule{Rule: self}, flatRule{Rule: self, egress: true}))
	}, append(needs, g.All())...)
}
