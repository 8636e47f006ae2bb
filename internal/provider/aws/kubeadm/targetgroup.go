package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// The health check. Times are in seconds.
const checkInterval, checkTimeout, checkThreshold = 5, 4, 2

// closeConnectionsAttribute is missing until it has been set, and is then false.
const closeConnectionsAttribute = "deregistration_delay.connection_termination.enabled"

// closeUnhealthyAttribute is true unless it has been set.
const closeUnhealthyAttribute = "target_health_state.unhealthy.connection_termination.enabled"

type targetGroupState struct {
	arn              string
	attributes, tags cloudkit.Tags
}

// targetGroup is a target group as it is wanted. Its port cannot change, so a configurable port is part of its name.
type targetGroup struct {
	name            string
	port, checkPort int
	check           elbtypes.ProtocolEnum
	path            string
	// drainSeconds is the deregistration delay, after which closeConnections closes those that remain.
	drainSeconds     int
	closeConnections bool
	// keepUnhealthy leaves a target's connections open while it fails its health check.
	keepUnhealthy bool
	// With preserveClientIP, a target cannot reach itself through the load balancer.
	preserveClientIP bool

	*cloudkit.Resource[targetGroupState]
	parent *loadBalancers
	role   nodegroup.Role
}

func (all *loadBalancers) addTargetGroup(g *targetGroup, role nodegroup.Role, wanted bool) cloudkit.Dependency {
	g.parent, g.role = all, role
	g.Resource = infra.Add(all.Stack, &cloudkit.Resource[targetGroupState]{
		Description: resource.Description{Kind: "target group", Name: g.name, Purpose: fmt.Sprint("port ", g.port, " of the ", role, " machines")},
		Wanted:      wanted, Find: g.find, Create: g.create, Fixes: g.fixes,
		IDOf:   func(state targetGroupState) string { return state.arn },
		Delete: func(ctx context.Context, state targetGroupState) error { return all.DeleteTargetGroup(ctx, state.arn) },
	}, infra.Terraform[targetGroupState]{Declare: g.declare}, all.VPC)
	all.targetGroups = append(all.targetGroups, g)
	return g.Resource
}

func (all *loadBalancers) wantedTargetGroups() map[nodegroup.Role][]asg.TargetGroup {
	byRole := map[nodegroup.Role][]asg.TargetGroup{}
	for _, g := range cloudkit.Filter(all.targetGroups, func(g *targetGroup) bool { return g.Wanted }) {
		byRole[g.role] = append(byRole[g.role], g)
	}
	return byRole
}

// addUnusedTargetGroups deletes those of ports that the file no longer has.
func (all *loadBalancers) addUnusedTargetGroups() cloudkit.Dependency {
	list := func(ctx context.Context) (arns []string, err error) {
		listed, err := all.listedTargetGroups.Get(ctx)
		for _, found := range listed {
			name, owned := strings.CutPrefix(cloudkit.Deref(found.TargetGroupName), all.ShortName(""))
			if owned && !slices.ContainsFunc(all.targetGroups, func(g *targetGroup) bool { return g.name == name }) {
				arns = append(arns, cloudkit.Deref(found.TargetGroupArn))
			}
		}
		return arns, err
	}
	unused := cloudkit.Leftovers("target groups", "unused", list, list, all.DeleteTargetGroup)
	return infra.Add(all.Stack, unused, infra.Terraform[[]string]{Obsolete: true}, all.VPC)
}

func (g *targetGroup) CheckExists(ctx context.Context) error { return cloudkit.Err(g.Require(ctx)) }

func (g *targetGroup) find(ctx context.Context) (targetGroupState, bool, error) {
	listed, err := g.parent.listedTargetGroups.Get(ctx)
	found, exists := cloudkit.First(listed, func(other elbtypes.TargetGroup) bool {
		return cloudkit.Deref(other.TargetGroupName) == g.parent.ShortName(g.name)
	})
	if !exists {
		return targetGroupState{}, false, err
	}
	state := targetGroupState{arn: cloudkit.Deref(found.TargetGroupArn)}
	err = cloudkit.Concurrently(ctx, g.parent.readTags(state.arn, &state.tags), func(ctx context.Context) error {
		out, err := g.parent.ELB.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &state.arn})
		state.attributes = awsapi.FromList(cloudkit.Deref(out).Attributes, func(a elbtypes.TargetGroupAttribute) (key, value *string) {
			return a.Key, a.Value
		})
		return err
	})
	return infra.FoundUnlessDeleted(g.parent.Stack, state, err)
}

func (g *targetGroup) create(ctx context.Context) (targetGroupState, error) {
	state := targetGroupState{tags: g.parent.TagsFor(g.name)}
	in := &elb.CreateTargetGroupInput{
		Name: new(g.parent.ShortName(g.name)), VpcId: new(g.parent.VPCID()), Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(g.port)),
		TargetType: elbtypes.TargetTypeEnumInstance, HealthCheckProtocol: g.check, HealthCheckPath: cloudkit.NilIfZero(g.path),
		HealthCheckIntervalSeconds: new(int32(checkInterval)), HealthCheckTimeoutSeconds: new(int32(checkTimeout)),
		HealthyThresholdCount: new(int32(checkThreshold)), UnhealthyThresholdCount: new(int32(checkThreshold)), Tags: toELB(state.tags),
	}
	if g.checkPort != 0 {
		in.HealthCheckPort = new(fmt.Sprint(g.checkPort))
	}
	// Repeating the call returns the same target group.
	err := awsapi.RetryNotFound(ctx, func() error {
		out, err := g.parent.ELB.CreateTargetGroup(ctx, in)
		if err == nil {
			state.arn = cloudkit.Deref(out.TargetGroups[0].TargetGroupArn)
		}
		return err
	})
	return state, err
}

func (g *targetGroup) fixes(state targetGroupState) []cloudkit.Fix {
	wanted := cloudkit.Tags{
		"deregistration_delay.timeout_seconds": fmt.Sprint(g.drainSeconds),
		"preserve_client_ip.enabled":           fmt.Sprint(g.preserveClientIP),
		closeConnectionsAttribute:              fmt.Sprint(g.closeConnections),
	}
	if g.keepUnhealthy {
		wanted[closeUnhealthyAttribute] = "false"
	}
	changed, _ := wanted.Diff(cloudkit.Tags{closeConnectionsAttribute: "false"}.With(state.attributes), awsapi.KeepAll)
	fixes := cloudkit.FixIf(len(changed) > 0, strings.Join(cloudkit.SortedKeys(changed), ", "), func(ctx context.Context) error {
		in := &elb.ModifyTargetGroupAttributesInput{TargetGroupArn: &state.arn}
		in.Attributes = awsapi.ToList(changed, func(k, v *string) elbtypes.TargetGroupAttribute {
			return elbtypes.TargetGroupAttribute{Key: k, Value: v}
		})
		return cloudkit.Err(g.parent.ELB.ModifyTargetGroupAttributes(ctx, in))
	})
	return append(fixes, g.parent.tagFixes(state.arn, g.name, state.tags)...)
}

func (g *targetGroup) declare(x *infra.Export, state targetGroupState) {
	b := x.Resource("aws_lb_target_group", g.name, state.arn).Set("name", tf.String(g.parent.ShortName(g.name))).
		Set("vpc_id", g.parent.VPCRef(x)).Set("protocol", tf.String(elbtypes.ProtocolEnumTcp)).Set("port", tf.Int(g.port)).
		Set("deregistration_delay", tf.Int(g.drainSeconds)).Set("connection_termination", tf.Bool(g.closeConnections)).
		Set("preserve_client_ip", tf.Bool(g.preserveClientIP)).Set("tags", tf.Map(g.parent.TagsFor(g.name)))
	b.Block("health_check").Set("protocol", tf.String(g.check)).Set("port", tf.Optional(g.checkPort, tf.Int)).
		Set("path", tf.Optional(g.path, tf.String)).Set("interval", tf.Int(checkInterval)).Set("timeout", tf.Int(checkTimeout)).
		Set("healthy_threshold", tf.Int(checkThreshold)).Set("unhealthy_threshold", tf.Int(checkThreshold))
	if g.keepUnhealthy {
		b.Block("target_health_state").Set("enable_unhealthy_connection_termination", tf.Bool(false))
	}
	// Its listener must forward to its replacement before it can be deleted.
	b.Block("lifecycle").Set("create_before_destroy", tf.Bool(true))
	infra.AssumeExists(g.Resource, targetGroupState{arn: asg.DummyTargetGroupPrefix + g.name})
	x.References[g.ID()] = b.Ref("arn")
}
