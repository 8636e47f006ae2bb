package awsapi

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Role is one to assume. Only RoleARN is required.
type Role struct{ RoleARN, ExternalID, SessionName string }

var notInSessionName = regexp.MustCompile(`[^\w+=,.@-]`)

// defaultSessionName says who ran drover, since everyone who assumes the role has the same ARN otherwise.
func defaultSessionName() string {
	name := strings.TrimSuffix("drover-"+notInSessionName.ReplaceAllString(cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME")), ""), "-")
	return name[:min(len(name), 64)]
}

// AssumeRole returns a configuration whose credentials are a role's, and are renewed for as long as the given ones work.
// It makes no API calls.
func AssumeRole(c aws.Config, role Role) aws.Config {
	source := c.Credentials
	// This is the first call of every command, so a wrong endpoint should not take minutes to show.
	client := sts.NewFromConfig(c, func(o *sts.Options) { o.RetryMaxAttempts = 4 })
	assume := stscreds.NewAssumeRoleProvider(client, role.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = cmp.Or(role.SessionName, defaultSessionName())
		o.ExternalID = cloudkit.NilIfZero(role.ExternalID)
		// Every role allows this, even to a caller that is a role itself.
		o.Duration = time.Hour
	})
	retrieve := func(ctx context.Context) (aws.Credentials, error) {
		credentials, err := assume.Retrieve(ctx)
		switch {
		case err == nil:
			return credentials, nil
		case HasCode(err, "AccessDenied") && isSessionOf(ctx, client, role.RoleARN):
			// A role may not assume itself, and a CI job often has this one already.
			return source.Retrieve(ctx)
		}
		return credentials, fmt.Errorf("assuming the role %s: %w", role.RoleARN, err)
	}
	c = c.Copy()
	c.Credentials = aws.NewCredentialsCache(aws.CredentialsProviderFunc(retrieve), func(o *aws.CredentialsCacheOptions) {
		o.ExpiryWindow = 10 * time.Minute
	})
	return c
}

func isSessionOf(ctx context.Context, client *sts.Client, roleARN string) bool {
	caller, err := client.GetCallerIdentity(ctx, nil)
	role, _ := arn.Parse(roleARN) // one that is malformed has no account
	return err == nil && role.AccountID != "" &&
		strings.Contains(cloudkit.Deref(caller.Arn), ":"+role.AccountID+":assumed-role/"+path.Base(role.Resource)+"/")
}
