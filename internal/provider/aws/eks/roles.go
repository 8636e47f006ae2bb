package eks

import (
	"context"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	clusterRole = "cluster"
	// managedRole differs from other nodes', because EKS deletes a role's access entry with its last node group.
	managedRole = "managed"
)

func (p *controlPlane) awsManagedPolicies(names ...string) []string {
	return cloudkit.Map(names, func(name string) string { return p.ARN("iam", "", "aws", "policy/"+name) })
}

func (p *controlPlane) addClusterRole() cloudkit.Dependencies {
	p.addServiceRoleCheck()
	if p.cluster.attached() || p.Settings.IAM.ServiceRoleARN != "" {
		return nil
	}
	return cloudkit.Dependencies{p.roles.AddRole(infra.RoleSpec{
		Name: p.IAMName(clusterRole), Title: clusterRole, Purpose: "for the control plane",
		Grants: infra.Grants{Attached: p.awsManagedPolicies("AmazonEKSClusterPolicy")},
		Trust:  func() iampolicy.Document { return iampolicy.TrustService("eks.amazonaws.com") },
	})}
}

// nodeRole names the role of a group without an instanceProfile of its own.
func (c *Cluster) nodeRole(group provider.GroupConfig) string {
	if isManaged(group) && !group.Template.OwnRole {
		return c.IAMName(managedRole)
	}
	return c.MachineRole(group)
}

// nodeRoleOf is nodeRole for one of the file's pools.
func (c *Cluster) nodeRoleOf(name string) string {
	pool := c.File.Pools[name].Pool
	return c.nodeRole(provider.GroupConfig{
		GroupSpec: nodegroup.GroupSpec{Name: name, Role: nodegroup.Worker},
		Template:  provider.MachineTemplate{Instance: pool.Instance, OwnRole: asg.HasOwnRole(pool)},
	})
}

func (p *controlPlane) addNodeRoles() (added cloudkit.Dependencies) {
	for _, name := range cloudkit.SortedKeys(p.File.Pools) {
		pool := p.File.Pools[name]
		if pool.InstanceProfile != "" {
			continue
		}
		var inline *iampolicy.Document
		if !pool.Managed {
			inline = new(iampolicy.EKSNode(p.Names))
		}
		attached := p.awsManagedPolicies("AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly")
		grants := infra.Grants{Attached: append(attached, pool.Policies...), InlinePolicies: pool.InlinePolicies}
		added = append(added, p.roles.AddMachineRole(p.cluster.nodeRoleOf(name), inline, grants))
	}
	return added
}

func (p *controlPlane) addOIDCProvider() cloudkit.Dependency {
	return p.AddOIDCProvider(infra.OIDCIssuer{Resource: p.resource, URL: func(ctx context.Context) (string, error) {
		if p.cluster.attached() {
			return "", nil
		}
		err := p.resource.Load(ctx)
		return p.issuerURL(), err
	}})
}

// serviceAccountRole depends on how the role is assumed, because drover sets a trust policy only when it creates a role.
func (c *Cluster) serviceAccountRole(account string) string {
	if c.Settings.ServiceAccounts[account].OIDC {
		return c.ServiceAccountRole(account)
	}
	return c.ServiceAccountRole(account + "/pod")
}

func (p *controlPlane) serviceAccountTrust(account string) iampolicy.Document {
	if p.Settings.ServiceAccounts[account].OIDC {
		return iampolicy.TrustToken(p.Names, p.issuerURL(), account)
	}
	return iampolicy.TrustPodIdentity(p.Names, account)
}
