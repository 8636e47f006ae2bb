package awsdouble

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// A group is an Auto Scaling group.
type group struct {
	groupSettings
	name, arn    string
	created      time.Time
	tags         tags
	propagated   []string // tag keys
	suspended    []string
	hooks        []*hook
	policies     []*scalingPolicy
	targetGroups []string   // ARNs
	classics     []string   // names
	manager      *nodegroup // nil unless EKS made it

	members    []*instance // oldest first
	activities []*activity
	retryAt    time.Time // of a launch that failed
	spare      *instance // launched to even out the zones, before another is terminated
	deleting   bool
	refreshing bool // a refresh is only noted, and stays pending
}

// groupSettings are what UpdateAutoScalingGroup changes.
type groupSettings struct {
	least, most, desired int
	source               launchSource
	subnets              []*subnet
	healthCheck          string
	graceSeconds         int
	protectNew           bool
	terminationPolicies  []string
	stored               doc
}

// storedSettings are described as they were sent, and have no effect.
const storedSettings = "DefaultCooldown CapacityRebalance MaxInstanceLifetime DefaultInstanceWarmup InstanceMaintenancePolicy"

var (
	scalingGroupName = regexp.MustCompile(`^[ -9;-~]{1,255}$`)
	healthCheckTypes = regexp.MustCompile(`^(EC2|ELB|EBS)(,(EC2|ELB|EBS))*$`)

	processes = []string{
		"Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance", "HealthCheck",
		"InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions",
	}
)

func (g *group) runs(process string) bool { return !oneOf(process, g.suspended...) }

func (s *groupSettings) zones() []string {
	return union(nil, mapSlice(s.subnets, func(one *subnet) string { return one.zone })...)
}

// settings returns the old ones as the request changes them.
func (r *request) settings(s groupSettings) groupSettings {
	const limit = 1<<31 - 1
	in := r.in
	s.least, s.most = in.number("MinSize", s.least, 0, limit), in.number("MaxSize", s.most, 0, limit)
	s.desired = in.number("DesiredCapacity", min(max(s.desired, s.least), s.most), 0, limit)
	switch {
	case s.least > s.most:
		invalidValue.refuse("Max bound, %d, must be greater than or equal to min bound, %d", s.most, s.least)
	case s.desired < s.least || s.desired > s.most:
		invalidValue.refuse("Desired capacity:%d must be between the specified min size:%d and max size:%d", s.desired, s.least, s.most)
	}
	if in.has("HealthCheckType") {
		s.healthCheck = in.matching("HealthCheckType", healthCheckTypes)
	}
	s.graceSeconds = in.number("HealthCheckGracePeriod", s.graceSeconds, 0, limit)
	s.protectNew = in.flag("NewInstancesProtectedFromScaleIn", s.protectNew)
	if policies := in.strs("TerminationPolicies"); len(policies) > 0 {
		s.terminationPolicies = policies
	}
	if lifetime := in.number("MaxInstanceLifetime", 0, 0, 31536000); lifetime != 0 && lifetime < 86400 {
		invalidValue.refuse("MaxInstanceLifetime must be 0, or a day at least")
	}
	s.stored = doc{}.with(s.stored).with(echoed(in, storedSettings))
	if in.has("VPCZoneIdentifier") {
		s.subnets = r.groupSubnets()
	}
	if in.has(configurationName) {
		s.source = r.configurationSource()
		r.checkSource(s)
	} else if in.has("LaunchTemplate") || in.has("MixedInstancesPolicy") {
		s.source = r.launchSource(s.source)
		r.authorizeLaunches(r.checkSource(s), s.subnets)
	} else if in.has("VPCZoneIdentifier") {
		r.checkSource(s)
	}
	return s
}

// echoed returns those of the named parameters that were sent.
func echoed(in *params, names string) doc {
	out := doc{}
	for _, name := range filterSlice(strings.Fields(names), in.has) {
		out[name] = in.at(name).echo()
	}
	return out
}

func (r *request) groupSubnets() []*subnet {
	ids := mapSlice(strings.Split(r.in.need("VPCZoneIdentifier"), ","), strings.TrimSpace)
	return mapSlice(union(nil, ids...), func(id string) *subnet {
		if !r.subnets.exists(id) {
			invalidValue.refuse("The subnet ID '%s' does not exist", id)
		}
		if r.subnets.get(id).vpc != r.subnets.get(ids[0]).vpc {
			differentNetworks(id, ids[0])
		}
		return r.subnets.get(id)
	})
}

func createGroup(r *request) doc {
	name := r.in.matching(groupName, scalingGroupName)
	for _, parameter := range []string{"MinSize", "MaxSize", "VPCZoneIdentifier"} {
		r.in.need(parameter)
	}
	if !r.in.has("LaunchTemplate") && !r.in.has("MixedInstancesPolicy") && !r.in.has(configurationName) {
		missingValue.refuse("A group needs LaunchTemplate, MixedInstancesPolicy or LaunchConfigurationName")
	}
	switch old := r.groups[name]; {
	case old != nil && old.deleting:
		refuse("AlreadyExists", "A group with the name %s is pending delete", name)
	case old != nil:
		refuse("AlreadyExists", "A group with the name %s already exists", name)
	}
	g := &group{name: name, created: r.now, groupSettings: r.settings(groupSettings{
		healthCheck: "EC2", terminationPolicies: []string{"Default"}, stored: doc{"DefaultCooldown": 300},
	})}
	g.tag(r.in.list("Tags"))
	g.targetGroups, g.classics = r.namedBalancers(g)
	for _, in := range r.in.list("LifecycleHookSpecificationList") {
		in.only(hookSettings)
		g.putHook(in)
	}
	r.authorizeFirstGroup()
	r.requireLinkedRole(scalingPrincipal, scalingRoleName)
	g.arn = groupARN(r.newUUID("group "+name), name)
	r.groups[name] = g
	return nil
}

func updateGroup(r *request) doc {
	g := r.undeletedGroup()
	g.groupSettings, g.retryAt = r.settings(g.groupSettings), time.Time{}
	return nil
}

func deleteGroup(r *request) doc {
	g := r.namedGroup()
	switch {
	case r.in.flag("ForceDelete", false):
	case len(g.active()) > 0:
		refuse("ResourceInUse", "The group %s still has instances", g.name)
	case len(g.members) > 0:
		refuse("ScalingActivityInProgress", "The group %s has scaling activities in progress", g.name)
	}
	g.deleting = true
	g.least = 0
	g.most = 0
	g.desired = 0
	for _, i := range g.members {
		r.startTermination(i, "the group is being deleted")
		r.skipHooks(i)
	}
	return nil
}

func (g *group) view(withMembers bool) doc {
	view := doc{
		groupName: g.name, "AutoScalingGroupARN": g.arn, "CreatedTime": g.created,
		"MinSize": g.least, "MaxSize": g.most, "DesiredCapacity": g.desired,
		"VPCZoneIdentifier": strings.Join(mapSlice(g.subnets, idOf), ","), "AvailabilityZones": g.zones(),
		"HealthCheckType": g.healthCheck, "HealthCheckGracePeriod": g.graceSeconds, "TerminationPolicies": g.terminationPolicies,
		"NewInstancesProtectedFromScaleIn": g.protectNew, "ServiceLinkedRoleARN": linkedRoleARN(scalingPrincipal, scalingRoleName),
		"TargetGroupARNs": g.targetGroups, "LoadBalancerNames": g.classics,
		"SuspendedProcesses": mapSlice(g.suspended, func(name string) doc { return doc{"ProcessName": name, "SuspensionReason": "User suspended"} }),
		"Tags":               mapSlice(sortedKeys(g.tags), g.tagView),
	}
	if withMembers {
		view["Instances"] = mapSlice(g.members, (*instance).memberView)
	}
	if g.deleting {
		view["Status"] = "Delete in progress"
	}
	return view.with(g.stored).with(g.source.view())
}

func (g *group) tagView(key string) doc {
	return doc{"Key": key, "Value": g.tags[key], "PropagateAtLaunch": oneOf(key, g.propagated...), "ResourceId": g.name, "ResourceType": "auto-scaling-group"}
}

func describeGroupTags(r *request) doc {
	wanted := map[string][]string{}
	for _, f := range r.in.list("Filters") {
		name := f.need("Name")
		wanted[name] = f.atMost("Values", 5)
		if !oneOf(name, "auto-scaling-group", "key") {
			invalidValue.refuse("The filter '%s' is invalid", name)
		}
	}
	var found []doc
	for _, g := range filterSlice(sortedValues(r.groups), func(g *group) bool { return selects(wanted["auto-scaling-group"], g.name) }) {
		found = append(found, mapSlice(filterSlice(sortedKeys(g.tags), func(key string) bool { return selects(wanted["key"], key) }), g.tagView)...)
	}
	return doc{"Tags": found}
}

func describeGroups(r *request) doc {
	names := r.in.atMost("AutoScalingGroupNames", max(50, r.in.number("MaxRecords", 50, 1, 100)))
	groups := filterSlice(sortedValues(r.groups), func(g *group) bool { return selects(names, g.name) && !r.isTooNew(g.created) })
	for _, f := range r.in.list("Filters") {
		name, wanted := f.need("Name"), f.atMost("Values", 5)
		key, onTag := strings.CutPrefix(name, "tag:")
		if !onTag && !oneOf(name, "tag-key", "tag-value") {
			invalidValue.refuse("The filter '%s' is invalid", name)
		}
		groups = filterSlice(groups, func(g *group) bool {
			return r.opts.IgnoreFilters || slices.ContainsFunc(sortedKeys(g.tags), func(k string) bool {
				if name == "tag-key" {
					return oneOf(k, wanted...)
				}
				return (!onTag || k == key) && oneOf(g.tags[k], wanted...)
			})
		})
	}
	withMembers := r.in.flag("IncludeInstances", true)
	return scalingPage(r, "AutoScalingGroups", 50, 100, groups,
		func(g *group) string { return g.name }, func(g *group) doc { return g.view(withMembers) })
}

func (g *group) tag(list []*params) {
	all, propagated := scalingTags.add(g.tags, list), g.propagated
	for _, tag := range list {
		tag.choice("ResourceType", "auto-scaling-group", "auto-scaling-group")
		propagated = without(propagated, tag.str("Key"))
		if tag.flag("PropagateAtLaunch", true) {
			propagated = append(propagated, tag.str("Key"))
		}
	}
	g.tags, g.propagated = all, propagated
}

// taggedGroups sorts a request's tags by the group that each is for.
func (r *request) taggedGroups() map[*group][]*params {
	r.in.need("Tags.member.1.Key")
	byGroup := map[*group][]*params{}
	for _, tag := range r.in.list("Tags") {
		tag.choice("ResourceType", "", "auto-scaling-group")
		if r.action == "CreateOrUpdateTags" {
			tag.need("PropagateAtLaunch")
		}
		g := r.group(tag.need("ResourceId"))
		byGroup[g] = append(byGroup[g], tag)
	}
	return byGroup
}

// tagGroups leaves the instances that are already there alone.
func tagGroups(r *request) doc {
	for g, list := range r.taggedGroups() {
		g.tag(list)
	}
	return nil
}

func untagGroups(r *request) doc {
	for g, list := range r.taggedGroups() {
		keys := sortedKeys(tagsOf(list))
		g.tags, g.propagated = g.tags.minus(keys...), without(g.propagated, keys...)
	}
	return nil
}

func (r *request) namedProcesses() []string {
	names := r.in.strs("ScalingProcesses")
	if unknown := without(names, processes...); len(unknown) > 0 {
		invalidValue.refuse("%v are not scaling processes", unknown)
	}
	return filterSlice(processes, func(name string) bool { return selects(names, name) })
}

func suspendProcesses(r *request) doc {
	g := r.namedGroup()
	g.suspended = union(g.suspended, r.namedProcesses()...)
	return nil
}

func resumeProcesses(r *request) doc {
	g := r.namedGroup()
	g.suspended = without(g.suspended, r.namedProcesses()...)
	return nil
}
