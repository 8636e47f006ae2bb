package awsdouble

import (
	"regexp"
	"strings"
)

type balancingState struct {
	balancers    map[string]*balancer    // by ARN
	targetGroups map[string]*targetGroup // by ARN
	listeners    map[string]*listener    // by ARN
	classics     map[string]*classic     // by name
}

func newBalancingState() balancingState {
	return balancingState{map[string]*balancer{}, map[string]*targetGroup{}, map[string]*listener{}, map[string]*classic{}}
}

// elbEntity is what load balancers, target groups and listeners share.
type elbEntity struct {
	name, arn string
	tags      tags
}

const (
	elbName      = "elasticloadbalancing"
	balancerZone = "Z2IFOLAFXWLO4F" // the hosted zone of the region's network load balancers
	tagsAtOnce   = 20
)

var (
	elbTags      = tagRules{true, code{400, "ValidationError"}, code{400, "DuplicateTagKeys"}, code{400, "TooManyTags"}}
	balancerName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?$`)
)

func balancingService() *service {
	const (
		paged  = " Marker PageSize"
		checks = ` HealthCheckEnabled HealthCheckProtocol HealthCheckPort HealthCheckPath HealthCheckIntervalSeconds
			HealthCheckTimeoutSeconds HealthyThresholdCount UnhealthyThresholdCount Matcher`
	)
	return &service{
		name: elbName, version: "2015-12-01", wireProtocol: queryProtocol(), authorize: authorizeBalancing,
		operations: map[string]operation{
			"CreateLoadBalancer":             {createBalancer, "Name Type Scheme Subnets SubnetMappings SecurityGroups IpAddressType Tags"},
			"DescribeLoadBalancers":          {describeBalancers, "LoadBalancerArns Names" + paged},
			"DeleteLoadBalancer":             {deleteBalancer, "LoadBalancerArn"},
			"ModifyLoadBalancerAttributes":   {balancerAttributes, "LoadBalancerArn Attributes"},
			"DescribeLoadBalancerAttributes": {balancerAttributes, "LoadBalancerArn"},
			"SetSubnets":                     {setSubnets, "LoadBalancerArn Subnets SubnetMappings"},
			"SetSecurityGroups":              {setSecurityGroups, "LoadBalancerArn SecurityGroups"},
			"CreateTargetGroup":              {createTargetGroup, "Name Protocol Port VpcId TargetType IpAddressType Tags" + checks},
			"DescribeTargetGroups":           {describeTargetGroups, "LoadBalancerArn TargetGroupArns Names" + paged},
			"ModifyTargetGroup":              {modifyTargetGroup, "TargetGroupArn" + checks},
			"DeleteTargetGroup":              {deleteTargetGroup, "TargetGroupArn"},
			"ModifyTargetGroupAttributes":    {targetGroupAttributes, "TargetGroupArn Attributes"},
			"DescribeTargetGroupAttributes":  {targetGroupAttributes, "TargetGroupArn"},
			"CreateListener":                 {createListener, "LoadBalancerArn Protocol Port DefaultActions Tags"},
			"DescribeListeners":              {describeListeners, "LoadBalancerArn ListenerArns" + paged},
			"ModifyListener":                 {modifyListener, "ListenerArn Protocol Port DefaultActions"},
			"DeleteListener":                 {deleteListener, "ListenerArn"},
			"RegisterTargets":                {registerTargets, "TargetGroupArn Targets"},
			"DeregisterTargets":              {deregisterTargets, "TargetGroupArn Targets"},
			"DescribeTargetHealth":           {describeTargetHealth, "TargetGroupArn Targets"},
			"AddTags":                        {addBalancingTags, "ResourceArns Tags"},
			"RemoveTags":                     {removeBalancingTags, "ResourceArns TagKeys"},
			"DescribeTags":                   {describeBalancingTags, "ResourceArns"},
		},
	}
}

func authorizeBalancing(r *request) {
	var newARN string
	switch r.action {
	case "CreateLoadBalancer":
		newARN = regionalARN(elbName, "loadbalancer/net/"+r.in.str("Name")+"/*")
	case "CreateTargetGroup":
		newARN = regionalARN(elbName, "targetgroup/"+r.in.str("Name")+"/*")
	case "CreateListener":
		newARN = listenerARN(r.in.str("LoadBalancerArn"), "*")
	}
	var named []resource
	for _, parameter := range []string{"LoadBalancerArn", "TargetGroupArn", "ListenerArn", "ResourceArns"} {
		for _, arn := range r.in.at(parameter).leaves() {
			on := resource{arn: arn}
			if e := r.elbEntity(arn); e != nil {
				on.tags = e.tags
			}
			named = append(named, on)
		}
	}
	r.authorizeELB(named, newARN)
}

// authorizeELB serves both APIs. newARN is the ARN of what the request creates, if anything.
func (r *request) authorizeELB(named []resource, newARN string) {
	added := tagsOf(r.in.list("Tags"))
	if len(named) == 0 && newARN != "" {
		named = []resource{{arn: newARN}}
	}
	if len(named) == 0 || strings.HasPrefix(r.action, "Describe") {
		named = []resource{anything}
	}
	for _, on := range named {
		r.requireOn(on.tagging(added).with("aws:TagKeys", r.in.strs("TagKeys")...))
	}
	if newARN != "" && len(added) > 0 {
		r.require(elbName+":AddTags", resource{arn: newARN}.tagging(added).with(elbName+":CreateAction", r.action))
	}
	// Until it has a role of its own, the service looks at the network with the caller's permissions.
	const principal = elbName + ".amazonaws.com"
	if r.action == "CreateLoadBalancer" && !r.linkedRoles[principal] {
		r.require("ec2:DescribeAccountAttributes", anything)
		r.require("ec2:DescribeInternetGateways", anything)
		r.requireLinkedRole(principal, "AWSServiceRoleForElasticLoadBalancing")
	}
}

func (c *Cloud) elbEntity(arn string) *elbEntity {
	switch {
	case c.balancers[arn] != nil:
		return &c.balancers[arn].elbEntity
	case c.targetGroups[arn] != nil:
		return &c.targetGroups[arn].elbEntity
	case c.listeners[arn] != nil:
		return &c.listeners[arn].elbEntity
	}
	return nil
}

var elbNotFound = map[string]string{"loadbalancer": "LoadBalancerNotFound", "targetgroup": "TargetGroupNotFound", "listener": "ListenerNotFound"}

// byARN returns an entity, or refuses with the code for the ARN's type.
func byARN[T comparable](in map[string]T, arn string) T {
	var absent T
	if in[arn] == absent {
		elbMissing(arn)
	}
	return in[arn]
}

func elbMissing(arn string) {
	kind, _, _ := strings.Cut(strings.TrimPrefix(arn, regionalARN(elbName, "")), "/")
	if elbNotFound[kind] == "" {
		invalidValue.refuse("'%s' is not a valid ARN", arn)
	}
	refuse(elbNotFound[kind], "'%s' not found", arn)
}

func elbPage[T any](r *request, set string, rows []T, key func(T) string, view func(T) doc) doc {
	rows, next := page(r, paging{"PageSize", "Marker", 400, 1, 400, "ValidationError"}, rows, key)
	return doc{set: mapSlice(rows, view), "NextMarker": opt(next)}
}

// oneSelector refuses a Describe that selects in more than one way.
func (r *request) oneSelector(parameters ...string) {
	if len(filterSlice(parameters, func(name string) bool { return len(without(r.in.at(name).leaves(), "")) > 0 })) > 1 {
		invalidValue.refuse("Only one of %v may be specified", parameters)
	}
}

// newELBTags reads the tags of something new. A list that is sent must not be empty.
func (r *request) newELBTags() tags {
	if r.in.has("Tags") {
		r.in.need("Tags.member.1.Key")
	}
	return elbTags.add(nil, r.in.list("Tags"))
}

func (r *request) taggedEntities(most int) []*elbEntity {
	r.in.need("ResourceArns.member.1")
	return mapSlice(r.in.atMost("ResourceArns", most), func(arn string) *elbEntity {
		if r.elbEntity(arn) == nil {
			elbMissing(arn)
		}
		return r.elbEntity(arn)
	})
}

// addBalancingTags takes one resource, as AWS does although its parameter is a list.
func addBalancingTags(r *request) doc {
	r.in.need("Tags.member.1.Key")
	e := r.taggedEntities(1)[0]
	e.tags = elbTags.add(e.tags, r.in.list("Tags"))
	return nil
}

func removeBalancingTags(r *request) doc {
	r.in.need("TagKeys.member.1")
	e := r.taggedEntities(1)[0]
	e.tags = e.tags.minus(r.in.strs("TagKeys")...)
	return nil
}

func describeBalancingTags(r *request) doc {
	return doc{"TagDescriptions": mapSlice(r.taggedEntities(tagsAtOnce), func(e *elbEntity) doc {
		return doc{"ResourceArn": e.arn, "Tags": e.tags.view()}
	})}
}
