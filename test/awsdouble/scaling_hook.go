package awsdouble

import (
	"regexp"
	"slices"
	"time"
)

type hook struct {
	name, transition, fallback, metadata string // the fallback is the result of a timeout
	heartbeatSeconds                     int
}

// A wait is one lifecycle hook that is pending for one instance.
type wait struct {
	hook            hook
	deadline, limit time.Time
}

const (
	launchTransition    = "autoscaling:EC2_INSTANCE_LAUNCHING"
	terminateTransition = "autoscaling:EC2_INSTANCE_TERMINATING"
	hookSettings        = "LifecycleHookName LifecycleTransition HeartbeatTimeout DefaultResult NotificationMetadata"
)

var hookName = regexp.MustCompile(`^[A-Za-z0-9/_-]{1,255}$`)

// HoldHooks says whether hooks wait to be completed although there are no Machines. Otherwise they
// complete themselves after a second, as if each instance had answered.
func (c *Cloud) HoldHooks(hold bool) {
	c.change(func() {
		c.holdHooks = hold
		for _, i := range c.instances.rows {
			for _, w := range i.waits {
				c.answerSoon(i, w)
			}
		}
	})
}

func (h hook) globalSeconds() int { return min(100*h.heartbeatSeconds, 48*60*60) }

func (c *Cloud) awaitHooks(i *instance, transition, state string) {
	for _, h := range i.group.hooks {
		if h.transition == transition && !i.hookless {
			w := &wait{hook: *h, limit: c.now.Add(seconds(h.globalSeconds()))}
			i.waits = append(i.waits, w)
			c.extend(i, w)
			if transition == terminateTransition {
				c.announceTermination(i, h)
			}
			if h.name == drainHook && i.group.manager != nil {
				c.answerDrainHook(i, w)
			} else {
				c.answerSoon(i, w)
			}
		}
	}
	if len(i.waits) == 0 {
		c.proceed(i)
		return
	}
	i.lifecycle, i.activity.status = state, "MidLifecycleAction"
	if i.leaving() {
		i.activity.status = "MidTerminatingLifecycleAction"
	}
}

func (c *Cloud) extend(i *instance, w *wait) {
	delay := min(seconds(w.hook.heartbeatSeconds), w.limit.Sub(c.now))
	w.deadline = c.now.Add(delay)
	c.after(delay, func() {
		if !c.now.Before(w.deadline) {
			c.complete(i, w, w.hook.fallback)
		}
	})
}

func (c *Cloud) answerSoon(i *instance, w *wait) {
	if c.opts.Machines != nil {
		return
	}
	c.after(time.Second, func() {
		if !c.holdHooks {
			c.complete(i, w, "CONTINUE")
		}
	})
}

// complete ends a wait, if it is still on. ABANDON ends the others too, and always in termination.
func (c *Cloud) complete(i *instance, w *wait, result string) {
	if !slices.Contains(i.waits, w) {
		return
	}
	i.waits = without(i.waits, w)
	switch {
	case result == "ABANDON" && !i.leaving():
		c.startTermination(i, "its launch hook was abandoned")
	case result == "ABANDON" || len(i.waits) == 0:
		i.waits = nil
		c.proceed(i)
	}
}

func (g *group) hook(name string) *hook {
	return first(g.hooks, func(h *hook) bool { return h.name == name })
}

func (g *group) putHook(in *params) {
	h := hook{name: in.matching("LifecycleHookName", hookName), fallback: "ABANDON", heartbeatSeconds: 3600}
	old := g.hook(h.name)
	if old != nil {
		h = *old
	}
	h.transition = in.choice("LifecycleTransition", h.transition, launchTransition, terminateTransition)
	h.fallback = in.choice("DefaultResult", h.fallback, "CONTINUE", "ABANDON")
	h.heartbeatSeconds = in.number("HeartbeatTimeout", h.heartbeatSeconds, 30, 7200)
	h.metadata = in.text("NotificationMetadata", h.metadata)
	g.hooks = append(without(g.hooks, old), &h)
}

func putHook(r *request) doc {
	r.undeletedGroup().putHook(r.in)
	return nil
}

func describeHooks(r *request) doc {
	g, names := r.namedGroup(), r.in.atMost("LifecycleHookNames", 50)
	return doc{"LifecycleHooks": mapSlice(filterSlice(g.hooks, func(h *hook) bool { return selects(names, h.name) }), func(h *hook) doc {
		return doc{
			groupName: g.name, "LifecycleHookName": h.name, "LifecycleTransition": h.transition, "DefaultResult": h.fallback,
			"HeartbeatTimeout": h.heartbeatSeconds, "GlobalTimeout": h.globalSeconds(), "NotificationMetadata": opt(h.metadata),
		}
	})}
}

func (r *request) namedHook() (*group, *hook) {
	g := r.namedGroup()
	h := g.hook(r.in.need("LifecycleHookName"))
	if h == nil {
		invalidValue.refuse("No Lifecycle Hook found with name '%s' for group '%s'", r.in.str("LifecycleHookName"), g.name)
	}
	return g, h
}

func (i *instance) waitOn(h *hook) *wait {
	return first(i.waits, func(w *wait) bool { return w.hook.name == h.name })
}

func deleteHook(r *request) doc {
	g, h := r.namedHook()
	g.hooks = without(g.hooks, h)
	result := "CONTINUE"
	if h.transition == launchTransition {
		result = "ABANDON"
	}
	for _, i := range g.members {
		r.complete(i, i.waitOn(h), result)
	}
	return nil
}

func (r *request) namedWait() (*instance, *wait) {
	g, h := r.namedHook()
	id := r.in.need("InstanceId")
	i := r.instances.byID[id]
	if i == nil || i.group != g || i.waitOn(h) == nil {
		invalidValue.refuse("No active Lifecycle Action found with instance ID %s", id)
	}
	return i, i.waitOn(h)
}

func recordHeartbeat(r *request) doc {
	r.extend(r.namedWait())
	return nil
}

func completeAction(r *request) doc {
	i, w := r.namedWait()
	r.complete(i, w, r.in.choice("LifecycleActionResult", "", "CONTINUE", "ABANDON"))
	return nil
}
