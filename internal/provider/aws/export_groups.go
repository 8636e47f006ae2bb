package aws

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// rolled is what a roll changes of a group. With these drover tries a template on a canary, takes it
// back, keeps workers behind the control plane, and drains a machine before the group shrinks.
var rolled = []string{"min_size", "max_size", "desired_capacity", "launch_template", "mixed_instances_policy", "vpc_zone_identifier"}

// unread are settings that drover never makes, and for which an import would plan an update.
var unread = []string{"capacity_reservation_specification", "force_delete", "force_delete_warm_pool", "ignore_failed_scaling_activities", "wait_for_capacity_timeout"}

func (x *export) groupDesign(name string) provider.ExportGroup {
	return append(keep(x.blueprint.Groups, func(g provider.ExportGroup) bool { return g.Name == name }), provider.ExportGroup{})[0]
}

func (x *export) designOf(wanted provider.GroupConfig) design {
	d, err := x.design(x.ctx, wanted)
	x.fail(err)
	return d
}

// inUse declares the template that a group launches from now, which must outlast the apply.
func (x *export) inUse(g group) *tf.Block {
	name := value(g.template().LaunchTemplateName)
	if _, exists := x.templates[name]; !exists {
		return nil
	}
	return x.keepTemplate(name)
}

func declarePool(name string, s settings) func(*export, groupState) {
	return func(x *export, had groupState) {
		x.last = append(x.last, func() {
			wanted := x.groupDesign(name)
			x.out.Comment("The machines of " + name + ".")
			d := x.designOf(wanted.GroupConfig)
			template := x.template(d)
			for _, other := range wanted.OtherTemplates {
				x.template(x.designOf(other))
			}
			x.inUse(had.group)
			// A new group is empty until `drover up` has stored what its machines need.
			b := x.declareGroup(d, template, had, s, either(had.name() == "", 0, d.Min))
			b.Ignore(slices.Concat(rolled, unread)...).Comment("drover changes the first six, to roll and to drain. An import cannot read the rest.")
		})
	}
}

func (l *layout) bastionHandover(wanted provider.GroupConfig, s settings) handover[bastionState] {
	return handover[bastionState]{
		declare: func(x *export, had bastionState) {
			x.last = append(x.last, func() {
				x.out.Comment("The bastion.")
				d, template := x.designOf(wanted), (*tf.Block)(nil)
				if !had.differsFrom(wanted) {
					template = x.inUse(had.group)
				}
				if template == nil {
					template = x.template(d)
				}
				x.declareGroup(d, template, had.groupState, s, either(x.unborn, 0, 1)).Ignore(unread...)
			})
		},
		lag: func(had bastionState) []fix {
			return slices.Concat(when(had.differsFrom(wanted), "its launch template", nil), when(had.desired() == 0 && !l.unborn, "its size", nil), l.settingsFixes(had.groupState, s))
		},
	}
}

func (x *export) declareGroup(d design, template *tf.Block, had groupState, s settings, fewest int) *tf.Block {
	subnets, err := x.subnetsFor(x.ctx, d, had.group)
	x.fail(err)
	balancers := x.knownBalancersOf(s)
	own := s.tags.with(d.groupTags()).with(tags{addedTag: s.added(keep(balancers, func(b string) bool { return !strings.HasPrefix(b, "arn:targetgroup/") }))})
	// Those that were attached by hand go on serving.
	balancers = append(balancers, keep(had.balancers(), func(b string) bool {
		return !slices.Contains(balancers, b) && !had.wasGiven(b) && !strings.Contains(b, "/"+x.short(""))
	})...)
	_, mixed := d.source("")
	return x.writeGroup(d.Name, groupShape{fewest, d.Max, subnets, balancers, template, mixed, own}, had, s)
}

// groupShape is what a group has beside its settings.
type groupShape struct {
	fewest, most       int
	subnets, balancers []string
	template           *tf.Block
	mixed              *scalingtypes.MixedInstancesPolicy
	tags               tags
}

func (x *export) writeGroup(pool string, g groupShape, had groupState, s settings) *tf.Block {
	b := x.resource("aws_autoscaling_group", pool, had.name()).Set("name", tf.String(x.of(pool))).Set("min_size", tf.Int(g.fewest)).Set("max_size", tf.Int(g.most)).
		Set("vpc_zone_identifier", x.links(g.subnets)).Set("target_group_arns", x.links(keep(g.balancers, isTargetGroup))).
		Set("load_balancers", x.links(keep(g.balancers, func(b string) bool { return !isTargetGroup(b) }))).
		Set("health_check_type", tf.String(s.healthCheck())).Set("health_check_grace_period", tf.Int(int(s.Health.Grace.Seconds()))).
		Set("termination_policies", tf.If(!slices.Equal(s.TerminationPolicies, []string{"Default"}), tf.Strings(s.TerminationPolicies))).
		Set("suspended_processes", tf.Strings([]string{"AZRebalance"}))
	if g.mixed == nil {
		b.Block("launch_template").Set("name", g.template.Ref("name")).Set("version", tf.String("1"))
	} else {
		policy, mix := b.Block("mixed_instances_policy"), value(g.mixed.InstancesDistribution)
		policy.Block("instances_distribution").Set("on_demand_allocation_strategy", given(mix.OnDemandAllocationStrategy, tf.String)).
			Set("spot_allocation_strategy", given(mix.SpotAllocationStrategy, tf.String)).Set("on_demand_base_capacity", given(mix.OnDemandBaseCapacity, tf.Int)).
			Set("on_demand_percentage_above_base_capacity", given(mix.OnDemandPercentageAboveBaseCapacity, tf.Int))
		source := policy.Block("launch_template")
		source.Block("launch_template_specification").Set("launch_template_name", g.template.Ref("name")).Set("version", tf.String("1"))
		for _, override := range value(g.mixed.LaunchTemplate).Overrides {
			source.Block("override").Set("instance_type", given(override.InstanceType, tf.String))
		}
	}
	for _, key := range sortedKeys(g.tags) {
		writeGroupTag(b, key, g.tags[key])
	}
	if s.role != nodegroup.Bastion {
		x.resource("aws_autoscaling_lifecycle_hook", pool, idIf(had.hook.LifecycleHookName != nil, "/", had.name(), hookName)).Set("name", tf.String(hookName)).
			Set("autoscaling_group_name", b.Ref("name")).Set("lifecycle_transition", tf.String(hookTransition)).
			Set("heartbeat_timeout", tf.Int(int(s.HookTimeout.Seconds()))).Set("default_result", tf.String("CONTINUE"))
	}
	if s.cpu > 0 {
		x.resource("aws_autoscaling_policy", pool, idIf(had.cpu > 0, "/", had.name(), cpuPolicy)).Set("name", tf.String(cpuPolicy)).Set("autoscaling_group_name", b.Ref("name")).
			Set("policy_type", tf.String("TargetTrackingScaling")).Set("estimated_instance_warmup", tf.Int(cpuWarmup)).
			Block("target_tracking_configuration").Set("target_value", tf.Int(s.cpu)).
			Block("predefined_metric_specification").Set("predefined_metric_type", tf.String(scalingtypes.MetricTypeASGAverageCPUUtilization))
	}
	return b
}

func writeGroupTag(b *tf.Block, key, text string) {
	b.Block("tag").Set("key", tf.String(key)).Set("value", tf.String(text)).Set("propagate_at_launch", tf.Bool(false))
}

// keepLeavingGroups declares those of dropped pools as they are. Terraform would not drain them.
func (x *export) keepLeavingGroups() {
	for _, g := range x.groups.Peek() {
		if g.role() == nodegroup.Worker && x.groupDesign(g.pool()).Name == "" && !g.deleting() && g.checkEmpty() != nil {
			x.fail(fmt.Errorf("pool %s has machines that Terraform would end undrained: put it back in the file, run `drover up`, and then drop it", g.pool()))
		}
	}
	for _, g := range keep(x.groups.Peek(), func(g group) bool { return x.groupDesign(g.pool()).Removed && !g.deleting() }) {
		x.out.Comment("Pool " + g.pool() + " is not in the file. It stays until `drover up` has drained it.")
		if g.managed() {
			x.keepNodegroup(g)
			continue
		}
		had, err := x.readSettings(x.ctx, g, settings{})
		x.fail(err)
		s := settings{role: nodegroup.Worker, cpu: had.cpu, Group: awsconfig.Group{
			TerminationPolicies: g.TerminationPolicies, HookTimeout: cmp.Or(time.Duration(value(had.hook.HeartbeatTimeout))*time.Second, awsconfig.DefaultGroup.HookTimeout),
			Health: awsconfig.Health{Check: either(value(g.HealthCheckType) == "ELB", "balancer", "ec2"), Grace: time.Duration(value(g.HealthCheckGracePeriod)) * time.Second},
		}}
		template, own := x.inUse(g), maps.Clone(g.tags)
		if template == nil {
			template = x.template(x.designOf(x.groupDesign(g.pool()).GroupConfig))
		}
		maps.DeleteFunc(own, func(key, _ string) bool { return key == growingTag || key == grownTag })
		// A target group that goes with this apply must first let go of it.
		balancers := keep(g.balancers(), func(b string) bool { return !x.references[b].IsZero() || !strings.Contains(b, "/"+x.short("")) })
		shape := groupShape{int(value(g.MinSize)), int(value(g.MaxSize)), strings.Split(value(g.VPCZoneIdentifier), ","), balancers, template, g.MixedInstancesPolicy, own}
		x.writeGroup(g.pool(), shape, had, s).Ignore(slices.Concat(rolled, unread)...)
	}
}
