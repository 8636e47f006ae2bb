// Package s3store keeps a cluster's store in a bucket of S3, or of a compatible server.
package s3store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

// Address is where a store's objects are.
type Address struct {
	Bucket string
	// Prefix is empty, or ends in a slash.
	Prefix string
	// Owner, if set, is the account that must own the bucket.
	Owner *string
}

func (a Address) String() string { return strings.TrimSuffix("s3://"+a.Bucket+"/"+a.Prefix, "/") }

// Backend is a store.Backend in a bucket.
type Backend struct {
	Client *s3.Client
	// Address is a function because a bucket's name may depend on the caller's account.
	Address func(ctx context.Context) (Address, error)
	// WrapError adds advice to an error of the client.
	WrapError func(err error) error
	// Prepare, if set, completes a write's request, as with its server-side encryption.
	Prepare func(ctx context.Context, key string, in *s3.PutObjectInput) error
	// CreateBucket, if set, is called by the first write. Without it, a missing bucket is an error.
	CreateBucket func(ctx context.Context, name string) error
	// CheckServer makes the first Put test that the server honors conditional writes.
	CheckServer bool

	checked atomic.Bool
	// versioned is set once a delete has left a delete marker.
	versioned atomic.Bool
	// compatible is set if the server is not S3 itself.
	compatible bool
}

// Location implements store.Backend.
func (b *Backend) Location() string {
	address, _ := b.Address(context.Background()) // an earlier call has reported any error
	return address.String()
}

func (b *Backend) locate(ctx context.Context, key string) (Address, error) {
	if !fs.ValidPath(key) {
		return Address{}, fmt.Errorf("%q is not a key of the store", key)
	}
	return b.Address(ctx)
}

func hasCode(err error, codes ...string) bool {
	response, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, response.ErrorCode())
}

func (b *Backend) isNotFound(err error) bool {
	return hasCode(err, "NoSuchKey", "NotFound") || b.CreateBucket != nil && hasCode(err, "NoSuchBucket")
}

func (b *Backend) getObject(ctx context.Context, key string) (*s3.GetObjectOutput, error) {
	at, err := b.locate(ctx, key)
	if err != nil {
		return nil, err
	}
	object, err := b.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &at.Bucket, ExpectedBucketOwner: at.Owner, Key: new(at.Prefix + key)})
	switch {
	case b.isNotFound(err):
		return nil, store.ErrNotFound
	case err != nil:
		return nil, b.WrapError(err)
	}
	return object, nil
}

// Get implements store.Backend.
func (b *Backend) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	object, err := b.getObject(ctx, key)
	if err != nil {
		return nil, "", err
	}
	defer object.Body.Close()
	data, err := io.ReadAll(object.Body)
	return data, store.Version(aws.ToString(object.ETag)), err
}

// Open implements store.Backend.
func (b *Backend) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := b.getObject(ctx, key)
	if err != nil {
		return nil, err
	}
	return object.Body, nil
}

// Put implements store.Backend.
func (b *Backend) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	if b.CheckServer && !b.checked.Load() {
		if err := b.checkConditionalWrites(ctx); err != nil {
			return "", err
		}
		b.checked.Store(true)
	}
	if err := b.precheckVersion(ctx, key, when); err != nil {
		return "", err
	}
	version, err := b.PutObject(ctx, key, bytes.NewReader(data), when)
	if errors.Is(err, store.ErrConflict) {
		return cloudkit.ResolveConflict(ctx, b, key, data)
	}
	return version, err
}

// Upload implements store.Backend.
func (b *Backend) Upload(ctx context.Context, key, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = b.PutObject(ctx, key, file, store.Always)
	return err
}

// PutObject is like Put, but reports a conflict even if the object already has this content.
func (b *Backend) PutObject(ctx context.Context, key string, body io.ReadSeeker, when store.Version) (store.Version, error) {
	at, err := b.locate(ctx, key)
	if err != nil {
		return "", err
	}
	in := &s3.PutObjectInput{Bucket: &at.Bucket, ExpectedBucketOwner: at.Owner, Key: new(at.Prefix + key), Body: body}
	switch when {
	case store.Always:
	case store.IfAbsent:
		in.IfNoneMatch = new("*")
	default:
		in.IfMatch = new(string(when))
	}
	if b.Prepare != nil {
		if err := b.Prepare(ctx, key, in); err != nil {
			return "", err
		}
	}
	out, err := b.putObject(ctx, in, body)
	switch {
	case hasCode(err, "PreconditionFailed"), b.isNotFound(err) && in.IfMatch != nil:
		return "", store.ErrConflict
	case err != nil:
		return "", b.WrapError(err)
	}
	return store.Version(aws.ToString(out.ETag)), nil
}

// propagationTimeout is how long S3 may take to know a new bucket or KMS key.
const propagationTimeout = 2 * time.Minute

// putObject creates the bucket if the store may, and waits for it and for a new key.
func (b *Backend) putObject(ctx context.Context, in *s3.PutObjectInput, body io.Seeker) (*s3.PutObjectOutput, error) {
	mayCreate := b.CreateBucket != nil && in.IfMatch == nil
	tooNew := func(err error) bool {
		return mayCreate && hasCode(err, "NoSuchBucket") || in.SSEKMSKeyId != nil && hasCode(err, "KMS.NotFoundException")
	}
	created := false
	return retry.Value(ctx, cloudkit.Retry.WithTimeout(propagationTimeout).If(tooNew), func() (*s3.PutObjectOutput, error) {
		out, err := b.putFromStart(ctx, in, body)
		if created || !mayCreate || !hasCode(err, "NoSuchBucket") {
			return out, err
		}
		created = true
		if err := b.CreateBucket(ctx, *in.Bucket); err != nil {
			return nil, err
		}
		return b.putFromStart(ctx, in, body)
	})
}

func (b *Backend) putFromStart(ctx context.Context, in *s3.PutObjectInput, body io.Seeker) (*s3.PutObjectOutput, error) {
	if _, err := body.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return b.Client.PutObject(ctx, in)
}

// Delete implements store.Backend.
func (b *Backend) Delete(ctx context.Context, key string, when store.Version) error {
	at, err := b.locate(ctx, key)
	if err != nil {
		return err
	}
	if err := b.precheckVersion(ctx, key, when); err != nil {
		return err
	}
	in := &s3.DeleteObjectInput{Bucket: &at.Bucket, ExpectedBucketOwner: at.Owner, Key: new(at.Prefix + key)}
	if when != store.Always {
		in.IfMatch = new(string(when))
	}
	out, err := b.Client.DeleteObject(ctx, in)
	if err == nil && aws.ToBool(out.DeleteMarker) {
		b.versioned.Store(true)
	}
	switch {
	case hasCode(err, "PreconditionFailed"), b.isNotFound(err) && in.IfMatch != nil:
		return store.ErrConflict
	case err == nil, b.isNotFound(err):
		return nil
	}
	return b.WrapError(err)
}

// List implements store.Backend.
func (b *Backend) List(ctx context.Context, prefix string) ([]string, error) {
	at, err := b.Address(ctx)
	if err != nil {
		return nil, err
	}
	in := &s3.ListObjectsV2Input{Bucket: &at.Bucket, ExpectedBucketOwner: at.Owner}
	if at.Prefix+prefix != "" {
		in.Prefix = new(at.Prefix + prefix)
	}
	var keys []string
	for pages := s3.NewListObjectsV2Paginator(b.Client, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		switch {
		case b.isNotFound(err):
			return nil, nil
		case err != nil:
			return nil, b.WrapError(err)
		}
		for _, object := range page.Contents {
			keys = append(keys, strings.TrimPrefix(aws.ToString(object.Key), at.Prefix))
		}
	}
	return keys, nil
}

// Erase deletes every object but the final backups, with every earlier version.
func (b *Backend) Erase(ctx context.Context) error {
	return cloudkit.EraseStore(ctx, b, func(context.Context) error { return nil })
}

// EraseData is the first step of Erase. It leaves the record, the locks and the keys in except.
func (b *Backend) EraseData(ctx context.Context, except ...string) error {
	return cloudkit.EraseStoreData(ctx, b, except...)
}
