package oci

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

// apiError is a short form of an error response.
type apiError struct {
	status  int
	message string
}

func (e *apiError) Error() string { return e.message }

func (e *apiError) GetHTTPStatusCode() int { return e.status }

// statusOf returns the HTTP status of OCI's response, or 0 if there was none.
func statusOf(err error) int {
	var response interface{ GetHTTPStatusCode() int }
	if errors.As(err, &response) {
		return response.GetHTTPStatusCode()
	}
	return 0
}

// isTransient errors are safe to retry, since each write has a retry token or an etag, or is idempotent.
func isTransient(err error) bool {
	status := statusOf(err)
	if status != 0 {
		return status == http.StatusTooManyRequests || status >= 500 && status != http.StatusNotImplemented
	}
	_, inTransport := errors.AsType[*url.Error](err)
	return (inTransport || errors.Is(err, io.ErrUnexpectedEOF)) && !errors.Is(err, context.Canceled)
}

// IsClientError reports a 4xx response.
func IsClientError(err error) bool { return statusOf(err)/100 == 4 }

// IsNotFound reports a 404, which OCI also returns for a missing permission. Only a listing tells the two apart.
func IsNotFound(err error) bool { return statusOf(err) == http.StatusNotFound }

// isBusy reports that a resource is in use or changing, or has changed since it was read.
func isBusy(err error) bool {
	status := statusOf(err)
	// An image for another Kubernetes version is a conflict too, but a permanent one.
	return status == http.StatusPreconditionFailed || status == http.StatusConflict && !strings.Contains(err.Error(), "version does not match")
}

// Explain shortens one of the SDK's errors from a dozen lines to one. It returns other errors unchanged.
func Explain(err error) error {
	response, ok := common.IsServiceErrorRichInfo(err)
	if !ok {
		return err
	}
	message := fmt.Sprintf("%s: %s: %s (request %s)",
		response.GetOperationName(), response.GetCode(), response.GetMessage(), response.GetOpcRequestID())
	short := &apiError{response.GetHTTPStatusCode(), message}
	switch short.status {
	case http.StatusUnauthorized:
		return fmt.Errorf("%w: the session has expired, the key is unknown, or this machine's clock is 5 minutes off; fix that and run the same command again: %w", nodegroup.ErrDenied, short)
	case http.StatusForbidden:
		return fmt.Errorf("%w: %w", nodegroup.ErrDenied, short)
	}
	return short
}

// Err discards a call's response, and applies Explain to its error.
func Err[Response any](_ Response, err error) error { return Explain(err) }
