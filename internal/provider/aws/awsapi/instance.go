package awsapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// EtcdDevice is where a machine attaches the volume with its etcd data.
	EtcdDevice = "/dev/sdz"
	// EtcdVolume is the ResourceTag of such a volume.
	EtcdVolume = "etcd-data"
	// EtcdVolumeGiB has room for etcd's largest database, its log, and a database that was set aside.
	EtcdVolumeGiB = 20
)

// NotTerminated is the filter for instances that still exist.
var NotTerminated = Filter("instance-state-name", "pending", "running", "shutting-down", "stopping", "stopped")

// Instance is an EC2 instance.
type Instance struct {
	ec2types.Instance
	Tags cloudkit.Tags
}

// ID is the instance's id.
func (i Instance) ID() string { return cloudkit.Deref(i.InstanceId) }

// StateName is its state in EC2.
func (i Instance) StateName() ec2types.InstanceStateName { return cloudkit.Deref(i.State).Name }

// Machine converts it. EC2 does not know its group.
func (i Instance) Machine() nodegroup.Machine {
	m := nodegroup.Machine{
		ID: i.ID(), Node: i.ID(), Zone: cloudkit.Deref(cloudkit.Deref(i.Placement).AvailabilityZone),
		Revision: i.Tags[RevisionTag], Started: cloudkit.Deref(i.LaunchTime),
	}
	m.Address, _ = netip.ParseAddr(cloudkit.Deref(i.PrivateIpAddress))
	_ = json.Unmarshal([]byte(i.Tags[MarksTag]), &m.Marks) // unreadable marks count as none
	switch i.StateName() {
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
		if cloudkit.Deref(device.DeviceName) == EtcdDevice && i.Tags[RoleTag] != string(nodegroup.Worker) {
			m.Volume = cloudkit.Deref(cloudkit.Deref(device.Ebs).VolumeId)
		}
	}
	return m
}

// Instances lists those that match the filters.
func (c *Clients) Instances(ctx context.Context, filters ...ec2types.Filter) ([]Instance, error) {
	in := &ec2.DescribeInstancesInput{Filters: filters, MaxResults: new(int32(1000))}
	return AllPages(ctx, ec2.NewDescribeInstancesPaginator(c.EC2, in), func(page *ec2.DescribeInstancesOutput) (all []Instance) {
		for _, reservation := range page.Reservations {
			for _, i := range reservation.Instances {
				all = append(all, Instance{i, FromEC2(i.Tags)})
			}
		}
		return all
	})
}

// OwnInstances lists the cluster's instances that are not terminated.
func (s Scope) OwnInstances(ctx context.Context) ([]Instance, error) {
	return s.Instances(ctx, s.Owned(), NotTerminated)
}

// OwnInstance finds one of them, or returns nodegroup.ErrNotFound.
func (s Scope) OwnInstance(ctx context.Context, id string) (Instance, error) {
	found, err := s.Instances(ctx, s.Owned(), Filter("instance-id", id), NotTerminated)
	if len(found) == 0 {
		return Instance{}, cmp.Or(err, fmt.Errorf("instance %s: %w", id, nodegroup.ErrNotFound))
	}
	return found[0], nil
}

// Terminate terminates instances without waiting for any lifecycle hook.
func (c *Clients) Terminate(ctx context.Context, ids ...string) error {
	for batch := range slices.Chunk(ids, 200) {
		if _, err := c.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: batch}); IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// EtcdVolumes lists the cluster's usable etcd volumes.
func (s Scope) EtcdVolumes(ctx context.Context) ([]nodegroup.Volume, error) {
	found, err := s.Volumes(ctx, s.Owned(), Filter("tag:"+ResourceTag, EtcdVolume))
	found = cloudkit.Filter(found, func(v ec2types.Volume) bool { return v.State != ec2types.VolumeStateError })
	return cloudkit.Map(found, func(v ec2types.Volume) nodegroup.Volume {
		volume := nodegroup.Volume{ID: cloudkit.Deref(v.VolumeId), Zone: cloudkit.Deref(v.AvailabilityZone)}
		for _, attachment := range v.Attachments {
			if attachment.State != ec2types.VolumeAttachmentStateDetached {
				volume.Machine = cloudkit.Deref(attachment.InstanceId)
			}
		}
		return volume
	}), err
}
