//go:build e2e && linux

package aws

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

func TestNodeadmInAttachedCluster(t *testing.T) {
	j := newJoined(t, "eks: {region: "+awsdouble.Region+", cluster: shop, ssh: true}")
	j.createWithAWSAuth(t)
	j.writeWorkers(t, "true")
	j.logIn(t)
	j.take(t,
		step{"a machine joins by its row in aws-auth", j.attach},
		step{"a node comes back from a reboot", j.reboot},
		step{"a failing cloudInit keeps the node out", j.failCloudInit},
		step{"an agent that cannot be fetched keeps the node out", j.failFetch},
		step{"a managed pool's machine joins with EKS's settings and the pool's", j.addManaged},
		step{"down removes only its own row", func(t *testing.T) {
			j.Run(t, "down", "--yes")
			if rows := j.authRows(t); strings.Contains(rows, "system:nodes") || !strings.Contains(rows, "role/support") {
				t.Errorf("got %s", rows)
			}
		}})
}

func (j *joined) writeWorkers(t *testing.T, command string, morePools ...string) {
	j.Write(t, "pools:\n  workers: {size: 1, machine: m5.large, roll: {soak: 0s, joinTimeout: 5m}, cloudInit: %q}\n  %s", "#!/bin/sh\n"+command+"\n", strings.Join(morePools, "\n  "))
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
	if rows := j.authRows(t); !strings.Contains(rows, "system:nodes") || !strings.Contains(rows, "# the support team") {
		t.Errorf("got %s", rows)
	}
}

func (j *joined) reboot(t *testing.T) {
	i := j.aws.Instances()[0]
	before := j.aws.admin.Node(t, i.PrivateDNSName).Status.NodeInfo.BootID
	j.aws.reboot(i)
	testenv.Eventually(t, "the node to be back", func() error {
		return testenv.Expect(j.aws.admin.Node(t, i.PrivateDNSName).Status.NodeInfo.BootID != before && j.Status(t).Healthy, "it is not")
	})
	j.expectOn(t, i, "systemctl show --property=SubState drover", "running")
}

func (j *joined) addManaged(t *testing.T) {
	j.writeWorkers(t, "true", "managed: {managed: true, machine: m5.large, maxPods: 20, labels: {tier: managed}, roll: {soak: 0s}}")
	j.logIn(t)
	j.Up(t)
	if pods := j.aws.admin.Ctl(t, "get", "nodes", "-l=tier=managed", "-o=jsonpath={.items[*].status.capacity.pods}"); pods != "20" {
		t.Errorf("got %q", pods)
	}
	j.checkSSH(t, "managed")
}

// failRoll expects `up` to fail with the reasons, and no new node to register at any time.
func (j *joined) failRoll(t *testing.T, reasons ...string) {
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
	t.Log(j.Fails(t, "up --yes", reasons...).Stderr)
}

func (j *joined) failCloudInit(t *testing.T) {
	j.writeWorkers(t, "echo no such disk; exit 3")
	j.failRoll(t, "failed to boot: cloudInit", "no such disk")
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
	j.failRoll(t, "drover failed: fetching the agent", "An error occurred (500)")
}
