package aws

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
)

// The security groups. Those of machines are named for their role.
const (
	controlFirewall   = string(nodegroup.ControlPlane)
	etcdFirewall      = string(nodegroup.Etcd)
	workerFirewall    = string(nodegroup.Worker)
	bastionFirewall   = string(nodegroup.Bastion)
	internalFirewall  = "internal-lb"
	publicFirewall    = "api-lb"
	ingressFirewall   = "ingress-lb"
	sshFirewall       = "bastion-lb"
	accessFirewall    = "access"
	endpointsFirewall = "endpoints"
)

func (l *layout) firewallNames() []string {
	if l.HostedName != "" {
		// Nodes are in the group that EKS makes.
		return []string{controlFirewall, endpointsFirewall}
	}
	return []string{
		controlFirewall, etcdFirewall, workerFirewall, bastionFirewall, internalFirewall, publicFirewall, ingressFirewall, sshFirewall, accessFirewall, endpointsFirewall,
	}
}

const (
	sshPort     = 22
	kubeletPort = 10250
	vxlanPort   = 8472
)

func (s *services) securityGroups(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.SecurityGroup, error) {
	return collect(ctx, ec2.NewDescribeSecurityGroupsPaginator(s.ec2, &ec2.DescribeSecurityGroupsInput{Filters: filters}),
		func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
}

func (l *layout) firewallOf(role nodegroup.Role) *part[ec2types.SecurityGroup] {
	return l.firewalls[string(role)]
}

func (l *layout) addFirewalls() {
	groups := &kind[ec2types.SecurityGroup]{
		name: "security group", tagType: ec2types.ResourceTypeSecurityGroup, list: l.securityGroups,
		about: func(g ec2types.SecurityGroup) (*string, []ec2types.Tag) { return g.GroupId, g.Tags },
	}
	bastion := l.amazon.Bastion != nil
	unwanted := map[string]bool{
		etcdFirewall: l.file.Etcd == nil, bastionFirewall: !bastion, sshFirewall: !bastion, accessFirewall: bastion,
		publicFirewall: l.file.API.Private, ingressFirewall: l.amazon.Ingress == nil, endpointsFirewall: !l.isolated(), controlFirewall: l.attached(),
	}
	l.firewalls = map[string]*part[ec2types.SecurityGroup]{}
	for _, name := range l.firewallNames() {
		p := ec2Part[ec2types.SecurityGroup]{
			name: name, purpose: "least access", wanted: !unwanted[name], remove: l.deleteFirewall, declare: declareFirewall(name),
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				in := &ec2.CreateSecurityGroupInput{VpcId: new(l.vpcID()), GroupName: new(l.of(name)), Description: new(firewallDescription(name)), TagSpecifications: tags}
				return errorOf(l.ec2.CreateSecurityGroup(ctx, in, ec2Once))
			},
		}
		if name == workerFirewall {
			// The cloud controller opens node ports in the one group of a machine that has this.
			p.tags = tags{l.kubernetesTag(): "owned"}
		}
		l.firewalls[name] = groups.add(l, p, l.vpc)
	}
}

func firewallDescription(name string) string { return "drover: " + name }

func (l *layout) deleteFirewall(ctx context.Context, g ec2types.SecurityGroup) error {
	return l.releaseOfInterfaces(ctx, filter("group-id", value(g.GroupId)), func() error {
		err := errorOf(l.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: g.GroupId}))
		if hasCode(err, "DependencyViolation") {
			return cmp.Or(l.checkUnreferenced(ctx, value(g.GroupId)), err)
		}
		return err
	})
}

// checkUnreferenced names a security group of someone else's with a rule for one of the cluster's.
func (l *layout) checkUnreferenced(ctx context.Context, id string) error {
	for _, side := range []string{"ip-permission.group-id", "egress.ip-permission.group-id"} {
		found, err := collect(ctx, ec2.NewDescribeSecurityGroupsPaginator(l.ec2, &ec2.DescribeSecurityGroupsInput{Filters: []ec2types.Filter{filter(side, id)}}),
			func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
		if err != nil {
			return err
		}
		for _, other := range found {
			if t := ec2Tags(other.Tags); t[clusterTag] != l.ID && !l.madeByController(t) {
				return fmt.Errorf("security group %s (%s) is not the cluster's, and has a rule for %s; remove that rule, and run this again", value(other.GroupId), value(other.GroupName), id)
			}
		}
	}
	return nil
}
