package aws

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/smithy-go"
)

// This file reads each kind of resource for ownership.check.

func notListed(id string) error {
	return &smithy.GenericAPIError{Code: "NotFound", Message: id + " is not listed"}
}

// checkListed applies a rule to the item that has an id, whatever else the answer has.
func checkListed[T any](items []T, id string, rule func(id string, t tags) error) error {
	for _, item := range items {
		found := summarize(item)
		if found.id == id {
			return rule(id, found.tags)
		}
	}
	return notListed(id)
}

func (o ownership) checkVPC(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{VpcIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.Vpcs, id, o.requireTagged)
}

func (o ownership) checkSubnet(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{SubnetIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.Subnets, id, o.requireTagged)
}

func (o ownership) checkInternetGateway(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeInternetGateways(ctx, &ec2.DescribeInternetGatewaysInput{InternetGatewayIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.InternetGateways, id, o.requireTagged)
}

func (o ownership) checkRouteTable(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{RouteTableIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.RouteTables, id, o.requireTagged)
}

func (o ownership) checkNATGateway(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeNatGateways(ctx, &ec2.DescribeNatGatewaysInput{NatGatewayIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.NatGateways, id, o.requireTagged)
}

func (o ownership) checkAddress(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{AllocationIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.Addresses, id, o.requireTagged)
}

func (o ownership) checkEndpoint(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeVpcEndpoints(ctx, &ec2.DescribeVpcEndpointsInput{VpcEndpointIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.VpcEndpoints, id, o.requireTagged)
}

func (o ownership) checkAccessPoint(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeInstanceConnectEndpoints(ctx, &ec2.DescribeInstanceConnectEndpointsInput{InstanceConnectEndpointIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.InstanceConnectEndpoints, id, o.requireTagged)
}

func (o ownership) checkSecurityGroup(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{GroupIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.SecurityGroups, id, o.requireOwnOrControllers)
}

func (o ownership) checkInterface(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{NetworkInterfaceIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.NetworkInterfaces, id, o.requireOwnOrControllers)
}

func (o ownership) checkVolume(ctx context.Context, id string) error {
	out, err := o.ec2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{VolumeIds: []string{id}})
	if err != nil {
		return err
	}
	return checkListed(out.Volumes, id, o.requireTagged)
}

func (o ownership) checkTemplate(ctx context.Context, name string) error {
	out, err := o.ec2.DescribeLaunchTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{name}})
	if err != nil {
		return err
	}
	return checkListed(out.LaunchTemplates, name, o.requireNamed)
}

// checkAssociation looks among the cluster's route tables, since an association has no tags.
func (o ownership) checkAssociation(ctx context.Context, id string) error {
	tables, err := o.routeTables(ctx, o.owned())
	if err != nil {
		return err
	}
	for _, table := range tables {
		for _, association := range table.Associations {
			if value(association.RouteTableAssociationId) == id {
				return nil
			}
		}
	}
	return notListed(id)
}

func (o ownership) checkInstances(ctx context.Context, ids []string) error {
	found, err := o.instances(ctx, filter("instance-id", ids...))
	if err != nil {
		return err
	}
	byID := map[string]instance{}
	for _, i := range found {
		byID[i.id()] = i
	}
	for _, id := range ids {
		i, listed := byID[id]
		if !listed {
			return notListed(id)
		}
		// One that an operator has attached to a group of the cluster's ends with that group.
		attached := i.tags[clusterTag] == "" && strings.HasPrefix(i.tags[memberTag], o.of(""))
		if attached || i.state() == ec2types.InstanceStateNameTerminated {
			continue
		}
		err := o.requireTagged(id, i.tags)
		if err != nil {
			return err
		}
	}
	return nil
}

func (o ownership) checkGroup(ctx context.Context, name string) error {
	found, err := o.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return notListed(name)
	}
	return o.requireTagged(name, found[0].tags)
}

// checkBalancing is for a load balancer or a target group.
func (o ownership) checkBalancing(ctx context.Context, arn string) error {
	found, err := o.elbTags(ctx, []string{arn})
	if err != nil {
		return err
	}
	return o.requireOwnOrControllers(arn, found[arn])
}

func (o ownership) checkClassicBalancer(ctx context.Context, name string) error {
	out, err := o.classic.DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: []string{name}})
	if err != nil {
		return err
	}
	for _, described := range out.TagDescriptions {
		if value(described.LoadBalancerName) == name {
			return o.requireOwnOrControllers(name, classicTags(described.Tags))
		}
	}
	return notListed(name)
}

func classicTags(list []classictypes.Tag) tags {
	return tagsFrom(list, func(tag classictypes.Tag) (_, _ *string) { return tag.Key, tag.Value })
}

func (o ownership) checkRole(ctx context.Context, name string) error {
	found, err := o.roleTags(ctx, name)
	if err != nil {
		return err
	}
	return o.requireNamed(name, found)
}

func (o ownership) checkProfile(ctx context.Context, name string) error {
	out, err := o.iam.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
	if err != nil {
		return err
	}
	return o.requireNamed(name, iamTags(value(out.InstanceProfile).Tags))
}

func (o ownership) checkProvider(ctx context.Context, arn string) error {
	out, err := o.iam.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: &arn})
	if err != nil {
		return err
	}
	return o.requireTagged(arn, iamTags(out.Tags))
}

func (o ownership) checkCluster(ctx context.Context, name string) error {
	out, err := o.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
	if err != nil {
		return err
	}
	return o.requireTagged(name, value(out.Cluster).Tags)
}

func (o ownership) checkNodegroup(ctx context.Context, in *eks.DeleteNodegroupInput) error {
	out, err := o.eks.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: in.ClusterName, NodegroupName: in.NodegroupName})
	if err != nil {
		return err
	}
	return o.requireNamed(value(in.NodegroupName), value(out.Nodegroup).Tags)
}

func (o ownership) checkAddon(ctx context.Context, in *eks.DeleteAddonInput) error {
	out, err := o.eks.DescribeAddon(ctx, &eks.DescribeAddonInput{ClusterName: in.ClusterName, AddonName: in.AddonName})
	if err != nil {
		return err
	}
	return o.requireTagged(value(in.AddonName), value(out.Addon).Tags)
}

func (o ownership) checkAccessEntry(ctx context.Context, cluster, principal *string) error {
	out, err := o.eks.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: cluster, PrincipalArn: principal})
	if err != nil {
		return err
	}
	return o.requireTagged("the access entry of "+value(principal), value(out.AccessEntry).Tags)
}

func (o ownership) checkPodIdentity(ctx context.Context, in *eks.DeletePodIdentityAssociationInput) error {
	out, err := o.eks.DescribePodIdentityAssociation(ctx, &eks.DescribePodIdentityAssociationInput{ClusterName: in.ClusterName, AssociationId: in.AssociationId})
	if err != nil {
		return err
	}
	return o.requireTagged(value(in.AssociationId), value(out.Association).Tags)
}
