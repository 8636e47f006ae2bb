package aws

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"net"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// Dial opens a connection to a cluster's API. If it is nil, that is done in the usual way.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// eksPlace is where a file's cluster on EKS is, or would be.
type eksPlace struct {
	*place
	dial Dial
}

// NewEKS returns the place of the cluster in file.
func NewEKS(file *spec.Cluster, config sdk.Config, dial Dial) provider.Provider {
	return eksPlace{newPlace(file, config), dial}
}

func eksName(file *awsconfig.File) string { return cmp.Or(file.EKS.Cluster, file.Name) }

// describeCluster returns the zero value for one that does not exist.
func (s *services) describeCluster(ctx context.Context, name string) (ekstypes.Cluster, error) {
	out, err := s.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
	return value(value(out).Cluster), unlessAbsent(err)
}

// DeleteStore leaves the store's key to a control plane that outlasts it, and may have its Secrets under it.
func (p eksPlace) DeleteStore(ctx context.Context) (err error) {
	var left ekstypes.Cluster
	if p.file.External() && !p.file.Attached() {
		left, err = p.describeCluster(ctx, eksName(p.file))
	}
	if err != nil {
		return err
	}
	return p.store.forget(ctx, left.Name != nil)
}

func (p eksPlace) Place(ctx context.Context) (placement boot.Placement, err error) {
	name := eksName(p.file)
	found, err := p.describeCluster(ctx, name)
	switch {
	case err != nil:
		return placement, err
	// One with the name's tag came from an export, or Strays would have stopped this.
	case !p.file.Attached() && found.Name != nil && found.Tags[nameTag] != p.file.Name:
		return placement, p.file.Problem("name", "an EKS cluster named %s exists already; choose another name, or add pools to it with `cluster: %[1]s` under eks", name)
	case !p.file.Attached():
		placement, err = p.place.Place(ctx)
		placement.Hosting.Name = name
		return placement, err
	case found.Name == nil:
		return placement, p.file.Problem("eks.cluster", "there is no EKS cluster %s in %s", name, p.amazon.Region)
	case !usable(found):
		return placement, p.file.Problem("eks.cluster", "the EKS cluster %s is %s", name, found.Status)
	case value(found.KubernetesNetworkConfig).IpFamily == ekstypes.IpFamilyIpv6:
		return placement, p.file.Problem("eks.cluster", "the EKS cluster %s uses IPv6, and drover supports only IPv4", name)
	}
	network := value(found.ResourcesVpcConfig)
	placement, err = p.newPlacement(ctx)
	if err != nil {
		return placement, err
	}
	placement.Hosting = boot.Hosting{Name: name, Attached: true, Network: value(network.VpcId)}
	subnets, err := p.listSubnets(ctx, filter("subnet-id", network.SubnetIds...))
	for _, subnet := range subnets {
		if value(subnet.MapPublicIpOnLaunch) || ec2Tags(subnet.Tags)["kubernetes.io/role/elb"] != "" {
			placement.Hosting.PublicSubnets = append(placement.Hosting.PublicSubnets, value(subnet.SubnetId))
		} else {
			placement.Subnets = append(placement.Subnets, value(subnet.SubnetId))
		}
	}
	return located(placement, found), err
}

func usable(c ekstypes.Cluster) bool {
	return c.Status == ekstypes.ClusterStatusActive || c.Status == ekstypes.ClusterStatusUpdating
}

func located(placement boot.Placement, c ekstypes.Cluster) boot.Placement {
	authority, _ := base64.StdEncoding.DecodeString(value(value(c.CertificateAuthority).Data)) // a bad one shows when it is used
	placement.Server, placement.Issuer = value(c.Endpoint), value(value(value(c.Identity).Oidc).Issuer)
	placement.Hosting.CACertificate, placement.Hosting.ServiceCIDR = string(authority), value(value(c.KubernetesNetworkConfig).ServiceIpv4Cidr)
	return placement
}

// eksSite is a site whose control plane is EKS's. It is a provider.ManagedControlPlane.
type eksSite struct{ *site }

func (p eksPlace) Open(cluster provider.Identity) provider.Cluster {
	if cluster.Hosting.Name == "" {
		// Its record is lost, or yet to be made.
		cluster.Hosting = boot.Hosting{Name: eksName(p.file), Attached: p.file.Attached()}
	}
	s := p.open(cluster)
	if s.dial = p.dial; cluster.Hosting.Attached {
		s.amazon.VPC = &awsconfig.VPC{ID: cluster.Hosting.Network, Private: cluster.Subnets, Public: cluster.Hosting.PublicSubnets}
	}
	s.holding = &eksGroups{ownGroups: ownGroups{s.names}, managed: map[string]string{}}
	e := eksSite{s}
	return provider.Cluster{
		Nodes:  nodegroup.Driver{Groups: e, SetMarks: e.SetMarks, Watch: e.Watch, SetBalanced: e.SetBalanced, Console: e.Console},
		Groups: e, Resources: e.Resources, BootAccess: e.BootAccess, Exec: e.Exec, Validate: e.Validate, Catalog: e, Locator: e,
		DialAPI: e.DialAPI, Outputs: e.Outputs, Managed: e, Export: e, OpenReplaced: e.OpenReplaced,
		PoolRules: provider.PoolRules{OwnRole: hasOwnRole, ValidateChange: e.validateChange},
		Features:  provider.Features{DurableStore: true, TerminationNotices: true, MachineRoles: true},
	}
}

func (s *site) attached() bool { return s.placement.Hosting.Attached }

func (s eksSite) BootAccess() provider.BootAccess {
	// The kubelet needs that program too, so every image has it.
	fetch := []string{"sh", "-c", `aws s3 cp --quiet --region "$0" "$1" -`, s.Region, "s3://" + s.bucket() + "/"}
	return provider.BootAccess{Platform: Platform, ClusterRef: boot.ClusterRef(s.names), Fetch: fetch}
}

var errNoLogin = provider.UnsupportedError("drover has no way in to machines on EKS: use a pool's keyPair, Systems Manager, or `kubectl debug node/NAME`")

func (eksSite) Exec(context.Context, string, provider.Command) error { return errNoLogin }

func (eksSite) DialAPI(context.Context) (net.Conn, error) {
	return nil, errors.New("EKS's control plane has no machine to pass through; reach a private API from its network")
}

func (s eksSite) PlacementChanged() bool { return s.located().Server == "" }

func (s *site) located() boot.Placement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.placement
}

func (s eksSite) Locate(ctx context.Context) (boot.Placement, error) {
	found, err := s.layout().cluster.need(ctx)
	if err != nil {
		return boot.Placement{}, err
	}
	placement := located(s.located(), found)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.placement.Server, s.placement.Issuer = placement.Server, placement.Issuer
	s.placement.Hosting.CACertificate, s.placement.Hosting.ServiceCIDR = placement.Hosting.CACertificate, placement.Hosting.ServiceCIDR
	return placement, nil
}

func (s eksSite) Versions(ctx context.Context) (plane provider.ManagedVersions, err error) {
	err = together(func() error {
		found, err := s.describeCluster(ctx, s.HostedName)
		if s.isOurs(found) {
			plane.Running = value(found.Version)
		}
		return err
	}, func() error {
		if s.attached() {
			return nil
		}
		versions, err := collect(ctx, eks.NewDescribeClusterVersionsPaginator(s.eks, nil),
			func(page *eks.DescribeClusterVersionsOutput) []ekstypes.ClusterVersionInformation {
				return page.ClusterVersions
			})
		for _, v := range keep(versions, func(v ekstypes.ClusterVersionInformation) bool {
			return v.VersionStatus != ekstypes.VersionStatusUnsupported
		}) {
			if plane.Offered = append(plane.Offered, value(v.ClusterVersion)); v.DefaultVersion {
				plane.Default = value(v.ClusterVersion)
			}
		}
		slices.SortFunc(plane.Offered, component.Compare)
		return err
	})
	return plane, err
}

// isOurs tells the file's cluster from another that has taken its name.
func (s *site) isOurs(c ekstypes.Cluster) bool {
	if server := s.located().Server; s.attached() {
		return c.Name != nil && (server == "" || server == value(c.Endpoint))
	}
	return c.Name != nil && c.Tags[clusterTag] == s.ID
}

func (s eksSite) Validate(groups []provider.GroupConfig) error {
	if s.HostedName != eksName(s.file) || s.attached() != s.file.Attached() {
		return s.file.Problem("eks.cluster", "these pools are in the EKS cluster %s, and cannot move; nor can a cluster change between drover's and attached", s.HostedName)
	}
	for _, g := range groups {
		if pool := awsconfig.InstanceOf(g.Template.Instance); s.attached() && len(pool.Subnets) == 0 && len(map[bool][]string{false: s.amazon.VPC.Private, true: s.amazon.VPC.Public}[pool.PublicAddress]) == 0 {
			return s.file.Problem("pools."+g.Name, "none of the subnets of %s suits pool %s: list its subnets, and with public ones set publicAddress", s.HostedName, g.Name)
		}
	}
	return s.site.Validate(groups)
}

func (s eksSite) Outputs(ctx context.Context) (provider.Outputs, error) {
	l := s.layout()
	out, err := s.outputs(ctx, l.cluster)
	if id := l.clusterFirewall(); id != "" {
		out.SecurityGroups = append(out.SecurityGroups, provider.NamedID{Name: "cluster", ID: id})
	}
	return out, err
}

func (l *layout) clusterFirewall() string {
	return value(value(l.cluster.known().ResourcesVpcConfig).ClusterSecurityGroupId)
}

// addEKS completes a layout that has its network.
func (l *layout) addEKS(routes routing, endpoints needed) {
	network := several{routes.all, endpoints, l.subnetList(), l.firewalls[controlFirewall]}
	if l.needs.Destroy {
		var strangers several
		if !l.attached() {
			strangers = several{l.addControllerLeftovers(routes.gateway)}
		}
		// EKS would make its Services' balancers again, and needs its role to the end.
		l.addCluster(network, l.addRules(strangers), strangers, l.addUnusedRoles(nil))
		l.addDemolition(several{l.cluster, l.addEKSProvider(), l.addNodeAccess(), l.addHandler()})
		return
	}
	l.addStoreTags()
	wanted := l.addClusterRole()
	l.addCluster(network, l.addRules(nil), allOf(wanted.parts))
	nodeRoles := l.addNodeRoles()
	l.addNodeAccess(allOf(nodeRoles.parts))
	l.addHandler()
	accounts := l.addAccountRoles(l.addEKSProvider())
	if !l.attached() {
		l.addAddons(l.addPodIdentities(allOf(accounts.parts)))
		l.addPeople()
	}
	l.addUnusedRoles(slices.Concat(wanted.names, nodeRoles.names, accounts.names))
	l.addUnusedTemplates()
	for _, name := range l.needs.Pools {
		if l.file.Pools[name].Managed {
			l.addNodegroupSettings(name)
		} else {
			l.addSettings(name, nodegroup.Worker)
		}
	}
}

// OpenReplaced also refuses a group whose balancers would be left with no machine.
func (s eksSite) OpenReplaced(ctx context.Context, given spec.Pool) (nodegroup.Driver, error) {
	pool := awsconfig.PoolOf(given)
	found, err := s.describeGroups(ctx, foreignGroups{pool.Replaces}.groupQuery())
	if err != nil {
		return nodegroup.Driver{}, err
	} else if len(found) == 0 || found[0].deleting() {
		return nodegroup.Driver{}, nodegroup.ErrNotFound
	}
	g := found[0]
	if obstacle := g.obstacle(); obstacle != "" {
		return nodegroup.Driver{}, fieldError("replaces", "group %s %s", g.name(), obstacle)
	}
	if lost := keep(g.balancers(), func(b string) bool {
		return !slices.Contains(slices.Concat(pool.TargetGroups, pool.ClassicBalancers), b)
	}); len(lost) > 0 && g.desired() > 0 {
		return nodegroup.Driver{}, fieldError("replaces", "group %s serves %s, which the pool would not: add that to its targetGroups or classicBalancers, or detach it from the group", g.name(), lost[0])
	}
	f := newFleet(s.unguarded, names{Region: s.Region})
	f.holding = foreignGroups{g.name()}
	return foreignFleet{f}.driver(), s.checkNoRefresh(ctx, g.name())
}

// Cap implements nodegroup.Driver.
func (f foreignFleet) Cap(ctx context.Context, name string) error {
	return f.withGroup(ctx, name, func(g group) error {
		return errorOf(f.scaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &name, MinSize: new(int32(0)), MaxSize: g.DesiredCapacity}))
	})
}

// nodeName is how EKS names an instance's node.
func nodeName(i ec2types.Instance) string {
	return cmp.Or(value(i.PrivateDnsName), value(i.InstanceId))
}
