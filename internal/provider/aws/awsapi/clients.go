// Package awsapi has what every part of the aws and eks providers uses to call AWS: the SDK clients with their
// retries and ownership guard, error checks, common listings, and the names and tags of a cluster's resources.
package awsapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	sdkretry "github.com/aws/aws-sdk-go-v2/aws/retry"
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
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// LoadConfig reads the SDK's usual settings. It makes no API calls.
func LoadConfig(ctx context.Context, region string, more ...func(*config.LoadOptions) error) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = time.Minute })
	loaded, err := config.LoadDefaultConfig(ctx, append(more,
		config.WithRegion(region), config.WithHTTPClient(client), config.WithLogger(logging.Nop{}),
		// Renew credentials early, so that they do not expire during a call.
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }),
	)...)
	if err != nil {
		return loaded, fmt.Errorf("reading the AWS configuration: %w", err)
	}
	return loaded, nil
}

// LoadProfile is LoadConfig with a named profile, or the default one if the name is empty.
func LoadProfile(ctx context.Context, region, profile string) (aws.Config, error) {
	return LoadConfig(ctx, region, config.WithSharedConfigProfile(profile))
}

// DefaultAccount returns the account of the user's credentials, and the region of their environment or profile.
func DefaultAccount(ctx context.Context) (account spec.Account) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	loaded, err := LoadConfig(ctx, "", config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	if err != nil {
		return account
	}
	account.Region = loaded.Region
	if loaded.Region == "" {
		// The providers of credentials keep the region that they were loaded with.
		loaded, err = LoadConfig(ctx, "us-east-1", config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	}
	if err == nil {
		account.ID, _ = Connect(loaded).CallerAccount(ctx) // a file is valid without it
	}
	return account
}

// Clients are the service clients of one region.
type Clients struct {
	Config      aws.Config
	AutoScaling *calls.Scaling
	ClassicELB  *calls.Classic
	EC2         *calls.EC2
	EKS         *calls.EKS
	ELB         *calls.ELB
	Events      *calls.Events
	IAM         *calls.IAM
	KMS         *calls.KMS
	Route53     *calls.Route53
	S3          *s3.Client
	SQS         *calls.SQS
	SSM         *calls.SSM
	STS         *sts.Client
}

// Connect returns clients without the ownership guard, which ForCluster adds.
func Connect(c aws.Config) *Clients {
	c = c.Copy()
	c.Retryer = func() aws.Retryer { return Retryer(true) }
	c = withMiddleware(c, "drover", markDenials(c.Credentials))
	c = withMiddleware(c, "drover-remedies", addRemedies)
	return newClients(withMiddleware(c, "drover-filters", applyFilters))
}

func newClients(c aws.Config) *Clients {
	return &Clients{
		Config:      c,
		AutoScaling: calls.NewScaling(autoscaling.NewFromConfig(c)),
		ClassicELB:  calls.NewClassic(classic.NewFromConfig(c)),
		EC2:         calls.NewEC2(ec2.NewFromConfig(c)),
		EKS:         calls.NewEKS(eks.NewFromConfig(c)),
		ELB:         calls.NewELB(elb.NewFromConfig(c)),
		Events:      calls.NewEvents(eventbridge.NewFromConfig(c)),
		IAM:         calls.NewIAM(iam.NewFromConfig(c)),
		KMS:         calls.NewKMS(kms.NewFromConfig(c)),
		Route53:     calls.NewRoute53(route53.NewFromConfig(c)),
		// A custom endpoint seldom has a host name for each bucket.
		S3:  s3.NewFromConfig(c, func(o *s3.Options) { o.UsePathStyle = o.BaseEndpoint != nil }),
		SQS: calls.NewSQS(sqs.NewFromConfig(c)),
		SSM: calls.NewSSM(ssm.NewFromConfig(c)),
		STS: sts.NewFromConfig(c),
	}
}

// interceptor runs once for each call, outside its retries. next makes the call.
type interceptor func(ctx context.Context, input any, next func() (output any, err error)) error

func withMiddleware(c aws.Config, name string, intercept interceptor) aws.Config {
	handle := func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (out middleware.InitializeOutput, metadata middleware.Metadata, err error) {
		err = intercept(ctx, in.Parameters, func() (_ any, err error) {
			out, metadata, err = next.HandleInitialize(ctx, in)
			return out.Result, err
		})
		return out, metadata, err
	}
	c.APIOptions = append(slices.Clone(c.APIOptions), func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc(name, handle), middleware.Before)
	})
	return c
}

// Retryer retries for long enough to get through throttling. A call that is not idempotent is retried only if
// AWS has said that it did nothing.
func Retryer(idempotent bool) aws.Retryer {
	expired := sdkretry.IsErrorRetryableFunc(func(err error) aws.Ternary {
		// The SDK would retry expired credentials until the lease ran out, and hide the cause.
		if HasCode(err, expiredCodes...) {
			return aws.FalseTernary
		}
		return aws.UnknownTernary
	})
	truncated := sdkretry.IsErrorRetryableFunc(func(err error) aws.Ternary {
		_, unreadable := errors.AsType[*smithy.DeserializationError](err)
		if unreadable && !errors.Is(err, context.Canceled) && MayHaveSucceeded(err) {
			return aws.TrueTernary
		}
		return aws.UnknownTernary
	})
	conflict := sdkretry.RetryableErrorCode{Codes: map[string]struct{}{
		"ConditionalRequestConflict": {}, "OperationAborted": {}, "ResourceContention": {}, "ConcurrentModification": {},
	}}
	throttled := sdkretry.RetryableErrorCode{Codes: sdkretry.DefaultThrottleErrorCodes}
	return sdkretry.NewStandard(func(o *sdkretry.StandardOptions) {
		o.MaxAttempts = 10
		o.MaxBackoff = 10 * time.Second
		o.RateLimiter = ratelimit.None
		if idempotent {
			o.Retryables = append(append([]sdkretry.IsErrorRetryable{expired}, o.Retryables...), truncated, conflict)
		} else {
			o.Retryables = []sdkretry.IsErrorRetryable{expired, sdkretry.NoRetryCanceledError{}, throttled, conflict}
		}
	})
}

// NotIdempotent is the option for an EC2 call that must not be repeated after a lost response.
func NotIdempotent(o *ec2.Options) { o.Retryer = Retryer(false) }

// CallerAccount returns the account of the credentials.
func (c *Clients) CallerAccount(ctx context.Context) (string, error) {
	if _, err := c.Config.Credentials.Retrieve(ctx); err != nil {
		return "", fmt.Errorf("there are no usable AWS credentials: sign in again, or set AWS_PROFILE: %w", err)
	}
	// This is the first call of every command, so a wrong endpoint should not take minutes to show.
	caller, err := c.STS.GetCallerIdentity(ctx, nil, func(o *sts.Options) { o.RetryMaxAttempts = 4 })
	if err != nil {
		return "", fmt.Errorf("looking up the account of the AWS credentials: %w", err)
	}
	return cloudkit.Deref(caller.Account), nil
}
