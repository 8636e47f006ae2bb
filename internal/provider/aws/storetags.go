package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	kmstypes "github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/provider/resource"
)

func (l *layout) bucketTags(ctx context.Context, name string) (_ tags, exists bool, _ error) {
	out, err := l.s3.GetBucketTagging(ctx, &s3.GetBucketTaggingInput{Bucket: &name, ExpectedBucketOwner: &l.Account})
	return tagsFrom(value(out).TagSet, func(tag s3types.Tag) (_, _ *string) { return tag.Key, tag.Value }), !hasCode(err, "NoSuchBucket"), unlessAbsent(err)
}

// bucketTagFixes writes them all, as S3 wants.
func (l *layout) bucketTagFixes(name string, wanted, had tags) []fix {
	set, remove := wanted.against(had, l.wasOurs)
	return when(len(set)+len(remove) > 0, "tags: "+strings.Join(append(sortedKeys(set), remove...), ", "), func(ctx context.Context) error {
		all := had.with(wanted)
		maps.DeleteFunc(all, func(key, _ string) bool { return slices.Contains(remove, key) })
		tagging := &s3types.Tagging{TagSet: tagsAs(all, func(key, value *string) s3types.Tag { return s3types.Tag{Key: key, Value: value} })}
		return errorOf(l.s3.PutBucketTagging(ctx, &s3.PutBucketTaggingInput{Bucket: &name, ExpectedBucketOwner: &l.Account, Tagging: tagging}))
	})
}

type storeState struct {
	bucket, key tags
	// keyID is empty for a key of the operator's own.
	keyID string
}

// addStoreTags shows the store in plans. It is made by its first write, and goes after all else.
func (l *layout) addStoreTags() {
	add(l, &part[storeState]{
		Description: resource.Description{Kind: "bucket", Name: l.bucket(), Purpose: "the store, with a KMS key"}, wanted: true,
		handover: handover[storeState]{stays: true},
		find: func(ctx context.Context) (state storeState, _ bool, err error) {
			err = together(func() (err error) { state.bucket, _, err = l.bucketTags(ctx, l.bucket()); return err }, func() error {
				key, err := l.store.describeKey(ctx, l.keyAlias())
				if value(value(key).Description) != keyDescription(l.names) {
					return err
				}
				state.keyID = value(key.KeyId)
				found, err := collect(ctx, kms.NewListResourceTagsPaginator(l.kms, &kms.ListResourceTagsInput{KeyId: key.KeyId}),
					func(page *kms.ListResourceTagsOutput) []kmstypes.Tag { return page.Tags })
				state.key = tagsFrom(found, func(tag kmstypes.Tag) (_, _ *string) { return tag.TagKey, tag.TagValue })
				return err
			})
			return state, state.bucket[clusterTag] == l.ID, err
		},
		fixes: func(state storeState) []fix {
			fixes := l.bucketTagFixes(l.bucket(), l.tagsFor("store"), state.bucket)
			if state.keyID == "" {
				return fixes
			}
			return append(tagFixes(l.store.tags, state.key, l.wasOurs, func(ctx context.Context, set tags) error {
				return errorOf(l.kms.TagResource(ctx, &kms.TagResourceInput{KeyId: &state.keyID, Tags: set.forKMS()}))
			}, func(ctx context.Context, keys []string) error {
				return errorOf(l.kms.UntagResource(ctx, &kms.UntagResourceInput{KeyId: &state.keyID, TagKeys: keys}))
			}), fixes...)
		},
	})
}
