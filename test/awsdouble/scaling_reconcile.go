package awsdouble

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const retryDelay = 30 * time.Second

// RefuseLaunches calls f for each launch. An empty cause allows it. Any other makes a failed
// activity, which is retried every 30 seconds, or an error in the answer to LaunchInstances. f runs
// with the lock held, so it must not call the cloud. Nil clears it.
func (c *Cloud) RefuseLaunches(f func(group, instanceType, zone string, spot bool) (cause string)) {
	c.read(func() { c.refuseLaunch = f })
}

// reconcile is what Auto Scaling does without a request.
func (c *Cloud) reconcile() {
	for _, g := range sortedValues(c.groups) {
		c.release(g)
		if g.deleting {
			if len(g.members) == 0 {
				delete(c.groups, g.name)
			}
			continue
		}
		c.replaceUnhealthy(g)
		c.scaleOut(g)
		c.scaleIn(g)
		c.rebalance(g)
	}
	c.checkWatches()
}

// active returns the members that count towards the desired capacity.
func (g *group) active() []*instance {
	return filterSlice(g.members, func(i *instance) bool { return !i.leaving() })
}

// release removes the members whose termination is complete.
func (c *Cloud) release(g *group) {
	for _, i := range g.members {
		if i.lifecycle == terminatingProceed && i.state == terminated {
			i.activity.end(c.now, "Successful", "")
			g.members, i.group = without(g.members, i), nil
		}
	}
}

func (c *Cloud) replaceUnhealthy(g *group) {
	for _, i := range g.active() {
		if g.runs("HealthCheck") && (!oneOf(i.state, pending, running) || c.failsBalancer(g, i)) {
			i.unhealthy = true
		}
		if i.unhealthy && g.runs("ReplaceUnhealthy") && g.runs("Terminate") {
			c.startTermination(i, "it failed a health check")
		}
	}
}

func (c *Cloud) failsBalancer(g *group, i *instance) bool {
	if !strings.Contains(g.healthCheck, "ELB") || i.lifecycle != inService || c.now.Before(i.since.Add(seconds(g.graceSeconds))) {
		return false
	}
	return slices.ContainsFunc(c.targetGroupsOf(g), func(tg *targetGroup) bool {
		// AWS documents this of an instance that has left a classic load balancer. Assuming it here too is the harsher case.
		state, reason := c.health(tg, tg.target(i, tg.port))
		return state == "unhealthy" || reason == "Target.NotRegistered"
	})
}

func (c *Cloud) mayLaunch(g *group) bool { return g.runs("Launch") && !c.now.Before(g.retryAt) }

func (c *Cloud) retryLater(g *group) {
	g.retryAt = c.now.Add(retryDelay)
	c.wake(retryDelay)
}

func zoneSizes(members []*instance) map[string]int {
	sizes := map[string]int{}
	for _, i := range members {
		sizes[i.subnet.zone]++
	}
	return sizes
}

// emptiest returns the subnet with the most room in the zone with the fewest members.
func (g *group) emptiest(subnets []*subnet) *subnet {
	sizes := zoneSizes(g.active())
	return slices.MinFunc(subnets, func(a, b *subnet) int {
		return cmp.Or(sizes[a.zone]-sizes[b.zone], strings.Compare(a.zone, b.zone), b.free()-a.free())
	})
}

// scaleOut falls back on other zones when one refuses.
func (c *Cloud) scaleOut(g *group) {
	willing := g.subnets
	for c.mayLaunch(g) && len(g.active()) < g.desired {
		s := g.emptiest(willing)
		if c.launchMember(g, s, "the desired capacity is above the actual one").instance != nil {
			continue
		}
		willing = without(willing, s)
		if len(willing) == 0 {
			c.retryLater(g)
		}
	}
}

// An outcome is the result of trying to launch one instance.
type outcome struct {
	instance *instance // nil if it failed
	model    string
	spot     bool
	failure  string
}

func (c *Cloud) launchMember(g *group, s *subnet, cause string) (o outcome) {
	if refused := attempt(func() { c.tryModels(g, s, &o) }); refused != nil {
		o.failure = refused.message
	}
	if o.instance == nil {
		c.begin(g, "Launching a new EC2 instance.  Status Reason: "+o.failure, cause).end(c.now, "Failed", o.failure)
		return o
	}
	o.instance.activity = c.begin(g, "Launching a new EC2 instance: "+o.instance.id, cause)
	return o
}

func (c *Cloud) tryModels(g *group, s *subnet, o *outcome) {
	b := c.launchSpec(g.source.template, g.source.version, c.subnets.get(s.id).vpc)
	if len(c.targetGroupsOf(g)) < len(g.targetGroups) {
		invalidValue.refuse("One or more target groups not found. Validating load balancer configuration failed.")
	}
	inherited := tags{groupTag: g.name}
	for _, key := range g.propagated {
		inherited[key] = g.tags[key]
	}
	o.spot = g.source.spotFor(b, g.active())
	for _, o.model = range g.source.modelsFor(b) {
		o.failure = cmp.Or(c.newAccountRefusal(o.model), c.limitRefusal(o.model, s.zone, o.spot))
		if o.failure == "" && c.refuseLaunch != nil {
			o.failure = c.refuseLaunch(g.name, o.model, s.zone, o.spot)
		}
		reserved, refusal := c.reservationFor(b, o.model, s)
		o.failure = cmp.Or(o.failure, c.diskKeyRefusal(b), refusal)
		if o.failure != "" {
			continue
		}
		o.instance = c.launch(b, o.model, s, o.spot, inherited)
		o.instance.reservation = reserved
		o.instance.membership = membership{group: g, lifecycle: launching, protected: g.protectNew, source: b.source()}
		g.members = append(g.members, o.instance)
		return
	}
}

// nextToTerminate returns the member to terminate: the oldest in a zone that the group has left, or else
// in its fullest zone.
func (g *group) nextToTerminate() *instance {
	active := g.active()
	candidates := filterSlice(active, func(i *instance) bool { return !i.protected })
	if len(candidates) == 0 {
		return nil
	}
	if g.terminationPolicies[0] == "NewestInstance" {
		slices.Reverse(candidates)
	}
	sizes := zoneSizes(active)
	for _, zone := range without(sortedKeys(sizes), g.zones()...) {
		sizes[zone] += len(active)
	}
	return slices.MaxFunc(candidates, func(a, b *instance) int { return sizes[a.subnet.zone] - sizes[b.subnet.zone] })
}

func (c *Cloud) scaleIn(g *group) {
	allowed := g.desired
	if g.spare != nil && strings.HasPrefix(g.spare.lifecycle, launching) {
		allowed++
	}
	for g.runs("Terminate") && len(g.active()) > allowed {
		i := g.nextToTerminate()
		if i == nil {
			return
		}
		c.startTermination(i, "the desired capacity is below the actual one")
	}
}

// rebalance launches a spare into the emptiest zone. Once that is in service, scaleIn does the rest.
func (c *Cloud) rebalance(g *group) {
	active := g.active()
	changing := len(active) != g.desired || slices.ContainsFunc(active, func(i *instance) bool { return i.lifecycle != inService })
	if !g.runs("AZRebalance") || !c.mayLaunch(g) || changing {
		return
	}
	i := g.nextToTerminate()
	s := g.emptiest(g.subnets)
	sizes := zoneSizes(active)
	if i == nil || oneOf(i.subnet.zone, g.zones()...) && sizes[i.subnet.zone]-sizes[s.zone] < 2 {
		return
	}
	g.spare = c.launchMember(g, s, "the zones are out of balance").instance
	if g.spare == nil {
		c.retryLater(g)
	}
}
