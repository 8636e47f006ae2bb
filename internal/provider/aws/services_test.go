package aws_test

import (
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/cluster"
)

// addService makes what a controller would for a Service whose targets are a pool's machines.
func (r *rig) addService(file, pool string) (targetGroup *string, targets []elbtypes.TargetDescription) {
	r.Helper()
	client, cloud := elb.NewFromConfig(r.admin()), r.status(file).Cloud
	var tags []elbtypes.Tag
	for key, value := range r.controllerTags() {
		tags = append(tags, elbtypes.Tag{Key: &key, Value: &value})
	}
	balancer := got(client.CreateLoadBalancer(r.ctx, &elb.CreateLoadBalancerInput{
		Name: new("a1"), Type: elbtypes.LoadBalancerTypeEnumNetwork, Subnets: cloud.PublicSubnets, Tags: tags,
	}))(r).LoadBalancers[0].LoadBalancerArn
	targetGroup = got(client.CreateTargetGroup(r.ctx, &elb.CreateTargetGroupInput{
		Name: new("k8s-web"), VpcId: &cloud.Network, Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(31000)), Tags: tags,
	}))(r).TargetGroups[0].TargetGroupArn
	got(client.CreateListener(r.ctx, &elb.CreateListenerInput{
		LoadBalancerArn: balancer, Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(80)),
		DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: targetGroup}},
	}))(r)
	for _, id := range ids(r.instances(pool)) {
		targets = append(targets, elbtypes.TargetDescription{Id: &id})
	}
	got(client.RegisterTargets(r.ctx, &elb.RegisterTargetsInput{TargetGroupArn: targetGroup, Targets: targets}))(r)
	return targetGroup, targets
}

func TestARollWaitsForTheLoadBalancersOfServicesButNotForEver(t *testing.T) {
	for name, c := range map[string]struct {
		hasController bool
		least, most   time.Duration
	}{
		"the deregistration delay": {true, 6 * time.Minute, 7 * time.Minute},
		"half of drainTimeout":     {false, 10 * time.Minute, 11 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, quickCloud, func(r *rig) {
				const start = "nat: single\ncontrolPlane: {size: 1}\npools: {web: {size: 1, roll: {drainTimeout: 20m, soak: 0s}"
				r.up(start + "}}")
				targetGroup, targets := r.addService(start+"}}", "web")
				began := time.Now()
				if c.hasController {
					time.AfterFunc(time.Minute, func() {
						in := &elb.DeregisterTargetsInput{TargetGroupArn: targetGroup, Targets: targets}
						if _, err := elb.NewFromConfig(r.admin()).DeregisterTargets(r.ctx, in); err != nil {
							t.Error(err)
						}
					})
				}
				r.must(r.tryUp(start+", machine: m6i.large}}", cluster.Options{}))
				terminated := r.callsOf("TerminateInstanceInAutoScalingGroup")[0].Start.Sub(began)
				if terminated < c.least || terminated > c.most {
					t.Errorf("the machine was terminated after %s", terminated)
				}
			})
		})
	}
}
