package aws

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
)

// zoneSlots is the most zones that a VPC of drover's has. Each has a quarter of its range as its
// private subnet, and the last quarter is cut into the public ones.
const zoneSlots = 3

func (s *services) vpcs(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Vpc, error) {
	return collect(ctx, ec2.NewDescribeVpcsPaginator(s.ec2, &ec2.DescribeVpcsInput{Filters: filters}),
		func(page *ec2.DescribeVpcsOutput) []ec2types.Vpc { return page.Vpcs })
}

func (s *services) listSubnets(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Subnet, error) {
	return collect(ctx, ec2.NewDescribeSubnetsPaginator(s.ec2, &ec2.DescribeSubnetsInput{Filters: filters}),
		func(page *ec2.DescribeSubnetsOutput) []ec2types.Subnet { return page.Subnets })
}

// ownsVPC is false of a cluster in a borrowed one.
func (l *layout) ownsVPC() bool { return len(l.placement.Zones) > 0 }

func (l *layout) vpcID() string {
	if l.ownsVPC() {
		return l.vpc.id()
	}
	return value(l.amazon.VPC).ID
}

func (l *layout) addNetwork() {
	vpcs := &kind[ec2types.Vpc]{
		name: "vpc", tagType: ec2types.ResourceTypeVpc, list: l.vpcs,
		about: func(v ec2types.Vpc) (*string, []ec2types.Tag) { return v.VpcId, v.Tags },
	}
	l.vpc = vpcs.add(l, ec2Part[ec2types.Vpc]{
		name: "main", purpose: l.placement.Nodes.String(), wanted: l.ownsVPC(), declare: declareVPC,
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return errorOf(l.ec2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new(l.placement.Nodes.String()), TagSpecifications: tags}, ec2Once))
		},
		remove: func(ctx context.Context, v ec2types.Vpc) error {
			return release(ctx, func() error { return errorOf(l.ec2.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: v.VpcId})) })
		},
	})

	subnets := &kind[ec2types.Subnet]{
		name: "subnet", tagType: ec2types.ResourceTypeSubnet, list: l.listSubnets,
		about: func(s ec2types.Subnet) (*string, []ec2types.Tag) { return s.SubnetId, s.Tags },
	}
	subnet := func(slot int, name, balancers string, block netip.Prefix) *part[ec2types.Subnet] {
		zone := append(slices.Clone(l.placement.Zones), make([]string, zoneSlots)...)[slot]
		return subnets.add(l, ec2Part[ec2types.Subnet]{
			name: fmt.Sprint(name, "-", slot+1), purpose: block.String() + " in " + zone, wanted: zone != "", declare: declareSubnet(zone, block),
			// The cloud controller puts Services' balancers in these.
			tags: tags{l.kubernetesTag(): "owned", "kubernetes.io/role/" + balancers: "1"},
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				in := &ec2.CreateSubnetInput{VpcId: new(l.vpc.id()), AvailabilityZone: &zone, CidrBlock: new(block.String()), TagSpecifications: tags}
				return errorOf(l.ec2.CreateSubnet(ctx, in, ec2Once))
			},
			remove: func(ctx context.Context, s ec2types.Subnet) error {
				return l.releaseOfInterfaces(ctx, filter("subnet-id", value(s.SubnetId)), func() error {
					return errorOf(l.ec2.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: s.SubnetId}))
				})
			},
		}, l.vpc)
	}
	for slot := range zoneSlots {
		l.private = append(l.private, subnet(slot, "private", "internal-elb", quarter(l.placement.Nodes, slot)))
		l.public = append(l.public, subnet(slot, "public", "elb", quarter(quarter(l.placement.Nodes, zoneSlots), slot)))
	}
	if l.amazon.VPC != nil && !l.ownsVPC() && !l.needs.Destroy {
		l.borrowed = add(l, &part[[]ec2types.Subnet]{
			Description: resource.Description{Kind: "vpc", Name: l.vpcID()}, wanted: true, find: l.findBorrowed,
			handover: handover[[]ec2types.Subnet]{stays: true},
		})
	}
}

// findBorrowed lists the subnets of an existing VPC, and checks those that the file names.
func (l *layout) findBorrowed(ctx context.Context) ([]ec2types.Subnet, bool, error) {
	all, err := l.listSubnets(ctx, filter("vpc-id", l.vpcID()))
	if err != nil {
		return nil, true, err
	}
	lists := map[string][]string{}
	if !l.attached() {
		lists[keyOf(l.file, "vpc.private")], lists[keyOf(l.file, "vpc.public")] = l.amazon.VPC.Private, l.amazon.VPC.Public
	}
	for name, pool := range l.file.Pools {
		lists["pools."+name+".subnets"] = pool.Subnets
	}
	zones := map[string][]string{}
	for _, path := range sortedKeys(lists) {
		for i, id := range lists[path] {
			at := slices.IndexFunc(all, func(s ec2types.Subnet) bool { return value(s.SubnetId) == id })
			if at < 0 {
				return nil, true, l.file.Problem(fmt.Sprint(path, ".", i), "%s has no subnet %s", l.vpcID(), id)
			}
			zone := value(all[at].AvailabilityZone)
			if slices.Contains(zones[path], zone) && strings.HasPrefix(path, "aws.") {
				return nil, true, l.file.Problem(fmt.Sprint(path, ".", i), "%s is a second subnet in %s, and a balancer takes one to a zone", id, zone)
			}
			zones[path] = append(zones[path], zone)
		}
	}
	for _, zone := range zones["aws.vpc.private"] {
		if public := zones["aws.vpc.public"]; len(public) > 0 && !slices.Contains(public, zone) {
			return nil, true, l.file.Problem("aws.vpc.public", "there is no public subnet in %s, so no public balancer would reach its machines", zone)
		}
	}
	return all, true, nil
}

// subnetList is the parts that subnets reads.
func (l *layout) subnetList() needed {
	if l.borrowed != nil {
		return l.borrowed
	}
	return several{allOf(l.private), allOf(l.public)}
}

// subnets returns the cluster's private or public ones that exist.
func (l *layout) subnets(public bool) []ec2types.Subnet {
	own, borrowed := l.private, value(l.amazon.VPC).Private
	if public {
		own, borrowed = l.public, value(l.amazon.VPC).Public
	}
	if l.borrowed != nil {
		return keep(l.borrowed.known(), func(s ec2types.Subnet) bool { return slices.Contains(borrowed, value(s.SubnetId)) })
	}
	return keep(each(own, (*part[ec2types.Subnet]).known), func(s ec2types.Subnet) bool { return s.SubnetId != nil })
}

func (l *layout) subnetIDs(public bool) []string {
	return each(l.subnets(public), func(s ec2types.Subnet) string { return value(s.SubnetId) })
}

func quarter(whole netip.Prefix, n int) netip.Prefix { return provider.Subnet(whole, 2, n) }
