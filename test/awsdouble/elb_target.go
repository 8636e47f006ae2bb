package awsdouble

import (
	"cmp"
	"strconv"
	"time"
)

type target struct {
	instance *instance
	port     int
	reported string    // healthy or unhealthy, once a check has spoken
	drained  time.Time // zero unless it is draining
}

// ReportHealth gives the result of a target's health check. With Machines, a target is "initial"
// until it has one.
func (c *Cloud) ReportHealth(targetGroupARN, instanceID string, healthy bool) {
	state := "unhealthy"
	if healthy {
		state = "healthy"
	}
	c.change(func() {
		for _, tg := range lookUp(c.targetGroups, []string{targetGroupARN}) {
			for _, t := range tg.targets {
				if t.instance.id == instanceID {
					t.reported = state
				}
			}
		}
	})
}

func (tg *targetGroup) target(i *instance, port int) *target {
	return first(tg.targets, func(t *target) bool { return t.instance == i && t.port == port })
}

// register also resets a draining target.
func (tg *targetGroup) register(i *instance, port int) {
	if old := tg.target(i, port); old == nil || !old.drained.IsZero() {
		tg.targets = append(without(tg.targets, old), &target{instance: i, port: port})
	}
}

// deregister returns how long the target, which may be nil, has left to drain.
func (c *Cloud) deregister(tg *targetGroup, t *target) time.Duration {
	if t == nil {
		return 0
	}
	if t.drained.IsZero() {
		delay, _ := strconv.Atoi(tg.attributes[drainSeconds])
		if c.balancerOf(tg) == nil || t.instance.state != running {
			delay = 0
		}
		t.drained = c.now.Add(seconds(delay))
		c.after(seconds(delay), func() { tg.targets = without(tg.targets, t) })
	}
	return max(t.drained.Sub(c.now), 0)
}

// forgetTarget takes a terminated instance out of every load balancer.
func (c *Cloud) forgetTarget(i *instance) {
	for _, tg := range c.targetGroups {
		tg.targets = filterSlice(tg.targets, func(t *target) bool { return t.instance != i })
	}
	for _, b := range c.classics {
		b.deregister(i)
	}
}

func (c *Cloud) health(tg *targetGroup, t *target) (state, reason string) {
	switch b := c.balancerOf(tg); {
	case t == nil:
		return "unused", "Target.NotRegistered"
	case !t.drained.IsZero():
		return "draining", "Target.DeregistrationInProgress"
	case b == nil || !oneOf(t.instance.subnet.zone, b.zones()...):
		return "unused", "Target.NotInUse"
	case t.instance.state != running:
		return "unused", "Target.InvalidState"
	case b.state != "active":
		return "initial", "Elb.RegistrationInProgress"
	case t.reported == "unhealthy":
		return "unhealthy", "Target.FailedHealthChecks"
	case t.reported == "" && c.opts.Machines != nil:
		return "initial", "Elb.InitialHealthChecking"
	}
	return "healthy", ""
}

// namedTargets returns those of the request. One that is not an instance gets a placeholder.
func (r *request) namedTargets(tg *targetGroup) []*target {
	return mapSlice(r.in.list("Targets"), func(in *params) *target {
		in.only("Id Port")
		unknown := &instance{entity: entity{id: in.need("Id")}}
		return &target{instance: cmp.Or(r.instances.byID[unknown.id], unknown), port: in.number("Port", tg.port, 1, 65535)}
	})
}

func registerTargets(r *request) doc {
	r.in.need("Targets.member.1.Id")
	tg := r.namedTargetGroup()
	targets := r.namedTargets(tg)
	for _, t := range targets {
		if i := t.instance; !r.instances.exists(i.id) || i.state != running || i.subnet.vpc != tg.vpc {
			refuse("InvalidTarget", "The target '%s' is not a running instance in %s", i.id, tg.vpc.id)
		}
	}
	for _, t := range targets {
		tg.register(t.instance, t.port)
	}
	return nil
}

func deregisterTargets(r *request) doc {
	r.in.need("Targets.member.1.Id")
	tg := r.namedTargetGroup()
	for _, t := range r.namedTargets(tg) {
		r.deregister(tg, tg.target(t.instance, t.port))
	}
	return nil
}

func describeTargetHealth(r *request) doc {
	tg := r.namedTargetGroup()
	targets := r.namedTargets(tg)
	if len(targets) == 0 {
		targets = tg.targets
	}
	return doc{"TargetHealthDescriptions": mapSlice(targets, func(t *target) doc {
		state, reason := r.health(tg, tg.target(t.instance, t.port))
		return doc{
			"Target": doc{"Id": t.instance.id, "Port": t.port}, "HealthCheckPort": cmp.Or(tg.check.port, t.port),
			"TargetHealth": doc{"State": state, "Reason": opt(reason)},
		}
	})}
}
