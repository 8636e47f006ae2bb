package infra

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// boundaryTag has a digest of the permissions boundary that drover gave a role. It removes no other.
const boundaryTag = awsapi.TagPrefix + "boundary"

func boundaryTags(arns ...string) cloudkit.Tags {
	arns = cloudkit.Without(arns, []string{""})
	if len(arns) == 0 {
		return nil
	}
	return cloudkit.Tags{boundaryTag: digests(arns)}
}

// recordsBoundary reports whether boundaryTag has a policy.
func (s roleState) recordsBoundary(arn string) bool {
	return arn != "" && strings.Contains(s.tags[boundaryTag], digests([]string{arn}))
}

// boundaryByHand is the role's boundary, unless drover set it.
func (s roleState) boundaryByHand() string {
	if s.recordsBoundary(s.boundary) {
		return ""
	}
	return s.boundary
}

// readRole reads the role's tags and its boundary, which a listing leaves out.
func (r role) readRole(ctx context.Context, state *roleState) error {
	out, err := r.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: &r.Name})
	if errors.Is(err, nodegroup.ErrDenied) && r.boundary() == "" {
		// The policies that earlier versions printed do not allow it.
		state.tags, err = r.roles.RoleTags(ctx, r.Name)
		state.boundaryUnknown = true
		return err
	}
	if err != nil {
		return err
	}
	state.tags = awsapi.FromIAM(out.Role.Tags)
	state.boundary = cloudkit.Deref(cloudkit.Deref(out.Role.PermissionsBoundary).PermissionsBoundaryArn)
	return nil
}

func (r role) boundary() string { return r.roles.Settings.IAM.PermissionsBoundary }

// boundaryFixes keeps boundaryTag a superset of what drover has set, wherever it is interrupted.
func (r role) boundaryFixes(state roleState) []cloudkit.Fix {
	wanted := r.boundary()
	record := func(ctx context.Context, arns ...string) error {
		return cloudkit.Err(r.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &r.Name, Tags: toIAM(boundaryTags(arns...))}))
	}
	change := func(ctx context.Context) error {
		if err := record(ctx, state.boundary, wanted); err != nil {
			return err
		}
		in := &iam.PutRolePermissionsBoundaryInput{RoleName: &r.Name, PermissionsBoundary: &wanted}
		if _, err := r.iam.PutRolePermissionsBoundary(ctx, in); err != nil {
			return err
		}
		return record(ctx, wanted)
	}
	remove := func(ctx context.Context) error {
		if state.recordsBoundary(state.boundary) {
			if _, err := r.iam.DeleteRolePermissionsBoundary(ctx, &iam.DeleteRolePermissionsBoundaryInput{RoleName: &r.Name}); err != nil {
				return err
			}
		}
		return cloudkit.Err(r.iam.UntagRole(ctx, &iam.UntagRoleInput{RoleName: &r.Name, TagKeys: []string{boundaryTag}}))
	}
	show := func(next string, fixes []cloudkit.Fix) []cloudkit.Fix {
		return cloudkit.Showing(resource.Grants("permissionsBoundary", state.boundary), resource.Grants("permissionsBoundary", next), fixes)
	}
	if wanted == "" {
		ours := state.tags[boundaryTag] != "" && !state.boundaryUnknown
		return show(state.boundaryByHand(), cloudkit.FixIf(ours, "remove drover's permissions boundary", remove))
	}
	differs := state.boundary != wanted || state.tags[boundaryTag] != digests([]string{wanted})
	return show(wanted, cloudkit.FixIf(differs, "set its permissions boundary", change))
}

func (r role) boundaryDrift(state roleState) []resource.Drift {
	if r.boundary() == "" {
		return cloudkit.DriftIf(state.boundaryByHand() != "", "was given the permissions boundary "+state.boundary)
	}
	changed := state.tags[boundaryTag] != "" && state.boundary != r.boundary() && !state.recordsBoundary(state.boundary)
	return cloudkit.RevertedIf(changed, "its permissions boundary was changed to "+cmp.Or(state.boundary, "none"))
}

// addBoundaryCheck refuses a boundary that does not exist, before anything is created.
func (s *Stack) addBoundaryCheck() {
	arn := s.Settings.IAM.PermissionsBoundary
	if arn == "" {
		return
	}
	s.AddCheck(func(ctx context.Context) error {
		_, err := s.IAM.GetPolicy(ctx, &iam.GetPolicyInput{PolicyArn: &arn})
		if awsapi.IsNotFound(err) {
			return s.File.Problem(settingPath(s.File, "iam.permissionsBoundary"), "this account has no policy %s", arn)
		}
		return err
	})
}

// AddCheck fails a plan, but never `down`, if the file names something that is missing or unsuitable. Without the right to look, it passes.
func (s *Stack) AddCheck(check func(context.Context) error) {
	s.Graph.Note(func(ctx context.Context, destroy bool) ([]string, error) {
		if destroy {
			return nil, nil
		}
		if err := check(ctx); !errors.Is(err, nodegroup.ErrDenied) {
			return nil, err
		}
		return nil, nil
	})
}

// validateIAMPath refuses another path than the cluster's roles have, because IAM cannot move a role.
func (c *Cluster) validateIAMPath() spec.Problems {
	if c.IAMPathPrefix == c.Settings.IAM.PathPrefix() {
		return nil
	}
	return spec.Problems{c.File.Problem(settingPath(c.File, "iam.path"),
		"the cluster was created with the path %s/, and IAM cannot move its roles: put that back, or create another cluster", c.IAMPathPrefix)}
}
