package awsapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// PropagationTimeout is how long a new resource may stay unknown to the rest of AWS.
	PropagationTimeout = 2 * time.Minute
	// ProvisionTimeout is how long gateways, load balancers and instances may take to be created or deleted.
	ProvisionTimeout = 15 * time.Minute
)

// ErrInUse makes RetryDelete try again.
var ErrInUse = errors.New("still in use")

// RejectedError is a failure that AWS reports after it has accepted a call, and that created nothing.
type RejectedError string

func (e RejectedError) Error() string { return string(e) }

// HasCode reports whether AWS returned one of the error codes.
func HasCode(err error, codes ...string) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.Contains(codes, apiErr.ErrorCode())
}

// HasMessage looks for one of the lower-case texts, because Auto Scaling and IAM use one code for many causes.
func HasMessage(err error, texts ...string) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	return ok && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(apiErr.ErrorMessage()), text) })
}

// IsNotFound reports whether AWS does not know a resource, which may also be too new to be visible.
func IsNotFound(err error) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return false
	}
	code := apiErr.ErrorCode()
	if code == "ValidationError" {
		return HasMessage(err, "not found", "does not exist")
	}
	return strings.Contains(code, "NotFound") || strings.HasPrefix(code, "NoSuch")
}

// IgnoreNotFound returns nil if IsNotFound, and otherwise err.
func IgnoreNotFound(err error) error {
	if IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreCodes returns nil if err has one of the codes, and otherwise err.
func IgnoreCodes(err error, codes ...string) error {
	if HasCode(err, codes...) {
		return nil
	}
	return err
}

// HTTPStatus returns the status of the response that err came with, or 0.
func HTTPStatus(err error) int {
	var response interface{ HTTPStatusCode() int }
	if !errors.As(err, &response) {
		return 0
	}
	return response.HTTPStatusCode()
}

// MayHaveSucceeded reports whether a call that failed may still have taken effect.
func MayHaveSucceeded(err error) bool {
	_, rejected := errors.AsType[RejectedError](err)
	refused := rejected || errors.Is(err, nodegroup.ErrDenied) || HTTPStatus(err)/100 == 4
	return err != nil && !refused
}

var (
	expiredCodes = []string{"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
	deniedCodes  = []string{
		"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "AuthFailure", "InvalidClientTokenId",
		"InvalidAccessKeyId", "UnrecognizedClientException", "SignatureDoesNotMatch",
	}
)

// markDenials wraps nodegroup.ErrDenied around the errors that it is useless to retry.
func markDenials(credentials aws.CredentialsProvider) interceptor {
	return func(_ context.Context, _ any, next func() (any, error)) error {
		_, err := next()
		switch {
		case HasCode(err, expiredCodes...):
			if cache, ok := credentials.(*aws.CredentialsCache); ok {
				cache.Invalidate()
			}
			return fmt.Errorf("%w: the credentials have expired; renew them and run the same command again: %w", nodegroup.ErrDenied, err)
		case HasCode(err, deniedCodes...):
			return fmt.Errorf("%w: %w", nodegroup.ErrDenied, err)
		}
		return err
	}
}

// Wait polls until check reports nothing pending.
func Wait(ctx context.Context, timeout time.Duration, check func() (pending string, err error)) error {
	return cloudkit.Retry.WithTimeout(timeout).Poll(ctx, check)
}

// RetryIf repeats a call for up to PropagationTimeout, while its error is retryable.
func RetryIf(ctx context.Context, retryable func(error) bool, call func() error) error {
	return cloudkit.Retry.WithTimeout(PropagationTimeout).If(retryable).Do(ctx, call)
}

// RetryNotFound repeats a call that refers to a resource which may be too new to be visible everywhere.
func RetryNotFound(ctx context.Context, call func() error) error {
	return RetryIf(ctx, func(err error) bool {
		return IsNotFound(err) || HasMessage(err, "instance profile", "iaminstanceprofile", "invalid principal")
	}, call)
}

// RetryDelete repeats a deletion while the resource is in use. One that is already gone is no error.
func RetryDelete(ctx context.Context, call func() error) error {
	inUse := func(err error) bool {
		return errors.Is(err, ErrInUse) || HasCode(err, "DependencyViolation", "ResourceInUse", "ResourceInUseException", "ResourceInUseFault",
			"VolumeInUse", "ScalingActivityInProgress", "IncorrectState", "InvalidIPAddress.InUse", "DeleteConflict")
	}
	return IgnoreNotFound(cloudkit.Retry.WithTimeout(ProvisionTimeout).If(inUse).Do(ctx, call))
}
