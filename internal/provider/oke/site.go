package oke

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/calls"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

// site is one cluster's infrastructure and machines. It is a provider.ManagedControlPlane.
type site struct {
	*place
	*fleet
	id string

	iam      *cloudkit.Lazy[*calls.Identity]
	domains  *cloudkit.Lazy[[]string]
	shapes   *cloudkit.Lazy[[]offer]
	sources  *cloudkit.Lazy[[]engine.NodeSourceOption]
	existing *cloudkit.Lazy[engine.Cluster]

	mu        sync.Mutex
	placement boot.Placement
	// latest has the ids that the last plan found, and that applying it made.
	latest *layout
}

func (p *place) newSite(cluster provider.Identity) *site {
	if cluster.Hosting.Name == "" && p.file.Attached() && !cluster.Nodes.IsValid() {
		// Its record is lost.
		cluster.Hosting = boot.Hosting{Name: p.file.OKE.Cluster, Attached: true}
	}
	s := &site{place: p, id: cluster.ID, placement: cluster.Placement}
	s.iam = cloudkit.NewLazy(s.connectHomeRegion)
	s.domains = cloudkit.NewLazy(s.fetchDomains)
	s.shapes = cloudkit.NewLazy(s.fetchShapes)
	s.sources = cloudkit.NewLazy(s.fetchSources)
	s.existing = cloudkit.NewLazy(s.fetchCluster)
	s.fleet = newFleet(s, nil)
	return s
}

func (p *place) Open(cluster provider.Identity) provider.Cluster {
	s := p.newSite(cluster)
	return provider.Cluster{
		Nodes:  nodegroup.Driver{Groups: s, SetMarks: s.SetMarks, Watch: s.Watch, Console: s.Console},
		Groups: s, Resources: s.Resources, BootAccess: s.BootAccess, Exec: s.Exec, Validate: s.Validate, Catalog: s, Locator: s,
		DialAPI: s.DialAPI, Outputs: s.Outputs, Managed: s, Export: s, OpenReplaced: s.OpenReplaced,
		PoolRules: provider.PoolRules{ValidateChange: s.validateChange, DataLoss: dataLoss},
		Features:  provider.Features{DurableStore: true, TerminationNotices: true, MachineRoles: true},
	}
}

func (s *site) owner() string { return s.file.Name + "/" + s.id }

func (s *site) title(name string) *string { return new(s.file.Name + "-" + name) }

func (s *site) attached() bool { return s.located().Hosting.Attached }

func (s *site) PlacementChanged() bool { return s.located().Server == "" }

func (s *site) BootAccess() provider.BootAccess { return provider.BootAccess{} }

func (s *site) tagsFor(name string, own tags) tags {
	return own.with(tags{clusterTag: s.owner(), resourceTag: name})
}

func (s *site) compartmentOf(c okeconfig.Compute) string { return cmp.Or(c.Compartment, *s.home) }

func (s *site) located() boot.Placement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.placement
}

func (s *site) Resources(needs provider.InfraInputs) *resource.Graph {
	l := newLayout(s, needs)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = l
	return l.graph
}

func (s *site) layout() *layout {
	s.mu.Lock()
	l := s.latest
	s.mu.Unlock()
	if l == nil {
		s.Resources(provider.InfraInputs{})
		return s.layout()
	}
	return l
}

func (s *site) Locate(ctx context.Context) (boot.Placement, error) {
	placement := s.located()
	if placement.Server != "" {
		return placement, nil
	}
	if l := s.layout(); !l.attached() {
		if err := l.cluster.look(ctx); err != nil {
			return placement, err
		}
		placement.Hosting.Name = l.clusterID()
	}
	placement, _, err := s.locate(ctx, placement)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.placement = placement
	}
	return placement, err
}

// plane is the cluster as it was when this was first asked, which is zero if it did not exist.
func (s *site) plane(ctx context.Context) (engine.Cluster, error) {
	return s.existing.Get(ctx)
}

func (s *site) Versions(ctx context.Context) (provider.ManagedVersions, error) {
	cluster, err := s.plane(ctx)
	if err != nil {
		return provider.ManagedVersions{}, err
	}
	out, err := s.engine.GetClusterOptions(ctx, engine.GetClusterOptionsRequest{ClusterOptionId: new("all"), CompartmentId: s.home, ShouldListAllPatchVersions: new(true)})
	plane := provider.ManagedVersions{Running: plain(cluster.KubernetesVersion), HasPatches: true, Offered: each(out.KubernetesVersions, func(v string) string { return plain(&v) })}
	slices.SortFunc(plane.Offered, component.Compare)
	for _, version := range plane.Offered {
		// Oracle offers a .0 as a preview.
		if !strings.HasSuffix(version, ".0") {
			plane.Default = version
		}
	}
	return plane, explain(err)
}

// native reports whether pods take addresses of the VCN.
func (s *site) native(ctx context.Context) (bool, error) {
	if !s.attached() {
		return s.file.OKE.PodNetwork == native, nil
	}
	cluster, err := s.plane(ctx)
	return isNative(cluster.ClusterPodNetworkOptions), err
}

// maxMetadata is what OCI allows an instance, less what OKE and drover add.
const maxMetadata = 32000 - 4000

func (s *site) Validate(groups []provider.GroupConfig) error {
	settings := s.file.OKE
	if s.attached() != s.file.Attached() || s.attached() && s.located().Hosting.Name != settings.Cluster {
		return s.file.Problem("oke.cluster", "these pools are in another cluster, and cannot move; nor can a cluster change between drover's and attached")
	}
	cluster := s.existing.Peek() // ControlPlane has asked
	if cluster.Id != nil && !s.attached() {
		same := map[string]bool{
			"oke.podNetwork": isNative(cluster.ClusterPodNetworkOptions) == (settings.PodNetwork == native), "oke.secretsKey": value(cluster.KmsKeyId) == settings.SecretsKey,
			"oke.type": settings.Type != "basic" || cluster.Type != engine.ClusterTypeEnhancedCluster, "api.private": value(value(cluster.EndpointConfig).IsPublicIpEnabled) != s.file.API.Private,
		}
		for _, path := range slices.Sorted(maps.Keys(same)) {
			if !same[path] {
				return s.file.Problem(path, "%s cannot change like that in a cluster that exists", path)
			}
		}
	}
	for _, g := range groups {
		boot, err := bootOf(g)
		if size := len(boot.encoded()) + len(fmt.Sprint(okeconfig.InstanceOf(g.Template.Instance).Metadata)) + len(okeconfig.InstanceOf(g.Template.Instance).SSHKey); err == nil && size > maxMetadata {
			return s.file.Problem("pools."+g.Name+".cloudInit", "the metadata of %s would be %d bytes after compression, and OCI leaves room for %d; have it download what is large", g.Name, size, maxMetadata)
		}
	}
	return nil
}

func (s *site) Outputs(ctx context.Context) (provider.Outputs, error) {
	at, l := s.located(), s.layout()
	out := provider.Outputs{Store: s.store.Location(), Endpoint: at.Server, Network: at.Hosting.Network, Cluster: at.Hosting.Name}
	groups, _, err := s.groups(ctx)
	for _, g := range groups {
		out.Groups = append(out.Groups, provider.NamedID{Name: g.Name, ID: g.id})
	}
	if l.attached() || err != nil {
		return out, err
	}
	for _, name := range slices.Sorted(maps.Keys(l.subnets)) {
		subnet, err := l.subnets[name].get(ctx)
		if err != nil {
			return out, err
		} else if subnet.ID != "" && value(subnet.state.ProhibitPublicIpOnVnic) {
			out.PrivateSubnets = append(out.PrivateSubnets, subnet.ID)
		} else if subnet.ID != "" {
			out.PublicSubnets = append(out.PublicSubnets, subnet.ID)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.firewalls)) {
		err = cmp.Or(err, l.firewalls[name].look(ctx))
		out.SecurityGroups = append(out.SecurityGroups, provider.NamedID{Name: name, ID: l.firewalls[name].known().ID})
	}
	err = cmp.Or(err, l.bastion.look(ctx))
	out.Bastion = l.bastion.known().ID
	return out, err
}

func (*site) Exec(context.Context, string, provider.Command) error {
	return provider.UnsupportedError("drover has no way in to machines on OKE: use a pool's sshKey with oke.bastion, or `kubectl debug node/NAME`")
}

func (*site) DialAPI(context.Context) (net.Conn, error) {
	return nil, errors.New("OKE's control plane has no machine to pass through; reach a private API from its network, or by a session of oke.bastion")
}

func (s *site) fetchCluster(ctx context.Context) (engine.Cluster, error) {
	// A listing, unlike a 404, shows that it is gone.
	all, err := pages(func(page *string) ([]engine.ClusterSummary, *string, error) {
		return s.clusters(s.home).list(ctx, page)
	})
	for _, c := range all {
		if h := headerOf(c); !h.going() && (h.ID == s.located().Hosting.Name || h.FreeformTags[clusterTag] == s.owner()) {
			out, err := s.engine.GetCluster(ctx, engine.GetClusterRequest{ClusterId: c.Id})
			return out.Cluster, explain(err)
		}
	}
	return engine.Cluster{}, err
}
