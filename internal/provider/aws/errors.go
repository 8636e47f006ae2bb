package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/drover-project/drover/internal/nodegroup"
)

// hasCode reports whether AWS answered with one of those codes.
func hasCode(err error, codes ...string) bool {
	answer, is := errors.AsType[smithy.APIError](err)
	return is && slices.Contains(codes, answer.ErrorCode())
}

// says is for Auto Scaling and IAM, which give many causes one code.
func says(err error, texts ...string) bool {
	answer, is := errors.AsType[smithy.APIError](err)
	return is && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(answer.ErrorMessage()), text) })
}

// absent reports whether AWS does not know of something, which may also be too new for it.
func absent(err error) bool {
	answer, is := errors.AsType[smithy.APIError](err)
	if !is {
		return false
	}
	code := answer.ErrorCode()
	return strings.Contains(code, "NotFound") || strings.HasPrefix(code, "NoSuch") || code == "ValidationError" && says(err, "not found", "does not exist")
}

func unlessAbsent(err error) error {
	if absent(err) {
		return nil
	}
	return err
}

func unless(err error, codes ...string) error {
	if hasCode(err, codes...) {
		return nil
	}
	return err
}

// refusal is AWS's word, given later than its answer, that a call has made nothing.
type refusal struct{ error }

// status is that of the answer which err came with, or 0.
func status(err error) int {
	response, answered := errors.AsType[interface {
		error
		HTTPStatusCode() int
	}](err)
	if !answered {
		return 0
	}
	return response.HTTPStatusCode()
}

// serverFault leaves out 503, with which EC2 throttles.
func serverFault(err error) bool { return status(err) == http.StatusInternalServerError }

// inDoubt reports whether a call that failed may have taken effect all the same.
func inDoubt(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return err != nil && !refused && !errors.Is(err, nodegroup.ErrDenied) && status(err)/100 != 4
}

var (
	expiredCodes = []string{"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
	deniedCodes  = []string{
		"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "AuthFailure", "InvalidClientTokenId",
		"InvalidAccessKeyId", "UnrecognizedClientException", "SignatureDoesNotMatch",
	}
)

// markDenials tells the rest of drover which failures it is useless to try again.
func markDenials(credentials sdk.CredentialsProvider) aroundCall {
	return func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleInitialize(ctx, in)
		switch {
		case hasCode(err, expiredCodes...):
			if cache, is := credentials.(*sdk.CredentialsCache); is {
				cache.Invalidate()
			}
			err = fmt.Errorf("%w: the credentials have expired; renew them and run the same command again: %w", nodegroup.ErrDenied, err)
		case hasCode(err, deniedCodes...):
			err = fmt.Errorf("%w: %w", nodegroup.ErrDenied, err)
		}
		return out, metadata, err
	}
}
