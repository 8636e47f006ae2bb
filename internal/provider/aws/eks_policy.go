package aws

import (
	"cmp"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

// nodePolicy is what a self-managed node needs beside AWS's own policies: the agent, or the
// termination handler's queue, and its hook. Without an id it suits any cluster of that name.
func (n names) nodePolicy() policy {
	p := n.machinePolicy(nodegroup.Worker, false)
	n.ID = cmp.Or(n.ID, "*")
	p.Statement = append(p.Statement, allow("sqs", "DeleteMessage", "ReceiveMessage").on(n.queueARN()), allow("autoscaling", "DescribeLifecycleHooks"))
	return p
}

// eksResources are the cluster, and all that is in it.
func (n names) eksResources() []string {
	return []string{n.arn("eks", n.Region, n.Account, "cluster/"+n.HostedName), n.arn("eks", n.Region, n.Account, "*/"+n.HostedName+"/*")}
}

func (n names) eksReaderPolicy() []statement {
	n.ID = "*"
	return []statement{
		allow("ec2", "Describe*").and(allow("autoscaling", "Describe*")).and(allow("elasticloadbalancing", "Describe*")).
			and(allow("eks", "DescribeAddonVersions", "DescribeClusterVersions")).and(readIdentities()),
		allow("eks", "Describe*", "List*").on(n.eksResources()...),
		allow("ssm", "GetParameter").on(n.arn("ssm", n.Region, "", "parameter/aws/service/*")),
		allow("sqs", "GetQueueUrl", "ListQueueTags").on(n.queueARN()),
		allow("s3", "GetBucketTagging", "GetObject", "ListBucket").on(n.buckets()[:2]...),
	}
}

func (n names) eksOperatorPolicy(file *awsconfig.File) []statement {
	n.ID = "*"
	regional := runGroups().and(allow("autoscaling", "CompleteLifecycleAction", "ResumeProcesses")).and(allow("ec2", "CreateLaunchTemplateVersion"))
	changes := allow("eks", "*Nodegroup*", "CreateAccessEntry", "DeleteAccessEntry", "TagResource", "UntagResource")
	statements := n.eksReaderPolicy()
	if !file.Attached() {
		regional = regional.and(buildNetworks()).and(makeKeys()).and(allow("eks", "CreateCluster")).and(allow("elasticloadbalancing", "DeleteLoadBalancer", "DeleteTargetGroup"))
		changes = allow("eks", "*")
		statements = append(statements, allow("kms", "CreateGrant").only("StringEquals", "aws:RequestedRegion", n.Region), allow("kms", "ScheduleKeyDeletion", "UntagResource").tagged(nameTag, n.Name))
	}
	return slices.Concat(statements, n.manageIdentities(file, "oidc.eks.*"), nameEndpoints(file), []statement{
		regional.only("StringEquals", "aws:RequestedRegion", n.Region), changes.on(n.eksResources()...), n.encryptDisks(),
		// EKS looks at the roles that it is given, and for its own, as the caller.
		allow("iam", "GetRole"),
		allow("s3", "CreateBucket", "DeleteBucket", "DeleteObject", "PutBucketTagging", "PutObject").on(n.buckets()[:2]...),
		allow("sqs", "CreateQueue", "DeleteQueue", "TagQueue", "UntagQueue").on(n.queueARN()),
		allow("events", "DeleteRule", "PutRule", "PutTargets", "RemoveTargets", "TagResource").on(n.ruleARN()),
	})
}
