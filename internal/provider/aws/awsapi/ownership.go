package awsapi

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Scope is the clients and the names of one cluster.
type Scope struct {
	*Clients
	Names
}

// ForCluster returns clients that delete only what a cluster owns.
func (c *Clients) ForCluster(names Names) Scope {
	return Scope{newClients(withMiddleware(c.Config, "drover-ownership", guard{Scope{c, names}}.intercept)), names}
}

// guard reads a resource again just before each call that would delete it, and refuses the call unless the
// cluster owns the resource. A plan may be many minutes old by then.
type guard struct{ Scope }

// ownershipRule returns an error unless the cluster may delete a resource with that name or id, and those tags.
type ownershipRule func(id string, tags cloudkit.Tags) error

var destructiveCall = regexp.MustCompile(`^(Delete|Deregister|Detach|Disassociate|Release|Remove|Retire|Revoke|Schedule|Terminate)`)

func (g guard) intercept(ctx context.Context, input any, next func() (any, error)) error {
	if destructiveCall.MatchString(middleware.GetOperationName(ctx)) {
		if err := g.check(ctx, input); err != nil {
			return err
		}
	}
	return cloudkit.Err(next())
}

// check returns AWS's own kind of error for a resource that is gone, so that callers treat it as the
// response to their call. It refuses a call that it does not know.
func (g guard) check(ctx context.Context, input any) error {
	switch in := input.(type) {
	case *ec2.DeleteVpcInput:
		return listed(*in.VpcId, g.tagged)(g.EC2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{VpcIds: []string{*in.VpcId}}))
	case *ec2.DeleteSubnetInput:
		return listed(*in.SubnetId, g.tagged)(g.EC2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{SubnetIds: []string{*in.SubnetId}}))
	case *ec2.DeleteInternetGatewayInput:
		return g.checkInternetGateway(ctx, *in.InternetGatewayId)
	case *ec2.DetachInternetGatewayInput:
		return g.checkInternetGateway(ctx, *in.InternetGatewayId)
	case *ec2.DeleteRouteTableInput:
		return g.checkRouteTable(ctx, *in.RouteTableId)
	case *ec2.DeleteRouteInput:
		return g.checkRouteTable(ctx, *in.RouteTableId)
	case *ec2.DisassociateRouteTableInput:
		return g.checkAssociation(ctx, *in.AssociationId)
	case *ec2.DeleteNatGatewayInput:
		query := &ec2.DescribeNatGatewaysInput{NatGatewayIds: []string{*in.NatGatewayId}}
		return listed(*in.NatGatewayId, g.tagged)(g.EC2.DescribeNatGateways(ctx, query))
	case *ec2.ReleaseAddressInput:
		query := &ec2.DescribeAddressesInput{AllocationIds: []string{*in.AllocationId}}
		return listed(*in.AllocationId, g.tagged)(g.EC2.DescribeAddresses(ctx, query))
	case *ec2.DeleteVpcEndpointsInput:
		return cloudkit.ForEach(in.VpcEndpointIds, func(id string) error {
			return listed(id, g.tagged)(g.EC2.DescribeVpcEndpoints(ctx, &ec2.DescribeVpcEndpointsInput{VpcEndpointIds: []string{id}}))
		})
	case *ec2.DeleteInstanceConnectEndpointInput:
		query := &ec2.DescribeInstanceConnectEndpointsInput{InstanceConnectEndpointIds: []string{*in.InstanceConnectEndpointId}}
		return listed(*in.InstanceConnectEndpointId, g.tagged)(g.EC2.DescribeInstanceConnectEndpoints(ctx, query))
	case *ec2.DeleteSecurityGroupInput:
		return g.checkSecurityGroup(ctx, *in.GroupId)
	case *ec2.RevokeSecurityGroupIngressInput:
		return g.checkSecurityGroup(ctx, *in.GroupId)
	case *ec2.DeleteNetworkInterfaceInput:
		query := &ec2.DescribeNetworkInterfacesInput{NetworkInterfaceIds: []string{*in.NetworkInterfaceId}}
		return listed(*in.NetworkInterfaceId, g.namedOrControllers)(g.EC2.DescribeNetworkInterfaces(ctx, query))
	case *ec2.DeleteFlowLogsInput:
		return cloudkit.ForEach(in.FlowLogIds, func(id string) error {
			return listed(id, g.tagged)(g.EC2.DescribeFlowLogs(ctx, &ec2.DescribeFlowLogsInput{FlowLogIds: []string{id}}))
		})
	case *kms.RetireGrantInput:
		return g.checkGrant(ctx, in.KeyId, *in.GrantId)
	case *ec2.DeleteVolumeInput:
		return listed(*in.VolumeId, g.tagged)(g.EC2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{VolumeIds: []string{*in.VolumeId}}))
	case *ec2.DeleteLaunchTemplateInput:
		query := &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{*in.LaunchTemplateName}}
		return listed(*in.LaunchTemplateName, g.named)(g.EC2.DescribeLaunchTemplates(ctx, query))
	case *ec2.TerminateInstancesInput:
		return g.checkInstances(ctx, in.InstanceIds)
	case *autoscaling.DeleteAutoScalingGroupInput:
		query := &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{*in.AutoScalingGroupName}}
		return listed(*in.AutoScalingGroupName, g.tagged)(g.AutoScaling.DescribeAutoScalingGroups(ctx, query))
	case *elb.DeleteLoadBalancerInput:
		return g.checkELB(ctx, *in.LoadBalancerArn)
	case *elb.DeleteTargetGroupInput:
		return g.checkELB(ctx, *in.TargetGroupArn)
	case *classic.DeleteLoadBalancerInput:
		return g.checkClassicELB(ctx, *in.LoadBalancerName)
	case *iam.DeleteRoleInput:
		return g.checkRole(ctx, *in.RoleName)
	case *iam.DeleteRolePermissionsBoundaryInput:
		return g.checkRole(ctx, *in.RoleName)
	case *iam.DeleteRolePolicyInput:
		return g.checkRole(ctx, *in.RoleName)
	case *iam.DetachRolePolicyInput:
		return g.checkRole(ctx, *in.RoleName)
	case *iam.RemoveRoleFromInstanceProfileInput:
		return g.checkRole(ctx, *in.RoleName)
	case *iam.DeleteInstanceProfileInput:
		out, err := g.IAM.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: in.InstanceProfileName})
		return cmp.Or(err, g.named(*in.InstanceProfileName, FromIAM(cloudkit.Deref(cloudkit.Deref(out).InstanceProfile).Tags)))
	case *iam.DeleteOpenIDConnectProviderInput:
		arn := in.OpenIDConnectProviderArn
		out, err := g.IAM.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: arn})
		return cmp.Or(err, g.tagged(*arn, FromIAM(cloudkit.Deref(out).Tags)))
	case *eks.DeleteClusterInput:
		out, err := g.EKS.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: in.Name})
		return cmp.Or(err, g.tagged(*in.Name, cloudkit.Deref(cloudkit.Deref(out).Cluster).Tags))
	case *eks.DeleteNodegroupInput:
		out, err := g.EKS.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: in.ClusterName, NodegroupName: in.NodegroupName})
		return cmp.Or(err, g.named(*in.NodegroupName, cloudkit.Deref(cloudkit.Deref(out).Nodegroup).Tags))
	case *eks.DeleteAddonInput:
		out, err := g.EKS.DescribeAddon(ctx, &eks.DescribeAddonInput{ClusterName: in.ClusterName, AddonName: in.AddonName})
		return cmp.Or(err, g.tagged(*in.AddonName, cloudkit.Deref(cloudkit.Deref(out).Addon).Tags))
	case *eks.DeleteAccessEntryInput:
		return g.checkAccessEntry(ctx, in.ClusterName, in.PrincipalArn)
	case *eks.DisassociateAccessPolicyInput:
		return g.checkAccessEntry(ctx, in.ClusterName, in.PrincipalArn)
	case *eks.DeletePodIdentityAssociationInput:
		query := &eks.DescribePodIdentityAssociationInput{ClusterName: in.ClusterName, AssociationId: in.AssociationId}
		out, err := g.EKS.DescribePodIdentityAssociation(ctx, query)
		return cmp.Or(err, g.tagged(*in.AssociationId, cloudkit.Deref(cloudkit.Deref(out).Association).Tags))

	// These have the cluster's id in their names.
	case *s3.DeleteBucketInput:
		return g.named(*in.Bucket, nil)
	case *s3.DeleteObjectInput:
		return g.named(*in.Bucket, nil)
	case *sqs.DeleteQueueInput:
		return g.named(*in.QueueUrl, nil)
	case *eventbridge.DeleteRuleInput:
		return g.named(*in.Name, nil)
	case *eventbridge.RemoveTargetsInput:
		return g.named(*in.Rule, nil)

	case *autoscaling.TerminateInstanceInAutoScalingGroupInput:
		// The caller has just read the group, with its tags and its members.
		return nil
	case *ec2.DeleteTagsInput, *elb.RemoveTagsInput, *elb.DeregisterTargetsInput, *classic.DeregisterInstancesFromLoadBalancerInput,
		*autoscaling.DeleteTagsInput, *autoscaling.DeletePolicyInput,
		*autoscaling.DetachLoadBalancersInput, *autoscaling.DetachLoadBalancerTargetGroupsInput:
		// These change a setting, and delete no resource.
		return nil
	}
	return fmt.Errorf("drover cannot tell whose resource a %T would delete", input)
}

// tagged is the ownershipRule for most resources.
func (g guard) tagged(id string, tags cloudkit.Tags) error {
	switch owner := tags[ClusterTag]; owner {
	case "":
		return fmt.Errorf("%s does not have the tag %s=%s, so drover leaves it", id, ClusterTag, g.ID)
	case g.ID:
		return nil
	default:
		return fmt.Errorf("%s has the tag %s=%s, and this cluster is %s, so drover leaves it", id, ClusterTag, owner, g.ID)
	}
}

// named also accepts the cluster's id in a name as proof, unless a tag says otherwise.
func (g guard) named(name string, tags cloudkit.Tags) error {
	if g.ID != "" && strings.Contains(name, g.ID) && tags[ClusterTag] == "" {
		return nil
	}
	return g.tagged(name, tags)
}

// namedOrControllers is for the kinds that the cluster's Kubernetes controllers create too.
func (g guard) namedOrControllers(name string, tags cloudkit.Tags) error {
	if g.CreatedByController(tags) {
		return nil
	}
	return g.named(name, tags)
}

func notListed(id string) error {
	return &smithy.GenericAPIError{Code: "NotFound", Message: id + " is not listed"}
}

// listed returns a function that takes the results of a Describe call, and applies a rule to the item with an id.
func listed(id string, rule ownershipRule) func(output any, err error) error {
	return func(output any, err error) error {
		if err != nil {
			return err
		}
		for _, item := range itemsOf(output).Seq2() {
			if found := Summarize(item.Interface()); found.ID == id {
				return rule(id, found.Tags)
			}
		}
		return notListed(id)
	}
}

func (g guard) checkInternetGateway(ctx context.Context, id string) error {
	return listed(id, g.tagged)(g.EC2.DescribeInternetGateways(ctx, &ec2.DescribeInternetGatewaysInput{InternetGatewayIds: []string{id}}))
}

func (g guard) checkRouteTable(ctx context.Context, id string) error {
	return listed(id, g.tagged)(g.EC2.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{RouteTableIds: []string{id}}))
}

func (g guard) checkSecurityGroup(ctx context.Context, id string) error {
	return listed(id, g.namedOrControllers)(g.EC2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{GroupIds: []string{id}}))
}

// checkAssociation searches the cluster's route tables, because an association has no tags.
func (g guard) checkAssociation(ctx context.Context, id string) error {
	tables, err := g.RouteTables(ctx, g.Owned())
	for _, table := range tables {
		for _, association := range table.Associations {
			if cloudkit.Deref(association.RouteTableAssociationId) == id {
				return nil
			}
		}
	}
	return cmp.Or(err, notListed(id))
}

func (g guard) checkInstances(ctx context.Context, ids []string) error {
	found, err := g.Instances(ctx, Filter("instance-id", ids...))
	if err != nil {
		return err
	}
	for _, id := range ids {
		i, exists := cloudkit.First(found, func(i Instance) bool { return i.ID() == id })
		if !exists {
			return notListed(id)
		}
		// An instance that an operator has attached to one of the cluster's groups is terminated with that group.
		attached := i.Tags[ClusterTag] == "" && strings.HasPrefix(i.Tags[GroupNameTag], g.LongName(""))
		if attached || i.StateName() == ec2types.InstanceStateNameTerminated {
			continue
		}
		if err := g.tagged(id, i.Tags); err != nil {
			return err
		}
	}
	return nil
}

// checkELB is for a load balancer or a target group.
func (g guard) checkELB(ctx context.Context, arn string) error {
	tags, err := g.ELBTags(ctx, arn)
	return cmp.Or(err, g.namedOrControllers(arn, tags[arn]))
}

func (g guard) checkClassicELB(ctx context.Context, name string) error {
	tags, err := g.ClassicELBTags(ctx, name)
	if tags[name] == nil {
		return cmp.Or(err, notListed(name))
	}
	return g.namedOrControllers(name, tags[name])
}

func (g guard) checkGrant(ctx context.Context, key *string, id string) error {
	out, err := g.KMS.ListGrants(ctx, &kms.ListGrantsInput{KeyId: key, GrantId: &id})
	for _, grant := range cloudkit.Deref(out).Grants {
		if cloudkit.Deref(grant.GrantId) == id {
			return g.named(cloudkit.Deref(grant.Name), nil)
		}
	}
	return cmp.Or(err, notListed(id))
}

func (g guard) checkRole(ctx context.Context, name string) error {
	tags, err := g.RoleTags(ctx, name)
	return cmp.Or(err, g.named(name, tags))
}

func (g guard) checkAccessEntry(ctx context.Context, cluster, principal *string) error {
	out, err := g.EKS.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: cluster, PrincipalArn: principal})
	return cmp.Or(err, g.tagged("the access entry of "+*principal, cloudkit.Deref(cloudkit.Deref(out).AccessEntry).Tags))
}
