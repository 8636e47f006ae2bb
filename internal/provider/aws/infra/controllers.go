package infra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// ControllerResources are what the cluster's Kubernetes controllers have created for its Services.
type ControllerResources struct {
	Classic, LoadBalancers []string
	targetGroups           []string
	securityGroups         []ec2types.SecurityGroup
}

func (c ControllerResources) ids() []string {
	groups := cloudkit.Map(c.securityGroups, func(g ec2types.SecurityGroup) string { return cloudkit.Deref(g.GroupId) })
	return slices.Concat(c.Classic, c.LoadBalancers, c.targetGroups, groups)
}

// ControllerSearch finds ControllerResources for `down`.
type ControllerSearch func(context.Context) (ControllerResources, error)

// FindControllerResources asks AWS and not Kubernetes, so it works while the API is down. It searches the VPCs that inVPC accepts.
func (s *Stack) FindControllerResources(ctx context.Context, inVPC func(id string) bool) (found ControllerResources, err error) {
	filterByTags := func(ids []string, readTags func(context.Context, ...string) (map[string]cloudkit.Tags, error)) ([]string, error) {
		tags, err := readTags(ctx, ids...)
		return cloudkit.Filter(ids, func(id string) bool { return s.CreatedByController(tags[id]) }), err
	}
	loadBalancers := func(ctx context.Context) ([]string, error) {
		all, err := s.LoadBalancers(ctx)
		if err != nil {
			return nil, err
		}
		all = cloudkit.Filter(all, func(b elbtypes.LoadBalancer) bool { return inVPC(cloudkit.Deref(b.VpcId)) })
		return filterByTags(cloudkit.Map(all, func(b elbtypes.LoadBalancer) string { return cloudkit.Deref(b.LoadBalancerArn) }), s.ELBTags)
	}
	targetGroups := func(ctx context.Context) ([]string, error) {
		all, err := s.TargetGroups(ctx)
		if err != nil {
			return nil, err
		}
		all = cloudkit.Filter(all, func(g elbtypes.TargetGroup) bool { return inVPC(cloudkit.Deref(g.VpcId)) })
		return filterByTags(cloudkit.Map(all, func(g elbtypes.TargetGroup) string { return cloudkit.Deref(g.TargetGroupArn) }), s.ELBTags)
	}
	classicELBs := func(ctx context.Context) ([]string, error) {
		type classicELB = classictypes.LoadBalancerDescription
		all, err := awsapi.AllPages(ctx, classic.NewDescribeLoadBalancersPaginator(s.ClassicELB, nil),
			func(page *classic.DescribeLoadBalancersOutput) []classicELB { return page.LoadBalancerDescriptions })
		if err != nil {
			return nil, err
		}
		all = cloudkit.Filter(all, func(b classicELB) bool { return inVPC(cloudkit.Deref(b.VPCId)) })
		return filterByTags(cloudkit.Map(all, func(b classicELB) string { return cloudkit.Deref(b.LoadBalancerName) }), s.ClassicELBTags)
	}
	securityGroups := func(ctx context.Context) ([]ec2types.SecurityGroup, error) {
		all, err := s.SecurityGroups(ctx, awsapi.Filter("tag-key", s.KubernetesTag(), awsapi.LBControllerTag))
		return cloudkit.Filter(all, func(g ec2types.SecurityGroup) bool {
			return inVPC(cloudkit.Deref(g.VpcId)) && s.CreatedByController(awsapi.FromEC2(g.Tags))
		}), err
	}
	// Someone else may delete a load balancer between its listing and the reading of its tags.
	err = awsapi.RetryNotFound(ctx, func() error {
		return cloudkit.Concurrently(ctx, cloudkit.Into(&found.LoadBalancers, loadBalancers), cloudkit.Into(&found.targetGroups, targetGroups),
			cloudkit.Into(&found.Classic, classicELBs), cloudkit.Into(&found.securityGroups, securityGroups))
	})
	return found, err
}

// controllerResources searches again before it deletes, because controllers run until their machines are gone.
func (s *Stack) controllerResources(search ControllerSearch, beforeDelete func(context.Context, ControllerResources) error,
) *cloudkit.Resource[ControllerResources] {
	return WhileMachinesExist(s, &cloudkit.Resource[ControllerResources]{
		Description: resource.Description{Kind: "balancers", Name: "of Services"},
		Find: func(ctx context.Context) (ControllerResources, bool, error) {
			found, err := search(ctx)
			return found, len(found.ids()) > 0, err
		},
		Delete: func(ctx context.Context, _ ControllerResources) error {
			found, err := search(ctx)
			if err == nil && beforeDelete != nil {
				err = beforeDelete(ctx, found)
			}
			if err != nil {
				return err
			}
			return s.deleteControllerResources(ctx, found)
		},
	})
}

// AddControllerResources deletes them before the network. The security groups' rules must need the result.
func (n *Network) AddControllerResources(search ControllerSearch, groups *SecurityGroups) cloudkit.Dependency {
	r := n.controllerResources(search, nil)
	n.Graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
		found, _, err := r.Get(ctx)
		if ids := found.ids(); len(ids) > 0 {
			return []string{"The cluster's controllers created these, which are deleted too: " + strings.Join(ids, ", ")}, nil
		}
		return nil, err
	})
	return Add(n.Stack, r, Terraform[ControllerResources]{Obsolete: true}, n.InternetGateway, n.AllSubnets(), groups.All())
}

// AddExternalControllerResources deletes them from external infrastructure, where they would stop Terraform from
// deleting the network. skip is optional, and postpones that.
func (s *Stack) AddExternalControllerResources(search ControllerSearch, skip func(context.Context) (bool, error)) cloudkit.Dependency {
	r := s.controllerResources(search, s.revokeRulesFor)
	if find := r.Find; skip != nil {
		r.Find = func(ctx context.Context) (ControllerResources, bool, error) {
			if skipped, err := skip(ctx); skipped || err != nil {
				return ControllerResources{}, false, err
			}
			return find(ctx)
		}
	}
	return Add(s, r, Terraform[ControllerResources]{NotExported: true})
}

// revokeRulesFor removes the rules that controllers have added for their own security groups, which were never exported.
func (s *Stack) revokeRulesFor(ctx context.Context, found ControllerResources) error {
	own, err := s.SecurityGroups(ctx, s.Owned())
	for _, group := range own {
		rules, listErr := s.ingressRules(ctx, cloudkit.Deref(group.GroupId))
		revokeErr := s.revoke(ctx, cloudkit.Filter(rules, func(r ec2types.SecurityGroupRule) bool {
			return slices.Contains(found.ids(), cloudkit.Deref(cloudkit.Deref(r.ReferencedGroupInfo).GroupId))
		}))
		err = cmp.Or(err, listErr, revokeErr)
	}
	return err
}

func (s *Stack) deleteControllerResources(ctx context.Context, found ControllerResources) error {
	err := cloudkit.ForEach(found.Classic, func(name string) error {
		in := &classic.DeleteLoadBalancerInput{LoadBalancerName: &name}
		return awsapi.IgnoreNotFound(cloudkit.Err(s.ClassicELB.DeleteLoadBalancer(ctx, in)))
	})
	if err != nil {
		return err
	}
	if err := cloudkit.ForEach(found.LoadBalancers, func(arn string) error { return s.DeleteLoadBalancer(ctx, arn) }); err != nil {
		return err
	}
	if err := cloudkit.ForEach(found.targetGroups, func(arn string) error { return s.DeleteTargetGroup(ctx, arn) }); err != nil {
		return err
	}
	return cloudkit.ForEach(found.securityGroups, func(g ec2types.SecurityGroup) error { return s.deleteSecurityGroup(ctx, g) })
}

// DeleteLoadBalancer deletes one that is not classic.
func (s *Stack) DeleteLoadBalancer(ctx context.Context, arn string) error {
	in := &elb.DeleteLoadBalancerInput{LoadBalancerArn: &arn}
	return awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(s.ELB.DeleteLoadBalancer(ctx, in)) })
}

// DeleteTargetGroup waits until no listener uses it.
func (s *Stack) DeleteTargetGroup(ctx context.Context, arn string) error {
	in := &elb.DeleteTargetGroupInput{TargetGroupArn: &arn}
	return awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(s.ELB.DeleteTargetGroup(ctx, in)) })
}

// NotePersistentVolumes makes `down` list the volumes of PersistentVolumes, which outlive the cluster.
func (s *Stack) NotePersistentVolumes() {
	s.Graph.Note(func(ctx context.Context, _ bool) (notes []string, err error) {
		found, err := s.Volumes(ctx, awsapi.Filter("tag-key", s.KubernetesTag()))
		for _, v := range found {
			if tags := awsapi.FromEC2(v.Tags); tags[awsapi.ClusterTag] == "" {
				claim := cmp.Or(tags["kubernetes.io/created-for/pvc/name"], "no claim named")
				notes = append(notes, fmt.Sprintf("Volume %s (%d GiB, %s) stays, with its data.", cloudkit.Deref(v.VolumeId), cloudkit.Deref(v.Size), claim))
			}
		}
		return notes, err
	})
}
