package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
)

// fleet is a cluster's groups and machines, as far as they can be handled without its file.
type fleet struct {
	*services
	names
	holding

	// What follows makes up for AWS showing a change late, and saves asking again.
	memory    sync.Mutex
	marks     map[string]written
	boots     map[string]consoleReading
	templates map[string]template
	pools     map[string]*poolState
	// observed is when the last listing began, or zero if something was changed since.
	observed time.Time
}

// written is marks that AWS may not show yet.
type written struct {
	nodegroup.Marks
	at time.Time
}

func newFleet(s *services, n names) *fleet {
	return &fleet{
		services: s, names: n, holding: ownGroups{n}, marks: map[string]written{}, boots: map[string]consoleReading{},
		templates: map[string]template{}, pools: map[string]*poolState{},
	}
}

const (
	// AWS has no watch, and its rate limits are shared with everything else in the account.
	pollEvery  = 2 * time.Second
	leastPause = time.Second
)

func sleepUntil(ctx context.Context, until time.Time) error {
	retry.Sleep(ctx, time.Until(until))
	return ctx.Err()
}

func (f *fleet) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	return sleepUntil(ctx, seen.At.Add(pollEvery))
}

// changed lets the next listing start at once.
func (f *fleet) changed() {
	f.memory.Lock()
	defer f.memory.Unlock()
	f.observed = time.Time{}
}

// listing is the fleet as Auto Scaling and EC2 have it.
type listing struct {
	nodegroup.Inventory
	groups    []group
	instances []instance
}

// list reads the machines, and their standing in their balancers.
func (f *fleet) list(ctx context.Context, meanwhile ...func(*listing) error) (*listing, error) {
	f.memory.Lock()
	due := f.observed.Add(leastPause)
	f.memory.Unlock()
	if err := sleepUntil(ctx, due); err != nil {
		return nil, err
	}
	l := &listing{Inventory: nodegroup.Inventory{At: time.Now()}}
	f.memory.Lock()
	f.observed = l.At
	f.memory.Unlock()

	err := together(
		func() (err error) { l.groups, err = f.describeGroups(ctx, f.groupQuery()); return err },
		func() (err error) { l.instances, err = f.instances(ctx, f.instanceQuery()); return err },
	)
	if err != nil {
		return nil, fmt.Errorf("listing the machines: %w", err)
	}
	f.match(l)
	var health balancerHealth
	calls := []func() error{func() (err error) { health, err = f.readHealth(ctx, l.groups); return err }}
	for _, call := range meanwhile {
		calls = append(calls, func() error { return call(l) })
	}
	if err := together(calls...); err != nil {
		return nil, err
	}
	groups := map[string]group{}
	for _, g := range l.groups {
		groups[g.pool()] = g
	}
	for i, m := range l.Machines {
		l.Machines[i].LoadBalancer = health.of(m, groups[m.Group])
	}
	return l, nil
}

// match joins what Auto Scaling and EC2 say. Either may know of an instance before the other.
func (f *fleet) match(l *listing) {
	unmatched := make(map[string]instance, len(l.instances))
	for _, i := range l.instances {
		unmatched[i.id()] = i
	}
	f.memory.Lock()
	defer f.memory.Unlock()
	add := func(m nodegroup.Machine, role string) {
		if recent := f.marks[m.ID]; time.Since(recent.at) < propagation {
			m.Marks = recent.Marks
		}
		if role == string(nodegroup.Bastion) {
			l.Bastions = append(l.Bastions, m)
		} else {
			l.Machines = append(l.Machines, m)
		}
	}
	for _, g := range l.groups {
		for _, member := range g.Instances {
			id, lifecycle := value(member.InstanceId), string(member.LifecycleState)
			i, known := unmatched[id]
			delete(unmatched, id)
			m := i.machine()
			switch {
			case i.state() == ec2types.InstanceStateNameTerminated, !known && ending(lifecycle):
				continue
			case !known:
				m = nodegroup.Machine{
					ID: id, Node: id, Zone: value(member.AvailabilityZone), State: nodegroup.Pending, Started: l.At,
					Revision: revisionOf(value(value(member.LaunchTemplate).LaunchTemplateName)),
				}
			}
			switch m.Group = g.pool(); {
			case ending(lifecycle), g.deleting():
				m.State = nodegroup.Terminating
			case strings.Contains(lifecycle, "Standby"), strings.HasPrefix(lifecycle, "Detach"):
				m.Group = ""
			}
			add(m, g.tags[roleTag])
		}
	}
	for _, i := range unmatched {
		m := i.machine()
		if m.State == nodegroup.Terminating {
			m.Group = cmp.Or(i.tags[poolTag], i.tags[memberTag])
		}
		// One that an operator has detached is in no pool, and keeps its node.
		if i.state() != ec2types.InstanceStateNameTerminated {
			add(m, i.tags[roleTag])
		}
	}
	slices.SortFunc(l.Machines, func(a, b nodegroup.Machine) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
	})
}

func (f *fleet) List(ctx context.Context) (nodegroup.Inventory, error) {
	l, err := f.observe(ctx, f.report)
	return value(l).Inventory, err
}

func (f *fleet) observe(ctx context.Context, report func(context.Context, group) (nodegroup.Group, error)) (*listing, error) {
	var boots map[string]nodegroup.BootStatus
	l, err := f.list(ctx,
		func(l *listing) (err error) {
			if f.HostedName == "" {
				l.Volumes, err = f.Volumes(ctx)
			}
			return err
		},
		func(l *listing) error { boots = f.readBoots(ctx, l.Machines); return nil },
		func(l *listing) error {
			pools := keep(l.groups, func(g group) bool { return !g.deleting() && g.role() != nodegroup.Bastion })
			l.Groups = make([]nodegroup.Group, len(pools))
			var calls []func() error
			for i, g := range pools {
				calls = append(calls, func() (err error) { l.Groups[i], err = report(ctx, g); return err })
			}
			return together(calls...)
		})
	if err != nil {
		return nil, err
	}
	for i, m := range l.Machines {
		l.Machines[i].Boot = boots[m.ID]
	}
	return l, nil
}

// report is a group as the seam has it.
func (f *fleet) report(ctx context.Context, g group) (nodegroup.Group, error) {
	t, err := f.readTemplate(ctx, g)
	if err != nil {
		return nodegroup.Group{}, fmt.Errorf("reading the launch template of %s: %w", g.name(), err)
	}
	reported := nodegroup.Group{
		GroupSpec: nodegroup.GroupSpec{Name: g.pool(), Role: g.role(), Tags: t.userTags(), Revision: t.tags[revisionTag], UserData: t.userData},
		Strategy:  nodegroup.Surge, Desired: g.desired(),
	}
	reported.Min, reported.Max = g.bounds()
	if len(g.members()) < g.desired() {
		reported.Failure, err = f.launchFailure(ctx, g, t.created)
	}
	return reported, err
}

// launchFailure is the cause that the scaling activities give, once a group has failed twice
// running. After one failure it often succeeds in another zone.
func (f *fleet) launchFailure(ctx context.Context, g group, since time.Time) (string, error) {
	if g.suspends("Launch") {
		return "the Launch process of " + g.name() + " is suspended", nil
	}
	out, err := f.scaling.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: g.AutoScalingGroupName, MaxRecords: new(int32(20))})
	if err != nil {
		return "", unlessAbsent(err)
	}
	f.memory.Lock()
	since = slices.MaxFunc([]time.Time{since, f.poolLocked(g.pool()).grown, time.Now().Add(-30 * time.Minute)}, time.Time.Compare)
	f.memory.Unlock()
	launches := keep(out.Activities, func(a scalingtypes.Activity) bool {
		return strings.HasPrefix(value(a.Description), "Launching") && !value(a.StartTime).Before(since.Truncate(time.Second))
	})
	failed := func(a scalingtypes.Activity) bool {
		// A new role or profile takes a while to be known everywhere, and the group then recovers.
		cause := strings.ToLower(value(a.StatusMessage))
		if (strings.Contains(cause, "assume role") || strings.Contains(cause, "instance profile")) && value(a.StartTime).Before(since.Add(propagation)) {
			return false
		}
		return a.StatusCode == scalingtypes.ScalingActivityStatusCodeFailed || a.StatusCode == scalingtypes.ScalingActivityStatusCodeCancelled
	}
	if len(launches) >= 2 && failed(launches[0]) && failed(launches[1]) {
		return value(launches[0].StatusMessage), nil
	}
	return "", nil
}
