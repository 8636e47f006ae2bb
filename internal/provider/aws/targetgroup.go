package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
)

// The health check, whose times are in seconds.
const checkEvery, checkTimeout, checksInARow = 5, 4, 2

// cutConnections is false unless it has been set.
const cutConnections = "deregistration_delay.connection_termination.enabled"

type targetGroup struct {
	arn        string
	attributes tags
	tags       tags
}

// targetDesign is a target group as it is wanted. Its port cannot change, so one that can has it in its name.
type targetDesign struct {
	name            string
	wanted          bool
	port, checkPort int
	check           elbtypes.ProtocolEnum
	path            string
	// drain is the seconds that connections get, and cut ends those that are left.
	drain int
	cut   bool
	// keepSource shows targets their clients' addresses. A target then cannot reach itself through the balancer.
	keepSource bool
}

func (d targetDesign) attributes() tags {
	return tags{
		"deregistration_delay.timeout_seconds": fmt.Sprint(d.drain), cutConnections: fmt.Sprint(d.cut),
		"preserve_client_ip.enabled": fmt.Sprint(d.keepSource),
	}
}

func (s *services) listTargetGroups(ctx context.Context) ([]elbtypes.TargetGroup, error) {
	return collect(ctx, elb.NewDescribeTargetGroupsPaginator(s.elb, &elb.DescribeTargetGroupsInput{PageSize: new(int32(400))}),
		func(page *elb.DescribeTargetGroupsOutput) []elbtypes.TargetGroup { return page.TargetGroups })
}

func (l *layout) addTargetGroup(role nodegroup.Role, d targetDesign) *part[targetGroup] {
	p := add(l, &part[targetGroup]{
		Description: resource.Description{Kind: "target group", Name: d.name, Purpose: fmt.Sprint("port ", d.port, " of the ", role, " machines")}, wanted: d.wanted,
		identify: func(g targetGroup) string { return g.arn }, handover: handover[targetGroup]{declare: d.declare},
		find: func(ctx context.Context) (targetGroup, bool, error) {
			all, err := l.allTargets.get(ctx)
			for _, g := range all {
				if value(g.TargetGroupName) == l.short(d.name) {
					state, err := l.readTargetGroup(ctx, value(g.TargetGroupArn))
					return ifStillThere(l, state, err)
				}
			}
			return targetGroup{}, false, err
		},
		create: func(ctx context.Context) (state targetGroup, err error) {
			in := &elb.CreateTargetGroupInput{
				Name: new(l.short(d.name)), VpcId: new(l.vpcID()), Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(d.port)), TargetType: elbtypes.TargetTypeEnumInstance,
				HealthCheckProtocol: d.check, HealthCheckPath: optional(d.path), HealthCheckIntervalSeconds: new(int32(checkEvery)), HealthCheckTimeoutSeconds: new(int32(checkTimeout)),
				HealthyThresholdCount: new(int32(checksInARow)), UnhealthyThresholdCount: new(int32(checksInARow)), Tags: l.tagsFor(d.name).forELB(),
			}
			if d.checkPort != 0 {
				in.HealthCheckPort = new(fmt.Sprint(d.checkPort))
			}
			// Repeating it gives the same group.
			err = settle(ctx, func() error {
				out, err := l.elb.CreateTargetGroup(ctx, in)
				if err == nil {
					state = targetGroup{arn: value(out.TargetGroups[0].TargetGroupArn), tags: l.tagsFor(d.name)}
				}
				return err
			})
			return state, err
		},
		fixes: func(g targetGroup) []fix {
			set, _ := d.attributes().against(tags{cutConnections: "false"}.with(g.attributes), func(string) bool { return false })
			return append(when(len(set) > 0, strings.Join(sortedKeys(set), ", "), func(ctx context.Context) error {
				attributes := tagsAs(set, func(key, value *string) elbtypes.TargetGroupAttribute {
					return elbtypes.TargetGroupAttribute{Key: key, Value: value}
				})
				return errorOf(l.elb.ModifyTargetGroupAttributes(ctx, &elb.ModifyTargetGroupAttributesInput{TargetGroupArn: &g.arn, Attributes: attributes}))
			}), l.elbTagFixes(g.arn, l.tagsFor(d.name), g.tags)...)
		},
		remove: func(ctx context.Context, g targetGroup) error { return l.deleteTargetGroup(ctx, g.arn) },
	}, l.vpc)
	l.targetGroups[role] = append(l.targetGroups[role], p)
	return p
}

func (l *layout) readTargetGroup(ctx context.Context, arn string) (targetGroup, error) {
	g := targetGroup{arn: arn}
	err := together(func() error {
		out, err := l.elb.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
		g.attributes = tagsFrom(value(out).Attributes, func(a elbtypes.TargetGroupAttribute) (_, _ *string) { return a.Key, a.Value })
		return err
	}, func() error {
		found, err := l.elbTags(ctx, []string{arn})
		g.tags = found[arn]
		return err
	})
	return g, err
}

func (s *services) deleteTargetGroup(ctx context.Context, arn string) error {
	return release(ctx, func() error {
		return errorOf(s.elb.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: &arn}))
	})
}

// addUnusedTargetGroups covers those for ports that the file had before.
func (l *layout) addUnusedTargetGroups() needed {
	list := func(ctx context.Context) ([]string, error) {
		all, err := l.allTargets.get(ctx)
		all = keep(all, func(g elbtypes.TargetGroup) bool {
			name, ours := strings.CutPrefix(value(g.TargetGroupName), l.short(""))
			for _, parts := range l.targetGroups {
				ours = ours && !slices.ContainsFunc(parts, func(p *part[targetGroup]) bool { return p.Name == name })
			}
			return ours
		})
		return each(all, func(g elbtypes.TargetGroup) string { return value(g.TargetGroupArn) }), err
	}
	return add(l, leftovers("target groups", "unused", list, list, l.deleteTargetGroup), l.vpc)
}
