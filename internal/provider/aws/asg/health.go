package asg

import (
	"context"
	"fmt"
	"slices"
	"strings"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// healthByInstance is the state of each instance in one target group or classic load balancer.
type healthByInstance map[string]nodegroup.LoadBalancerState

// targetHealth is keyed by the items of Group.LoadBalancers.
type targetHealth map[string]healthByInstance

func isTargetGroup(loadBalancer string) bool { return strings.HasPrefix(loadBalancer, "arn:") }

func (f *Fleet) readHealth(ctx context.Context, groups []awsapi.Group) (targetHealth, error) {
	var health cache[healthByInstance]
	all := cloudkit.SortedSet(slices.Concat(cloudkit.Map(groups, awsapi.Group.LoadBalancers)...))
	err := cloudkit.ForEach(all, func(loadBalancer string) error {
		read := f.readClassicHealth
		if isTargetGroup(loadBalancer) {
			read = f.readTargetGroupHealth
		}
		states, err := read(ctx, loadBalancer)
		if err != nil {
			// One that has been deleted does not count.
			return awsapi.IgnoreNotFound(fmt.Errorf("reading the health of %s: %w", loadBalancer, err))
		}
		health.set(loadBalancer, states)
		return nil
	})
	return health.values, err
}

func (f *Fleet) readTargetGroupHealth(ctx context.Context, arn string) (healthByInstance, error) {
	out, err := f.ELB.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &arn})
	states := healthByInstance{}
	for _, target := range cloudkit.Deref(out).TargetHealthDescriptions {
		state := nodegroup.Unhealthy
		switch health := cloudkit.Deref(target.TargetHealth); {
		case health.Reason == elbtypes.TargetHealthReasonEnumNotRegistered:
			state = nodegroup.Deregistered
		case health.Reason == elbtypes.TargetHealthReasonEnumNotInUse:
			state = nodegroup.NoLoadBalancer
		case health.State == elbtypes.TargetHealthStateEnumHealthy, health.Reason == elbtypes.TargetHealthReasonEnumHealthCheckDisabled:
			state = nodegroup.Healthy
		case health.State == elbtypes.TargetHealthStateEnumDraining:
			state = nodegroup.Draining
		}
		states[cloudkit.Deref(cloudkit.Deref(target.Target).Id)] = state
	}
	return states, err
}

func (f *Fleet) readClassicHealth(ctx context.Context, name string) (healthByInstance, error) {
	out, err := f.ClassicELB.DescribeInstanceHealth(ctx, &classic.DescribeInstanceHealthInput{LoadBalancerName: &name})
	states := healthByInstance{}
	for _, instance := range cloudkit.Deref(out).InstanceStates {
		state := nodegroup.Unhealthy
		switch description := cloudkit.Deref(instance.Description); {
		case strings.Contains(description, "deregistration"):
			state = nodegroup.Draining
		case strings.Contains(description, "not currently registered"):
			state = nodegroup.Deregistered
		case cloudkit.Deref(instance.State) == "InService":
			state = nodegroup.Healthy
		}
		states[cloudkit.Deref(instance.InstanceId)] = state
	}
	return states, err
}

// of combines a machine's states in all of its group's load balancers. One that is registered with only
// some of them is unhealthy, so that the change is made again.
func (h targetHealth) of(m nodegroup.Machine, g awsapi.Group) nodegroup.LoadBalancerState {
	count := map[nodegroup.LoadBalancerState]int{}
	for _, loadBalancer := range g.LoadBalancers() {
		if state, listed := h[loadBalancer][m.ID]; listed {
			count[state]++
		} else if h[loadBalancer] != nil {
			count[nodegroup.Deregistered]++
		}
	}
	in, out := count[nodegroup.Healthy]+count[nodegroup.Unhealthy], count[nodegroup.Draining]+count[nodegroup.Deregistered]
	registering := out > 0 && slices.ContainsFunc(g.Instances, func(i scalingtypes.Instance) bool {
		return strings.HasPrefix(string(i.LifecycleState), "Pending") && cloudkit.Deref(i.InstanceId) == m.ID
	})
	switch {
	case in+out == 0:
		return nodegroup.NoLoadBalancer
	case count[nodegroup.Unhealthy] > 0, in > 0 && out > 0, registering:
		return nodegroup.Unhealthy
	case in > 0:
		return nodegroup.Healthy
	case count[nodegroup.Draining] > 0:
		return nodegroup.Draining
	}
	return nodegroup.Deregistered
}

func (f *Fleet) groupOf(ctx context.Context, id string) (awsapi.Group, error) {
	pool, _, err := f.Membership(ctx, id)
	if err != nil {
		return awsapi.Group{}, err
	}
	return f.Group(ctx, pool)
}

// SetBalanced registers a machine with its group's load balancers, or deregisters it.
func (f *Fleet) SetBalanced(ctx context.Context, id string, register bool, ignoredCodes ...string) error {
	g, err := f.groupOf(ctx, id)
	if err != nil {
		return err
	}
	return f.setBalanced(ctx, g, id, register, ignoredCodes...)
}

// setBalancedInRoll is SetBalanced for a machine that must outlive its deregistration.
func (f *Fleet) setBalancedInRoll(ctx context.Context, id string, register bool) error {
	g, err := f.groupOf(ctx, id)
	if err == nil && !register {
		err = f.holdHealthCheck(ctx, g)
	}
	if err != nil {
		return err
	}
	return f.setBalanced(ctx, g, id, register)
}

func (f *Fleet) setBalanced(ctx context.Context, g awsapi.Group, id string, register bool, ignoredCodes ...string) error {
	defer f.Changed()
	if !register {
		ignoredCodes = append(ignoredCodes, "InvalidTarget", "InvalidInstance")
	}
	targets, instances := []elbtypes.TargetDescription{{Id: &id}}, []classictypes.Instance{{InstanceId: &id}}
	return cloudkit.ForEach(g.LoadBalancers(), func(name string) (err error) {
		switch {
		case isTargetGroup(name) && register:
			_, err = f.ELB.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: &name, Targets: targets})
		case isTargetGroup(name):
			_, err = f.ELB.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &name, Targets: targets})
		case register:
			in := &classic.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &name, Instances: instances}
			_, err = f.ClassicELB.RegisterInstancesWithLoadBalancer(ctx, in)
		default:
			in := &classic.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &name, Instances: instances}
			_, err = f.ClassicELB.DeregisterInstancesFromLoadBalancer(ctx, in)
		}
		return awsapi.IgnoreNotFound(awsapi.IgnoreCodes(err, ignoredCodes...))
	})
}
