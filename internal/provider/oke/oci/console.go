package oci

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// maxConsoleSize is the most that OCI captures.
const maxConsoleSize = 1 << 20

// Console captures an instance's console, reads the capture and deletes it.
func (c *Clients) Console(ctx context.Context, id string) (text string, err error) {
	details := core.CaptureConsoleHistoryDetails{InstanceId: &id}
	capture, err := c.Compute.CaptureConsoleHistory(ctx, core.CaptureConsoleHistoryRequest{CaptureConsoleHistoryDetails: details})
	if err != nil {
		return "", Explain(err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_, _ = ByID(ctx, c.Compute.DeleteConsoleHistory, cloudkit.Deref(capture.Id)) // a leftover capture does no harm
	}()
	err = Poll(ctx, 30*time.Second, func() (string, error) {
		current, err := ByID(ctx, c.Compute.GetConsoleHistory, cloudkit.Deref(capture.Id))
		switch {
		case err != nil, current.LifecycleState == core.ConsoleHistoryLifecycleStateSucceeded:
			return "", err
		case current.LifecycleState == core.ConsoleHistoryLifecycleStateFailed:
			return "", errors.New("OCI could not capture the console")
		}
		return fmt.Sprint("the console capture is still ", current.LifecycleState), nil
	})
	if err != nil {
		return "", err
	}
	for {
		request := core.GetConsoleHistoryContentRequest{InstanceConsoleHistoryId: capture.Id, Offset: new(len(text)), Length: new(maxConsoleSize)}
		part, err := c.Compute.GetConsoleHistoryContent(ctx, request)
		if err != nil {
			return text, Explain(err)
		}
		text += cloudkit.Deref(part.Value)
		if cloudkit.Deref(part.OpcBytesRemaining) <= 0 || cloudkit.Deref(part.Value) == "" {
			return text, nil
		}
	}
}
