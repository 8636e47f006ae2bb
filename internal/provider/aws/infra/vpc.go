package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

type subnet = cloudkit.Resource[ec2types.Subnet]

// Network is the VPC with its subnets and routes, whether drover's own or an existing one.
type Network struct {
	*Stack
	VPC *cloudkit.Resource[ec2types.Vpc]
	// InternetGateway and Routes do not exist in an existing VPC.
	InternetGateway *cloudkit.Resource[ec2types.InternetGateway]
	Routes          []*cloudkit.Resource[ec2types.RouteTable]

	private, public []*subnet
	// beforeBilling is what NAT gateways, their addresses and interface endpoints wait for.
	beforeBilling cloudkit.Dependencies
	// existing has every subnet of an existing VPC, and is nil if there is no need to read them.
	existing *cloudkit.Resource[[]ec2types.Subnet]
}

// NetworkOptions are what differs between the providers' networks.
type NetworkOptions struct {
	// DNSHostnames is set if the control plane needs them, and turns them on with EnableDNSHostnames.
	DNSHostnames bool
	// CheckZones is optional. It gets the zones of the file's subnets of an existing VPC, in the file's order.
	CheckZones func(private, public []string) error
	// AddBeforeNAT is optional. It may use all but the routes, and returns what the NAT gateways wait for.
	AddBeforeNAT func(*Network) cloudkit.Dependency
}

// AddNetwork adds the VPC, its subnets, and their routes to the internet.
func (s *Stack) AddNetwork(options NetworkOptions) *Network {
	n := &Network{Stack: s}
	cidr := s.Placement().Nodes
	vpcs := &ec2Kind[ec2types.Vpc]{
		name: "vpc", terraformType: "aws_vpc", tagType: ec2types.ResourceTypeVpc, list: s.VPCs, marksPlaceholder: true,
	}
	n.VPC = vpcs.add(s, ec2Resource[ec2types.Vpc]{
		name: "main", purpose: cidr.String(), wanted: n.OwnsVPC(),
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			in := &ec2.CreateVpcInput{CidrBlock: new(cidr.String()), TagSpecifications: tags}
			return cloudkit.Err(s.EC2.CreateVpc(ctx, in, awsapi.NotIdempotent))
		},
		delete: func(ctx context.Context, v ec2types.Vpc) error {
			return awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(s.EC2.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: v.VpcId})) })
		},
		declare: func(_ *Export, b *tf.Block, _ ec2types.Vpc) {
			b.Set("cidr_block", tf.String(cidr.String())).Set("enable_dns_hostnames", tf.Optional(n.isolated() || options.DNSHostnames, tf.Bool))
		},
	})
	subnets := &ec2Kind[ec2types.Subnet]{name: "subnet", terraformType: "aws_subnet", tagType: ec2types.ResourceTypeSubnet, list: s.Subnets}
	for slot := range maxZones {
		n.private = append(n.private, n.addSubnet(subnets, slot, "private", "internal-elb", subnetRange(cidr, slot, false)))
		n.public = append(n.public, n.addSubnet(subnets, slot, "public", "elb", subnetRange(cidr, slot, true)))
	}
	if s.ExistingVPC != nil && !n.OwnsVPC() && !s.Inputs.Destroy {
		n.existing = Add(s, &cloudkit.Resource[[]ec2types.Subnet]{
			Description: resource.Description{Kind: "vpc", Name: n.VPCID()},
			Wanted:      true,
			Find: func(ctx context.Context) ([]ec2types.Subnet, bool, error) {
				all, err := s.Subnets(ctx, awsapi.Filter("vpc-id", n.VPCID()))
				return all, true, cmp.Or(err, n.checkExistingSubnets(all, options))
			},
		}, Terraform[[]ec2types.Subnet]{NotExported: true})
	}
	n.addRoutes(options)
	return n
}

func (n *Network) addSubnet(kind *ec2Kind[ec2types.Subnet], slot int, prefix, elbRole string, cidr netip.Prefix) *subnet {
	var zone string
	if zones := n.Placement().Zones; slot < len(zones) {
		zone = zones[slot]
	}
	var added *subnet
	added = kind.add(n.Stack, ec2Resource[ec2types.Subnet]{
		name: fmt.Sprint(prefix, "-", slot+1), purpose: cidr.String() + " in " + zone, wanted: zone != "",
		// The cloud controller puts the load balancers of Services in subnets with these.
		extraTags: cloudkit.Tags{n.KubernetesTag(): "owned", "kubernetes.io/role/" + elbRole: "1"},
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			in := &ec2.CreateSubnetInput{VpcId: new(n.VPC.ID()), AvailabilityZone: &zone, CidrBlock: new(cidr.String()), TagSpecifications: tags}
			return cloudkit.Err(n.EC2.CreateSubnet(ctx, in, awsapi.NotIdempotent))
		},
		delete: func(ctx context.Context, s ec2types.Subnet) error {
			return n.deleteWithInterfaces(ctx, awsapi.Filter("subnet-id", cloudkit.Deref(s.SubnetId)), func() error {
				return cloudkit.Err(n.EC2.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: s.SubnetId}))
			})
		},
		declare: func(x *Export, b *tf.Block, _ ec2types.Subnet) {
			b.Set("vpc_id", n.VPCRef(x)).Set("availability_zone", tf.String(zone)).Set("cidr_block", tf.String(cidr.String()))
			AssumeExists(added, ec2types.Subnet{SubnetId: new("subnet " + added.Name), AvailabilityZone: &zone})
			x.References[added.ID()] = b.Ref("id")
		},
	}, n.VPC)
	return added
}

// checkExistingSubnets checks that the VPC has every subnet that the file names.
func (n *Network) checkExistingSubnets(all []ec2types.Subnet, options NetworkOptions) error {
	private, public := settingPath(n.File, "vpc.private"), settingPath(n.File, "vpc.public")
	lists := map[string][]string{private: cloudkit.Deref(n.Settings.VPC).Private, public: cloudkit.Deref(n.Settings.VPC).Public}
	for name, pool := range n.File.Pools {
		lists["pools."+name+".subnets"] = pool.Subnets
	}
	zones := map[string][]string{}
	for _, path := range cloudkit.SortedKeys(lists) {
		for i, id := range lists[path] {
			found, exists := cloudkit.First(all, func(s ec2types.Subnet) bool { return cloudkit.Deref(s.SubnetId) == id })
			if !exists {
				return n.File.Problem(fmt.Sprint(path, ".", i), "%s has no subnet %s", n.VPCID(), id)
			}
			zones[path] = append(zones[path], cloudkit.Deref(found.AvailabilityZone))
		}
	}
	if options.CheckZones == nil {
		return nil
	}
	return options.CheckZones(zones[private], zones[public])
}

// OwnsVPC is false for a cluster in an existing VPC.
func (n *Network) OwnsVPC() bool { return len(n.Placement().Zones) > 0 }

// isolated reports whether private subnets have no route to the internet.
func (n *Network) isolated() bool { return n.OwnsVPC() && n.Settings.NAT == awsconfig.NATNone }

// VPCID needs VPC to be loaded.
func (n *Network) VPCID() string {
	if n.OwnsVPC() {
		return n.VPC.ID()
	}
	return cloudkit.Deref(n.ExistingVPC).ID
}

// VPCRef is the VPC's id in an export.
func (n *Network) VPCRef(x *Export) tf.Value {
	if n.OwnsVPC() {
		return x.Declared("aws_vpc", n.VPC.Name).Ref("id")
	}
	return tf.String(n.VPCID())
}

// EnableDNSHostnames turns them on in drover's own VPC.
func (n *Network) EnableDNSHostnames(ctx context.Context) error {
	in := &ec2.ModifyVpcAttributeInput{VpcId: new(n.VPC.ID()), EnableDnsHostnames: &ec2types.AttributeBooleanValue{Value: new(true)}}
	return cloudkit.Err(n.EC2.ModifyVpcAttribute(ctx, in))
}

// AllSubnets is what must be loaded before the methods that return subnets are called.
func (n *Network) AllSubnets() cloudkit.Dependency {
	if n.existing != nil {
		return n.existing
	}
	return cloudkit.All(slices.Concat(n.private, n.public))
}

// ExistingSubnet finds any subnet of an existing VPC, whether or not the file names it.
func (n *Network) ExistingSubnet(id string) (ec2types.Subnet, bool) {
	if n.existing == nil {
		return ec2types.Subnet{}, false
	}
	return cloudkit.First(n.existing.State(), func(s ec2types.Subnet) bool { return cloudkit.Deref(s.SubnetId) == id })
}

// ClusterSubnets returns those of the cluster's private or public subnets that exist.
func (n *Network) ClusterSubnets(public bool) []ec2types.Subnet {
	own, named := n.private, cloudkit.Deref(n.ExistingVPC).Private
	if public {
		own, named = n.public, cloudkit.Deref(n.ExistingVPC).Public
	}
	if n.existing != nil {
		return cloudkit.Filter(n.existing.State(), func(s ec2types.Subnet) bool { return slices.Contains(named, cloudkit.Deref(s.SubnetId)) })
	}
	return cloudkit.Filter(cloudkit.Map(own, (*subnet).State), func(s ec2types.Subnet) bool { return s.SubnetId != nil })
}

// SubnetIDs returns the ids of ClusterSubnets.
func (n *Network) SubnetIDs(public bool) []string {
	return cloudkit.Map(n.ClusterSubnets(public), func(s ec2types.Subnet) string { return cloudkit.Deref(s.SubnetId) })
}

// Outputs returns those that aws and eks share. It also loads more, for the caller to read.
func (n *Network) Outputs(ctx context.Context, groups *SecurityGroups, roleOf func(account string) string, more ...cloudkit.Dependency,
) (provider.Outputs, error) {
	out := provider.Outputs{Store: n.Bucket.Location(), Endpoint: n.Placement().Server}
	if err := cloudkit.Dependencies(append(more, n.VPC, n.AllSubnets(), groups.All(), n.Groups)).Load(ctx); err != nil {
		return out, err
	}
	out.Network = n.VPCID()
	out.PrivateSubnets, out.PublicSubnets = n.SubnetIDs(false), n.SubnetIDs(true)
	out.SecurityGroups = groups.Outputs()
	for _, g := range n.Groups.Peek() {
		out.Groups = append(out.Groups, provider.NamedID{Name: g.Pool(), ID: g.Name()})
		if role := g.Tags[awsapi.IAMRoleTag]; role != "" {
			out.Roles = append(out.Roles, provider.NamedID{Name: g.Pool(), ID: role})
		}
	}
	if n.Settings.OIDC {
		out.Issuer = n.Placement().Issuer
	}
	for _, account := range cloudkit.SortedKeys(n.Settings.ServiceAccounts) {
		out.Roles = append(out.Roles, provider.NamedID{Name: account, ID: n.RoleARN(roleOf(account))})
	}
	return out, nil
}
