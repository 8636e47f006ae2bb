package eks

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/tunnel"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

// sshCAKey has the private key that signs logins. It is the only key that a cluster on EKS has.
const sshCAKey = store.KeysPrefix + "ssh.json"

// sshOutcome is what a run has learnt while it set up SSH, for the record.
type sshOutcome struct {
	mu          sync.Mutex
	ca, refusal string
}

func (o *sshOutcome) setCA(ca string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ca = ca
}

func (o *sshOutcome) refuse(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refusal = fmt.Sprintf("%.400s", err)
}

// withSSH adds to a placement what this run has found, or removes what the file has turned off.
func (c *Cluster) withSSH(hosting boot.Hosting) boot.Hosting {
	o := &c.sshOutcome
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.refusal != "":
		hosting.SSHCA, hosting.SSHRefusal = "", o.refusal
	case !c.wantsSSH():
		hosting.SSHCA = ""
	case o.ca != "":
		hosting.SSHCA, hosting.SSHRefusal = o.ca, ""
	}
	return hosting
}

// wantsSSH is true by default for drover's own cluster, until AWS refuses it. Trying at every `up` would never converge.
func (c *Cluster) wantsSSH() bool {
	if given := c.File.EKS.SSH; given != nil {
		return *given
	}
	return !c.attached() && c.Placement().Hosting.SSHRefusal == ""
}

// onlyTunnelReachesAPI is true if the file admits nothing but the cluster's own machines.
func (c *Cluster) onlyTunnelReachesAPI() bool {
	return c.File.API.Private && len(c.File.API.Allow) == 0
}

// needsTunnelToCreate is false once the cluster exists, which its operator may have reached in another way since.
func (c *Cluster) needsTunnelToCreate() bool {
	return c.onlyTunnelReachesAPI() && c.Placement().Server == ""
}

// sshRefused returns nil unless the cluster can do without SSH.
func (c *Cluster) sshRefused() func(error) {
	if c.File.EKS.SSH != nil || c.needsTunnelToCreate() {
		return nil
	}
	return c.sshOutcome.refuse
}

func (c *Cluster) loadSSHCA(ctx context.Context) (string, error) {
	key, _, err := store.Read[string](ctx, c.Bucket, sshCAKey)
	return key, err
}

func (c *Cluster) newSSH() *tunnel.SSH {
	return tunnel.NewSSH(tunnel.Options{
		Cluster: c.Cluster, Fleet: c.Fleet, CA: c.loadSSHCA, Relays: nodegroup.Worker,
		InstanceConnect: func() *tunnel.InstanceConnect { return c.plan.Get().controlPlane.instanceConnect },
		HasSSH:          func(i awsapi.Instance) bool { return c.File.Pools[i.Tags[awsapi.PoolTag]].OS != awsconfig.Bottlerocket },
	})
}

func (p *controlPlane) addInstanceConnect() *tunnel.InstanceConnect {
	c := p.cluster
	return tunnel.AddInstanceConnect(p.Network, p.securityGroups, tunnel.EndpointOptions{
		Wanted: c.wantsSSH(), OnlyWayToNewAPI: c.needsTunnelToCreate(), Refused: c.sshRefused(),
		AvoidsQuota: c.File.EKS.SSH == nil || c.needsTunnelToCreate(),
		Without:     "write `ssh: false` under eks", OtherWaysToAPI: "write api.allow in its place",
		Consequence: "ssh and tunnel do not work, and `ssh: false` under eks would end this warning",
	})
}

// addSSHRule admits the endpoint to the security group that EKS creates, which nodes are in.
func (p *controlPlane) addSSHRule() cloudkit.Dependency {
	return p.securityGroups.AddForeignRules(infra.ForeignRules{
		Name: "nodes", Purpose: "SSH from the Instance Connect Endpoint", Wanted: p.cluster.wantsSSH(), GroupID: p.nodeSecurityGroup, Creator: p.resource,
		Rules: p.sshRules,
	}, p.instanceConnect.Listing())
}

// checkSSHGroups finds the pools whose nodes addSSHRule does not reach, because a group of theirs replaces EKS's. That is an
// error only if the file asks for SSH. It makes a call only for pools that list security groups.
func (p *controlPlane) checkSSHGroups(ctx context.Context, destroy bool) (warnings []string, _ error) {
	var listed []string
	for _, pool := range p.File.Pools {
		if pool.OS == awsconfig.AL2023 {
			listed = append(listed, pool.SecurityGroups...)
		}
	}
	if destroy || !p.cluster.wantsSSH() || len(listed) == 0 {
		return nil, nil
	}
	tagged, err := p.SecurityGroups(ctx, awsapi.Filter("group-id", cloudkit.SortedSet(listed)...), awsapi.Filter("tag-key", p.KubernetesTag()))
	if err != nil {
		return nil, err
	}
	for _, group := range tagged {
		if admitsSSH(group) || p.resource.Load(ctx) != nil || cloudkit.Deref(group.GroupId) == p.nodeSecurityGroup() {
			continue
		}
		problem := cloudkit.Deref(group.GroupId) + " has the cluster's tag, so its nodes are not in EKS's security group, and SSH cannot reach them: " +
			"give it a rule for TCP 22 from the VPC's range, or write `ssh: false` under eks"
		if p.File.EKS.SSH != nil {
			return nil, p.File.Problem("eks.ssh", "%s", problem)
		}
		warnings = append(warnings, problem)
	}
	return warnings, nil
}

// admitsSSH trusts any rule for the port that is not just for the group's own members.
func admitsSSH(group ec2types.SecurityGroup) bool {
	isOther := func(pair ec2types.UserIdGroupPair) bool {
		return cloudkit.Deref(pair.GroupId) != cloudkit.Deref(group.GroupId)
	}
	return slices.ContainsFunc(group.IpPermissions, func(rule ec2types.IpPermission) bool {
		protocol := cloudkit.Deref(rule.IpProtocol)
		inRange := cloudkit.Deref(rule.FromPort) <= tunnel.SSHPort && tunnel.SSHPort <= cloudkit.Deref(rule.ToPort)
		fromOutside := len(rule.IpRanges)+len(rule.PrefixListIds) > 0 || slices.ContainsFunc(rule.UserIdGroupPairs, isOther)
		return fromOutside && (protocol == "-1" || protocol == "tcp" && inRange)
	})
}

func (p *controlPlane) sshRules() []infra.Rule {
	return infra.AllowTCP(tunnel.SSHPort, append([]string{tunnel.SecurityGroup}, p.instanceConnect.SharedEndpointCIDRs()...)...)
}

// addSSHCA goes by the record, so a plan reads no key. Turning SSH off leaves the key, which older machines trust.
func (p *controlPlane) addSSHCA() {
	c := p.cluster
	infra.Add(p.Stack, &cloudkit.Resource[struct{}]{
		Description: resource.Description{Kind: "SSH CA", Name: "of nodes", Purpose: "lets drover log in to new AL2023 machines as root", Access: true},
		Wanted:      c.wantsSSH(),
		Find: func(context.Context) (none struct{}, exists bool, _ error) {
			return none, c.Placement().Hosting.SSHCA != "", nil
		},
		Create: func(ctx context.Context) (none struct{}, _ error) {
			err := c.ensureSSHCA(ctx)
			if refused := c.sshRefused(); refused != nil && errors.Is(err, nodegroup.ErrDenied) {
				refused(err)
				return none, nil
			}
			return none, err
		},
		// Locate takes it out of the record.
		Delete: func(context.Context, struct{}) error { return nil },
	}, infra.Terraform[struct{}]{NotExported: true})
	p.Graph.Warn(func(context.Context) []string {
		if c.File.EKS.SSH != nil || c.Placement().Hosting.SSHRefusal == "" {
			return nil
		}
		return []string{c.whyNoSSH().Error() + ", and `ssh: false` ends this warning"}
	})
}

func (c *Cluster) ensureSSHCA(ctx context.Context) error {
	key, err := c.loadSSHCA(ctx)
	if errors.Is(err, store.ErrNotFound) {
		key, err = c.createSSHCA(ctx)
	}
	if err != nil {
		return err
	}
	public, err := pki.Keys{SSH: key}.Public()
	c.sshOutcome.setCA(public.SSH)
	return err
}

func (c *Cluster) createSSHCA(ctx context.Context) (string, error) {
	_, key, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	return key, cloudkit.Err(store.Write(ctx, c.Bucket, sshCAKey, key, store.Always))
}

// whyNoSSH returns nil if the cluster has SSH.
func (c *Cluster) whyNoSSH() error {
	switch hosting := c.Placement().Hosting; {
	case hosting.SSHCA != "":
		return nil
	case c.wantsSSH():
		return provider.UnsupportedError("the cluster has no SSH yet: `drover up` sets it up, for the machines that are launched from then on")
	case c.File.EKS.SSH == nil && hosting.SSHRefusal != "":
		return provider.UnsupportedError("ssh and tunnel are off, since AWS refused to set them up (" + hosting.SSHRefusal +
			"). With the policy from `drover iam-policy`, `ssh: true` under eks tries again")
	}
	return provider.UnsupportedError("ssh and tunnel are off: write `ssh: true` under eks, or use a pool's keyPair, Systems Manager or `kubectl debug node/NAME`")
}

// Exec implements provider.Cluster.
func (c *Cluster) Exec(ctx context.Context, id string, command provider.Command) error {
	if err := c.whyNoSSH(); err != nil {
		return err
	}
	err := c.ssh.Exec(ctx, id, command)
	switch {
	case errors.Is(err, tunnel.ErrNoSSH):
		return provider.UnsupportedError("Bottlerocket has no SSH: use its admin container, Systems Manager or `kubectl debug node/NAME`")
	case errors.Is(err, tunnel.ErrNoHostKey):
		return provider.UnsupportedError(err.Error() + noLoginAdvice)
	}
	return err
}

const noLoginAdvice = "; a machine that is older than the cluster's SSH never will. " +
	"`drover roll` replaces it, and in a managed pool the next change that rolls"

// DialAPI implements provider.Cluster.
func (c *Cluster) DialAPI(ctx context.Context) (net.Conn, error) {
	if err := c.whyNoSSH(); err != nil {
		return nil, err
	}
	conn, err := c.ssh.Dial(ctx, apiAddress(c.Placement().Server))
	if errors.Is(err, tunnel.ErrNoHostKey) {
		return nil, fmt.Errorf("%w%s", err, noLoginAdvice)
	}
	return conn, err
}

// hasRelay reports whether the file always has a machine that can forward connections to the API.
func (c *Cluster) hasRelay() bool {
	for _, pool := range c.File.Pools {
		if fewest, _ := pool.Bounds(); fewest > 0 && pool.OS == awsconfig.AL2023 {
			return c.wantsSSH()
		}
	}
	return false
}

// checkPrivateAPI refuses a file that would leave drover with no way to the API. It makes no call for a file that has
// a relay, unless that makes the API private.
func (p *controlPlane) checkPrivateAPI(ctx context.Context, destroy bool) ([]string, error) {
	c := p.cluster
	if destroy || !p.File.API.Private {
		return nil, nil
	}
	found, exists, err := p.resource.Get(ctx)
	if err != nil {
		return nil, nil //nolint:nilerr // the cluster's own resource reports it
	}
	obstacle := ""
	switch {
	case !c.wantsSSH():
		obstacle = "ssh is off"
	case !c.hasRelay():
		obstacle = "no AL2023 pool has a size or minimum above zero, and Bottlerocket has no SSH"
	case exists && isPublic(found):
		if err := c.tryTunnel(ctx); err != nil {
			obstacle = "that does not work yet (" + err.Error() + ")"
		}
	}
	const problem = "drover reaches a private API by SSH through one of its nodes, and %s"
	switch {
	case obstacle == "":
		return nil, nil
	case usable(found) && !isPublic(found):
		if probe(ctx, c.directConfig(withEndpoint(boot.Placement{}, found))) != nil && c.tryTunnel(ctx) == nil {
			return nil, p.File.Problem("api.private", problem+" in this file; it has no other way from here", obstacle)
		}
		return nil, nil
	case c.onlyTunnelReachesAPI():
		return nil, p.File.Problem("api.private", problem+". Fix that, or list in api.allow the network that drover runs in", obstacle)
	}
	return []string{fmt.Sprintf(problem+". So it must run in a network of api.allow that is connected to the VPC.", obstacle)}, nil
}
