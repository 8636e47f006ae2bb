package importrules

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// importGroup imports an Auto Scaling group, with its launch template or configuration.
func importGroup(s importer.Section) {
	r := s.From
	if s.IsPool() {
		autoscaled := s.SetBounds(r.Get("min_size"), r.Get("max_size"), r.Get("desired_capacity"))
		if autoscaled && !r.IgnoresChanges("desired_capacity") {
			s.WarnOfSizeReset(r.Get("desired_capacity"))
		}
	}
	importNetwork(s, r.Get("vpc_zone_identifier").List(), r.Get("availability_zones").List())
	importTags(s, r.Get("tag"), r.Get("tags"))

	policy := r.Get("mixed_instances_policy")
	if overrides := policy.Get("launch_template.override|overrides"); s.IsPool() {
		importMixedInstances(s, policy, overrides)
	} else if all := overrides.List(); len(all) > 0 {
		s.Set("machine", cmp.Or(all[0].Get("instance_type"), all[0]))
	}
	reference := launchReference(r)
	importLaunchTemplate(s, reference)
	requireMachine(s)
	if reference != nil && r.Get("instance_refresh") == nil && !rollsOnUpdate(r) {
		s.Hazard(reference.At, "a change to its launch settings never rolls: old machines stay until something terminates them")
	} else if version := reference.Get("version"); version.Is("$Latest") {
		s.Hazard(version.At, "with $Latest the group itself does not change, so a change to its template never rolls")
	}

	name := r.Get("name|auto_scaling_group_name")
	if onEKS(s) {
		setReplaces(s, name, r.Address)
		s.Drop("replaces needs the whole name", r.Get("name_prefix"))
	} else {
		s.Drop("drover names its own groups", name, r.Get("name_prefix"))
	}
	s.DropEach(importer.OwnOrdering, r.Value, "lifecycle")
	if !s.IsPool() {
		s.DropEach("drover sets up load balancing, health checks and rolls for these machines", r.Value, "health_check_type", "health_check_grace_period",
			"load_balancers|load_balancer_names", "target_group_arns", "instance_refresh", "update_policy")
		return
	}
	importLoadBalancers(s, r.Value)
	importTerminationPolicies(s, r.Value)
	importLifecycleHooks(s)
	importScalingPolicies(s)
	importInstanceRefresh(s, r.Get("instance_refresh"))
	importRollingUpdate(s, r.Get("update_policy.auto_scaling_rolling_update"))
}

// setReplaces sets the group that the pool replaces. Such a pool needs machines from the start.
func setReplaces(s importer.Section, name *source.Value, group string) {
	s.Require("replaces", name, "the name in AWS of "+group)
	s.Outcome = attachesToEKS + " A pool with `replaces` then takes over that group's pods and shrinks it to zero, so first take the group's sizes out of the source."
	if minimum := cmp.Or(s.Get("autoscale.min"), s.Get("size")); minimum != nil && minimum.Value == "0" {
		*minimum = *importer.Scalar(spec.Placeholder("enough machines for the pods of " + group))
		s.Note(importer.Changed, s.From.At, "%s may have no machines, but a pool needs some to take over its pods; set 0 again after that", group)
	}
}

func launchReference(group *source.Resource) *source.Value {
	return cmp.Or(group.Get("launch_template"), group.Get("mixed_instances_policy.launch_template.launch_template_specification"),
		group.Get("launch_configuration|launch_configuration_name"))
}

func rollsOnUpdate(r *source.Resource) bool {
	return r.Get("update_policy.auto_scaling_rolling_update|auto_scaling_instance_refresh") != nil ||
		r.Get("update_policy.auto_scaling_replacing_update.will_replace").Is("true")
}

func importMixedInstances(s importer.Section, policy, overrides *source.Value) {
	types := policy.Placeholders()
	for _, override := range overrides.List() {
		types = append(types, cmp.Or(override.Get("instance_type"), override))
	}
	importMachineTypes(s, types)
	distribution := policy.Get("instances_distribution")
	// AWS's default is all on demand.
	if percent := distribution.Get("on_demand_percentage_above_base_capacity"); percent != nil && !percent.Is("100") {
		s.Set("spot.onDemandBase", distribution.Get("on_demand_base_capacity"))
		s.Set("spot.onDemandPercent", percent)
	}
}

func importMachineTypes(s importer.Section, types []*source.Value) {
	if len(types) > 0 {
		s.Set("machine", types[0])
		s.SetList("alternatives", types[1:]...)
	}
}

func importLoadBalancers(s importer.Section, r *source.Value) {
	attachLoadBalancers(s, r.Get("target_group_arns"), r.Get("load_balancers|load_balancer_names"))
	for _, attachment := range resourcesOfGroup(s, "aws_autoscaling_attachment") {
		attachment.Get("autoscaling_group_name").MarkUsed()
		attachLoadBalancers(s.Of(attachment), attachment.Get("lb_target_group_arn|alb_target_group_arn"), attachment.Get("elb"))
	}
	switch check := r.Get("health_check_type"); {
	case check.Is("ELB") && s.Get("targetGroups") == nil && s.Get("classicBalancers") == nil:
		s.Drop("the pool is behind no load balancer yet; once it is, set health.check: balancer", check)
	case check.Is("ELB"):
		s.SetText("health.check", "balancer", check)
	case check.Is("EC2"):
		s.SetText("health.check", "ec2", check)
	case check.Unresolved():
		s.Set("health.check", check)
	}
	s.SetWithUnit("health.grace", r.Get("health_check_grace_period"), "s")
}

func attachLoadBalancers(s importer.Section, groups, classic *source.Value) {
	if inNewNetwork(s) {
		s.Drop("a load balancer in the old network cannot reach the new one; aws.ingress creates one for ports 80 and 443", groups, classic)
		return
	}
	s.SetList("targetGroups", groups.List()...)
	s.SetList("classicBalancers", classic.List()...)
}

func importTerminationPolicies(s importer.Section, group *source.Value) {
	for _, policy := range group.Get("termination_policies").List() {
		if policy.Is("OldestLaunchConfiguration") {
			s.Note(importer.Changed, policy.MarkUsed().At, "%s: OldestLaunchConfiguration becomes OldestLaunchTemplate", s.From.Address)
			s.AddUnique("terminationPolicies", importer.Quoted("OldestLaunchTemplate"))
		} else {
			s.SetList("terminationPolicies", policy)
		}
	}
}

// resourcesOfGroup returns the resources of some types that name the section's group.
func resourcesOfGroup(s importer.Section, types ...string) []*source.Resource {
	return slices.DeleteFunc(s.OfType(types...), func(r *source.Resource) bool {
		return !r.Get("autoscaling_group_name").RefersTo(s.From)
	})
}

func importLifecycleHooks(s importer.Section) {
	for _, hook := range s.From.Get("initial_lifecycle_hook|lifecycle_hook_specification_list").List() {
		importLifecycleHook(s, hook)
	}
	for _, r := range resourcesOfGroup(s, "aws_autoscaling_lifecycle_hook", "AWS::AutoScaling::LifecycleHook") {
		if replaced := importLifecycleHook(s.Of(r), r.Value); replaced {
			r.Get("autoscaling_group_name").MarkUsed()
		}
	}
}

// importLifecycleHook reports whether drover's own hook replaces this one.
func importLifecycleHook(s importer.Section, hook *source.Value) bool {
	transition := hook.Get("lifecycle_transition")
	if transition != nil && hook.Get("notification_target_arn") == nil && len(s.OfType("aws_cloudwatch_event_rule", "AWS::Events::Rule")) == 0 {
		s.Hazard(hook.At, "nothing in these files completes this lifecycle hook, so each machine may only wait out its timeout")
	}
	if !strings.HasSuffix(transition.String(), "TERMINATING") {
		return false
	}
	s.SetWithUnit("hookTimeout", hook.Get("heartbeat_timeout"), "s")
	s.Note(importer.Changed, hook.MarkUsed().At, "%s: the pool has drover's own termination hook, which is completed after a drain", s.From.Address)
	return true
}

func importScalingPolicies(s importer.Section) {
	for _, r := range resourcesOfGroup(s, "aws_autoscaling_policy", "AWS::AutoScaling::ScalingPolicy") {
		tracking := r.Get("target_tracking_configuration")
		metric := tracking.Get("predefined_metric_specification.predefined_metric_type")
		if metric.Is("ASGAverageCPUUtilization") && s.Get("autoscale") != nil && tracking.Get("target_value") != nil {
			s.Of(r).SetText("autoscale.cpu", strings.TrimSuffix(tracking.Get("target_value").Text, ".0"), tracking.Get("target_value"))
			metric.MarkUsed()
			r.MarkEachUsed("autoscaling_group_name", "policy_type")
		}
	}
}

func importInstanceRefresh(s importer.Section, refresh *source.Value) {
	preferences := refresh.Get("preferences")
	for _, placeholder := range slices.Concat(refresh.Placeholders(), preferences.Placeholders()) {
		s.Set("roll.unavailable", placeholder)
	}
	minimum, maximum := preferences.Get("min_healthy_percentage"), preferences.Get("max_healthy_percentage")
	switch percent, known := minimum.Int(); {
	case !known:
		s.Set("roll.unavailable", minimum)
	case percent == 100:
		s.SetText("roll.unavailable", "0", minimum)
	default:
		s.SetText("roll.unavailable", strconv.Itoa(100-percent)+"%", minimum)
	}
	switch percent, known := maximum.Int(); {
	case !known:
		s.Set("roll.surge", maximum)
	case percent == 100:
		s.Drop("drover adds capacity before it drains; write roll.surge: 0 to forbid that", maximum)
	default:
		s.SetText("roll.surge", strconv.Itoa(percent-100)+"%", maximum)
	}
	s.SetWithUnit("roll.pause", preferences.Get("instance_warmup"), "s")
	s.DropEach(importer.AlwaysRolls, refresh, "strategy", "triggers")
}

// importRollingUpdate imports CloudFormation's AutoScalingRollingUpdate.
func importRollingUpdate(s importer.Section, update *source.Value) {
	s.Set("roll.surge", update.Get("max_batch_size"))
	key, waits := "roll.pause", update.Get("wait_on_resource_signals")
	if waits.Is("true") {
		key = "roll.joinTimeout"
	}
	s.SetDuration(key, update.Get("pause_time"))
	s.Drop("drover waits for each node to be Ready, and needs no signal", waits)
	s.DropEach("drover adds a batch before it drains one, so the whole pool stays in service", update, "min_instances_in_service")
	if update != nil && (waits == nil || waits.Is("false")) {
		s.Hazard(update.At, "the rolling update waits for no signal, so broken machines cannot stop it")
	}
}
