package oke

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/spec"
)

// groupAPI operates on the groups of one mode in one compartment.
type groupAPI interface {
	// find returns the id of a pool's group, if it has one.
	find(ctx context.Context, pool string) (string, error)
	// ids lists all of the cluster's groups.
	ids(ctx context.Context) ([]string, error)
	// read fills in a group that has its record and id.
	read(ctx context.Context, g *group) error
	// resize fails if the group has changed since it was read.
	resize(ctx context.Context, g group, size int, tags cloudkit.Tags) error
	removeMachine(ctx context.Context, g group, id string, shrink bool) error
	// destroy deletes a group with its machines, and waits for that.
	destroy(ctx context.Context, id string) error
}

// creatableAPI is the groupAPI of every mode but standalone instances, which have no group in OCI.
type creatableAPI interface {
	groupAPI
	newCreate(d desiredGroup, tags cloudkit.Tags) oci.Create
	update(ctx context.Context, g group, d desiredGroup, tags cloudkit.Tags) error
	terraformType() terraformType
}

func (n *nodeGroups) apiFor(mode okeconfig.Mode, compartment string) groupAPI {
	switch mode {
	case okeconfig.VirtualNodePool:
		return n.virtualPools(compartment)
	case okeconfig.Instances:
		return n.standaloneInstances(compartment)
	case okeconfig.InstancePool:
		return n.instancePools(compartment)
	case okeconfig.ClusterNetwork:
		return clusterNetworks{n.instancePools(compartment)}
	}
	return n.nodePools(compartment)
}

// group is a pool's record, and its state in OCI.
type group struct {
	groupRecord
	api      groupAPI
	id       string
	etag     *string
	tags     cloudkit.Tags
	size     int
	machines []nodegroup.Machine
	// updating, labels and taints are those of a virtual node pool.
	updating bool
	labels   map[string]string
	taints   []string
	// currentConfiguration is the id of the instance configuration that OCI launches its machines from.
	currentConfiguration string
	// failure is why its last work request failed, and failedEarlier is set if an earlier run started that.
	failure       string
	failedEarlier bool
}

func (g group) members() []nodegroup.Machine {
	return nodegroup.Inventory{Machines: g.machines}.Members(g.Name)
}

func (g group) isEmpty() bool { return g.size == 0 && len(g.machines) == 0 }

func (g group) isVirtual() bool { return g.Instance.Mode == okeconfig.VirtualNodePool }

// nodeGroups implements nodegroup.Groups and provider.Groups.
type nodeGroups struct {
	*scope
	// replaced, if set, is another tool's group, which is then the only one.
	replaced *group
	locks    cloudkit.GroupLocks
	launches cloudkit.LaunchQueue

	// removed has the machines that this run has removed, which OCI may not show yet.
	removed   syncMap[bool]
	addresses syncMap[netip.Addr]
	// poolByMachine is from the last List.
	poolByMachine atomic.Pointer[map[string]string]
}

// syncMap is a sync.Map by id, in which an absent value is zero.
type syncMap[V any] struct{ sync.Map }

func (m *syncMap[V]) get(id string) V {
	stored, _ := m.Load(id)
	value, _ := stored.(V)
	return value
}

func (n *nodeGroups) driver() nodegroup.Driver {
	return nodegroup.Driver{Groups: n, SetMarks: n.setMarks, Watch: pollInventory, Console: n.Console}
}

// pollInventory takes the place of a watch, which OCI does not have.
func pollInventory(ctx context.Context, seen nodegroup.Inventory) error {
	retry.Sleep(ctx, time.Until(seen.At.Add(5*time.Second)))
	return ctx.Err()
}

// maxParallelCalls keeps a large cluster within OCI's rate limits.
const maxParallelCalls = 8

// readGroup returns a group with no id if OCI has none for the record.
func (n *nodeGroups) readGroup(ctx context.Context, record groupRecord) (group, error) {
	if n.replaced != nil {
		return n.refresh(ctx, *n.replaced)
	}
	record.Template = provider.MachineTemplate{Instance: spec.InstanceOf(record.Instance), Version: record.Version}
	absent := group{groupRecord: record, api: n.apiFor(record.Instance.Mode, n.compartmentOf(record.Instance.Compute))}
	id, err := absent.api.find(ctx, record.Name)
	if err != nil || id == "" {
		return absent, err
	}
	g, err := n.refresh(ctx, group{groupRecord: record, api: absent.api, id: id})
	if oci.IsNotFound(err) {
		// It may have been deleted since the listing. If it is still listed, the 404 is a missing permission.
		if id, findErr := absent.api.find(ctx, record.Name); findErr == nil && id == "" {
			return absent, nil
		}
	}
	return g, err
}

func (n *nodeGroups) refresh(ctx context.Context, g group) (group, error) {
	err := g.api.read(ctx, &g)
	for i, m := range g.machines {
		g.machines[i].Group = g.Name
		if n.removed.get(m.ID) {
			g.machines[i].State = nodegroup.Terminating
		}
	}
	return g, err
}

// readAll reads the groups that exist, without what Compute knows of their machines.
func (n *nodeGroups) readAll(ctx context.Context) ([]group, storedState, error) {
	state, _, err := n.readState(ctx)
	if err != nil {
		return nil, state, err
	}
	names := cloudkit.SortedKeys(state.Groups)
	if n.replaced != nil {
		names = []string{n.replaced.Name}
	}
	groups := make([]group, len(names))
	err = cloudkit.ForEachLimit(maxParallelCalls, names, func(name string) (err error) {
		groups[slices.Index(names, name)], err = n.readGroup(ctx, state.Groups[name])
		return err
	})
	return cloudkit.Filter(groups, func(g group) bool { return g.id != "" }), state, err
}

// readPool returns nodegroup.ErrNotFound, with the record if there is one, for a pool that has no group.
func (n *nodeGroups) readPool(ctx context.Context, pool string) (g group, err error) {
	state, _, err := n.readState(ctx)
	if err != nil {
		return g, err
	}
	if record, recorded := state.Groups[pool]; recorded || n.replaced != nil {
		g, err = n.readGroup(ctx, record)
	}
	if err == nil && g.id == "" {
		err = fmt.Errorf("pool %s: %w", pool, nodegroup.ErrNotFound)
	}
	return g, err
}

func (e *environment) listInstances(ctx context.Context, compartment string) ([]core.Instance, error) {
	return oci.List[core.Instance](ctx, e.Compute.ListInstances, core.ListInstancesRequest{CompartmentId: &compartment, Limit: new(1000)})
}

func (n *nodeGroups) List(ctx context.Context) (nodegroup.Inventory, error) {
	inventory := nodegroup.Inventory{At: time.Now()}
	groups, state, err := n.readAll(ctx)
	if err != nil {
		return inventory, fmt.Errorf("listing the pools: %w", err)
	}
	instances := map[string][]core.Instance{}
	poolByMachine := map[string]string{}
	for _, g := range groups {
		inventory.Groups = append(inventory.Groups, n.describe(g))
		if !g.isVirtual() {
			compartment := n.compartmentOf(g.Instance.Compute)
			if _, listed := instances[compartment]; !listed {
				instances[compartment], err = n.listInstances(ctx, compartment)
				if err != nil {
					return inventory, fmt.Errorf("listing the machines: %w", err)
				}
			}
			g.machines, err = n.mergeInstances(ctx, g, instances[compartment])
			if err != nil {
				return inventory, err
			}
		}
		for _, m := range g.machines {
			// OKE names a node after its address.
			m.Node = m.ID
			if m.Address.IsValid() {
				m.Node = m.Address.String()
			}
			m.Marks = state.Marks[m.ID]
			m.Boot.Step, m.Boot.Done = "its node to join", m.Boot.Failure == ""
			inventory.Machines = append(inventory.Machines, m)
			poolByMachine[m.ID] = g.Name
		}
	}
	slices.SortFunc(inventory.Machines, func(a, b nodegroup.Machine) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
	})
	n.poolByMachine.Store(&poolByMachine)
	return inventory, nil
}

func (n *nodeGroups) describe(g group) nodegroup.Group {
	described := nodegroup.Group{GroupSpec: g.GroupSpec, Strategy: nodegroup.Surge, Desired: g.size, Failure: g.failure}
	if g.isVirtual() {
		described.Strategy = nodegroup.Delegated
		described.ProviderPicksMachine = true
		described.Updating = g.updating
	}
	if g.Changing || g.failedEarlier {
		// The next plan then sees a difference, and calls PutGroup again.
		described.UserData = ""
	}
	if n.replaced != nil {
		described.Max = g.size
	}
	return described
}

// mergeInstances adds what Compute knows of a group's machines, and the terminating ones that have left the group.
func (n *nodeGroups) mergeInstances(ctx context.Context, g group, instances []core.Instance) (machines []nodegroup.Machine, err error) {
	unmatched := map[string]nodegroup.Machine{}
	for _, m := range g.machines {
		unmatched[m.ID] = m
	}
	for _, instance := range instances {
		id := cloudkit.Deref(instance.Id)
		m, isMember := unmatched[id]
		delete(unmatched, id)
		terminating := n.removed.get(id) || instance.LifecycleState == core.InstanceLifecycleStateTerminating
		wasMember := terminating && n.isInPool(instance, g.Name)
		if instance.LifecycleState == core.InstanceLifecycleStateTerminated || !isMember && !wasMember {
			continue
		}
		m.ID, m.Group = id, g.Name
		m.Zone = cloudkit.Deref(instance.AvailabilityDomain)
		m.Revision = instance.Metadata[revisionKey]
		m.Started = cloudkit.Deref(instance.TimeCreated).Time
		switch state := instance.LifecycleState; {
		case terminating, m.State == nodegroup.Terminating:
			m.State = nodegroup.Terminating
		case state == core.InstanceLifecycleStateStopped:
			m.State = nodegroup.Dead
		case state == core.InstanceLifecycleStateProvisioning, state == core.InstanceLifecycleStateStarting:
			m.State = nodegroup.Pending
		default:
			m.State = nodegroup.Running
		}
		m.Address = cmp.Or(m.Address, n.addresses.get(id))
		if !m.Address.IsValid() && m.State != nodegroup.Terminating && instance.LifecycleState != core.InstanceLifecycleStateProvisioning {
			m.Address, err = n.fetchAddress(ctx, instance)
			if err != nil {
				return nil, err
			}
		}
		n.addresses.Store(id, m.Address)
		machines = append(machines, m)
	}
	// Compute does not list these yet.
	for _, m := range unmatched {
		if m.State != nodegroup.Terminating {
			m.State = nodegroup.Pending
			m.Revision = g.Revision
			m.Started = time.Now()
			machines = append(machines, m)
		}
	}
	return machines, nil
}

func (s *scope) isInPool(instance core.Instance, pool string) bool {
	return instance.FreeformTags[clusterTag] == s.owner() && instance.FreeformTags[resourceTag] == pool
}

// fetchAddress returns the address of an instance's primary VNIC, if it has one yet.
func (e *environment) fetchAddress(ctx context.Context, instance core.Instance) (address netip.Addr, err error) {
	request := core.ListVnicAttachmentsRequest{CompartmentId: instance.CompartmentId, InstanceId: instance.Id}
	attachments, err := oci.List[core.VnicAttachment](ctx, e.Compute.ListVnicAttachments, request)
	if err != nil {
		return address, err
	}
	for _, attachment := range attachments {
		// The filter is checked again, since another machine's address would get another node drained.
		if attachment.VnicId == nil || cloudkit.Deref(attachment.InstanceId) != cloudkit.Deref(instance.Id) {
			continue
		}
		vnic, err := oci.ByID(ctx, e.Network.GetVnic, *attachment.VnicId)
		if err != nil && !oci.IsNotFound(err) {
			return address, err
		}
		if cloudkit.Deref(vnic.IsPrimary) {
			return parseAddress(vnic.PrivateIp), nil
		}
	}
	return address, nil
}

// parseAddress returns the zero value for a machine that has no address yet.
func parseAddress(text *string) netip.Addr {
	address, _ := netip.ParseAddr(cloudkit.Deref(text))
	return address
}
