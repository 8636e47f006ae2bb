package awsdouble

import (
	"cmp"
	"maps"
	"regexp"
	"strings"
	"time"
)

type targetGroup struct {
	elbEntity
	vpc        *vpc
	protocol   string
	port       int
	check      probe
	attributes attributes
	targets    []*target
	heldUntil  time.Time // by a balancer that is being deleted
}

// A probe is a target group's health check.
type probe struct {
	protocol, path, matcher string
	port                    int // 0 is the one that takes the traffic
	interval, timeout       int
	healthy, unhealthy      int
}

const trafficPort = "traffic-port"

var httpCodes = regexp.MustCompile(`^[2-5]\d\d(-[2-5]\d\d|(,[2-5]\d\d)*)$`)

// probe returns the old one as the request changes it.
func (r *request) probe(p probe) probe {
	in := r.in
	if !in.flag("HealthCheckEnabled", true) {
		invalidValue.refuse("Health checks cannot be disabled for instance targets")
	}
	p.protocol = in.choice("HealthCheckProtocol", p.protocol, "TCP", "HTTP", "HTTPS")
	if in.str("HealthCheckPort") == trafficPort {
		p.port = 0
	} else {
		p.port = in.number("HealthCheckPort", p.port, 1, 65535)
	}
	if p.protocol == "HTTP" {
		p.timeout = cmp.Or(p.timeout, 6)
	}
	p.interval = in.number("HealthCheckIntervalSeconds", p.interval, 5, 300)
	p.timeout = in.number("HealthCheckTimeoutSeconds", cmp.Or(p.timeout, 10), 2, 120)
	p.healthy = in.number("HealthyThresholdCount", p.healthy, 2, 10)
	p.unhealthy = in.number("UnhealthyThresholdCount", p.unhealthy, 2, 10)
	p.path, p.matcher = in.text("HealthCheckPath", cmp.Or(p.path, "/")), in.text("Matcher.HttpCode", cmp.Or(p.matcher, "200-399"))
	switch {
	case p.timeout > p.interval:
		invalidValue.refuse("The health check's timeout of %d is longer than its interval of %d", p.timeout, p.interval)
	case !strings.HasPrefix(p.path, "/") || !httpCodes.MatchString(p.matcher):
		invalidValue.refuse("The health check's path '%s' or matcher '%s' is not valid", p.path, p.matcher)
	case p.protocol == "TCP" && (in.has("HealthCheckPath") || in.has("Matcher")):
		invalidValue.refuse("A TCP health check has neither a path nor a matcher")
	case p.protocol == "TCP":
		p.path, p.matcher = "", ""
	}
	return p
}

func (r *request) namedTargetGroup() *targetGroup {
	return byARN(r.targetGroups, r.in.need("TargetGroupArn"))
}

func (c *Cloud) targetGroupNamed(name string) *targetGroup {
	return first(sortedValues(c.targetGroups), func(tg *targetGroup) bool { return strings.EqualFold(tg.name, name) })
}

func (c *Cloud) targetGroupView(tg *targetGroup) doc {
	p := tg.check
	view := doc{
		"TargetGroupArn": tg.arn, "TargetGroupName": tg.name, "Protocol": tg.protocol, "Port": tg.port, "VpcId": tg.vpc.id,
		"TargetType": "instance", "IpAddressType": "ipv4", "LoadBalancerArns": []string{},
		"HealthCheckEnabled": true, "HealthCheckProtocol": p.protocol, "HealthCheckPort": trafficPort, "HealthCheckPath": opt(p.path),
		"HealthCheckIntervalSeconds": p.interval, "HealthCheckTimeoutSeconds": p.timeout,
		"HealthyThresholdCount": p.healthy, "UnhealthyThresholdCount": p.unhealthy,
	}
	if p.port != 0 {
		view["HealthCheckPort"] = p.port
	}
	if p.matcher != "" {
		view["Matcher"] = doc{"HttpCode": p.matcher}
	}
	if b := c.balancerOf(tg); b != nil {
		view["LoadBalancerArns"] = []string{b.arn}
	}
	return view
}

func createTargetGroup(r *request) doc {
	if style := r.in.text("TargetType", "instance"); style != "instance" || !oneOf(r.in.need("Protocol"), protocols...) {
		unmodelled("target groups of type %s and protocol %s", style, r.in.str("Protocol"))
	}
	r.in.choice("IpAddressType", "ipv4", "ipv4")
	if !r.vpcs.exists(r.in.need("VpcId")) {
		invalidValue.refuse("The VPC ID '%s' is not found", r.in.str("VpcId"))
	}
	tg := &targetGroup{
		elbEntity: elbEntity{name: r.in.matching("Name", balancerName), tags: r.newELBTags()},
		vpc:       r.vpcs.get(r.in.str("VpcId")), protocol: r.in.str("Protocol"), port: r.in.needNumber("Port", 1, 65535),
		check: r.probe(probe{protocol: "TCP", interval: 30, healthy: 5, unhealthy: 2}), attributes: defaultsOf(targetGroupDefaults),
	}
	if tg.protocol != "TCP" {
		tg.attributes[cutAfterDraining] = "true"
	}
	if old := r.targetGroupNamed(tg.name); old != nil {
		sameTraffic := old.vpc == tg.vpc && old.protocol == tg.protocol && old.port == tg.port
		if !sameTraffic || old.check != tg.check || !maps.Equal(old.tags, tg.tags) {
			refuse("DuplicateTargetGroupName", "A target group with the same name '%s' exists, but with different settings", tg.name)
		}
		return doc{"TargetGroups": []doc{r.targetGroupView(old)}}
	}
	tg.arn = regionalARN(elbName, "targetgroup/"+tg.name+"/"+r.newID("target group " + tg.name)[:16])
	r.targetGroups[tg.arn] = tg
	return doc{"TargetGroups": []doc{r.targetGroupView(tg)}}
}

func describeTargetGroups(r *request) doc {
	r.oneSelector("LoadBalancerArn", "TargetGroupArns", "Names")
	found := mapSlice(r.in.atMost("TargetGroupArns", 20), func(arn string) *targetGroup { return byARN(r.targetGroups, arn) })
	for _, name := range r.in.atMost("Names", 20) {
		if r.targetGroupNamed(name) == nil {
			refuse("TargetGroupNotFound", "One or more target groups not found")
		}
		found = append(found, r.targetGroupNamed(name))
	}
	if len(found) == 0 {
		found = sortedValues(r.targetGroups)
	}
	if r.in.has("LoadBalancerArn") {
		b := byARN(r.balancers, r.in.str("LoadBalancerArn"))
		found = filterSlice(found, func(tg *targetGroup) bool { return r.balancerOf(tg) == b })
	}
	return elbPage(r, "TargetGroups", found, func(tg *targetGroup) string { return tg.arn }, r.targetGroupView)
}

func modifyTargetGroup(r *request) doc {
	tg := r.namedTargetGroup()
	tg.check = r.probe(tg.check)
	return doc{"TargetGroups": []doc{r.targetGroupView(tg)}}
}

func deleteTargetGroup(r *request) doc {
	tg := r.targetGroups[r.in.need("TargetGroupArn")]
	if tg == nil {
		return nil
	}
	if r.balancerOf(tg) != nil || r.now.Before(tg.heldUntil) {
		refuse("ResourceInUse", "Target group '%s' is currently in use by a listener or a rule", tg.arn)
	}
	delete(r.targetGroups, tg.arn)
	return nil
}
