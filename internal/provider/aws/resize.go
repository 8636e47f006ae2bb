package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// boundsTag has the bounds that a group should have. Its real ones stretch to its size, as in a surge.
	boundsTag = tagPrefix + "bounds"
	// growingTag has the size that a group is being given, and the tokens that ask for it.
	// grownTag has the last tokens that are done.
	growingTag = tagPrefix + "growing"
	grownTag   = tagPrefix + "grown"
	// A tag's value holds this many digests of tokens.
	tokensPerTag = 30
)

// poolState keeps this process's changes to one group from overwriting each other.
type poolState struct {
	gate cloudkit.Mutex
	// The fleet's memory guards the rest.
	launching int
	waiting   []string
	grown     time.Time
}

func (f *fleet) poolLocked(name string) *poolState {
	if f.pools[name] == nil {
		f.pools[name] = &poolState{}
	}
	return f.pools[name]
}

func (f *fleet) remember(pool string, edit func(*poolState)) {
	f.memory.Lock()
	defer f.memory.Unlock()
	edit(f.poolLocked(pool))
}

// withGroup reads a group just before a change to it. Auto Scaling has no conditional write, so
// what someone else changes in the moment between is lost.
func (f *fleet) withGroup(ctx context.Context, pool string, change func(group) error) error {
	defer f.changed()
	var turn *cloudkit.Mutex
	f.remember(pool, func(p *poolState) { turn = &p.gate })
	leave, err := turn.Lock(ctx)
	if err != nil {
		return err
	}
	defer leave()
	g, err := f.group(ctx, pool)
	if err != nil {
		return err
	}
	return change(g)
}

// bounds are those of the tag, unless the real ones are wider than the group's size needs.
func (g group) bounds() (fewest, most int) {
	lowest, highest := int(value(g.MinSize)), int(value(g.MaxSize))
	if _, err := fmt.Sscanf(g.tags[boundsTag], "%d-%d", &fewest, &most); err == nil && lowest == min(fewest, g.desired()) && highest == max(most, g.desired(), either(g.managed(), 1, 0)) {
		return fewest, most
	}
	return lowest, highest
}

func (t tags) forGroup(name string) []scalingtypes.Tag {
	return tagsAs(t, func(key, value *string) scalingtypes.Tag {
		// Instances take theirs from the launch template.
		return scalingtypes.Tag{Key: key, Value: value, ResourceId: &name, ResourceType: new("auto-scaling-group"), PropagateAtLaunch: new(false)}
	})
}

func (f *fleet) tagGroup(ctx context.Context, g group, t tags) error {
	if t, _ = t.against(g.tags, func(string) bool { return false }); len(t) == 0 {
		return nil
	}
	_, err := f.scaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: t.forGroup(g.name())})
	if err == nil {
		maps.Copy(g.tags, t)
	}
	return err
}

// makeRoom stretches a group's bounds to take in a size, and with set gives it that size. A tag
// keeps the bounds that it should have.
func (f *fleet) makeRoom(ctx context.Context, g group, size int, set bool) error {
	in := &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName}
	if size < int(value(g.MinSize)) && !g.foreign() {
		in.MinSize = new(int32(size))
	}
	if size > int(value(g.MaxSize)) {
		in.MaxSize = new(int32(size))
		if err := f.noteRaise(ctx, g, size); err != nil {
			return err
		}
	}
	if set {
		in.DesiredCapacity = new(int32(size))
	} else if in.MinSize == nil && in.MaxSize == nil {
		return nil
	}
	return errorOf(f.scaling.UpdateAutoScalingGroup(ctx, in))
}

// launchesDirectly is false of a group for which LaunchInstances is refused.
func (g group) launchesDirectly() bool {
	if g.LaunchConfigurationName != nil {
		return false
	}
	if g.MixedInstancesPolicy == nil || g.MixedInstancesPolicy.InstancesDistribution == nil {
		return true
	}
	mix := g.MixedInstancesPolicy.InstancesDistribution
	share := value(mix.OnDemandPercentageAboveBaseCapacity)
	return share == 100 || share == 0 && value(mix.OnDemandBaseCapacity) == 0
}

func (f *fleet) Add(ctx context.Context, pool, zone, token string) error {
	var direct, anywhere bool
	if zone != "" {
		err := f.withGroup(ctx, pool, func(g group) error {
			if direct = g.launchesDirectly() && slices.Contains(g.AvailabilityZones, zone); !direct {
				return nil
			}
			anywhere = (g.role() == nodegroup.Worker || g.foreign()) && len(g.AvailabilityZones) > 1
			launching := 0
			f.remember(pool, func(p *poolState) { p.launching++; launching = p.launching })
			return f.makeRoom(ctx, g, g.desired()+launching, false)
		})
		if direct {
			defer f.remember(pool, func(p *poolState) { p.launching-- })
		}
		if err != nil {
			return err
		}
	}
	if !direct {
		return f.grow(ctx, pool, digest(token, 7))
	}
	defer f.changed()
	out, err := f.scaling.LaunchInstances(ctx, &autoscaling.LaunchInstancesInput{
		AutoScalingGroupName: new(f.groupOf(pool)), RequestedCapacity: new(int32(1)), AvailabilityZones: []string{zone}, ClientToken: new(digest(token, 64)),
	})
	if err != nil || len(out.Instances) > 0 {
		return err
	}
	causes := each(out.Errors, func(e scalingtypes.LaunchInstancesError) string {
		return value(e.ErrorCode) + ": " + value(e.ErrorMessage)
	})
	cause := strings.Join(slices.Compact(causes), "; ")
	if anywhere && strings.Contains(strings.ToLower(cause), "capacity") {
		// Another zone may have room. The roll keeps the old machine if its volumes need this one.
		return f.grow(ctx, pool, digest(token, 7))
	}
	return fmt.Errorf("%w in %s: %s", nodegroup.ErrNoCapacity, zone, cause)
}

// grow raises the desired capacity, once for all the tokens that are waiting. The tags let a later
// run tell whether that happened.
func (f *fleet) grow(ctx context.Context, pool, token string) error {
	f.remember(pool, func(p *poolState) { p.waiting = append(p.waiting, token) })
	defer f.remember(pool, func(p *poolState) {
		p.waiting = slices.DeleteFunc(p.waiting, func(other string) bool { return other == token })
	})
	return f.withGroup(ctx, pool, func(g group) error {
		done := strings.Fields(g.tags[grownTag])
		if size, tokens, cutOff := strings.Cut(g.tags[growingTag], " "); cutOff {
			if wanted, err := strconv.Atoi(size); err == nil && g.desired() >= wanted {
				done = append(done, strings.Fields(tokens)...)
			}
		}
		finish := func(done []string) error {
			return f.tagGroup(ctx, g, tags{growingTag: "", grownTag: strings.Join(done[max(0, len(done)-tokensPerTag):], " ")})
		}
		if slices.Contains(done, token) {
			return finish(done)
		}
		batch := []string{token}
		f.remember(pool, func(p *poolState) {
			p.grown = time.Now()
			batch = append(batch, keep(p.waiting, func(other string) bool { return other != token && !slices.Contains(done, other) })...)
		})
		batch = batch[:min(len(batch), tokensPerTag)]
		size := g.desired() + len(batch)
		err := f.tagGroup(ctx, g, tags{growingTag: fmt.Sprint(size, " ", strings.Join(batch, " ")), grownTag: strings.Join(done[max(0, len(done)-tokensPerTag):], " ")})
		if err == nil {
			err = f.makeRoom(ctx, g, size, true)
		}
		if err != nil {
			return err
		}
		return finish(append(done, batch...))
	})
}

func (f *fleet) CancelAdd(ctx context.Context, pool string) error {
	return f.withGroup(ctx, pool, func(g group) error {
		if g.desired() <= len(g.members()) {
			return nil
		}
		return f.makeRoom(ctx, g, g.desired()-1, true)
	})
}

// dismiss has an instance's group end it, which takes as long as the group's hooks do.
func (f *fleet) dismiss(ctx context.Context, id string, shrink bool) error {
	pool, _, err := f.membership(ctx, id)
	if err != nil {
		return err
	}
	return f.withGroup(ctx, pool, func(g group) error {
		if !slices.ContainsFunc(g.members(), func(i scalingtypes.Instance) bool { return value(i.InstanceId) == id }) {
			return nil
		}
		if shrink {
			if err := f.makeRoom(ctx, g, max(0, g.desired()-1), false); err != nil {
				return err
			}
		}
		in := &autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &id, ShouldDecrementDesiredCapacity: &shrink}
		return errorOf(f.scaling.TerminateInstanceInAutoScalingGroup(ctx, in, func(o *autoscaling.Options) { o.Retryer = retryer(false) }))
	})
}

func (f *fleet) Remove(ctx context.Context, id string, shrink bool) error {
	if err := f.dismiss(ctx, id, shrink); err != nil {
		return err
	}
	// A machine that was drained has an agent to answer the hook. Any other would wait out its timeout.
	i, err := f.instance(ctx, id)
	if errors.Is(err, nodegroup.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	f.memory.Lock()
	m, booted := i.machine(), f.boots[id].Done || time.Since(value(i.LaunchTime)) >= bootWindow
	drained := !m.Marks.RemovalStarted.IsZero() || !f.marks[id].RemovalStarted.IsZero()
	f.memory.Unlock()
	if m.State == nodegroup.Terminating || m.State == nodegroup.Running && booted && drained {
		return nil
	}
	return unlessAbsent(errorOf(f.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}})))
}

func (f *fleet) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	defer f.changed()
	text, err := json.Marshal(marks)
	if err != nil {
		return err
	}
	if marks == (nodegroup.Marks{}) {
		_, err = f.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: new(marksTag)}}})
	} else {
		_, err = f.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: tags{marksTag: string(text)}.forEC2()})
	}
	if absent(err) || hasCode(err, "InvalidID", "InvalidInstanceID.Malformed") {
		return fmt.Errorf("instance %s: %w", id, nodegroup.ErrNotFound)
	} else if err != nil {
		return err
	}
	f.memory.Lock()
	defer f.memory.Unlock()
	f.marks[id] = written{marks, time.Now()}
	return nil
}
