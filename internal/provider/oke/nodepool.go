package oke

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
)

// nodePools are OKE's own. An update reaches only new nodes, so drover's engine rolls them.
type nodePools struct {
	*site
	compartment *string
}

func (p nodePools) kind() kind[engine.NodePoolSummary] {
	return kind[engine.NodePoolSummary]{
		list: func(ctx context.Context, page *string) ([]engine.NodePoolSummary, *string, error) {
			out, err := p.engine.ListNodePools(ctx, engine.ListNodePoolsRequest{CompartmentId: p.compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			out, err := p.engine.DeleteNodePool(ctx, engine.DeleteNodePoolRequest{NodePoolId: id, OverrideEvictionGraceDuration: new(noDrain), IsForceDeletionAfterOverrideGraceDuration: new(true)})
			return p.follow(ctx, out.OpcWorkRequestId, err)
		},
	}
}

// noDrain skips OKE's drain, which would give up on a budget. drover's has come before.
const noDrain = "PT0M"

func (k kind[S]) live(ctx context.Context, s *site, pool string) (string, error) {
	one, err := k.named(ctx, s, pool)
	if one.going() {
		return "", err
	}
	return one.ID, err
}

func (k kind[S]) ids(ctx context.Context, s *site) ([]string, error) {
	own, err := k.owned(ctx, s)
	return each(own, func(f found[S]) string { return f.ID }), err
}

// createGroup returns once the group is listed, and before it has machines.
func (s *site) createGroup(ctx context.Context, m mode, pool string, create func(token *string) error) error {
	return s.store.once(ctx, pool, s.id+"/pool", func(token *string) error {
		if err := create(token); err != nil {
			return err
		}
		return await(ctx, 10*time.Minute, func() (string, error) {
			id, err := m.find(ctx, pool)
			return strings.Join(unless(id != "", "OCI does not list it"), ""), err
		})
	})
}

func (p nodePools) find(ctx context.Context, pool string) (string, error) {
	return p.kind().live(ctx, p.site, pool)
}
func (p nodePools) all(ctx context.Context) ([]string, error) { return p.kind().ids(ctx, p.site) }
func (p nodePools) remove(ctx context.Context, id string) error {
	return p.kind().destroy(ctx, p.site, id, false)
}

func (p nodePools) read(ctx context.Context, g *group) error {
	out, err := p.engine.GetNodePool(ctx, engine.GetNodePoolRequest{NodePoolId: &g.id})
	if err != nil {
		return explain(err)
	}
	g.etag, g.tags, g.size = out.Etag, tagsOf(out.FreeformTags, out.DefinedTags), value(value(out.NodeConfigDetails).Size)
	// Someone else may have changed it.
	g.Changing = g.Changing || out.NodeMetadata[revisionKey] != g.Revision
	active := 0
	for _, node := range out.Nodes {
		if node.Id == nil || node.LifecycleState == engine.NodeLifecycleStateDeleted {
			continue
		}
		m := nodegroup.Machine{ID: *node.Id, Zone: value(node.AvailabilityDomain)}
		if m.Address, _ = netip.ParseAddr(value(node.PrivateIp)); node.NodeError != nil {
			m.Boot.Failure = value(node.NodeError.Code) + ": " + value(node.NodeError.Message)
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
	return p.readFailure(ctx, g, p.compartment)
}

// readFailure looks at the newest of a pool's work requests.
func (s *site) readFailure(ctx context.Context, g *group, compartment *string) error {
	requests, err := pages(func(page *string) ([]engine.WorkRequestSummary, *string, error) {
		out, err := s.engine.ListWorkRequests(ctx, engine.ListWorkRequestsRequest{CompartmentId: compartment, ResourceId: &g.id, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	if len(requests) == 0 {
		return err
	}
	last := slices.MaxFunc(requests, func(a, b engine.WorkRequestSummary) int {
		return value(a.TimeAccepted).Compare(value(b.TimeAccepted).Time)
	})
	if last.Status == engine.WorkRequestStatusFailed {
		g.failure = s.failureOf(ctx, last.Id, compartment)
		s.remember(func() { g.stale = !s.asked[value(last.Id)] })
	}
	return err
}

// began notes a work request, so that its failure is told from that of an earlier run.
func (s *site) began(request *string, err error) error {
	s.remember(func() { s.asked[value(request)] = true })
	return explain(err)
}

func (p nodePools) put(ctx context.Context, g group, d design) (string, error) {
	var preemptible *engine.PreemptibleNodeConfigDetails
	if d.Preemptible != nil {
		preemptible = &engine.PreemptibleNodeConfigDetails{PreemptionAction: engine.TerminatePreemptionAction{IsPreserveBootVolume: &d.Preemptible.KeepBootVolume}}
	}
	var pods engine.NodePoolPodNetworkOptionDetails = engine.FlannelOverlayNodePoolPodNetworkOptionDetails{}
	if d.native {
		pods = engine.OciVcnIpNativeNodePoolPodNetworkOptionDetails{PodSubnetIds: []string{value(d.podSubnet)}, PodNsgIds: append([]string{}, d.podGroups...), MaxPodsPerNode: new(d.podsPerNode())}
	}
	nodes := engine.UpdateNodePoolNodeConfigDetails{
		NsgIds: append([]string{}, d.groups...), KmsKeyId: optional(d.VolumeKey), IsPvEncryptionInTransitEnabled: &d.TransitEncryption, NodePoolPodNetworkOptionDetails: pods,
		FreeformTags: d.machineTags.free(), DefinedTags: d.machineTags.defined(),
		PlacementConfigs: each(d.zones, func(zone string) engine.NodePoolPlacementConfigDetails {
			return engine.NodePoolPlacementConfigDetails{
				AvailabilityDomain: &zone, SubnetId: d.subnet, FaultDomains: d.faultDomains(), CapacityReservationId: optional(d.CapacityReservation), PreemptibleNodeConfig: preemptible,
			}
		}),
	}
	t := p.groupTags(g, d)
	details := engine.UpdateNodePoolDetails{
		KubernetesVersion: new("v" + d.Template.Version), NodeShape: &d.Machine, NodeMetadata: d.metadata(), SshPublicKey: optional(strings.TrimSpace(d.SSHKey)), NodeConfigDetails: &nodes,
		NodeSourceDetails: engine.NodeSourceViaImageDetails{ImageId: &d.Image, BootVolumeSizeInGBs: new(int64(cmp.Or(d.BootVolume.Size, 50)))},
		InitialNodeLabels: each(slices.Sorted(maps.Keys(d.Labels)), func(key string) engine.KeyValue { return engine.KeyValue{Key: &key, Value: new(d.Labels[key])} }),
		FreeformTags:      t.free(), DefinedTags: t.defined(),
		// For when something other than drover removes a node.
		NodeEvictionNodePoolSettings: &engine.NodeEvictionNodePoolSettings{EvictionGraceDuration: new("PT60M"), IsForceDeleteAfterGraceDuration: new(false)},
	}
	if ocpus, memory := d.sizing(); ocpus != nil {
		details.NodeShapeConfig = &engine.UpdateNodeShapeConfigDetails{Ocpus: ocpus, MemoryInGBs: memory}
	}
	if g.id != "" {
		// Left out, the key that it had would stay.
		if d.SSHKey == "" && g.Instance.SSHKey != "" {
			details.SshPublicKey = new("")
		}
		if d.VolumeKey == "" && g.Instance.VolumeKey != "" {
			nodes.KmsKeyId = new("")
		}
		if p.file.External() {
			details.NodeEvictionNodePoolSettings = nil
		}
		out, err := p.engine.UpdateNodePool(ctx, engine.UpdateNodePoolRequest{NodePoolId: &g.id, IfMatch: g.etag, UpdateNodePoolDetails: details})
		if err := p.began(out.OpcWorkRequestId, err); err != nil {
			return "", err
		}
		return "", await(ctx, 10*time.Minute, func() (string, error) {
			now, err := p.engine.GetNodePool(ctx, engine.GetNodePoolRequest{NodePoolId: &g.id})
			return strings.Join(unless(now.NodeMetadata[revisionKey] == d.Revision, "OKE has not taken the new template"), ""), explain(err)
		})
	}
	// The two calls have the same fields, but for these.
	create, err := recast[engine.CreateNodePoolDetails](details)
	if err != nil {
		return "", err
	}
	create.CompartmentId, create.ClusterId, create.Name, create.NodeConfigDetails.Size = p.compartment, new(p.located().Hosting.Name), p.poolTitle(d.Name), &d.Min
	return "", p.createGroup(ctx, p, d.Name, func(token *string) error {
		out, err := p.engine.CreateNodePool(ctx, engine.CreateNodePoolRequest{OpcRetryToken: token, CreateNodePoolDetails: create})
		return p.began(out.OpcWorkRequestId, err)
	})
}

// poolTitle fits the 32 characters that a node pool's name may have.
func (s *site) poolTitle(pool string) *string {
	title := *s.title(pool)
	if len(title) > 32 {
		title = title[:25] + "-" + resource.Digest(title)[:6]
	}
	return &title
}

// recast gives a value as another of the SDK's types, by their JSON.
func recast[To, From any](from From) (to To, err error) {
	text, err := json.Marshal(from)
	err = cmp.Or(err, json.Unmarshal(text, &to))
	return to, err
}

func (p nodePools) resize(ctx context.Context, g group, size int, t tags) error {
	details := engine.UpdateNodePoolDetails{NodeConfigDetails: &engine.UpdateNodePoolNodeConfigDetails{Size: &size}, FreeformTags: t.free()}
	request := engine.UpdateNodePoolRequest{NodePoolId: &g.id, IfMatch: g.etag, UpdateNodePoolDetails: details}
	if size == 0 {
		// Only `down` gets here with nodes left, whose pods have nowhere to go.
		request.OverrideEvictionGraceDuration, request.IsForceDeletionAfterOverrideGraceDuration = new(noDrain), new(true)
	}
	out, err := p.engine.UpdateNodePool(ctx, request)
	return p.began(out.OpcWorkRequestId, err)
}

// dismiss has no retry token, so the etag is what keeps a repeat from shrinking the pool twice.
func (p nodePools) dismiss(ctx context.Context, g group, machine string, shrink bool) error {
	out, err := p.engine.DeleteNode(ctx, engine.DeleteNodeRequest{
		NodePoolId: &g.id, NodeId: &machine, IfMatch: g.etag, IsDecrementSize: &shrink, OverrideEvictionGraceDuration: new(noDrain), IsForceDeletionAfterOverrideGraceDuration: new(true),
	})
	return p.began(out.OpcWorkRequestId, err)
}
