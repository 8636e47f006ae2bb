package oke

import (
	"context"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/catalog"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
)

// nodePools are OKE's managed pools. An update affects only new nodes, so drover's engine rolls them.
type nodePools struct {
	collection[engine.NodePoolSummary]
}

// skipDrain is the grace period that turns off OKE's drain, which would give up on a PodDisruptionBudget.
// drover has drained the node by then.
const skipDrain = "PT0M"

func (s *scope) nodePools(compartment string) nodePools {
	remove := oci.With(oci.Synchronous(s.Clients, s.Engine.DeleteNodePool), func(in *engine.DeleteNodePoolRequest) {
		in.OverrideEvictionGraceDuration, in.IsForceDeletionAfterOverrideGraceDuration = new(skipDrain), new(true)
	})
	return nodePools{newCollection[engine.NodePoolSummary](s, compartment, s.Engine.ListNodePools, remove)}
}

func (p nodePools) read(ctx context.Context, g *group) error {
	out, err := oci.ByID(ctx, p.scope.Engine.GetNodePool, g.id)
	if err != nil {
		return err
	}
	g.etag = out.Etag
	g.tags = oci.HeaderOf(out).Tags
	g.size = cloudkit.Deref(cloudkit.Deref(out.NodeConfigDetails).Size)
	// Someone else may have changed the template.
	g.Changing = g.Changing || out.NodeMetadata[revisionKey] != g.Revision
	active := 0
	for _, node := range out.Nodes {
		if node.Id == nil || node.LifecycleState == engine.NodeLifecycleStateDeleted {
			continue
		}
		m := nodegroup.Machine{ID: *node.Id, Zone: cloudkit.Deref(node.AvailabilityDomain), Address: parseAddress(node.PrivateIp)}
		if node.NodeError != nil {
			m.Boot.Failure = cloudkit.Deref(node.NodeError.Code) + ": " + cloudkit.Deref(node.NodeError.Message)
		}
		switch node.LifecycleState {
		case engine.NodeLifecycleStateDeleting:
			m.State = nodegroup.Terminating
		case engine.NodeLifecycleStateActive:
			active++
		}
		g.machines = append(g.machines, m)
	}
	if active >= g.size {
		return nil
	}
	return p.scope.readOKEFailure(ctx, g, p.compartment)
}

// readOKEFailure sets a group's failure if its newest work request in OKE has failed.
func (s *scope) readOKEFailure(ctx context.Context, g *group, compartment string) error {
	filter := engine.ListWorkRequestsRequest{CompartmentId: &compartment, ResourceId: &g.id}
	requests, err := oci.List[engine.WorkRequestSummary](ctx, s.Engine.ListWorkRequests, filter)
	if err != nil || len(requests) == 0 {
		return err
	}
	newest := slices.MaxFunc(requests, func(a, b engine.WorkRequestSummary) int {
		return cloudkit.Deref(a.TimeAccepted).Compare(cloudkit.Deref(b.TimeAccepted).Time)
	})
	if newest.Status == engine.WorkRequestStatusFailed {
		g.failure = s.DescribeFailure(ctx, cloudkit.Deref(newest.Id), &compartment)
		g.failedEarlier = !s.started.get(cloudkit.Deref(newest.Id))
	}
	return nil
}

// tracked returns a call that records its work request, so that its failure is not taken for an earlier run's.
func tracked[In, Out any](s *scope, call oci.Operation[In, Out]) oci.Operation[In, Out] {
	return func(ctx context.Context, in In) (Out, error) {
		out, err := call(ctx, in)
		s.started.Store(oci.WorkRequestID(out), true)
		return out, err
	}
}

func nodePoolDetails(d desiredGroup) engine.UpdateNodePoolDetails {
	var preemptible *engine.PreemptibleNodeConfigDetails
	if d.Preemptible != nil {
		action := engine.TerminatePreemptionAction{IsPreserveBootVolume: &d.Preemptible.KeepBootVolume}
		preemptible = &engine.PreemptibleNodeConfigDetails{PreemptionAction: action}
	}
	var pods engine.NodePoolPodNetworkOptionDetails = engine.FlannelOverlayNodePoolPodNetworkOptionDetails{}
	if d.nativePods {
		pods = engine.OciVcnIpNativeNodePoolPodNetworkOptionDetails{
			PodSubnetIds: []string{cloudkit.Deref(d.podSubnetID)}, PodNsgIds: append([]string{}, d.podSecurityGroupIDs...),
			MaxPodsPerNode: new(d.podsPerNode()),
		}
	}
	details := engine.UpdateNodePoolDetails{
		KubernetesVersion: new("v" + d.Template.Version), NodeShape: &d.Machine, NodeMetadata: d.metadata(),
		SshPublicKey:      cloudkit.NilIfZero(strings.TrimSpace(d.SSHKey)),
		NodeSourceDetails: engine.NodeSourceViaImageDetails{ImageId: &d.Image, BootVolumeSizeInGBs: volumeSize(d.BootVolume.Size)},
		InitialNodeLabels: oci.Map(cloudkit.SortedKeys(d.Labels), func(key string) engine.KeyValue {
			return engine.KeyValue{Key: &key, Value: new(d.Labels[key])}
		}),
		NodeConfigDetails: &engine.UpdateNodePoolNodeConfigDetails{
			NsgIds: append([]string{}, d.securityGroupIDs...), NodePoolPodNetworkOptionDetails: pods,
			KmsKeyId: cloudkit.NilIfZero(d.VolumeKey), IsPvEncryptionInTransitEnabled: &d.TransitEncryption,
			FreeformTags: oci.Freeform(d.machineTags), DefinedTags: oci.Defined(d.machineTags),
			PlacementConfigs: oci.Map(d.availabilityDomains, func(domain string) engine.NodePoolPlacementConfigDetails {
				return engine.NodePoolPlacementConfigDetails{
					AvailabilityDomain: &domain, SubnetId: d.subnetID, FaultDomains: faultDomains(d.Compute),
					CapacityReservationId: cloudkit.NilIfZero(d.CapacityReservation), PreemptibleNodeConfig: preemptible,
				}
			}),
		},
		// These apply when something other than drover removes a node.
		NodeEvictionNodePoolSettings: &engine.NodeEvictionNodePoolSettings{
			EvictionGraceDuration: new("PT60M"), IsForceDeleteAfterGraceDuration: new(false),
		},
	}
	if ocpus, memory := catalog.FlexSize(d.Instance); ocpus != nil {
		details.NodeShapeConfig = &engine.UpdateNodeShapeConfigDetails{Ocpus: ocpus, MemoryInGBs: memory}
	}
	return details
}

// maxNodePoolName is OKE's limit on the length of a node pool's name.
const maxNodePoolName = 32

func (p nodePools) newCreate(d desiredGroup, tags cloudkit.Tags) oci.Create {
	// Creating takes the same fields as updating, and a few more.
	details := oci.Convert[engine.CreateNodePoolDetails](nodePoolDetails(d))
	name := *p.scope.displayName(d.Name)
	if len(name) > maxNodePoolName {
		name = name[:maxNodePoolName-7] + "-" + resource.Digest(name)[:6]
	}
	details.Name = &name
	details.CompartmentId, details.ClusterId = &d.compartment, &d.clusterID
	details.NodeConfigDetails.Size = &d.Min
	return oci.NewCreate(tracked(p.scope, p.scope.Engine.CreateNodePool), details, tags)
}

// terraformType ignores the template, which is part of the pool, because a rollback must be able to change it.
func (nodePools) terraformType() terraformType {
	return terraformType{name: "oci_containerengine_node_pool", ignored: []string{
		"initial_node_labels", "kubernetes_version", "node_config_details", "node_metadata", "node_shape", "node_shape_config",
		"node_source_details", "ssh_public_key", launchTokensArgument,
	}}
}

func (p nodePools) update(ctx context.Context, g group, d desiredGroup, tags cloudkit.Tags) error {
	details := nodePoolDetails(d)
	details.FreeformTags, details.DefinedTags = oci.Freeform(tags), oci.Defined(tags)
	// A key that is left out would stay as it is.
	if d.SSHKey == "" && g.Instance.SSHKey != "" {
		details.SshPublicKey = new("")
	}
	if d.VolumeKey == "" && g.Instance.VolumeKey != "" {
		details.NodeConfigDetails.KmsKeyId = new("")
	}
	if p.scope.file.External() {
		details.NodeEvictionNodePoolSettings = nil
	}
	request := engine.UpdateNodePoolRequest{NodePoolId: &g.id, IfMatch: g.etag, UpdateNodePoolDetails: details}
	if _, err := tracked(p.scope, p.scope.Engine.UpdateNodePool)(ctx, request); err != nil {
		return oci.Explain(err)
	}
	return oci.Poll(ctx, changeTimeout, func() (string, error) {
		current, err := oci.ByID(ctx, p.scope.Engine.GetNodePool, g.id)
		if err != nil || current.NodeMetadata[revisionKey] == d.Revision {
			return "", err
		}
		return "OKE has not applied the new template", nil
	})
}

func (p nodePools) resize(ctx context.Context, g group, size int, tags cloudkit.Tags) error {
	request := engine.UpdateNodePoolRequest{NodePoolId: &g.id, IfMatch: g.etag}
	request.NodeConfigDetails = &engine.UpdateNodePoolNodeConfigDetails{Size: &size}
	request.FreeformTags = oci.Freeform(tags)
	if size == 0 {
		// Only `down` gets here with nodes left, and their pods have nowhere to go.
		request.OverrideEvictionGraceDuration, request.IsForceDeletionAfterOverrideGraceDuration = new(skipDrain), new(true)
	}
	return oci.Err(tracked(p.scope, p.scope.Engine.UpdateNodePool)(ctx, request))
}

// removeMachine has no retry token, so only the etag keeps a retry from shrinking the pool twice.
func (p nodePools) removeMachine(ctx context.Context, g group, id string, shrink bool) error {
	return oci.Err(tracked(p.scope, p.scope.Engine.DeleteNode)(ctx, engine.DeleteNodeRequest{
		NodePoolId: &g.id, NodeId: &id, IfMatch: g.etag, IsDecrementSize: &shrink,
		OverrideEvictionGraceDuration: new(skipDrain), IsForceDeletionAfterOverrideGraceDuration: new(true),
	}))
}
