package oci

import (
	"context"
	"net/http"
	"strings"
	"time"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// OperationTimeout limits slow operations. A cluster network can take two hours to fill, but a roll's own deadlines cover that.
const OperationTimeout = 45 * time.Minute

// Poll repeats check until nothing is pending. It also retries while a resource is busy.
func Poll(ctx context.Context, timeout time.Duration, check func() (pending string, err error)) error {
	return cloudkit.Retry.WithTimeout(timeout).If(isBusy).Poll(ctx, check)
}

// RetryBusy repeats a call while its resource is busy.
func RetryBusy(ctx context.Context, call func() error) error {
	return cloudkit.Retry.WithTimeout(OperationTimeout).If(isBusy).Do(ctx, call)
}

// Synchronous returns a call to OKE that also waits for its work request, and fails if that does.
func Synchronous[Request, Response any](c *Clients, call Operation[Request, Response]) Operation[Request, Response] {
	return func(ctx context.Context, request Request) (Response, error) {
		response, err := call(ctx, request)
		id := WorkRequestID(response)
		if err != nil || id == "" {
			return response, err
		}
		return response, Poll(ctx, 2*OperationTimeout, func() (string, error) {
			work, err := ByID(ctx, c.Engine.GetWorkRequest, id)
			switch {
			case err != nil, work.Status == engine.WorkRequestStatusSucceeded:
				return "", err
			case work.Status == engine.WorkRequestStatusFailed, work.Status == engine.WorkRequestStatusCanceled:
				// A client error makes CreateOnce drop the retry token. Whatever was created is listed by now.
				return "", &apiError{http.StatusBadRequest, c.DescribeFailure(ctx, id, work.CompartmentId)}
			}
			return "work request " + id + " is " + string(work.Status), nil
		})
	}
}

// DescribeFailure returns the errors of one of OKE's work requests.
func (c *Clients) DescribeFailure(ctx context.Context, id string, compartment *string) string {
	out, err := c.Engine.ListWorkRequestErrors(ctx, engine.ListWorkRequestErrorsRequest{WorkRequestId: &id, CompartmentId: compartment})
	if err != nil {
		return "work request " + id + " failed: its errors cannot be read: " + Explain(err).Error()
	}
	causes := Map(out.Items, func(e engine.WorkRequestError) string {
		return cloudkit.Deref(e.Code) + ": " + cloudkit.Deref(e.Message)
	})
	return "work request " + id + " failed: " + strings.Join(causes, "; ")
}
