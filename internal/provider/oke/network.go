package oke

import (
	"context"
	"net/netip"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
)

// The subnets. Each but the public workers' and the balancers' has a security group of that name.
const (
	apiNet       = "api"
	workerNet    = "workers"
	podNet       = "pods"
	publicNet    = "public-workers"
	balancersNet = "balancers"
	everywhere   = "0.0.0.0/0"
)

// slice is the nth of the 2^bits equal parts of a range.
func slice(whole netip.Prefix, bits, n int) string {
	if !whole.IsValid() {
		return ""
	}
	return provider.Subnet(whole, bits, n).String()
}

func (l *layout) blockOf(subnet string) string {
	whole := l.located().Nodes
	return map[string]string{workerNet: slice(whole, 2, 0), apiNet: slice(whole, 4, 4), balancersNet: slice(whole, 4, 5), publicNet: slice(whole, 3, 3), podNet: slice(whole, 1, 1)}[subnet]
}

func (s *services) vcns(compartment *string) kind[core.Vcn] {
	return kind[core.Vcn]{
		name: "VCN",
		list: func(ctx context.Context, page *string) ([]core.Vcn, *string, error) {
			out, err := s.network.ListVcns(ctx, core.ListVcnsRequest{CompartmentId: compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		update: func(ctx context.Context, id *string, t tags) error {
			return done(s.network.UpdateVcn(ctx, core.UpdateVcnRequest{VcnId: id, UpdateVcnDetails: core.UpdateVcnDetails{FreeformTags: t.free(), DefinedTags: t.defined()}}))
		},
		remove: func(ctx context.Context, id *string) error {
			return done(s.network.DeleteVcn(ctx, core.DeleteVcnRequest{VcnId: id}))
		},
	}
}

// addNetwork returns what the cluster needs of it.
func (l *layout) addNetwork() []needed {
	whole := l.located().Nodes.String()
	l.vcn = add(l, true, "main", whole, &thing[core.Vcn]{kind: l.vcns(l.home), create: func(ctx context.Context, token *string, t tags) error {
		return done(l.network.CreateVcn(ctx, core.CreateVcnRequest{OpcRetryToken: token, CreateVcnDetails: core.CreateVcnDetails{
			CompartmentId: l.home, DisplayName: l.title("main"), CidrBlocks: []string{whole}, DnsLabel: new("d" + l.id), FreeformTags: t.free(), DefinedTags: t.defined(),
		}}))
	}})
	public, private := l.addRoutes()
	// OKE adds rules to these for each Service, so those of balancers are kept apart.
	machines, balancers := l.addSecurityList("machines"), l.addSecurityList(balancersNet)
	l.subnets = map[string]*thing[core.Subnet]{}
	var all []needed
	for _, name := range []string{apiNet, workerNet, podNet, publicNet, balancersNet} {
		routes, list := private, machines
		if name == publicNet || name == balancersNet || name == apiNet && !l.file.API.Private {
			routes = public
		}
		if name == balancersNet {
			list = balancers
		}
		l.subnets[name] = l.addSubnet(name, routes == public, routes, list)
		all = append(all, l.subnets[name])
	}
	l.addBastion()
	return append(all, l.addFirewalls()...)
}

func (l *layout) addSubnet(name string, public bool, routes *thing[core.RouteTable], list *thing[core.SecurityList]) *thing[core.Subnet] {
	return add(l, name != podNet || l.file.OKE.PodNetwork == native, name, l.blockOf(name), &thing[core.Subnet]{
		kind: kind[core.Subnet]{
			name: "subnet",
			list: func(ctx context.Context, page *string) ([]core.Subnet, *string, error) {
				out, err := l.network.ListSubnets(ctx, core.ListSubnetsRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				return done(l.network.UpdateSubnet(ctx, core.UpdateSubnetRequest{SubnetId: id, UpdateSubnetDetails: core.UpdateSubnetDetails{FreeformTags: t.free(), DefinedTags: t.defined()}}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.network.DeleteSubnet(ctx, core.DeleteSubnetRequest{SubnetId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			return done(l.network.CreateSubnet(ctx, core.CreateSubnetRequest{OpcRetryToken: token, CreateSubnetDetails: core.CreateSubnetDetails{
				CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title(name), CidrBlock: new(l.blockOf(name)), DnsLabel: new(strings.ReplaceAll(name, "-", "")),
				ProhibitPublicIpOnVnic: new(!public), RouteTableId: routes.id(), SecurityListIds: []string{list.known().ID}, FreeformTags: t.free(), DefinedTags: t.defined(),
			}}))
		},
	}, l.vcn, routes, list)
}

// addSecurityList adds an empty one. The VCN's default would admit SSH from anywhere.
func (l *layout) addSecurityList(name string) *thing[core.SecurityList] {
	return add(l, true, name, "for the rules of Services", &thing[core.SecurityList]{
		kind: kind[core.SecurityList]{
			name: "security list",
			list: func(ctx context.Context, page *string) ([]core.SecurityList, *string, error) {
				out, err := l.network.ListSecurityLists(ctx, core.ListSecurityListsRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				details := core.UpdateSecurityListDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(l.network.UpdateSecurityList(ctx, core.UpdateSecurityListRequest{SecurityListId: id, UpdateSecurityListDetails: details}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.network.DeleteSecurityList(ctx, core.DeleteSecurityListRequest{SecurityListId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			return done(l.network.CreateSecurityList(ctx, core.CreateSecurityListRequest{OpcRetryToken: token, CreateSecurityListDetails: core.CreateSecurityListDetails{
				CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title(name), FreeformTags: t.free(), DefinedTags: t.defined(),
				IngressSecurityRules: []core.IngressSecurityRule{}, EgressSecurityRules: []core.EgressSecurityRule{},
			}}))
		},
	}, l.vcn)
}

func (l *layout) addBastion() {
	allow := each(value(l.file.OKE.Bastion).Allow, netip.Prefix.String)
	var listed []string
	l.bastion = add(l, l.file.OKE.Bastion != nil, "main", "for sessions to nodes and the API", &thing[bastion.BastionSummary]{
		kind: kind[bastion.BastionSummary]{
			name: "bastion",
			list: func(ctx context.Context, page *string) ([]bastion.BastionSummary, *string, error) {
				out, err := l.bastions.ListBastions(ctx, bastion.ListBastionsRequest{CompartmentId: l.home, Name: new("drover" + l.id), Page: page})
				if unseen(err) && l.file.OKE.Bastion == nil {
					// Whoever has no bastion needs no right to list them.
					return nil, nil, nil
				}
				for _, b := range out.Items {
					if err == nil && !headerOf(b).going() {
						var whole bastion.GetBastionResponse
						whole, err = l.bastions.GetBastion(ctx, bastion.GetBastionRequest{BastionId: b.Id})
						listed = whole.ClientCidrBlockAllowList
					}
				}
				return out.Items, out.OpcNextPage, err
			},
			update: func(ctx context.Context, id *string, t tags) error {
				details := bastion.UpdateBastionDetails{ClientCidrBlockAllowList: allow, FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(l.bastions.UpdateBastion(ctx, bastion.UpdateBastionRequest{BastionId: id, UpdateBastionDetails: details}))
			},
			remove: func(ctx context.Context, id *string) error {
				return done(l.bastions.DeleteBastion(ctx, bastion.DeleteBastionRequest{BastionId: id}))
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			return done(l.bastions.CreateBastion(ctx, bastion.CreateBastionRequest{OpcRetryToken: token, CreateBastionDetails: bastion.CreateBastionDetails{
				BastionType: new("STANDARD"), CompartmentId: l.home, Name: new("drover" + l.id), TargetSubnetId: l.subnets[workerNet].id(),
				ClientCidrBlockAllowList: allow, FreeformTags: t.free(), DefinedTags: t.defined(),
			}}))
		},
		differs: func(bastion.BastionSummary) []string {
			return unless(sameSet(listed, allow), "allow "+strings.Join(allow, ", "))
		},
	}, l.subnets[workerNet])
}
