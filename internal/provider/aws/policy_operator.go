package aws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// readerPolicy is enough for `plan`, which then does without the keys and the Kubernetes API.
func (n names) readerPolicy(file *awsconfig.File) []statement {
	statements := []statement{
		allow("ec2", "DescribeAddresses", "DescribeAvailabilityZones", "DescribeImages", "DescribeInstanceConnectEndpoints", "DescribeInstances",
			"DescribeInstanceTypes", "DescribeInternetGateways", "DescribeLaunchTemplates", "DescribeLaunchTemplateVersions", "DescribeNatGateways",
			"DescribeNetworkInterfaces", "DescribeRouteTables", "DescribeSecurityGroupRules", "DescribeSecurityGroups", "DescribeSubnets", "DescribeVolumes",
			"DescribeVpcEndpoints", "DescribeVpcs").
			and(allow("autoscaling", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances", "DescribeLifecycleHooks", "DescribePolicies", "DescribeScalingActivities")).
			and(allow("elasticloadbalancing", "Describe*")).
			and(readIdentities()),
		allow("s3", "GetBucketTagging", "GetObject", "ListBucket").on(n.buckets()...),
	}
	if dns := file.AWS.DNS; dns != nil {
		statements = append(statements, allow("route53", "ListResourceRecordSets").on(n.arn("route53", "", "", "hostedzone/"+dns.Zone)))
	}
	return statements
}

func (n names) buckets() (arns []string) {
	for _, bucket := range []string{n.bucket(), "drover-*-oidc"} {
		arns = append(arns, n.arn("s3", "", "", bucket), n.arn("s3", "", "", bucket+"/*"))
	}
	return arns
}

func readIdentities() statement {
	return allow("iam", "GetInstanceProfile", "GetOpenIDConnectProvider", "GetRolePolicy", "ListAttachedRolePolicies", "ListInstanceProfiles", "ListRolePolicies",
		"ListRoles", "ListRoleTags").and(allow("kms", "DescribeKey", "ListKeys", "ListResourceTags"))
}

func buildNetworks() statement {
	return allow("ec2", "AllocateAddress", "AssociateRouteTable", "AttachInternetGateway", "AuthorizeSecurityGroupIngress", "CreateInternetGateway", "CreateNatGateway",
		"CreateNetworkInterface", "CreateRoute", "CreateRouteTable", "CreateSecurityGroup", "CreateSubnet", "CreateVpc", "CreateVpcEndpoint", "DeleteInternetGateway",
		"DeleteNatGateway", "DeleteNetworkInterface", "DeleteRoute", "DeleteRouteTable", "DeleteSecurityGroup", "DeleteSubnet", "DeleteVpc", "DeleteVpcEndpoints",
		"DetachInternetGateway", "DisassociateRouteTable", "ModifyVpcAttribute", "ModifyVpcEndpoint", "ReleaseAddress", "ReplaceRoute", "RevokeSecurityGroupIngress")
}

func runGroups() statement {
	return allow("ec2", "CreateFleet", "CreateLaunchTemplate", "CreateTags", "DeleteLaunchTemplate", "DeleteTags", "GetConsoleOutput", "RunInstances", "TerminateInstances").
		and(allow("autoscaling", "AttachLoadBalancers", "AttachLoadBalancerTargetGroups", "CreateAutoScalingGroup", "CreateOrUpdateTags", "DeleteAutoScalingGroup",
			"DeletePolicy", "DeleteTags", "DetachLoadBalancers", "DetachLoadBalancerTargetGroups", "LaunchInstances", "PutLifecycleHook", "PutScalingPolicy",
			"SuspendProcesses", "TerminateInstanceInAutoScalingGroup", "UpdateAutoScalingGroup")).and(enrol())
}

// makeKeys has no condition on tags, since those of a new key take minutes to count in a policy.
func makeKeys() statement {
	return allow("kms", "CreateAlias", "CreateKey", "DeleteAlias", "EnableKeyRotation", "TagResource")
}

// manageIdentities covers drover's own roles, and the OIDC providers that match a pattern.
func (n names) manageIdentities(file *awsconfig.File, providers string) []statement {
	// IAM judges a call about a role that does not exist without its path.
	identities := each([]string{"role/drover/*", "role/drover-*", "instance-profile/drover/*", "instance-profile/drover-*", "oidc-provider/" + providers},
		func(pattern string) string { return n.arn("iam", "", n.Account, pattern) })
	passable := identities[:1]
	for _, pool := range file.Pools {
		if pool.InstanceProfile+pool.Replaces != "" {
			passable = []string{"*"}
		}
	}
	return []statement{
		allow("iam", "AddRoleToInstanceProfile", "AttachRolePolicy", "CreateInstanceProfile", "CreateOpenIDConnectProvider", "CreateRole", "DeleteInstanceProfile",
			"DeleteOpenIDConnectProvider", "DeleteRole", "DeleteRolePolicy", "DetachRolePolicy", "PutRolePolicy", "RemoveRoleFromInstanceProfile",
			"Tag*", "Untag*").on(identities...),
		allow("iam", "PassRole").on(passable...),
		// An account's first group, balancer and endpoint each make one.
		allow("iam", "CreateServiceLinkedRole").on(n.arn("iam", "", n.Account, "role/aws-service-role/*")),
	}
}

// nameEndpoints is what an interface endpoint needs to take over its service's name.
func nameEndpoints(file *awsconfig.File) []statement {
	return either(file.OnAWS().NAT == awsconfig.NATNone, []statement{allow("route53", "AssociateVPCWithHostedZone")}, nil)
}

func (n names) operatorPolicy(file *awsconfig.File) []statement {
	regional := buildNetworks().and(runGroups()).and(makeKeys()).and(allow("ec2-instance-connect", "OpenTunnel")).
		and(allow("ec2", "CreateInstanceConnectEndpoint", "DeleteInstanceConnectEndpoint", "DeleteVolume", "DescribeAccountAttributes", "GetSecurityGroupsForVpc")).
		and(allow("elasticloadbalancing", "AddTags", "CreateListener", "CreateLoadBalancer", "CreateTargetGroup", "DeleteLoadBalancer", "DeleteTargetGroup",
			"ModifyListener", "ModifyLoadBalancerAttributes", "ModifyTargetGroupAttributes", "RemoveTags"))
	statements := append(slices.Concat(n.readerPolicy(file), n.manageIdentities(file, "drover-*"), nameEndpoints(file)),
		regional.only("StringEquals", "aws:RequestedRegion", n.Region),
		allow("kms", "ScheduleKeyDeletion", "UntagResource").tagged(nameTag, n.Name),
		n.decrypt("Decrypt", "GenerateDataKey"), n.encryptDisks(),
		allow("s3", "CreateBucket", "DeleteBucket", "DeleteObject", "PutBucketPolicy", "PutBucketPublicAccessBlock", "PutBucketTagging", "PutObject").on(n.buckets()...),
	)
	if dns := file.AWS.DNS; dns != nil {
		statements = append(statements, allow("route53", "ChangeResourceRecordSets").on(n.arn("route53", "", "", "hostedzone/"+dns.Zone)))
	}
	return statements
}

// ForeignPolicy is the IAM policy for rolling groups that drover did not create.
func ForeignPolicy() ([]byte, error) {
	return json.MarshalIndent(policyOf(
		allow("autoscaling", "CreateOrUpdateTags", "DeleteTags", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances", "DescribeInstanceRefreshes",
			"DescribeScalingActivities", "LaunchInstances", "ResumeProcesses", "SuspendProcesses", "TerminateInstanceInAutoScalingGroup", "UpdateAutoScalingGroup"),
		allow("ec2", "CreateFleet", "CreateTags", "DeleteTags", "DescribeInstances", "DescribeLaunchTemplateVersions", "GetConsoleOutput", "RunInstances"),
		allow("elasticloadbalancing", "DescribeInstanceHealth", "DescribeTargetHealth").and(enrol()),
		allow("iam", "PassRole").only("StringLike", "iam:PassedToService", "ec2.amazonaws.com*"),
	), "", "  ")
}

// ForeignAudience is the one of Audiences that has ForeignPolicy.
const ForeignAudience = "asg"

// Audiences lists those whom there is a policy for.
func Audiences() []string {
	return []string{"operator", "reader", string(nodegroup.Worker), ForeignAudience}
}

// Policy is the IAM policy that someone needs for the file's cluster. It calls nobody.
func Policy(cluster *spec.Cluster, audience string) ([]byte, error) {
	file := awsconfig.FileOf(cluster)
	n := names{Region: file.OnAWS().Region, Account: cmp.Or(file.OnAWS().Account, "*"), Name: file.Name}
	if file.EKS != nil {
		n.HostedName = eksName(file)
	}
	var p policy
	switch onEKS := file.EKS != nil; {
	case audience == "operator" && onEKS:
		p = policyOf(n.eksOperatorPolicy(file)...)
	case audience == "operator":
		p = policyOf(n.operatorPolicy(file)...)
	case audience == "reader" && onEKS:
		p = policyOf(n.eksReaderPolicy()...)
	case audience == "reader":
		p = policyOf(n.readerPolicy(file)...)
	case audience == string(nodegroup.Worker):
		p = either(onEKS, n.nodePolicy(), n.machinePolicy(nodegroup.Worker, false))
	default:
		return nil, fmt.Errorf("there is no policy for %q; choose one of %v", audience, Audiences())
	}
	return json.MarshalIndent(p, "", "  ")
}
