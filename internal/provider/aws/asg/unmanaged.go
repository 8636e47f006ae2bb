package asg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// raisedTag has an unmanaged group's own maximum, and the highest that a roll has given it.
	raisedTag = awsapi.TagPrefix + "raised"
	// suspendedTag has the processes that a roll has suspended.
	suspendedTag = awsapi.TagPrefix + "suspended"
	// maxUnmanagedGroups is as many as one call can name.
	maxUnmanagedGroups = 50
)

// nameSelector selects groups by their names, which are also those of their pools.
type nameSelector struct {
	clients *awsapi.Clients
	names   []string
}

func (s nameSelector) Groups(ctx context.Context) ([]awsapi.Group, error) {
	return s.clients.GroupsNamed(ctx, s.names...)
}
func (s nameSelector) InstanceFilter() ec2types.Filter {
	return awsapi.Filter("tag:"+awsapi.GroupNameTag, s.names...)
}
func (s nameSelector) GroupName(pool string) string { return pool }
func (s nameSelector) PoolName(group string) (string, bool) {
	return group, slices.Contains(s.names, group)
}

// unmanaged is a fleet of groups that drover did not create. It is also their nodegroup.Guard.
type unmanaged struct {
	*Fleet
	opened   time.Time
	versions *cache[*ec2types.ResponseLaunchTemplateData]
	// readsParameters is set if an image that a template takes from Systems Manager is part of the revision.
	readsParameters bool
}

func newUnmanaged(clients *awsapi.Clients, names []string) unmanaged {
	return unmanaged{
		Fleet:  NewFleet(awsapi.Scope{Clients: clients}, nameSelector{clients, names}),
		opened: time.Now(), versions: &cache[*ec2types.ResponseLaunchTemplateData]{},
	}
}

// UnmanagedDriver returns the driver for emptying groups that CheckRollable accepts. The clients must have no ownership guard.
func UnmanagedDriver(clients *awsapi.Clients, names ...string) nodegroup.Driver {
	return newUnmanaged(clients, names).driver()
}

func (f unmanaged) driver() nodegroup.Driver {
	driver := f.Driver(f)
	driver.Guard = f
	return driver
}

// OpenUnmanaged finds the groups that have one of the names, or all of the tags.
func OpenUnmanaged(ctx context.Context, config aws.Config, names []string, tags map[string]string) (none nodegroup.Driver, err error) {
	if config.Region == "" {
		return none, errors.New("no region is set: add --region, or set AWS_REGION")
	}
	clients := awsapi.Connect(config)
	if _, err := clients.CallerAccount(ctx); err != nil {
		return none, err
	}
	if len(tags) > 0 {
		tagged, err := clients.GroupsTagged(ctx, tags)
		if len(tagged) == 0 {
			return none, cmp.Or(err, fmt.Errorf("no Auto Scaling group in %s has those tags", config.Region))
		}
		names = slices.Concat(names, cloudkit.Map(tagged, awsapi.Group.Name))
	}
	names = cloudkit.SortedSet(names)
	if len(names) == 0 || len(names) > maxUnmanagedGroups {
		return none, fmt.Errorf("a roll takes 1 to %d groups, not %d", maxUnmanagedGroups, len(names))
	}
	found, err := clients.GroupsNamed(ctx, names...)
	if err != nil {
		return none, err
	}
	fleet := newUnmanaged(clients, names)
	fleet.readsParameters = true
	return fleet.driver(), errors.Join(cloudkit.Map(names, func(name string) error {
		g, exists := cloudkit.First(found, func(g awsapi.Group) bool { return g.Name() == name && !g.Deleting() })
		if !exists {
			return fmt.Errorf("there is no Auto Scaling group %q in %s", name, config.Region)
		}
		if err := CheckRollable(g); err != nil {
			return err
		}
		return CheckNoRefresh(ctx, clients, name)
	})...)
}

// CheckNoRefresh returns an error if a group has an instance refresh in progress.
func CheckNoRefresh(ctx context.Context, clients *awsapi.Clients, name string) error {
	// The newest comes first, and only one runs at a time.
	in := &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: &name, MaxRecords: new(int32(1))}
	out, err := clients.AutoScaling.DescribeInstanceRefreshes(ctx, in)
	for _, refresh := range cloudkit.Deref(out).InstanceRefreshes {
		if slices.Contains([]string{"Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"}, string(refresh.Status)) {
			return fmt.Errorf("group %s has an instance refresh in progress, which drains nothing: cancel it, or wait for it", name)
		}
	}
	return err
}

// CheckRollable returns why a group cannot be rolled as an unmanaged one, if it cannot.
func CheckRollable(g awsapi.Group) error {
	weighted := func(o scalingtypes.LaunchTemplateOverrides) bool {
		return cmp.Or(cloudkit.Deref(o.WeightedCapacity), "1") != "1"
	}
	switch {
	case !g.Unmanaged():
		return fmt.Errorf("group %s belongs to drover's cluster %s: use its file", g.Name(), g.Tags[awsapi.NameTag])
	case g.InNodegroup():
		return fmt.Errorf("group %s belongs to the managed node group %s, which EKS rolls", g.Name(), g.Tags[awsapi.NodegroupTag])
	case g.WarmPoolConfiguration != nil:
		return fmt.Errorf("group %s has a warm pool, which would supply old instances", g.Name())
	case cmp.Or(cloudkit.Deref(g.DesiredCapacityType), "units") != "units", slices.ContainsFunc(overrides(g), weighted):
		return fmt.Errorf("group %s counts its capacity in weights, and not in instances", g.Name())
	case g.Suspends("Launch"), g.Suspends("Terminate"):
		return fmt.Errorf("group %s has its Launch or Terminate process suspended", g.Name())
	}
	return nil
}

func overrides(g awsapi.Group) []scalingtypes.LaunchTemplateOverrides {
	return cloudkit.Deref(cloudkit.Deref(g.MixedInstancesPolicy).LaunchTemplate).Overrides
}

// ownMax is an unmanaged group's maximum before a roll raised it, unless someone else has set another since.
func ownMax(g awsapi.Group) int {
	var own, raised int
	current := int(cloudkit.Deref(g.MaxSize))
	if _, err := fmt.Sscan(g.Tags[raisedTag], &own, &raised); err == nil && own < current && current <= raised {
		return own
	}
	return current
}

func (f *Fleet) recordRaisedMax(ctx context.Context, g awsapi.Group, raised int) error {
	if !g.Unmanaged() {
		return nil
	}
	return f.TagGroup(ctx, g, cloudkit.Tags{raisedTag: fmt.Sprint(ownMax(g), " ", raised)})
}

// rollTags lists those that a roll has put on an unmanaged group, and that Release removes.
func rollTags(g awsapi.Group) []string {
	all := []string{raisedTag, suspendedTag, protectedTag, awsapi.PendingLaunchesTag, awsapi.DoneLaunchesTag}
	return cloudkit.Filter(cloudkit.SortedKeys(g.Tags), func(key string) bool { return slices.Contains(all, key) })
}

func rebalancedZones(g awsapi.Group) []string {
	suspendedByOwner := g.Suspends("AZRebalance") && !strings.Contains(g.Tags[suspendedTag], "AZRebalance")
	if suspendedByOwner || supportsLaunchInstances(g) || len(g.AvailabilityZones) < 2 {
		return nil
	}
	return g.AvailabilityZones
}

func (f unmanaged) Hold(ctx context.Context, name string) error {
	return f.withGroup(ctx, name, func(g awsapi.Group) error {
		processes := []string{"AZRebalance"}
		if strings.Contains(cloudkit.Deref(g.HealthCheckType), "ELB") {
			// A deregistered machine would be terminated before its drain. It would also stay marked as unhealthy,
			// and be terminated after it has gone back into service.
			processes = append(processes, "HealthCheck", "ReplaceUnhealthy")
		}
		return f.suspend(ctx, g, processes...)
	})
}

// lowerMax takes back the unused part of a raised maximum, so that no autoscaler uses it.
func (f unmanaged) lowerMax(ctx context.Context, g awsapi.Group) error {
	needed := int32(max(ownMax(g), g.Desired()+f.launching.get(g.Name())))
	if needed >= cloudkit.Deref(g.MaxSize) {
		return nil
	}
	in := &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName, MaxSize: &needed}
	return cloudkit.Err(f.AutoScaling.UpdateAutoScalingGroup(ctx, in))
}

func (f unmanaged) Release(ctx context.Context, name string) error {
	return f.withGroup(ctx, name, func(g awsapi.Group) error {
		if g.Desired() > ownMax(g) {
			return fmt.Errorf("it wants %d machines, and its own maximum is %d; run the same command again", g.Desired(), ownMax(g))
		}
		if err := f.lowerMax(ctx, g); err != nil {
			return err
		}
		if g.Tags[protectedTag] != "" {
			if err := f.setProtection(ctx, g, false, func(string) bool { return true }); err != nil {
				return err
			}
		}
		if err := f.resume(ctx, g); err != nil {
			return err
		}
		if keys := rollTags(g); len(keys) > 0 {
			return f.untagGroup(ctx, g, keys)
		}
		return nil
	})
}

func (f unmanaged) Cap(ctx context.Context, name string) error {
	return f.withGroup(ctx, name, func(g awsapi.Group) error {
		in := &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &name, MinSize: new(int32(0)), MaxSize: g.DesiredCapacity}
		return cloudkit.Err(f.AutoScaling.UpdateAutoScalingGroup(ctx, in))
	})
}

// Remove leaves the group's lifecycle hooks to whatever completes them.
func (f unmanaged) Remove(ctx context.Context, id string, shrink bool) error {
	pool, err := f.TerminateInGroup(ctx, id, shrink)
	if err != nil {
		return err
	}
	return f.withGroup(ctx, pool, func(g awsapi.Group) error { return f.lowerMax(ctx, g) })
}

func (f unmanaged) List(ctx context.Context) (nodegroup.Inventory, error) {
	l, err := f.ListMachines(ctx)
	if err != nil {
		return nodegroup.Inventory{}, err
	}
	instances := make(map[string]awsapi.Instance, len(l.Instances))
	for _, i := range l.Instances {
		instances[i.ID()] = i
	}
	// The sources are read after the instances, so that no instance is newer than they are.
	reader := sourceReader{Clients: f.Clients, opened: f.opened, versions: f.versions}
	if f.readsParameters {
		reader.images = map[string]string{}
	}
	revisions := map[string]string{}
	for _, g := range l.ASGs {
		sources, err := reader.read(ctx, g)
		if err != nil {
			return nodegroup.Inventory{}, fmt.Errorf("reading the launch template of %s: %w", g.Name(), err)
		}
		failure, err := f.LaunchFailure(ctx, g, sources.since())
		if err != nil {
			return nodegroup.Inventory{}, err
		}
		l.Groups = append(l.Groups, nodegroup.Group{
			GroupSpec: nodegroup.GroupSpec{
				Name: g.Name(), Role: nodegroup.Worker, Min: int(cloudkit.Deref(g.MinSize)), Max: ownMax(g), Revision: sources.revision(),
			},
			Strategy: nodegroup.Surge, Desired: g.Desired(), Held: len(rollTags(g)) > 0, Failure: failure,
			RebalancedZones: rebalancedZones(g),
		})
		for _, member := range g.Instances {
			id := cloudkit.Deref(member.InstanceId)
			revisions[id], err = reader.revisionOf(ctx, g, sources, member, instances[id])
			if err != nil {
				return nodegroup.Inventory{}, err
			}
		}
	}
	for i, m := range l.Machines {
		l.Machines[i].Revision = revisions[m.ID]
		l.Machines[i].Boot = nodegroup.BootStatus{Step: "its node to join", Done: true}
	}
	return l.Inventory, nil
}
