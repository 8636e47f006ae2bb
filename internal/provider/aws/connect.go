// Package aws has the aws and eks targets, which share their network, roles, groups and store. It has
// both sides: the operator's, and that of the agent on each machine.
package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"github.com/drover-project/drover/internal/provider/aws/calls"
)

// LoadProfile is LoadConfig with a named profile, or the usual one if the name is empty.
func LoadProfile(ctx context.Context, region, profile string) (sdk.Config, error) {
	return LoadConfig(ctx, region, config.WithSharedConfigProfile(profile))
}

// LoadConfig reads the SDK's usual settings. It calls nobody.
func LoadConfig(ctx context.Context, region string, more ...func(*config.LoadOptions) error) (sdk.Config, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = time.Minute })
	loaded, err := config.LoadDefaultConfig(ctx, append(more,
		config.WithRegion(region), config.WithHTTPClient(client), config.WithLogger(logging.Nop{}),
		// Credentials are renewed before a call can meet their end.
		config.WithCredentialsCacheOptions(func(o *sdk.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }),
	)...)
	if err != nil {
		return loaded, fmt.Errorf("reading the settings of AWS: %w", err)
	}
	return loaded, nil
}

// OwnAccount is the account of the user's credentials, if they have any at hand.
func OwnAccount(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	loaded, err := LoadConfig(ctx, "", config.WithDefaultRegion("us-east-1"), config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	if err != nil {
		return ""
	}
	account, _ := connect(loaded).account(ctx) // the file is good without it
	return account
}

//go:generate go run ../../../tools/genclients/main.go

// services are the clients of one region.
type services struct {
	config  sdk.Config
	ec2     *calls.EC2
	scaling *calls.Scaling
	elb     *calls.ELB
	classic *calls.Classic
	iam     *calls.IAM
	kms     *calls.KMS
	route53 *calls.Route53
	s3      *s3.Client
	sts     *sts.Client
	eks     *calls.EKS
	ssm     *calls.SSM
	sqs     *calls.SQS
	events  *calls.Events
}

func connect(c sdk.Config) *services {
	c = c.Copy()
	c.Retryer = func() sdk.Retryer { return retryer(true) }
	c = withMiddleware(c, "drover", markDenials(c.Credentials))
	return newServices(withMiddleware(c, "drover-filters", applyFilters))
}

// aroundCall runs once for each call, outside its retries.
type aroundCall = func(context.Context, middleware.InitializeInput, middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error)

func withMiddleware(c sdk.Config, name string, around aroundCall) sdk.Config {
	c.APIOptions = append(slices.Clone(c.APIOptions), func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc(name, around), middleware.Before)
	})
	return c
}

func newServices(c sdk.Config) *services {
	return &services{
		config: c, sts: sts.NewFromConfig(c), ec2: calls.NewEC2(ec2.NewFromConfig(c)), scaling: calls.NewScaling(autoscaling.NewFromConfig(c)),
		elb: calls.NewELB(elb.NewFromConfig(c)), classic: calls.NewClassic(classic.NewFromConfig(c)), route53: calls.NewRoute53(route53.NewFromConfig(c)),
		iam: calls.NewIAM(iam.NewFromConfig(c)), kms: calls.NewKMS(kms.NewFromConfig(c)), eks: calls.NewEKS(eks.NewFromConfig(c)),
		ssm: calls.NewSSM(ssm.NewFromConfig(c)), sqs: calls.NewSQS(sqs.NewFromConfig(c)), events: calls.NewEvents(eventbridge.NewFromConfig(c)),
		// An endpoint of the user's own seldom has a name for each bucket.
		s3: s3.NewFromConfig(c, func(o *s3.Options) { o.UsePathStyle = o.BaseEndpoint != nil }),
	}
}

// retryer outlasts throttling. A call that is not safe to repeat is tried again only when AWS has
// said that it did nothing.
func retryer(repeatable bool) sdk.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.MaxBackoff, o.RateLimiter = 10, 10*time.Second, ratelimit.None
		// An answer that is cut short is as good as none.
		o.Retryables = append(o.Retryables, retry.IsErrorRetryableFunc(func(err error) sdk.Ternary {
			if _, cut := errors.AsType[*smithy.DeserializationError](err); cut && !errors.Is(err, context.Canceled) && inDoubt(err) {
				return sdk.TrueTernary
			}
			return sdk.UnknownTernary
		}))
		if !repeatable {
			o.Retryables = []retry.IsErrorRetryable{retry.NoRetryCanceledError{}, retry.RetryableErrorCode{Codes: retry.DefaultThrottleErrorCodes}}
		}
		// The SDK would try expired credentials until the lock ran out, and hide the cause.
		o.Retryables = slices.Insert(o.Retryables, 0, retry.IsErrorRetryable(retry.IsErrorRetryableFunc(func(err error) sdk.Ternary {
			return either(hasCode(err, expiredCodes...), sdk.FalseTernary, sdk.UnknownTernary)
		})))
		o.Retryables = append(o.Retryables, retry.RetryableErrorCode{Codes: map[string]struct{}{
			"ConditionalRequestConflict": {}, "OperationAborted": {}, "ResourceContention": {}, "ConcurrentModification": {},
		}})
	})
}

func ec2Once(o *ec2.Options) { o.Retryer = retryer(false) }

func (s *services) account(ctx context.Context) (string, error) {
	if _, err := s.config.Credentials.Retrieve(ctx); err != nil {
		return "", fmt.Errorf("there are no usable credentials of AWS: sign in again, or set AWS_PROFILE: %w", err)
	}
	// This is the first call of every command, so a wrong endpoint should not take minutes to show.
	caller, err := s.sts.GetCallerIdentity(ctx, nil, func(o *sts.Options) { o.RetryMaxAttempts = 4 })
	if err != nil {
		return "", fmt.Errorf("finding out whose credentials of AWS these are: %w", err)
	}
	return value(caller.Account), nil
}

type pager[Options, Page any] interface {
	HasMorePages() bool
	NextPage(ctx context.Context, options ...func(*Options)) (Page, error)
}

// collect reads every page.
func collect[Options, Page, Item any](ctx context.Context, pages pager[Options, Page], items func(Page) []Item) (all []Item, err error) {
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}
