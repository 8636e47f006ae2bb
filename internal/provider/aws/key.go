package aws

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	kmstypes "github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

const keyRequest = "key"

func keyDescription(n names) string { return "drover: the keys in s3://" + n.bucket() }

// describeKey returns nil for a key that does not exist, or is being deleted.
func (b *bucket) describeKey(ctx context.Context, id string) (*kmstypes.KeyMetadata, error) {
	out, err := b.kms.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &id})
	if err != nil || out.KeyMetadata.KeyState == kmstypes.KeyStatePendingDeletion {
		return nil, unlessAbsent(err)
	}
	return out.KeyMetadata, nil
}

// findUnnamedKey looks through the region's keys for one that was made and never given its alias.
func (b *bucket) findUnnamedKey(ctx context.Context, n names) (*kmstypes.KeyMetadata, error) {
	all, err := collect(ctx, kms.NewListKeysPaginator(b.kms, &kms.ListKeysInput{Limit: new(int32(1000))}),
		func(page *kms.ListKeysOutput) []kmstypes.KeyListEntry { return page.Keys })
	if err != nil {
		return nil, err
	}
	for _, entry := range all {
		key, err := b.describeKey(ctx, value(entry.KeyId))
		if err != nil && !errors.Is(err, nodegroup.ErrDenied) {
			return nil, err
		}
		if key != nil && value(key.Description) == keyDescription(n) {
			return key, nil
		}
	}
	return nil, nil
}

// ensureKey returns the ARN of the key that encrypts the cluster's own keys.
func (b *bucket) ensureKey(ctx context.Context) (string, error) {
	n, err := b.names.get(ctx)
	if err != nil {
		return "", err
	}
	key, err := b.describeKey(ctx, n.keyAlias())
	if err != nil || key != nil {
		return value(value(key).Arn), err
	}
	found := func() (_ bool, err error) {
		if key == nil {
			key, err = b.findUnnamedKey(ctx, n)
		}
		return key != nil, err
	}
	err = b.createOnce(ctx, keyRequest, found, func() error {
		out, err := b.kms.CreateKey(ctx, &kms.CreateKeyInput{Description: new(keyDescription(n)), Tags: b.tags.forKMS()},
			func(o *kms.Options) { o.Retryer = retryer(false) })
		key = value(out).KeyMetadata
		return err
	})
	if err != nil {
		return "", err
	}
	// The alias comes last, and says that the key is whole. An older key may still have it.
	err = settle(ctx, func() error {
		return errorOf(b.kms.EnableKeyRotation(ctx, &kms.EnableKeyRotationInput{KeyId: key.KeyId}))
	})
	if err == nil {
		err = b.deleteAlias(ctx, n)
	}
	if err == nil {
		err = settle(ctx, func() error {
			return errorOf(b.kms.CreateAlias(ctx, &kms.CreateAliasInput{AliasName: new(n.keyAlias()), TargetKeyId: key.KeyId}))
		})
	}
	return value(key.Arn), unless(err, "AlreadyExistsException")
}

func (b *bucket) deleteAlias(ctx context.Context, n names) error {
	return unlessAbsent(errorOf(b.kms.DeleteAlias(ctx, &kms.DeleteAliasInput{AliasName: new(n.keyAlias())})))
}

// retireKey has KMS delete the key, which it does after a week.
func (b *bucket) retireKey(ctx context.Context) error {
	n, err := b.names.get(ctx)
	if err != nil {
		return err
	}
	key, err := b.describeKey(ctx, n.keyAlias())
	if err == nil && key == nil {
		if _, _, err = b.Get(ctx, askedPrefix+keyRequest); errors.Is(err, store.ErrNotFound) {
			return nil
		} else if err == nil {
			key, err = b.findUnnamedKey(ctx, n)
		}
	}
	if err == nil && key != nil {
		if value(key.Description) != keyDescription(n) {
			return nil // the operator gave the alias to a key of their own
		}
		_, err = b.kms.ScheduleKeyDeletion(ctx, &kms.ScheduleKeyDeletionInput{KeyId: key.KeyId, PendingWindowInDays: new(int32(7))})
	}
	if unless(err, "KMSInvalidStateException") != nil {
		return err
	}
	return b.deleteAlias(ctx, n)
}

func (t tags) forKMS() []kmstypes.Tag {
	return tagsAs(t, func(key, value *string) kmstypes.Tag { return kmstypes.Tag{TagKey: key, TagValue: value} })
}
