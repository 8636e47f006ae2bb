package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/nodegroup"
)

// balancerHealth has each member's standing, by target group or classic balancer and then by instance.
type balancerHealth map[string]map[string]nodegroup.LoadBalancerState

// balancers lists the ARNs of a group's target groups, and the names of its classic balancers.
func (g group) balancers() []string { return slices.Concat(g.TargetGroupARNs, g.LoadBalancerNames) }

func isTargetGroup(balancer string) bool { return strings.HasPrefix(balancer, "arn:") }

func (f *fleet) readHealth(ctx context.Context, groups []group) (balancerHealth, error) {
	var balancers []string
	for _, g := range groups {
		balancers = append(balancers, g.balancers()...)
	}
	slices.Sort(balancers)
	var mu sync.Mutex
	health := balancerHealth{}
	err := inParallel(slices.Compact(balancers), func(balancer string) error {
		read := f.readClassicHealth
		if isTargetGroup(balancer) {
			read = f.readTargetHealth
		}
		members, err := read(ctx, balancer)
		if err != nil {
			// One that has been deleted has no say.
			return unlessAbsent(fmt.Errorf("reading the health of %s: %w", balancer, err))
		}
		mu.Lock()
		defer mu.Unlock()
		health[balancer] = members
		return nil
	})
	return health, err
}

func (f *fleet) readTargetHealth(ctx context.Context, arn string) (map[string]nodegroup.LoadBalancerState, error) {
	out, err := f.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &arn})
	members := map[string]nodegroup.LoadBalancerState{}
	for _, described := range value(out).TargetHealthDescriptions {
		standing := nodegroup.Unhealthy
		switch health := value(described.TargetHealth); {
		case health.Reason == elbtypes.TargetHealthReasonEnumNotRegistered:
			standing = nodegroup.Deregistered
		case health.Reason == elbtypes.TargetHealthReasonEnumNotInUse:
			standing = nodegroup.NoLoadBalancer
		case health.State == elbtypes.TargetHealthStateEnumHealthy, health.Reason == elbtypes.TargetHealthReasonEnumHealthCheckDisabled:
			standing = nodegroup.Healthy
		case health.State == elbtypes.TargetHealthStateEnumDraining:
			standing = nodegroup.Draining
		}
		members[value(value(described.Target).Id)] = standing
	}
	return members, err
}

func (f *fleet) readClassicHealth(ctx context.Context, name string) (map[string]nodegroup.LoadBalancerState, error) {
	out, err := f.classic.DescribeInstanceHealth(ctx, &classic.DescribeInstanceHealthInput{LoadBalancerName: &name})
	members := map[string]nodegroup.LoadBalancerState{}
	for _, state := range value(out).InstanceStates {
		standing := nodegroup.Unhealthy
		switch description := value(state.Description); {
		case strings.Contains(description, "deregistration"):
			standing = nodegroup.Draining
		case strings.Contains(description, "not currently registered"):
			standing = nodegroup.Deregistered
		case value(state.State) == "InService":
			standing = nodegroup.Healthy
		}
		members[value(state.InstanceId)] = standing
	}
	return members, err
}

// of is a machine's standing in all its group's balancers. One that is half in or half out is
// unhealthy, so that the change is made again.
func (h balancerHealth) of(m nodegroup.Machine, g group) nodegroup.LoadBalancerState {
	count := map[nodegroup.LoadBalancerState]int{}
	for _, balancer := range g.balancers() {
		if standing, member := h[balancer][m.ID]; member {
			count[standing]++
		} else if h[balancer] != nil {
			count[nodegroup.Deregistered]++
		}
	}
	in, out := count[nodegroup.Healthy]+count[nodegroup.Unhealthy], count[nodegroup.Draining]+count[nodegroup.Deregistered]
	joining := slices.ContainsFunc(g.Instances, func(i scalingtypes.Instance) bool {
		return out > 0 && strings.HasPrefix(string(i.LifecycleState), "Pending") && value(i.InstanceId) == m.ID
	})
	switch {
	case in+out == 0:
		return nodegroup.NoLoadBalancer
	case count[nodegroup.Unhealthy] > 0, in > 0 && out > 0, joining:
		return nodegroup.Unhealthy
	case in > 0:
		return nodegroup.Healthy
	case count[nodegroup.Draining] > 0:
		return nodegroup.Draining
	}
	return nodegroup.Deregistered
}

// SetBalanced registers a machine with its group's balancers, or deregisters it.
func (f *fleet) SetBalanced(ctx context.Context, id string, member bool) error {
	return f.setBalanced(ctx, id, member)
}

func (f *fleet) setBalanced(ctx context.Context, id string, member bool, harmless ...string) error {
	defer f.changed()
	pool, _, err := f.membership(ctx, id)
	if err != nil {
		return err
	}
	g, err := f.group(ctx, pool)
	if err != nil {
		return err
	}
	targets, instances := []elbtypes.TargetDescription{{Id: &id}}, []classictypes.Instance{{InstanceId: &id}}
	return inParallel(g.balancers(), func(balancer string) (err error) {
		switch {
		case isTargetGroup(balancer) && member:
			_, err = f.elb.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: &balancer, Targets: targets})
		case isTargetGroup(balancer):
			_, err = f.elb.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &balancer, Targets: targets})
		case member:
			_, err = f.classic.RegisterInstancesWithLoadBalancer(ctx, &classic.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &balancer, Instances: instances})
		default:
			_, err = f.classic.DeregisterInstancesFromLoadBalancer(ctx, &classic.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &balancer, Instances: instances})
		}
		if !member {
			err = unless(err, "InvalidTarget", "InvalidInstance")
		}
		return unlessAbsent(unless(err, harmless...))
	})
}
