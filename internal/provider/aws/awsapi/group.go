package awsapi

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Group is an Auto Scaling group. The zero value stands in for one that does not exist.
type Group struct {
	scalingtypes.AutoScalingGroup
	Tags cloudkit.Tags
}

// Name is the group's name in AWS.
func (g Group) Name() string { return cloudkit.Deref(g.AutoScalingGroupName) }

// Pool is the name of its pool, or its own name if drover did not create it.
func (g Group) Pool() string { return cmp.Or(g.Tags[PoolTag], g.Name()) }

// Role is what its machines are for.
func (g Group) Role() nodegroup.Role { return nodegroup.Role(g.Tags[RoleTag]) }

// Unmanaged reports whether it belongs to no drover cluster.
func (g Group) Unmanaged() bool { return g.Tags[ClusterTag] == "" }

// InNodegroup reports whether it belongs to an EKS managed node group.
func (g Group) InNodegroup() bool { return g.Tags[NodegroupTag] != "" }

// Desired is its desired capacity.
func (g Group) Desired() int { return int(cloudkit.Deref(g.DesiredCapacity)) }

// Deleting reports whether it is being deleted.
func (g Group) Deleting() bool { return strings.HasPrefix(cloudkit.Deref(g.Status), "Delet") }

// Suspends reports whether one of its scaling processes is suspended.
func (g Group) Suspends(process string) bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(p scalingtypes.SuspendedProcess) bool {
		return cloudkit.Deref(p.ProcessName) == process
	})
}

// Template is its launch template, whether or not it has a mixed instances policy.
func (g Group) Template() scalingtypes.LaunchTemplateSpecification {
	if g.MixedInstancesPolicy != nil {
		return cloudkit.Deref(cloudkit.Deref(g.MixedInstancesPolicy.LaunchTemplate).LaunchTemplateSpecification)
	}
	return cloudkit.Deref(g.LaunchTemplate)
}

// TemplateName is the name of its launch template.
func (g Group) TemplateName() string { return cloudkit.Deref(g.Template().LaunchTemplateName) }

// LoadBalancers lists the ARNs of its target groups, and the names of its classic load balancers.
func (g Group) LoadBalancers() []string { return slices.Concat(g.TargetGroupARNs, g.LoadBalancerNames) }

// Members are the instances that count towards its desired capacity.
func (g Group) Members() []scalingtypes.Instance {
	return cloudkit.Filter(g.Instances, func(i scalingtypes.Instance) bool {
		return strings.HasPrefix(string(i.LifecycleState), "Pending") || i.LifecycleState == scalingtypes.LifecycleStateInService
	})
}

// CheckEmpty returns an error if it has machines, or is about to launch some.
func (g Group) CheckEmpty() error {
	if g.Desired()+len(g.Members()) > 0 {
		return fmt.Errorf("group %s still has machines", g.Name())
	}
	return nil
}

// GroupsNamed lists the groups that have one of the names, of which there must be at least one.
func (c *Clients) GroupsNamed(ctx context.Context, names ...string) ([]Group, error) {
	return c.groups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names})
}

// GroupsTagged lists the groups that have all of the tags.
func (c *Clients) GroupsTagged(ctx context.Context, tags cloudkit.Tags) ([]Group, error) {
	filters := ToList(tags, func(key, value *string) scalingtypes.Filter {
		return scalingtypes.Filter{Name: new("tag:" + *key), Values: []string{*value}}
	})
	return c.groups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: filters})
}

// OwnGroups lists the cluster's groups.
func (s Scope) OwnGroups(ctx context.Context) ([]Group, error) {
	return s.GroupsTagged(ctx, cloudkit.Tags{ClusterTag: s.ID})
}

func (c *Clients) groups(ctx context.Context, in autoscaling.DescribeAutoScalingGroupsInput) ([]Group, error) {
	in.MaxRecords = new(int32(100))
	groups, err := AllPages(ctx, autoscaling.NewDescribeAutoScalingGroupsPaginator(c.AutoScaling, &in),
		func(page *autoscaling.DescribeAutoScalingGroupsOutput) []Group {
			return cloudkit.Map(page.AutoScalingGroups, func(g scalingtypes.AutoScalingGroup) Group { return Group{g, fromAutoScaling(g.Tags)} })
		})
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name(), b.Name()) })
	return groups, err
}
