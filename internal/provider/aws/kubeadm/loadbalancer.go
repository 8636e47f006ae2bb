package kubeadm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

const crossZoneAttribute = "load_balancing.cross_zone.enabled"

type loadBalancerState struct {
	arn, host, hostedZone string
	listeners             []elbtypes.Listener
	crossZone             bool
	provisioning          bool
	tags                  cloudkit.Tags
}

func stateOf(b elbtypes.LoadBalancer) loadBalancerState {
	return loadBalancerState{
		arn: cloudkit.Deref(b.LoadBalancerArn), host: cloudkit.Deref(b.DNSName), hostedZone: cloudkit.Deref(b.CanonicalHostedZoneId),
		provisioning: cloudkit.Deref(b.State).Code == elbtypes.LoadBalancerStateEnumProvisioning,
	}
}

// loadBalancers are the cluster's network load balancers.
type loadBalancers struct {
	*infra.Network
	groups                             *infra.SecurityGroups
	internal, public, ingress, bastion *cloudkit.Resource[loadBalancerState]
	// byRole has the load balancers and target groups that a role's machines are behind.
	byRole             map[nodegroup.Role]cloudkit.Dependencies
	targetGroups       []*targetGroup
	unusedTargetGroups cloudkit.Dependency

	// These list the whole region, once for all resources.
	listed             *cloudkit.Lazy[[]elbtypes.LoadBalancer]
	listedTargetGroups *cloudkit.Lazy[[]elbtypes.TargetGroup]
}

// loadBalancer is one of them, as it is wanted.
type loadBalancer struct {
	*loadBalancers
	name, purpose, securityGroup string
	role                         nodegroup.Role
	internetFacing               bool
	listeners                    []listener
}

type listener struct {
	port   int
	target *targetGroup
}

func addLoadBalancers(n *infra.Network, groups *infra.SecurityGroups) *loadBalancers {
	all := &loadBalancers{
		Network: n, groups: groups, byRole: map[nodegroup.Role]cloudkit.Dependencies{},
		listed: cloudkit.NewLazy(n.LoadBalancers), listedTargetGroups: cloudkit.NewLazy(n.TargetGroups),
	}
	all.unusedTargetGroups = all.addUnusedTargetGroups()
	apiDrain, ingress := int(n.Settings.APIDrain.Seconds()), cloudkit.Deref(n.Settings.Ingress)
	api := func(name string) listener {
		// Watches never end by themselves, so their connections are closed.
		target := &targetGroup{name: name, port: boot.APIPort, check: "HTTPS", path: "/readyz", drainSeconds: apiDrain, closeConnections: true}
		return listener{boot.APIPort, target}
	}
	web := func(port int, name string, nodePort int) listener {
		// The health check is of the node's network, because the node port is closed until an ingress controller is installed.
		return listener{port, &targetGroup{
			name: fmt.Sprint(name, nodePort), port: nodePort, check: "HTTP", checkPort: podnet.HealthPort, path: podnet.ServingPath,
			drainSeconds: int(ingress.Drain.Seconds()), preserveClientIP: true,
			// An upgrade restarts kube-proxy and the pod network. The check fails meanwhile, but the kernel goes on forwarding.
			keepUnhealthy: true,
		}}
	}
	join := listener{boot.JoinPort, &targetGroup{name: "join", port: boot.JoinPort, check: "TCP", drainSeconds: apiDrain, closeConnections: true}}
	ssh := listener{sshPort, &targetGroup{name: "ssh", port: sshPort, check: "TCP", drainSeconds: 10, closeConnections: true}}
	all.internal = all.add(loadBalancer{
		name: "internal", purpose: "the API, for machines", securityGroup: internalLBGroup,
		role: nodegroup.ControlPlane, listeners: []listener{api("api"), join},
	})
	all.public = all.add(loadBalancer{
		name: "public", purpose: "the API, for operators", securityGroup: publicLBGroup, internetFacing: true,
		role: nodegroup.ControlPlane, listeners: []listener{api("public")},
	})
	all.ingress = all.add(loadBalancer{
		name: "ingress", purpose: "ports 80 and 443", securityGroup: ingressLBGroup, internetFacing: true,
		role: nodegroup.Worker, listeners: []listener{web(80, "http", ingress.HTTP), web(443, "tls", ingress.HTTPS)},
	})
	all.bastion = all.add(loadBalancer{
		name: "bastion", purpose: "a fixed name for the bastion", securityGroup: bastionLBGroup, internetFacing: true,
		role: nodegroup.Bastion, listeners: []listener{ssh},
	})
	return all
}

func (all *loadBalancers) all() cloudkit.Dependencies {
	return cloudkit.Dependencies{all.internal, all.public, all.ingress, all.bastion}
}

// api is the one at which operators reach the API. Machines always use the internal one.
func (all *loadBalancers) api() *cloudkit.Resource[loadBalancerState] {
	if all.File.API.Private {
		return all.internal
	}
	return all.public
}

// checkSubnetZones checks that an existing VPC's subnets suit load balancers.
func (c *Cluster) checkSubnetZones(private, public []string) error {
	vpc := cloudkit.Deref(c.Settings.VPC)
	checkDistinct := func(path string, ids, zones []string) error {
		for i, zone := range zones {
			if slices.Contains(zones[:i], zone) {
				return c.File.Problem(fmt.Sprint(path, ".", i), "%s is a second subnet in %s, and a load balancer takes one for each zone", ids[i], zone)
			}
		}
		return nil
	}
	err := cmp.Or(checkDistinct("aws.vpc.private", vpc.Private, private), checkDistinct("aws.vpc.public", vpc.Public, public))
	if missing := cloudkit.Without(private, public); err == nil && len(public) > 0 && len(missing) > 0 {
		return c.File.Problem("aws.vpc.public", "there is no public subnet in %s, so no public load balancer would reach its machines", missing[0])
	}
	return err
}

// add adds a load balancer and its target groups. They are wanted if its security group is.
func (all *loadBalancers) add(b loadBalancer) *cloudkit.Resource[loadBalancerState] {
	b.loadBalancers = all
	group := all.groups.Named(b.securityGroup)
	var targets cloudkit.Dependencies
	for _, l := range b.listeners {
		targets = append(targets, all.addTargetGroup(l.target, b.role, group.Wanted))
	}
	needs := cloudkit.Dependencies{group, all.AllSubnets(), all.unusedTargetGroups, targets}
	if b.internetFacing {
		needs = append(needs, all.InternetGateway)
	}
	added := infra.Add(all.Stack, &cloudkit.Resource[loadBalancerState]{
		Description: resource.Description{Kind: "balancer", Name: b.name, Purpose: b.purpose},
		Wanted:      group.Wanted, Find: b.find, Create: b.create, Fixes: b.fixes, Settings: b.settings,
		Delete: func(ctx context.Context, state loadBalancerState) error {
			return all.DeleteLoadBalancer(ctx, state.arn)
		},
	}, infra.Terraform[loadBalancerState]{Declare: b.declare}, needs)
	cloudkit.ReportDrift(added, b.drift)
	all.byRole[b.role] = append(all.byRole[b.role], targets, added)
	return added
}

func (b loadBalancer) find(ctx context.Context) (loadBalancerState, bool, error) {
	listed, err := b.listed.Get(ctx)
	found, exists := cloudkit.First(listed, func(other elbtypes.LoadBalancer) bool {
		return cloudkit.Deref(other.LoadBalancerName) == b.ShortName(b.name)
	})
	if !exists {
		return loadBalancerState{}, false, err
	}
	state := stateOf(found)
	err = cloudkit.Concurrently(ctx, b.readTags(state.arn, &state.tags), func(ctx context.Context) (err error) {
		in := &elb.DescribeListenersInput{LoadBalancerArn: &state.arn}
		state.listeners, err = awsapi.AllPages(ctx, elb.NewDescribeListenersPaginator(b.ELB, in),
			func(page *elb.DescribeListenersOutput) []elbtypes.Listener { return page.Listeners })
		return err
	}, func(ctx context.Context) error {
		out, err := b.ELB.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &state.arn})
		state.crossZone = slices.ContainsFunc(cloudkit.Deref(out).Attributes, func(a elbtypes.LoadBalancerAttribute) bool {
			return cloudkit.Deref(a.Key) == crossZoneAttribute && cloudkit.Deref(a.Value) == "true"
		})
		return err
	})
	return infra.FoundUnlessDeleted(b.Stack, state, err)
}

func (b loadBalancer) create(ctx context.Context) (state loadBalancerState, err error) {
	in := &elb.CreateLoadBalancerInput{
		Name: new(b.ShortName(b.name)), Type: elbtypes.LoadBalancerTypeEnumNetwork, Scheme: elbtypes.LoadBalancerSchemeEnumInternal,
		Subnets: b.SubnetIDs(b.internetFacing), SecurityGroups: b.groups.IDs(b.securityGroup), Tags: toELB(b.TagsFor(b.name)),
	}
	if b.internetFacing {
		in.Scheme = elbtypes.LoadBalancerSchemeEnumInternetFacing
	}
	tooNew := func(err error) bool {
		return awsapi.IsNotFound(err) || awsapi.HasCode(err, "InvalidSecurityGroup", "InvalidSubnet")
	}
	// Repeating the call returns the same load balancer.
	err = awsapi.RetryIf(ctx, tooNew, func() error {
		out, err := b.ELB.CreateLoadBalancer(ctx, in)
		if err == nil {
			state = stateOf(out.LoadBalancers[0])
		}
		return err
	})
	state.tags = b.TagsFor(b.name)
	return state, err
}

func (s loadBalancerState) listener(port int) (elbtypes.Listener, bool) {
	return cloudkit.First(s.listeners, func(l elbtypes.Listener) bool { return int(cloudkit.Deref(l.Port)) == port })
}

func (b loadBalancer) fixes(state loadBalancerState) []cloudkit.Fix {
	// A zone's own machines may all be down, or not exist.
	fixes := cloudkit.FixIf(!state.crossZone, "balance across zones", func(ctx context.Context) error {
		return cloudkit.Err(b.ELB.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
			LoadBalancerArn: &state.arn, Attributes: []elbtypes.LoadBalancerAttribute{{Key: new(crossZoneAttribute), Value: new("true")}},
		}))
	})
	for _, l := range b.listeners {
		current, exists := state.listener(l.port)
		correct := slices.ContainsFunc(current.DefaultActions, func(a elbtypes.Action) bool {
			return cloudkit.Deref(a.TargetGroupArn) == l.target.ID()
		})
		fixes = append(fixes, cloudkit.FixIf(!correct, fmt.Sprintf("forward port %d to %s", l.port, l.target.name), func(ctx context.Context) error {
			forward := []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: new(l.target.ID())}}
			if exists {
				return cloudkit.Err(b.ELB.ModifyListener(ctx, &elb.ModifyListenerInput{ListenerArn: current.ListenerArn, DefaultActions: forward}))
			}
			return cloudkit.Err(b.ELB.CreateListener(ctx, &elb.CreateListenerInput{
				LoadBalancerArn: &state.arn, Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(l.port)), DefaultActions: forward,
			}))
		})...)
	}
	// It takes minutes, which would otherwise come out of the first machine's joinTimeout.
	wait := cloudkit.FixIf(state.provisioning, "wait until it is active", func(ctx context.Context) error { return b.awaitActive(ctx, state.arn) })
	return slices.Concat(fixes, b.tagFixes(state.arn, b.name, state.tags), wait)
}

func (b loadBalancer) awaitActive(ctx context.Context, arn string) error {
	return awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (string, error) {
		out, err := b.ELB.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{LoadBalancerArns: []string{arn}})
		for _, found := range cloudkit.Deref(out).LoadBalancers {
			switch state := cloudkit.Deref(found.State); state.Code {
			case elbtypes.LoadBalancerStateEnumProvisioning:
				return "it is still being provisioned", nil
			case elbtypes.LoadBalancerStateEnumFailed:
				return "", fmt.Errorf("%s failed (%s); delete it, and run this again", arn, cloudkit.Deref(state.Reason))
			}
		}
		return "", err
	})
}

func (b loadBalancer) declare(x *infra.Export, state loadBalancerState) {
	block := x.Resource("aws_lb", b.name, state.arn).Set("name", tf.String(b.ShortName(b.name))).
		Set("load_balancer_type", tf.String(elbtypes.LoadBalancerTypeEnumNetwork)).Set("internal", tf.Bool(!b.internetFacing)).
		Set("subnets", x.Refs(b.SubnetIDs(b.internetFacing))).Set("security_groups", x.Refs(b.groups.IDs(b.securityGroup))).
		Set("enable_cross_zone_load_balancing", tf.Bool(true)).Set("tags", tf.Map(b.TagsFor(b.name)))
	if b.internetFacing {
		b.DependOnInternetGateway(x, block)
	}
	for _, l := range b.listeners {
		current, _ := state.listener(l.port)
		x.Resource("aws_lb_listener", fmt.Sprint(b.name, "_", l.port), cloudkit.Deref(current.ListenerArn)).
			Set("load_balancer_arn", block.Ref("arn")).Set("protocol", tf.String(elbtypes.ProtocolEnumTcp)).Set("port", tf.Int(l.port)).
			Block("default_action").Set("type", tf.String(elbtypes.ActionTypeEnumForward)).Set("target_group_arn", x.Ref(l.target.ID()))
	}
}

func toELB(tags cloudkit.Tags) []elbtypes.Tag {
	return awsapi.ToList(tags, func(key, value *string) elbtypes.Tag { return elbtypes.Tag{Key: key, Value: value} })
}

// readTags returns a call that reads the tags of a load balancer or a target group.
func (all *loadBalancers) readTags(arn string, tags *cloudkit.Tags) func(context.Context) error {
	return func(ctx context.Context) error {
		found, err := all.ELBTags(ctx, arn)
		*tags = found[arn]
		return err
	}
}

func (all *loadBalancers) tagFixes(arn, name string, current cloudkit.Tags) []cloudkit.Fix {
	return all.TagFixes(all.TagsFor(name), current, func(ctx context.Context, set cloudkit.Tags) error {
		return cloudkit.Err(all.ELB.AddTags(ctx, &elb.AddTagsInput{ResourceArns: []string{arn}, Tags: toELB(set)}))
	}, func(ctx context.Context, keys []string) error {
		return cloudkit.Err(all.ELB.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{arn}, TagKeys: keys}))
	})
}
