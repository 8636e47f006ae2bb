package awsdouble

import (
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

type bucket struct {
	name, owner string
	tags        tags
	block       publicAccessBlock
	created     time.Time
	unblocked   time.Time
	policy      *policy
	// objects has the latest versions, other than delete markers.
	objects map[string]*object
	versioned
}

type publicAccessBlock struct {
	BlockPublicAcls, IgnorePublicAcls, BlockPublicPolicy, RestrictPublicBuckets bool
}

type s3Tag struct{ Key, Value string }

var (
	bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	s3Tags     = tagRules{true, code{400, "InvalidTag"}, code{400, "InvalidTag"}, code{400, "BadRequest"}}
)

// ForeignBucket makes a bucket in another account. Like an attacker's, it lets anyone read and write
// its objects, so only a request that names the expected owner is refused.
func (c *Cloud) ForeignBucket(name string) {
	open, err := parsePolicy(fmt.Sprintf(`{"Statement":{"Effect":"Allow","Principal":"*","Action":"s3:*","Resource":"%s*"}}`,
		bucketARN(name)), resourcePolicy)
	if err != nil {
		panic(err)
	}
	c.read(func() {
		c.buckets[name] = &bucket{name: name, owner: otherAccount, policy: open, objects: map[string]*object{}}
	})
}

func createBucket(r *request) doc {
	var in struct {
		LocationConstraint string
		Tags               []s3Tag `xml:"Tags>Tag"`
	}
	if len(r.body) > 0 {
		r.decodeBody(&in, "MalformedXML")
	}
	name := r.container
	b := &bucket{
		name: name, owner: Account, created: r.now, tags: acceptS3Tags(in.Tags),
		block: publicAccessBlock{true, true, true, true}, objects: map[string]*object{},
	}
	on := resource{arn: bucketARN(name)}.tagging(b.tags).with("s3:LocationConstraint", in.LocationConstraint)
	r.requireOn(on)
	if len(b.tags) > 0 {
		r.require("s3:TagResource", on)
	}
	_, notAddress := netip.ParseAddr(name)
	switch old := r.bucket(); {
	case !bucketName.MatchString(name) || strings.Contains(name, "..") || notAddress == nil:
		refuse("InvalidBucketName", "The bucket name %s is not valid", name)
	case old != nil && old.owner != Account:
		code{409, "BucketAlreadyExists"}.refuse("Another account has the bucket %s", name)
	case r.signed.region != Region:
		unmodelled("buckets in %s", r.signed.region)
	case in.LocationConstraint != Region:
		refuse("IllegalLocationConstraintException", "The location constraint '%s' does not suit the endpoint in %s", in.LocationConstraint, Region)
	case old != nil:
		code{409, "BucketAlreadyOwnedByYou"}.refuse("You already own the bucket %s", name)
	}
	r.buckets[name] = b
	r.header.Set("Location", "http://"+name+".s3.amazonaws.com/")
	return nil
}

func acceptS3Tags(list []s3Tag) tags {
	return s3Tags.add(nil, mapSlice(list, func(tag s3Tag) *params {
		return paramsOfJSON(map[string]any{"Key": tag.Key, "Value": tag.Value})
	}))
}

func headBucket(r *request) doc {
	r.header.Set("X-Amz-Bucket-Region", Region)
	return nil
}

func deleteBucket(r *request) doc {
	if len(r.bucket().versions) > 0 {
		code{409, "BucketNotEmpty"}.refuse("The bucket %s is not empty", r.container)
	}
	delete(r.buckets, r.container)
	return r.noContent()
}

func (r *request) noContent() doc {
	r.status = http.StatusNoContent
	return nil
}

func putBucketTagging(r *request) doc {
	var in struct {
		Tags []s3Tag `xml:"TagSet>Tag"`
	}
	r.decodeBody(&in, "MalformedXML")
	r.bucket().tags = acceptS3Tags(in.Tags)
	return r.noContent()
}

func getBucketTagging(r *request) doc {
	if len(r.bucket().tags) == 0 {
		code{404, "NoSuchTagSet"}.refuse("The bucket has no tags")
	}
	r.root = "Tagging"
	return doc{"TagSet": named{"Tag", r.bucket().tags.view()}}
}

func putPublicAccessBlock(r *request) doc {
	var in publicAccessBlock
	r.decodeBody(&in, "MalformedXML")
	b := r.bucket()
	if b.block.BlockPublicPolicy && !in.BlockPublicPolicy {
		b.unblocked = r.now
	}
	b.block = in
	return nil
}

func getPublicAccessBlock(r *request) doc {
	block := r.bucket().block
	r.root = "PublicAccessBlockConfiguration"
	return doc{
		"BlockPublicAcls": block.BlockPublicAcls, "IgnorePublicAcls": block.IgnorePublicAcls,
		"BlockPublicPolicy": block.BlockPublicPolicy, "RestrictPublicBuckets": block.RestrictPublicBuckets,
	}
}

func putBucketPolicy(r *request) doc {
	b, p := r.bucket(), r.acceptPolicy(string(r.body), resourcePolicy, "MalformedPolicy")
	for _, s := range p.Statement {
		for _, arn := range s.Resource {
			if owner, _, _ := strings.Cut(arn, "/"); owner != bucketARN(b.name) {
				refuse("MalformedPolicy", "Policy has invalid resource %s", arn)
			}
		}
	}
	if p.size() > 20<<10 {
		refuse("MalformedPolicy", "The policy is larger than 20 KB")
	}
	if (b.block.BlockPublicPolicy || !r.isVisible(b.unblocked)) && p.public() {
		denied.refuse("The BlockPublicPolicy setting forbids a public policy on %s", b.name)
	}
	b.policy = p
	return r.noContent()
}

func getBucketPolicy(r *request) doc {
	if r.bucket().policy == nil {
		code{404, "NoSuchBucketPolicy"}.refuse("The bucket has no policy")
	}
	r.header.Set("Content-Type", "application/json")
	r.payload = []byte(r.bucket().policy.text)
	return nil
}

func deleteBucketPolicy(r *request) doc {
	r.bucket().policy = nil
	return r.noContent()
}
