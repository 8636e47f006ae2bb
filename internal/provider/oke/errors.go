package oke

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"

	"github.com/drover-project/drover/internal/nodegroup"
)

// status is that of OCI's answer, or 0 if there was none.
func status(err error) int {
	if answer, is := errors.AsType[interface {
		error
		GetHTTPStatusCode() int
	}](err); is {
		return answer.GetHTTPStatusCode()
	}
	return 0
}

// passing failures are safe to repeat, since each write has a retry token or an etag, or says what should be.
func passing(err error) bool {
	_, lost := errors.AsType[*url.Error](err)
	code := status(err)
	return (lost || errors.Is(err, io.ErrUnexpectedEOF)) && !errors.Is(err, context.Canceled) || code == http.StatusTooManyRequests || code >= 500 && code != http.StatusNotImplemented
}

// unseen is OCI's one answer for what does not exist and for what the caller may not see. Only a listing tells them apart.
func unseen(err error) bool { return status(err) == http.StatusNotFound }

// busy is a refusal that may pass: something is in use or changing, or has changed since it was read.
func busy(err error) bool {
	// An image of another version is refused as a conflict too, and for good.
	return status(err) == http.StatusConflict && !strings.Contains(err.Error(), "version does not match") || status(err) == http.StatusPreconditionFailed
}

// explain puts one of the SDK's errors, which run to a dozen lines, in one.
func explain(err error) error {
	answer, is := common.IsServiceErrorRichInfo(err)
	if !is {
		return err
	}
	brief := &refusal{answer.GetHTTPStatusCode(), fmt.Sprintf("%s: %s: %s (request %s)", answer.GetOperationName(), answer.GetCode(), answer.GetMessage(), answer.GetOpcRequestID())}
	switch brief.status {
	case http.StatusUnauthorized:
		return fmt.Errorf("%w: the session has expired, the key is unknown, or this machine's clock is 5 minutes off; mend that and run the same command again: %w", nodegroup.ErrDenied, brief)
	case http.StatusForbidden:
		return fmt.Errorf("%w: %w", nodegroup.ErrDenied, brief)
	}
	return brief
}

type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func (r *refusal) GetHTTPStatusCode() int { return r.status }

// done drops an answer that says nothing.
func done[T any](_ T, err error) error { return explain(err) }
