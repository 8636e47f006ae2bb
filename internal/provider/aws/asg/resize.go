package asg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// BoundsTag has the bounds that a group should have. Its real ones are widened to include its size, as during a surge.
const BoundsTag = awsapi.TagPrefix + "bounds"

// Bounds returns those of BoundsTag, unless the real ones are wider than the group's size and lowestMax require.
func Bounds(g awsapi.Group, lowestMax int) (minSize, maxSize int) {
	realMin, realMax := int(cloudkit.Deref(g.MinSize)), int(cloudkit.Deref(g.MaxSize))
	_, err := fmt.Sscanf(g.Tags[BoundsTag], "%d-%d", &minSize, &maxSize)
	if err == nil && realMin == min(minSize, g.Desired()) && realMax == max(maxSize, g.Desired(), lowestMax) {
		return minSize, maxSize
	}
	return realMin, realMax
}

// widenBounds makes a group's bounds include a size, and with setDesired also gives it that size.
func (f *Fleet) widenBounds(ctx context.Context, g awsapi.Group, size int, setDesired bool) error {
	in := &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName}
	if size < int(cloudkit.Deref(g.MinSize)) && !g.Unmanaged() {
		in.MinSize = new(int32(size))
	}
	if size > int(cloudkit.Deref(g.MaxSize)) {
		in.MaxSize = new(int32(size))
		if err := f.recordRaisedMax(ctx, g, size); err != nil {
			return err
		}
	}
	if setDesired {
		in.DesiredCapacity = new(int32(size))
	} else if in.MinSize == nil && in.MaxSize == nil {
		return nil
	}
	return cloudkit.Err(f.AutoScaling.UpdateAutoScalingGroup(ctx, in))
}

// supportsLaunchInstances is false for a group for which AWS refuses that call.
func supportsLaunchInstances(g awsapi.Group) bool {
	if g.LaunchConfigurationName != nil {
		return false
	}
	mix := cloudkit.Deref(g.MixedInstancesPolicy).InstancesDistribution
	if mix == nil {
		return true
	}
	onDemand := cloudkit.Deref(mix.OnDemandPercentageAboveBaseCapacity)
	return onDemand == 100 || onDemand == 0 && cloudkit.Deref(mix.OnDemandBaseCapacity) == 0
}

// Add implements nodegroup.Groups. It launches in the zone if the group can, and otherwise raises the desired capacity.
func (f *Fleet) Add(ctx context.Context, pool, zone, token string) error {
	if zone == "" {
		return f.grow(ctx, pool, token)
	}
	var inZone, mayUseOtherZone bool
	err := f.withGroup(ctx, pool, func(g awsapi.Group) error {
		if err := f.holdRebalancing(ctx, g); err != nil {
			return err
		}
		inZone = supportsLaunchInstances(g) && slices.Contains(g.AvailabilityZones, zone)
		if !inZone {
			return nil
		}
		mayUseOtherZone = (g.Role() == nodegroup.Worker || g.Unmanaged()) && len(g.AvailabilityZones) > 1
		return f.widenBounds(ctx, g, g.Desired()+f.launching.update(pool, func(n int) int { return n + 1 }), false)
	})
	if inZone {
		defer f.launching.update(pool, func(n int) int { return n - 1 })
	}
	if err != nil {
		return err
	}
	if !inZone {
		return f.grow(ctx, pool, token)
	}
	err = f.launchWhenThereIsRoom(ctx, pool, zone, token)
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case cannotLaunchInstances(err), refused.isAboutCaller():
		return f.grow(ctx, pool, token)
	case mayUseOtherZone && refused.isAboutZone():
		// Another zone may have the machine. The roll keeps the old one if its volumes need this zone.
		return f.grow(ctx, pool, token)
	case isRefusal:
		return fmt.Errorf("%w in %s: %s", nodegroup.ErrNoCapacity, zone, awsapi.WithRemedy(string(refused)))
	}
	return err
}

// grow raises the desired capacity once for all queued tokens. The tags let a later run tell whether that happened.
func (f *Fleet) grow(ctx context.Context, pool, token string) error {
	token = cloudkit.LaunchToken(token)
	dequeue := f.launches.Add(pool, token)
	defer dequeue()
	return f.withGroup(ctx, pool, func(g awsapi.Group) error {
		done := strings.Fields(g.Tags[awsapi.DoneLaunchesTag])
		pendingSize, pending, _ := strings.Cut(g.Tags[awsapi.PendingLaunchesTag], " ")
		if size, err := strconv.Atoi(pendingSize); err == nil && g.Desired() >= size {
			// An interrupted run has already resized the group for these.
			done = append(done, strings.Fields(pending)...)
		}
		batch := f.launches.Batch(pool, token, done)
		if len(batch) > 0 {
			f.grownAt.set(pool, time.Now())
			size := g.Desired() + len(batch)
			tags := cloudkit.Tags{
				awsapi.PendingLaunchesTag: fmt.Sprint(size, " ", strings.Join(batch, " ")), awsapi.DoneLaunchesTag: cloudkit.JoinTokens(done),
			}
			if err := f.TagGroup(ctx, g, tags); err != nil {
				return err
			}
			if err := f.widenBounds(ctx, g, size, true); err != nil {
				return err
			}
		}
		return f.TagGroup(ctx, g, cloudkit.Tags{awsapi.PendingLaunchesTag: "", awsapi.DoneLaunchesTag: cloudkit.JoinTokens(append(done, batch...))})
	})
}

// CancelAdd implements nodegroup.Groups.
func (f *Fleet) CancelAdd(ctx context.Context, pool string) error {
	return f.withGroup(ctx, pool, func(g awsapi.Group) error {
		if g.Desired() <= len(g.Members()) {
			return nil
		}
		return f.widenBounds(ctx, g, g.Desired()-1, true)
	})
}

// TerminateInGroup has an instance's group terminate it, which takes as long as the group's lifecycle hooks do.
func (f *Fleet) TerminateInGroup(ctx context.Context, id string, shrink bool) (pool string, err error) {
	pool, _, err = f.Membership(ctx, id)
	if err != nil {
		return "", err
	}
	err = f.withGroup(ctx, pool, func(g awsapi.Group) error {
		if !slices.ContainsFunc(g.Members(), func(i scalingtypes.Instance) bool { return cloudkit.Deref(i.InstanceId) == id }) {
			return nil
		}
		if err := f.holdRebalancing(ctx, g); err != nil {
			return err
		}
		if shrink {
			if err := f.widenBounds(ctx, g, max(0, g.Desired()-1), false); err != nil {
				return err
			}
		}
		in := &autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &id, ShouldDecrementDesiredCapacity: &shrink}
		return cloudkit.Err(f.AutoScaling.TerminateInstanceInAutoScalingGroup(ctx, in, func(o *autoscaling.Options) {
			o.Retryer = awsapi.Retryer(false)
		}))
	})
	return pool, err
}

// Remove implements nodegroup.Groups for machines that run the agent.
func (f *Fleet) Remove(ctx context.Context, id string, shrink bool) error {
	if _, err := f.TerminateInGroup(ctx, id, shrink); err != nil {
		return err
	}
	i, err := f.OwnInstance(ctx, id)
	if errors.Is(err, nodegroup.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	// The agent of a drained machine completes the lifecycle hook. Any other machine would wait for its timeout.
	m := i.Machine()
	booted := m.State == nodegroup.Running && (f.boots.get(id).Done || time.Since(m.Started) >= bootWindow)
	drained := !m.Marks.RemovalStarted.IsZero() || !f.marks.get(id).RemovalStarted.IsZero()
	if m.State == nodegroup.Terminating || booted && drained {
		return nil
	}
	return f.Terminate(ctx, id)
}

// Shrink is for platform.Platform.
func (f *Fleet) Shrink(ctx context.Context, machine nodegroup.Machine, bounds nodegroup.Bounds) error {
	if err := f.Remove(ctx, machine.ID, true); err != nil {
		return err
	}
	return f.withGroup(ctx, machine.Group, func(g awsapi.Group) error {
		bounds = bounds.Including(g.Desired())
		return cloudkit.Err(f.AutoScaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{
			AutoScalingGroupName: g.AutoScalingGroupName, MinSize: new(int32(bounds.Min)), MaxSize: new(int32(bounds.Max)),
		}))
	})
}

// CompleteHook lets the termination of one of a pool's instances go ahead.
func (f *Fleet) CompleteHook(ctx context.Context, pool, id string) error {
	return cloudkit.Err(f.AutoScaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: new(f.LongName(pool)), LifecycleHookName: new(HookName), InstanceId: &id, LifecycleActionResult: new("CONTINUE"),
	}))
}
