package awsdouble

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A classic is a Classic Load Balancer, as Kubernetes makes for a Service. It carries no traffic.
type classic struct {
	elbEntity
	placement
	dnsName    string
	created    time.Time
	listeners  []classicListener
	instances  []*instance
	check      doc
	attributes doc
	drain      time.Duration
}

type classicListener struct {
	protocol, instanceProtocol string
	port, instancePort         int
}

// classicVersion is all that tells this API from its successor, whose signing name it shares.
const classicVersion = "2012-06-01"

var checkTarget = regexp.MustCompile(`^(?i)((TCP|SSL):\d{1,5}|HTTPS?:\d{1,5}/.*)$`)

func classicService() *service {
	const name = "LoadBalancerName"
	return &service{
		name: elbName, version: classicVersion, wireProtocol: queryProtocol(), authorize: authorizeClassic,
		operations: map[string]operation{
			"CreateLoadBalancer":                  {createClassic, name + " Listeners Subnets SecurityGroups Scheme Tags"},
			"DescribeLoadBalancers":               {describeClassics, "LoadBalancerNames Marker PageSize"},
			"DeleteLoadBalancer":                  {deleteClassic, name},
			"CreateLoadBalancerListeners":         {createClassicListeners, name + " Listeners"},
			"DeleteLoadBalancerListeners":         {deleteClassicListeners, name + " LoadBalancerPorts"},
			"AttachLoadBalancerToSubnets":         {setClassicSubnets, name + " Subnets"},
			"DetachLoadBalancerFromSubnets":       {setClassicSubnets, name + " Subnets"},
			"ApplySecurityGroupsToLoadBalancer":   {setClassicSecurityGroups, name + " SecurityGroups"},
			"ConfigureHealthCheck":                {configureClassicCheck, name + " HealthCheck"},
			"DescribeLoadBalancerAttributes":      {describeClassicAttributes, name},
			"ModifyLoadBalancerAttributes":        {modifyClassicAttributes, name + " LoadBalancerAttributes"},
			"RegisterInstancesWithLoadBalancer":   {registerWithClassic, name + " Instances"},
			"DeregisterInstancesFromLoadBalancer": {deregisterFromClassic, name + " Instances"},
			"DescribeInstanceHealth":              {describeClassicHealth, name + " Instances"},
			"AddTags":                             {tagClassic, "LoadBalancerNames Tags"},
			"RemoveTags":                          {tagClassic, "LoadBalancerNames Tags"},
			"DescribeTags":                        {describeClassicTags, "LoadBalancerNames"},
		},
	}
}

func classicARN(name string) string { return regionalARN(elbName, "loadbalancer/"+name) }

func authorizeClassic(r *request) {
	if r.action == "CreateLoadBalancer" {
		r.authorizeELB(nil, classicARN(r.in.str("LoadBalancerName")))
		return
	}
	r.authorizeELB(mapSlice(append(r.in.strs("LoadBalancerNames"), r.in.at("LoadBalancerName").leaves()...), func(name string) resource {
		return resource{arn: classicARN(name), tags: cmp.Or(r.classics[name], &classic{}).tags}
	}), "")
}

func (c *Cloud) classic(name string) *classic {
	if c.classics[name] == nil {
		refuse("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '%s'", name)
	}
	return c.classics[name]
}

func (r *request) namedClassic() *classic { return r.classic(r.in.need("LoadBalancerName")) }

func (c *Cloud) placeClassic(b *classic, subnets []*subnet) {
	c.place(&b.placement, subnets, "interface", "ELB "+b.name)
}

func (r *request) classicListeners(listeners []classicListener) []classicListener {
	r.in.need("Listeners.member.1.Protocol")
	for _, in := range r.in.list("Listeners") {
		in.only("Protocol InstanceProtocol LoadBalancerPort InstancePort")
		l := classicListener{
			protocol: strings.ToUpper(in.need("Protocol")), instanceProtocol: strings.ToUpper(in.text("InstanceProtocol", in.str("Protocol"))),
			port: in.needNumber("LoadBalancerPort", 1, 65535), instancePort: in.needNumber("InstancePort", 1, 65535),
		}
		if !oneOf(l.protocol, "TCP", "HTTP") {
			refuse("UnsupportedProtocol", "The protocol %s is unknown, or needs a certificate", l.protocol)
		}
		if slices.ContainsFunc(listeners, func(other classicListener) bool { return other.port == l.port && other != l }) {
			duplicateListener(l.port)
		}
		listeners = union(listeners, l)
	}
	return listeners
}

func createClassic(r *request) doc {
	b := &classic{created: r.now, listeners: r.classicListeners(nil), attributes: doc{
		"CrossZoneLoadBalancing": doc{"Enabled": false}, "AccessLog": doc{"Enabled": false},
		"ConnectionDraining": doc{"Enabled": false, "Timeout": 300}, "ConnectionSettings": doc{"IdleTimeout": 60},
	}}
	b.name, b.tags = r.in.matching("LoadBalancerName", balancerName), r.newELBTags()
	b.internal = r.in.choice("Scheme", "internet-facing", "internet-facing", "internal") == "internal"
	subnets := r.balancerSubnets(&b.placement, r.in.strs("Subnets"))
	b.groups = r.balancerGroups(b.vpc, r.in.strs("SecurityGroups"))
	if old := r.classics[b.name]; old != nil {
		if old.internal != b.internal || !sameSet(old.listeners, b.listeners) || !sameSet(subnetsOf(old.interfaces), subnets) {
			refuse("DuplicateLoadBalancerName", "Load Balancer named %s already exists and it is configured with different parameters.", b.name)
		}
		return doc{"DNSName": old.dnsName}
	}
	b.arn, b.dnsName = classicARN(b.name), strings.ToLower(b.name)+"."+Region+".elb.invalid"
	b.check = doc{
		"Target": "TCP:" + r.in.str("Listeners.member.1.InstancePort"), "Interval": 30, "Timeout": 5, "HealthyThreshold": 10, "UnhealthyThreshold": 2,
	}
	r.placeClassic(b, subnets)
	r.classics[b.name] = b
	return doc{"DNSName": b.dnsName}
}

func (b *classic) instancesView() doc {
	return doc{"Instances": mapSlice(b.instances, func(i *instance) doc { return doc{"InstanceId": i.id} })}
}

func (b *classic) view() doc {
	return b.instancesView().with(doc{
		"LoadBalancerName": b.name, "DNSName": b.dnsName, "Scheme": b.scheme(), "CreatedTime": b.created, "HealthCheck": b.check,
		"VPCId": b.vpc.id, "Subnets": mapSlice(subnetsOf(b.interfaces), idOf), "AvailabilityZones": b.zones(), "SecurityGroups": mapSlice(b.groups, idOf),
		"ListenerDescriptions": mapSlice(b.listeners, func(l classicListener) doc {
			return doc{"Listener": doc{"Protocol": l.protocol, "LoadBalancerPort": l.port, "InstanceProtocol": l.instanceProtocol, "InstancePort": l.instancePort}}
		}),
	})
}

func describeClassics(r *request) doc {
	found := mapSlice(r.in.atMost("LoadBalancerNames", 20), r.classic)
	if len(found) == 0 {
		found = sortedValues(r.classics)
	}
	return elbPage(r, "LoadBalancerDescriptions", found, func(b *classic) string { return b.name }, (*classic).view)
}

func deleteClassic(r *request) doc {
	if b := r.classics[r.in.need("LoadBalancerName")]; b != nil {
		delete(r.classics, b.name)
		r.removeBalancerInterfaces(&b.placement)
	}
	return nil
}

func createClassicListeners(r *request) doc {
	b := r.namedClassic()
	b.listeners = r.classicListeners(b.listeners)
	return nil
}

func deleteClassicListeners(r *request) doc {
	b := r.namedClassic()
	b.listeners = filterSlice(b.listeners, func(l classicListener) bool { return !oneOf(strconv.Itoa(l.port), r.in.strs("LoadBalancerPorts")...) })
	return nil
}

func setClassicSubnets(r *request) doc {
	b := r.namedClassic()
	ids := union(mapSlice(subnetsOf(b.interfaces), idOf), r.in.strs("Subnets")...)
	if r.action == "DetachLoadBalancerFromSubnets" {
		ids = without(ids, r.in.strs("Subnets")...)
	}
	r.placeClassic(b, r.balancerSubnets(&b.placement, ids))
	return doc{"Subnets": ids}
}

func setClassicSecurityGroups(r *request) doc {
	r.in.need("SecurityGroups.member.1")
	b := r.namedClassic()
	b.groups = r.balancerGroups(b.vpc, r.in.strs("SecurityGroups"))
	r.placeClassic(b, subnetsOf(b.interfaces))
	return doc{"SecurityGroups": mapSlice(b.groups, idOf)}
}

func configureClassicCheck(r *request) doc {
	b, in := r.namedClassic(), r.in.at("HealthCheck")
	interval := in.needNumber("Interval", 5, 300)
	b.check = doc{
		"Target": in.matching("Target", checkTarget), "Interval": interval, "Timeout": in.needNumber("Timeout", 2, min(60, interval-1)),
		"HealthyThreshold": in.needNumber("HealthyThreshold", 2, 10), "UnhealthyThreshold": in.needNumber("UnhealthyThreshold", 2, 10),
	}
	return doc{"HealthCheck": b.check}
}

func describeClassicAttributes(r *request) doc {
	return doc{"LoadBalancerAttributes": r.namedClassic().attributes}
}

func modifyClassicAttributes(r *request) doc {
	b, in := r.namedClassic(), r.in.at("LoadBalancerAttributes")
	if draining := in.at("ConnectionDraining"); draining.flag("Enabled", false) {
		b.drain = seconds(draining.number("Timeout", 300, 1, 3600))
	} else if draining != nil {
		b.drain = 0
	}
	b.attributes = doc{}.with(b.attributes).with(echoed(in, strings.Join(in.names(), " ")))
	return doc{"LoadBalancerName": b.name, "LoadBalancerAttributes": b.attributes}
}

func (r *request) classicInstances(b *classic) []*instance {
	return mapSlice(r.in.list("Instances"), func(in *params) *instance {
		id := in.need("InstanceId")
		if !r.instances.exists(id) || r.instances.get(id).subnet.vpc != b.vpc {
			refuse("InvalidInstance", "%s is not an instance in %s", id, b.vpc.id)
		}
		return r.instances.get(id)
	})
}

func registerWithClassic(r *request) doc {
	b := r.namedClassic()
	b.instances = union(b.instances, filterSlice(r.classicInstances(b), func(i *instance) bool { return !i.gone })...)
	return b.instancesView()
}

// deregister returns how long the instance's connections are given.
func (b *classic) deregister(i *instance) time.Duration {
	if !slices.Contains(b.instances, i) {
		return 0
	}
	b.instances = without(b.instances, i)
	return b.drain
}

func deregisterFromClassic(r *request) doc {
	b := r.namedClassic()
	b.instances = without(b.instances, r.classicInstances(b)...)
	return b.instancesView()
}

func describeClassicHealth(r *request) doc {
	b := r.namedClassic()
	instances := r.classicInstances(b)
	if len(instances) == 0 {
		instances = b.instances
	}
	return doc{"InstanceStates": mapSlice(instances, func(i *instance) doc {
		if i.state == running && slices.Contains(b.instances, i) && oneOf(i.subnet.zone, b.zones()...) {
			return doc{"InstanceId": i.id, "State": "InService", "ReasonCode": "N/A"}
		}
		return doc{"InstanceId": i.id, "State": "OutOfService", "ReasonCode": "Instance"}
	})}
}

func tagClassic(r *request) doc {
	r.in.need("LoadBalancerNames.member.1")
	b := r.classic(r.in.atMost("LoadBalancerNames", 1)[0])
	if r.action == "RemoveTags" {
		b.tags = b.tags.minus(sortedKeys(tagsOf(r.in.list("Tags")))...)
	} else {
		b.tags = elbTags.add(b.tags, r.in.list("Tags"))
	}
	return nil
}

func describeClassicTags(r *request) doc {
	r.in.need("LoadBalancerNames.member.1")
	return doc{"TagDescriptions": mapSlice(mapSlice(r.in.atMost("LoadBalancerNames", tagsAtOnce), r.classic), func(b *classic) doc {
		return doc{"LoadBalancerName": b.name, "Tags": b.tags.view()}
	})}
}
