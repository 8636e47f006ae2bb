// Package asg runs pools as Auto Scaling groups. Fleet lists and resizes groups for the roll engine, including ones
// that drover did not create. Pools creates, configures and exports a cluster's groups and launch templates.
package asg

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Selector says which groups and instances a Fleet covers.
type Selector interface {
	Groups(ctx context.Context) ([]awsapi.Group, error)
	InstanceFilter() ec2types.Filter
	GroupName(pool string) string
	PoolName(group string) (pool string, selected bool)
}

// ClusterSelector selects the groups that drover creates for a cluster.
type ClusterSelector struct{ Scope awsapi.Scope }

// Groups implements Selector.
func (s ClusterSelector) Groups(ctx context.Context) ([]awsapi.Group, error) {
	return s.Scope.OwnGroups(ctx)
}

// InstanceFilter implements Selector.
func (s ClusterSelector) InstanceFilter() ec2types.Filter { return s.Scope.Owned() }

// GroupName implements Selector.
func (s ClusterSelector) GroupName(pool string) string { return s.Scope.LongName(pool) }

// PoolName implements Selector.
func (s ClusterSelector) PoolName(group string) (string, bool) {
	return strings.CutPrefix(group, s.Scope.LongName(""))
}

// Fleet does everything with groups and machines that needs no cluster file.
type Fleet struct {
	awsapi.Scope
	selector Selector
	locks    cloudkit.GroupLocks
	launches cloudkit.LaunchQueue

	// These make up for AWS showing a change late, or save calls. The first two are by instance id, and the last two by pool.
	marks     cache[writtenMarks]
	boots     cache[consoleReading]
	templates cache[Template]
	launching cache[int]
	grownAt   cache[time.Time]
	services  atomic.Pointer[serviceTargetGroups]
	// listedAt is when the last listing began. It is nil if something has been changed since.
	listedAt atomic.Pointer[time.Time]
}

// NewFleet makes no API calls.
func NewFleet(scope awsapi.Scope, selector Selector) *Fleet {
	return &Fleet{Scope: scope, selector: selector}
}

// Driver returns a driver that has the fleet's optional operations.
func (f *Fleet) Driver(groups nodegroup.Groups) nodegroup.Driver {
	return nodegroup.Driver{
		Groups: groups, SetMarks: f.setMarks, Watch: f.watch, SetBalanced: f.setBalancedInRoll, Release: f.release, Console: f.Console,
		DeregistrationDelay: func(string) time.Duration { return awsconfig.DefaultDeregistrationDelay },
	}
}

// cache is a map that is safe for concurrent use. The zero value is empty.
type cache[V any] struct {
	mu     sync.Mutex
	values map[string]V
}

func (c *cache[V]) get(key string) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values[key]
}

func (c *cache[V]) set(key string, v V) { c.update(key, func(V) V { return v }) }

func (c *cache[V]) update(key string, change func(V) V) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil {
		c.values = map[string]V{}
	}
	c.values[key] = change(c.values[key])
	return c.values[key]
}

// Group reads a pool's group, or returns nodegroup.ErrNotFound.
func (f *Fleet) Group(ctx context.Context, pool string) (awsapi.Group, error) {
	name := f.selector.GroupName(pool)
	found, err := f.GroupsNamed(ctx, name)
	if len(found) == 0 || !f.Owns(found[0].Tags) || found[0].Deleting() {
		return awsapi.Group{}, cmp.Or(err, fmt.Errorf("group %s: %w", name, nodegroup.ErrNotFound))
	}
	return found[0], nil
}

// withGroup reads a group just before a change to it. Auto Scaling has no conditional write, so a change
// that someone else makes in between is lost.
func (f *Fleet) withGroup(ctx context.Context, pool string, change func(awsapi.Group) error) error {
	defer f.Changed()
	unlock, err := f.locks.Lock(ctx, pool)
	if err != nil {
		return err
	}
	defer unlock()
	g, err := f.Group(ctx, pool)
	if err != nil {
		return err
	}
	return change(g)
}

// Membership returns an instance's pool and its lifecycle state, or nodegroup.ErrNotFound.
func (f *Fleet) Membership(ctx context.Context, id string) (pool, lifecycle string, err error) {
	out, err := f.AutoScaling.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{id}})
	if awsapi.IgnoreCodes(err, "ValidationError") != nil {
		return "", "", err
	}
	for _, member := range cloudkit.Deref(out).AutoScalingInstances {
		if pool, selected := f.selector.PoolName(cloudkit.Deref(member.AutoScalingGroupName)); selected {
			return pool, cloudkit.Deref(member.LifecycleState), nil
		}
	}
	return "", "", fmt.Errorf("instance %s: %w", id, nodegroup.ErrNotFound)
}

// IsTerminating reports whether a lifecycle state is one of those of termination.
func IsTerminating(lifecycle string) bool { return strings.HasPrefix(lifecycle, "Terminat") }

// Instances get their tags from the launch template, so none of a group's is propagated.
func toGroupTags(group string, tags cloudkit.Tags) []scalingtypes.Tag {
	return awsapi.ToList(tags, func(key, value *string) scalingtypes.Tag {
		return scalingtypes.Tag{Key: key, Value: value, ResourceId: &group, ResourceType: new("auto-scaling-group"), PropagateAtLaunch: new(false)}
	})
}

// TagGroup sets those of the tags that differ, in AWS and in g.
func (f *Fleet) TagGroup(ctx context.Context, g awsapi.Group, tags cloudkit.Tags) error {
	changed, _ := tags.Diff(g.Tags, awsapi.KeepAll)
	if len(changed) == 0 {
		return nil
	}
	_, err := f.AutoScaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: toGroupTags(g.Name(), changed)})
	if err == nil {
		maps.Copy(g.Tags, changed)
	}
	return err
}

func (f *Fleet) untagGroup(ctx context.Context, g awsapi.Group, keys []string) error {
	tags := cloudkit.Tags{}
	for _, key := range keys {
		tags[key] = g.Tags[key]
	}
	return cloudkit.Err(f.AutoScaling.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: toGroupTags(g.Name(), tags)}))
}

// writtenMarks are marks that AWS may not show yet.
type writtenMarks struct {
	nodegroup.Marks
	at time.Time
}

func (f *Fleet) setMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	defer f.Changed()
	text, err := json.Marshal(marks)
	if err != nil {
		return err
	}
	if marks == (nodegroup.Marks{}) {
		err = f.UpdateEC2Tags(ctx, []string{id}, nil, []string{awsapi.MarksTag})
	} else {
		err = f.UpdateEC2Tags(ctx, []string{id}, cloudkit.Tags{awsapi.MarksTag: string(text)}, nil)
	}
	if awsapi.IsNotFound(err) || awsapi.HasCode(err, "InvalidID", "InvalidInstanceID.Malformed") {
		return fmt.Errorf("instance %s: %w", id, nodegroup.ErrNotFound)
	}
	if err == nil {
		f.marks.set(id, writtenMarks{marks, time.Now()})
	}
	return err
}
