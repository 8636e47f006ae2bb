package awsdouble

import (
	"strings"
	"time"
)

type scalingState struct {
	launchAnswerDelay time.Duration
	groups            map[string]*group
	configurations    map[string]*launchTemplate
	holdHooks         bool
	refuseLaunch      func(group, instanceType, zone string, spot bool) string
}

const (
	groupName        = "AutoScalingGroupName"
	groupTag         = "aws:autoscaling:groupName"
	scalingPrincipal = "autoscaling.amazonaws.com"
	scalingRoleName  = "AWSServiceRoleForAutoScaling"
)

var scalingTags = tagRules{false, code{400, "ValidationError"}, code{400, "ValidationError"}, code{400, "LimitExceeded"}}

func scalingService() *service {
	const (
		paged    = " MaxRecords NextToken"
		settings = groupName + ` AvailabilityZoneDistribution LaunchConfigurationName LaunchTemplate MixedInstancesPolicy MinSize MaxSize
			DesiredCapacity VPCZoneIdentifier HealthCheckType HealthCheckGracePeriod NewInstancesProtectedFromScaleIn TerminationPolicies ` + storedSettings
		action = groupName + " LifecycleHookName InstanceId"
	)
	return &service{
		name: "autoscaling", version: "2011-01-01", wireProtocol: queryProtocol(), authorize: authorizeScaling,
		operations: map[string]operation{
			"CreateAutoScalingGroup":              {createGroup, settings + " Tags TargetGroupARNs LoadBalancerNames LifecycleHookSpecificationList"},
			"UpdateAutoScalingGroup":              {updateGroup, settings},
			"DeleteAutoScalingGroup":              {deleteGroup, groupName + " ForceDelete"},
			"DescribeAutoScalingGroups":           {describeGroups, "AutoScalingGroupNames Filters IncludeInstances" + paged},
			"DescribeAutoScalingInstances":        {describeMembers, "InstanceIds" + paged},
			"DescribeScalingActivities":           {describeActivities, groupName + " ActivityIds Filters" + paged},
			"DescribeInstanceRefreshes":           {describeRefreshes, groupName + paged},
			"StartInstanceRefresh":                {startRefresh, groupName},
			"CreateLaunchConfiguration":           {createConfiguration, configurationName + " ImageId InstanceType"},
			"DeleteLaunchConfiguration":           {deleteConfiguration, configurationName},
			"SetDesiredCapacity":                  {setDesiredCapacity, groupName + " DesiredCapacity HonorCooldown"},
			"LaunchInstances":                     {launchInstances, groupName + " RequestedCapacity ClientToken AvailabilityZones SubnetIds RetryStrategy"},
			"TerminateInstanceInAutoScalingGroup": {terminateMembers, groupName + " InstanceId InstanceIds ShouldDecrementDesiredCapacity"},
			"SetInstanceProtection":               {protectMembers, groupName + " InstanceIds ProtectedFromScaleIn"},
			"SetInstanceHealth":                   {setMemberHealth, "InstanceId HealthStatus"},
			"CreateOrUpdateTags":                  {tagGroups, "Tags"},
			"DescribeTags":                        {describeGroupTags, "Filters MaxRecords NextToken"},
			"DeleteTags":                          {untagGroups, "Tags"},
			"SuspendProcesses":                    {suspendProcesses, groupName + " ScalingProcesses"},
			"ResumeProcesses":                     {resumeProcesses, groupName + " ScalingProcesses"},
			"PutLifecycleHook":                    {putHook, groupName + " " + hookSettings},
			"DescribeLifecycleHooks":              {describeHooks, groupName + " LifecycleHookNames"},
			"DeleteLifecycleHook":                 {deleteHook, groupName + " LifecycleHookName"},
			"RecordLifecycleActionHeartbeat":      {recordHeartbeat, action},
			"CompleteLifecycleAction":             {completeAction, action + " LifecycleActionResult"},
			"PutScalingPolicy":                    {putScalingPolicy, groupName + " PolicyName " + policySettings},
			"DescribePolicies":                    {describeScalingPolicies, groupName + " PolicyNames PolicyTypes" + paged},
			"DeletePolicy":                        {deleteScalingPolicy, groupName + " PolicyName"},
			"AttachLoadBalancerTargetGroups":      {attachBalancers, groupName + " TargetGroupARNs"},
			"DetachLoadBalancerTargetGroups":      {detachBalancers, groupName + " TargetGroupARNs"},
			"AttachLoadBalancers":                 {attachBalancers, groupName + " LoadBalancerNames"},
			"DetachLoadBalancers":                 {detachBalancers, groupName + " LoadBalancerNames"},
		},
	}
}

func groupARN(id, name string) string {
	return regionalARN("autoscaling", "autoScalingGroup:"+id+":autoScalingGroupName/"+name)
}

func authorizeScaling(r *request) {
	names := []string{r.in.str(groupName)}
	switch {
	case strings.HasPrefix(r.action, "Describe"):
		r.requireOn(anything)
		return
	case strings.HasSuffix(r.action, "LaunchConfiguration"):
		r.requireOn(resource{arn: regionalARN("autoscaling", "launchConfiguration:*:launchConfigurationName/"+r.in.need(configurationName))})
		return
	case strings.HasSuffix(r.action, "Tags"):
		names = mapSlice(r.in.list("Tags"), func(tag *params) string { return tag.need("ResourceId") })
	case names[0] == "" && r.in.has("InstanceId"):
		names[0] = r.member(r.in.str("InstanceId")).group.name
	}
	added := tagsOf(r.in.list("Tags"))
	for _, name := range names {
		on := resource{arn: groupARN("*", name)}
		if r.action == "CreateAutoScalingGroup" {
			on.tags = added
		} else if g := r.groups[name]; g != nil {
			on = resource{arn: g.arn, tags: g.tags}
		}
		r.requireOn(on.tagging(added))
	}
	if r.action == "LaunchInstances" {
		r.require("ec2:CreateFleet", resource{arn: regionalARN("ec2", "fleet/*")})
		r.require("ec2:DescribeLaunchTemplateVersions", anything)
	}
}

func (c *Cloud) group(name string) *group {
	g := c.groups[name]
	if g == nil {
		invalidValue.refuse("AutoScalingGroup name not found - AutoScalingGroup '%s' not found", name)
	}
	return g
}

func (r *request) namedGroup() *group { return r.group(r.in.need(groupName)) }

// undeletedGroup is namedGroup for actions that make no sense while the group is being deleted.
func (r *request) undeletedGroup() *group {
	g := r.namedGroup()
	if g.deleting {
		invalidValue.refuse("AutoScalingGroup %s is pending delete.", g.name)
	}
	return g
}

func (c *Cloud) member(id string) *instance {
	i := c.instances.byID[id]
	if i == nil || i.group == nil {
		invalidValue.refuse("Instance Id not found - No managed instance found for instance ID: %s", id)
	}
	return i
}

// membersOf returns instances that must all be in the group.
func (c *Cloud) membersOf(g *group, ids []string) []*instance {
	return mapSlice(union(nil, ids...), func(id string) *instance {
		i := c.member(id)
		if i.group != g {
			invalidValue.refuse("The instance %s is not part of Auto Scaling group %s.", id, g.name)
		}
		return i
	})
}

func scalingPage[T any](r *request, set string, fallback, most int, rows []T, key func(T) string, view func(T) doc) doc {
	rows, next := page(r, paging{"MaxRecords", "NextToken", fallback, 1, most, "InvalidNextToken"}, rows, key)
	return doc{set: mapSlice(rows, view), "NextToken": opt(next)}
}
