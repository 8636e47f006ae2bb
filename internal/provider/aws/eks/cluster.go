// Package eks is the eks provider's own part: the EKS control plane with its add-ons and access entries, managed node
// groups, the images and user data of nodes, and the node termination handler.
package eks

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/tunnel"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Dial opens a connection to a cluster's API. If it is nil, a default dialer does.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

func clusterName(file *awsconfig.File) string { return cmp.Or(file.EKS.Cluster, file.Name) }

// Cluster has the parts of one cluster.
type Cluster struct {
	*infra.Cluster
	Fleet    *asg.Fleet
	catalog  *asg.Catalog
	selector *selector
	dial     Dial
	plan     infra.LastPlan[resources]
	// live is the EKS cluster as this run first saw it, or last changed it. It is zero if there is none.
	live       *cloudkit.Lazy[ekstypes.Cluster]
	ssh        *tunnel.SSH
	sshOutcome sshOutcome
	route      route
	// startedUpdates has the ids of the node group updates that this run has started.
	startedUpdates sync.Map
}

// NewCluster makes no API calls.
func NewCluster(account *infra.Account, identity provider.Identity, dial Dial) *Cluster {
	if identity.Hosting.Name == "" {
		// Its record is lost, or does not exist yet.
		identity.Hosting = boot.Hosting{Name: clusterName(account.File), Attached: account.File.Attached()}
	}
	c := &Cluster{Cluster: account.Cluster(identity), dial: dial}
	if identity.Hosting.Attached {
		c.ExistingVPC = &awsconfig.VPC{ID: identity.Hosting.Network, Private: identity.Subnets, Public: identity.Hosting.PublicSubnets}
	}
	c.selector = &selector{ClusterSelector: asg.ClusterSelector{Scope: c.Scope}, managed: map[string]string{}}
	c.Fleet = asg.NewFleet(c.Scope, c.selector)
	c.catalog = asg.NewCatalog(c.Scope)
	c.live = cloudkit.NewLazy(c.describeOwn)
	c.ssh = c.newSSH()
	c.plan.Build = func(inputs provider.InfraInputs) *resources { return c.addResources(c.NewStack(inputs, false)) }
	return c
}

// attached reports whether drover only adds pools to an EKS cluster that someone else manages.
func (c *Cluster) attached() bool { return c.Placement().Hosting.Attached }

// resources are those of a stack that are used after it is built.
type resources struct {
	controlPlane *controlPlane
	nodeAccess   *nodeAccess
	handler      *handler
	nodegroups   *nodegroups
}

// Resources implements provider.Cluster.
func (c *Cluster) Resources(inputs provider.InfraInputs) *resource.Graph {
	r := c.plan.New(inputs)
	s := r.controlPlane.Stack
	switch {
	case !c.File.External():
	case inputs.Destroy:
		// Terraform deletes the rest, but does not know of machines and what they created.
		s.Graph = &resource.Graph{}
		addRepairRole(r.controlPlane)
		r.nodegroups.pools.AddScaleToZero(r.nodegroups.scaleToZero, r.addExternalCleanup())
	default:
		s.AddTasks("notes", "in the store", r.nodeAccess.findUnrecorded)
		s.AddTasks("access", "of nodes", r.nodeAccess.findConfigMapFixes)
		s.AddTasks("termination handler", "Bottlerocket", r.handler.findWorkloadFixes)
	}
	return s.Graph
}

// addResources adds everything that the cluster can have, in an order in which it can be created.
func (c *Cluster) addResources(s *infra.Stack) *resources {
	network := s.AddNetwork(infra.NetworkOptions{DNSHostnames: true})
	// Nodes are in the security group that EKS creates.
	groups := network.AddSecurityGroups(infra.SecurityGroupSpec{Name: controlPlaneGroup, Wanted: !c.attached()},
		infra.SecurityGroupSpec{Name: tunnel.SecurityGroup, Wanted: c.wantsSSH(), OutboundOnly: true})
	endpoints := network.AddEndpoints(groups, "eks", "eks-auth")
	plane := &controlPlane{Network: network, cluster: c, securityGroups: groups, roles: s.NewRoles(c.nodeRole)}
	pools := asg.NewPools(network, asg.PoolOptions{Fleet: c.Fleet, Catalog: c.catalog, Complete: plane.completeLaunchSpec})
	r := &resources{controlPlane: plane, nodegroups: &nodegroups{plane, pools}}
	plane.instanceConnect = plane.addInstanceConnect()
	inNetwork := cloudkit.Dependencies{cloudkit.All(network.Routes), endpoints, network.AllSubnets(), groups.Named(controlPlaneGroup)}
	network.AddFlowLogs(plane.roles)
	s.AddKeyGrants()
	if s.Inputs.Destroy {
		var ofControllers cloudkit.Dependencies
		if !c.attached() {
			ofControllers = cloudkit.Dependencies{network.AddControllerResources(plane.findControllerResources, groups)}
		}
		// EKS would create its Services' load balancers again, and needs its role until it is deleted.
		plane.add(inNetwork, groups.AddRules(plane.ingressRules, ofControllers), ofControllers, plane.roles.AddUnused(iampolicy.EKSNode(s.Names)))
		oidc := plane.addOIDCProvider()
		r.nodeAccess = addNodeAccess(plane)
		r.handler = addHandler(plane)
		pools.AddDestroyAll(r.nodegroups.deletions, plane.resource, oidc, r.nodeAccess.resource, r.handler.resource, addRepairRole(plane),
			plane.instanceConnect.Resource(), plane.addSSHRule())
		if !c.attached() {
			s.NotePersistentVolumes()
			plane.noteLogGroup()
		}
		return r
	}
	s.AddStore()
	pools.AddReleases()
	clusterRole := plane.addClusterRole()
	plane.add(inNetwork, groups.AddRules(plane.ingressRules), clusterRole)
	plane.addSSHRule()
	plane.addSSHCA()
	s.Graph.Note(plane.checkPrivateAPI)
	s.Graph.Note(plane.checkSSHGroups)
	r.nodeAccess = addNodeAccess(plane, plane.addNodeRoles())
	r.handler = addHandler(plane)
	addRepairRole(plane)
	accountRoles := plane.roles.AddServiceAccountRoles(c.serviceAccountRole, plane.serviceAccountTrust, plane.addOIDCProvider())
	if !c.attached() {
		plane.addRollback(addAddons(plane, addPodIdentities(plane, accountRoles)))
		addUserAccess(plane)
	}
	plane.roles.AddUnused(iampolicy.EKSNode(s.Names))
	s.AddExportStep(infra.ExportStep{Declare: r.nodeAccess.declare})
	s.AddExportStep(infra.ExportStep{Declare: r.handler.declareIfStillUsed})
	// A managed pool's template is deleted with its node group.
	pools.AddUnusedTemplates(managedSuffix)
	for _, name := range s.Inputs.Pools {
		if s.File.Pools[name].Managed {
			r.nodegroups.add(name)
		} else {
			pools.AddGroup(name, nodegroup.Worker)
		}
	}
	r.nodegroups.addDrift()
	pools.AddReservationChecks()
	pools.AddExistingGroupsExport(r.nodegroups)
	return r
}

// addExternalCleanup adds what `down` removes from external infrastructure once the machines are gone.
func (r *resources) addExternalCleanup() cloudkit.Dependency {
	plane := r.controlPlane
	if plane.cluster.attached() {
		return infra.Add(plane.Stack, &cloudkit.Resource[[]cloudkit.Fix]{
			Description: resource.Description{Kind: "access and workloads", Name: "in Kubernetes"},
			Find: func(ctx context.Context) ([]cloudkit.Fix, bool, error) {
				access, accessErr := r.nodeAccess.findConfigMapFixes(ctx)
				workload, workloadErr := r.handler.findWorkloadFixes(ctx)
				return append(workload, access...), len(workload)+len(access) > 0, cmp.Or(accessErr, workloadErr)
			},
			Delete: plane.Apply,
		}, infra.Terraform[[]cloudkit.Fix]{NotExported: true})
	}
	plane.NotePersistentVolumes()
	plane.noteLogGroup()
	plane.Graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
		running, err := plane.reachable(ctx)
		found, findErr := plane.findControllerResources(ctx)
		names := strings.Join(slices.Concat(found.Classic, found.LoadBalancers), ", ")
		if !running || names == "" {
			return nil, cmp.Or(err, findErr)
		}
		return []string{"Services have load balancers, which will stop `terraform destroy` at the network: " + names +
			". Once it has deleted the EKS cluster, run `drover down` and then it again."}, findErr
	})
	// EKS would create them again for as long as it runs.
	return plane.AddExternalControllerResources(plane.findControllerResources, plane.reachable)
}

// Exporter returns the cluster's provider.Exporter.
func (c *Cluster) Exporter() provider.Exporter {
	return infra.Exporter{Cluster: c.Cluster, AddResources: func(s *infra.Stack) { c.addResources(s) }}
}

// Outputs implements provider.Cluster.
func (c *Cluster) Outputs(ctx context.Context) (provider.Outputs, error) {
	plane := c.plan.Get().controlPlane
	out, err := plane.Outputs(ctx, plane.securityGroups, c.serviceAccountRole, plane.resource)
	if id := plane.nodeSecurityGroup(); id != "" {
		out.SecurityGroups = append(out.SecurityGroups, provider.NamedID{Name: "cluster", ID: id})
	}
	return out, err
}

// BootAccess implements provider.Cluster.
func (c *Cluster) BootAccess() provider.BootAccess {
	// The kubelet needs the AWS CLI too, so every image has it.
	fetch := []string{"sh", "-c", `aws s3 cp --only-show-errors --region "$0" "$1" -`, c.Region, c.Bucket.Location() + "/"}
	return provider.BootAccess{Platform: infra.Platform, ClusterRef: boot.ClusterRef(c.Names), Fetch: fetch}
}
