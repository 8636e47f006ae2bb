package infra

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/calls"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

const (
	inlinePolicyName = "drover"
	// attachedTag has a digest of each policy that drover attached to a role. Other policies are left alone.
	attachedTag = awsapi.TagPrefix + "attached"
)

// RoleSpec is an IAM role as it is wanted.
type RoleSpec struct {
	// Name is its name in IAM, and Title that in plans and exports.
	Name, Title, Purpose string
	// Trust may use the resources that the role needs.
	Trust  func() iampolicy.Document
	Inline *iampolicy.Document
	Grants
	// Profile gives it an instance profile of the same name.
	Profile bool
}

type roleState struct {
	exists   bool
	inline   string
	attached []string
	tags     cloudkit.Tags
	profile  *iamtypes.InstanceProfile

	trust, boundary string
	// boundaryUnknown is set if the credentials may not read it.
	boundaryUnknown bool
	// inlineNames has every inline policy, and filePolicies those that are or were in the file.
	inlineNames  []string
	filePolicies documents
}

// attachedByDrover lists the policies that attachedTag records.
func (s roleState) attachedByDrover() []string {
	return cloudkit.Filter(s.attached, func(arn string) bool { return strings.Contains(s.tags[attachedTag], cloudkit.Hash(arn, 7)) })
}

func digests(arns []string) string {
	return strings.Join(cloudkit.Map(arns, func(arn string) string { return cloudkit.Hash(arn, 7) }), " ")
}

func attachedTags(arns []string) cloudkit.Tags { return cloudkit.Tags{attachedTag: digests(arns)} }

func toIAM(tags cloudkit.Tags) []iamtypes.Tag {
	return awsapi.ToList(tags, func(key, value *string) iamtypes.Tag { return iamtypes.Tag{Key: key, Value: value} })
}

// role is one IAM role, with its policies and its instance profile.
type role struct {
	roles *Roles
	iam   *calls.IAM
	RoleSpec
}

func (r role) tags() cloudkit.Tags { return r.roles.iamTagsFor(strings.ReplaceAll(r.Title, " ", "-")) }

func (r role) find(ctx context.Context) (state roleState, exists bool, err error) {
	existing, err := r.roles.existing.Get(ctx)
	listed, exists := existing.roles[r.Name]
	if !exists {
		return state, false, err
	}
	state = roleState{exists: true, profile: existing.profiles[r.Name], trust: decodePolicy(listed.AssumeRolePolicyDocument)}
	err = cloudkit.Concurrently(ctx, cloudkit.Into(&state.inline, r.readInlinePolicy), cloudkit.Into(&state.attached, r.listAttached),
		func(ctx context.Context) error { return r.readRole(ctx, &state) },
		func(ctx context.Context) error { return r.readFilePolicies(ctx, &state) })
	return FoundUnlessDeleted(r.roles.Stack, state, err)
}

// readInlinePolicy reads drover's own.
func (r role) readInlinePolicy(ctx context.Context) (string, error) {
	if r.Inline == nil {
		return "", nil
	}
	return r.readInline(ctx, inlinePolicyName)
}

func (r role) listAttached(ctx context.Context) ([]string, error) {
	found, err := awsapi.AllPages(ctx, iam.NewListAttachedRolePoliciesPaginator(r.iam, &iam.ListAttachedRolePoliciesInput{RoleName: &r.Name}),
		func(page *iam.ListAttachedRolePoliciesOutput) []iamtypes.AttachedPolicy { return page.AttachedPolicies })
	return cloudkit.Map(found, func(p iamtypes.AttachedPolicy) string { return cloudkit.Deref(p.PolicyArn) }), err
}

func (r role) create(ctx context.Context) (roleState, error) {
	state := roleState{tags: r.tags().With(boundaryTags(r.boundary())), boundary: r.boundary()}
	in := &iam.CreateRoleInput{
		RoleName: &r.Name, Path: new(r.roles.IAMPath()), AssumeRolePolicyDocument: new(r.Trust().String()),
		PermissionsBoundary: cloudkit.NilIfZero(state.boundary), Tags: toIAM(state.tags),
	}
	err := awsapi.RetryNotFound(ctx, func() error { return cloudkit.Err(r.iam.CreateRole(ctx, in)) })
	return state, awsapi.IgnoreCodes(err, "EntityAlreadyExists")
}

func (r role) fixes(state roleState) []cloudkit.Fix {
	attach, detach := cloudkit.Without(r.Attached, state.attached), cloudkit.Without(state.attachedByDrover(), r.Attached)
	// The boundary comes first, because an account may refuse to give permissions to a role without it.
	return slices.Concat(r.boundaryFixes(state),
		cloudkit.FixIf(r.Inline != nil && !iampolicy.Equivalent(state.inline, r.Inline.String()), "set its inline policy", func(ctx context.Context) error {
			return r.putInline(ctx, inlinePolicyName, r.Inline.String())
		}),
		r.filePolicyFixes(state),
		cloudkit.FixIf(len(attach)+len(detach) > 0, "policies: "+strings.Join(slices.Concat(attach, detach), ", "), func(ctx context.Context) error {
			return r.changePolicies(ctx, attach, detach)
		}),
		cloudkit.FixIf(r.Profile && state.profile == nil, "create its instance profile", func(ctx context.Context) error {
			in := &iam.CreateInstanceProfileInput{InstanceProfileName: &r.Name, Path: new(r.roles.IAMPath()), Tags: toIAM(r.tags())}
			return awsapi.IgnoreCodes(cloudkit.Err(r.iam.CreateInstanceProfile(ctx, in)), "EntityAlreadyExists")
		}),
		cloudkit.FixIf(r.Profile && len(cloudkit.Deref(state.profile).Roles) == 0, "add it to its instance profile", func(ctx context.Context) error {
			_, err := r.iam.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &r.Name, RoleName: &r.Name})
			// A profile holds one role, so only a repeated call exceeds that limit.
			return awsapi.IgnoreCodes(err, "LimitExceeded")
		}),
		r.roles.iamTagFixes(r.tags(), state.tags, r.tag, r.untag))
}

// changePolicies keeps attachedTag a superset of what drover has attached, wherever it is interrupted.
func (r role) changePolicies(ctx context.Context, attach, detach []string) error {
	record := func(arns []string) error {
		return cloudkit.Err(r.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &r.Name, Tags: toIAM(attachedTags(arns))}))
	}
	if err := record(slices.Concat(r.Attached, detach)); err != nil {
		return err
	}
	if err := r.detach(ctx, detach); err != nil {
		return err
	}
	for _, arn := range attach {
		if _, err := r.iam.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: &r.Name, PolicyArn: &arn}); err != nil {
			return err
		}
	}
	if len(detach) == 0 {
		return nil
	}
	return record(r.Attached)
}

func (r role) detach(ctx context.Context, arns []string) error {
	return cloudkit.ForEach(arns, func(arn string) error {
		return awsapi.IgnoreNotFound(cloudkit.Err(r.iam.DetachRolePolicy(ctx, &iam.DetachRolePolicyInput{RoleName: &r.Name, PolicyArn: &arn})))
	})
}

// tag and untag change the instance profile first, because only the role's tags are read back.
func (r role) tag(ctx context.Context, set cloudkit.Tags) error {
	if r.Profile {
		if _, err := r.iam.TagInstanceProfile(ctx, &iam.TagInstanceProfileInput{InstanceProfileName: &r.Name, Tags: toIAM(set)}); err != nil {
			return err
		}
	}
	return cloudkit.Err(r.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &r.Name, Tags: toIAM(set)}))
}

func (r role) untag(ctx context.Context, keys []string) error {
	if r.Profile {
		if _, err := r.iam.UntagInstanceProfile(ctx, &iam.UntagInstanceProfileInput{InstanceProfileName: &r.Name, TagKeys: keys}); err != nil {
			return err
		}
	}
	return cloudkit.Err(r.iam.UntagRole(ctx, &iam.UntagRoleInput{RoleName: &r.Name, TagKeys: keys}))
}

// delete needs only the role's name.
func (r role) delete(ctx context.Context) error {
	name := &r.Name
	_, err := r.iam.RemoveRoleFromInstanceProfile(ctx, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: name, RoleName: name})
	if awsapi.IgnoreNotFound(err) == nil {
		_, err = r.iam.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: name})
	}
	if awsapi.IgnoreNotFound(err) != nil {
		return err
	}
	attached, err := r.listAttached(ctx)
	if err != nil {
		return err
	}
	if err := r.detach(ctx, attached); err != nil {
		return err
	}
	inline, err := r.listInline(ctx)
	if err != nil {
		return err
	}
	for _, policy := range inline {
		if err := r.deleteInline(ctx, policy); err != nil {
			return err
		}
	}
	return cloudkit.Err(r.iam.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: name}))
}

func (r role) declare(x *Export, state roleState) { r.declareWith(x, r.filePolicies(), state) }

func (r role) declareWith(x *Export, filePolicies documents, state roleState) {
	tags, iamPath := r.tags().With(boundaryTags(r.boundary())), tf.String(r.roles.IAMPath())
	if len(r.Attached) > 0 {
		tags = tags.With(attachedTags(r.Attached))
	}
	b := x.Resource("aws_iam_role", r.Title, ImportID(state.exists, r.Name)).
		Set("name", tf.String(r.Name)).Set("path", iamPath).Set("assume_role_policy", x.Policy(r.Trust())).
		Set("permissions_boundary", tf.Optional(cmp.Or(r.boundary(), state.boundaryByHand()), tf.String)).Set("tags", tf.Map(tags))
	x.References[r.roles.RoleARN(r.Name)] = b.Ref("arn")
	if r.Inline != nil {
		x.Resource("aws_iam_role_policy", r.Title, ImportID(state.inline != "", r.Name+":"+inlinePolicyName)).
			Set("name", tf.String(inlinePolicyName)).Set("role", b.Ref("name")).Set("policy", x.Policy(*r.Inline))
	}
	r.declareFilePolicies(x, b, filePolicies, state)
	for _, arn := range cloudkit.SortedSet(r.Attached) {
		name, id := r.Title+" "+path.Base(arn)+" "+cloudkit.Hash(arn, 4), ImportID(slices.Contains(state.attached, arn), r.Name+"/"+arn)
		attachment := x.Resource("aws_iam_role_policy_attachment", name, id).Set("role", b.Ref("name")).Set("policy_arn", tf.String(arn))
		r.roles.Attachments[r.Name] = append(r.roles.Attachments[r.Name], attachment)
	}
	if r.Profile {
		x.References[ProfileRefPrefix+r.Name] = x.Resource("aws_iam_instance_profile", r.Title, ImportID(state.profile != nil, r.Name)).
			Set("name", tf.String(r.Name)).Set("path", iamPath).Set("role", b.Ref("name")).Set("tags", tf.Map(r.tags())).Ref("name")
	}
}

// ProfileRefPrefix and an instance profile's name are its key in Export.References.
const ProfileRefPrefix = "instance-profile/"
