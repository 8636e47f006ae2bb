package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/spec"
)

// mode is how the groups of one mode, in one compartment, are handled.
type mode interface {
	// find returns the id of a pool's group, if it has one.
	find(ctx context.Context, pool string) (string, error)
	// read fills in a group that has its record and id.
	read(ctx context.Context, g *group) error
	// put creates the group if it has no id, and returns its instance configuration if it has one.
	put(ctx context.Context, g group, d design) (configuration string, err error)
	// resize fails if the group has changed since it was read.
	resize(ctx context.Context, g group, size int, t tags) error
	dismiss(ctx context.Context, g group, machine string, shrink bool) error
	all(ctx context.Context) ([]string, error)
	// remove also ends its machines, and waits.
	remove(ctx context.Context, id string) error
}

func (s *site) modeOf(m okeconfig.Mode, compartment string) mode {
	switch m {
	case okeconfig.VirtualNodePool:
		return virtualPools{s, &compartment}
	case okeconfig.Instances:
		return looseInstances{s, &compartment}
	case okeconfig.InstancePool, okeconfig.ClusterNetwork:
		return instancePools{s, &compartment, m == okeconfig.ClusterNetwork}
	}
	return nodePools{s, &compartment}
}

// group is a pool as OCI has it.
type group struct {
	groupRecord
	mode     mode
	id       string
	etag     *string
	tags     tags
	size     int
	machines []nodegroup.Machine
	updating bool
	// launches is the instance configuration that OCI has for it.
	launches string
	// failure is why OCI's last work on it failed, and stale is set if that was an earlier run's.
	failure string
	stale   bool
}

func (g group) members() []nodegroup.Machine {
	return nodegroup.Inventory{Machines: g.machines}.Members(g.Name)
}

// fleet is a cluster's groups, or one of someone else's.
type fleet struct {
	site     *site
	foreign  *group
	editing  cloudkit.Mutex
	locks    cloudkit.GroupLocks
	launches cloudkit.LaunchQueue
	opened   time.Time

	memory sync.Mutex
	// dismissed machines may not show it yet, and asked are the work requests that this run began.
	dismissed, asked map[string]bool
	addresses        map[string]netip.Addr
	// seen has the pool of each machine of the last listing.
	seen map[string]string
}

func newFleet(s *site, foreign *group) *fleet {
	return &fleet{
		site: s, foreign: foreign, opened: time.Now(),
		dismissed: map[string]bool{}, asked: map[string]bool{}, addresses: map[string]netip.Addr{}, seen: map[string]string{},
	}
}

func (f *fleet) remember(edit func()) {
	f.memory.Lock()
	defer f.memory.Unlock()
	edit()
}

func (s *services) listInstances(ctx context.Context, compartment string) ([]core.Instance, error) {
	return pages(func(page *string) ([]core.Instance, *string, error) {
		out, err := s.compute.ListInstances(ctx, core.ListInstancesRequest{CompartmentId: &compartment, Page: page, Limit: new(1000)})
		return out.Items, out.OpcNextPage, err
	})
}

func (f *fleet) open(ctx context.Context, record groupRecord) (g group, err error) {
	if f.foreign != nil {
		g = *f.foreign
	} else {
		record.Template = provider.MachineTemplate{Instance: spec.InstanceOf(record.Instance), Version: record.Version}
		g = group{groupRecord: record, mode: f.site.modeOf(record.Instance.Mode, f.site.compartmentOf(record.Instance.Compute))}
		g.id, err = g.mode.find(ctx, g.Name)
	}
	if err == nil && g.id != "" {
		err = g.mode.read(ctx, &g)
	}
	// It may have been deleted since it was listed. If it is listed still, the 404 is a denial.
	if unseen(err) && g.id != "" && f.foreign == nil {
		if id, findErr := g.mode.find(ctx, g.Name); findErr == nil && id == "" {
			return group{groupRecord: record, mode: g.mode}, nil
		}
	}
	f.remember(func() {
		for i, m := range g.machines {
			if g.machines[i].Group = g.Name; f.dismissed[m.ID] {
				g.machines[i].State = nodegroup.Terminating
			}
		}
	})
	return g, err
}

// groups reads them all, as far as their own services know them.
func (f *fleet) groups(ctx context.Context) ([]group, fleetState, error) {
	state, _, err := f.site.readState(ctx)
	if err != nil {
		return nil, state, err
	}
	records := slices.SortedFunc(maps.Values(state.Groups), func(a, b groupRecord) int { return cmp.Compare(a.Name, b.Name) })
	if f.foreign != nil {
		records = []groupRecord{f.foreign.groupRecord}
	}
	groups := make([]group, len(records))
	var reads errgroup.Group
	reads.SetLimit(8)
	for i, record := range records {
		reads.Go(func() (err error) { groups[i], err = f.open(ctx, record); return err })
	}
	err = reads.Wait()
	return slices.DeleteFunc(groups, func(g group) bool { return g.id == "" }), state, err
}

func (f *fleet) group(ctx context.Context, pool string) (group, error) {
	state, _, err := f.site.readState(ctx)
	var g group
	if record, known := state.Groups[pool]; err == nil && (known || f.foreign != nil) {
		g, err = f.open(ctx, record)
	}
	if err == nil && g.id == "" {
		err = fmt.Errorf("pool %s: %w", pool, nodegroup.ErrNotFound)
	}
	return g, err
}

func (f *fleet) List(ctx context.Context) (nodegroup.Inventory, error) {
	inventory := nodegroup.Inventory{At: time.Now()}
	groups, state, err := f.groups(ctx)
	if err != nil {
		return inventory, fmt.Errorf("listing the pools: %w", err)
	}
	listed, seen := map[string][]core.Instance{}, map[string]string{}
	for _, g := range groups {
		virtual := g.Instance.Mode == okeconfig.VirtualNodePool
		reported := nodegroup.Group{GroupSpec: g.GroupSpec, Strategy: nodegroup.Surge, Desired: g.size, Failure: g.failure, ProviderPicksMachine: virtual, Updating: virtual && g.updating}
		if virtual {
			reported.Strategy = nodegroup.Delegated
		}
		if g.Changing || g.stale {
			// So it is put again.
			reported.UserData = ""
		}
		if f.foreign != nil {
			reported.Max = g.size
		}
		inventory.Groups = append(inventory.Groups, reported)
		if compartment := f.site.compartmentOf(g.Instance.Compute); !virtual {
			if _, has := listed[compartment]; !has {
				if listed[compartment], err = f.site.listInstances(ctx, compartment); err != nil {
					return inventory, fmt.Errorf("listing the machines: %w", err)
				}
			}
			if g.machines, err = f.complete(ctx, g, listed[compartment]); err != nil {
				return inventory, err
			}
		}
		for _, m := range g.machines {
			if m.Node, m.Marks, seen[m.ID] = m.ID, state.Marks[m.ID], g.Name; m.Address.IsValid() {
				// That is how OKE names nodes.
				m.Node = m.Address.String()
			}
			m.Boot.Step, m.Boot.Done = "its node to join", m.Boot.Failure == ""
			inventory.Machines = append(inventory.Machines, m)
		}
	}
	slices.SortFunc(inventory.Machines, func(a, b nodegroup.Machine) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	f.remember(func() { f.seen = seen })
	return inventory, nil
}

// complete adds what Compute knows of a group's machines, and those that have left the group to be terminated.
func (f *fleet) complete(ctx context.Context, g group, instances []core.Instance) (machines []nodegroup.Machine, err error) {
	members := map[string]nodegroup.Machine{}
	for _, m := range g.machines {
		members[m.ID] = m
	}
	for _, i := range instances {
		m, member := members[value(i.Id)]
		delete(members, m.ID)
		var dismissed bool
		f.remember(func() { dismissed = f.dismissed[value(i.Id)] })
		ending := dismissed || i.LifecycleState == core.InstanceLifecycleStateTerminating
		if i.LifecycleState == core.InstanceLifecycleStateTerminated || !member && (!ending || i.FreeformTags[clusterTag] != f.site.owner() || i.FreeformTags[resourceTag] != g.Name) {
			continue
		}
		m.ID, m.Group, m.Zone, m.Revision, m.Started = value(i.Id), g.Name, value(i.AvailabilityDomain), i.Metadata[revisionKey], value(i.TimeCreated).Time
		switch {
		case ending, m.State == nodegroup.Terminating:
			m.State = nodegroup.Terminating
		case i.LifecycleState == core.InstanceLifecycleStateStopped:
			m.State = nodegroup.Dead
		case i.LifecycleState == core.InstanceLifecycleStateProvisioning, i.LifecycleState == core.InstanceLifecycleStateStarting:
			m.State = nodegroup.Pending
		default:
			m.State = nodegroup.Running
		}
		if m.Address, err = f.addressOf(ctx, i, m); err != nil {
			return nil, err
		}
		machines = append(machines, m)
	}
	for _, m := range members {
		if m.State != nodegroup.Terminating {
			// Compute does not list it yet.
			m.State, m.Revision, m.Started = nodegroup.Pending, g.Revision, time.Now()
			machines = append(machines, m)
		}
	}
	return machines, nil
}

// addressOf takes two calls, and so is remembered.
func (f *fleet) addressOf(ctx context.Context, i core.Instance, m nodegroup.Machine) (address netip.Addr, err error) {
	f.remember(func() {
		address = cmp.Or(m.Address, f.addresses[m.ID])
		f.addresses[m.ID] = address
	})
	if address.IsValid() || m.State == nodegroup.Terminating || i.LifecycleState == core.InstanceLifecycleStateProvisioning {
		return address, nil
	}
	attachments, err := pages(func(page *string) ([]core.VnicAttachment, *string, error) {
		out, err := f.site.compute.ListVnicAttachments(ctx, core.ListVnicAttachmentsRequest{CompartmentId: i.CompartmentId, InstanceId: i.Id, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	// Another machine's address would have another node drained.
	attachments = slices.DeleteFunc(attachments, func(a core.VnicAttachment) bool { return a.VnicId == nil || value(a.InstanceId) != value(i.Id) })
	for _, attachment := range attachments {
		out, err := f.site.network.GetVnic(ctx, core.GetVnicRequest{VnicId: attachment.VnicId})
		if err != nil && !unseen(err) {
			return address, explain(err)
		} else if value(out.IsPrimary) {
			address, _ = netip.ParseAddr(value(out.PrivateIp))
			f.remember(func() { f.addresses[m.ID] = address })
			break
		}
	}
	return address, err
}

// Watch polls, since OCI has no watch.
func (f *fleet) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	retry.Sleep(ctx, time.Until(seen.At.Add(5*time.Second)))
	return ctx.Err()
}
