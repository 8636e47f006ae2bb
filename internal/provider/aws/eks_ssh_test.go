package aws_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/test/awsdouble"
)

// sshNodes gives each machine whose user data has a login an SSH server, which trusts the CA in that user data.
type sshNodes struct {
	rig     *eksRig
	hostKey ssh.Signer
	// open has the connections of each instance.
	mu   sync.Mutex
	open map[string][]net.Conn
}

func onEKSWithSSH(t *testing.T, test func(*eksRig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
		if err != nil {
			t.Fatal(err)
		}
		nodes, options := &sshNodes{hostKey: hostKey, open: map[string][]net.Conn{}}, slowCloud
		options.Machines = nodes
		nodes.rig = newEKSRig(t, options)
		nodes.rig.SetTunnelHost("127.0.0.1:1")
		t.Cleanup(func() {
			for _, i := range nodes.rig.Instances() {
				nodes.Stop(i.ID)
			}
		})
		test(nodes.rig)
	})
}

var trustedCA = regexp.MustCompile(`cert-authority '([^']+)'`)

func (n *sshNodes) caOf(i awsdouble.Instance) (ca ssh.PublicKey) {
	if found := trustedCA.FindStringSubmatch(unpack(n.rig.rig, i.UserData)); found != nil {
		ca, _, _, _, _ = ssh.ParseAuthorizedKey([]byte(found[1]))
	}
	return ca
}

func (n *sshNodes) Start(i awsdouble.Instance) {
	if n.caOf(i) != nil {
		n.rig.SetConsole(i.ID, boot.HostKeyLine(string(ssh.MarshalAuthorizedKey(n.hostKey.PublicKey())))+"\n")
	}
}

func (n *sshNodes) Stop(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.open[id] {
		_ = conn.Close()
	}
}

func (*sshNodes) Console(string) string       { return "" }
func (*sshNodes) Attach(_, _ string)          {}
func (*sshNodes) Detach(_, _ string)          {}
func (*sshNodes) DNSName(string, bool) string { return "" }

func (n *sshNodes) Dial(_ context.Context, to netip.AddrPort) (net.Conn, error) {
	instances := n.rig.Instances()
	at := slices.IndexFunc(instances, func(i awsdouble.Instance) bool { return i.Address == to.Addr() })
	if at < 0 {
		return nil, errors.New("no route to host")
	}
	i, ca := instances[at], n.caOf(instances[at])
	near, far := net.Pipe()
	n.mu.Lock()
	n.open[i.ID] = append(n.open[i.ID], far)
	n.mu.Unlock()
	checker := ssh.CertChecker{IsUserAuthority: func(key ssh.PublicKey) bool { return ca != nil && bytes.Equal(key.Marshal(), ca.Marshal()) }}
	config := &ssh.ServerConfig{PublicKeyCallback: checker.Authenticate}
	config.AddHostKey(n.hostKey)
	go func() {
		_, channels, requests, err := ssh.NewServerConn(far, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for channel := range channels {
			go n.serve(i, channel)
		}
	}()
	return near, nil
}

// serve forwards to the API, and answers any command with the instance's id.
func (n *sshNodes) serve(i awsdouble.Instance, asked ssh.NewChannel) {
	forwards := asked.ChannelType() == "direct-tcpip"
	if forwards && !n.rig.EKSAdmits(n.rig.name, i.Address) {
		_ = asked.Reject(ssh.ConnectionFailed, "timed out")
		return
	}
	channel, requests, err := asked.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	if !forwards {
		_ = (<-requests).Reply(true, nil)
		fmt.Fprint(channel, i.ID)
		_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
		return
	}
	api, err := n.rig.api.Dial(context.Background(), "tcp", "")
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(api, channel)
		_ = api.Close()
	}()
	_, _ = io.Copy(channel, api)
}

func (e *eksRig) ssh(text, pool string) error {
	e.Helper()
	var out strings.Builder
	target := e.instances(pool)[0]
	err := e.cluster(text).Exec(e.ctx, target.PrivateDNSName, provider.Command{Args: []string{"true"}, Stdout: &out})
	if err == nil && out.String() != target.ID {
		e.Errorf("%s answered for %s", &out, target.ID)
	}
	return err
}

func (e *eksRig) refusesToPlan(text string, says ...string) {
	e.Helper()
	e.ResetCalls()
	e.fails(e.tryUp(text, cluster.Options{}), says...)
	if i := slices.IndexFunc(e.Calls(), func(c awsdouble.Call) bool { return c.Mutating && c.Action != "OpenTunnel" }); i >= 0 {
		e.Fatalf("wrote %+v", e.Calls()[i])
	}
}

// converges is up, for a cluster whose plans open tunnels.
func (e *eksRig) converges(text string) {
	e.Helper()
	e.must(e.tryUp(text, cluster.Options{}))
	time.Sleep(slowCloud.Lag)
	plan := e.plan(text)
	e.lists("the plan is", plan.Changes, nil)
	if len(plan.Problems) > 0 {
		e.Fatalf("the cluster has problems: %v", plan.Problems)
	}
}

func privateEKS(pools string) string {
	return "nat: single\napi: {private: true}\npools: {" + pools + "}"
}

func TestAPrivateEKSClusterIsCreatedAndRolledThroughItsNodes(t *testing.T) {
	onEKSWithSSH(t, func(e *eksRig) {
		const rocket = "rocket: {os: bottlerocket}"
		before := e.Remains()
		e.refusesToPlan(privateEKS(rocket+", web: {autoscale: {min: 0, max: 2}}"), "cluster.yaml:6:", "no AL2023 pool has a size or minimum above zero")
		e.refusesToPlan("ssh: false, "+privateEKS("web: {}"), "ssh is off")

		file := privateEKS(rocket + ", managed: {managed: true}")
		e.converges(file)
		if e.object("/apis/apps/v1/namespaces/kube-system/daemonsets/drover-"+e.record().ID+"-termination") == nil {
			t.Error("Bottlerocket's termination handler was not installed once the API could be reached")
		}
		e.must(e.ssh(file, "managed"))
		e.fails(e.ssh(file, "rocket"), "Bottlerocket has no SSH")
		e.refusesToPlan(privateEKS(rocket), "it has no other way from here")

		// The only machine that the API can be reached through is replaced.
		file = privateEKS(rocket + ", web: {}")
		e.converges(file)
		e.must(e.ssh(file, "web"))
		e.down(file, before...)
	})
}

// withPolicyBeforeSSH gives the operator a policy that lacks what SSH and the log group need.
func (e *eksRig) withPolicyBeforeSSH(text string) {
	const deny = `{"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Resource": "*", "Action":
		["ec2:CreateInstanceConnectEndpoint", "ec2:DeleteInstanceConnectEndpoint", "ec2-instance-connect:*", "kms:GenerateDataKey", "kms:Decrypt", "logs:*"]}]}`
	e.user = e.User("operator", string(got(iampolicy.For(e.file(text), "operator"))(e.rig)), deny)
}

func TestAPrivateEKSClusterIsStillRunFromItsNetworkWithAnOlderPolicy(t *testing.T) {
	onEKSWithSSH(t, func(e *eksRig) {
		const file = "nat: single\napi: {private: true, allow: [10.9.0.0/16]}\npools: {web: {}, managed: {managed: true}}"
		e.onVPN.Store(true)
		e.withPolicyBeforeSSH(file)
		e.up(file)
		e.warns(file, "AWS refused to set them up", "`ssh: true` under eks tries again")
		e.fails(e.tryUp("ssh: true, "+file, cluster.Options{}), "drover iam-policy")

		e.user = awsdouble.Credentials{}
		before := ids(e.Instances())
		e.up("ssh: true, " + file)
		e.fails(e.ssh(file, "web"), "older than the cluster's SSH")
		if !slices.Equal(before, ids(e.Instances())) {
			t.Fatal("turning SSH on replaced a machine")
		}
		e.must(e.tryUp(file, cluster.Options{Replace: true, Pools: []string{"web"}}))
		e.must(e.ssh(file, "web"))
		e.ResetCalls()
		e.plans(file)
		e.wroteNothing()
		e.onVPN.Store(false)
		e.converges(file)
	})
}

func TestTheQuotaOfEndpointsStopsOnlyAClusterThatNeedsOne(t *testing.T) {
	onEKSWithSSH(t, func(e *eksRig) {
		var others []*string
		for range 5 {
			vpc := got(e.ec2.CreateVpc(e.ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")}))(e.rig).Vpc.VpcId
			time.Sleep(slowCloud.Lag)
			in := &ec2.CreateSubnetInput{VpcId: vpc, CidrBlock: new("10.0.0.0/24"), AvailabilityZone: new(awsdouble.Region + "a")}
			subnet := got(e.ec2.CreateSubnet(e.ctx, in))(e.rig).Subnet.SubnetId
			time.Sleep(slowCloud.Lag)
			created := got(e.ec2.CreateInstanceConnectEndpoint(e.ctx, &ec2.CreateInstanceConnectEndpointInput{SubnetId: subnet}))(e.rig)
			others = append(others, created.InstanceConnectEndpoint.InstanceConnectEndpointId)
		}
		time.Sleep(slowCloud.Provision)
		e.refusesToPlan(privateEKS("web: {}"), "allows 5", "api.allow")

		const file = "nat: single\npools: {web: {}}"
		e.up(file)
		e.warns(file, "allows 5", "ssh and tunnel do not work")
		e.refusesToPlan(privateEKS("web: {}"), "that does not work yet")

		got(e.ec2.DeleteInstanceConnectEndpoint(e.ctx, &ec2.DeleteInstanceConnectEndpointInput{InstanceConnectEndpointId: others[0]}))(e.rig)
		e.plans(file)
		time.Sleep(slowCloud.Provision)
		e.up(file)
		e.must(e.ssh(file, "web"))
		e.converges(privateEKS("web: {}"))
		e.converges(file)
		e.up("ssh: false, " + file)
		e.fails(e.ssh("ssh: false, "+file, "web"), "ssh and tunnel are off")
	})
}

func TestAnAttachedClusterGetsSSHAndSelfRepairOnlyIfItAsks(t *testing.T) {
	onEKSWithSSH(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		before := e.Remains()
		const plain, file = "cluster: prod\npools: {web: {}}", "cluster: prod, ssh: true\npools: {web: {}, more: {repair: true}}"
		e.up(plain)
		e.fails(e.ssh(plain, "web"), "write `ssh: true`")
		if len(e.objects) > 0 {
			t.Errorf("the cluster was given %s", e.objects)
		}
		e.up(file)
		e.must(e.ssh(file, "more"))
		if len(e.objects) != 2 {
			t.Errorf("the cluster has %s", e.objects)
		}
		e.down(file, before...)
		if len(e.objects) > 0 {
			t.Errorf("down left %s", e.objects)
		}
	})
}

func TestSSHIsRefusedForASecurityGroupThatReplacesEKSsAndLacksTheRule(t *testing.T) {
	onEKSWithSSH(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		subnets := got(e.ec2.DescribeSubnets(e.ctx, nil))(e.rig).Subnets
		group := *got(e.ec2.CreateSecurityGroup(e.ctx, &ec2.CreateSecurityGroupInput{
			VpcId: subnets[0].VpcId, GroupName: new("nodes"), Description: new("their nodes"),
			TagSpecifications: tagged("security-group", map[string]string{"kubernetes.io/cluster/prod": "owned"}),
		}))(e.rig).GroupId
		time.Sleep(slowCloud.Lag)
		e.allowIn(group, permission("-1", 0, group, ""))
		pools := "\npools: {web: {securityGroups: [" + group + "]}}"
		e.up("cluster: prod" + pools)

		file := "cluster: prod, ssh: true" + pools
		e.fails(e.tryUp(file, cluster.Options{}), group+" has the cluster's tag", "TCP 22")
		e.wroteNothing()
		e.allowIn(group, permission("tcp", 22, "10.0.0.0/16", ""))
		time.Sleep(slowCloud.Lag)
		e.up(file)
	})
}

func TestTheLogGroupOfEKSExpiresAndDownNamesIt(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file, name = "nat: single\npools: {web: {size: 0}}", "/aws/eks/shop/cluster"
		e.up(file)
		if days, _ := e.LogRetention(name); days != 90 {
			t.Errorf("it keeps %d days", days)
		}
		_, err := e.cluster(file).Down(e.ctx, cluster.DownOptions{}, func(plan *report.Plan) error {
			return fmt.Errorf("declined: %s", plan.Warnings)
		})
		e.fails(err, "log group "+name+" stays.")
	})
}
