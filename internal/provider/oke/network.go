package oke

import (
	"context"
	"net/netip"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
)

// The names of the subnets. The first three also have a security group of that name.
const (
	apiSubnet          = "api"
	workerSubnet       = "workers"
	podSubnet          = "pods"
	publicWorkerSubnet = "public-workers"
	loadBalancerSubnet = "balancers"
)

const anywhere = "0.0.0.0/0"

// subnetRanges has each subnet's share of the VCN: it gets the part at index, of 2^bits equal parts.
var subnetRanges = map[string]struct{ bits, index int }{
	workerSubnet: {2, 0}, apiSubnet: {4, 4}, loadBalancerSubnet: {4, 5}, publicWorkerSubnet: {3, 3}, podSubnet: {1, 1},
}

func (inf *infra) subnetCIDR(name string) string {
	vcn := inf.placement.Load().Nodes
	if !vcn.IsValid() {
		return ""
	}
	return provider.Subnet(vcn, subnetRanges[name].bits, subnetRanges[name].index).String()
}

func (s *scope) vcns() collection[core.Vcn] {
	return newCollection[core.Vcn](s, s.compartment, s.Network.ListVcns, s.Network.DeleteVcn)
}

func (inf *infra) addNetwork() {
	cidr := inf.placement.Load().Nodes.String()
	inf.vcn = add(inf, definition[core.Vcn]{
		kind: "VCN", name: "main", purpose: cidr,
		collection: inf.vcns(),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(inf.Network.CreateVcn, core.CreateVcnDetails{
				CompartmentId: &inf.compartment, DisplayName: inf.displayName("main"), CidrBlocks: []string{cidr}, DnsLabel: new("d" + inf.id),
			}, tags), nil
		},
		update:    oci.Updater(inf.Network.UpdateVcn),
		terraform: terraformType{name: "oci_core_vcn"},
	})
	public, private := inf.addRouteTables()
	// OKE adds rules to the security lists for each Service, so the load balancers get a separate one.
	machines := inf.addSecurityList("machines")
	loadBalancers := inf.addSecurityList(loadBalancerSubnet)
	apiRoutes := public
	if inf.file.API.Private {
		apiRoutes = private
	}
	inf.subnets = map[string]*infraResource[core.Subnet]{}
	inf.addSubnet(apiSubnet, apiRoutes, machines)
	inf.addSubnet(workerSubnet, private, machines)
	inf.addSubnet(podSubnet, private, machines)
	inf.addSubnet(publicWorkerSubnet, public, machines)
	inf.addSubnet(loadBalancerSubnet, public, loadBalancers)
	inf.addBastion()
}

func (inf *infra) addSubnet(name string, routes *routeTable, list *infraResource[core.SecurityList]) {
	inf.subnets[name] = add(inf, definition[core.Subnet]{
		kind: "subnet", name: name, purpose: inf.subnetCIDR(name),
		unwanted:   name == podSubnet && !inf.wantsNativePods(),
		collection: newCollection[core.Subnet](inf.scope, inf.compartment, inf.Network.ListSubnets, inf.Network.DeleteSubnet),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(inf.Network.CreateSubnet, core.CreateSubnetDetails{
				CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName(name),
				CidrBlock: new(inf.subnetCIDR(name)), DnsLabel: new(strings.ReplaceAll(name, "-", "")),
				ProhibitPublicIpOnVnic: new(routes.name == privateRoutes), RouteTableId: routes.ref(), SecurityListIds: []string{list.ID()},
			}, tags), nil
		},
		update:    oci.Updater(inf.Network.UpdateSubnet),
		terraform: terraformType{name: "oci_core_subnet"},
	}, inf.vcn, routes, list)
	inf.network = append(inf.network, inf.subnets[name])
}

// addSecurityList adds an empty list, because the VCN's default one allows SSH from anywhere.
func (inf *infra) addSecurityList(name string) *infraResource[core.SecurityList] {
	api := inf.Network
	return add(inf, definition[core.SecurityList]{
		kind: "security list", name: name, purpose: "for the rules of Services",
		collection: newCollection[core.SecurityList](inf.scope, inf.compartment, api.ListSecurityLists, api.DeleteSecurityList),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(api.CreateSecurityList, core.CreateSecurityListDetails{
				CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName(name),
				IngressSecurityRules: []core.IngressSecurityRule{}, EgressSecurityRules: []core.EgressSecurityRule{},
			}, tags), nil
		},
		update:    oci.Updater(api.UpdateSecurityList),
		terraform: terraformType{name: "oci_core_security_list", ignored: []string{"ingress_security_rules", "egress_security_rules"}},
	}, inf.vcn)
}

func (inf *infra) addBastion() {
	api, name := inf.Bastions, "drover"+inf.id
	unwanted := inf.file.OKE.Bastion == nil
	allow := oci.Map(cloudkit.Deref(inf.file.OKE.Bastion).Allow, netip.Prefix.String)
	// A listing leaves out the allow list, so list reads it too.
	var allowed []string
	list := func(ctx context.Context, in bastion.ListBastionsRequest) (bastion.ListBastionsResponse, error) {
		in.Name = &name
		out, err := api.ListBastions(ctx, in)
		if oci.IsNotFound(err) && unwanted {
			// A cluster without a bastion does not need the permission to list them.
			return out, nil
		}
		for _, summary := range out.Items {
			if !oci.HeaderOf(summary).DeletionStarted() {
				current, err := oci.ByID(ctx, api.GetBastion, cloudkit.Deref(summary.Id))
				if err != nil {
					return out, err
				}
				allowed = current.ClientCidrBlockAllowList
			}
		}
		return out, err
	}
	inf.bastion = add(inf, definition[bastion.BastionSummary]{
		kind: "bastion", name: "main", purpose: "for sessions to nodes and the API",
		unwanted:   unwanted,
		collection: newCollection[bastion.BastionSummary](inf.scope, inf.compartment, list, api.DeleteBastion),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(api.CreateBastion, bastion.CreateBastionDetails{
				BastionType: new("STANDARD"), CompartmentId: &inf.compartment, Name: &name,
				TargetSubnetId: inf.subnets[workerSubnet].ref(), ClientCidrBlockAllowList: allow,
			}, tags), nil
		},
		update: oci.Updater(oci.With(api.UpdateBastion, func(in *bastion.UpdateBastionRequest) { in.ClientCidrBlockAllowList = allow })),
		diff: func(bastion.BastionSummary) []string {
			return reasonIf(!cloudkit.SameItems(allowed, allow), "allow "+strings.Join(allow, ", "))
		},
		access: func(bastion.BastionSummary) (_, _ []resource.Setting) {
			return resource.Grants("allow", allowed...), resource.Grants("allow", allow...)
		},
		terraform: terraformType{name: "oci_bastion_bastion"},
	}, inf.subnets[workerSubnet])
}
