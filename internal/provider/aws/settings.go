package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

const (
	hookName       = "drover-drain"
	hookTransition = "autoscaling:EC2_INSTANCE_TERMINATING"
	cpuWarmup      = 180
	cpuPolicy      = "drover-cpu"
	autoscaler     = "k8s.io/cluster-autoscaler/"
	// addedTag has a digest of each balancer and policy that drover gave a group. Others are left alone.
	addedTag = tagPrefix + "added"
)

// settings are how a group should behave, apart from what it launches.
type settings struct {
	awsconfig.Group
	role nodegroup.Role
	cpu  int
	tags tags
}

func (l *layout) settingsOf(name string, role nodegroup.Role) settings {
	s := settings{Group: awsconfig.DefaultGroup, role: role}
	pool, inFile := l.file.Pools[name]
	if inFile {
		s.Group, s.cpu = pool.Group, pool.CPU
	}
	if len(s.TerminationPolicies) == 0 {
		s.TerminationPolicies = []string{"Default"}
	}
	s.tags = tags{"Name": l.Name + "-" + name}.with(l.file.Tags).with(pool.Tags).with(l.autoscalerHints(name)).with(l.poolTags(name, role))
	return s
}

// autoscalerHints lead cluster-autoscaler to a group, and with no machine to look at tell it what one would be like.
func (l *layout) autoscalerHints(name string) tags {
	pool := l.file.Pools[name]
	if pool.Autoscale == nil || pool.CPU > 0 {
		return nil
	}
	hints := tags{autoscaler + "enabled": "true", autoscaler + cmp.Or(l.HostedName, l.Name): "owned", autoscaler + "node-template/label/drover/pool": name}
	for key, text := range pool.Labels {
		hints[autoscaler+"node-template/label/"+key] = text
	}
	for _, taint := range pool.Taints {
		hints[autoscaler+"node-template/taint/"+taint.Key] = taint.Value + ":" + taint.Effect
	}
	return hints
}

func (l *layout) groupTagFixes(g group, wanted tags, removable func(string) bool) []fix {
	return tagFixes(wanted, g.tags, removable, func(ctx context.Context, set tags) error {
		return errorOf(l.scaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: set.forGroup(g.name())}))
	}, func(ctx context.Context, keys []string) error {
		gone := tags{}
		for _, key := range keys {
			gone[key] = g.tags[key]
		}
		return errorOf(l.scaling.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: gone.forGroup(g.name())}))
	})
}

func (s settings) healthCheck() string {
	if s.Health.Check == "balancer" {
		return "ELB"
	}
	return "EC2"
}

func (s settings) added(balancers []string) string {
	if s.cpu > 0 {
		balancers = append(slices.Clone(balancers), cpuPolicy)
	}
	return strings.Join(slices.Sorted(slices.Values(each(balancers, func(name string) string { return digest(name, 7) }))), " ")
}

// ownTargetGroups are those of drover's balancers that a group is behind.
func (l *layout) ownTargetGroups(s settings) []*part[targetGroup] {
	return keep(l.targetGroups[s.role], func(p *part[targetGroup]) bool { return p.wanted && (s.role != nodegroup.Worker || s.Ingress) })
}

func (l *layout) balancersOf(ctx context.Context, s settings) ([]string, error) {
	err := inParallel(l.ownTargetGroups(s), func(p *part[targetGroup]) error { return errorOf(p.need(ctx)) })
	return l.knownBalancersOf(s), err
}

func (l *layout) knownBalancersOf(s settings) []string {
	return slices.Concat(each(l.ownTargetGroups(s), (*part[targetGroup]).id), s.TargetGroups, s.ClassicBalancers)
}

// groupState is a group, which is zero if it does not exist, and what takes further calls to read.
type groupState struct {
	group
	hook scalingtypes.LifecycleHook
	cpu  int
}

func (l *layout) readSettings(ctx context.Context, g group, s settings) (state groupState, err error) {
	state.group = g
	err = together(func() error {
		out, err := l.scaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: g.AutoScalingGroupName})
		for _, hook := range value(out).LifecycleHooks {
			if value(hook.LifecycleHookName) == hookName {
				state.hook = hook
			}
		}
		return err
	}, func() error {
		if s.cpu == 0 && !g.wasGiven(cpuPolicy) {
			return nil
		}
		out, err := l.scaling.DescribePolicies(ctx, &autoscaling.DescribePoliciesInput{AutoScalingGroupName: g.AutoScalingGroupName, PolicyNames: []string{cpuPolicy}})
		for _, policy := range value(out).ScalingPolicies {
			state.cpu = int(value(value(policy.TargetTrackingConfiguration).TargetValue))
		}
		return unlessAbsent(err)
	})
	return state, err
}

func (g group) wasGiven(name string) bool { return strings.Contains(g.tags[addedTag], digest(name, 7)) }

// addSettings keeps an existing group as the file says. PutGroup makes the group itself.
func (l *layout) addSettings(name string, role nodegroup.Role, needs ...needed) {
	s := l.settingsOf(name, role)
	add(l, &part[groupState]{
		Description: resource.Description{Kind: "group", Name: name, Purpose: "an Auto Scaling group", Goal: l.goal + resource.Digest(l.file.Pools[name])},
		wanted:      true, handover: handover[groupState]{declare: declarePool(name, s)},
		find: func(ctx context.Context) (groupState, bool, error) {
			groups, err := l.groups.get(ctx)
			for _, g := range groups {
				if g.pool() == name && !g.deleting() {
					state, err := l.readSettings(ctx, g, s)
					return ifStillThere(l, state, err)
				}
			}
			return groupState{}, false, err
		},
		fixes: func(state groupState) []fix { return l.settingsFixes(state, s) },
	}, needs...)
}

func (l *layout) settingsFixes(g groupState, s settings) (fixes []fix) {
	name := g.AutoScalingGroupName
	if name == nil {
		return nil
	}
	need := func(needed bool, reason string, apply func(context.Context) error) {
		fixes = append(fixes, when(needed, reason, apply)...)
	}
	// It would end machines in one zone to even out the others, just as a roll has surged there.
	suspended := slices.ContainsFunc(g.SuspendedProcesses, func(p scalingtypes.SuspendedProcess) bool { return value(p.ProcessName) == "AZRebalance" })
	need(!suspended, "suspend AZRebalance", func(ctx context.Context) error {
		return errorOf(l.scaling.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: name, ScalingProcesses: []string{"AZRebalance"}}))
	})
	timeout := int32(s.HookTimeout.Seconds())
	need(s.role != nodegroup.Bastion && value(g.hook.HeartbeatTimeout) != timeout, "hold machines for a drain, with hookTimeout "+s.HookTimeout.String(), func(ctx context.Context) error {
		return errorOf(l.scaling.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: name, LifecycleHookName: new(hookName), LifecycleTransition: new(hookTransition),
			HeartbeatTimeout: &timeout, DefaultResult: new("CONTINUE"),
		}))
	})
	grace := int32(s.Health.Grace.Seconds())
	differs := value(g.HealthCheckType) != s.healthCheck() || value(g.HealthCheckGracePeriod) != grace || !slices.Equal(g.TerminationPolicies, s.TerminationPolicies)
	need(differs, fmt.Sprintf("health: %s after %s, terminationPolicies: %s", s.Health.Check, s.Health.Grace, strings.Join(s.TerminationPolicies, ", ")), func(ctx context.Context) error {
		return errorOf(l.scaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{
			AutoScalingGroupName: name, HealthCheckType: new(s.healthCheck()), HealthCheckGracePeriod: &grace, TerminationPolicies: s.TerminationPolicies,
		}))
	})
	removable := func(key string) bool {
		return l.wasOurs(key) || key == autoscaler+"enabled" || key == autoscaler+cmp.Or(l.HostedName, l.Name) ||
			strings.HasPrefix(key, autoscaler+"node-template/label/") || strings.HasPrefix(key, autoscaler+"node-template/taint/")
	}
	fixes = append(fixes, l.groupTagFixes(g.group, s.tags, removable)...)

	balancers := l.knownBalancersOf(s)
	attach := keep(balancers, func(b string) bool { return !slices.Contains(g.balancers(), b) })
	detach := keep(g.balancers(), func(b string) bool { return !slices.Contains(balancers, b) && g.wasGiven(b) })
	var reasons []string
	if len(attach)+len(detach) > 0 {
		reasons = append(reasons, fmt.Sprintf("balancers: join %d, leave %d", len(attach), len(detach)))
	}
	if g.cpu != s.cpu {
		reasons = append(reasons, fmt.Sprintf("autoscale.cpu: %d → %d", g.cpu, s.cpu))
	}
	need(len(reasons) > 0, strings.Join(reasons, "; "), func(ctx context.Context) error {
		// What is about to be added is recorded first, and what was removed is forgotten last.
		both := slices.Sorted(slices.Values(strings.Fields(g.tags[addedTag] + " " + s.added(balancers))))
		if err := l.tagGroup(ctx, g.group, tags{addedTag: strings.Join(slices.Compact(both), " ")}); err != nil {
			return err
		}
		if err := together(func() error { return l.moveBalancers(ctx, name, attach, detach) }, func() error { return l.scaleOnCPU(ctx, g, s.cpu) }); err != nil {
			return err
		}
		return l.tagGroup(ctx, g.group, tags{addedTag: s.added(balancers)})
	})
	return fixes
}

func (l *layout) moveBalancers(ctx context.Context, name *string, attach, detach []string) (err error) {
	for _, balancer := range slices.Concat(attach, detach) {
		one := []string{balancer}
		switch joins := slices.Contains(attach, balancer); {
		case err != nil:
		case joins && isTargetGroup(balancer):
			_, err = l.scaling.AttachLoadBalancerTargetGroups(ctx, &autoscaling.AttachLoadBalancerTargetGroupsInput{AutoScalingGroupName: name, TargetGroupARNs: one})
		case joins:
			_, err = l.scaling.AttachLoadBalancers(ctx, &autoscaling.AttachLoadBalancersInput{AutoScalingGroupName: name, LoadBalancerNames: one})
		case isTargetGroup(balancer):
			_, err = l.scaling.DetachLoadBalancerTargetGroups(ctx, &autoscaling.DetachLoadBalancerTargetGroupsInput{AutoScalingGroupName: name, TargetGroupARNs: one})
		default:
			_, err = l.scaling.DetachLoadBalancers(ctx, &autoscaling.DetachLoadBalancersInput{AutoScalingGroupName: name, LoadBalancerNames: one})
		}
		// An attempt whose answer was lost may have detached it.
		if says(err, "not part of the group") {
			err = nil
		}
	}
	return err
}

func (l *layout) scaleOnCPU(ctx context.Context, g groupState, percent int) error {
	switch percent {
	case g.cpu:
		return nil
	case 0:
		return unlessAbsent(errorOf(l.scaling.DeletePolicy(ctx, &autoscaling.DeletePolicyInput{AutoScalingGroupName: g.AutoScalingGroupName, PolicyName: new(cpuPolicy)})))
	}
	return errorOf(l.scaling.PutScalingPolicy(ctx, &autoscaling.PutScalingPolicyInput{
		AutoScalingGroupName: g.AutoScalingGroupName, PolicyName: new(cpuPolicy), PolicyType: new("TargetTrackingScaling"), EstimatedInstanceWarmup: new(int32(cpuWarmup)),
		TargetTrackingConfiguration: &scalingtypes.TargetTrackingConfiguration{
			TargetValue:                   new(float64(percent)),
			PredefinedMetricSpecification: &scalingtypes.PredefinedMetricSpecification{PredefinedMetricType: scalingtypes.MetricTypeASGAverageCPUUtilization},
		},
	}))
}
