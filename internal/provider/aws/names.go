package aws

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
)

// drover's tags. What users have stored is found by these, so they never change.
const (
	tagPrefix = "drover/"
	// clusterTag holds the cluster's id, and is the one proof of ownership.
	clusterTag = tagPrefix + "cluster"
	nameTag    = tagPrefix + "name"
	// resourceTag tells a cluster's resources of one kind apart.
	resourceTag = tagPrefix + "resource"
	poolTag     = tagPrefix + "pool"
	roleTag     = tagPrefix + "role"
	revisionTag = tagPrefix + "revision"
	// iamRoleTag names the only IAM role that a machine may join with.
	iamRoleTag = tagPrefix + "iam-role"
	marksTag   = tagPrefix + "marks"
	// namedTag is on a machine whose Name tag is drover's, and not the file's.
	namedTag = tagPrefix + "named"
)

// names are those of one cluster. Each has its id, so no other cluster's can be mistaken for it.
type names boot.ClusterRef

func (n names) partition() string {
	switch {
	case strings.HasPrefix(n.Region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(n.Region, "us-gov-"):
		return "aws-us-gov"
	}
	return "aws"
}

func (n names) domain() string {
	if n.partition() == "aws-cn" {
		return "amazonaws.com.cn"
	}
	return "amazonaws.com"
}

func (n names) arn(service, region, account, resource string) string {
	return strings.Join([]string{"arn", n.partition(), service, region, account, resource}, ":")
}

// bucket alone lacks the id, which is found in it.
func (n names) bucket() string   { return "drover-" + n.Account + "-" + n.Name }
func (n names) keyAlias() string { return "alias/drover/" + n.Name }

func (n names) bucketHost(bucket string) string { return bucket + ".s3." + n.Region + "." + n.domain() }
func (n names) issuerBucket() string            { return "drover-" + n.ID + "-oidc" }

// unique is the cluster's id as cloud-provider-aws knows it.
func (n names) unique() string        { return cmp.Or(n.HostedName, n.Name+"-"+n.ID) }
func (n names) kubernetesTag() string { return "kubernetes.io/cluster/" + n.unique() }

func (n names) of(thing string) string { return n.Name + "-" + n.ID + "-" + thing }

// short fits the 32 characters of a balancer or a target group. thing has at most nine.
func (n names) short(thing string) string {
	name := strings.TrimPrefix(n.Name+"-", "internal-") // which AWS reserves
	return strings.TrimPrefix(strings.Trim(name[:min(len(name), 9)], "-")+"-"+n.ID+"-"+thing, "-")
}

func (n names) iamPath() string { return "/drover/" + n.ID + "/" }

// iamName fits the 64 characters of a role. thing has at most 44.
func (n names) iamName(thing string) string { return "drover-" + n.ID + "-" + thing }

func (n names) owned() ec2types.Filter { return filter("tag:"+clusterTag, n.ID) }

func filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

// digest is a short stand-in for a text.
func digest(text string, length int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:length]
}

// tags are a resource's tags.
type tags map[string]string

func (t tags) with(more tags) tags {
	all := tags{}
	maps.Copy(all, t)
	maps.Copy(all, more)
	return all
}

// tagsAs makes a service's own form of tags, in order.
func tagsAs[T any](t tags, tag func(key, value *string) T) []T {
	return each(slices.Sorted(maps.Keys(t)), func(key string) T { return tag(&key, new(t[key])) })
}

func tagsFrom[T any](list []T, pair func(T) (key, value *string)) tags {
	t := tags{}
	for _, tag := range list {
		key, text := pair(tag)
		t[value(key)] = value(text)
	}
	return t
}

func (t tags) forEC2() []ec2types.Tag {
	return tagsAs(t, func(key, value *string) ec2types.Tag { return ec2types.Tag{Key: key, Value: value} })
}

func (t tags) on(kinds ...ec2types.ResourceType) []ec2types.TagSpecification {
	return each(kinds, func(kind ec2types.ResourceType) ec2types.TagSpecification {
		return ec2types.TagSpecification{ResourceType: kind, Tags: t.forEC2()}
	})
}

func ec2Tags(list []ec2types.Tag) tags {
	return tagsFrom(list, func(tag ec2types.Tag) (_, _ *string) { return tag.Key, tag.Value })
}

// against says what to set and what to remove for had to agree with t. Of the rest it removes
// only what is removable, so that tags set by hand survive.
func (t tags) against(had tags, removable func(key string) bool) (set tags, remove []string) {
	set = tags{}
	for key, wanted := range t {
		if text, has := had[key]; !has || text != wanted {
			set[key] = wanted
		}
	}
	for _, key := range slices.Sorted(maps.Keys(had)) {
		if _, wanted := t[key]; !wanted && removable(key) {
			remove = append(remove, key)
		}
	}
	return set, remove
}
