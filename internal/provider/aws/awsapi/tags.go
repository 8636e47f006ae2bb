package awsapi

import (
	"context"
	"maps"
	"slices"
	"strings"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// drover's tags. Existing resources are found by them, so they never change.
const (
	TagPrefix = "drover/"
	// ClusterTag has the cluster's id, and is the proof of ownership.
	ClusterTag = TagPrefix + "cluster"
	NameTag    = TagPrefix + "name"
	// StoreTag has the URL of a store that is in a user's bucket.
	StoreTag = TagPrefix + "store"
	// ResourceTag tells a cluster's resources of one kind apart.
	ResourceTag = TagPrefix + "resource"
	PoolTag     = TagPrefix + "pool"
	RoleTag     = TagPrefix + "role"
	RevisionTag = TagPrefix + "revision"
	// IAMRoleTag names the only IAM role that a machine may join with.
	IAMRoleTag = TagPrefix + "iam-role"
	MarksTag   = TagPrefix + "marks"
	// DiskKeyTag has the KMS key for the volume that a machine creates for etcd, if the file names one.
	DiskKeyTag = TagPrefix + "disk-key"
	// DefaultNameTag is on a machine whose Name tag comes from drover, and not from the file.
	DefaultNameTag = TagPrefix + "named"
	// PendingLaunchesTag has the size that a group is being given, and the launch tokens that ask for it.
	PendingLaunchesTag = TagPrefix + "growing"
	// DoneLaunchesTag has the last launch tokens that a group has grown for.
	DoneLaunchesTag = TagPrefix + "grown"
)

// Other programs' tags.
const (
	// GroupNameTag is set by Auto Scaling on each instance.
	GroupNameTag = "aws:autoscaling:groupName"
	// NodegroupTag is set by EKS on the Auto Scaling group of a managed node group.
	NodegroupTag = "eks:nodegroup-name"
	// AutoscalerTagPrefix starts the tags that cluster-autoscaler reads.
	AutoscalerTagPrefix = "k8s.io/cluster-autoscaler/"
	// LBControllerTag is set by the AWS Load Balancer Controller.
	LBControllerTag = "elbv2.k8s.aws/cluster"
)

// Owns reports whether a resource's tags name this cluster.
func (n Names) Owns(tags cloudkit.Tags) bool { return tags[ClusterTag] == n.ID }

// CreatedByController reports whether a resource's tags are those of one of the cluster's Kubernetes controllers.
func (n Names) CreatedByController(tags cloudkit.Tags) bool {
	named := tags[LBControllerTag] == n.kubernetesID() || tags["cluster.k8s.amazonaws.com/name"] == n.kubernetesID()
	return tags[ClusterTag] == "" && (named || tags[n.KubernetesTag()] == "owned")
}

// PoolTags are the tags of a pool's group and of its instances.
func (n Names) PoolTags(pool string, role nodegroup.Role) cloudkit.Tags {
	return cloudkit.Tags{ClusterTag: n.ID, NameTag: n.Name, PoolTag: pool, RoleTag: string(role), n.KubernetesTag(): "owned"}
}

// UserTags returns those of an instance's tags that came from the file.
func UserTags(tags cloudkit.Tags) cloudkit.Tags {
	user := maps.Clone(tags)
	maps.DeleteFunc(user, func(key, _ string) bool {
		if key == "Name" {
			return tags[DefaultNameTag] != ""
		}
		return strings.HasPrefix(key, TagPrefix) || strings.HasPrefix(key, "kubernetes.io/cluster/") || strings.HasPrefix(key, "aws:")
	})
	return user
}

// KeepAll is for Tags.Diff, when no tag may be removed.
func KeepAll(string) bool { return false }

// ToList converts tags to a service's own type, in order.
func ToList[T any](tags cloudkit.Tags, convert func(key, value *string) T) []T {
	return cloudkit.Map(cloudkit.SortedKeys(tags), func(key string) T { return convert(&key, new(tags[key])) })
}

// FromList converts a service's own type to tags.
func FromList[T any](list []T, convert func(T) (key, value *string)) cloudkit.Tags {
	tags := cloudkit.Tags{}
	for _, tag := range list {
		key, text := convert(tag)
		tags[cloudkit.Deref(key)] = cloudkit.Deref(text)
	}
	return tags
}

// ToEC2 converts tags for EC2.
func ToEC2(tags cloudkit.Tags) []ec2types.Tag {
	return ToList(tags, func(key, value *string) ec2types.Tag { return ec2types.Tag{Key: key, Value: value} })
}

// TagSpecs converts tags for a call that creates an EC2 resource.
func TagSpecs(tags cloudkit.Tags, kind ec2types.ResourceType) []ec2types.TagSpecification {
	return []ec2types.TagSpecification{{ResourceType: kind, Tags: ToEC2(tags)}}
}

// FromEC2 converts the tags of an EC2 resource.
func FromEC2(list []ec2types.Tag) cloudkit.Tags {
	return FromList(list, func(tag ec2types.Tag) (key, value *string) { return tag.Key, tag.Value })
}

// FromIAM converts the tags of an IAM resource.
func FromIAM(list []iamtypes.Tag) cloudkit.Tags {
	return FromList(list, func(tag iamtypes.Tag) (key, value *string) { return tag.Key, tag.Value })
}

func fromAutoScaling(list []scalingtypes.TagDescription) cloudkit.Tags {
	return FromList(list, func(tag scalingtypes.TagDescription) (key, value *string) { return tag.Key, tag.Value })
}

// UpdateEC2Tags sets some tags of EC2 resources, and then removes others.
func (c *Clients) UpdateEC2Tags(ctx context.Context, ids []string, set cloudkit.Tags, remove []string) (err error) {
	if len(set) > 0 {
		_, err = c.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: ToEC2(set)})
	}
	if err != nil || len(remove) == 0 {
		return err
	}
	keys := cloudkit.Map(remove, func(key string) ec2types.Tag { return ec2types.Tag{Key: &key} })
	return cloudkit.Err(c.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: keys}))
}

// ELBTags reads the tags of load balancers or of target groups, by ARN.
func (c *Clients) ELBTags(ctx context.Context, arns ...string) (map[string]cloudkit.Tags, error) {
	found := map[string]cloudkit.Tags{}
	for batch := range slices.Chunk(arns, 20) {
		out, err := c.ELB.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: batch})
		if err != nil {
			return nil, err
		}
		for _, d := range out.TagDescriptions {
			found[cloudkit.Deref(d.ResourceArn)] = FromList(d.Tags, func(t elbtypes.Tag) (key, value *string) { return t.Key, t.Value })
		}
	}
	return found, nil
}

// ClassicELBTags reads the tags of classic load balancers, by name.
func (c *Clients) ClassicELBTags(ctx context.Context, names ...string) (map[string]cloudkit.Tags, error) {
	found := map[string]cloudkit.Tags{}
	for batch := range slices.Chunk(names, 20) {
		out, err := c.ClassicELB.DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: batch})
		if err != nil {
			return nil, err
		}
		for _, d := range out.TagDescriptions {
			found[cloudkit.Deref(d.LoadBalancerName)] = FromList(d.Tags, func(t classictypes.Tag) (key, value *string) { return t.Key, t.Value })
		}
	}
	return found, nil
}

// RoleTags reads the tags of an IAM role.
func (c *Clients) RoleTags(ctx context.Context, role string) (cloudkit.Tags, error) {
	found, err := AllPages(ctx, iam.NewListRoleTagsPaginator(c.IAM, &iam.ListRoleTagsInput{RoleName: &role}),
		func(page *iam.ListRoleTagsOutput) []iamtypes.Tag { return page.Tags })
	return FromIAM(found), err
}
