package asg

import (
	"context"
	"errors"
	"time"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/retry"
)

// roomTimeout covers the default timeout of a lifecycle hook. A drained machine's agent completes that in seconds.
const roomTimeout = 6 * time.Minute

// terminationDelay is how long a group may take to show a termination that was asked for together with the launch.
const terminationDelay = 10 * time.Second

// isAboutRoom is true of a shortage that the end of another machine can relieve.
func (r refusal) isAboutRoom() bool {
	return r.mentions("vcpulimitexceeded", "vcpu limit", "maxspotinstancecountexceeded", "max spot instance count", "free addresses")
}

func isTerminatingAny(g awsapi.Group) bool { return len(g.Instances) > len(g.Members()) }

// launchWhenThereIsRoom is launchInZone for an account with just enough quota. A roll asks for its next machine as
// soon as the last one is terminating, which keeps its vCPUs and its address for a while.
func (f *Fleet) launchWhenThereIsRoom(ctx context.Context, pool, zone, token string) error {
	err := f.launchInZone(ctx, pool, zone, token)
	if refused, _ := errors.AsType[refusal](err); !refused.isAboutRoom() {
		return err
	}
	if !retry.Sleep(ctx, terminationDelay) {
		return ctx.Err()
	}
	waitErr := awsapi.Wait(ctx, roomTimeout, func() (string, error) {
		g, err := f.Group(ctx, pool)
		if isTerminatingAny(g) {
			return "a machine is still terminating", err
		}
		return "", err
	})
	if waitErr != nil && ctx.Err() != nil {
		return waitErr
	}
	return f.launchInZone(ctx, pool, zone, token+" with room")
}
