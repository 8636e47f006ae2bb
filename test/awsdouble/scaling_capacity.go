package awsdouble

import (
	"regexp"
	"time"
)

func setDesiredCapacity(r *request) doc {
	g, desired := r.undeletedGroup(), r.in.needNumber("DesiredCapacity", 0, 1<<31-1)
	switch {
	case desired > g.most:
		invalidValue.refuse("New SetDesiredCapacity value %d is above max value %d for the AutoScalingGroup.", desired, g.most)
	case desired < g.least:
		invalidValue.refuse("New SetDesiredCapacity value %d is below min value %d for the AutoScalingGroup.", desired, g.least)
	}
	g.desired = desired
	return nil
}

// launchSubnets returns the group's subnets in the one zone that the request chooses.
func (r *request) launchSubnets(g *group) []*subnet {
	names, ids := r.in.atMost("AvailabilityZones", 1), r.in.atMost("SubnetIds", 1)
	if len(names)+len(ids) == 0 && len(g.zones()) > 1 {
		invalidValue.refuse("The group %s spans several zones, so the request must name a zone or a subnet", g.name)
	}
	subnets := filterSlice(g.subnets, func(s *subnet) bool { return selects(names, s.zone) && selects(ids, s.id) })
	if len(subnets) == 0 {
		invalidValue.refuse("The group %s has no subnet in %v%v", g.name, names, ids)
	}
	return subnets
}

// failureCode finds the code in a cause that begins with one, as "VcpuLimitExceeded: ..." does.
var failureCode = regexp.MustCompile(`^([A-Z][a-z]+){2,}\b`)

func launchInstances(r *request) doc {
	g, count := r.undeletedGroup(), r.in.needNumber("RequestedCapacity", 1, 100)
	retry := r.in.choice("RetryStrategy", "none", "none", "retry-with-group-configuration") != "none"
	token, subnets := r.in.need("ClientToken"), r.launchSubnets(g)
	switch {
	case g.source.template.isConfiguration():
		invalidValue.refuse("LaunchInstances does not support a group with a launch configuration")
	case g.source.mixesMarkets():
		invalidValue.refuse("LaunchInstances does not support a group that mixes On-Demand and Spot instances")
	case g.desired+count > g.most:
		invalidValue.refuse("Launching %d would take the desired capacity of %d above the max size of %d", count, g.desired, g.most)
	case !g.runs("Launch"):
		invalidValue.refuse("The Launch process of %s is suspended", g.name)
	}

	s := g.emptiest(subnets)
	var launched, failures []doc
	for n := range count {
		o := r.launchMember(g, s, "a user asked for it")
		place := doc{"InstanceType": opt(o.model), "MarketType": "OnDemand", "SubnetId": s.id, "AvailabilityZone": s.zone, "AvailabilityZoneId": zoneID(s.zone)}
		if o.spot {
			place["MarketType"] = "Spot"
		}
		if o.instance == nil {
			place.with(doc{"ErrorCode": "InsufficientInstanceCapacity", "ErrorMessage": o.failure})
			if name := failureCode.FindString(o.failure); name != "" {
				place["ErrorCode"] = name
			}
			failures = append(failures, place)
			if retry {
				g.desired += count - n
			}
			break
		}
		g.desired++
		if like := first(launched, func(d doc) bool { return d["InstanceType"] == o.model }); like != nil {
			place = like
		} else {
			launched = append(launched, place)
		}
		place["InstanceIds"] = append(valuesAt(place, "InstanceIds"), o.instance.id)
	}
	return r.launchAnswer(token, doc{groupName: g.name, "ClientToken": token, "Instances": launched, "Errors": failures})
}

// DelayLaunchAnswers makes LaunchInstances answer with only its token, as it does when EC2 is slow. The launch
// goes on, and after the delay the same request gets its result.
func (c *Cloud) DelayLaunchAnswers(delay time.Duration) {
	c.read(func() { c.launchAnswerDelay = delay })
}

func (r *request) launchAnswer(token string, result doc) doc {
	if r.launchAnswerDelay == 0 {
		return result
	}
	c, key := r.Cloud, r.answerKey(token)
	stored := storedResponse{r.in, result, r.now}
	c.after(c.launchAnswerDelay, func() { c.answers[key] = stored })
	return doc{"ClientToken": token}
}

// terminateMembers is not idempotent. It accepts an instance that is already terminating, and lowers
// the desired capacity each time that it is asked to. AWS documents nothing better, and the Cluster
// Autoscaler has had to guard against this.
func terminateMembers(r *request) doc {
	r.in.need("ShouldDecrementDesiredCapacity")
	var g *group
	ids, batch := r.in.atMost("InstanceIds", 100), !r.in.has("InstanceId")
	switch {
	case batch == (len(ids) == 0):
		invalidValue.refuse("The request must have either InstanceId or InstanceIds")
	case batch:
		g = r.namedGroup()
	default:
		ids = []string{r.in.str("InstanceId")}
		g = r.group(r.in.text(groupName, r.member(ids[0]).group.name))
	}
	members := r.membersOf(g, ids)
	if r.in.flag("ShouldDecrementDesiredCapacity", false) {
		if g.desired-len(members) < g.least {
			invalidValue.refuse("Currently, desiredSize equals minSize (%d). Terminating instance without replacement will violate group's min size constraint.", g.least)
		}
		g.desired -= len(members)
	}
	activities := mapSlice(members, func(i *instance) doc {
		r.startTermination(i, "a user asked for it")
		return i.activity.view()
	})
	if batch {
		return doc{"Activities": activities}
	}
	return doc{"Activity": activities[0]}
}

func protectMembers(r *request) doc {
	protected := r.in.flag("ProtectedFromScaleIn", false)
	members := r.membersOf(r.namedGroup(), r.in.atMost("InstanceIds", 50))
	for _, i := range members {
		if i.lifecycle != inService {
			invalidValue.refuse("The instance %s is not in service", i.id)
		}
	}
	for _, i := range members {
		i.protected = protected
	}
	return nil
}

func setMemberHealth(r *request) doc {
	r.member(r.in.need("InstanceId")).unhealthy = r.in.choice("HealthStatus", "", "Healthy", "Unhealthy") == "Unhealthy"
	return nil
}

func describeMembers(r *request) doc {
	ids := r.in.atMost("InstanceIds", 50)
	var members []*instance
	for _, g := range r.groups {
		members = append(members, filterSlice(g.members, func(i *instance) bool { return selects(ids, i.id) })...)
	}
	return scalingPage(r, "AutoScalingInstances", 50, 50, members, idOf, func(i *instance) doc {
		health := "HEALTHY" // in capitals here, unlike within a group
		if i.unhealthy {
			health = "UNHEALTHY"
		}
		return i.memberView().with(doc{groupName: i.group.name, "HealthStatus": health})
	})
}
