package iampolicy

import (
	"cmp"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/store"
)

func storeObjects(n awsapi.Names, prefixes ...string) []string {
	return cloudkit.Map(prefixes, func(prefix string) string { return n.ARN("s3", "", "", n.StorePath()+"/"+prefix+"*") })
}

// listStore does not reveal the other keys in a user's bucket.
func listStore(n awsapi.Names) Statement {
	list := allow("s3", "ListBucket").on(n.ARN("s3", "", "", n.Bucket()))
	if n.StorePrefix == "" {
		return list
	}
	// IfExists, because the check for a missing object may have no prefix.
	return list.when("StringLikeIfExists", "s3:prefix", n.StorePrefix+"*")
}

func useStoreKey(n awsapi.Names, actions ...string) Statement {
	return allow("kms", actions...).when("StringEquals", "kms:ViaService", "s3."+n.Region+".amazonaws.com").
		// With S3 Bucket Keys the context is the bucket, and otherwise the object.
		when("StringLike", "kms:EncryptionContext:aws:s3:arn", n.ARN("s3", "", "", n.Bucket()+"*"))
}

// encryptDisks is needed if the account's default key for EBS is customer managed.
func encryptDisks(n awsapi.Names) Statement {
	return allow("kms", "CreateGrant", "Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncrypt*").
		when("StringEquals", "kms:ViaService", "ec2."+n.Region+".amazonaws.com")
}

func registerTargets() Statement {
	return allow("elasticloadbalancing", "DeregisterInstancesFromLoadBalancer", "DeregisterTargets", "RegisterInstancesWithLoadBalancer", "RegisterTargets")
}

// Machine is all that a role's machines may do. Without an id in n, it suits any cluster of that name.
func Machine(n awsapi.Names, role nodegroup.Role, cloudController bool) Document {
	key, owner := awsapi.ClusterTag, n.ID
	if n.ID == "" {
		key, owner = awsapi.NameTag, n.Name
	}
	statements := []Statement{
		allow("s3", "GetObject").on(storeObjects(n, store.PublicPrefix)...),
		// Without this, S3 reports a missing object as access denied.
		listStore(n),
		allow("autoscaling", "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat").
			ifResourceTag(key, owner).ifResourceTag(awsapi.RoleTag, string(role)),
		allow("ecr", "GetAuthorizationToken", "BatchCheckLayerAvailability", "BatchGetImage", "GetDownloadUrlForLayer"),
	}
	if role == nodegroup.Worker {
		return document(statements...)
	}
	readable := []string{store.EtcdKeysKey}
	if role == nodegroup.ControlPlane {
		readable = []string{store.KeysPrefix, store.LocksPrefix}
	}
	statements = append(statements,
		allow("s3", "GetObject").on(storeObjects(n, readable...)...),
		allow("s3", "GetObject", "PutObject", "DeleteObject").on(storeObjects(n, store.ControlPrefix)...),
		useStoreKey(n, "Decrypt"), encryptDisks(n),
		allow("ec2", "DescribeInstances", "DescribeVolumes").and(allow("autoscaling", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances")).
			and(allow("elasticloadbalancing", "DescribeTargetHealth", "DescribeInstanceHealth")),
		allow("ec2", "CreateVolume").ifRequestTag(key, owner),
		allow("ec2", "CreateTags").when("StringEquals", "ec2:CreateAction", "CreateVolume"),
		allow("ec2", "AttachVolume").ifResourceTag(key, owner).ifResourceTag(awsapi.RoleTag, string(role)),
	)
	if role == nodegroup.ControlPlane {
		statements = append(statements, allow("autoscaling", "TerminateInstanceInAutoScalingGroup").
			and(allow("ec2", "TerminateInstances")).and(registerTargets()).ifResourceTag(key, owner))
		// The bounds of a pool go back down as its kept machines are terminated.
		statements = append(statements, allow("autoscaling", "UpdateAutoScalingGroup").
			ifResourceTag(key, owner).ifResourceTag(awsapi.RoleTag, string(nodegroup.Worker)))
		if cloudController {
			statements = append(statements, cloudControllerManager(n)...)
		}
	}
	return document(statements...)
}

// cloudControllerManager lets cloud-provider-aws manage the load balancers of Services, and no others.
func cloudControllerManager(n awsapi.Names) []Statement {
	key := n.KubernetesTag()
	return []Statement{
		allow("ec2", "DescribeAccountAttributes", "DescribeAvailabilityZones", "DescribeInternetGateways", "DescribeRegions", "DescribeRouteTables",
			"DescribeSecurityGroups", "DescribeSubnets", "DescribeVpcs", "GetSecurityGroupsForVpc").
			and(allow("elasticloadbalancing", "DescribeListeners", "DescribeLoadBalancerAttributes", "DescribeLoadBalancerPolicies", "DescribeLoadBalancers",
				"DescribeTags", "DescribeTargetGroupAttributes", "DescribeTargetGroups")),
		allow("ec2", "CreateSecurityGroup").on(n.ARN("ec2", n.Region, "*", "vpc/*")),
		allow("ec2", "CreateSecurityGroup").and(allow("elasticloadbalancing", "CreateLoadBalancer", "CreateTargetGroup")).ifRequestTag(key, "owned"),
		allow("ec2", "CreateTags").when("StringEquals", "ec2:CreateAction", "CreateSecurityGroup"),
		allow("elasticloadbalancing", "AddTags").ifRequestTag(key, "owned").when("Null", "elasticloadbalancing:CreateAction", "false"),
		allow("ec2", "AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress", "DeleteSecurityGroup").
			and(allow("elasticloadbalancing", "AddTags", "ApplySecurityGroupsToLoadBalancer", "AttachLoadBalancerToSubnets", "ConfigureHealthCheck",
				"CreateListener", "CreateLoadBalancerListeners", "CreateLoadBalancerPolicy", "DeleteListener", "DeleteLoadBalancer", "DeleteLoadBalancerListeners",
				"DeleteTargetGroup", "DetachLoadBalancerFromSubnets", "ModifyListener", "ModifyLoadBalancerAttributes", "ModifyTargetGroup",
				"ModifyTargetGroupAttributes", "SetLoadBalancerPoliciesForBackendServer", "SetLoadBalancerPoliciesOfListener")).
			and(registerTargets()).ifResourceTag(key, "owned"),
	}
}

// EKSNode is what a self-managed EKS node needs beside AWS's own policies, for the agent or the node
// termination handler. Without an id in n, it suits any cluster of that name.
func EKSNode(n awsapi.Names) Document {
	worker := Machine(n, nodegroup.Worker, false).Statement
	n.ID = cmp.Or(n.ID, "*")
	queue := allow("sqs", "DeleteMessage", "ReceiveMessage").on(n.HandlerQueueARN())
	// A node does not repair itself while the cluster is locked or paused.
	locks := allow("s3", "GetObject").on(storeObjects(n, store.LocksPrefix)...)
	return document(append(worker, locks, queue, allow("autoscaling", "DescribeLifecycleHooks"))...)
}

// Autoscaler lets cluster-autoscaler resize only this cluster's pools that have autoscale.
func Autoscaler(n awsapi.Names) Document {
	return document(
		allow("autoscaling", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances", "DescribeLaunchConfigurations", "DescribeScalingActivities").
			and(allow("ec2", "DescribeImages", "DescribeInstanceTypes", "DescribeLaunchTemplateVersions", "GetInstanceTypesFromInstanceRequirements")).
			and(allow("eks", "DescribeNodegroup")),
		allow("autoscaling", "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup").
			ifResourceTag(awsapi.ClusterTag, n.ID).ifResourceTag(awsapi.AutoscalerTagPrefix+"enabled", "true"),
	)
}

// EBSDriver covers the volumes that the EBS CSI driver has created for a cluster of this name, and so none of etcd's.
func EBSDriver(n awsapi.Names) Document {
	const key = "ebs.csi.aws.com/cluster-name"
	every := func(kind string) string { return n.ARN("ec2", n.Region, "*", kind+"/*") }
	volumes, snapshots := every("volume"), every("snapshot")
	return document(
		allow("ec2", "DescribeAvailabilityZones", "DescribeInstances", "DescribeInstanceTypes", "DescribeSnapshots", "DescribeVolumes",
			"DescribeVolumesModifications", "DescribeVolumeStatus"),
		allow("ec2", "CreateVolume").on(volumes).ifRequestTag(key, n.Name),
		allow("ec2", "CreateSnapshot").on(snapshots).ifRequestTag(key, n.Name),
		allow("ec2", "CreateTags").on(volumes).when("StringEquals", "ec2:CreateAction", "CreateVolume"),
		allow("ec2", "CreateTags").on(snapshots).when("StringEquals", "ec2:CreateAction", "CreateSnapshot"),
		allow("ec2", "AttachVolume", "DetachVolume", "ModifyVolume", "DeleteVolume", "CreateSnapshot").on(volumes).ifResourceTag(key, n.Name),
		allow("ec2", "CreateVolume", "DeleteSnapshot").on(snapshots).ifResourceTag(key, n.Name),
		allow("ec2", "AttachVolume", "DetachVolume").on(every("instance")).ifResourceTag(awsapi.ClusterTag, n.ID),
		encryptDisks(n),
	)
}
