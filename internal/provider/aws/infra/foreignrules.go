package infra

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// ForeignRules are the cluster's rules in a security group that something else has created.
type ForeignRules struct {
	Name, Purpose string
	Wanted        bool
	// GroupID needs Creator to be loaded, and is empty until that has created the group.
	GroupID func() string
	Creator cloudkit.Dependency
	Rules   func() []Rule
}

// AddForeignRules leaves every rule that lacks the cluster's tag. Rules may use the subnets and whatever is in needs.
func (g *SecurityGroups) AddForeignRules(f ForeignRules, needs ...cloudkit.Dependency) cloudkit.Dependency {
	s := g.network.Stack
	group := &cloudkit.Resource[ec2types.SecurityGroup]{
		Description: resource.Description{Name: f.Name}, External: true,
		IDOf: func(ec2types.SecurityGroup) string { return f.GroupID() },
		Find: func(context.Context) (none ec2types.SecurityGroup, exists bool, err error) { return none, true, nil },
	}
	set := ruleSet{s, g.byName, cloudkit.Add(&s.Set, group), func(string) []Rule { return f.Rules() }}
	own := func(rules []ec2types.SecurityGroupRule) []ec2types.SecurityGroupRule {
		return cloudkit.Filter(rules, func(r ec2types.SecurityGroupRule) bool { return s.Owns(awsapi.FromEC2(r.Tags)) })
	}
	return Add(s, &cloudkit.Resource[[]ec2types.SecurityGroupRule]{
		Description: resource.Description{Kind: "rules", Name: f.Name, Purpose: f.Purpose, Access: true},
		Wanted:      f.Wanted, Fixes: set.fixes,
		Find: func(ctx context.Context) ([]ec2types.SecurityGroupRule, bool, error) {
			if err := f.Creator.Load(ctx); err != nil {
				return nil, false, err
			}
			rules, err := s.ingressRules(ctx, f.GroupID())
			stays := f.GroupID() != "" && f.Wanted && !s.Inputs.Destroy
			return rules, stays || len(own(rules)) > 0, err
		},
		Delete: func(ctx context.Context, rules []ec2types.SecurityGroupRule) error { return s.revoke(ctx, own(rules)) },
	}, Terraform[[]ec2types.SecurityGroupRule]{Declare: set.declare}, append(needs, f.Creator, g.network.AllSubnets(), g.All())...)
}
