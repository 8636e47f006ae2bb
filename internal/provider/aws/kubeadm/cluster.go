// Package kubeadm is the aws provider's own part: a cluster whose control plane drover runs, with its load balancers,
// DNS records, bastion, OIDC issuer and etcd volumes, and SSH access to its machines.
package kubeadm

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"path"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/tunnel"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Cluster has the parts of one cluster.
type Cluster struct {
	*infra.Cluster
	Fleet   *asg.Fleet
	Catalog *asg.Catalog
	plan    infra.LastPlan[resources]
}

// NewCluster makes no API calls.
func NewCluster(shared *infra.Cluster) *Cluster {
	c := &Cluster{
		Cluster: shared, Fleet: asg.NewFleet(shared.Scope, asg.ClusterSelector{Scope: shared.Scope}), Catalog: asg.NewCatalog(shared.Scope),
	}
	c.plan.Build = func(inputs provider.InfraInputs) *resources { return c.addResources(c.NewStack(inputs, false)) }
	return c
}

// resources are those of a stack that are used after it is built.
type resources struct {
	network         *infra.Network
	securityGroups  *infra.SecurityGroups
	instanceConnect *tunnel.InstanceConnect
	loadBalancers   *loadBalancers
	records         *records
	pools           *asg.Pools
	bastion         *bastion
}

// Resources implements provider.Cluster.
func (c *Cluster) Resources(inputs provider.InfraInputs) *resource.Graph {
	r := c.plan.New(inputs)
	s := r.network.Stack
	switch {
	case !c.File.External():
	case inputs.Destroy:
		// Terraform deletes the rest, but does not know of machines and what they created.
		s.Graph = &resource.Graph{}
		s.NotePersistentVolumes()
		r.pools.AddScaleToZero(r.pools.ScaleToZero, addEtcdVolumes(s), s.AddExternalControllerResources(searchAllVPCs(s), nil))
	default:
		s.AddTasks("notes", "in the store", r.records.findUnrecorded)
		s.AddTasks("group", bastionName, r.bastion.findOutdatedMachine)
	}
	return s.Graph
}

// addResources adds everything that the cluster can have, in an order in which it can be created.
func (c *Cluster) addResources(s *infra.Stack) *resources {
	r := &resources{}
	// AWS bars some accounts from load balancers, which should show before anything else bills.
	addFirst := func(n *infra.Network) cloudkit.Dependency {
		r.securityGroups = addSecurityGroups(n)
		r.loadBalancers = addLoadBalancers(n, r.securityGroups)
		return r.loadBalancers.internal
	}
	r.network = s.AddNetwork(infra.NetworkOptions{CheckZones: c.checkSubnetZones, AddBeforeNAT: addFirst})
	endpoints := r.network.AddEndpoints(r.securityGroups)
	r.instanceConnect = tunnel.AddInstanceConnect(r.network, r.securityGroups, tunnel.EndpointOptions{
		Wanted: s.Settings.Bastion == nil, OnlyWayToNewAPI: s.File.API.Private && !s.Placement().Private,
		Without: "use aws.bastion", OtherWaysToAPI: "add aws.bastion, or write api.allow in its place",
		Consequence: "ssh, backups and changes to the control plane need aws.bastion",
	})
	beforeRules := cloudkit.Dependencies{r.instanceConnect.Listing()}
	if s.Inputs.Destroy {
		// Controllers' security groups can be deleted once the cluster's rules no longer refer to them.
		beforeRules = append(beforeRules, r.network.AddControllerResources(searchAllVPCs(s), r.securityGroups))
	}
	rules := r.securityGroups.AddRules(ingressRules{s.File, r.instanceConnect}.of, beforeRules)
	r.records = addRecords(s, r.loadBalancers)
	oidc := addIssuer(s)
	r.pools = asg.NewPools(r.network, asg.PoolOptions{
		Fleet: c.Fleet, Catalog: c.Catalog, OwnTargetGroups: r.loadBalancers.wantedTargetGroups(),
		Complete: func(ctx context.Context, l *asg.LaunchSpec) error {
			group, err := r.securityGroups.Named(string(l.Role)).Require(ctx)
			l.PrependSecurityGroup(cloudkit.Deref(group.GroupId))
			return err
		},
	})
	roles, workerPolicy := s.NewRoles(s.MachineRole), iampolicy.Machine(s.Names, nodegroup.Worker, false)
	routes := cloudkit.All(r.network.Routes)
	r.network.AddFlowLogs(roles)
	keyGrants := s.AddKeyGrants()
	if s.Inputs.Destroy {
		r.pools.AddDestroyAll(r.pools.Deletions, routes, endpoints, r.instanceConnect.Resource(), r.loadBalancers.all(), rules,
			r.records.resource, oidc, addEtcdVolumes(s), roles.AddUnused(workerPolicy))
		s.NotePersistentVolumes()
		return r
	}
	s.AddStore()
	addRoles(roles, oidc)
	addControlChecks(s)
	r.pools.AddReservationChecks()
	roles.AddUnused(workerPolicy)
	for _, name := range s.Inputs.Pools {
		role := nodegroup.Worker
		if _, isPool := s.File.Pools[name]; !isPool {
			role = nodegroup.Role(name)
		}
		r.pools.AddGroup(name, role, r.loadBalancers.byRole[role], r.loadBalancers.unusedTargetGroups)
	}
	r.bastion = addBastion(r.pools, r.pools.AddUnusedTemplates(), keyGrants, rules, routes, r.network.AllSubnets(),
		r.securityGroups.Named(bastionGroup), r.loadBalancers.byRole[nodegroup.Bastion])
	r.pools.AddReleases()
	r.pools.AddExistingGroupsExport(r.pools)
	s.Graph.Note(c.lateConsoles)
	return r
}

func addRoles(roles *infra.Roles, oidc cloudkit.Dependency) {
	trust := func(account string) iampolicy.Document {
		return iampolicy.TrustToken(roles.Names, issuerURL(roles.Names), account)
	}
	roles.AddServiceAccountRoles(roles.ServiceAccountRole, trust, oidc)
	policy := func(role nodegroup.Role) *iampolicy.Document {
		return new(iampolicy.ForMachines(roles.Names, roles.File, role))
	}
	for _, role := range []nodegroup.Role{nodegroup.ControlPlane, nodegroup.Etcd, nodegroup.Worker} {
		if needsRole(roles.File, role) {
			roles.AddMachineRole(roles.IAMName(string(role)), policy(role), infra.Grants{})
		}
	}
	for _, pool := range cloudkit.SortedKeys(roles.File.Pools) {
		if given := roles.File.Pools[pool]; given.HasOwnRole() {
			grants := infra.Grants{Attached: given.Policies, InlinePolicies: given.InlinePolicies}
			roles.AddMachineRole(roles.PoolRole(pool), policy(nodegroup.Worker), grants)
		}
	}
}

// searchAllVPCs is safe because the tags of controllers' resources have the cluster's unique id.
func searchAllVPCs(s *infra.Stack) infra.ControllerSearch {
	return func(ctx context.Context) (infra.ControllerResources, error) {
		return s.FindControllerResources(ctx, func(string) bool { return true })
	}
}

// addEtcdVolumes deletes them for `down`. Machines create them, so they are in no export.
func addEtcdVolumes(s *infra.Stack) cloudkit.Dependency {
	list := func(ctx context.Context) ([]ec2types.Volume, error) {
		return s.Volumes(ctx, s.Owned(), awsapi.Filter("tag:"+awsapi.ResourceTag, awsapi.EtcdVolume))
	}
	volumes := cloudkit.Leftovers("volumes", "of etcd", list, list, func(ctx context.Context, v ec2types.Volume) error {
		return awsapi.RetryDelete(ctx, func() error {
			return cloudkit.Err(s.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: v.VolumeId}))
		})
	})
	return infra.Add(s, infra.WhileMachinesExist(s, volumes), infra.Terraform[[]ec2types.Volume]{NotExported: true})
}

// Exporter returns the cluster's provider.Exporter.
func (c *Cluster) Exporter() provider.Exporter {
	return infra.Exporter{Cluster: c.Cluster, AddResources: func(s *infra.Stack) { c.addResources(s) }}
}

// Outputs implements provider.Cluster.
func (c *Cluster) Outputs(ctx context.Context) (provider.Outputs, error) {
	r := c.plan.Get()
	ingress, bastion := r.loadBalancers.ingress, r.loadBalancers.bastion
	out, err := r.network.Outputs(ctx, r.securityGroups, c.ServiceAccountRole, ingress, bastion)
	out.Ingress, out.Bastion = ingress.State().host, bastion.State().host
	return out, err
}

// Validate implements provider.Cluster.
func (c *Cluster) Validate(groups []provider.GroupConfig) error {
	return asg.Validate(c.Cluster, groups, asg.UserDataLimit{Margin: 128})
}

//go:embed fetch.sh
var fetchScript string

// BootAccess implements provider.Cluster.
func (c *Cluster) BootAccess() provider.BootAccess {
	host := path.Join(c.BucketHost(c.Names.Bucket()), c.StorePrefix)
	if strings.Contains(c.Names.Bucket(), ".") {
		// S3's wildcard certificate does not cover such a host name.
		host = "s3." + c.Region + "." + c.Domain() + "/" + c.StorePath()
	}
	return provider.BootAccess{
		Platform: infra.Platform, ClusterRef: boot.ClusterRef(c.Names), UpstreamDNS: true, SSH: true,
		Fetch: []string{"sh", "-c", fetchScript, "fetch", c.Region, c.Account, c.StorePath(), host, ""},
	}
}

// Nodes is the cluster's nodegroup.Groups.
type Nodes struct{ *asg.Fleet }

// List implements nodegroup.Groups.
func (n Nodes) List(ctx context.Context) (nodegroup.Inventory, error) {
	l, err := n.ListAll(ctx, n.ConvertGroup, func(l *asg.Listing) (err error) {
		l.Volumes, err = n.EtcdVolumes(ctx)
		return err
	})
	return cloudkit.Deref(l).Inventory, err
}

// Groups is the cluster's provider.Groups.
type Groups struct{ Cluster *Cluster }

// PutGroup implements provider.Groups.
func (g Groups) PutGroup(ctx context.Context, group provider.GroupConfig) error {
	return g.Cluster.plan.Get().pools.PutGroup(ctx, group)
}

// DeleteGroup implements provider.Groups.
func (g Groups) DeleteGroup(ctx context.Context, name string) error {
	return g.Cluster.plan.Get().pools.DeleteGroup(ctx, name)
}

// Locator is the cluster's provider.Locator.
type Locator struct{ Cluster *Cluster }

func apiURL(host string) string {
	if host == "" {
		return ""
	}
	return "https://" + net.JoinHostPort(host, strconv.Itoa(boot.APIPort))
}

func (l Locator) alias() string { return apiURL(cloudkit.Deref(l.Cluster.Settings.DNS).API) }

// PlacementChanged implements provider.Locator.
func (l Locator) PlacementChanged() bool {
	placement := l.Cluster.Placement()
	return placement.Server == "" || placement.Private != l.Cluster.File.API.Private || placement.Alias != l.alias()
}

// Locate implements provider.Locator.
func (l Locator) Locate(ctx context.Context) (boot.Placement, error) {
	loadBalancers, placement := l.Cluster.plan.Get().loadBalancers, l.Cluster.Placement()
	internal, err := loadBalancers.internal.Require(ctx)
	if err != nil {
		return placement, err
	}
	api, err := loadBalancers.api().Require(ctx)
	if err != nil {
		return placement, err
	}
	if placement.Endpoint != "" && placement.Endpoint != internal.host {
		return placement, fmt.Errorf("the load balancer at %s, which every machine relies on, was deleted; `drover down` and then `drover restore` rebuild the cluster", placement.Endpoint)
	}
	placement.Endpoint = internal.host
	// DialAPI needs the endpoint. PlacementChanged goes on comparing the rest as it was recorded.
	l.Cluster.SetPlacement(placement)
	placement.Server = apiURL(api.host)
	placement.Private = l.Cluster.File.API.Private
	placement.Alias = l.alias()
	placement.Issuer = issuerURL(l.Cluster.Names)
	return placement, nil
}
