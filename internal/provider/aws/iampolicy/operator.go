package iampolicy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// UnmanagedAudience is the one of Audiences whose policy is Unmanaged.
const UnmanagedAudience = "asg"

const callerAudience = "caller"

// Audiences lists the arguments of `drover iam-policy`.
func Audiences() []string {
	return []string{"operator", "reader", callerAudience, string(nodegroup.Worker), string(nodegroup.ControlPlane), string(nodegroup.Etcd), UnmanagedAudience}
}

// For returns the whole policy that an audience needs for the file's cluster, as JSON.
func For(cluster *spec.Cluster, audience string) ([]byte, error) {
	policy, err := documentFor(awsconfig.FileOf(cluster), audience, "")
	if err != nil {
		return nil, err
	}
	return json.MarshalIndent(policy, "", "  ")
}

// Parts is For as managed policies that IAM accepts, of which nearly every file needs one. clusterID is optional.
func Parts(cluster *spec.Cluster, audience, clusterID string) ([][]byte, error) {
	policy, err := documentFor(awsconfig.FileOf(cluster), audience, clusterID)
	return cloudkit.Map(policy.split(), func(part Document) []byte {
		text, _ := json.MarshalIndent(part, "", "  ") // plain data
		return text
	}), err
}

var clusterIDForm = regexp.MustCompile(`^[a-z0-9]{12}$`)

func documentFor(file *awsconfig.File, audience, clusterID string) (Document, error) {
	settings := file.OnAWS()
	n := awsapi.Names{Region: settings.Region, Account: cmp.Or(settings.Account, "*"), Name: file.Name}.WithStore(file.StoreBucket())
	role := nodegroup.Role(audience)
	forMachines := role == nodegroup.Worker || role == nodegroup.ControlPlane || role == nodegroup.Etcd
	switch {
	case !slices.Contains(Audiences(), audience) || audience == UnmanagedAudience:
		return Document{}, fmt.Errorf("there is no policy for %q; choose one of %v", audience, Audiences())
	case clusterID != "" && (!forMachines || !clusterIDForm.MatchString(clusterID)):
		return Document{}, errors.New("--cluster-id is for a policy of machines, and takes the id in `drover status -o json`")
	case audience == callerAudience && settings.AssumeRole == nil:
		return Document{}, errors.New("the file has no assumeRole, so whoever runs drover needs the operator's policy")
	case audience == callerAudience:
		return document(allow("sts", "AssumeRole").on(settings.AssumeRole.RoleARN)), nil
	}
	n.ID = clusterID
	switch {
	case file.EKS == nil && forMachines:
		return ForMachines(n, file, role), nil
	case file.EKS == nil:
		return kubeadmPolicies(n, file)[audience].shortened(), nil
	case role == nodegroup.Worker:
		return EKSNode(n), nil
	case forMachines:
		return Document{}, errors.New("EKS runs the control plane and etcd; the role in iam.serviceRoleARN needs AWS's own AmazonEKSClusterPolicy")
	}
	return eksPolicies(n, file)[audience].shortened(), nil
}

// Unmanaged returns the policy for rolling groups that drover did not create, as JSON.
func Unmanaged() ([]byte, error) {
	return json.MarshalIndent(document(
		allow("autoscaling", "CreateOrUpdateTags", "DeleteTags", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances", "DescribeInstanceRefreshes",
			"DescribeScalingActivities", "LaunchInstances", "ResumeProcesses", "SetInstanceProtection", "SuspendProcesses", "TerminateInstanceInAutoScalingGroup",
			"UpdateAutoScalingGroup"),
		allow("ec2", "CreateFleet", "CreateTags", "DeleteTags", "DescribeInstances", "DescribeLaunchTemplateVersions", "GetConsoleOutput", "RunInstances"),
		allow("elasticloadbalancing", "DescribeInstanceHealth", "DescribeTargetHealth").and(registerTargets()),
		allow("iam", "PassRole").when("StringLike", "iam:PassedToService", "ec2.amazonaws.com*"),
		// LaunchInstances creates the disks as the caller, and they may be under a customer managed key.
		allow("kms", "CreateGrant", "Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncrypt*").
			when("StringLike", "kms:ViaService", "ec2.*.amazonaws.com"),
		// Only AWS's public parameters, because an account's own may hold secrets.
		allow("ssm", "GetParameters").on("arn:*:ssm:*::parameter/aws/service/*"),
	), "", "  ")
}

// kubeadmPolicies are by audience. A reader can run `plan`, without the cluster's keys and the Kubernetes API.
func kubeadmPolicies(n awsapi.Names, file *awsconfig.File) map[string]Document {
	buckets := bucketARNs(n, "drover-*-oidc")
	if n.UserStore() == "" {
		buckets = append(bucketARNs(n, n.Bucket()), buckets...)
	}
	reader := []Statement{describe().and(readRolesAndKeys())}
	regional := manageNetworks().and(manageGroups()).and(createKeys()).and(allow("ec2-instance-connect", "OpenTunnel")).
		and(allow("ec2", "CreateInstanceConnectEndpoint", "DeleteInstanceConnectEndpoint", "DeleteVolume")).
		and(allow("elasticloadbalancing", "AddTags", "CreateListener", "CreateLoadBalancer", "CreateTargetGroup", "DeleteLoadBalancer", "DeleteTargetGroup",
			"ModifyListener", "ModifyLoadBalancerAttributes", "ModifyTargetGroupAttributes", "RemoveTags"))
	writer := append(sharedOperatorStatements(n, file, "drover-*"),
		regional.ifRegion(n.Region), deleteKey(n), useStoreKey(n, "Decrypt", "GenerateDataKey"), encryptDisks(n),
		// A list of actions would not fit IAM's size limit, and would have PutBucketPolicy, which can grant any other.
		// The issuer's pattern also matches other accounts' buckets. One that does not exist has no account.
		allow("s3", "*").on(buckets...).when("StringEqualsIfExists", "aws:ResourceAccount", "${aws:PrincipalAccount}"),
	)
	if n.UserStore() != "" {
		reader = append(reader, listStore(n).and(allow("s3", "ListBucketVersions")), allow("s3", "GetObject").on(storeObjects(n, "")...))
		writer = append(writer, allow("s3", "DeleteObject", "DeleteObjectVersion", "PutObject").on(storeObjects(n, "")...))
	}
	writer = append(writer, useCopies(n, file.Cluster, "", "DeleteObject", "GetObject", "PutObject")...)
	// A plan reads a name that the file has dropped, in a zone that the file may no longer name.
	reader = append(reader, allow("route53", "ListResourceRecordSets"))
	if dns := file.AWS.DNS; dns != nil {
		writer = append(writer, allow("route53", "ChangeResourceRecordSets").on(n.ARN("route53", "", "", "hostedzone/"+dns.Zone)))
	}
	reader = append(reader, readImageParameters(n, file)...)
	policies := policiesByAudience(reader, writer)
	// The operator's s3:* includes these actions, and its policy has no room to repeat them.
	policies["reader"] = document(append(reader, readBuckets().on(buckets...))...)
	return policies
}

func eksPolicies(n awsapi.Names, file *awsconfig.File) map[string]Document {
	n.ID, n.HostedName = "*", cmp.Or(file.EKS.Cluster, file.Name)
	cluster := []string{n.EKSClusterARN(), n.ARN("eks", n.Region, n.Account, "*/"+n.HostedName+"/*")}
	reader := []Statement{
		describe().and(allow("eks", "DescribeAddonVersions", "DescribeClusterVersions")).and(readRolesAndKeys()),
		allow("eks", "Describe*", "List*").on(cluster...),
		allow("ssm", "GetParameter").on(n.ARN("ssm", n.Region, "", "parameter/aws/service/*")),
		allow("sqs", "GetQueueUrl", "ListQueueTags").on(n.HandlerQueueARN()),
		readBuckets().on(bucketARNs(n, n.Bucket())...),
	}
	regional := manageGroups().and(allow("autoscaling", "CompleteLifecycleAction", "ResumeProcesses")).and(allow("ec2", "CreateLaunchTemplateVersion"))
	changes := allow("eks", "*Nodegroup*", "CreateAccessEntry", "DeleteAccessEntry", "TagResource", "UntagResource")
	var keys []Statement
	hasSSH := !file.Attached() || cloudkit.Deref(file.EKS.SSH)
	if hasSSH {
		regional = regional.and(createKeys()).and(allow("ec2-instance-connect", "OpenTunnel")).
			and(allow("ec2", "CreateInstanceConnectEndpoint", "DeleteInstanceConnectEndpoint"))
		keys = []Statement{deleteKey(n), useStoreKey(n, "Decrypt", "GenerateDataKey")}
	}
	if hasSSH && file.Attached() {
		regional = regional.and(allow("ec2", "AuthorizeSecurityGroupIngress", "CreateNetworkInterface", "CreateSecurityGroup",
			"DeleteNetworkInterface", "DeleteSecurityGroup", "RevokeSecurityGroupIngress"))
	}
	if !file.Attached() {
		regional = regional.and(manageNetworks()).and(allow("eks", "CreateCluster")).and(allow("kms", "CreateGrant")).
			and(allow("elasticloadbalancing", "DeleteLoadBalancer", "DeleteTargetGroup"))
		changes = allow("eks", "*")
		keys = append(keys,
			allow("logs", "CreateLogGroup", "ListTagsForResource", "PutRetentionPolicy", "TagResource").on(n.EKSLogGroupARN()+"*"))
	}
	writer := slices.Concat(keys, sharedOperatorStatements(n, file, "oidc.eks.*"), []Statement{
		regional.ifRegion(n.Region), changes.on(cluster...), encryptDisks(n),
		allow("s3", "CreateBucket", "DeleteBucket", "DeleteObject", "DeleteObjectVersion", "ListBucketVersions", "PutBucketTagging", "PutBucketVersioning",
			"PutLifecycleConfiguration", "PutObject").on(bucketARNs(n, n.Bucket())...),
		allow("sqs", "CreateQueue", "DeleteQueue", "TagQueue", "UntagQueue").on(n.HandlerQueueARN()),
		allow("events", "DeleteRule", "PutRule", "PutTargets", "RemoveTargets", "TagResource").on(n.HandlerRuleARN()),
	})
	reader = append(reader, readImageParameters(n, file)...)
	return policiesByAudience(reader, writer)
}

func policiesByAudience(reader, writer []Statement) map[string]Document {
	return map[string]Document{"reader": document(reader...), "operator": document(slices.Concat(reader, writer)...)}
}

func bucketARNs(n awsapi.Names, bucket string) []string {
	return []string{n.ARN("s3", "", "", bucket), n.ARN("s3", "", "", bucket+"/*")}
}

func describe() Statement {
	return allow("ec2", "Describe*").and(allow("autoscaling", "Describe*")).and(allow("elasticloadbalancing", "Describe*")).
		and(allow("freetier", "GetAccountPlanState")).and(allow("pricing", "GetProducts")).and(allow("servicequotas", "GetServiceQuota"))
}

func readBuckets() Statement {
	return allow("s3", "GetBucketTagging", "GetBucketVersioning", "GetLifecycleConfiguration", "GetObject", "ListBucket")
}

// readRolesAndKeys covers every role, because EKS reads those that it is given, and its service-linked role, as the caller.
func readRolesAndKeys() Statement {
	return allow("iam", "GetInstanceProfile", "GetOpenIDConnectProvider", "GetPolicy", "GetRole*", "ListAttachedRolePolicies", "ListInstanceProfiles",
		"ListRole*").and(allow("kms", "DescribeKey", "ListGrants", "ListKeys", "ListResourceTags"))
}

func manageNetworks() Statement {
	return allow("ec2", "AllocateAddress", "AssociateRouteTable", "AttachInternetGateway", "AuthorizeSecurityGroup*", "CreateInternetGateway", "CreateNatGateway",
		"CreateNetworkInterface", "CreateRoute", "CreateRouteTable", "CreateSecurityGroup", "CreateSubnet", "CreateVpc", "CreateVpcEndpoint", "DeleteInternetGateway",
		"DeleteNatGateway", "DeleteNetworkInterface", "DeleteRoute", "DeleteRouteTable", "DeleteSecurityGroup", "DeleteSubnet", "DeleteVpc", "DeleteVpcEndpoints",
		"DetachInternetGateway", "DisassociateRouteTable", "ModifyVpcAttribute", "ModifyVpcEndpoint", "ReleaseAddress", "ReplaceRoute", "RevokeSecurityGroupIngress")
}

func manageGroups() Statement {
	return allow("ec2", "CreateFleet", "CreateLaunchTemplate", "CreateTags", "DeleteLaunchTemplate", "DeleteTags", "GetConsoleOutput",
		"GetSecurityGroupsForVpc", "ModifyLaunchTemplate", "RunInstances", "TerminateInstances").
		and(allow("autoscaling", "AttachLoadBalancers", "AttachLoadBalancerTargetGroups", "CreateAutoScalingGroup", "CreateOrUpdateTags", "DeleteAutoScalingGroup",
			"DeletePolicy", "DeleteTags", "DetachLoadBalancers", "DetachLoadBalancerTargetGroups", "LaunchInstances", "PutLifecycleHook", "PutScalingPolicy",
			"SuspendProcesses", "TerminateInstanceInAutoScalingGroup", "UpdateAutoScalingGroup")).and(registerTargets())
}

// createKeys has no condition on tags, because those of a new key take minutes to count in a policy.
func createKeys() Statement {
	return allow("kms", "CreateAlias", "CreateKey", "DeleteAlias", "EnableKeyRotation", "TagResource")
}

func deleteKey(n awsapi.Names) Statement {
	return allow("kms", "ScheduleKeyDeletion", "UntagResource").ifResourceTag(awsapi.NameTag, n.Name)
}

// sharedOperatorStatements cover drover's own roles, the OIDC providers that match a pattern, and VPC endpoints.
func sharedOperatorStatements(n awsapi.Names, file *awsconfig.File, providers string) []Statement {
	// IAM evaluates a call about a role that does not exist without the role's path.
	own := file.OnAWS().IAM.PathPrefix() + "/drover/*"
	patterns := []string{"role" + own, "role/drover-*", "instance-profile" + own, "instance-profile/drover-*", "oidc-provider/" + providers}
	identities := cloudkit.Map(patterns, func(pattern string) string { return n.ARN("iam", "", n.Account, pattern) })
	passable := identities[0]
	if namesProfiles(file) {
		passable = "*"
	}
	statements := []Statement{
		allow("iam", "AddRoleToInstanceProfile", "AttachRolePolicy", "CreateInstanceProfile", "CreateOpenIDConnectProvider", "CreateRole", "DeleteInstanceProfile",
			"DeleteOpenIDConnectProvider", "DeleteRole", "DeleteRolePolicy", "DetachRolePolicy", "PutRolePolicy", "RemoveRoleFromInstanceProfile",
			"*RolePermissionsBoundary", "Tag*", "Untag*").on(identities...),
		allow("iam", "PassRole").on(passable),
		// An account's first group, load balancer and endpoint each create one.
		allow("iam", "CreateServiceLinkedRole").on(n.ARN("iam", "", n.Account, "role/aws-service-role/*")),
		removeOptions().ifRegion(n.Region),
	}
	statements = append(statements, createOptions(n, file)...)
	if file.OnAWS().NAT == awsconfig.NATNone {
		// An interface endpoint needs this for its private DNS name.
		statements = append(statements, allow("route53", "AssociateVPCWithHostedZone"))
	}
	return statements
}
