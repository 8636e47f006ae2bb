package infra

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// SecurityGroupSpec is a security group as it is wanted.
type SecurityGroupSpec struct {
	Name   string
	Wanted bool
	Tags   cloudkit.Tags
	// OutboundOnly is set if it never has an ingress rule.
	OutboundOnly bool
}

// SecurityGroups are the cluster's own.
type SecurityGroups struct {
	network *Network
	specs   []SecurityGroupSpec
	byName  map[string]*cloudkit.Resource[ec2types.SecurityGroup]
	// tagged are those that have a tag of the cluster's controllers, whoever created them.
	tagged *cloudkit.Lazy[[]ec2types.SecurityGroup]
}

// AddSecurityGroups adds the groups without their rules, and EndpointsGroup.
func (n *Network) AddSecurityGroups(specs ...SecurityGroupSpec) *SecurityGroups {
	kind := &ec2Kind[ec2types.SecurityGroup]{
		name: "security group", terraformType: "aws_security_group", tagType: ec2types.ResourceTypeSecurityGroup,
		list: n.SecurityGroups, marksPlaceholder: true,
	}
	specs = append(specs, SecurityGroupSpec{Name: EndpointsGroup, Wanted: n.isolated()})
	groups := &SecurityGroups{n, specs, map[string]*cloudkit.Resource[ec2types.SecurityGroup]{}, cloudkit.NewLazy(n.listTaggedGroups)}
	for _, g := range specs {
		name, description := n.SecurityGroupName(g.Name), "drover: "+g.Name
		groups.byName[g.Name] = kind.add(n.Stack, ec2Resource[ec2types.SecurityGroup]{
			name: g.Name, purpose: "allows only the traffic that is needed", wanted: g.Wanted, extraTags: g.Tags,
			fixes: n.egressFixes, delete: n.deleteSecurityGroup,
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				in := &ec2.CreateSecurityGroupInput{VpcId: new(n.VPCID()), GroupName: &name, Description: &description, TagSpecifications: tags}
				return cloudkit.Err(n.EC2.CreateSecurityGroup(ctx, in, awsapi.NotIdempotent))
			},
			declare: func(x *Export, b *tf.Block, _ ec2types.SecurityGroup) {
				b.Set("name", tf.String(name)).Set("description", tf.String(description)).Set("vpc_id", n.VPCRef(x))
				// AWS gives a new group this rule, and Terraform would remove it.
				b.Block("egress").Set("protocol", tf.String(AllProtocols)).Set("from_port", tf.Int(0)).Set("to_port", tf.Int(0)).
					Set("cidr_blocks", tf.Strings([]string{anyAddress}))
				AssumeExists(groups.byName[g.Name], ec2types.SecurityGroup{GroupId: new("security group " + g.Name)})
				x.References[groups.byName[g.Name].ID()] = b.Ref("id")
			},
		}, n.VPC)
	}
	return groups
}

// Named returns one group.
func (g *SecurityGroups) Named(name string) *cloudkit.Resource[ec2types.SecurityGroup] {
	return g.byName[name]
}

// IDs returns the id of one loaded group, as a list.
func (g *SecurityGroups) IDs(name string) []string { return []string{g.byName[name].ID()} }

// All returns every group.
func (g *SecurityGroups) All() cloudkit.Dependencies {
	return cloudkit.Map(g.specs, func(s SecurityGroupSpec) cloudkit.Dependency { return g.byName[s.Name] })
}

// Outputs lists the loaded groups that exist.
func (g *SecurityGroups) Outputs() (ids []provider.NamedID) {
	for _, s := range g.specs {
		if id := g.byName[s.Name].ID(); id != "" {
			ids = append(ids, provider.NamedID{Name: s.Name, ID: id})
		}
	}
	return ids
}

func (s *Stack) deleteSecurityGroup(ctx context.Context, g ec2types.SecurityGroup) error {
	return s.deleteWithInterfaces(ctx, awsapi.Filter("group-id", cloudkit.Deref(g.GroupId)), func() error {
		_, err := s.EC2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: g.GroupId})
		if awsapi.HasCode(err, "DependencyViolation") {
			return cmp.Or(s.checkUnreferenced(ctx, cloudkit.Deref(g.GroupId)), err)
		}
		return err
	})
}

// checkUnreferenced reports someone else's security group that has a rule for one of the cluster's.
func (s *Stack) checkUnreferenced(ctx context.Context, id string) error {
	for _, filter := range []string{"ip-permission.group-id", "egress.ip-permission.group-id"} {
		found, err := s.SecurityGroups(ctx, awsapi.Filter(filter, id))
		if err != nil {
			return err
		}
		for _, other := range found {
			if tags := awsapi.FromEC2(other.Tags); !s.Owns(tags) && !s.CreatedByController(tags) {
				return fmt.Errorf("security group %s (%s) is not the cluster's, and has a rule for %s; remove that rule, and run this again",
					cloudkit.Deref(other.GroupId), cloudkit.Deref(other.GroupName), id)
			}
		}
	}
	return nil
}
