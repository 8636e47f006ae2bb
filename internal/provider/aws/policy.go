package aws

import (
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

func (n names) objects(prefixes ...string) []string {
	return each(prefixes, func(prefix string) string { return n.arn("s3", "", "", n.bucket()+"/"+prefix+"*") })
}

func (n names) decrypt(actions ...string) statement {
	return allow("kms", actions...).only("StringEquals", "kms:ViaService", "s3."+n.Region+".amazonaws.com").
		// With S3 Bucket Keys the context is the bucket, and otherwise the object.
		only("StringLike", "kms:EncryptionContext:aws:s3:arn", n.arn("s3", "", "", n.bucket()+"*"))
}

// encryptDisks is needed where the account's default key for EBS is one of its own.
func (n names) encryptDisks() statement {
	return allow("kms", "CreateGrant", "Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncrypt*").
		only("StringEquals", "kms:ViaService", "ec2."+n.Region+".amazonaws.com")
}

func enrol() statement {
	return allow("elasticloadbalancing", "DeregisterInstancesFromLoadBalancer", "DeregisterTargets", "RegisterInstancesWithLoadBalancer", "RegisterTargets")
}

// machinePolicy is all that a role's machines may do. Without an id it suits any cluster of that name.
func (n names) machinePolicy(role nodegroup.Role, cloudController bool) policy {
	key, owner := clusterTag, n.ID
	if n.ID == "" {
		key, owner = nameTag, n.Name
	}
	statements := []statement{
		allow("s3", "GetObject").on(n.objects(store.PublicPrefix)...),
		// Without it, S3 would answer for a missing object with a denial.
		allow("s3", "ListBucket").on(n.arn("s3", "", "", n.bucket())),
		allow("autoscaling", "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat").tagged(key, owner).tagged(roleTag, string(role)),
		allow("ecr", "GetAuthorizationToken", "BatchCheckLayerAvailability", "BatchGetImage", "GetDownloadUrlForLayer"),
	}
	if role == nodegroup.Worker {
		return policyOf(statements...)
	}
	readable := []string{store.EtcdKeysKey}
	if role == nodegroup.ControlPlane {
		readable = []string{store.KeysPrefix, store.LocksPrefix}
	}
	statements = append(statements,
		allow("s3", "GetObject").on(n.objects(readable...)...),
		allow("s3", "GetObject", "PutObject", "DeleteObject").on(n.objects(store.ControlPrefix)...),
		n.decrypt("Decrypt"), n.encryptDisks(),
		allow("ec2", "DescribeInstances", "DescribeVolumes").and(allow("autoscaling", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances")).
			and(allow("elasticloadbalancing", "DescribeTargetHealth", "DescribeInstanceHealth")),
		allow("ec2", "CreateVolume").tagging(key, owner),
		allow("ec2", "CreateTags").only("StringEquals", "ec2:CreateAction", "CreateVolume"),
		allow("ec2", "AttachVolume").tagged(key, owner).tagged(roleTag, string(role)),
	)
	if role == nodegroup.ControlPlane {
		statements = append(statements,
			allow("autoscaling", "TerminateInstanceInAutoScalingGroup").and(allow("ec2", "TerminateInstances")).and(enrol()).tagged(key, owner))
		if cloudController {
			statements = append(statements, n.controllerRights()...)
		}
	}
	return policyOf(statements...)
}

// controllerRights let cloud-provider-aws manage the balancers of Services, and no others.
func (n names) controllerRights() []statement {
	key := n.kubernetesTag()
	return []statement{
		allow("ec2", "DescribeAccountAttributes", "DescribeAvailabilityZones", "DescribeInternetGateways", "DescribeRegions", "DescribeRouteTables",
			"DescribeSecurityGroups", "DescribeSubnets", "DescribeVpcs", "GetSecurityGroupsForVpc").
			and(allow("elasticloadbalancing", "DescribeListeners", "DescribeLoadBalancerAttributes", "DescribeLoadBalancerPolicies", "DescribeLoadBalancers",
				"DescribeTags", "DescribeTargetGroupAttributes", "DescribeTargetGroups")),
		allow("ec2", "CreateSecurityGroup").on(n.arn("ec2", n.Region, "*", "vpc/*")),
		allow("ec2", "CreateSecurityGroup").and(allow("elasticloadbalancing", "CreateLoadBalancer", "CreateTargetGroup")).tagging(key, "owned"),
		allow("ec2", "CreateTags").only("StringEquals", "ec2:CreateAction", "CreateSecurityGroup"),
		allow("elasticloadbalancing", "AddTags").tagging(key, "owned").only("Null", "elasticloadbalancing:CreateAction", "false"),
		allow("ec2", "AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress", "DeleteSecurityGroup").
			and(allow("elasticloadbalancing", "AddTags", "ApplySecurityGroupsToLoadBalancer", "AttachLoadBalancerToSubnets", "ConfigureHealthCheck",
				"CreateListener", "CreateLoadBalancerListeners", "CreateLoadBalancerPolicy", "DeleteListener", "DeleteLoadBalancer", "DeleteLoadBalancerListeners",
				"DeleteTargetGroup", "DetachLoadBalancerFromSubnets", "ModifyListener", "ModifyLoadBalancerAttributes", "ModifyTargetGroup",
				"ModifyTargetGroupAttributes", "SetLoadBalancerPoliciesForBackendServer", "SetLoadBalancerPoliciesOfListener")).and(enrol()).tagged(key, "owned"),
	}
}
