package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
)

// group is an Auto Scaling group.
type group struct {
	scalingtypes.AutoScalingGroup
	tags tags
}

func (g group) name() string         { return value(g.AutoScalingGroupName) }
func (g group) pool() string         { return cmp.Or(g.tags[poolTag], g.name()) }
func (g group) foreign() bool        { return g.tags[clusterTag] == "" }
func (g group) role() nodegroup.Role { return nodegroup.Role(g.tags[roleTag]) }
func (g group) desired() int         { return int(value(g.DesiredCapacity)) }
func (g group) deleting() bool       { return g.Status != nil && strings.HasPrefix(*g.Status, "Delet") }

func (g group) template() scalingtypes.LaunchTemplateSpecification {
	if g.MixedInstancesPolicy != nil {
		return value(value(g.MixedInstancesPolicy.LaunchTemplate).LaunchTemplateSpecification)
	}
	return value(g.LaunchTemplate)
}

func ending(lifecycle string) bool { return strings.HasPrefix(lifecycle, "Terminat") }

// members are the instances that count towards its desired capacity.
func (g group) members() []scalingtypes.Instance {
	return keep(g.Instances, func(i scalingtypes.Instance) bool {
		return strings.HasPrefix(string(i.LifecycleState), "Pending") || i.LifecycleState == scalingtypes.LifecycleStateInService
	})
}

func (s *services) describeGroups(ctx context.Context, in autoscaling.DescribeAutoScalingGroupsInput) ([]group, error) {
	in.MaxRecords = new(int32(100))
	found, err := collect(ctx, autoscaling.NewDescribeAutoScalingGroupsPaginator(s.scaling, &in),
		func(page *autoscaling.DescribeAutoScalingGroupsOutput) []scalingtypes.AutoScalingGroup {
			return page.AutoScalingGroups
		})
	groups := each(found, func(g scalingtypes.AutoScalingGroup) group {
		return group{g, scalingTags(g.Tags)}
	})
	slices.SortFunc(groups, func(a, b group) int { return strings.Compare(a.name(), b.name()) })
	return groups, err
}

func (s *services) groupsTagged(ctx context.Context, key, text string) ([]group, error) {
	return s.describeGroups(ctx, byTag(key, text))
}

func byTag(key, text string) autoscaling.DescribeAutoScalingGroupsInput {
	return autoscaling.DescribeAutoScalingGroupsInput{Filters: []scalingtypes.Filter{{Name: new("tag:" + key), Values: []string{text}}}}
}

// holding says which groups and instances a fleet may touch.
type holding interface {
	groupQuery() autoscaling.DescribeAutoScalingGroupsInput
	instanceQuery() ec2types.Filter
	groupOf(pool string) string
	poolOf(group string) (pool string, held bool)
}

// ownGroups are a cluster's.
type ownGroups struct{ cluster names }

func (o ownGroups) groupQuery() autoscaling.DescribeAutoScalingGroupsInput {
	return byTag(clusterTag, o.cluster.ID)
}
func (o ownGroups) instanceQuery() ec2types.Filter { return o.cluster.owned() }
func (o ownGroups) groupOf(pool string) string     { return o.cluster.of(pool) }
func (o ownGroups) poolOf(group string) (string, bool) {
	return strings.CutPrefix(group, o.cluster.of(""))
}

// group reads one pool's group afresh.
func (f *fleet) group(ctx context.Context, pool string) (group, error) {
	found, err := f.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{f.groupOf(pool)}})
	if err != nil {
		return group{}, err
	}
	if len(found) == 0 || found[0].tags[clusterTag] != f.ID || found[0].deleting() {
		return group{}, fmt.Errorf("group %s: %w", f.groupOf(pool), nodegroup.ErrNotFound)
	}
	return found[0], nil
}

// instance is an EC2 instance.
type instance struct {
	ec2types.Instance
	tags tags
}

func (i instance) id() string                        { return value(i.InstanceId) }
func (i instance) state() ec2types.InstanceStateName { return value(i.State).Name }

// etcdDevice is where a machine has the volume with its etcd data.
const etcdDevice = "/dev/sdz"

// machine is what EC2 knows of it.
func (i instance) machine() nodegroup.Machine {
	m := nodegroup.Machine{
		ID: i.id(), Node: i.id(), Zone: value(value(i.Placement).AvailabilityZone), Revision: i.tags[revisionTag], Started: value(i.LaunchTime),
	}
	m.Address, _ = netip.ParseAddr(value(i.PrivateIpAddress))
	_ = json.Unmarshal([]byte(i.tags[marksTag]), &m.Marks) // unreadable marks are as good as none
	switch i.state() {
	case ec2types.InstanceStateNamePending:
		m.State = nodegroup.Pending
	case ec2types.InstanceStateNameRunning, ec2types.InstanceStateNameStopping:
		m.State = nodegroup.Running
	case ec2types.InstanceStateNameStopped:
		m.State = nodegroup.Dead
	default:
		m.State = nodegroup.Terminating
	}
	for _, device := range i.BlockDeviceMappings {
		if value(device.DeviceName) == etcdDevice && i.tags[roleTag] != string(nodegroup.Worker) {
			m.Volume = value(value(device.Ebs).VolumeId)
		}
	}
	return m
}

var notTerminated = filter("instance-state-name", "pending", "running", "shutting-down", "stopping", "stopped")

func (s *services) instances(ctx context.Context, filters ...ec2types.Filter) ([]instance, error) {
	return collect(ctx, ec2.NewDescribeInstancesPaginator(s.ec2, &ec2.DescribeInstancesInput{Filters: filters, MaxResults: new(int32(1000))}),
		func(page *ec2.DescribeInstancesOutput) (all []instance) {
			for _, reservation := range page.Reservations {
				all = append(all, each(reservation.Instances, func(i ec2types.Instance) instance { return instance{i, ec2Tags(i.Tags)} })...)
			}
			return all
		})
}

// instance finds one of the cluster's own.
func (f *fleet) instance(ctx context.Context, id string) (instance, error) {
	found, err := f.instances(ctx, f.instanceQuery(), filter("instance-id", id), notTerminated)
	if err != nil {
		return instance{}, err
	}
	if len(found) == 0 {
		return instance{}, fmt.Errorf("instance %s: %w", id, nodegroup.ErrNotFound)
	}
	return found[0], nil
}

// membership finds the pool of one of the cluster's instances, and its place in the group's life.
func (f *fleet) membership(ctx context.Context, id string) (pool, lifecycle string, err error) {
	out, err := f.scaling.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{id}})
	if unless(err, "ValidationError") != nil {
		return "", "", err
	}
	for _, member := range value(out).AutoScalingInstances {
		if pool, ours := f.poolOf(value(member.AutoScalingGroupName)); ours {
			return pool, value(member.LifecycleState), nil
		}
	}
	return "", "", fmt.Errorf("instance %s: %w", id, nodegroup.ErrNotFound)
}

func (s *services) volumes(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Volume, error) {
	found, err := collect(ctx, ec2.NewDescribeVolumesPaginator(s.ec2, &ec2.DescribeVolumesInput{Filters: filters}),
		func(page *ec2.DescribeVolumesOutput) []ec2types.Volume { return page.Volumes })
	slices.SortFunc(found, func(a, b ec2types.Volume) int { return strings.Compare(value(a.VolumeId), value(b.VolumeId)) })
	return keep(found, func(v ec2types.Volume) bool { return !strings.HasPrefix(string(v.State), "delet") }), err
}

const etcdVolume = "etcd-data"

// Volumes lists those of etcd.
func (f *fleet) Volumes(ctx context.Context) ([]nodegroup.Volume, error) {
	found, err := f.volumes(ctx, f.owned(), filter("tag:"+resourceTag, etcdVolume))
	found = keep(found, func(v ec2types.Volume) bool { return v.State != ec2types.VolumeStateError })
	return each(found, func(v ec2types.Volume) nodegroup.Volume {
		volume := nodegroup.Volume{ID: value(v.VolumeId), Zone: value(v.AvailabilityZone)}
		for _, attachment := range v.Attachments {
			if attachment.State != ec2types.VolumeAttachmentStateDetached {
				volume.Machine = value(attachment.InstanceId)
			}
		}
		return volume
	}), err
}
