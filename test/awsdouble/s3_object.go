package awsdouble

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An object never changes once it is stored.
type object struct {
	data              []byte
	etag              string // unquoted
	modified          time.Time
	header, checksums http.Header
	key               *kmsKey // nil unless it is encrypted with one of the account's own
	context           string  // the ARN that its data key is bound to
}

const (
	encryptionHeader = "X-Amz-Server-Side-Encryption"
	keyHeader        = encryptionHeader + "-Aws-Kms-Key-Id"
	bucketKeyHeader  = encryptionHeader + "-Bucket-Key-Enabled"
)

var (
	noSuchKey          = code{404, "NoSuchKey"}
	preconditionFailed = code{412, "PreconditionFailed"}
)

// Object returns an object's content, and the ARN of the KMS key that encrypts it, if any.
func (c *Cloud) Object(bucket, key string) (data []byte, kmsKey string, found bool) {
	var o *object
	c.read(func() {
		if b := c.buckets[bucket]; b != nil {
			o = b.objects[key]
		}
	})
	if o == nil {
		return nil, "", false
	}
	return slices.Clone(o.data), o.header.Get(keyHeader), true
}

func putObject(r *request) doc {
	o, sent := r.upload, r.httpRequest.Header
	switch {
	case len(r.key) > 1024:
		refuse("KeyTooLongError", "A key may have at most 1024 bytes")
	case !oneOf(sent.Get("X-Amz-Acl"), "", "private", "bucket-owner-full-control"):
		refuse("AccessControlListNotSupported", "The bucket does not allow ACLs")
	case !oneOf(sent.Get("If-None-Match"), "", "*"):
		code{501, "NotImplemented"}.refuse("If-None-Match must be *")
	}
	r.encrypt(o)
	r.checkIfMatch()
	if sent.Get("If-None-Match") != "" && r.bucket().objects[r.key] != nil {
		preconditionFailed.refuse("The key exists")
	}
	if o.etag == "" { // under KMS it is not the content's hash
		o.etag = r.newID("etag " + r.key)[:32]
	}
	o.modified = r.now.Truncate(time.Second)
	r.addVersion(o)

	r.header.Set("ETag", strconv.Quote(o.etag))
	maps.Copy(r.header, o.checksums)
	for name, values := range o.header {
		if strings.HasPrefix(name, encryptionHeader) {
			r.header[name] = values
		}
	}
	return nil
}

func (r *request) encrypt(o *object) {
	sent := r.httpRequest.Header
	method, keyID := cmp.Or(sent.Get(encryptionHeader), "AES256"), sent.Get(keyHeader)
	o.header.Set(encryptionHeader, method)
	switch {
	case method == "AES256" && keyID == "":
	case method != "aws:kms":
		invalidValue.refuse("%s must be AES256, or aws:kms with an optional key", encryptionHeader)
	case oneOf(keyID, "", "alias/aws/s3"):
		o.header.Set(keyHeader, regionalARN("kms", "key/00000000-0000-0000-0000-000000000053"))
	default:
		o.key = r.findKey(keyID)
		if o.key == nil || r.isTooNew(o.key.created) {
			refuse("KMS.NotFoundException", "The key %s is not found", keyID)
		}
		o.header.Set(keyHeader, o.key.arn)
		o.context = bucketARN(r.container) + "/" + r.key
		if sent.Get(bucketKeyHeader) == "true" {
			o.header.Set(bucketKeyHeader, "true")
			o.context = bucketARN(r.container)
		}
		r.useKey("kms:GenerateDataKey", o)
	}
}

func (r *request) useKey(action string, o *object) {
	if o.key == nil {
		return
	}
	r.require(action, r.keyResource(o.key).
		with("kms:ViaService", "s3."+Region+".amazonaws.com").
		with("kms:EncryptionContext:aws:s3:arn", o.context).
		with("kms:EncryptionContextKeys", "aws:s3:arn"))
	if !o.key.deletion.IsZero() {
		refuse("KMS.KMSInvalidStateException", "%s is pending deletion", o.key.arn)
	}
}

func (o *object) tagged(etag string) bool { return etag == "*" || strings.Trim(etag, `"`) == o.etag }

// checkIfMatch is for writes, which would reveal the ETag and so need the right to read.
func (r *request) checkIfMatch() {
	etag := r.httpRequest.Header.Get("If-Match")
	if etag == "" {
		return
	}
	if etag != "*" {
		r.require("s3:GetObject", r.s3Resource(r.key))
	}
	switch o := r.bucket().objects[r.key]; {
	case o == nil:
		noSuchKey.refuse("The key %s does not exist", r.key)
	case !o.tagged(etag):
		preconditionFailed.refuse("The ETag is not %s", etag)
	}
}

// getObject is HeadObject too.
func getObject(r *request) doc {
	o, sent := r.requestedObject(), r.httpRequest.Header
	if o == nil {
		// Only who may list the bucket may learn that a key is missing.
		r.require("s3:ListBucket", r.s3Resource("").with("s3:prefix", r.key))
		noSuchKey.refuse("The key %s does not exist", r.key)
	}
	if etag := sent.Get("If-Match"); etag != "" && !o.tagged(etag) {
		preconditionFailed.refuse("The ETag is not %s", etag)
	}
	if r.caller == nil && o.header.Get(keyHeader) != "" {
		invalidValue.refuse("An object under a KMS key can be read only with a signed request")
	}
	withChecksums := sent.Get(checksumPrefix+"Mode") == "ENABLED"
	if r.action == "GetObject" || withChecksums {
		r.useKey("kms:Decrypt", o)
	}
	switch {
	case o.tagged(sent.Get("If-None-Match")):
		r.status = http.StatusNotModified
	case sent.Get("Range") != "":
		r.sendRange(o.data, sent.Get("Range"))
	default:
		r.payload = o.data
		if withChecksums {
			maps.Copy(r.header, o.checksums)
		}
	}
	maps.Copy(r.header, o.header)
	r.header.Set("ETag", strconv.Quote(o.etag))
	r.header.Set("Last-Modified", o.modified.UTC().Format(http.TimeFormat))
	r.header.Set("Accept-Ranges", "bytes")
	return nil
}

func (r *request) sendRange(data []byte, span string) {
	start, end, _ := strings.Cut(strings.TrimPrefix(span, "bytes="), "-")
	from, errFrom := strconv.Atoi(start)
	to, errTo := strconv.Atoi(cmp.Or(end, strconv.Itoa(len(data))))
	if errFrom != nil || errTo != nil {
		unmodelled("the range %s", span)
	}
	to = min(to, len(data)-1)
	if from > to {
		code{416, "InvalidRange"}.refuse("The range %s cannot be satisfied", span)
	}
	r.status, r.payload = http.StatusPartialContent, data[from:to+1]
	r.header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to, len(data)))
}

func deleteObject(r *request) doc {
	r.checkIfMatch()
	switch b := r.bucket(); {
	case r.query().Has("versionId"):
		b.removeVersion(r.key, r.in.str("versionId"))
	case b.versioning == "":
		b.removeVersion(r.key, nullVersion)
	default:
		r.addVersion(nil)
		r.header.Set("X-Amz-Delete-Marker", "true")
	}
	return r.noContent()
}

func listObjects(r *request) doc {
	const maxKeys = 1000
	objects := r.bucket().objects
	prefix := r.in.str("prefix")
	delimiter := r.in.str("delimiter")
	rolledUp := map[string]bool{}
	for key := range objects {
		rest, within := strings.CutPrefix(key, prefix)
		if !within || key <= r.in.str("start-after") {
			continue
		}
		if folder, _, deeper := strings.Cut(rest, delimiter); deeper && delimiter != "" {
			rolledUp[prefix+folder+delimiter] = true
		} else {
			rolledUp[key] = false
		}
	}
	if r.in.number("max-keys", 1, 1, 1<<31-1) > maxKeys { // S3 silently truncates it
		delete(r.in.fields, "max-keys")
	}
	names, next := page(r, paging{"max-keys", "continuation-token", maxKeys, 1, maxKeys, "InvalidArgument"}, sortedKeys(rolledUp), itself)
	var contents, folders flat
	for _, name := range names {
		if rolledUp[name] {
			folders = append(folders, doc{"Prefix": name})
			continue
		}
		o := objects[name]
		contents = append(contents, doc{
			"Key": name, "ETag": strconv.Quote(o.etag), "Size": len(o.data), "LastModified": o.modified, "StorageClass": "STANDARD",
		})
	}
	r.root = "ListBucketResult"
	return doc{
		"Name": r.container, "Prefix": prefix, "Delimiter": opt(delimiter), "KeyCount": len(names),
		"IsTruncated": next != "", "NextContinuationToken": opt(next), "Contents": contents, "CommonPrefixes": folders,
	}
}
