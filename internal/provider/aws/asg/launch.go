package asg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/retry"
)

// refusal is why AWS has launched no machine, in its own words.
type refusal string

func (r refusal) Error() string { return string(r) }

func (r refusal) mentions(texts ...string) bool {
	lower := strings.ToLower(string(r))
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(lower, text) })
}

// isAboutNewRole is true of what AWS says until a role or an instance profile has propagated. An account's
// first group creates Auto Scaling's own role, and gets "Authentication Failure" for about a minute.
func (r refusal) isAboutNewRole() bool {
	return r.mentions("assume role", "instance profile", "iaminstanceprofile", "authentication failure", "authfailure")
}

func (r refusal) isTransient() bool {
	return r.isAboutNewRole() ||
		r.mentions("requestlimitexceeded", "throttl", "internalerror", "internalfailure", "internal error", "serviceunavailable")
}

// isAboutCaller is true if the group, which launches with its own role, may succeed.
func (r refusal) isAboutCaller() bool {
	return r.mentions("unauthorizedoperation", "accessdenied", "not authorized")
}

func (r refusal) isAboutZone() bool {
	return !awsapi.HasRemedy(string(r)) &&
		r.mentions("capacity", "unsupported", "invalidfleetconfiguration", "insufficientfreeaddresses")
}

// launchPolicy takes about as long as a role does to propagate. It counts attempts and not time, so that a
// repeated call reaches every token that an interrupted one has used.
var launchPolicy = retry.Policy{Delay: 2 * time.Second, Growth: 1, MaxDelay: 30 * time.Second, MaxAttempts: 8}

// launchInZone launches one machine, or returns a refusal or the call's error. AWS keeps its answer to a token
// for hours, so each attempt has its own.
func (f *Fleet) launchInZone(ctx context.Context, pool, zone, token string) error {
	defer f.Changed()
	transient := func(err error) bool {
		refused, ok := errors.AsType[refusal](err)
		return ok && refused.isTransient()
	}
	return launchPolicy.If(transient).Do(ctx, func() error {
		in := &autoscaling.LaunchInstancesInput{
			AutoScalingGroupName: new(f.selector.GroupName(pool)), RequestedCapacity: new(int32(1)),
			AvailabilityZones: []string{zone}, ClientToken: new(cloudkit.Hash(token, 64)),
		}
		token += "+"
		return f.awaitLaunch(ctx, in)
	})
}

// awaitLaunch repeats a request until it has a result. If EC2 is slow, AWS answers with only the token, and goes on.
func (f *Fleet) awaitLaunch(ctx context.Context, in *autoscaling.LaunchInstancesInput) error {
	return awsapi.Wait(ctx, awsapi.PropagationTimeout, func() (string, error) {
		out, err := f.AutoScaling.LaunchInstances(ctx, in)
		_, inProgress := errors.AsType[*scalingtypes.IdempotentCallInProgressFault](err)
		switch {
		case err != nil && !inProgress:
			return "", err
		case inProgress, len(out.Instances)+len(out.Errors) == 0:
			return "AWS has not said whether it launched a machine", nil
		case len(out.Instances) > 0:
			return "", nil
		}
		causes := cloudkit.Map(out.Errors, func(e scalingtypes.LaunchInstancesError) string {
			return cloudkit.Deref(e.ErrorCode) + ": " + cloudkit.Deref(e.ErrorMessage)
		})
		return "", refusal(strings.Join(slices.Compact(causes), "; "))
	})
}

// cannotLaunchInstances is true if the partition lacks that call, or a policy forbids it.
func cannotLaunchInstances(err error) bool {
	return awsapi.HasCode(err, "InvalidAction", "UnsupportedOperation", "AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
}

const (
	// attemptInterval is the least time between two attempts of a group to launch. One attempt may leave a failed
	// activity for each machine and each zone.
	attemptInterval = 30 * time.Second
	// activityWindow is how long a failed launch counts for.
	activityWindow = 30 * time.Minute
)

// LaunchFailure returns why a group is short of machines, once two attempts in a row have failed. Launches
// before since do not count.
func (f *Fleet) LaunchFailure(ctx context.Context, g awsapi.Group, since time.Time) (string, error) {
	if len(g.Members()) >= g.Desired() {
		return "", nil
	}
	if g.Suspends("Launch") {
		return "the Launch process of " + g.Name() + " is suspended", nil
	}
	starts := []time.Time{since, cloudkit.Deref(g.CreatedTime), f.grownAt.get(g.Pool()), time.Now().Add(-activityWindow)}
	since = slices.MaxFunc(starts, time.Time.Compare).Truncate(time.Second)
	var newest *scalingtypes.Activity
	in := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: g.AutoScalingGroupName, MaxRecords: new(int32(100))}
	for pages := autoscaling.NewDescribeScalingActivitiesPaginator(f.AutoScaling, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", awsapi.IgnoreNotFound(err)
		}
		for _, a := range page.Activities {
			started := cloudkit.Deref(a.StartTime)
			switch {
			case started.Before(since) && a.EndTime != nil:
				// Those in progress come first, and then the rest from the newest.
				return "", nil
			case started.Before(since), !strings.HasPrefix(cloudkit.Deref(a.Description), "Launching"):
			case !countsAsFailed(a, since):
				return "", nil
			case refusal(cloudkit.Deref(a.StatusMessage)).isAboutRoom() && isTerminatingAny(g):
				// Only the attempts after that machine has gone will count.
				f.grownAt.set(g.Pool(), time.Now())
				return "", nil
			case newest == nil:
				newest = &a
			case newest.StartTime.Sub(started) >= attemptInterval:
				return awsapi.WithRemedy(cloudkit.Deref(newest.StatusMessage)), nil
			}
		}
	}
	return "", nil
}

// countsAsFailed leaves out the failures from which a group recovers once a new role has propagated.
func countsAsFailed(a scalingtypes.Activity, since time.Time) bool {
	early := cloudkit.Deref(a.StartTime).Before(since.Add(awsapi.PropagationTimeout))
	if early && refusal(cloudkit.Deref(a.StatusMessage)).isAboutNewRole() {
		return false
	}
	return a.StatusCode == scalingtypes.ScalingActivityStatusCodeFailed || a.StatusCode == scalingtypes.ScalingActivityStatusCodeCancelled
}

// awaitGroup reads a group that has just been created.
func (f *Fleet) awaitGroup(ctx context.Context, pool string) (g awsapi.Group, err error) {
	err = awsapi.RetryIf(ctx, func(err error) bool { return errors.Is(err, nodegroup.ErrNotFound) }, func() (err error) {
		g, err = f.Group(ctx, pool)
		return err
	})
	if err != nil {
		return g, fmt.Errorf("reading the new group: %w", err)
	}
	return g, nil
}
