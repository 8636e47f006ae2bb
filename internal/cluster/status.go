package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/maintenance"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/rollstatus"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

// Status is a cluster's present condition. Its JSON is what `status` prints.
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
	Pools    []rollstatus.Pool `json:"pools"`
	// Expected is how many workers there should be, and Draining how many of those are in pools with `drain`.
	Expected int                   `json:"expected"`
	Draining int                   `json:"draining"`
	Machines []MachineStatus       `json:"machines"`
	Failed   []report.FailedChange `json:"failed,omitempty"`
	Addons   []AddonStatus         `json:"addons,omitempty"`
	controlplane.Status
	Maintenance *report.Maintenance `json:"maintenance,omitempty"`
	Cloud       *provider.Outputs   `json:"cloud,omitempty"`
	// Warnings need attention, and do not make the cluster unhealthy yet.
	Warnings []string `json:"warnings,omitempty"`
	// Drift is what was done outside drover. It does not affect Healthy.
	Drift []resource.Drift `json:"drift"`
	// APIError says why the API cannot be read, which leaves each machine's readiness unknown.
	APIError error `json:"-"`
}

// CannotTell returns an error if the API refuses the operator, which says nothing about the cluster's health.
func (s Status) CannotTell() error {
	if apierrors.IsUnauthorized(s.APIError) || apierrors.IsForbidden(s.APIError) {
		return fmt.Errorf("cannot tell whether cluster %s is healthy, because its API refuses these credentials: %w", s.Name, s.APIError)
	}
	return nil
}

// MachineStatus is one machine.
type MachineStatus struct {
	rollstatus.Machine
	Role     nodegroup.Role `json:"role"`
	Address  netip.Addr     `json:"address"`
	Zone     string         `json:"zone,omitempty"`
	Revision string         `json:"revision"`
	Started  time.Time      `json:"started"`
}

const (
	unknownPhase rollstatus.Phase = "unknown"
	// slowCheckInterval is how often a watch checks the machines and the add-ons, which is slow.
	slowCheckInterval = 10 * time.Second
)

// slowChecks are the parts of a status that are refreshed only every slowCheckInterval.
type slowChecks struct {
	at time.Time
	health.Findings
	addons    []AddonStatus
	addonsErr error
}

// Status calls show with the cluster's status, and again on every change for as long as show
// returns true. It takes no lock, and asks a source for versions only if maintenance follows them.
func (c *Cluster) Status(ctx context.Context, show func(Status) (more bool)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, stored, err := c.open(ctx)
	if err != nil {
		return err
	}
	monitor, watchErr := conn.plane.Watch(ctx, stored)
	catalog, err := conn.plane.ReadCatalog(ctx, stored)
	if err := errors.Join(watchErr, err); err != nil {
		return err
	}
	inspected := conn.inspect(ctx, stored, catalog)
	var outputs *provider.Outputs
	if conn.Infra.Outputs != nil {
		found, err := conn.Infra.Outputs(ctx)
		if err != nil {
			return err
		}
		outputs = &found
	}
	clock := runner.RealClock{Driver: conn.Infra.Nodes}
	if monitor.View != nil {
		clock.Cluster = monitor.View.Changed()
	}
	var slow slowChecks
	var goal *maintenance.Goal
	var goalOf store.Version
	for ctx.Err() == nil {
		if time.Since(inspected.started) > inspectionInterval {
			inspected = conn.inspect(ctx, stored, catalog)
		}
		inventory, err := conn.Infra.Nodes.List(ctx)
		if err != nil {
			return err
		}
		if time.Since(slow.at) > slowCheckInterval {
			slow = slowChecks{Findings: monitor.Check(ctx, inventory, health.Prober.Quick), at: time.Now()}
			if conn.hasAddons(stored.Record) && monitor.State().APIError == nil {
				slow.addons, slow.addonsErr = conn.addonStatuses(ctx, stored)
			}
		}
		if goal == nil || goalOf != stored.Version {
			goal, goalOf = conn.lookUpUpdates(ctx, stored), stored.Version
		}
		observed := state.Observed{Stored: stored, Inventory: inventory, Catalog: catalog, Kubernetes: monitor.State()}
		status, err := conn.status(ctx, observed, monitor, slow)
		status.Cloud, status.Maintenance = outputs, goal.Outlook(observed, time.Now())
		findings := inspected.wait()
		status.Drift = withEditedGroups(findings.Drift, inventory)
		status.Warnings = append(status.Warnings, findings.Warnings...)
		if err != nil || !show(status) {
			return err
		}
		clock.Wait(ctx, time.Now().Add(2*time.Second), inventory)
		stored.Record, stored.Version, err = state.ReadRecord(ctx, conn.Store)
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func (c connection) status(ctx context.Context, observed state.Observed, monitor health.Monitor, slow slowChecks) (Status, error) {
	pausedBy, pauseErr := store.PausedBy(ctx, c.Store)
	settings, err := c.readSettings(ctx)
	if err := cmp.Or(pauseErr, err); err != nil {
		return Status{}, err
	}
	observed.Settings = settings
	record := observed.Record
	desired, err := c.plane.Resolve(state.Request{}, observed, record.ResolveOffline)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Name: record.Name, ID: record.ID, Server: record.PublicServer(), Addons: slow.addons, APIError: observed.Kubernetes.APIError,
		Kubernetes: cmp.Or(observed.Catalog.Managed.Running, record.Versions.Kubernetes), Problems: statusProblems(observed, monitor, slow),
	}
	snapshot := newSnapshot(observed, desired.Pools, poolActions{})
	snapshot.Options.AgentsEndKeep = c.plane.RunsControllers()
	if locked, is := errors.AsType[*store.LockedError](store.CheckUnlocked(ctx, c.Store)); is {
		status.LockedBy = locked.Holder.String()
		snapshot.State.Started = locked.Holder.Since
	}
	if pausedBy != nil {
		status.PausedBy = pausedBy.String()
	}
	for _, pool := range desired.Pools {
		if record.RolledBack(pool) && !pool.Deleted {
			status.Failed = append(status.Failed, record.FailedChange(pool))
		}
	}
	decision := roll.Decide(snapshot)
	status.Pools = decision.Pools
	status.Machines = machineStatuses(observed, decision)
	for _, pool := range decision.Pools {
		if given, isWorkers := c.File.Pools[pool.Name]; isWorkers {
			status.Expected += pool.Size
			if given.Drain {
				status.Draining += pool.Size
			}
		}
	}
	lacksControlPlane := len(observed.Inventory.Machines) == 0 && slices.ContainsFunc(desired.Pools, state.Pool.IsControl)
	status.Healthy = len(status.Problems) == 0 && !lacksControlPlane && allReady(observed, decision, slow.addons)
	var warnings []string
	status.Status, warnings, err = c.plane.Status(ctx, observed.Stored, slow.Findings)
	status.Warnings = slices.Concat(brokenDaemonWarnings(decision), slow.Unprobed, warnings, desired.Warnings)
	return status, err
}

func allReady(observed state.Observed, decision roll.Decision, addons []AddonStatus) bool {
	unready := func(machine rollstatus.Machine) bool { return !machine.Ready && !isKept(observed, machine.Node) }
	return !slices.ContainsFunc(decision.Machines, unready) &&
		!slices.ContainsFunc(decision.Pools, func(pool rollstatus.Pool) bool { return pool.Serving < pool.Size }) &&
		!slices.ContainsFunc(addons, func(addon AddonStatus) bool { return !addon.Ready })
}

func statusProblems(observed state.Observed, monitor health.Monitor, slow slowChecks) []string {
	problems := slices.Concat(monitor.APIProblems(), slow.Network)
	if observed.Record.Deleting {
		problems = append(problems, "the cluster is half destroyed; `drover down` finishes")
	}
	if observed.Record.Restoring != nil {
		problems = append(problems, "the cluster is half restored; `drover restore` finishes")
	}
	for _, group := range observed.Inventory.Groups {
		if group.Failure != "" {
			problems = append(problems, "pool "+group.Name+" cannot launch: "+group.Failure)
		}
	}
	problems = append(problems, health.EtcdProblems(slow.Inspections)...)
	if slow.addonsErr != nil {
		problems = append(problems, "add-ons cannot be read: "+slow.addonsErr.Error())
	}
	return problems
}

func machineStatuses(observed state.Observed, decision roll.Decision) []MachineStatus {
	statuses := []MachineStatus{}
	machines := map[string]nodegroup.Machine{}
	for _, machine := range observed.Inventory.Machines {
		machines[machine.ID] = machine
	}
	for _, status := range decision.Machines {
		m := machines[status.ID]
		group, _ := observed.Inventory.Group(m.Group)
		// Without the API, the engine reports every machine as not yet joined.
		booted := m.State == nodegroup.Running && (m.Boot.Done || m.Boot == nodegroup.BootStatus{})
		if booted && status.Phase == rollstatus.Booting && observed.Kubernetes.APIError != nil {
			status.Phase = unknownPhase
			status.Waiting, status.Until = "it runs, but the API does not answer", time.Time{}
		}
		statuses = append(statuses, MachineStatus{status, group.Role, m.Address, m.Zone, m.Revision, m.Started})
	}
	for _, m := range observed.Inventory.Bastions {
		status := rollstatus.Machine{ID: m.ID, Node: m.Node, Pool: string(nodegroup.Bastion), Current: true, Phase: rollstatus.Booting}
		if m.State == nodegroup.Running {
			status.Ready, status.Phase = true, rollstatus.Serving
		}
		statuses = append(statuses, MachineStatus{status, nodegroup.Bastion, m.Address, m.Zone, m.Revision, m.Started})
	}
	return statuses
}
