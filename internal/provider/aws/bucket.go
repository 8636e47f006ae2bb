package aws

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/provider/s3store"
	"github.com/drover-project/drover/internal/store"
)

// bucket is a cluster's store. Every call insists that the cluster's own account owns it, since
// anyone may have taken its name.
type bucket struct {
	*services
	s3store.Backend
	names *lazy[names]
	// tags are for the bucket and its key, if they have to be made.
	tags tags
	key  *lazy[string]
}

func newBucket(s *services, n *lazy[names], t tags) *bucket {
	b := &bucket{services: s, names: n, tags: t}
	b.Backend = s3store.Backend{Client: s.s3, Address: b.address, WrapError: b.explain, Encrypt: b.encrypt, CreateBucket: s.createBucket}
	b.key = newLazy(b.ensureKey)
	return b
}

func (b *bucket) address(ctx context.Context) (s3store.Address, error) {
	n, err := b.names.get(ctx)
	return s3store.Address{Bucket: n.bucket(), Owner: &n.Account}, err
}

func (b *bucket) explain(err error) error {
	switch {
	case hasCode(err, "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"):
		return b.wrongRegion(err)
	case hasCode(err, "AccessDenied"):
		return fmt.Errorf("%s is another account's, or these credentials lack a right that `drover iam-policy` lists: %w", b.Location(), err)
	}
	return err
}

// encrypt uses the cluster's KMS key for objects that hold private keys.
func (b *bucket) encrypt(ctx context.Context, key string, in *s3.PutObjectInput) error {
	if !strings.HasPrefix(key, store.KeysPrefix) && !strings.HasPrefix(key, store.FinalBackupPrefix) {
		in.ServerSideEncryption = s3types.ServerSideEncryptionAes256
		return nil
	}
	arn, err := b.key.get(ctx)
	if err != nil {
		return fmt.Errorf("setting up the cluster's KMS key: %w", err)
	}
	in.ServerSideEncryption = s3types.ServerSideEncryptionAwsKms
	in.SSEKMSKeyId = &arn
	return nil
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

// forget empties the store. The bucket and its key go too, unless they hold a final backup.
func (b *bucket) forget(ctx context.Context, keyInUse bool) error {
	if err := b.EraseData(ctx, askedPrefix+keyRequest); err != nil {
		return err
	}
	backups, err := b.List(ctx, store.FinalBackupPrefix)
	if err != nil {
		return err
	}
	if len(backups) == 0 && !keyInUse {
		if err := b.retireKey(ctx); err != nil {
			return fmt.Errorf("deleting the cluster's KMS key: %w", err)
		}
	}
	if err := b.Erase(ctx); err != nil || len(backups) > 0 {
		return err
	}
	at, err := b.address(ctx)
	if err != nil {
		return err
	}
	return unlessAbsent(errorOf(b.s3.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: &at.Bucket, ExpectedBucketOwner: at.Owner})))
}
