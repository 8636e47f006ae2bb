package aws_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

const administratorAccess = "arn:aws:iam::aws:policy/AdministratorAccess"

// drifts checks that `plan` and `status` both have one line of drift for each text, in any order.
func (r *rig) drifts(text string, want ...string) {
	r.Helper()
	plan, status := r.plan(text), r.status(text)
	if !slices.Equal(plan.Drift, status.Drift) || len(plan.Warnings) > 0 {
		r.Fatalf("the plan has %v and warns of %q, and the status has %v", plan.Drift, plan.Warnings, status.Drift)
	}
	lines := cloudkit.Map(plan.Drift, resource.Drift.String)
	missing := cloudkit.Filter(want, func(part string) bool { return !strings.Contains(strings.Join(lines, "\n")+"\n", part) })
	if len(lines) != len(want) || len(missing) > 0 {
		r.Fatalf("the drift is\n%s\nwant %d, with %q", strings.Join(lines, "\n"), len(want), missing)
	}
}

func permission(protocol string, port int32, peer, description string) []ec2types.IpPermission {
	p := ec2types.IpPermission{IpProtocol: &protocol}
	if protocol != "-1" {
		p.FromPort, p.ToPort = &port, &port
	}
	switch note := cloudkit.NilIfZero(description); {
	case strings.HasPrefix(peer, "sg-"):
		p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &peer, Description: note}}
	case strings.Contains(peer, ":"):
		p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &peer, Description: note}}
	default:
		p.IpRanges = []ec2types.IpRange{{CidrIp: &peer, Description: note}}
	}
	return []ec2types.IpPermission{p}
}

func (r *rig) allowIn(group string, rule []ec2types.IpPermission) {
	r.Helper()
	got(r.ec2.AuthorizeSecurityGroupIngress(r.ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: rule}))(r)
}

func (r *rig) allowOut(group string, rule []ec2types.IpPermission) {
	r.Helper()
	got(r.ec2.AuthorizeSecurityGroupEgress(r.ctx, &ec2.AuthorizeSecurityGroupEgressInput{GroupId: &group, IpPermissions: rule}))(r)
}

func (r *rig) revokeAllEgress(group string) {
	r.Helper()
	got(r.ec2.RevokeSecurityGroupEgress(r.ctx, &ec2.RevokeSecurityGroupEgressInput{GroupId: &group, IpPermissions: permission("-1", 0, "0.0.0.0/0", "")}))(r)
}

// addServiceRules adds what the controllers would for a classic load balancer, a network one, and a target group binding.
func (r *rig) addServiceRules(vpc, group string, tags map[string]string) {
	r.Helper()
	classic := *got(r.ec2.CreateSecurityGroup(r.ctx, &ec2.CreateSecurityGroupInput{
		VpcId: &vpc, GroupName: new("k8s-elb-a1"), Description: new("a Service"), TagSpecifications: tagged("security-group", tags),
	}))(r).GroupId
	time.Sleep(slowCloud.Lag)
	r.allowIn(group, permission("-1", 0, classic, ""))
	r.allowIn(group, permission("tcp", 31000, "0.0.0.0/0", "kubernetes.io/rule/nlb/client=a1"))
	r.allowIn(group, permission("tcp", 8080, "10.0.0.0/16", "elbv2.k8s.aws/targetGroupBinding=shared"))
}

func TestWhatIsAddedByHandIsNamedAndSurvives(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file = "oidc: true, serviceAccounts: {shop/web: {}}\npools: {web: {size: 1}}"
		r.up(file)
		out := r.status(file).Cloud
		worker := r.securityGroup(out, "worker")
		r.addServiceRules(out.Network, worker, r.controllerTags())
		time.Sleep(slowCloud.Lag)
		r.drifts(file)
		if text := string(got(json.Marshal(r.plan(file)))(r)); !strings.Contains(text, `"drift":[]`) {
			t.Errorf("the plan is %s", text)
		}

		r.allowIn(worker, permission("tcp", 22, "0.0.0.0/0", "debugging"))
		r.allowIn(r.securityGroup(out, "access"), permission("udp", 53, "::/0", ""))
		r.allowOut(worker, permission("tcp", 25, r.securityGroup(out, "control-plane"), ""))
		r.revokeAllEgress(r.securityGroup(out, "api-lb"))
		r.allowOut(r.securityGroup(out, "api-lb"), permission("tcp", 6443, "10.0.0.0/16", ""))

		admin, role := iam.NewFromConfig(r.admin()), new(r.instances("web")[0].Role)
		got(admin.AttachRolePolicy(r.ctx, &iam.AttachRolePolicyInput{RoleName: role, PolicyArn: new(administratorAccess)}))(r)
		got(admin.PutRolePolicy(r.ctx, &iam.PutRolePolicyInput{RoleName: role, PolicyName: new("drover-extra"), PolicyDocument: new(readQueues)}))(r)
		got(admin.PutRolePermissionsBoundary(r.ctx, &iam.PutRolePermissionsBoundaryInput{
			RoleName: role, PermissionsBoundary: new(administratorAccess),
		}))(r)
		// The first statement is drover's, as IAM rewrites it.
		const trust = `{"Statement": [{"Action": "sts:AssumeRole", "Principal": {"Service": "ec2.amazonaws.com"}, "Effect": "Allow", "Sid": ""},
			{"Effect": "Allow", "Principal": "*", "Action": "sts:AssumeRole"}], "Version": "2012-10-17"}`
		got(admin.UpdateAssumeRolePolicy(r.ctx, &iam.UpdateAssumeRolePolicyInput{RoleName: role, PolicyDocument: new(trust)}))(r)

		private := []ec2types.Filter{{Name: new("tag:drover/resource"), Values: []string{"private-1"}}}
		table := got(r.ec2.DescribeRouteTables(r.ctx, &ec2.DescribeRouteTablesInput{Filters: private}))(r).RouteTables[0]
		gateway := got(r.ec2.DescribeInternetGateways(r.ctx, nil))(r).InternetGateways[0].InternetGatewayId
		got(r.ec2.CreateRoute(r.ctx, &ec2.CreateRouteInput{RouteTableId: table.RouteTableId, DestinationCidrBlock: new("8.8.0.0/16"), GatewayId: gateway}))(r)

		balancers := elb.NewFromConfig(r.admin())
		theirs := got(balancers.CreateTargetGroup(r.ctx, &elb.CreateTargetGroupInput{
			Name: new("theirs"), VpcId: &out.Network, Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(22)),
		}))(r).TargetGroups[0].TargetGroupArn
		time.Sleep(slowCloud.Lag)
		public := got(balancers.DescribeLoadBalancers(r.ctx, &elb.DescribeLoadBalancersInput{Names: []string{"shop-" + r.record().ID + "-public"}}))(r)
		got(balancers.CreateListener(r.ctx, &elb.CreateListenerInput{
			LoadBalancerArn: public.LoadBalancers[0].LoadBalancerArn, Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(2222)),
			DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: theirs}},
		}))(r)
		group := r.group("web").AutoScalingGroupName
		got(r.scaling.AttachLoadBalancerTargetGroups(r.ctx, &autoscaling.AttachLoadBalancerTargetGroupsInput{
			AutoScalingGroupName: group, TargetGroupARNs: []string{*theirs},
		}))(r)
		got(r.scaling.SuspendProcesses(r.ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: group, ScalingProcesses: []string{"ReplaceUnhealthy"}}))(r)
		time.Sleep(time.Minute)

		r.up(file)
		r.drifts(file,
			"security group worker: an ingress rule was added: tcp 22 from 0.0.0.0/0 (debugging)\n",
			"security group worker: an egress rule was added: tcp 25 to control-plane\n",
			"security group access: an ingress rule was added: udp 53 from ::/0\n",
			"security group api-lb: an egress rule was added: tcp 6443 to 10.0.0.0/16\n",
			"security group api-lb: its rule for all egress was replaced by narrower ones\n",
			"role worker: the policy "+administratorAccess+" was attached\n",
			"role worker: the inline policy drover-extra was added\n",
			"role worker: was given the permissions boundary "+administratorAccess+"\n",
			"role worker: its trust policy was changed, and now has: allow sts:AssumeRole to *\n",
			"route table private-1: the route to 8.8.0.0/16 through "+*gateway+" was added\n",
			"balancer public: a listener for TCP 2222 was added\n",
			"group web: the load balancer "+*theirs+" was attached\n",
			"group web: its process ReplaceUnhealthy was suspended\n")
		if r.plan(file).Differs() || !r.status(file).Healthy {
			t.Error("drift counts as a difference, or against health")
		}

		// AWS's guide to restricting a cluster's traffic leaves only such rules.
		r.revokeAllEgress(r.securityGroup(out, "access"))
		r.allowOut(r.securityGroup(out, "access"), permission("tcp", 443, r.securityGroup(out, "access"), ""))
		r.revokeAllEgress(r.securityGroup(out, "control-plane"))
		time.Sleep(slowCloud.Lag)
		r.plans(file, "update security group control-plane: restore its egress rule")
		r.up(file)
	})
}

// copyTemplate gives a group's template a version with another machine type.
func (r *rig) copyTemplate(name *string, description string) (version *string) {
	r.Helper()
	number := got(r.ec2.CreateLaunchTemplateVersion(r.ctx, &ec2.CreateLaunchTemplateVersionInput{
		LaunchTemplateName: name, SourceVersion: new("1"), VersionDescription: cloudkit.NilIfZero(description),
		LaunchTemplateData: &ec2types.RequestLaunchTemplateData{InstanceType: "m6i.large"},
	}))(r).LaunchTemplateVersion.VersionNumber
	return new(fmt.Sprint(*number))
}

func (r *rig) point(pool string, template *string, version string) {
	r.Helper()
	got(r.scaling.UpdateAutoScalingGroup(r.ctx, &autoscaling.UpdateAutoScalingGroupInput{
		AutoScalingGroupName: r.group(pool).AutoScalingGroupName,
		LaunchTemplate:       &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: template, Version: &version},
	}))(r)
}

// loseMachine has a pool's group replace one of its machines, and returns the new one's id.
func (r *rig) loseMachine(pool string) string {
	r.Helper()
	before := ids(r.instances(pool))
	got(r.ec2.TerminateInstances(r.ctx, &ec2.TerminateInstancesInput{InstanceIds: before[:1]}))(r)
	time.Sleep(10 * time.Minute)
	members := cloudkit.Map(r.group(pool).Instances, func(i scalingtypes.Instance) string { return *i.InstanceId })
	return cloudkit.Without(members, before)[0]
}

func TestAnEditOfALaunchTemplateIsCalledThatAndReverted(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file = "bastion: {allow: [203.0.113.0/24]}\nmaintenance: {maxAge: 720h}\npools: {web: {size: 2, tags: {team: web}}, db: {size: 1}}"
		r.up(file)
		own, first := r.group("web").LaunchTemplate.LaunchTemplateName, ids(r.instances("web"))
		got(r.ec2.ModifyLaunchTemplate(r.ctx, &ec2.ModifyLaunchTemplateInput{LaunchTemplateName: own, DefaultVersion: r.copyTemplate(own, "")}))(r)
		r.drifts(file, "group web: someone made version 2 its launch template's default; `drover up` reverts that")
		r.plans(file, "update group web: someone made version 2")
		r.up(file)

		r.point("web", own, "$Latest")
		edited := r.loseMachine("web")
		stays := "group web: the machine " + edited + " comes from a launch template that someone edited\n"
		r.drifts(file, stays, "group web: someone pointed it at version $Latest of its launch template; `drover up` reverts that")
		r.plans(file, "update pool web: someone pointed it at version $Latest of its launch template: go back to drover's", "delete node "+first[0])
		r.sleepUntil(time.Now().Add(time.Hour))
		got(r.maintain(r.ctx, strings.Replace(file, "720h", "1h", 1)))(r)
		if version := *r.group("web").LaunchTemplate.Version; version != "$Latest" || !slices.Contains(ids(r.instances("web")), first[1]) {
			t.Errorf("maintenance left version %s, and the machines %q", version, ids(r.instances("web")))
		}
		r.up(file)
		r.drifts(file, stays)
		r.must(r.tryUp(file, cluster.Options{Replace: true, Pools: []string{"web"}, Node: edited}))
		if now := ids(r.instances("web")); len(now) != 2 || slices.Contains(now, edited) || !slices.Contains(now, first[1]) {
			t.Errorf("the machines are %q", now)
		}

		// Another pool's template must survive, and so must every machine.
		others, before := r.group("db").LaunchTemplate.LaunchTemplateName, ids(r.instances("web"))
		r.point("web", others, "1")
		bastion := r.group("bastion").LaunchTemplate.LaunchTemplateName
		r.point("bastion", bastion, *r.copyTemplate(bastion, ""))
		r.plans(file, "update group bastion: someone pointed it at version 2", "update pool web: someone pointed it at the launch template "+*others+": go back")
		r.up(file)
		r.drifts(file)
		if now := r.group("web").LaunchTemplate; *now.LaunchTemplateName != *own || !slices.Equal(before, ids(r.instances("web"))) {
			t.Errorf("it launches %s, and has %q", *now.LaunchTemplateName, ids(r.instances("web")))
		}

		// A machine from someone's own template has none of the cluster's tags.
		data := &ec2types.RequestLaunchTemplateData{ImageId: &r.instances("web")[0].Image, InstanceType: "m6i.large"}
		got(r.ec2.CreateLaunchTemplate(r.ctx, &ec2.CreateLaunchTemplateInput{LaunchTemplateName: new("theirs"), LaunchTemplateData: data}))(r)
		time.Sleep(slowCloud.Lag)
		r.point("web", new("theirs"), "1")
		stray := r.loseMachine("web")
		r.up(file)
		if members := r.group("web").Instances; len(members) != 2 || *members[0].InstanceId == stray || *members[1].InstanceId == stray {
			t.Errorf("it has %d machines, or still has %s", len(members), stray)
		}
		got(r.ec2.DeleteLaunchTemplate(r.ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: new("theirs")}))(r)
		r.down(file)
	})
}

func TestDriftOnEKSLeavesOutWhatEKSCreates(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "serviceAccounts: {shop/web: {}}\npools: {web: {size: 1}, batch: {size: 1, managed: true}}"
		e.up(file)
		out := e.status(file).Cloud
		nodes := e.securityGroup(out, "cluster")
		e.addServiceRules(out.Network, nodes, map[string]string{"kubernetes.io/cluster/shop": "owned"})
		time.Sleep(slowCloud.Lag)
		e.drifts(file)

		e.allowIn(nodes, permission("-1", 0, "0.0.0.0/0", ""))
		e.revokeAllEgress(nodes)
		contractor := e.role("contractor", "pods.eks.amazonaws.com")
		got(e.eks.CreateAccessEntry(e.ctx, &eks.CreateAccessEntryInput{ClusterName: &e.name, PrincipalArn: &contractor}))(e.rig)
		got(e.eks.CreateAddon(e.ctx, &eks.CreateAddonInput{ClusterName: &e.name, AddonName: new("metrics-server")}))(e.rig)
		group := new("batch-" + e.record().ID)
		current := got(e.eks.DescribeNodegroup(e.ctx, &eks.DescribeNodegroupInput{ClusterName: &e.name, NodegroupName: group}))(e.rig).Nodegroup
		// The copy has drover's description too.
		template := current.LaunchTemplate.Name
		got(e.eks.UpdateNodegroupVersion(e.ctx, &eks.UpdateNodegroupVersionInput{
			ClusterName: &e.name, NodegroupName: group,
			LaunchTemplate: &ekstypes.LaunchTemplateSpecification{Name: template, Version: e.copyTemplate(template, current.Tags["drover/revision"])},
		}))(e.rig)
		time.Sleep(30 * time.Minute)

		added := []string{
			"security group cluster: an ingress rule was added: all from 0.0.0.0/0\n",
			"EKS cluster shop: an access entry for " + contractor + " was added\n", "EKS cluster shop: the add-on metrics-server was added\n",
			"group batch: someone pointed it at version 2 of its launch template\n",
		}
		e.drifts(file, append(added, "security group cluster: its egress rule was deleted; `drover up`")...)
		edited := ids(e.instances("batch"))
		e.up(file)
		e.drifts(file, added...)
		if now := ids(e.instances("batch")); !slices.Equal(now, edited) {
			t.Errorf("an unchanged file replaced %q with %q", edited, now)
		}

		changed := strings.Replace(file, "managed: true", "managed: true, disk: {size: 70}", 1)
		e.up(changed)
		e.drifts(changed, added[:len(added)-1]...)
		if machines := e.instances("batch"); len(machines) != 1 || machines[0].Type != "m7i.large" {
			t.Errorf("the managed pool has %+v", machines)
		}
	})
}
