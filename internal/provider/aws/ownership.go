package aws

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/middleware"
)

// ownership reads a resource again just before each call that would delete it, and refuses the
// call unless the resource is the cluster's. A plan may be many minutes old by then.
type ownership struct {
	*services
	names
}

// ownedBy returns clients that delete only what a cluster owns.
func (s *services) ownedBy(cluster names) *services {
	return newServices(withMiddleware(s.config, "drover-ownership", ownership{s, cluster}.guard))
}

var destructiveCall = regexp.MustCompile(`^(Delete|Deregister|Detach|Disassociate|Release|Remove|Revoke|Schedule|Terminate)`)

func (o ownership) guard(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	if destructiveCall.MatchString(middleware.GetOperationName(ctx)) {
		err := o.check(ctx, in.Parameters)
		if err != nil {
			return middleware.InitializeOutput{}, middleware.Metadata{}, err
		}
	}
	return next.HandleInitialize(ctx, in)
}

// check returns AWS's own kind of error for a resource that is gone, so callers treat it as they
// would the answer to the call. A call that it does not know is refused.
func (o ownership) check(ctx context.Context, input any) error {
	switch in := input.(type) {
	case *ec2.DeleteVpcInput:
		return o.checkVPC(ctx, value(in.VpcId))
	case *ec2.DeleteSubnetInput:
		return o.checkSubnet(ctx, value(in.SubnetId))
	case *ec2.DeleteInternetGatewayInput:
		return o.checkInternetGateway(ctx, value(in.InternetGatewayId))
	case *ec2.DetachInternetGatewayInput:
		return o.checkInternetGateway(ctx, value(in.InternetGatewayId))
	case *ec2.DeleteRouteTableInput:
		return o.checkRouteTable(ctx, value(in.RouteTableId))
	case *ec2.DeleteRouteInput:
		return o.checkRouteTable(ctx, value(in.RouteTableId))
	case *ec2.DisassociateRouteTableInput:
		return o.checkAssociation(ctx, value(in.AssociationId))
	case *ec2.DeleteNatGatewayInput:
		return o.checkNATGateway(ctx, value(in.NatGatewayId))
	case *ec2.ReleaseAddressInput:
		return o.checkAddress(ctx, value(in.AllocationId))
	case *ec2.DeleteVpcEndpointsInput:
		return inParallel(in.VpcEndpointIds, func(id string) error { return o.checkEndpoint(ctx, id) })
	case *ec2.DeleteInstanceConnectEndpointInput:
		return o.checkAccessPoint(ctx, value(in.InstanceConnectEndpointId))
	case *ec2.DeleteSecurityGroupInput:
		return o.checkSecurityGroup(ctx, value(in.GroupId))
	case *ec2.RevokeSecurityGroupIngressInput:
		return o.checkSecurityGroup(ctx, value(in.GroupId))
	case *ec2.DeleteNetworkInterfaceInput:
		return o.checkInterface(ctx, value(in.NetworkInterfaceId))
	case *ec2.DeleteVolumeInput:
		return o.checkVolume(ctx, value(in.VolumeId))
	case *ec2.DeleteLaunchTemplateInput:
		return o.checkTemplate(ctx, value(in.LaunchTemplateName))
	case *ec2.TerminateInstancesInput:
		return o.checkInstances(ctx, in.InstanceIds)
	case *autoscaling.DeleteAutoScalingGroupInput:
		return o.checkGroup(ctx, value(in.AutoScalingGroupName))
	case *elb.DeleteLoadBalancerInput:
		return o.checkBalancing(ctx, value(in.LoadBalancerArn))
	case *elb.DeleteTargetGroupInput:
		return o.checkBalancing(ctx, value(in.TargetGroupArn))
	case *classic.DeleteLoadBalancerInput:
		return o.checkClassicBalancer(ctx, value(in.LoadBalancerName))
	case *iam.DeleteRoleInput:
		return o.checkRole(ctx, value(in.RoleName))
	case *iam.DeleteRolePolicyInput:
		return o.checkRole(ctx, value(in.RoleName))
	case *iam.DetachRolePolicyInput:
		return o.checkRole(ctx, value(in.RoleName))
	case *iam.RemoveRoleFromInstanceProfileInput:
		return o.checkRole(ctx, value(in.RoleName))
	case *iam.DeleteInstanceProfileInput:
		return o.checkProfile(ctx, value(in.InstanceProfileName))
	case *iam.DeleteOpenIDConnectProviderInput:
		return o.checkProvider(ctx, value(in.OpenIDConnectProviderArn))
	case *eks.DeleteClusterInput:
		return o.checkCluster(ctx, value(in.Name))
	case *eks.DeleteNodegroupInput:
		return o.checkNodegroup(ctx, in)
	case *eks.DeleteAddonInput:
		return o.checkAddon(ctx, in)
	case *eks.DeleteAccessEntryInput:
		return o.checkAccessEntry(ctx, in.ClusterName, in.PrincipalArn)
	case *eks.DisassociateAccessPolicyInput:
		return o.checkAccessEntry(ctx, in.ClusterName, in.PrincipalArn)
	case *eks.DeletePodIdentityAssociationInput:
		return o.checkPodIdentity(ctx, in)

	// These have the cluster's id in their names.
	case *s3.DeleteBucketInput:
		return o.requireNamed(value(in.Bucket), nil)
	case *s3.DeleteObjectInput:
		return o.requireNamed(value(in.Bucket), nil)
	case *sqs.DeleteQueueInput:
		return o.requireNamed(value(in.QueueUrl), nil)
	case *eventbridge.DeleteRuleInput:
		return o.requireNamed(value(in.Name), nil)
	case *eventbridge.RemoveTargetsInput:
		return o.requireNamed(value(in.Rule), nil)

	case *autoscaling.TerminateInstanceInAutoScalingGroupInput:
		// fleet.dismiss has just read the group, with its tags and its members.
		return nil
	case *ec2.DeleteTagsInput, *elb.RemoveTagsInput, *elb.DeregisterTargetsInput, *classic.DeregisterInstancesFromLoadBalancerInput,
		*autoscaling.DeleteTagsInput, *autoscaling.DeletePolicyInput,
		*autoscaling.DetachLoadBalancersInput, *autoscaling.DetachLoadBalancerTargetGroupsInput:
		// These change a setting, and delete no resource.
		return nil
	}
	return fmt.Errorf("drover cannot tell whose resource a %T would delete", input)
}

func (o ownership) requireTagged(id string, t tags) error {
	switch owner := t[clusterTag]; owner {
	case "":
		return fmt.Errorf("%s does not have the tag %s=%s, so drover leaves it", id, clusterTag, o.ID)
	case o.ID:
		return nil
	default:
		return fmt.Errorf("%s has the tag %s=%s, and this cluster is %s, so drover leaves it", id, clusterTag, owner, o.ID)
	}
}

// requireNamed takes the cluster's id in a name as proof too, unless a tag says otherwise.
func (o ownership) requireNamed(name string, t tags) error {
	hasID := o.ID != "" && strings.Contains(name, o.ID)
	if hasID && t[clusterTag] == "" {
		return nil
	}
	return o.requireTagged(name, t)
}

// requireOwnOrControllers is for the kinds that the cluster's controllers make too.
func (o ownership) requireOwnOrControllers(name string, t tags) error {
	if o.madeByController(t) {
		return nil
	}
	return o.requireNamed(name, t)
}
