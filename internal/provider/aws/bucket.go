package aws

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/store"
)

// bucket is a cluster's store. Every call insists that the cluster's own account owns it, since
// anyone may have taken its name.
type bucket struct {
	*services
	names *lazy[names]
	// tags are for the bucket and its key, if they have to be made.
	tags tags
	key  *lazy[string]
}

func newBucket(s *services, n *lazy[names], t tags) *bucket {
	b := &bucket{services: s, names: n, tags: t}
	b.key = newLazy(b.ensureKey)
	return b
}

func (b *bucket) Location() string {
	n, _ := b.names.get(context.Background()) // whoever needs to know has called before
	return "s3://" + n.bucket()
}

// place is where an object is, as each call wants it.
func (b *bucket) place(ctx context.Context, key string) (name, owner *string, err error) {
	if !fs.ValidPath(key) {
		return nil, nil, fmt.Errorf("%q is not a key of the store", key)
	}
	n, err := b.names.get(ctx)
	return new(n.bucket()), &n.Account, err
}

func (b *bucket) explain(err error) error {
	switch {
	case absent(err):
		return store.ErrNotFound
	case hasCode(err, "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"):
		return b.wrongRegion(err)
	case hasCode(err, "AccessDenied"):
		return fmt.Errorf("%s is another account's, or these credentials lack a right that `drover iam-policy` lists: %w", b.Location(), err)
	}
	return err
}

func (b *bucket) object(ctx context.Context, key string) (*s3.GetObjectOutput, error) {
	name, owner, err := b.place(ctx, key)
	if err != nil {
		return nil, err
	}
	object, err := b.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: name, ExpectedBucketOwner: owner, Key: &key})
	return object, b.explain(err)
}

func (b *bucket) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	object, err := b.object(ctx, key)
	if err != nil {
		return nil, "", err
	}
	defer object.Body.Close()
	data, err := io.ReadAll(object.Body)
	return data, store.Version(value(object.ETag)), err
}

func (b *bucket) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	object, err := b.object(ctx, key)
	if err != nil {
		return nil, err
	}
	return object.Body, nil
}

func (b *bucket) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	version, err := b.put(ctx, key, bytes.NewReader(data), when)
	if errors.Is(err, store.ErrConflict) {
		// The SDK may have repeated a write whose answer was lost.
		if stored, version, err := b.Get(ctx, key); err == nil && bytes.Equal(stored, data) {
			return version, nil
		}
	}
	return version, err
}

func (b *bucket) Upload(ctx context.Context, key, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return errorOf(b.put(ctx, key, file, store.Always))
}

func (b *bucket) put(ctx context.Context, key string, body io.ReadSeeker, when store.Version) (store.Version, error) {
	name, owner, err := b.place(ctx, key)
	if err != nil {
		return "", err
	}
	in := &s3.PutObjectInput{Bucket: name, ExpectedBucketOwner: owner, Key: &key, Body: body, ServerSideEncryption: s3types.ServerSideEncryptionAes256}
	switch when {
	case store.Always:
	case store.IfAbsent:
		in.IfNoneMatch = new("*")
	default:
		in.IfMatch = new(string(when))
	}
	if strings.HasPrefix(key, store.KeysPrefix) || strings.HasPrefix(key, store.FinalBackupPrefix) {
		arn, err := b.key.get(ctx)
		if err != nil {
			return "", fmt.Errorf("setting up the cluster's KMS key: %w", err)
		}
		in.ServerSideEncryption, in.SSEKMSKeyId = s3types.ServerSideEncryptionAwsKms, &arn
	}
	out, err := b.s3.PutObject(ctx, in)
	if hasCode(err, "NoSuchBucket") && in.IfMatch == nil {
		if err := errors.Join(b.createBucket(ctx, *name), errorOf(body.Seek(0, io.SeekStart))); err != nil {
			return "", err
		}
		out, err = b.s3.PutObject(ctx, in)
	}
	switch {
	case hasCode(err, "PreconditionFailed"), absent(err) && in.IfMatch != nil:
		return "", store.ErrConflict
	case err != nil:
		return "", b.explain(err)
	}
	return store.Version(value(out.ETag)), nil
}

// createBucket relies on what every new bucket has: no public access, and no ACLs.
func (s *services) createBucket(ctx context.Context, name string) error {
	in := &s3.CreateBucketInput{Bucket: &name}
	if region := s.config.Region; region != "us-east-1" {
		in.CreateBucketConfiguration = &s3types.CreateBucketConfiguration{LocationConstraint: s3types.BucketLocationConstraint(region)}
	}
	if _, err := s.s3.CreateBucket(ctx, in); unless(err, "BucketAlreadyOwnedByYou") != nil {
		return fmt.Errorf("creating the bucket %s: %w", name, err)
	}
	return nil
}

func (b *bucket) Delete(ctx context.Context, key string, when store.Version) error {
	name, owner, err := b.place(ctx, key)
	if err != nil {
		return err
	}
	in := &s3.DeleteObjectInput{Bucket: name, ExpectedBucketOwner: owner, Key: &key}
	if when != store.Always {
		in.IfMatch = new(string(when))
	}
	_, err = b.s3.DeleteObject(ctx, in)
	if hasCode(err, "PreconditionFailed") || absent(err) && in.IfMatch != nil {
		return store.ErrConflict
	}
	return b.explain(unlessAbsent(err))
}

func (b *bucket) List(ctx context.Context, prefix string) ([]string, error) {
	name, owner, err := b.place(ctx, ".")
	if err != nil {
		return nil, err
	}
	objects, err := collect(ctx, s3.NewListObjectsV2Paginator(b.s3, &s3.ListObjectsV2Input{Bucket: name, ExpectedBucketOwner: owner, Prefix: optional(prefix)}),
		func(page *s3.ListObjectsV2Output) []s3types.Object { return page.Contents })
	return each(objects, func(object s3types.Object) string { return value(object.Key) }), b.explain(unlessAbsent(err))
}

// forget empties the store. The bucket and its key go too, unless they hold a last backup.
func (b *bucket) forget(ctx context.Context, keyInUse bool) error {
	err := store.CheckErasable(ctx, b)
	if err != nil {
		return err
	}
	keys, err := b.List(ctx, "")
	if err != nil {
		return err
	}
	// The record goes late, so that nothing is built on what is left, and the lease last.
	var kept, early, late, last []string
	for _, key := range keys {
		switch {
		case strings.HasPrefix(key, store.FinalBackupPrefix):
			kept = append(kept, key)
		case key == store.RecordKey, key == askedPrefix+keyRequest:
			late = append(late, key)
		case strings.HasPrefix(key, store.LocksPrefix):
			last = append(last, key)
		default:
			early = append(early, key)
		}
	}
	remove := func(keys []string) error {
		return inParallel(keys, func(key string) error { return b.Delete(ctx, key, store.Always) })
	}
	if err := remove(early); err != nil {
		return err
	}
	if len(kept) == 0 && !keyInUse {
		if err := b.retireKey(ctx); err != nil {
			return fmt.Errorf("deleting the cluster's KMS key: %w", err)
		}
	}
	if err := remove(late); err != nil {
		return err
	}
	if err := remove(last); err != nil || len(kept) > 0 {
		return err
	}
	name, owner, err := b.place(ctx, ".")
	if err != nil {
		return err
	}
	return unlessAbsent(errorOf(b.s3.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: name, ExpectedBucketOwner: owner})))
}
