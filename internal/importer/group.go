package importer

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// group imports an Auto Scaling group, with its launch template or configuration.
func (s Section) group() {
	r := s.From
	if s.IsPool() && s.Bounds(r.Get("min_size"), r.Get("max_size"), r.Get("desired_capacity")) && !IgnoresChanges(r, "desired_capacity") {
		s.WarnOfFixedSize(r.Get("desired_capacity"))
	}
	s.network(r.Get("vpc_zone_identifier").List(), r.Get("availability_zones").List())
	s.tags(r.Get("tag"), r.Get("tags"))

	policy := r.Get("mixed_instances_policy")
	if overrides := policy.Get("launch_template.override|overrides"); s.IsPool() {
		s.mixedInstances(policy, overrides)
	} else if all := overrides.List(); len(all) > 0 {
		s.Set("machine", cmp.Or(all[0].Get("instance_type"), all[0]))
	}
	reference := launchReference(r)
	s.launchTemplate(reference)
	s.requireMachine()
	if reference != nil && r.Get("instance_refresh") == nil && !rollsOnUpdate(r) {
		s.Hazard(reference.At, "a change to what it launches never rolls: old machines stay until something ends them")
	} else if version := reference.Get("version"); version.Is("$Latest") {
		s.Hazard(version.At, "with $Latest the group itself does not change, so a change to its template never rolls")
	}

	name := r.Get("name|auto_scaling_group_name")
	if s.Target == spec.TargetEKS {
		s.replaces(name, r.Address)
		s.Drop("replaces needs the whole name", r.Get("name_prefix"))
	} else {
		s.Drop("drover names its own groups", name, r.Get("name_prefix"))
	}
	s.DropEach("drover orders its own changes", r.Value, "lifecycle")
	if !s.IsPool() {
		s.DropEach("drover balances, checks and rolls these machines itself", r.Value, "health_check_type", "health_check_grace_period",
			"load_balancers|load_balancer_names", "target_group_arns", "instance_refresh", "update_policy")
		return
	}
	s.loadBalancers(r.Value)
	s.terminationPolicies(r.Value)
	s.lifecycleHooks()
	s.scalingPolicies()
	s.instanceRefresh(r.Get("instance_refresh"))
	s.rollingUpdate(r.Get("update_policy.auto_scaling_rolling_update"))
}

// replaces has the pool take over from a group, for which it needs machines from the start.
func (s Section) replaces(name *source.Value, group string) {
	s.Require("replaces", name, "the name in AWS of "+group)
	if least := cmp.Or(s.Get("autoscale.min"), s.Get("size")); least != nil && least.Value == "0" {
		*least = *Scalar(spec.Placeholder("enough machines for the pods of " + group))
		s.Note(Changed, s.From.At, "%s may have no machines, but a pool needs some to take over its pods; set 0 again after that", group)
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

func IgnoresChanges(r *source.Resource, attribute string) bool {
	return slices.ContainsFunc(r.Get("lifecycle.ignore_changes").List(), func(v *source.Value) bool {
		return strings.Contains(v.Text, attribute) || v.Text == spec.Placeholder("all") || v.Text == "*"
	})
}

func (s Section) mixedInstances(policy, overrides *source.Value) {
	types := Placeholders(policy)
	for _, override := range overrides.List() {
		types = append(types, cmp.Or(override.Get("instance_type"), override))
	}
	s.machineTypes(types)
	share := policy.Get("instances_distribution")
	// AWS's default is all on demand.
	if percent := share.Get("on_demand_percentage_above_base_capacity"); percent != nil && !percent.Is("100") {
		s.Set("spot.onDemandBase", share.Get("on_demand_base_capacity"))
		s.Set("spot.onDemandPercent", percent)
	}
}

// Placeholders returns the placeholders that stand for a block, as those of a dynamic one do.
func Placeholders(block *source.Value) []*source.Value {
	return slices.DeleteFunc(block.List(), func(v *source.Value) bool { return !v.Unresolved() })
}

func (s Section) machineTypes(types []*source.Value) {
	if len(types) > 0 {
		s.Set("machine", types[0])
		s.SetList("alternatives", types[1:]...)
	}
}

func (s Section) loadBalancers(r *source.Value) {
	groups, classic, check := r.Get("target_group_arns"), r.Get("load_balancers|load_balancer_names"), r.Get("health_check_type")
	s.attachLoadBalancers(groups, classic)
	for _, attachment := range s.resourcesOfGroup("aws_autoscaling_attachment") {
		attachment.Get("autoscaling_group_name").MarkUsed()
		s.Of(attachment).attachLoadBalancers(attachment.Get("lb_target_group_arn|alb_target_group_arn"), attachment.Get("elb"))
	}
	switch {
	case check.Is("ELB") && s.Get("targetGroups") == nil && s.Get("classicBalancers") == nil:
		s.Drop("the pool is behind no balancer yet; once it is, set health.check: balancer", check)
	case check.Is("ELB"):
		s.Put("health.check", "balancer", check)
	case check.Is("EC2"):
		s.Put("health.check", "ec2", check)
	case check.Unresolved():
		s.Set("health.check", check)
	}
	s.SetWithUnit("health.grace", r.Get("health_check_grace_period"), "s")
}

func (s Section) attachLoadBalancers(groups, classic *source.Value) {
	if s.inNewNetwork() {
		s.Drop("a balancer in the old network cannot reach the new one; aws.ingress makes one for ports 80 and 443", groups, classic)
		return
	}
	s.SetList("targetGroups", groups.List()...)
	s.SetList("classicBalancers", classic.List()...)
}

func (s Section) terminationPolicies(group *source.Value) {
	for _, policy := range group.Get("termination_policies").List() {
		if policy.Is("OldestLaunchConfiguration") {
			s.Note(Changed, policy.MarkUsed().At, "%s: OldestLaunchConfiguration becomes OldestLaunchTemplate", s.From.Address)
			s.Add("terminationPolicies", Quoted("OldestLaunchTemplate"))
		} else {
			s.SetList("terminationPolicies", policy)
		}
	}
}

// resourcesOfGroup returns the resources of some types that name the section's group.
func (s Section) resourcesOfGroup(types ...string) []*source.Resource {
	return slices.DeleteFunc(s.OfType(types...), func(r *source.Resource) bool {
		return !RefersTo(r.Get("autoscaling_group_name"), s.From)
	})
}

func (s Section) lifecycleHooks() {
	for _, hook := range s.From.Get("initial_lifecycle_hook|lifecycle_hook_specification_list").List() {
		s.lifecycleHook(hook)
	}
	for _, r := range s.resourcesOfGroup("aws_autoscaling_lifecycle_hook", "AWS::AutoScaling::LifecycleHook") {
		if s.Of(r).lifecycleHook(r.Value) {
			r.Get("autoscaling_group_name").MarkUsed()
		}
	}
}

// lifecycleHook reports whether it took the hook over.
func (s Section) lifecycleHook(hook *source.Value) bool {
	transition := hook.Get("lifecycle_transition")
	if transition != nil && hook.Get("notification_target_arn") == nil && len(s.OfType("aws_cloudwatch_event_rule", "AWS::Events::Rule")) == 0 {
		s.Hazard(hook.At, "nothing in these files answers this lifecycle hook, so each machine may only wait out its timeout")
	}
	if !strings.HasSuffix(transition.String(), "TERMINATING") {
		return false
	}
	s.SetWithUnit("hookTimeout", hook.Get("heartbeat_timeout"), "s")
	s.Note(Changed, hook.MarkUsed().At, "%s: the pool has drover's own termination hook, which is answered after a drain", s.From.Address)
	return true
}

func (s Section) scalingPolicies() {
	for _, r := range s.resourcesOfGroup("aws_autoscaling_policy", "AWS::AutoScaling::ScalingPolicy") {
		tracking := r.Get("target_tracking_configuration")
		metric := tracking.Get("predefined_metric_specification.predefined_metric_type")
		if metric.Is("ASGAverageCPUUtilization") && s.Get("autoscale") != nil && tracking.Get("target_value") != nil {
			s.Of(r).Put("autoscale.cpu", strings.TrimSuffix(tracking.Get("target_value").Text, ".0"), tracking.Get("target_value"))
			metric.MarkUsed()
			r.Get("autoscaling_group_name").MarkUsed()
			r.Get("policy_type").MarkUsed()
		}
	}
}

// instanceRefresh imports Terraform's instance_refresh.
func (s Section) instanceRefresh(refresh *source.Value) {
	preferences := refresh.Get("preferences")
	for _, open := range slices.Concat(Placeholders(refresh), Placeholders(preferences)) {
		s.Set("roll.unavailable", open)
	}
	for _, limit := range []struct {
		key  string
		from *source.Value
		sign int
	}{{"roll.unavailable", preferences.Get("min_healthy_percentage"), -1}, {"roll.surge", preferences.Get("max_healthy_percentage"), 1}} {
		if percent, known := limit.from.Int(); known && percent != 100 {
			s.Put(limit.key, strconv.Itoa(limit.sign*(percent-100))+"%", limit.from)
		} else if known && limit.sign > 0 {
			s.Drop("drover adds capacity before it drains; write roll.surge: 0 to forbid that", limit.from)
		} else if known {
			s.Put(limit.key, "0", limit.from)
		} else {
			s.Set(limit.key, limit.from)
		}
	}
	s.SetWithUnit("roll.pause", preferences.Get("instance_warmup"), "s")
	s.DropEach("drover rolls after any change to the machines, with a canary and a drain", refresh, "strategy", "triggers")
}

var isoDuration = regexp.MustCompile(`^PT((\d+[HMS])+)$`)

func (s Section) Duration(key string, v *source.Value) {
	if parts := isoDuration.FindStringSubmatch(v.String()); parts != nil {
		s.Put(key, strings.ToLower(parts[1]), v)
	} else {
		s.Set(key, v)
	}
}

// rollingUpdate imports CloudFormation's AutoScalingRollingUpdate.
func (s Section) rollingUpdate(update *source.Value) {
	s.Set("roll.surge", update.Get("max_batch_size"))
	key, pause, waits := "roll.pause", update.Get("pause_time"), update.Get("wait_on_resource_signals")
	if waits.Is("true") {
		key = "roll.joinTimeout"
	}
	s.Duration(key, pause)
	s.Drop("drover waits for each node to be Ready, and needs no signal", waits)
	s.DropEach("drover adds a batch before it drains one, so the whole pool stays in service", update, "min_instances_in_service")
	if update != nil && (waits == nil || waits.Is("false")) {
		s.Hazard(update.At, "the rolling update waits for no signal, so broken machines cannot stop it")
	}
}
