package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
)

// balancer is a network load balancer.
type balancer struct {
	arn, host, zone string
	listeners       []elbtypes.Listener
	crossZone       bool
	tags            tags
}

func balancerOf(b elbtypes.LoadBalancer) balancer {
	return balancer{arn: value(b.LoadBalancerArn), host: value(b.DNSName), zone: value(b.CanonicalHostedZoneId)}
}

const crossZone = "load_balancing.cross_zone.enabled"

func (s *services) listBalancers(ctx context.Context) ([]elbtypes.LoadBalancer, error) {
	return collect(ctx, elb.NewDescribeLoadBalancersPaginator(s.elb, &elb.DescribeLoadBalancersInput{PageSize: new(int32(400))}),
		func(page *elb.DescribeLoadBalancersOutput) []elbtypes.LoadBalancer { return page.LoadBalancers })
}

// apiBalancer is the one that operators reach the API at. Machines always use the internal one.
func (l *layout) apiBalancer() *part[balancer] {
	if l.file.API.Private {
		return l.internalBalancer
	}
	return l.publicBalancer
}

// balancerFor is the balancers whose listeners a role's machines are behind.
func (l *layout) balancerFor(role nodegroup.Role) several {
	return map[nodegroup.Role]several{
		nodegroup.ControlPlane: {l.internalBalancer, l.publicBalancer}, nodegroup.Worker: {l.ingressBalancer}, nodegroup.Bastion: {l.bastionBalancer},
	}[role]
}

func (l *layout) addBalancers(internet needed) several {
	l.targetGroups = map[nodegroup.Role][]*part[targetGroup]{}
	public, ingress, bastion := !l.file.API.Private, l.amazon.Ingress, l.amazon.Bastion != nil
	drain := int(l.amazon.APIDrain.Seconds())
	api := func(name string, wanted bool) *part[targetGroup] {
		// Watches never end by themselves.
		return l.addTargetGroup(nodegroup.ControlPlane, targetDesign{name: name, wanted: wanted, port: boot.APIPort, check: "HTTPS", path: "/readyz", drain: drain, cut: true})
	}
	web := func(name string, port int) *part[targetGroup] {
		// The node's network is judged, since the node port is closed until an ingress controller is installed.
		return l.addTargetGroup(nodegroup.Worker, targetDesign{
			name: fmt.Sprint(name, port), wanted: ingress != nil, port: port, check: "HTTP", checkPort: podnet.HealthPort, path: podnet.ServingPath,
			drain: int(value(ingress).Drain.Seconds()), keepSource: true,
		})
	}
	l.internalBalancer = l.addBalancer("internal", "machines' way to the API", internalFirewall, nil, map[int]*part[targetGroup]{
		boot.APIPort:  api("api", true),
		boot.JoinPort: l.addTargetGroup(nodegroup.ControlPlane, targetDesign{name: "join", wanted: true, port: boot.JoinPort, check: "TCP", drain: drain, cut: true}),
	})
	l.publicBalancer = l.addBalancer("public", "operators' way to the API", publicFirewall, internet, map[int]*part[targetGroup]{boot.APIPort: api("public", public)})
	l.ingressBalancer = l.addBalancer("ingress", "ports 80 and 443", ingressFirewall, internet, map[int]*part[targetGroup]{
		80: web("http", value(ingress).HTTP), 443: web("tls", value(ingress).HTTPS),
	})
	l.bastionBalancer = l.addBalancer("bastion", "a fixed name for the bastion", sshFirewall, internet, map[int]*part[targetGroup]{
		sshPort: l.addTargetGroup(nodegroup.Bastion, targetDesign{name: "ssh", wanted: bastion, port: sshPort, check: "TCP", drain: 10, cut: true}),
	})
	return several{l.internalBalancer, l.publicBalancer, l.ingressBalancer, l.bastionBalancer}
}

// addBalancer adds one that is wanted if its security group is. Without internet it is internal.
func (l *layout) addBalancer(name, purpose, firewallName string, internet needed, ports map[int]*part[targetGroup]) *part[balancer] {
	firewall, scheme := l.firewalls[firewallName], elbtypes.LoadBalancerSchemeEnumInternal
	needs := several{firewall, l.subnetList(), l.formerTargets, allOf(slices.Collect(maps.Values(ports)))}
	if internet != nil {
		needs, scheme = append(needs, internet), elbtypes.LoadBalancerSchemeEnumInternetFacing
	}
	return add(l, &part[balancer]{
		Description: resource.Description{Kind: "balancer", Name: name, Purpose: purpose}, wanted: firewall.wanted,
		handover: handover[balancer]{declare: declareBalancer(name, firewallName, internet != nil, ports)},
		find: func(ctx context.Context) (balancer, bool, error) {
			all, err := l.balancers.get(ctx)
			for _, b := range all {
				if value(b.LoadBalancerName) == l.short(name) {
					state, err := l.readBalancer(ctx, balancerOf(b))
					return ifStillThere(l, state, err)
				}
			}
			return balancer{}, false, err
		},
		create: func(ctx context.Context) (state balancer, err error) {
			// Repeating it gives the same balancer.
			err = poll(ctx, propagation, func(err error) bool { return absent(err) || hasCode(err, "InvalidSecurityGroup", "InvalidSubnet") }, func() error {
				out, err := l.elb.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
					Name: new(l.short(name)), Type: elbtypes.LoadBalancerTypeEnumNetwork, Scheme: scheme,
					Subnets: l.subnetIDs(internet != nil), SecurityGroups: []string{firewall.id()}, Tags: l.tagsFor(name).forELB(),
				})
				if err == nil {
					state = balancerOf(out.LoadBalancers[0])
				}
				return err
			})
			state.tags = l.tagsFor(name)
			return state, err
		},
		fixes: func(b balancer) []fix {
			// A zone's own machines may all be down, or not exist.
			fixes := when(!b.crossZone, "balance across zones", func(ctx context.Context) error {
				return errorOf(l.elb.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
					LoadBalancerArn: &b.arn, Attributes: []elbtypes.LoadBalancerAttribute{{Key: new(crossZone), Value: new("true")}},
				}))
			})
			for _, port := range slices.Sorted(maps.Keys(ports)) {
				fixes = append(fixes, l.listenerFixes(b, int32(port), ports[port])...)
			}
			return append(fixes, l.elbTagFixes(b.arn, l.tagsFor(name), b.tags)...)
		},
		remove: func(ctx context.Context, b balancer) error { return l.deleteBalancer(ctx, b.arn) },
	}, needs)
}

func (s *services) deleteBalancer(ctx context.Context, arn string) error {
	return release(ctx, func() error {
		return errorOf(s.elb.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: &arn}))
	})
}

func (l *layout) readBalancer(ctx context.Context, b balancer) (balancer, error) {
	err := together(func() (err error) {
		b.listeners, err = collect(ctx, elb.NewDescribeListenersPaginator(l.elb, &elb.DescribeListenersInput{LoadBalancerArn: &b.arn}),
			func(page *elb.DescribeListenersOutput) []elbtypes.Listener { return page.Listeners })
		return err
	}, func() error {
		out, err := l.elb.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &b.arn})
		b.crossZone = slices.ContainsFunc(value(out).Attributes, func(a elbtypes.LoadBalancerAttribute) bool {
			return value(a.Key) == crossZone && value(a.Value) == "true"
		})
		return err
	}, func() error {
		found, err := l.elbTags(ctx, []string{b.arn})
		b.tags = found[b.arn]
		return err
	})
	return b, err
}

func (l *layout) listenerFixes(b balancer, port int32, to *part[targetGroup]) []fix {
	forward := []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: new(to.id())}}
	reason := fmt.Sprintf("lead port %d to %s", port, to.Name)
	for _, listener := range b.listeners {
		if value(listener.Port) == port {
			right := slices.ContainsFunc(listener.DefaultActions, func(a elbtypes.Action) bool { return value(a.TargetGroupArn) == to.id() })
			return when(!right, reason, func(ctx context.Context) error {
				return errorOf(l.elb.ModifyListener(ctx, &elb.ModifyListenerInput{ListenerArn: listener.ListenerArn, DefaultActions: forward}))
			})
		}
	}
	return when(true, reason, func(ctx context.Context) error {
		return errorOf(l.elb.CreateListener(ctx, &elb.CreateListenerInput{LoadBalancerArn: &b.arn, Protocol: elbtypes.ProtocolEnumTcp, Port: &port, DefaultActions: forward}))
	})
}

func (t tags) forELB() []elbtypes.Tag {
	return tagsAs(t, func(key, value *string) elbtypes.Tag { return elbtypes.Tag{Key: key, Value: value} })
}

// elbTags reads those of balancers or of target groups, by ARN.
func (s *services) elbTags(ctx context.Context, arns []string) (map[string]tags, error) {
	found := map[string]tags{}
	for batch := range slices.Chunk(arns, 20) {
		out, err := s.elb.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: batch})
		if err != nil {
			return nil, err
		}
		for _, described := range out.TagDescriptions {
			found[value(described.ResourceArn)] = tagsFrom(described.Tags, func(tag elbtypes.Tag) (_, _ *string) { return tag.Key, tag.Value })
		}
	}
	return found, nil
}

func (l *layout) elbTagFixes(arn string, wanted, had tags) []fix {
	return tagFixes(wanted, had, l.wasOurs, func(ctx context.Context, set tags) error {
		return errorOf(l.elb.AddTags(ctx, &elb.AddTagsInput{ResourceArns: []string{arn}, Tags: set.forELB()}))
	}, func(ctx context.Context, keys []string) error {
		return errorOf(l.elb.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{arn}, TagKeys: keys}))
	})
}
