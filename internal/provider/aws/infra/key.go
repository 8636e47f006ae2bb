package infra

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	kmstypes "github.com/aws/aws-sdk-go-v2/service/kms/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/store"
)

const keyIntent = "key"

func keyAlias(n awsapi.Names) string       { return "alias/drover/" + n.Name }
func keyDescription(n awsapi.Names) string { return "drover: the keys in s3://" + n.StorePath() }

func toKMS(tags cloudkit.Tags) []kmstypes.Tag {
	return awsapi.ToList(tags, func(key, value *string) kmstypes.Tag { return kmstypes.Tag{TagKey: key, TagValue: value} })
}

// DescribeKey returns nil for a KMS key that does not exist, or is being deleted.
func (b *Bucket) DescribeKey(ctx context.Context, id string) (*kmstypes.KeyMetadata, error) {
	out, err := b.clients.KMS.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &id})
	if err != nil || out.KeyMetadata.KeyState == kmstypes.KeyStatePendingDeletion {
		return nil, awsapi.IgnoreNotFound(err)
	}
	return out.KeyMetadata, nil
}

// findKeyWithoutAlias searches the region's keys for one that an interrupted run created.
func (b *Bucket) findKeyWithoutAlias(ctx context.Context, n awsapi.Names) (*kmstypes.KeyMetadata, error) {
	all, err := awsapi.AllPages(ctx, kms.NewListKeysPaginator(b.clients.KMS, &kms.ListKeysInput{Limit: new(int32(1000))}),
		func(page *kms.ListKeysOutput) []kmstypes.KeyListEntry { return page.Keys })
	for _, entry := range all {
		key, err := b.DescribeKey(ctx, cloudkit.Deref(entry.KeyId))
		if err != nil && !errors.Is(err, nodegroup.ErrDenied) {
			return nil, err
		}
		if key != nil && cloudkit.Deref(key.Description) == keyDescription(n) {
			return key, nil
		}
	}
	return nil, err
}

func (b *Bucket) ensureKey(ctx context.Context) (arn string, err error) {
	n, err := b.names(ctx)
	if err != nil {
		return "", err
	}
	key, err := b.DescribeKey(ctx, keyAlias(n))
	if err != nil || key != nil {
		return cloudkit.Deref(cloudkit.Deref(key).Arn), err
	}
	find := func() (_ bool, err error) {
		if key == nil {
			key, err = b.findKeyWithoutAlias(ctx, n)
		}
		return key != nil, err
	}
	err = b.CreateOnce(ctx, keyIntent, find, func() error {
		in := &kms.CreateKeyInput{Description: new(keyDescription(n)), Tags: toKMS(b.keyTags)}
		out, err := b.clients.KMS.CreateKey(ctx, in, func(o *kms.Options) { o.Retryer = awsapi.Retryer(false) })
		key = cloudkit.Deref(out).KeyMetadata
		return err
	})
	if err != nil {
		return "", err
	}
	rotation := &kms.EnableKeyRotationInput{KeyId: key.KeyId}
	if err := awsapi.RetryNotFound(ctx, func() error { return cloudkit.Err(b.clients.KMS.EnableKeyRotation(ctx, rotation)) }); err != nil {
		return "", err
	}
	// The alias comes last, and marks the key as complete. An older key may still have it.
	if err := b.deleteAlias(ctx, n); err != nil {
		return "", err
	}
	alias := &kms.CreateAliasInput{AliasName: new(keyAlias(n)), TargetKeyId: key.KeyId}
	err = awsapi.RetryNotFound(ctx, func() error { return cloudkit.Err(b.clients.KMS.CreateAlias(ctx, alias)) })
	return cloudkit.Deref(key.Arn), awsapi.IgnoreCodes(err, "AlreadyExistsException")
}

func (b *Bucket) deleteAlias(ctx context.Context, n awsapi.Names) error {
	return awsapi.IgnoreNotFound(cloudkit.Err(b.clients.KMS.DeleteAlias(ctx, &kms.DeleteAliasInput{AliasName: new(keyAlias(n))})))
}

// deleteKey schedules the key's deletion, which KMS carries out after a week.
func (b *Bucket) deleteKey(ctx context.Context) error {
	n, err := b.names(ctx)
	if err != nil {
		return err
	}
	key, err := b.DescribeKey(ctx, keyAlias(n))
	if err == nil && key == nil {
		_, _, err = b.Get(ctx, cloudkit.CreateIntentPrefix+keyIntent)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		if err == nil {
			key, err = b.findKeyWithoutAlias(ctx, n)
		}
	}
	if err == nil && key != nil {
		if cloudkit.Deref(key.Description) != keyDescription(n) {
			return nil // the operator gave the alias to a key of their own
		}
		_, err = b.clients.KMS.ScheduleKeyDeletion(ctx, &kms.ScheduleKeyDeletionInput{KeyId: key.KeyId, PendingWindowInDays: new(int32(7))})
	}
	if awsapi.IgnoreCodes(err, "KMSInvalidStateException") != nil {
		return err
	}
	return b.deleteAlias(ctx, n)
}

// readKeyTags returns no id if there is no key, or if the key is the operator's own.
func (b *Bucket) readKeyTags(ctx context.Context, n awsapi.Names) (id string, tags cloudkit.Tags, err error) {
	key, err := b.DescribeKey(ctx, keyAlias(n))
	if key == nil || cloudkit.Deref(key.Description) != keyDescription(n) {
		return "", nil, err
	}
	found, err := awsapi.AllPages(ctx, kms.NewListResourceTagsPaginator(b.clients.KMS, &kms.ListResourceTagsInput{KeyId: key.KeyId}),
		func(page *kms.ListResourceTagsOutput) []kmstypes.Tag { return page.Tags })
	tags = awsapi.FromList(found, func(t kmstypes.Tag) (key, value *string) { return t.TagKey, t.TagValue })
	return cloudkit.Deref(key.KeyId), tags, err
}

func (s *Stack) keyTagFixes(id string, current cloudkit.Tags) []cloudkit.Fix {
	if id == "" {
		return nil
	}
	return s.TagFixes(s.Bucket.keyTags, current, func(ctx context.Context, set cloudkit.Tags) error {
		return cloudkit.Err(s.KMS.TagResource(ctx, &kms.TagResourceInput{KeyId: &id, Tags: toKMS(set)}))
	}, func(ctx context.Context, keys []string) error {
		return cloudkit.Err(s.KMS.UntagResource(ctx, &kms.UntagResourceInput{KeyId: &id, TagKeys: keys}))
	})
}
