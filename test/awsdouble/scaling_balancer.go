package awsdouble

import "time"

// targetGroupsOf leaves out any that was deleted, which nothing prevents.
func (c *Cloud) targetGroupsOf(g *group) []*targetGroup {
	return lookUp(c.targetGroups, g.targetGroups)
}

func lookUp[T comparable](in map[string]T, keys []string) []T {
	var absent T
	return without(mapSlice(keys, func(key string) T { return in[key] }), absent)
}

func (c *Cloud) registerMember(i *instance, targetGroups, classics []string) {
	for _, tg := range lookUp(c.targetGroups, targetGroups) {
		tg.register(i, tg.port)
	}
	for _, b := range lookUp(c.classics, classics) {
		b.instances = union(b.instances, i)
	}
}

// deregisterMember deregisters an instance, and returns how long it will be draining.
func (c *Cloud) deregisterMember(i *instance, targetGroups, classics []string) (drain time.Duration) {
	for _, tg := range lookUp(c.targetGroups, targetGroups) {
		drain = max(drain, c.deregister(tg, tg.target(i, tg.port)))
	}
	for _, b := range lookUp(c.classics, classics) {
		drain = max(drain, b.deregister(i))
	}
	return drain
}

// namedBalancers returns the request's, which must exist in the group's VPC.
func (r *request) namedBalancers(g *group) (targetGroups, classics []string) {
	targetGroups, classics = union(nil, r.in.atMost("TargetGroupARNs", 50)...), union(nil, r.in.atMost("LoadBalancerNames", 50)...)
	v := g.subnets[0].vpc
	for _, arn := range targetGroups {
		if tg := r.targetGroups[arn]; tg == nil || tg.vpc != v {
			invalidValue.refuse("Provided Target Groups may not be valid: %s is not in %s", arn, v.id)
		}
	}
	for _, name := range classics {
		if b := r.classics[name]; b == nil || b.vpc != v {
			invalidValue.refuse("Provided Load Balancers may not be valid: %s is not in %s", name, v.id)
		}
	}
	return targetGroups, classics
}

// balancersAtOnce is how many one call may attach or detach.
const balancersAtOnce = 10

func attachBalancers(r *request) doc {
	g := r.undeletedGroup()
	targetGroups, classics := r.namedBalancers(g)
	if len(targetGroups)+len(classics) > balancersAtOnce {
		invalidValue.refuse("A call may attach at most %d", balancersAtOnce)
	}
	g.targetGroups, g.classics = union(g.targetGroups, targetGroups...), union(g.classics, classics...)
	for _, i := range g.members {
		if i.lifecycle == inService && g.runs("AddToLoadBalancer") {
			r.registerMember(i, targetGroups, classics)
		}
	}
	return nil
}

func detachBalancers(r *request) doc {
	g := r.namedGroup()
	targetGroups, classics := r.in.atMost("TargetGroupARNs", balancersAtOnce), r.in.atMost("LoadBalancerNames", balancersAtOnce)
	if strangers := append(without(targetGroups, g.targetGroups...), without(classics, g.classics...)...); len(strangers) > 0 {
		invalidValue.refuse("Trying to remove %v, which are not part of the group", strangers)
	}
	g.targetGroups, g.classics = without(g.targetGroups, targetGroups...), without(g.classics, classics...)
	for _, i := range g.members {
		r.deregisterMember(i, targetGroups, classics)
	}
	return nil
}
