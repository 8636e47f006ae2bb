package awsdouble

import (
	"cmp"
	"strings"
)

type listener struct {
	elbEntity
	balancer    *balancer
	protocol    string
	port        int
	targetGroup *targetGroup
}

// protocols are those of a network load balancer that need no certificate.
var protocols = []string{"TCP", "UDP", "TCP_UDP"}

func listenerARN(balancerARN, id string) string {
	return strings.Replace(balancerARN, ":loadbalancer/", ":listener/", 1) + "/" + id
}

func (c *Cloud) listenersOf(b *balancer) []*listener {
	return filterSlice(sortedValues(c.listeners), func(l *listener) bool { return l.balancer == b })
}

// balancerOf returns the one that forwards to a target group, or nil.
func (c *Cloud) balancerOf(tg *targetGroup) *balancer {
	for _, l := range c.listeners {
		if l.targetGroup == tg {
			return l.balancer
		}
	}
	return nil
}

func (l *listener) view() doc {
	arn := l.targetGroup.arn
	return doc{
		"ListenerArn": l.arn, "LoadBalancerArn": l.balancer.arn, "Protocol": l.protocol, "Port": l.port,
		"DefaultActions": []doc{{"Type": "forward", "TargetGroupArn": arn, "ForwardConfig": doc{"TargetGroups": []doc{{"TargetGroupArn": arn}}}}},
	}
}

// configured returns a listener as the request changes it, and any other that has its port.
func (r *request) configured(l listener) (next listener, rival *listener) {
	l.protocol, l.port = r.in.choice("Protocol", l.protocol, protocols...), r.in.number("Port", l.port, 1, 65535)
	if actions := r.in.list("DefaultActions"); len(actions) > 0 {
		action := actions[0]
		if len(actions) > 1 || action.str("Type") != "forward" {
			refuse("InvalidLoadBalancerAction", "A network load balancer's listener has one action, which forwards")
		}
		if action.has("ForwardConfig.TargetGroups.member.2") {
			unmodelled("weighted target groups")
		}
		l.targetGroup = byARN(r.targetGroups, cmp.Or(action.str("TargetGroupArn"), action.str("ForwardConfig.TargetGroups.member.1.TargetGroupArn")))
	}
	switch tg := l.targetGroup; {
	case tg.vpc != l.balancer.vpc:
		refuse(badConfiguration, "The target group %s is in another VPC", tg.arn)
	case tg.protocol != l.protocol && tg.protocol != "TCP_UDP":
		refuse("IncompatibleProtocols", "The listener and the target group %s have incompatible protocols", tg.arn)
	case cmp.Or(r.balancerOf(tg), l.balancer) != l.balancer:
		refuse("TargetGroupAssociationLimit", "The target group %s cannot be associated with more than one load balancer", tg.arn)
	}
	return l, first(r.listenersOf(l.balancer), func(other *listener) bool { return other.port == l.port && other.arn != l.arn })
}

func duplicateListener(port int) {
	refuse("DuplicateListener", "A listener already exists on port %d of this load balancer", port)
}

func createListener(r *request) doc {
	r.in.need("Port")
	r.in.need("DefaultActions.member.1.Type")
	l, rival := r.configured(listener{balancer: byARN(r.balancers, r.in.need("LoadBalancerArn"))})
	if rival != nil {
		if rival.protocol != l.protocol || rival.targetGroup != l.targetGroup {
			duplicateListener(l.port)
		}
		return doc{"Listeners": []doc{rival.view()}}
	}
	l.tags = r.newELBTags()
	l.arn = listenerARN(l.balancer.arn, r.newID("listener " + l.targetGroup.name)[:16])
	r.listeners[l.arn] = &l
	return doc{"Listeners": []doc{l.view()}}
}

func describeListeners(r *request) doc {
	r.oneSelector("LoadBalancerArn", "ListenerArns")
	found := mapSlice(r.in.strs("ListenerArns"), func(arn string) *listener { return byARN(r.listeners, arn) })
	if len(found) == 0 {
		found = r.listenersOf(byARN(r.balancers, r.in.need("LoadBalancerArn")))
	}
	return elbPage(r, "Listeners", found, func(l *listener) string { return l.arn }, (*listener).view)
}

func modifyListener(r *request) doc {
	l := byARN(r.listeners, r.in.need("ListenerArn"))
	next, rival := r.configured(*l)
	if rival != nil {
		duplicateListener(next.port)
	}
	*l = next
	return doc{"Listeners": []doc{l.view()}}
}

func deleteListener(r *request) doc {
	delete(r.listeners, byARN(r.listeners, r.in.need("ListenerArn")).arn)
	return nil
}
