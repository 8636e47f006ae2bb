package aws

import (
	"context"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/terraform"
)

// kind is a kind of EC2 resource, all of which are listed, tagged and created alike.
type kind[S any] struct {
	name    string
	tagType ec2types.ResourceType
	// list leaves out those that are deleted, or being deleted.
	list  func(context.Context, ...ec2types.Filter) ([]S, error)
	about func(S) (id *string, tags []ec2types.Tag)
	all   *lazy[[]S]
}

// ec2Part describes one resource of a kind.
type ec2Part[S any] struct {
	name, purpose string
	wanted        bool
	tags          tags
	create        func(context.Context, []ec2types.TagSpecification) error
	fixes         func(S) []fix
	remove        func(context.Context, S) error
	declare       func(*export, *terraform.Block, S)
}

func (k *kind[S]) add(l *layout, p ec2Part[S], needs ...needed) *part[S] {
	if k.all == nil {
		k.all = newLazy(func(ctx context.Context) ([]S, error) { return k.list(ctx, l.owned()) })
	}
	wantedTags := l.tagsFor(p.name).with(p.tags)
	pick := func(all []S, err error) (state S, exists bool, _ error) {
		i := slices.IndexFunc(all, func(s S) bool { _, had := k.about(s); return ec2Tags(had)[resourceTag] == p.name })
		if i >= 0 {
			state = all[i]
		}
		return state, i >= 0, err
	}
	identify := func(state S) string { id, _ := k.about(state); return value(id) }
	return add(l, &part[S]{
		Description: resource.Description{Kind: k.name, Name: p.name, Purpose: p.purpose}, wanted: p.wanted, identify: identify, remove: p.remove,
		handover: k.handover(p, wantedTags),
		find:     func(ctx context.Context) (S, bool, error) { return pick(k.all.get(ctx)) },
		create: func(ctx context.Context) (state S, err error) {
			found := func() (exists bool, err error) {
				state, exists, err = pick(k.list(ctx, l.owned(), filter("tag:"+resourceTag, p.name)))
				return exists, err
			}
			err = l.store.createOnce(ctx, l.ID+"/"+string(k.tagType)+"/"+p.name, found, func() error { return p.create(ctx, wantedTags.on(k.tagType)) })
			return state, err
		},
		fixes: func(state S) (fixes []fix) {
			if p.fixes != nil {
				fixes = p.fixes(state)
			}
			_, had := k.about(state)
			return append(fixes, l.ec2TagFixes(identify(state), wantedTags, had)...)
		},
	}, needs...)
}

func (l *layout) ec2TagFixes(id string, wanted tags, had []ec2types.Tag) []fix {
	return tagFixes(wanted, ec2Tags(had), l.wasOurs,
		func(ctx context.Context, set tags) error { return l.retagEC2(ctx, []string{id}, set, nil) },
		func(ctx context.Context, keys []string) error { return l.retagEC2(ctx, []string{id}, nil, keys) })
}
