//go:build e2e && linux

package aws

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

// joined is a cluster file whose machines join EKS through nodeadm.
type joined struct {
	*testenv.Cluster
	aws *eksRegion
	// owner does what the account's owner would do without drover.
	owner sdk.Config
	// targetGroups and revision are what earlier steps have put in the file.
	targetGroups string
	revision     int
}

func newJoined(t *testing.T, target string) *joined {
	j := &joined{aws: newEKSRegion(t)}
	j.Cluster = &testenv.Cluster{Name: "shop", Dir: t.TempDir(), Binary: filepath.Join(testenv.Root(), "bin", "drover"), Target: "protect: false\n" + target}
	client, stop := j.aws.Client()
	t.Cleanup(stop)
	owner := j.aws.User("owner")
	j.owner = sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: new("http://127.0.0.1:1"), HTTPClient: client,
		Credentials: credentials.NewStaticCredentialsProvider(owner.AccessKeyID, owner.SecretAccessKey, ""),
	}
	return j
}

// logIn gives drover, and the kubectl that runs it, only the printed policy.
func (j *joined) logIn(t *testing.T) {
	j.Env = j.aws.as(j.Run(t, "iam-policy"))
}

type step struct {
	name string
	run  func(*testing.T)
}

func (j *joined) take(t *testing.T, steps ...step) {
	for _, step := range steps {
		if !t.Run(step.name, step.run) {
			for _, i := range j.aws.Instances() {
				journal, _ := j.exec(i, "systemctl list-jobs; journalctl --no-pager --lines=15 --unit=nodeadm-config --unit=nodeadm-run; journalctl --no-pager --lines=25")
				t.Logf("%s:\n%s", i.ID, journal)
			}
			t.FailNow()
		}
	}
	for _, call := range j.aws.Calls() {
		if strings.Contains(call.Error, "Denied") || strings.Contains(call.Error, "Unauthorized") || call.Error == "NotModelled" {
			t.Errorf("%+v", call)
		}
	}
}

// exec runs a script on a machine, without drover.
func (j *joined) exec(i awsdouble.Instance, script string) (string, error) {
	var out bytes.Buffer
	err := j.aws.host.Machine(i.ID).Exec(context.Background(), provider.Command{Args: []string{"sh", "-ec", script}, Stdout: &out, Stderr: &out})
	return strings.TrimSpace(out.String()), err
}

func (j *joined) expectOn(t *testing.T, i awsdouble.Instance, script, want string) {
	t.Helper()
	if got, err := j.exec(i, script); err != nil || !strings.Contains(got, want) {
		t.Errorf("%s: want %q, got %q and %v", script, want, got, err)
	}
}

func TestNodeadmInNewCluster(t *testing.T) {
	j := newJoined(t, "api: {allow: [203.0.113.0/24]}\neks: {region: "+awsdouble.Region+", nat: single}")
	j.write(t)
	j.logIn(t)
	j.take(t,
		step{"machines join with the pool's settings", j.create},
		step{"the authenticator accepts drover's token, and no other cluster's", j.authenticate},
		step{"a roll fails no request", j.roll},
		step{"the agent drains a machine that AWS terminates, and completes its hook", j.terminate},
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
    targetGroups: [%s]
    roll: {soak: 0s, surge: 2}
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
		j.expectOn(t, i, "systemctl show --property=SubState drover", "running")
	}
	j.expectOn(t, instances[0], "cloud-init schema --system", "Valid schema user-data")
}

func (j *joined) authenticate(t *testing.T) {
	for _, variable := range j.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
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
		Name: new("web"), Type: elbtypes.LoadBalancerTypeEnumNetwork, Subnets: network.SubnetIds, SecurityGroups: []string{*network.ClusterSecurityGroupId},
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
	_, err := autoscaling.NewFromConfig(j.owner).TerminateInstanceInAutoScalingGroup(t.Context(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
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

func TestNodeadmInAttachedCluster(t *testing.T) {
	j := newJoined(t, "eks: {region: "+awsdouble.Region+", cluster: shop}")
	j.createWithAWSAuth(t)
	j.writeWorkers(t, "true")
	j.logIn(t)
	j.take(t,
		step{"a machine joins by its row in aws-auth", j.attach},
		step{"a failing cloudInit keeps the node out", j.failCloudInit},
		step{"an agent that cannot be fetched keeps the node out", j.failFetch},
		step{"down removes only its own row", func(t *testing.T) {
			j.Run(t, "down", "--yes")
			if rows := j.authRows(t); strings.Contains(rows, "system:nodes") || !strings.Contains(rows, "role/support") {
				t.Errorf("got %s", rows)
			}
		}})
}

func (j *joined) writeWorkers(t *testing.T, command string) {
	j.Write(t, "pools: {workers: {size: 1, machine: m5.large, roll: {soak: 0s}, cloudInit: %q}}", "#!/bin/sh\n"+command+"\n")
}

// createWithAWSAuth makes a cluster that has no access entries.
func (j *joined) createWithAWSAuth(t *testing.T) {
	ctx, network := t.Context(), ec2.NewFromConfig(j.owner)
	created, err := network.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new(vpc.String())})
	testenv.Must(t, err)
	role, err := iam.NewFromConfig(j.owner).CreateRole(ctx, &iam.CreateRoleInput{
		RoleName:                 new("their-cluster"),
		AssumeRolePolicyDocument: new(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": {"Service": "eks.amazonaws.com"}, "Action": "sts:AssumeRole"}]}`),
	})
	testenv.Must(t, err)
	var subnets []string
	for n, zone := range []string{"a", "b"} {
		testenv.Eventually(t, "a subnet", func() error {
			subnet, err := network.CreateSubnet(ctx, &ec2.CreateSubnetInput{
				VpcId: created.Vpc.VpcId, AvailabilityZone: new(awsdouble.Region + zone), CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", n+1)),
			})
			if err == nil {
				subnets = append(subnets, *subnet.Subnet.SubnetId)
			}
			return err
		})
	}
	testenv.Eventually(t, "the cluster's creation", func() error {
		_, err := eks.NewFromConfig(j.owner).CreateCluster(ctx, &eks.CreateClusterInput{
			Name: new("shop"), Version: new("1.34"), RoleArn: role.Role.Arn, ResourcesVpcConfig: &ekstypes.VpcConfigRequest{SubnetIds: subnets},
			AccessConfig: &ekstypes.CreateAccessConfigRequest{AuthenticationMode: ekstypes.AuthenticationModeConfigMap},
		})
		return err
	})
	j.aws.admin.Ctl(t, "create", "configmap", "aws-auth", "-n=kube-system",
		"--from-literal=mapRoles=# the support team\n- {rolearn: 'arn:aws:iam::"+awsdouble.Account+":role/support', username: support, groups: [support]}\n")
	testenv.Eventually(t, "the cluster", func() error {
		cluster, _ := j.aws.EKSCluster("shop")
		return testenv.Expect(cluster.Status == "ACTIVE", "it is %s", cluster.Status)
	})
}

func (j *joined) authRows(t *testing.T) string {
	return j.aws.admin.Ctl(t, "get", "configmap/aws-auth", "-n=kube-system", "-o=jsonpath={.data.mapRoles}")
}

func (j *joined) attach(t *testing.T) {
	j.Up(t)
	j.aws.admin.Node(t, j.aws.Instances()[0].PrivateDNSName)
	if rows := j.authRows(t); !strings.Contains(rows, "system:nodes") || !strings.Contains(rows, "role/support") {
		t.Errorf("got %s", rows)
	}
}

// failRoll expects `up` to fail with a reason, and no new node to register at any time.
func (j *joined) failRoll(t *testing.T, reason string) {
	api := j.aws.admin.CoreV1().Nodes()
	before, err := api.List(t.Context(), metav1.ListOptions{})
	testenv.Must(t, err)
	changes, err := api.Watch(t.Context(), metav1.ListOptions{ResourceVersion: before.ResourceVersion})
	testenv.Must(t, err)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer changes.Stop()
	watching.Go(func() {
		for change := range changes.ResultChan() {
			if change.Type == watch.Added || change.Type == watch.Deleted {
				t.Errorf("%s was %s", change.Object.(*corev1.Node).Name, change.Type)
			}
		}
	})
	t.Log(j.Fails(t, "up --yes", reason).Stderr)
}

func (j *joined) failCloudInit(t *testing.T) {
	j.writeWorkers(t, "echo no such disk; exit 3")
	j.failRoll(t, "cloudInit")
}

func (j *joined) failFetch(t *testing.T) {
	j.aws.Inject(func(call awsdouble.Call) awsdouble.Fault {
		if call.Service == "s3" && strings.Contains(call.Principal, "/i-") {
			return awsdouble.Fail
		}
		return awsdouble.None
	})
	defer j.aws.Inject(nil)
	j.writeWorkers(t, "echo another revision")
	j.failRoll(t, "fetching the agent")
}
