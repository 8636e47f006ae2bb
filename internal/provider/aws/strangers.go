package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/provider/resource"
)

// madeByController reports whether something with those tags is the work of one of the cluster's controllers.
func (n names) madeByController(t tags) bool {
	return t[clusterTag] == "" && (t[n.kubernetesTag()] == "owned" || t["elbv2.k8s.aws/cluster"] == n.unique() || t["cluster.k8s.amazonaws.com/name"] == n.unique())
}

// strangers are what the cluster's controllers have made.
type strangers struct {
	classic, balancers, targetGroups []string
	firewalls                        []ec2types.SecurityGroup
}

func (s strangers) names() []string {
	return slices.Concat(s.classic, s.balancers, s.targetGroups, each(s.firewalls, func(g ec2types.SecurityGroup) string { return value(g.GroupId) }))
}

// findStrangers asks AWS and not Kubernetes, so it works with the API down.
func (l *layout) findStrangers(ctx context.Context) (found strangers, err error) {
	// On EKS their tags have only the cluster's name, which another may have had or taken.
	within := func(*string) bool { return true }
	if l.HostedName != "" {
		namesake, err := l.describeCluster(ctx, l.HostedName)
		if err := errors.Join(err, l.vpc.look(ctx)); err != nil || namesake.Name != nil && !l.isOurs(namesake) {
			return found, err
		}
		within = func(vpc *string) bool { return value(vpc) == cmp.Or(l.vpc.id(), l.vpcID()) }
	}
	theirs := func(arns []string) ([]string, error) {
		tagged, err := l.elbTags(ctx, arns)
		return keep(arns, func(arn string) bool { return l.madeByController(tagged[arn]) }), err
	}
	// Someone else may delete a balancer between its listing and the reading of its tags.
	err = settle(ctx, func() error {
		return together(func() error {
			all, err := l.listBalancers(ctx)
			if err == nil {
				found.balancers, err = theirs(each(keep(all, func(b elbtypes.LoadBalancer) bool { return within(b.VpcId) }), func(b elbtypes.LoadBalancer) string { return value(b.LoadBalancerArn) }))
			}
			return err
		}, func() error {
			all, err := l.listTargetGroups(ctx)
			if err == nil {
				found.targetGroups, err = theirs(each(keep(all, func(g elbtypes.TargetGroup) bool { return within(g.VpcId) }), func(g elbtypes.TargetGroup) string { return value(g.TargetGroupArn) }))
			}
			return err
		}, func() error {
			all, err := l.securityGroups(ctx, filter("tag-key", l.kubernetesTag(), "elbv2.k8s.aws/cluster"))
			found.firewalls = keep(all, func(g ec2types.SecurityGroup) bool { return within(g.VpcId) && l.madeByController(ec2Tags(g.Tags)) })
			return err
		}, func() (err error) { found.classic, err = l.findClassicStrangers(ctx, within); return err })
	})
	return found, err
}

func (l *layout) findClassicStrangers(ctx context.Context, within func(vpc *string) bool) (names []string, err error) {
	all, err := collect(ctx, classic.NewDescribeLoadBalancersPaginator(l.classic, nil), func(page *classic.DescribeLoadBalancersOutput) []string {
		return each(keep(page.LoadBalancerDescriptions, func(b classictypes.LoadBalancerDescription) bool { return within(b.VPCId) }),
			func(b classictypes.LoadBalancerDescription) string { return value(b.LoadBalancerName) })
	})
	for batch := range slices.Chunk(all, 20) {
		out, err := l.classic.DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: batch})
		if err != nil {
			return nil, err
		}
		for _, described := range out.TagDescriptions {
			if l.madeByController(classicTags(described.Tags)) {
				names = append(names, value(described.LoadBalancerName))
			}
		}
	}
	return names, err
}

func (l *layout) addControllerLeftovers(gateway needed) needed {
	p := orMachines(l, &part[strangers]{
		Description: resource.Description{Kind: "balancers", Name: "of Services"},
		find: func(ctx context.Context) (strangers, bool, error) {
			found, err := l.findStrangers(ctx)
			return found, len(found.names()) > 0, err
		},
		remove: func(ctx context.Context, _ strangers) error {
			found, err := l.findStrangers(ctx)
			if err != nil {
				return err
			}
			return l.removeStrangers(ctx, found)
		},
	})
	l.graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
		found, err := p.found.get(ctx)
		if names := found.state.names(); len(names) > 0 {
			return []string{"The cluster's controllers made these, which go too: " + strings.Join(names, ", ")}, nil
		}
		return nil, err
	})
	needs := several{gateway, l.subnetList()}
	for _, firewall := range l.firewalls {
		needs = append(needs, firewall)
	}
	return add(l, p, needs)
}

func (l *layout) removeStrangers(ctx context.Context, found strangers) error {
	for _, step := range []func() error{
		func() error {
			return inParallel(found.classic, func(name string) error {
				return unlessAbsent(errorOf(l.classic.DeleteLoadBalancer(ctx, &classic.DeleteLoadBalancerInput{LoadBalancerName: &name})))
			})
		},
		func() error {
			return inParallel(found.balancers, func(arn string) error { return l.deleteBalancer(ctx, arn) })
		},
		func() error {
			return inParallel(found.targetGroups, func(arn string) error { return l.deleteTargetGroup(ctx, arn) })
		},
		func() error {
			return inParallel(found.firewalls, func(g ec2types.SecurityGroup) error { return l.deleteFirewall(ctx, g) })
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// releaseOfInterfaces deletes a subnet or a security group. It waits for interfaces that AWS has yet
// to take away, deletes those that the cluster has left, and names any other.
func (l *layout) releaseOfInterfaces(ctx context.Context, using ec2types.Filter, remove func() error) error {
	return release(ctx, func() error {
		blocked := remove()
		if !hasCode(blocked, "DependencyViolation") {
			return blocked
		}
		links, err := collect(ctx, ec2.NewDescribeNetworkInterfacesPaginator(l.ec2, &ec2.DescribeNetworkInterfacesInput{Filters: []ec2types.Filter{using}}),
			func(page *ec2.DescribeNetworkInterfacesOutput) []ec2types.NetworkInterface {
				return page.NetworkInterfaces
			})
		if err != nil {
			return err
		}
		for _, link := range links {
			t, about := ec2Tags(link.TagSet), fmt.Sprintf("network interface %s (%q)", value(link.NetworkInterfaceId), value(link.Description))
			switch {
			case link.Status != ec2types.NetworkInterfaceStatusAvailable || value(link.RequesterManaged):
				blocked = fmt.Errorf("%s is still in use: %w", about, errNotYet)
			case t[clusterTag] != l.ID && !l.madeByController(t):
				return fmt.Errorf("%s is not the cluster's, and stands in the way; remove it, and run this again", about)
			default:
				if _, err := l.ec2.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: link.NetworkInterfaceId}); unlessAbsent(err) != nil {
					return err
				}
			}
		}
		return blocked
	})
}
