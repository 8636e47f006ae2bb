package awsdouble

import (
	"cmp"
	"encoding/xml"
	"net/http"
	"strings"
)

func s3Service() *service {
	return &service{
		name: "s3", prepare: prepareS3, authorize: authorizeS3,
		wireProtocol: wireProtocol{
			parse: parseS3, answer: answerREST,
			failure: func(r *request, e *errorResponse) {
				r.sendXML("Error", "", doc{"Code": e.name, "Message": e.message, "RequestId": r.id})
			},
			codes: codesLike(map[commonError]code{
				invalidValue:  {400, "InvalidArgument"},
				missingValue:  {400, "InvalidRequest"},
				unknownAction: {400, "NotModelled"},
				unknownKey:    {403, "InvalidAccessKeyId"},
				skewed:        {403, "RequestTimeTooSkewed"},
				expired:       {400, "ExpiredToken"},
				throttled:     {503, "SlowDown"},
				failed:        {500, "InternalError"},
			}),
		},
		operations: map[string]operation{
			"CreateBucket":         {createBucket, ""},
			"HeadBucket":           {headBucket, ""},
			"DeleteBucket":         {deleteBucket, ""},
			"PutBucketTagging":     {putBucketTagging, "tagging"},
			"GetBucketTagging":     {getBucketTagging, "tagging"},
			"PutPublicAccessBlock": {putPublicAccessBlock, "publicAccessBlock"},
			"GetPublicAccessBlock": {getPublicAccessBlock, "publicAccessBlock"},
			"PutBucketPolicy":      {putBucketPolicy, "policy"},
			"GetBucketPolicy":      {getBucketPolicy, "policy"},
			"DeleteBucketPolicy":   {deleteBucketPolicy, "policy"},
			"PutObject":            {putObject, ""},
			"GetObject":            {getObject, "versionId"},
			"HeadObject":           {getObject, ""},
			"DeleteObject":         {deleteObject, "versionId"},
			"ListObjectsV2":        {listObjects, "list-type prefix delimiter max-keys continuation-token start-after"},

			"PutBucketVersioning":             {putBucketVersioning, "versioning"},
			"GetBucketVersioning":             {getBucketVersioning, "versioning"},
			"PutBucketLifecycleConfiguration": {putBucketLifecycle, "lifecycle"},
			"GetBucketLifecycleConfiguration": {getBucketLifecycle, "lifecycle"},
			"ListObjectVersions":              {listObjectVersions, "versions prefix key-marker version-id-marker"},
		},
	}
}

// s3Permissions are the permissions whose names differ from their actions.
var s3Permissions = map[string]string{
	"HeadBucket": "ListBucket", "ListObjectsV2": "ListBucket", "HeadObject": "GetObject",
	"PutPublicAccessBlock": "PutBucketPublicAccessBlock", "GetPublicAccessBlock": "GetBucketPublicAccessBlock",
	"PutBucketLifecycleConfiguration": "PutLifecycleConfiguration", "GetBucketLifecycleConfiguration": "GetLifecycleConfiguration",
	"ListObjectVersions": "ListBucketVersions",
}

func parseS3(r *request) {
	path := strings.TrimPrefix(r.httpRequest.URL.Path, "/")
	if name, _, hosted := strings.Cut(r.httpRequest.Host, ".s3."); hosted {
		path = name + "/" + path
	}
	r.container, r.key, _ = strings.Cut(path, "/")
	query := r.query()
	query.Del("x-id")
	r.in = paramsOfForm(query)

	verb := r.httpRequest.Method[:1] + strings.ToLower(r.httpRequest.Method[1:])
	switch {
	case r.container == "":
		r.action = "ListBuckets"
	case r.key != "":
		r.action = verb + "Object"
	case query.Has("tagging"):
		r.action = verb + "BucketTagging"
	case query.Has("publicAccessBlock"):
		r.action = verb + "PublicAccessBlock"
	case query.Has("versioning"):
		r.action = verb + "BucketVersioning"
	case query.Has("lifecycle"):
		r.action = verb + "BucketLifecycleConfiguration"
	case query.Has("versions"):
		r.action = "ListObjectVersions"
	case query.Has("policy"):
		r.action = verb + "BucketPolicy"
	case query.Get("list-type") == "2":
		r.action = "ListObjectsV2"
	case r.httpRequest.Method == http.MethodPut:
		r.action = "CreateBucket"
	default:
		r.action = verb + "Bucket"
	}
}

func answerREST(r *request, result doc) {
	if r.root != "" {
		r.sendXML(r.root, "", result)
	}
}

// decodeBody reads a REST service's XML input.
func (r *request) decodeBody(into any, malformed string) {
	if err := xml.Unmarshal(r.body, into); err != nil {
		refuse(malformed, "The XML is not well-formed: %v", err)
	}
}

func authorizeS3(r *request) {
	if r.action == "CreateBucket" {
		return // what it needs depends on its body
	}
	b := r.bucket()
	if b == nil || r.isTooNew(b.created) {
		code{404, "NoSuchBucket"}.refuse("The bucket %s does not exist", r.container)
	}
	if r.signed != nil && r.signed.region != Region && !r.opts.IgnoreRegions {
		r.header.Set("X-Amz-Bucket-Region", Region)
		// A client that signs for another region has also gone there, unless its endpoint is pinned.
		if strings.Contains(r.httpRequest.Host, Region) {
			refuse("AuthorizationHeaderMalformed", "The region '%s' is wrong; expecting '%s'", r.signed.region, Region)
		}
		code{301, "PermanentRedirect"}.refuse("The bucket must be addressed at its own region's endpoint")
	}
	if owner := r.httpRequest.Header.Get("X-Amz-Expected-Bucket-Owner"); owner != "" && owner != b.owner {
		denied.refuse("Access Denied")
	}
	permission := "s3:" + cmp.Or(s3Permissions[r.action], r.action)
	if r.query().Has("versionId") {
		permission += "Version"
	}
	r.require(permission, r.s3Resource(r.key))
	b.expireVersions(r.now)
}

func (r *request) bucket() *bucket { return r.buckets[r.container] }

// s3Resource is an object in the request's bucket, or with no key the bucket itself.
func (r *request) s3Resource(key string) resource {
	b := r.bucket()
	on := resource{arn: bucketARN(b.name), policy: b.policy}
	if key != "" {
		on.arn += "/" + key
	}
	if r.caller == nil && b.block.RestrictPublicBuckets {
		on.policy = nil
	}
	on = on.with("aws:ResourceAccount", b.owner).with("s3:ResourceAccount", b.owner)
	for _, name := range []string{"if-match", "if-none-match", "x-amz-server-side-encryption"} {
		on.keys.set("s3:"+name, r.httpRequest.Header.Values(name)...)
	}
	if oneOf(r.action, "ListObjectsV2", "ListObjectVersions") {
		on.keys.set("s3:prefix", r.in.str("prefix"))
	}
	return on
}

func bucketARN(name string) string { return "arn:aws:s3:::" + name }
