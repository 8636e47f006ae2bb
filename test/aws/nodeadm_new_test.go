//go:build e2e && linux

package aws

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

func TestNodeadmInNewCluster(t *testing.T) {
	j := newJoined(t, "api: {allow: [203.0.113.0/24]}\neks: {region: "+awsdouble.Region+", nat: single}")
	j.write(t)
	j.logIn(t)
	j.take(t,
		step{"machines join with the pool's settings", j.create},
		step{"the authenticator accepts drover's token, and no other cluster's", j.authenticate},
		step{"a roll fails no request", j.roll},
		step{"the agent drains a machine that AWS terminates, and completes its hook", j.terminate},
		step{"ssh reaches a node", func(t *testing.T) { j.checkSSH(t, "web") }},
		step{"a private API is reached through a node", j.goPrivate},
		step{"a node whose kubelet has stopped is replaced without drover", j.repair},
		step{"down", func(t *testing.T) {
			j.removeBalancer(t)
			j.Run(t, "down", "--yes")
			if left := j.aws.Remains(); len(left) > 0 {
				t.Errorf("down left %q", left)
			}
		}})
}

// webPool has the kubelet settings that clash with nodeadm's defaults unless drover allows for them.
const webPool = `kubernetes: "1.34"
pools:
  web:
    size: 2
    machine: m5.large
    maxPods: 20
    labels: {tier: web}
    taints: ["own=true:PreferNoSchedule"]
    kubelet: {reservedSystemCPUs: "0", shutdownGracePeriod: 10s}
    hookTimeout: 30m
    repairAfter: 10s
    targetGroups: [%s]
    roll: {soak: 0s, surge: 2, joinTimeout: 3m}
    cloudInit: |
      #cloud-config
      runcmd:
        - systemctl restart kubelet
        - systemctl is-active kubelet >/etc/kubelet-during-cloud-init || true
        - echo %d >/etc/revision
`

func (j *joined) write(t *testing.T) { j.Write(t, webPool, j.targetGroups, j.revision) }

func (j *joined) create(t *testing.T) {
	j.Up(t)
	instances := j.aws.Instances()
	if len(instances) != 2 {
		t.Fatalf("got %+v", instances)
	}
	for _, i := range instances {
		node := j.aws.admin.Node(t, i.PrivateDNSName)
		labelled := node.Labels["tier"] == "web" && node.Labels["drover/pool"] == "web"
		tainted := slices.Contains(node.Spec.Taints, corev1.Taint{Key: "own", Value: "true", Effect: corev1.TaintEffectPreferNoSchedule})
		if !labelled || !tainted || node.Status.Capacity.Pods().Value() != 20 {
			t.Errorf("got %v, %v and %v", node.Labels, node.Spec.Taints, node.Status.Capacity)
		}
		if reserved := node.Status.Capacity.Cpu().MilliValue() - node.Status.Allocatable.Cpu().MilliValue(); reserved != 1000 {
			t.Errorf("%dm of CPU is reserved", reserved)
		}
		j.expectOn(t, i, "cat /etc/kubelet-during-cloud-init", "inactive")
		j.expectOn(t, i, "sysctl net.netfilter.nf_conntrack_tcp_timeout_close | tr '\\n' ';'", "= 1;")
		j.expectOn(t, i, "systemctl show --property=SubState drover", "running")
	}
	j.expectOn(t, instances[0], "cloud-init schema --system", "Valid schema user-data")
}

// exportCredentials is for the `drover token` that kubectl runs.
func (j *joined) exportCredentials(t *testing.T) {
	for _, variable := range j.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func (j *joined) authenticate(t *testing.T) {
	j.exportCredentials(t)
	own := j.Kube(t)
	if who := own.Ctl(t, "auth", "whoami", "-o=jsonpath={.status.userInfo.uid}"); !strings.HasPrefix(who, "aws-iam-authenticator:"+awsdouble.Account) {
		t.Errorf("got %s", who)
	}
	token := func(cluster string) string {
		var answer struct{ Status struct{ Token string } }
		testenv.Must(t, json.Unmarshal([]byte(j.Run(t, "token", "--cluster", cluster, "--region", awsdouble.Region)), &answer))
		return answer.Status.Token
	}
	signed, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token("shop"), "k8s-aws-v1."))
	testenv.Must(t, err)
	altered := "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString(regexp.MustCompile(`Signature=\w{8}`).ReplaceAll(signed, []byte("Signature=00000000")))
	for text, accepted := range map[string]bool{token("shop"): true, token("other"): false, altered: false} {
		if result := own.Try("", "get", "nodes", "--token", text); (result.Err == nil) != accepted {
			t.Errorf("got %s", result)
		}
	}
}

// addBalancer puts a Network Load Balancer in front of the example app's node port.
func (j *joined) addBalancer(t *testing.T) {
	ctx, balancing := t.Context(), elb.NewFromConfig(j.owner)
	found, err := eks.NewFromConfig(j.owner).DescribeCluster(ctx, &eks.DescribeClusterInput{Name: new("shop")})
	testenv.Must(t, err)
	network := found.Cluster.ResourcesVpcConfig
	_, err = ec2.NewFromConfig(j.owner).AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{
		GroupId: network.ClusterSecurityGroupId, IpPermissions: []ec2types.IpPermission{{
			IpProtocol: new("tcp"), FromPort: new(int32(80)), ToPort: new(int32(80)), IpRanges: []ec2types.IpRange{{CidrIp: new(office.String() + "/32")}},
		}},
	})
	testenv.Must(t, err)
	balancer, err := balancing.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		Name: new("web"), Type: elbtypes.LoadBalancerTypeEnumNetwork,
		Subnets: network.SubnetIds, SecurityGroups: []string{*network.ClusterSecurityGroupId},
	})
	testenv.Must(t, err)
	group, err := balancing.CreateTargetGroup(ctx, &elb.CreateTargetGroupInput{
		Name: new("web"), Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(30080)), VpcId: network.VpcId,
	})
	testenv.Must(t, err)
	j.targetGroups = *group.TargetGroups[0].TargetGroupArn
	_, err = balancing.ModifyTargetGroupAttributes(ctx, &elb.ModifyTargetGroupAttributesInput{
		TargetGroupArn: &j.targetGroups, Attributes: []elbtypes.TargetGroupAttribute{{Key: new("deregistration_delay.timeout_seconds"), Value: new("10")}},
	})
	testenv.Must(t, err)
	_, err = balancing.CreateListener(ctx, &elb.CreateListenerInput{
		LoadBalancerArn: balancer.LoadBalancers[0].LoadBalancerArn, Protocol: elbtypes.ProtocolEnumTcp, Port: new(int32(80)),
		DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: &j.targetGroups}},
	})
	testenv.Must(t, err)
}

func (j *joined) removeBalancer(t *testing.T) {
	ctx, balancing := t.Context(), elb.NewFromConfig(j.owner)
	found, err := balancing.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{Names: []string{"web"}})
	testenv.Must(t, err)
	_, err = balancing.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: found.LoadBalancers[0].LoadBalancerArn})
	testenv.Must(t, err)
	_, err = balancing.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: &j.targetGroups})
	testenv.Must(t, err)
}

func (j *joined) awaitTargets(t *testing.T) {
	testenv.Eventually(t, "two healthy targets", func() error {
		listeners := j.aws.Listeners()
		return testenv.Expect(len(listeners) == 1 && len(targetsIn(listeners[0], "healthy")) == 2, "got %+v", listeners)
	})
}

func (j *joined) roll(t *testing.T) {
	api := j.aws.admin
	api.Ctl(t, "apply", "-f", filepath.Join(testenv.Root(), "examples", "web", "web.yaml"))
	api.Ctl(t, "set", "env", "deployment/web", "MAX_CONNECTION_AGE="+maxConnectionAge)
	api.Ctl(t, "create", "poddisruptionbudget", "web", "--selector=app=web", "--max-unavailable=1")
	j.addBalancer(t)
	j.write(t)
	j.logIn(t)
	j.Up(t)
	api.Ctl(t, "rollout", "status", "deployment/web", "--timeout=3m")
	j.awaitTargets(t)

	j.revision++
	j.write(t)
	traffic := testenv.StartTraffic(t, 80)
	j.Up(t)
	traffic.Check(t)
	for _, i := range j.aws.Instances() {
		if i.State == "running" {
			j.expectOn(t, i, "cat /etc/revision", "1")
		}
	}
}

func (j *joined) terminate(t *testing.T) {
	api, instances := j.aws.admin, j.aws.Instances()
	node := api.AwaitPods(t, "app=web", 4)[0].Spec.NodeName
	victim := instances[slices.IndexFunc(instances, func(i awsdouble.Instance) bool { return i.PrivateDNSName == node })]
	traffic := testenv.StartTraffic(t, 80)
	scaling := autoscaling.NewFromConfig(j.owner)
	_, err := scaling.TerminateInstanceInAutoScalingGroup(t.Context(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &victim.ID, ShouldDecrementDesiredCapacity: new(false),
	})
	testenv.Must(t, err)
	testenv.Eventually(t, "the machine to end", func() error {
		return testenv.Expect(!slices.ContainsFunc(j.aws.Instances(), func(i awsdouble.Instance) bool { return i.ID == victim.ID }), "its hook is not completed")
	})
	// Had they not been evicted, they would look ready for most of a minute yet.
	if slices.ContainsFunc(api.ReadyPods("default", "app=web"), func(p corev1.Pod) bool { return p.Spec.NodeName == node }) {
		t.Error("a pod was still on it")
	}
	if !slices.ContainsFunc(j.aws.Calls(), func(call awsdouble.Call) bool {
		return call.Action == "CompleteLifecycleAction" && call.Error == "" && strings.HasSuffix(call.Principal, "/"+victim.ID)
	}) {
		t.Error("the machine did not complete its own hook")
	}
	// Its successor joins without drover.
	j.awaitTargets(t)
	traffic.Check(t)
	testenv.Eventually(t, "the cluster to be healthy", func() error {
		status := j.Status(t)
		return testenv.Expect(status.Healthy, "got %+v", status)
	})
}

func (j *joined) goPrivate(t *testing.T) {
	j.exportCredentials(t)
	public := j.Kube(t)
	j.Target = strings.Replace(j.Target, "allow: [203.0.113.0/24]", "private: true", 1)
	j.write(t)
	j.Up(t)
	if result := public.Try("", "get", "nodes", "--request-timeout=5s"); result.Err == nil {
		t.Errorf("the public address still answers: %s", result)
	}
	if status := j.Status(t); !status.Healthy {
		t.Errorf("got %+v", status)
	}
	tunnel := j.Start("tunnel")
	defer tunnel.Kill()
	tunnel.AwaitOutput(t, "is open")
	path := filepath.Join(j.Dir, "tunnelled")
	testenv.Must(t, os.WriteFile(path, []byte(j.Run(t, "kubeconfig", "--server", "https://127.0.0.1:16443")), 0o600))
	testenv.Connect(t, path).Ctl(t, "get", "deployment/web")
}

func (j *joined) repair(t *testing.T) {
	api, victim := j.aws.admin, j.aws.Instances()[0]
	// Otherwise the budget holds the repair back until Kubernetes itself deletes the pods, after 5 minutes.
	api.Ctl(t, "patch", "poddisruptionbudget/web", "--patch", `{"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}`)
	j.expectOn(t, victim, "systemctl stop kubelet", "")
	testenv.Eventually(t, "another node", func() error {
		nodes := strings.Fields(api.Ctl(t, "get", "nodes", "-o=name"))
		others := slices.DeleteFunc(nodes, func(name string) bool { return name == "node/"+victim.PrivateDNSName })
		return testenv.Expect(len(others) == 2, "the console has:\n%s", j.aws.Console(victim.ID))
	})
	testenv.Eventually(t, "its pods to move", func() error {
		pods := slices.DeleteFunc(api.ReadyPods("default", "app=web"), func(p corev1.Pod) bool { return p.Spec.NodeName == victim.PrivateDNSName })
		return testenv.Expect(len(pods) == 4, "%d are ready elsewhere", len(pods))
	})
}
