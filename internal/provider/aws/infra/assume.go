package infra

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// withFileRole is how every command that has a file gets the role. Machines have no file.
func withFileRole(config aws.Config, file *awsconfig.File) aws.Config {
	if role := file.OnAWS().AssumeRole; role != nil {
		return awsapi.AssumeRole(config, awsapi.Role(*role))
	}
	return config
}

// accountID takes one call, with or without a role to assume.
func (a *Account) accountID(ctx context.Context) (string, error) {
	role := a.File.OnAWS().AssumeRole
	if role == nil {
		return a.CallerAccount(ctx)
	}
	if _, err := a.Config.Credentials.Retrieve(ctx); err != nil {
		return "", a.File.Problem(settingPath(a.File, "assumeRole"),
			"%v; check your credentials, the role's trust policy, and that you have what `drover iam-policy caller` prints", err)
	}
	parsed, err := arn.Parse(role.RoleARN)
	return parsed.AccountID, err
}

func (c *Cluster) declareAssumeRole(provider *tf.Block) {
	if role := c.Settings.AssumeRole; role != nil {
		provider.Block("assume_role").Set("role_arn", tf.String(role.RoleARN)).
			Set("external_id", tf.Optional(role.ExternalID, tf.String)).Set("session_name", tf.Optional(role.SessionName, tf.String))
	}
}
