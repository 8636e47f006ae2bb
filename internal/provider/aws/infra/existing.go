package infra

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// trusts errs on the side of yes, since it does not evaluate conditions.
func trusts(role iamtypes.Role, service string) bool {
	return slices.ContainsFunc(iampolicy.Sentences(decodePolicy(role.AssumeRolePolicyDocument)), func(sentence string) bool {
		return strings.HasPrefix(sentence, "allow ") && (strings.Contains(sentence, " "+service) || strings.Contains(sentence, " to *"))
	})
}

// CheckRole refuses a setting's role if that does not exist, or if a service may not assume it.
func (s *Stack) CheckRole(ctx context.Context, setting, arn, service string) error {
	out, err := s.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: new(path.Base(arn))})
	switch role := cloudkit.Deref(cloudkit.Deref(out).Role); {
	case awsapi.IsNotFound(err):
		return s.File.Problem(settingPath(s.File, setting), "this account has no role %s", path.Base(arn))
	case err != nil:
		return err
	case cloudkit.Deref(role.Arn) != arn:
		return s.File.Problem(settingPath(s.File, setting), "the ARN of that role is %s", cloudkit.Deref(role.Arn))
	case !trusts(role, service):
		return s.File.Problem(settingPath(s.File, setting), "the trust policy of %s does not let %s assume it", path.Base(arn), service)
	}
	return nil
}

// CheckProfile refuses the instanceProfile under a path of the file, if machines could not get its role.
func (s *Stack) CheckProfile(ctx context.Context, owner, profile string) error {
	const service = "ec2.amazonaws.com"
	switch role, err := s.ProfileRole(ctx, profile); {
	case awsapi.IsNotFound(err), errors.Is(err, awsapi.ErrNoRole):
		return s.File.Problem(owner+".instanceProfile", "this account has no instance profile %s with a role", profile)
	case err != nil:
		return err
	case !trusts(role, service):
		return s.File.Problem(owner+".instanceProfile", "the trust policy of %s does not let %s assume it", cloudkit.Deref(role.RoleName), service)
	}
	return nil
}
