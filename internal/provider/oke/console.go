package oke

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
)

// consoleSize is the most that OCI captures.
const consoleSize = 1 << 20

// Console has OCI capture the console, reads that, and deletes it again.
func (f *fleet) Console(ctx context.Context, id string) (text string, err error) {
	compute := f.site.compute
	capture, err := compute.CaptureConsoleHistory(ctx, core.CaptureConsoleHistoryRequest{CaptureConsoleHistoryDetails: core.CaptureConsoleHistoryDetails{InstanceId: &id}})
	if err != nil {
		return "", explain(err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		// One that stays does no harm.
		_, _ = compute.DeleteConsoleHistory(ctx, core.DeleteConsoleHistoryRequest{InstanceConsoleHistoryId: capture.Id})
	}()
	err = await(ctx, 30*time.Second, func() (string, error) {
		now, err := compute.GetConsoleHistory(ctx, core.GetConsoleHistoryRequest{InstanceConsoleHistoryId: capture.Id})
		switch {
		case err != nil || now.LifecycleState == core.ConsoleHistoryLifecycleStateSucceeded:
			return "", explain(err)
		case now.LifecycleState == core.ConsoleHistoryLifecycleStateFailed:
			return "", errors.New("OCI could not capture it")
		}
		return fmt.Sprint("its capture is still ", now.LifecycleState), nil
	})
	for more := true; more && err == nil; {
		var part core.GetConsoleHistoryContentResponse
		part, err = compute.GetConsoleHistoryContent(ctx, core.GetConsoleHistoryContentRequest{InstanceConsoleHistoryId: capture.Id, Offset: new(len(text)), Length: new(consoleSize)})
		text += value(part.Value)
		more, err = value(part.OpcBytesRemaining) > 0 && value(part.Value) != "", explain(err)
	}
	return text, err
}
