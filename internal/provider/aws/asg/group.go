package asg

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

const (
	// HookName names the lifecycle hook that delays a machine's termination until it is drained.
	HookName       = "drover-drain"
	hookTransition = "autoscaling:EC2_INSTANCE_TERMINATING"
	cpuPolicy      = "drover-cpu"
	cpuWarmup      = 180
	// addedTag has a digest of each load balancer and policy that drover gave a group. Others are left alone.
	addedTag = awsapi.TagPrefix + "added"
	// DummyTargetGroupPrefix starts the ARN that an export assumes for a target group that does not exist yet.
	DummyTargetGroupPrefix = "arn:targetgroup/"

	labelTagPrefix = awsapi.AutoscalerTagPrefix + "node-template/label/"
	taintTagPrefix = awsapi.AutoscalerTagPrefix + "node-template/taint/"
)

// GroupSettings are the settings of an Auto Scaling group that change in place.
type GroupSettings struct {
	awsconfig.Group
	pools        *Pools
	pool         string
	role         nodegroup.Role
	cpu          int
	tags         cloudkit.Tags
	targetGroups []TargetGroup
}

// GroupState is a group, which is zero if it does not exist, and the settings that take further calls to read.
type GroupState struct {
	awsapi.Group
	hook scalingtypes.LifecycleHook
	cpu  int
	// otherHooks and defaultVersion are for Drift.
	otherHooks     []string
	defaultVersion string
}

// GroupSettings returns what the file wants for a group.
func (p *Pools) GroupSettings(name string, role nodegroup.Role) GroupSettings {
	s := GroupSettings{Group: awsconfig.DefaultGroup, pools: p, pool: name, role: role}
	pool, inFile := p.File.Pools[name]
	if inFile {
		s.Group, s.cpu = pool.Group, pool.CPU
	}
	if len(s.TerminationPolicies) == 0 {
		s.TerminationPolicies = []string{"Default"}
	}
	if role != nodegroup.Worker || s.Ingress {
		s.targetGroups = p.OwnTargetGroups[role]
	}
	s.tags = cloudkit.Tags{"Name": p.Name + "-" + name}.With(p.File.Tags).With(pool.Tags).With(p.AutoscalerTags(name)).With(p.PoolTags(name, role))
	return s
}

// DiscoveryTags are those by which cluster-autoscaler finds a group.
func (p *Pools) DiscoveryTags() cloudkit.Tags {
	return cloudkit.Tags{awsapi.AutoscalerTagPrefix + "enabled": "true", awsapi.AutoscalerTagPrefix + cmp.Or(p.HostedName, p.Name): "owned"}
}

// AutoscalerTags are a pool's DiscoveryTags, and those that describe its nodes while it has none.
func (p *Pools) AutoscalerTags(name string) cloudkit.Tags {
	pool := p.File.Pools[name]
	if pool.Autoscale == nil || pool.CPU > 0 {
		return nil
	}
	tags := p.DiscoveryTags().With(cloudkit.Tags{labelTagPrefix + "drover/pool": name})
	for key, text := range pool.Labels {
		tags[labelTagPrefix+key] = text
	}
	for _, taint := range pool.Taints {
		tags[taintTagPrefix+taint.Key] = taint.Value + ":" + taint.Effect
	}
	return tags
}

// IsNodeTemplateTag reports whether a tag describes a label or a taint to cluster-autoscaler.
func IsNodeTemplateTag(key string) bool {
	return strings.HasPrefix(key, labelTagPrefix) || strings.HasPrefix(key, taintTagPrefix)
}

// GroupTagFixes is cloudkit.TagFixes for a group.
func (p *Pools) GroupTagFixes(g awsapi.Group, wanted cloudkit.Tags, removable func(string) bool) []cloudkit.Fix {
	return cloudkit.TagFixes(wanted, g.Tags, removable, func(ctx context.Context, set cloudkit.Tags) error {
		return cloudkit.Err(p.AutoScaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: toGroupTags(g.Name(), set)}))
	}, func(ctx context.Context, keys []string) error { return p.Fleet.untagGroup(ctx, g, keys) })
}

// AddGroup keeps the settings of an existing group as the file says. PutGroup creates the group.
func (p *Pools) AddGroup(name string, role nodegroup.Role, needs ...cloudkit.Dependency) {
	s := p.GroupSettings(name, role)
	group := infra.Add(p.Stack, &cloudkit.Resource[GroupState]{
		Description: resource.Description{Kind: "group", Name: name, Purpose: "an Auto Scaling group", Goal: p.Goal + resource.Digest(p.File.Pools[name])},
		Wanted:      true,
		Find: func(ctx context.Context) (GroupState, bool, error) {
			groups, err := p.Groups.Get(ctx)
			g, exists := cloudkit.First(groups, func(g awsapi.Group) bool { return g.Pool() == name && !g.Deleting() })
			if !exists {
				return GroupState{}, false, err
			}
			state, err := s.Read(ctx, g)
			return infra.FoundUnlessDeleted(p.Stack, state, err)
		},
		Fixes: s.Fixes,
	}, infra.Terraform[GroupState]{Declare: s.declarePool}, needs...)
	cloudkit.ReportDrift(group, s.Drift)
}

func (s GroupSettings) healthCheck() string {
	if s.Health.Check == "balancer" {
		return "ELB"
	}
	return "EC2"
}

// loadBalancers needs the target groups to be loaded.
func (s GroupSettings) loadBalancers() []string {
	return slices.Concat(cloudkit.Map(s.targetGroups, TargetGroup.ID), s.TargetGroups, s.ClassicBalancers)
}

// added returns the value of addedTag.
func (s GroupSettings) added(loadBalancers []string) string {
	digests := cloudkit.Map(loadBalancers, func(name string) string { return cloudkit.Hash(name, 7) })
	if s.cpu > 0 {
		digests = append(digests, cloudkit.Hash(cpuPolicy, 7))
	}
	slices.Sort(digests)
	return strings.Join(digests, " ")
}

func addedByDrover(g awsapi.Group, name string) bool {
	return strings.Contains(g.Tags[addedTag], cloudkit.Hash(name, 7))
}

// Read returns an existing group's state.
func (s GroupSettings) Read(ctx context.Context, g awsapi.Group) (GroupState, error) {
	client, state := s.pools.AutoScaling, GroupState{Group: g}
	err := cloudkit.Concurrently(ctx, func(ctx context.Context) error {
		out, err := client.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: g.AutoScalingGroupName})
		state.hook, _ = cloudkit.First(cloudkit.Deref(out).LifecycleHooks, func(h scalingtypes.LifecycleHook) bool {
			return cloudkit.Deref(h.LifecycleHookName) == HookName
		})
		names := cloudkit.Map(cloudkit.Deref(out).LifecycleHooks, func(h scalingtypes.LifecycleHook) string {
			return cloudkit.Deref(h.LifecycleHookName)
		})
		state.otherHooks = cloudkit.Without(names, []string{HookName})
		return err
	}, func(ctx context.Context) (err error) {
		state.defaultVersion, err = s.readDefaultVersion(ctx, g)
		return err
	}, func(ctx context.Context) error {
		if s.cpu == 0 && !addedByDrover(g, cpuPolicy) {
			return nil
		}
		in := &autoscaling.DescribePoliciesInput{AutoScalingGroupName: g.AutoScalingGroupName, PolicyNames: []string{cpuPolicy}}
		out, err := client.DescribePolicies(ctx, in)
		for _, policy := range cloudkit.Deref(out).ScalingPolicies {
			state.cpu = int(cloudkit.Deref(cloudkit.Deref(policy.TargetTrackingConfiguration).TargetValue))
		}
		return awsapi.IgnoreNotFound(err)
	})
	return state, err
}

// Fixes returns none for a group that does not exist.
func (s GroupSettings) Fixes(g GroupState) []cloudkit.Fix {
	client, name := s.pools.AutoScaling, g.AutoScalingGroupName
	if name == nil {
		return nil
	}
	timeout, grace := int32(s.HookTimeout.Seconds()), int32(s.Health.Grace.Seconds())
	hookDiffers := s.role != nodegroup.Bastion && cloudkit.Deref(g.hook.HeartbeatTimeout) != timeout
	healthDiffers := healthCheckOf(g.Group) != s.healthCheck() || cloudkit.Deref(g.HealthCheckGracePeriod) != grace
	health := fmt.Sprintf("health: %s after %s, terminationPolicies: %s", s.Health.Check, s.Health.Grace, strings.Join(s.TerminationPolicies, ", "))
	removable := func(key string) bool {
		return s.pools.IsFileTag(key) || s.pools.DiscoveryTags()[key] != "" || IsNodeTemplateTag(key)
	}
	return slices.Concat(
		// It would terminate machines to even out the zones just after a roll has surged in one.
		cloudkit.FixIf(!g.Suspends("AZRebalance"), "suspend AZRebalance", func(ctx context.Context) error {
			in := &autoscaling.SuspendProcessesInput{AutoScalingGroupName: name, ScalingProcesses: []string{"AZRebalance"}}
			return cloudkit.Err(client.SuspendProcesses(ctx, in))
		}),
		cloudkit.FixIf(hookDiffers, "delay termination for a drain, with hookTimeout "+s.HookTimeout.String(), func(ctx context.Context) error {
			return cloudkit.Err(client.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
				AutoScalingGroupName: name, LifecycleHookName: new(HookName), LifecycleTransition: new(hookTransition),
				HeartbeatTimeout: &timeout, DefaultResult: new("CONTINUE"),
			}))
		}),
		cloudkit.FixIf(healthDiffers || !slices.Equal(g.TerminationPolicies, s.TerminationPolicies), health, func(ctx context.Context) error {
			check, err := s.healthCheckToSet(ctx, s.pool)
			if err != nil {
				return err
			}
			return cloudkit.Err(client.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{
				AutoScalingGroupName: name, HealthCheckType: &check,
				HealthCheckGracePeriod: &grace, TerminationPolicies: s.TerminationPolicies,
			}))
		}),
		s.pools.GroupTagFixes(g.Group, s.tags, removable), s.addedFixes(g), s.defaultVersionFixes(g))
}

// addedFixes covers the load balancers and the scaling policy, which addedTag records.
func (s GroupSettings) addedFixes(g GroupState) []cloudkit.Fix {
	wanted := s.loadBalancers()
	attach := cloudkit.Without(wanted, g.LoadBalancers())
	detach := cloudkit.Filter(cloudkit.Without(g.LoadBalancers(), wanted), func(name string) bool { return addedByDrover(g.Group, name) })
	var reasons []string
	if len(attach)+len(detach) > 0 {
		reasons = append(reasons, fmt.Sprintf("load balancers: attach %d, detach %d", len(attach), len(detach)))
	}
	if g.cpu != s.cpu {
		reasons = append(reasons, fmt.Sprintf("autoscale.cpu: %d → %d", g.cpu, s.cpu))
	}
	return cloudkit.FixIf(len(reasons) > 0, strings.Join(reasons, "; "), func(ctx context.Context) error {
		// Additions are recorded before they are made, and removals after.
		both := cloudkit.SortedSet(strings.Fields(g.Tags[addedTag] + " " + s.added(wanted)))
		if err := s.pools.Fleet.TagGroup(ctx, g.Group, cloudkit.Tags{addedTag: strings.Join(both, " ")}); err != nil {
			return err
		}
		err := cloudkit.Concurrently(ctx, func(ctx context.Context) error {
			return s.changeLoadBalancers(ctx, g.AutoScalingGroupName, attach, detach)
		}, func(ctx context.Context) error { return s.putCPUPolicy(ctx, g) })
		if err != nil {
			return err
		}
		return s.pools.Fleet.TagGroup(ctx, g.Group, cloudkit.Tags{addedTag: s.added(wanted)})
	})
}

func (s GroupSettings) changeLoadBalancers(ctx context.Context, group *string, attach, detach []string) (err error) {
	client := s.pools.AutoScaling
	for _, name := range slices.Concat(attach, detach) {
		one := []string{name}
		switch attaching := slices.Contains(attach, name); {
		case attaching && isTargetGroup(name):
			in := &autoscaling.AttachLoadBalancerTargetGroupsInput{AutoScalingGroupName: group, TargetGroupARNs: one}
			_, err = client.AttachLoadBalancerTargetGroups(ctx, in)
		case attaching:
			_, err = client.AttachLoadBalancers(ctx, &autoscaling.AttachLoadBalancersInput{AutoScalingGroupName: group, LoadBalancerNames: one})
		case isTargetGroup(name):
			in := &autoscaling.DetachLoadBalancerTargetGroupsInput{AutoScalingGroupName: group, TargetGroupARNs: one}
			_, err = client.DetachLoadBalancerTargetGroups(ctx, in)
		default:
			_, err = client.DetachLoadBalancers(ctx, &autoscaling.DetachLoadBalancersInput{AutoScalingGroupName: group, LoadBalancerNames: one})
		}
		// An attempt whose response was lost may have detached it.
		if err != nil && !awsapi.HasMessage(err, "not part of the group") {
			return err
		}
	}
	return nil
}

func (s GroupSettings) putCPUPolicy(ctx context.Context, g GroupState) error {
	switch s.cpu {
	case g.cpu:
		return nil
	case 0:
		in := &autoscaling.DeletePolicyInput{AutoScalingGroupName: g.AutoScalingGroupName, PolicyName: new(cpuPolicy)}
		return awsapi.IgnoreNotFound(cloudkit.Err(s.pools.AutoScaling.DeletePolicy(ctx, in)))
	}
	metric := &scalingtypes.PredefinedMetricSpecification{PredefinedMetricType: scalingtypes.MetricTypeASGAverageCPUUtilization}
	return cloudkit.Err(s.pools.AutoScaling.PutScalingPolicy(ctx, &autoscaling.PutScalingPolicyInput{
		AutoScalingGroupName: g.AutoScalingGroupName, PolicyName: new(cpuPolicy), PolicyType: new("TargetTrackingScaling"),
		EstimatedInstanceWarmup: new(int32(cpuWarmup)),
		TargetTrackingConfiguration: &scalingtypes.TargetTrackingConfiguration{
			TargetValue: new(float64(s.cpu)), PredefinedMetricSpecification: metric,
		},
	}))
}

// rolledAttributes are those that drover changes in an exported group: to try a template on a canary, to roll
// it back, to upgrade workers after the control plane, and to drain a machine before the group shrinks.
var rolledAttributes = []string{"min_size", "max_size", "desired_capacity", "launch_template", "mixed_instances_policy", "vpc_zone_identifier"}

// UnreadAttributes are those that drover never sets, and for which an import would plan an update.
var UnreadAttributes = []string{"capacity_reservation_specification", "force_delete", "force_delete_warm_pool", "ignore_failed_scaling_activities", "wait_for_capacity_timeout"}

// ExportedGroup finds one of an export's groups.
func ExportedGroup(x *infra.Export, name string) (provider.ExportGroup, bool) {
	return cloudkit.First(x.Groups, func(g provider.ExportGroup) bool { return g.Name == name })
}

// ExportedSpec is LaunchSpec for an export, which collects any error.
func (p *Pools) ExportedSpec(x *infra.Export, group provider.GroupConfig) LaunchSpec {
	l, err := p.LaunchSpec(x.Ctx, group)
	x.Fail(err)
	return l
}

func (s GroupSettings) declarePool(x *infra.Export, current GroupState) {
	p := s.pools
	wanted, _ := ExportedGroup(x, s.pool)
	x.File.Comment("The machines of " + s.pool + ".")
	l := p.ExportedSpec(x, wanted.GroupConfig)
	template := p.DeclareTemplateFor(x, l)
	for _, other := range wanted.OtherTemplates {
		p.DeclareTemplateFor(x, p.ExportedSpec(x, other))
	}
	// The template that it launches from now must outlast the apply.
	p.KeepTemplate(x, current.TemplateName())
	minSize := l.Min
	if current.Name() == "" {
		// A new group stays empty until `drover up` has stored what its machines need.
		minSize = 0
	}
	s.Declare(x, l, template, current, minSize).Ignore(slices.Concat(rolledAttributes, UnreadAttributes)...).
		Comment("drover changes the first six, to roll and to drain. An import cannot read the rest.")
}

// Declare declares a group with its lifecycle hook and its scaling policy.
func (s GroupSettings) Declare(x *infra.Export, l LaunchSpec, template *tf.Block, current GroupState, minSize int) *tf.Block {
	subnets, err := s.pools.SubnetsFor(x.Ctx, l, current.Group)
	x.Fail(err)
	wanted := s.loadBalancers()
	existing := cloudkit.Filter(wanted, func(name string) bool { return !strings.HasPrefix(name, DummyTargetGroupPrefix) })
	s.tags = s.tags.With(l.GroupTags()).With(cloudkit.Tags{addedTag: s.added(existing)})
	byHand := cloudkit.Filter(cloudkit.Without(current.LoadBalancers(), wanted), func(name string) bool {
		return !addedByDrover(current.Group, name) && !s.pools.isOwnTargetGroup(name)
	})
	_, mixed := l.launchSource("")
	return s.write(x, exportedGroup{minSize, l.Max, subnets, append(wanted, byHand...), template, mixed}, current)
}

func (p *Pools) isOwnTargetGroup(arn string) bool { return strings.Contains(arn, "/"+p.ShortName("")) }

// exportedGroup is what a declared group has beside its settings.
type exportedGroup struct {
	minSize, maxSize       int
	subnets, loadBalancers []string
	template               *tf.Block
	mixed                  *scalingtypes.MixedInstancesPolicy
}

func (s GroupSettings) write(x *infra.Export, g exportedGroup, current GroupState) *tf.Block {
	targetGroups := cloudkit.Filter(g.loadBalancers, isTargetGroup)
	b := x.Resource("aws_autoscaling_group", s.pool, current.Name()).Set("name", tf.String(s.pools.LongName(s.pool))).
		Set("min_size", tf.Int(g.minSize)).Set("max_size", tf.Int(g.maxSize)).Set("vpc_zone_identifier", x.Refs(g.subnets)).
		Set("target_group_arns", x.Refs(targetGroups)).Set("load_balancers", x.Refs(cloudkit.Without(g.loadBalancers, targetGroups))).
		Set("health_check_type", tf.String(s.healthCheck())).Set("health_check_grace_period", tf.Int(int(s.Health.Grace.Seconds()))).
		Set("termination_policies", tf.If(!slices.Equal(s.TerminationPolicies, []string{"Default"}), tf.Strings(s.TerminationPolicies))).
		Set("suspended_processes", tf.Strings([]string{"AZRebalance"}))
	if g.mixed == nil {
		b.Block("launch_template").Set("name", g.template.Ref("name")).Set("version", tf.String("1"))
	} else {
		policy, mix := b.Block("mixed_instances_policy"), cloudkit.Deref(g.mixed.InstancesDistribution)
		policy.Block("instances_distribution").Set("on_demand_allocation_strategy", infra.IfSet(mix.OnDemandAllocationStrategy, tf.String)).
			Set("spot_allocation_strategy", infra.IfSet(mix.SpotAllocationStrategy, tf.String)).
			Set("on_demand_base_capacity", infra.IfSet(mix.OnDemandBaseCapacity, tf.Int)).
			Set("on_demand_percentage_above_base_capacity", infra.IfSet(mix.OnDemandPercentageAboveBaseCapacity, tf.Int))
		source := policy.Block("launch_template")
		source.Block("launch_template_specification").Set("launch_template_name", g.template.Ref("name")).Set("version", tf.String("1"))
		for _, override := range cloudkit.Deref(g.mixed.LaunchTemplate).Overrides {
			source.Block("override").Set("instance_type", infra.IfSet(override.InstanceType, tf.String))
		}
	}
	for _, key := range cloudkit.SortedKeys(s.tags) {
		WriteGroupTag(b, key, s.tags[key])
	}
	if s.role != nodegroup.Bastion {
		x.Resource("aws_autoscaling_lifecycle_hook", s.pool, infra.ImportID(current.hook.LifecycleHookName != nil, current.Name()+"/"+HookName)).
			Set("name", tf.String(HookName)).Set("autoscaling_group_name", b.Ref("name")).Set("lifecycle_transition", tf.String(hookTransition)).
			Set("heartbeat_timeout", tf.Int(int(s.HookTimeout.Seconds()))).Set("default_result", tf.String("CONTINUE"))
	}
	if s.cpu > 0 {
		x.Resource("aws_autoscaling_policy", s.pool, infra.ImportID(current.cpu > 0, current.Name()+"/"+cpuPolicy)).
			Set("name", tf.String(cpuPolicy)).Set("autoscaling_group_name", b.Ref("name")).
			Set("policy_type", tf.String("TargetTrackingScaling")).Set("estimated_instance_warmup", tf.Int(cpuWarmup)).
			Block("target_tracking_configuration").Set("target_value", tf.Int(s.cpu)).
			Block("predefined_metric_specification").Set("predefined_metric_type", tf.String(scalingtypes.MetricTypeASGAverageCPUUtilization))
	}
	return b
}

// WriteGroupTag adds a group's tag block.
func WriteGroupTag(b *tf.Block, key, text string) {
	b.Block("tag").Set("key", tf.String(key)).Set("value", tf.String(text)).Set("propagate_at_launch", tf.Bool(false))
}

// GroupExporter exports groups that exist.
type GroupExporter interface {
	// KeepGroup declares the group of a dropped pool as it is, because Terraform would not drain it.
	KeepGroup(x *infra.Export, g awsapi.Group)
	// DiffGroup lists what PutGroup would change, if the infrastructure were not external.
	DiffGroup(x *infra.Export, g awsapi.Group, wanted provider.ExportGroup) []resource.Change
}

// AddExistingGroupsExport comes last in an export, because groups refer to everything else.
func (p *Pools) AddExistingGroupsExport(exporter GroupExporter) {
	groups := func() []awsapi.Group {
		return cloudkit.Filter(p.Groups.Peek(), func(g awsapi.Group) bool { return !g.Deleting() && g.Role() != nodegroup.Bastion })
	}
	p.AddExportStep(infra.ExportStep{
		Declare: func(x *infra.Export) {
			for _, g := range groups() {
				switch wanted, known := ExportedGroup(x, g.Pool()); {
				case wanted.Removed:
					x.File.Comment("Pool " + g.Pool() + " is not in the file. It stays until `drover up` has drained it.")
					exporter.KeepGroup(x, g)
				case !known && g.Role() == nodegroup.Worker && g.CheckEmpty() != nil:
					x.Fail(fmt.Errorf("pool %s has machines that Terraform would terminate undrained: put it back in the file, run `drover up`, and then drop it", g.Pool()))
				}
			}
		},
		Diff: func(x *infra.Export) (changes []resource.Change) {
			for _, g := range groups() {
				wanted, known := ExportedGroup(x, g.Pool())
				if _, inFile := p.File.Pools[g.Pool()]; !known && !inFile {
					changes = append(changes, resource.Change{Action: resource.Delete, Kind: "group", Name: g.Pool()})
				} else if known && !wanted.Removed {
					changes = append(changes, exporter.DiffGroup(x, g, wanted)...)
				}
			}
			return changes
		},
	})
}

// KeepGroup implements GroupExporter.
func (p *Pools) KeepGroup(x *infra.Export, g awsapi.Group) {
	s := GroupSettings{pools: p, pool: g.Pool(), role: nodegroup.Worker, tags: maps.Clone(g.Tags)}
	current, err := s.Read(x.Ctx, g)
	x.Fail(err)
	s.cpu = current.cpu
	s.TerminationPolicies = g.TerminationPolicies
	s.HookTimeout = cmp.Or(time.Duration(cloudkit.Deref(current.hook.HeartbeatTimeout))*time.Second, awsconfig.DefaultGroup.HookTimeout)
	s.Health.Grace = time.Duration(cloudkit.Deref(g.HealthCheckGracePeriod)) * time.Second
	if healthCheckOf(g) == "ELB" {
		s.Health.Check = "balancer"
	}
	delete(s.tags, awsapi.PendingLaunchesTag)
	delete(s.tags, awsapi.DoneLaunchesTag)
	delete(s.tags, healthCheckTag)
	template := p.KeepTemplate(x, g.TemplateName())
	if template == nil {
		wanted, _ := ExportedGroup(x, g.Pool())
		template = p.DeclareTemplateFor(x, p.ExportedSpec(x, wanted.GroupConfig))
	}
	// A target group that this apply deletes must be detached first.
	loadBalancers := cloudkit.Filter(g.LoadBalancers(), func(name string) bool {
		return !x.References[name].IsZero() || !p.isOwnTargetGroup(name)
	})
	subnets := strings.Split(cloudkit.Deref(g.VPCZoneIdentifier), ",")
	kept := exportedGroup{
		int(cloudkit.Deref(g.MinSize)), int(cloudkit.Deref(g.MaxSize)), subnets, loadBalancers, template, g.MixedInstancesPolicy,
	}
	s.write(x, kept, current).Ignore(slices.Concat(rolledAttributes, UnreadAttributes)...)
}

// DiffGroup implements GroupExporter.
func (p *Pools) DiffGroup(x *infra.Export, g awsapi.Group, wanted provider.ExportGroup) []resource.Change {
	changes := DiffGroupTags(g, p.ExportedSpec(x, wanted.GroupConfig).GroupTags())
	for _, needed := range append([]provider.GroupConfig{wanted.GroupConfig}, wanted.OtherTemplates...) {
		if _, exists := p.existingTemplate(p.ExportedSpec(x, needed).exportedName(p.Names)); !exists {
			changes = append(changes, resource.Change{Action: resource.Create, Kind: "launch template", Name: g.Pool(), Reason: "revision " + needed.Revision})
		}
	}
	return changes
}

// DiffGroupTags returns an update if a group lacks some of the wanted tags, which include BoundsTag.
func DiffGroupTags(g awsapi.Group, wanted cloudkit.Tags) []resource.Change {
	return cloudkit.Map(cloudkit.TagFixes(wanted, g.Tags, awsapi.KeepAll, nil, nil), func(fix cloudkit.Fix) resource.Change {
		if g.Tags[BoundsTag] != wanted[BoundsTag] {
			fix.Reason = fmt.Sprintf("bounds: %s → %s", g.Tags[BoundsTag], wanted[BoundsTag])
		}
		return resource.Change{Action: resource.Update, Kind: "group", Name: g.Pool(), Reason: fix.Reason}
	})
}
