package awsapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Paginator is any of the SDK's paginators.
type Paginator[Options, Page any] interface {
	HasMorePages() bool
	NextPage(ctx context.Context, options ...func(*Options)) (Page, error)
}

// AllPages returns the items of every page.
func AllPages[Options, Page, Item any](ctx context.Context, pages Paginator[Options, Page], items func(Page) []Item) ([]Item, error) {
	var all []Item
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}

// Filter builds an EC2 filter.
func Filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

// Owned is the filter for the cluster's resources.
func (n Names) Owned() ec2types.Filter { return Filter("tag:"+ClusterTag, n.ID) }

// VPCs lists those that match the filters.
func (c *Clients) VPCs(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Vpc, error) {
	return AllPages(ctx, ec2.NewDescribeVpcsPaginator(c.EC2, &ec2.DescribeVpcsInput{Filters: filters}),
		func(page *ec2.DescribeVpcsOutput) []ec2types.Vpc { return page.Vpcs })
}

// Subnets lists those that match the filters.
func (c *Clients) Subnets(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Subnet, error) {
	return AllPages(ctx, ec2.NewDescribeSubnetsPaginator(c.EC2, &ec2.DescribeSubnetsInput{Filters: filters}),
		func(page *ec2.DescribeSubnetsOutput) []ec2types.Subnet { return page.Subnets })
}

// RouteTables lists those that match the filters.
func (c *Clients) RouteTables(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.RouteTable, error) {
	return AllPages(ctx, ec2.NewDescribeRouteTablesPaginator(c.EC2, &ec2.DescribeRouteTablesInput{Filters: filters}),
		func(page *ec2.DescribeRouteTablesOutput) []ec2types.RouteTable { return page.RouteTables })
}

// SecurityGroups lists those that match the filters.
func (c *Clients) SecurityGroups(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.SecurityGroup, error) {
	return AllPages(ctx, ec2.NewDescribeSecurityGroupsPaginator(c.EC2, &ec2.DescribeSecurityGroupsInput{Filters: filters}),
		func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
}

// Volumes lists those that match the filters and are not being deleted, in order of their ids.
func (c *Clients) Volumes(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Volume, error) {
	found, err := AllPages(ctx, ec2.NewDescribeVolumesPaginator(c.EC2, &ec2.DescribeVolumesInput{Filters: filters}),
		func(page *ec2.DescribeVolumesOutput) []ec2types.Volume { return page.Volumes })
	slices.SortFunc(found, func(a, b ec2types.Volume) int {
		return strings.Compare(cloudkit.Deref(a.VolumeId), cloudkit.Deref(b.VolumeId))
	})
	return cloudkit.Filter(found, func(v ec2types.Volume) bool { return !strings.HasPrefix(string(v.State), "delet") }), err
}

// LoadBalancers lists the region's, other than classic ones.
func (c *Clients) LoadBalancers(ctx context.Context) ([]elbtypes.LoadBalancer, error) {
	return AllPages(ctx, elb.NewDescribeLoadBalancersPaginator(c.ELB, &elb.DescribeLoadBalancersInput{PageSize: new(int32(400))}),
		func(page *elb.DescribeLoadBalancersOutput) []elbtypes.LoadBalancer { return page.LoadBalancers })
}

// TargetGroups lists the region's.
func (c *Clients) TargetGroups(ctx context.Context) ([]elbtypes.TargetGroup, error) {
	return AllPages(ctx, elb.NewDescribeTargetGroupsPaginator(c.ELB, &elb.DescribeTargetGroupsInput{PageSize: new(int32(400))}),
		func(page *elb.DescribeTargetGroupsOutput) []elbtypes.TargetGroup { return page.TargetGroups })
}

// TemplateVersion reads the launch template version that a group refers to. The result has one item at most.
func (c *Clients) TemplateVersion(ctx context.Context, t scalingtypes.LaunchTemplateSpecification,
) ([]ec2types.LaunchTemplateVersion, error) {
	version := cmp.Or(cloudkit.Deref(t.Version), "$Default")
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: t.LaunchTemplateId, Versions: []string{version}}
	if in.LaunchTemplateId == nil {
		in.LaunchTemplateName = t.LaunchTemplateName
	}
	out, err := c.EC2.DescribeLaunchTemplateVersions(ctx, in)
	return cloudkit.Deref(out).LaunchTemplateVersions, err
}

// ErrNoRole means that an instance profile is empty.
var ErrNoRole = errors.New("has no role")

// ProfileRole returns the role of an instance profile.
func (c *Clients) ProfileRole(ctx context.Context, profile string) (iamtypes.Role, error) {
	out, err := c.IAM.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &profile})
	if err != nil {
		return iamtypes.Role{}, fmt.Errorf("looking up instance profile %s: %w", profile, err)
	}
	if len(out.InstanceProfile.Roles) == 0 {
		return iamtypes.Role{}, fmt.Errorf("instance profile %s %w", profile, ErrNoRole)
	}
	return out.InstanceProfile.Roles[0], nil
}
