package oke

import (
	"context"
	"fmt"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

var allModes = []okeconfig.Mode{
	okeconfig.VirtualNodePool, okeconfig.NodePool, okeconfig.ClusterNetwork, okeconfig.InstancePool, okeconfig.Instances,
}

// maxParallelRemovals is how many groups `down` removes at once. Each takes minutes.
const maxParallelRemovals = 16

// findGroupRemovals finds groups by their tags, so it also works when the store is lost.
func (inf *infra) findGroupRemovals(ctx context.Context) ([]cloudkit.Fix, error) {
	if err := inf.checkNoLoadBalancers(ctx); err != nil {
		return nil, err
	}
	compartments, err := inf.allCompartments(ctx)
	if err != nil {
		return nil, err
	}
	var removals []cloudkit.Fix
	for _, compartment := range compartments {
		for _, mode := range allModes {
			more, err := inf.findRemovals(ctx, mode, compartment)
			if err != nil {
				return nil, err
			}
			removals = append(removals, more...)
		}
	}
	return cloudkit.FixIf(len(removals) > 0, "remove them", func(ctx context.Context) error {
		return cloudkit.ForEachLimit(maxParallelRemovals, removals, func(removal cloudkit.Fix) error { return removal.Apply(ctx) })
	}), nil
}

// findRemovals only empties the groups of external infrastructure, which Terraform deletes. Virtual nodes go with their pool.
func (inf *infra) findRemovals(ctx context.Context, mode okeconfig.Mode, compartment string) (removals []cloudkit.Fix, err error) {
	api := inf.groups.apiFor(mode, compartment)
	ids, err := api.ids(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		switch {
		case !inf.file.External(), mode == okeconfig.Instances:
			removals = append(removals, cloudkit.Fix{Reason: "delete it", Apply: func(ctx context.Context) error { return api.destroy(ctx, id) }})
		case mode != okeconfig.VirtualNodePool:
			g := group{id: id}
			if err := api.read(ctx, &g); err != nil {
				return nil, err
			}
			empty := func(ctx context.Context) error { return inf.emptyGroup(ctx, api, id) }
			removals = append(removals, cloudkit.FixIf(!g.isEmpty(), "empty it", empty)...)
		}
	}
	return removals, nil
}

func (inf *infra) emptyGroup(ctx context.Context, api groupAPI, id string) error {
	return oci.Poll(ctx, oci.OperationTimeout, func() (pending string, err error) {
		g := group{id: id}
		if err := api.read(ctx, &g); err != nil || g.isEmpty() {
			return "", err
		}
		if g.size > 0 {
			if err := inf.checkOwned(ctx, api.ids, id); err != nil {
				return "", err
			}
			err = api.resize(ctx, g, 0, g.tags)
		}
		return fmt.Sprintf("%s has %d machines", id, len(g.machines)), err
	})
}

// checkNoLoadBalancers stops `down` while the controller that can delete a Service's load balancer still runs.
func (inf *infra) checkNoLoadBalancers(ctx context.Context) error {
	if inf.attached() {
		return nil
	}
	subnet, exists, err := inf.subnets[loadBalancerSubnet].Get(ctx)
	if err != nil || !exists || subnet.DeletionStarted() {
		return err
	}
	addresses, err := oci.List[core.PrivateIp](ctx, inf.Network.ListPrivateIps, core.ListPrivateIpsRequest{SubnetId: &subnet.ID})
	if err != nil {
		return err
	}
	addresses = cloudkit.Filter(addresses, func(ip core.PrivateIp) bool { return cloudkit.Deref(ip.SubnetId) == subnet.ID })
	if len(addresses) == 0 {
		return nil
	}
	names := cloudkit.Map(addresses, func(ip core.PrivateIp) string { return cloudkit.Deref(ip.DisplayName) })
	return fmt.Errorf("the load balancer subnet still has %s: delete the Services of type LoadBalancer, or those load balancers, first", strings.Join(names, ", "))
}

// findLeftovers finds instance configurations that no pool uses, and volumes whose machine is gone.
func (inf *infra) findLeftovers(ctx context.Context) (fixes []cloudkit.Fix, err error) {
	state, _, err := inf.readState(ctx)
	if err != nil {
		return nil, err
	}
	for _, compartment := range inf.compartmentsIn(state) {
		configurations := inf.instanceConfigurations(compartment)
		owned, err := configurations.owned(ctx)
		if err != nil {
			return nil, err
		}
		for _, c := range owned {
			record := state.Groups[c.Tags[resourceTag]]
			unused := record.Configuration != c.ID && !record.Changing
			if !inf.file.External() && (inf.inputs.Destroy || unused) {
				destroy := func(ctx context.Context) error { return configurations.destroy(ctx, c.ID) }
				fixes = append(fixes, cloudkit.Fix{Reason: "delete " + c.Name, Apply: destroy})
			}
		}
		volumeFixes, err := inf.findLeftoverVolumes(ctx, compartment)
		if err != nil {
			return nil, err
		}
		fixes = append(fixes, volumeFixes...)
	}
	return fixes, nil
}

func (inf *infra) findLeftoverVolumes(ctx context.Context, compartment string) (fixes []cloudkit.Fix, err error) {
	volumes := newCollection[core.Volume](inf.scope, compartment, inf.Volumes.ListVolumes, inf.Volumes.DeleteVolume)
	owned, err := volumes.owned(ctx)
	if err != nil {
		return nil, err
	}
	for _, volume := range owned {
		if volume.value.SourceDetails != nil {
			// Someone has restored or cloned a volume, together with its tags.
			continue
		}
		orphaned, err := inf.isOrphaned(ctx, compartment, volume.ID)
		if err != nil {
			return nil, err
		}
		if orphaned || inf.inputs.Destroy {
			destroy := func(ctx context.Context) error { return volumes.destroy(ctx, volume.ID) }
			fixes = append(fixes, cloudkit.Fix{Reason: "delete volume " + volume.ID, Apply: destroy})
		}
	}
	return fixes, nil
}

// isOrphaned requires proof that a volume's machine is terminated. One that is only detached may hold someone's data.
func (inf *infra) isOrphaned(ctx context.Context, compartment, volumeID string) (bool, error) {
	request := core.ListVolumeAttachmentsRequest{CompartmentId: &compartment, VolumeId: &volumeID}
	attachments, err := oci.List[core.VolumeAttachment](ctx, inf.Compute.ListVolumeAttachments, request)
	if err != nil {
		return false, err
	}
	attachments = cloudkit.Filter(attachments, func(a core.VolumeAttachment) bool { return cloudkit.Deref(a.GetVolumeId()) == volumeID })
	if len(attachments) != 1 || attachments[0].GetLifecycleState() != core.VolumeAttachmentLifecycleStateDetached {
		return false, nil
	}
	instance, err := oci.ByID(ctx, inf.Compute.GetInstance, cloudkit.Deref(attachments[0].GetInstanceId()))
	if oci.IsNotFound(err) {
		return false, nil
	}
	return instance.LifecycleState == core.InstanceLifecycleStateTerminated, err
}
