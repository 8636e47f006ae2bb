package awsapi

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// Names builds the names of one cluster's resources. They contain its id, so that they differ from any other cluster's.
type Names boot.ClusterRef

// partition is a set of regions with its own accounts and names.
type partition struct {
	regionPrefix, name, domain string
	// ownEndpoints are the services whose interface endpoints are named after the domain, and not com.amazonaws.
	ownEndpoints []string
}

var partitions = []partition{
	{"cn-", "aws-cn", "amazonaws.com.cn", []string{"autoscaling", "ec2", "ecr.api", "ecr.dkr", "eks", "sts"}},
	{"eusc-", "aws-eusc", "amazonaws.eu", []string{"ecr.api", "ecr.dkr"}},
	{"us-gov-", "aws-us-gov", "amazonaws.com", nil},
	{"us-iso-", "aws-iso", "c2s.ic.gov", []string{"autoscaling", "ec2", "ecr.api", "ecr.dkr"}},
	{"us-isob-", "aws-iso-b", "sc2s.sgov.gov", []string{"ecr.api", "ecr.dkr"}},
	{"eu-isoe-", "aws-iso-e", "cloud.adc-e.uk", nil},
	{"us-isof-", "aws-iso-f", "csp.hci.ic.gov", nil},
}

func (n Names) partition() partition {
	for _, p := range partitions {
		if strings.HasPrefix(n.Region, p.regionPrefix) {
			return p
		}
	}
	return partition{name: "aws", domain: "amazonaws.com"}
}

// Domain is the DNS suffix of AWS's services in the region.
func (n Names) Domain() string { return n.partition().domain }

// EC2Principal is EC2's name in a role's trust policy, which follows the domain only in China.
func (n Names) EC2Principal() string {
	if n.partition().name == "aws-cn" {
		return "ec2." + n.Domain()
	}
	return "ec2.amazonaws.com"
}

// EndpointService names a service for a VPC endpoint.
func (n Names) EndpointService(service string) string {
	labels := []string{"com", "amazonaws"}
	if slices.Contains(n.partition().ownEndpoints, service) {
		labels = strings.Split(n.Domain(), ".")
		slices.Reverse(labels)
	}
	return strings.Join(append(labels, n.Region, service), ".")
}

// ARN builds an ARN in the region's partition.
func (n Names) ARN(service, region, account, resource string) string {
	return strings.Join([]string{"arn", n.partition().name, service, region, account, resource}, ":")
}

// Bucket is the store's bucket. Its name lacks the cluster's id, which is stored in it.
func (n Names) Bucket() string { return cmp.Or(n.StoreBucket, "drover-"+n.Account+"-"+n.Name) }

// WithStore returns the names of a cluster whose store is in a user's bucket, unless that is nil.
func (n Names) WithStore(bucket *spec.Bucket) Names {
	if bucket != nil {
		n.StoreBucket, n.StorePrefix = bucket.Name, bucket.Prefix
	}
	return n
}

// StorePath is the store's bucket, followed by its prefix if it has one.
func (n Names) StorePath() string { return path.Join(n.Bucket(), n.StorePrefix) }

// UserStore is the URL of the store if that is in a user's bucket, and otherwise empty.
func (n Names) UserStore() string {
	if n.StoreBucket == "" {
		return ""
	}
	return "s3://" + n.StorePath()
}

// BucketHost is the host name of a bucket in the region.
func (n Names) BucketHost(bucket string) string { return bucket + ".s3." + n.Region + "." + n.Domain() }

// kubernetesID is the cluster's id as cloud-provider-aws knows it.
func (n Names) kubernetesID() string { return cmp.Or(n.HostedName, n.Name+"-"+n.ID) }

// KubernetesTag is the key by which the cluster's controllers recognise its resources.
func (n Names) KubernetesTag() string { return "kubernetes.io/cluster/" + n.kubernetesID() }

// SecurityGroupName is LongName, unless EC2 would take that for an id.
func (n Names) SecurityGroupName(suffix string) string {
	if name := n.LongName(suffix); !strings.HasPrefix(name, "sg-") {
		return name
	}
	return "drover-" + n.LongName(suffix)
}

// LongName names an Auto Scaling group or a launch template.
func (n Names) LongName(suffix string) string { return n.Name + "-" + n.ID + "-" + suffix }

// ShortName fits the 32 characters of a load balancer or a target group. The suffix has at most nine.
func (n Names) ShortName(suffix string) string {
	name := strings.TrimPrefix(n.Name+"-", "internal-") // AWS reserves this prefix
	return strings.TrimPrefix(strings.Trim(name[:min(len(name), 9)], "-")+"-"+n.ID+"-"+suffix, "-")
}

// IAMPath is the path of the cluster's roles and instance profiles.
func (n Names) IAMPath() string { return n.IAMPathPrefix + "/drover/" + n.ID + "/" }

// IAMName fits the 64 characters of a role. The suffix has at most 44.
func (n Names) IAMName(suffix string) string { return "drover-" + n.ID + "-" + suffix }

// RoleARN is the ARN of one of the cluster's roles.
func (n Names) RoleARN(name string) string {
	return n.ARN("iam", "", n.Account, "role"+n.IAMPath()+name)
}

// ScalingService is Auto Scaling's name as a principal.
const ScalingService = "autoscaling.amazonaws.com"

// ScalingRoleARN is the ARN of the service-linked role as which Auto Scaling launches machines.
func (n Names) ScalingRoleARN() string {
	return n.ARN("iam", "", n.Account, "role/aws-service-role/"+ScalingService+"/AWSServiceRoleForAutoScaling")
}

// PoolRole names the role of a pool that has its own.
func (n Names) PoolRole(pool string) string { return n.IAMName("pool-" + pool) }

// ServiceAccountRole names the role of a service account, given as namespace/name.
func (n Names) ServiceAccountRole(account string) string {
	readable := strings.ReplaceAll(account, "/", "-")
	return n.IAMName("sa-" + readable[:min(len(readable), 32)] + "-" + cloudkit.Hash(account, 8))
}

// OIDCProviderARN is the ARN of IAM's provider for an issuer URL.
func (n Names) OIDCProviderARN(issuer string) string {
	return n.ARN("iam", "", n.Account, "oidc-provider/"+strings.TrimPrefix(issuer, "https://"))
}

// EKSClusterARN is the ARN of the EKS cluster.
func (n Names) EKSClusterARN() string {
	return n.ARN("eks", n.Region, n.Account, "cluster/"+n.HostedName)
}

// HandlerName names the queue, the rule and the Kubernetes objects of the node termination handler.
func (n Names) HandlerName() string { return "drover-" + n.ID + "-termination" }

// EKSLogGroup is where EKS writes the control plane's logs.
func (n Names) EKSLogGroup() string { return "/aws/eks/" + n.HostedName + "/cluster" }

// EKSLogGroupARN is in the form for its tags. Other actions add ":*".
func (n Names) EKSLogGroupARN() string {
	return n.ARN("logs", n.Region, n.Account, "log-group:"+n.EKSLogGroup())
}

// HandlerQueueARN is the ARN of the node termination handler's queue.
func (n Names) HandlerQueueARN() string { return n.ARN("sqs", n.Region, n.Account, n.HandlerName()) }

// HandlerRuleARN is the ARN of the node termination handler's EventBridge rule.
func (n Names) HandlerRuleARN() string {
	return n.ARN("events", n.Region, n.Account, "rule/"+n.HandlerName())
}
