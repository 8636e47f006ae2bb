package aws

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// Platform is the name of the agent's side in user data.
const Platform = "aws"

// site is one cluster's infrastructure and machines.
type site struct {
	*fleet
	// unguarded clients can end the machines of a group that a pool replaces, which are not the cluster's.
	unguarded *services
	file      *awsconfig.File
	amazon    awsconfig.AWS
	store     *bucket
	placement boot.Placement
	access    access
	dial      Dial
	// types are the machine types that have been asked about, and the fleet's memory guards them.
	types map[string]ec2types.InstanceTypeInfo

	mu sync.Mutex
	// latest has the ids that the last plan found, and that applying it made.
	latest *layout
}

func (p *place) Open(cluster provider.Identity) provider.Cluster {
	s := p.open(cluster)
	return provider.Cluster{
		Nodes:  nodegroup.Driver{Groups: s, SetMarks: s.SetMarks, Watch: s.Watch, SetBalanced: s.SetBalanced, Console: s.Console},
		Groups: s, Resources: s.Resources, BootAccess: s.BootAccess, Exec: s.Exec, Validate: s.Validate, Catalog: s, Locator: s,
		DialAPI: s.DialAPI, Outputs: s.Outputs, Export: s, Bastion: bastionOf(s.file),
		PoolRules: provider.PoolRules{OwnRole: hasOwnRole, ValidateChange: s.validateSpot},
		Features:  provider.Features{DurableStore: true, TerminationNotices: true, MachineRoles: true},
	}
}

// open needs the account, which any command has asked for by now.
func (p *place) open(cluster provider.Identity) *site {
	n, _ := p.caller.get(context.Background()) // the next call reports it
	n.ID, n.HostedName = cluster.ID, cluster.Hosting.Name
	s := &site{
		fleet: newFleet(p.ownedBy(n), n), unguarded: p.services,
		file: p.file, amazon: p.amazon, store: p.store, placement: cluster.Placement, types: map[string]ec2types.InstanceTypeInfo{},
	}
	s.access = newAccess(s)
	return s
}

func (s *site) Resources(needs provider.InfraInputs) *resource.Graph {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = newLayout(s, needs)
	return s.latest.graph
}

func (s *site) layout() *layout {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		s.latest = newLayout(s, provider.InfraInputs{})
	}
	return s.latest
}

//go:embed fetch.sh
var fetchScript string

func (s *site) BootAccess() provider.BootAccess {
	return provider.BootAccess{
		Platform: Platform, ClusterRef: boot.ClusterRef(s.names), UpstreamDNS: true, SSH: true,
		Fetch: []string{"sh", "-c", fetchScript, "fetch", s.Region, s.Account, s.bucket(), s.bucketHost(s.bucket()), ""},
	}
}

func apiURL(host string) string {
	if host == "" {
		return ""
	}
	return "https://" + net.JoinHostPort(host, strconv.Itoa(boot.APIPort))
}

func (s *site) alias() string { return apiURL(value(s.amazon.DNS).API) }

func (s *site) PlacementChanged() bool {
	return s.placement.Server == "" || s.placement.Private != s.file.API.Private || s.placement.Alias != s.alias()
}

func (s *site) Locate(ctx context.Context) (boot.Placement, error) {
	l, placement := s.layout(), s.placement
	inner, err := l.internalBalancer.need(ctx)
	if err != nil {
		return placement, err
	}
	outer, err := l.apiBalancer().need(ctx)
	if err != nil {
		return placement, err
	}
	if had := placement.Endpoint; had != "" && had != inner.host {
		return placement, fmt.Errorf("the balancer at %s, which every machine relies on, was deleted; `drover down` and then `drover restore` rebuild the cluster", had)
	}
	placement.Endpoint, placement.Server, placement.Private = inner.host, apiURL(outer.host), s.file.API.Private
	placement.Alias, placement.Issuer = s.alias(), s.issuer()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.placement.Endpoint = placement.Endpoint
	return placement, nil
}

func (s *site) endpoint() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.placement.Endpoint
}

func (s *site) Validate(groups []provider.GroupConfig) error {
	var problems spec.Problems
	refuse := func(path, format string, args ...any) {
		problems = append(problems, s.file.Problem(path, format, args...))
	}
	settings := s.amazon
	if private := slices.Sorted(slices.Values(value(settings.VPC).Private)); !s.attached() && !slices.Equal(private, s.placement.Subnets) {
		refuse(keyOf(s.file, "vpc"), "the cluster is in %s, and cannot move", cmp.Or(strings.Join(s.placement.Subnets, ", "), "a VPC of its own"))
	} else if len(settings.Zones) > 0 && !slices.Equal(slices.Sorted(slices.Values(settings.Zones)), slices.Sorted(slices.Values(s.placement.Zones))) {
		refuse(keyOf(s.file, "zones"), "the cluster's zones are %s, and cannot change", strings.Join(s.placement.Zones, ", "))
	}
	for _, group := range groups {
		path := "pools." + group.Name + ".cloudInit"
		if group.Role != nodegroup.Worker {
			path = "controlPlane.apiServer"
		}
		// A new cluster's checksums are not known yet.
		margin := 128
		if s.HostedName != "" {
			// Nor is its certificate, and EKS adds to the user data of a managed pool.
			margin = 2048
		}
		if size := len(group.UserData) + margin; awsconfig.InstanceOf(group.Template.Instance).Managed && size > maxUserData {
			refuse(path, "the user data of %s would be about %d bytes, and AWS allows %d; have it download what is large", group.Name, size, maxUserData)
		} else if size := len(compress(group.UserData)); size > maxUserData-margin {
			refuse(path, "the user data of %s would be %d bytes after compression (%d before), and AWS allows %d; have it download what is large",
				group.Name, size+margin, len(group.UserData), maxUserData)
		}
		for i, zone := range awsconfig.InstanceOf(group.Template.Instance).Zones {
			if settings.VPC == nil && !slices.Contains(s.placement.Zones, zone) {
				refuse(fmt.Sprintf("pools.%s.zones.%d", group.Name, i), "the cluster is not in %s; its zones are %s", zone, strings.Join(s.placement.Zones, ", "))
			}
		}
	}
	if len(problems) > 0 {
		return problems
	}
	return nil
}

func (s *site) Outputs(ctx context.Context) (provider.Outputs, error) {
	l := s.layout()
	out, err := s.outputs(ctx, l.ingressBalancer, l.bastionBalancer)
	out.Ingress, out.Bastion = l.ingressBalancer.known().host, l.bastionBalancer.known().host
	return out, err
}

// outputs are those that aws and eks share. It also looks for more parts.
func (s *site) outputs(ctx context.Context, more ...needed) (provider.Outputs, error) {
	l := s.layout()
	out := provider.Outputs{Store: s.store.Location(), Endpoint: s.placement.Server}
	var groups []group
	// Each of these fills the layout, which is then read.
	parts := append(more, l.vpc, l.subnetList())
	for _, firewall := range l.firewalls {
		parts = append(parts, firewall)
	}
	err := together(func() error { return inParallel(parts, func(n needed) error { return n.look(ctx) }) },
		func() (err error) { groups, err = l.groups.get(ctx); return err })
	if err != nil {
		return out, err
	}
	out.Network = l.vpcID()
	out.PrivateSubnets, out.PublicSubnets = l.subnetIDs(false), l.subnetIDs(true)
	for _, name := range l.firewallNames() {
		if id := l.firewalls[name].id(); id != "" {
			out.SecurityGroups = append(out.SecurityGroups, provider.NamedID{Name: name, ID: id})
		}
	}
	for _, g := range groups {
		out.Groups = append(out.Groups, provider.NamedID{Name: g.pool(), ID: g.name()})
		if role := g.tags[iamRoleTag]; role != "" {
			out.Roles = append(out.Roles, provider.NamedID{Name: g.pool(), ID: role})
		}
	}
	if s.amazon.OIDC {
		out.Issuer = s.placement.Issuer
	}
	for _, account := range sortedKeys(s.amazon.ServiceAccounts) {
		out.Roles = append(out.Roles, provider.NamedID{Name: account, ID: s.roleARN(s.accountRoleOf(account))})
	}
	return out, nil
}
