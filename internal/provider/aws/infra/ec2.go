package infra

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// ec2Kind is a kind of EC2 resource, all of which are listed, tagged, created and exported in the same way.
// awsapi.Summarize must know S.
type ec2Kind[S any] struct {
	name, terraformType string
	tagType             ec2types.ResourceType
	// list leaves out those that are deleted, or being deleted.
	list func(context.Context, ...ec2types.Filter) ([]S, error)
	// marksPlaceholder is set if they get placeholderTag.
	marksPlaceholder bool
	owned            *cloudkit.Lazy[[]S]
}

// ec2Resource is one resource of a kind.
type ec2Resource[S any] struct {
	name, purpose string
	wanted        bool
	extraTags     cloudkit.Tags
	create        func(context.Context, []ec2types.TagSpecification) error
	fixes         func(S) []cloudkit.Fix
	delete        func(context.Context, S) error
	// declare sets the attributes other than tags.
	declare func(*Export, *tf.Block, S)
}

func (k *ec2Kind[S]) add(s *Stack, r ec2Resource[S], needs ...cloudkit.Dependency) *cloudkit.Resource[S] {
	if k.owned == nil {
		k.owned = cloudkit.NewLazy(func(ctx context.Context) ([]S, error) { return k.list(ctx, s.Owned()) })
	}
	tags := s.TagsFor(r.name).With(r.extraTags)
	pick := func(all []S, err error) (S, bool, error) {
		state, exists := cloudkit.First(all, func(state S) bool { return awsapi.Summarize(state).Tags[awsapi.ResourceTag] == r.name })
		return state, exists, err
	}
	return Add(s, &cloudkit.Resource[S]{
		Description: resource.Description{Kind: k.name, Name: r.name, Purpose: r.purpose},
		Wanted:      r.wanted,
		IDOf:        func(state S) string { return awsapi.Summarize(state).ID },
		Find:        func(ctx context.Context) (S, bool, error) { return pick(k.owned.Get(ctx)) },
		Create: func(ctx context.Context) (state S, err error) {
			find := func() (exists bool, err error) {
				state, exists, err = pick(k.list(ctx, s.Owned(), awsapi.Filter("tag:"+awsapi.ResourceTag, r.name)))
				return exists, err
			}
			create := func() error { return r.create(ctx, awsapi.TagSpecs(tags, k.tagType)) }
			err = s.Bucket.CreateOnce(ctx, s.ID+"/"+string(k.tagType)+"/"+r.name, find, create)
			return state, err
		},
		Fixes: func(state S) (fixes []cloudkit.Fix) {
			if r.fixes != nil {
				fixes = r.fixes(state)
			}
			return append(fixes, s.EC2TagFixes(awsapi.Summarize(state), tags)...)
		},
		Delete: r.delete,
	}, Terraform[S]{Declare: func(x *Export, state S) {
		b := x.Resource(k.terraformType, r.name, awsapi.Summarize(state).ID)
		r.declare(x, b, state)
		if k.marksPlaceholder && s.Placeholder {
			tags[placeholderTag] = "true"
		}
		b.Set("tags", tf.Map(tags))
	}}, needs...)
}

// EC2TagFixes is TagFixes for an EC2 resource.
func (s *Stack) EC2TagFixes(current awsapi.Summary, wanted cloudkit.Tags) []cloudkit.Fix {
	return s.TagFixes(wanted, current.Tags,
		func(ctx context.Context, set cloudkit.Tags) error {
			return s.UpdateEC2Tags(ctx, []string{current.ID}, set, nil)
		},
		func(ctx context.Context, keys []string) error {
			return s.UpdateEC2Tags(ctx, []string{current.ID}, nil, keys)
		})
}

// deleteWithInterfaces deletes a subnet or a security group. It waits for network interfaces that AWS has yet
// to remove, deletes those that the cluster has left behind, and reports any other.
func (s *Stack) deleteWithInterfaces(ctx context.Context, using ec2types.Filter, remove func() error) error {
	return awsapi.RetryDelete(ctx, func() error {
		blocked := remove()
		if !awsapi.HasCode(blocked, "DependencyViolation") {
			return blocked
		}
		in := &ec2.DescribeNetworkInterfacesInput{Filters: []ec2types.Filter{using}}
		found, err := awsapi.AllPages(ctx, ec2.NewDescribeNetworkInterfacesPaginator(s.EC2, in),
			func(page *ec2.DescribeNetworkInterfacesOutput) []ec2types.NetworkInterface {
				return page.NetworkInterfaces
			})
		for _, eni := range found {
			tags := awsapi.FromEC2(eni.TagSet)
			name := fmt.Sprintf("network interface %s (%q)", cloudkit.Deref(eni.NetworkInterfaceId), cloudkit.Deref(eni.Description))
			switch {
			case eni.Status != ec2types.NetworkInterfaceStatusAvailable || cloudkit.Deref(eni.RequesterManaged):
				blocked = fmt.Errorf("%s is %w", name, awsapi.ErrInUse)
			case !s.Owns(tags) && !s.CreatedByController(tags):
				return fmt.Errorf("%s is not the cluster's, and blocks the deletion; remove it, and run this again", name)
			default:
				_, err := s.EC2.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: eni.NetworkInterfaceId})
				if awsapi.IgnoreNotFound(err) != nil {
					return err
				}
			}
		}
		return cmp.Or(err, blocked)
	})
}
