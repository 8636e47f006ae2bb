package cluster

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

// Status is how a cluster stands. Its JSON is what `status` prints.
type Status struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Kubernetes string `json:"kubernetes"`
	Server     string `json:"server"`
	Healthy    bool   `json:"healthy"`
	// Problems are what is wrong, apart from single machines.
	Problems []string `json:"problems,omitempty"`
	// LockedBy and PausedBy name a person and a command.
	LockedBy string            `json:"lockedBy,omitempty"`
	PausedBy string            `json:"pausedBy,omitempty"`
	Pools    []roll.PoolStatus `json:"pools"`
	// Expected is how many workers there should be, and Draining how many of those are in pools with `drain`.
	Expected int                   `json:"expected"`
	Draining int                   `json:"draining"`
	Machines []MachineStatus       `json:"machines"`
	Failed   []report.FailedChange `json:"failed,omitempty"`
	Addons   []AddonStatus         `json:"addons,omitempty"`
	Etcd     etcd.Members          `json:"etcd,omitempty"`
	// NextExpiry is the authority's or control-plane certificate that expires first.
	NextExpiry   Certificate       `json:"nextExpiry,omitzero"`
	LastSnapshot *backup.Snapshot  `json:"lastSnapshot,omitempty"`
	Cloud        *provider.Outputs `json:"cloud,omitempty"`
	// Warnings need attention, and do not make the cluster unhealthy yet.
	Warnings []string `json:"warnings,omitempty"`
}

// MachineStatus is one machine.
type MachineStatus struct {
	roll.MachineStatus
	Role     nodegroup.Role `json:"role"`
	Address  netip.Addr     `json:"address"`
	Zone     string         `json:"zone,omitempty"`
	Revision string         `json:"revision"`
	Started  time.Time      `json:"started"`
}

const unknownPhase roll.Phase = "unknown"

// Status calls show with how the cluster stands, and again on every change for as long as show
// returns true. It takes no lock, and asks no source for versions.
func (c *Cluster) Status(ctx context.Context, show func(Status) (more bool)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := c.open(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(s.watch(ctx), s.consultCatalogue(ctx)); err != nil {
		return err
	}
	var outputs *provider.Outputs
	if s.site.Outputs != nil {
		found, err := s.site.Outputs(ctx)
		if outputs = &found; err != nil {
			return err
		}
	}
	var inspections []inspection
	var network, unprobed []string
	var inspected time.Time
	var addons []AddonStatus
	var addonsErr error
	for ctx.Err() == nil {
		fleet, err := s.site.Nodes.List(ctx)
		if err != nil {
			return err
		}
		if time.Since(inspected) > inspectEvery {
			var asking sync.WaitGroup
			asking.Go(func() { network, unprobed = s.networkProblems(ctx, fleet, s.probeTwice) })
			inspections, inspected = s.inspectControlPlane(ctx, fleet), time.Now()
			asking.Wait()
			addons, addonsErr = s.addonStatuses(ctx)
		}
		status, err := s.status(ctx, fleet, network)
		status.Warnings = append(status.Warnings, unprobed...)
		if status.Cloud = outputs; err == nil && !s.isHosted() {
			err = s.addControlPlane(ctx, &status, inspections)
		}
		if status.addAddons(addons, addonsErr); err != nil || !show(status) {
			return err
		}
		clock := runner.RealClock{Driver: s.site.Nodes}
		if s.view != nil {
			clock.Cluster = s.view.Changed()
		}
		clock.Wait(ctx, time.Now().Add(2*time.Second), fleet)
		if s.record, _, err = readRecord(ctx, s.store); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func (s *session) status(ctx context.Context, fleet nodegroup.Inventory, network []string) (Status, error) {
	status := Status{Name: s.record.Name, ID: s.record.ID, Kubernetes: cmp.Or(s.plane.Running, s.record.Versions.Kubernetes), Server: s.publicServer(), Machines: []MachineStatus{}}
	began := time.Now()
	if locked, ok := errors.AsType[*store.LockedError](store.CheckUnlocked(ctx, s.store)); ok {
		status.LockedBy, began = locked.Holder.String(), locked.Holder.Since
	}
	paused, err := store.PausedBy(ctx, s.store)
	if err != nil {
		return status, err
	} else if paused != nil {
		status.PausedBy = paused.String()
	}

	w := &work{session: s, fleet: fleet}
	w.settings, _, err = store.Read[boot.Settings](ctx, s.store, store.SettingsKey)
	if err != nil {
		return status, err
	}
	if err := w.readPools(s.offline); err != nil {
		return status, err
	}
	w.stageTraits()
	for _, p := range w.pools {
		if w.rolledBack(p) && !p.deleted {
			status.Failed = append(status.Failed, w.failedChange(p))
		}
	}
	snapshot := w.snapshot()
	snapshot.State.Started = began
	decision := roll.Decide(snapshot)
	status.Pools, status.Warnings = decision.Pools, brokenDaemonWarnings(decision)

	status.Problems = slices.Concat(s.apiProblems(), network)
	if s.record.Deleting {
		status.Problems = append(status.Problems, "the cluster is half destroyed; `drover down` finishes")
	}
	if s.record.Restoring != nil {
		status.Problems = append(status.Problems, "the cluster is half restored; `drover restore` finishes")
	}
	status.Healthy = len(status.Problems) == 0 && (len(fleet.Machines) > 0 || s.isHosted())
	machines := make(map[string]nodegroup.Machine, len(fleet.Machines))
	for _, machine := range fleet.Machines {
		machines[machine.ID] = machine
	}
	for _, m := range decision.Machines {
		machine := machines[m.ID]
		group, _ := fleet.Group(machine.Group)
		// To the engine, a node that it cannot see has yet to join.
		if booted := machine.Boot.Done || machine.Boot == (nodegroup.BootStatus{}); snapshot.Cluster.APIError != nil && m.Phase == roll.Booting && machine.State == nodegroup.Running && booted {
			m.Phase, m.Waiting, m.Until = unknownPhase, "it runs, but the API does not answer", time.Time{}
		}
		status.Machines = append(status.Machines, MachineStatus{m, group.Role, machine.Address, machine.Zone, machine.Revision, machine.Started})
		status.Healthy = status.Healthy && m.Ready
	}
	for _, m := range fleet.Bastions {
		bastion := roll.MachineStatus{ID: m.ID, Node: m.Node, Pool: string(nodegroup.Bastion), Current: true, Ready: m.State == nodegroup.Running, Phase: roll.Booting}
		if bastion.Ready {
			bastion.Phase = roll.Serving
		}
		status.Machines = append(status.Machines, MachineStatus{bastion, nodegroup.Bastion, m.Address, m.Zone, m.Revision, m.Started})
	}
	for _, pool := range decision.Pools {
		status.Healthy = status.Healthy && pool.Serving >= pool.Size
		if given, isWorkers := s.File.Pools[pool.Name]; isWorkers {
			if status.Expected += pool.Size; given.Drain {
				status.Draining += pool.Size
			}
		}
	}
	for _, group := range fleet.Groups {
		if group.Failure != "" {
			status.Problems, status.Healthy = append(status.Problems, "pool "+group.Name+" cannot launch: "+group.Failure), false
		}
	}
	return status, nil
}

// inspectEvery is how often a watch asks the machines, which costs more than looking at the rest.
const inspectEvery = 10 * time.Second
