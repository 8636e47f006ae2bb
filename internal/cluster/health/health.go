// Package health decides what makes a cluster unhealthy, apart from single machines. `up`, `plan`
// and `status` all use it, so they agree.
package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

// Monitor watches one cluster.
type Monitor struct {
	// View is nil if the API cannot be watched, and Unavailable then says why.
	View        *kube.View
	Unavailable error
	// DNSProblem says why cluster DNS is down, or is empty.
	DNSProblem func() string
	// Prober is nil if drover cannot run commands on the machines.
	Prober *Prober
}

// State is the cluster now.
func (m Monitor) State() kubestate.Cluster {
	if m.View == nil {
		return kubestate.Cluster{APIError: m.Unavailable}
	}
	return m.View.State()
}

// APIProblems are those that the API shows.
func (m Monitor) APIProblems() []string {
	if err := m.State().APIError; err != nil {
		return []string{"the API does not answer: " + err.Error()}
	}
	if problem := m.DNSProblem(); problem != "" {
		return []string{"DNS is down: " + problem}
	}
	return nil
}

// AwaitAPI waits until the API answers.
func (m Monitor) AwaitAPI(ctx context.Context, progress report.Progress) error {
	return m.Await(ctx, progress, "the Kubernetes API", func() string {
		if err := m.View.State().APIError; err != nil {
			return err.Error()
		}
		return ""
	})
}

// Await watches the cluster until problem is empty.
func (m Monitor) Await(ctx context.Context, progress report.Progress, what string, problem func() string) error {
	if problem() == "" {
		return nil
	}
	return report.Step(progress, what, "wait", func() error {
		deadline := time.After(state.DefaultRoll.JoinTimeout)
		for problem() != "" {
			select {
			case <-m.View.Changed():
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-deadline:
				return fmt.Errorf("%s was not ready within %s: %s", what, state.DefaultRoll.JoinTimeout, problem())
			}
		}
		return nil
	})
}

// Findings is what the machines say about the pod network and etcd.
type Findings struct {
	Network []string
	// Unprobed are only warnings, since drover reaches a machine by another path than pods do.
	Unprobed    []string
	Inspections []remote.Inspection
}

// Check probes the pod network and inspects etcd in parallel.
func (m Monitor) Check(ctx context.Context, inventory nodegroup.Inventory, probe ProbeFunc) (found Findings) {
	if m.Prober == nil {
		return found
	}
	var inspecting sync.WaitGroup
	inspecting.Go(func() { found.Inspections = InspectControlPlane(ctx, m.Prober.Infra, inventory) })
	if len(m.APIProblems()) == 0 {
		found.Network, found.Unprobed = m.probePools(ctx, inventory, probe)
	}
	inspecting.Wait()
	return found
}

// Problems lists everything that makes the cluster unhealthy.
func (m Monitor) Problems(found Findings) []string {
	return slices.Concat(m.APIProblems(), found.Network, EtcdProblems(found.Inspections))
}

// probePools probes the newest Ready node of each pool, or of the control plane if there is no other.
func (m Monitor) probePools(ctx context.Context, inventory nodegroup.Inventory, probe ProbeFunc) (problems, unprobed []string) {
	var machines []nodegroup.Machine
	for _, machine := range slices.Backward(m.readyMachines(inventory)) {
		if !slices.ContainsFunc(machines, func(other nodegroup.Machine) bool { return other.Group == machine.Group }) {
			machines = append(machines, machine)
		}
	}
	if len(machines) > 1 {
		machines = slices.DeleteFunc(machines, state.IsControl)
	}
	failed := make([][]boot.FailedCheck, len(machines))
	errs := make([]error, len(machines))
	var probes sync.WaitGroup
	for i, machine := range machines {
		probes.Go(func() { failed[i], errs[i] = probe(*m.Prober, ctx, machine) })
	}
	probes.Wait()
	for i, err := range errs {
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			unprobed = append(unprobed, "the pod network could not be probed: "+err.Error())
		}
		for _, check := range failed[i] {
			problems = append(problems, fmt.Sprintf("on %s, %s", machines[i].Node, check))
		}
	}
	return problems, unprobed
}

// readyMachines lists those, other than etcd's, whose nodes are Ready and in service, the oldest first.
func (m Monitor) readyMachines(inventory nodegroup.Inventory) []nodegroup.Machine {
	nodes := m.State().Nodes
	machines := slices.DeleteFunc(remote.Running(inventory), func(machine nodegroup.Machine) bool {
		node := nodes[machine.Node]
		// A node's routes and rules come a moment after it is Ready.
		hasUnreadyDaemon := slices.ContainsFunc(node.Daemons, func(d kubestate.Daemon) bool { return !d.Ready })
		starting := hasUnreadyDaemon && time.Since(node.ReadyChanged) < time.Minute
		serving := node.Ready && !starting && machine.Marks.RemovalStarted.IsZero()
		return !serving || machine.Group == state.Etcd
	})
	slices.SortStableFunc(machines, func(a, b nodegroup.Machine) int { return a.Started.Compare(b.Started) })
	return machines
}

// recoveryTimeout lets the agents clear an etcd alarm, or a new member catch up.
const recoveryTimeout = time.Minute

// AwaitHealthy succeeds only if `status` would say that the cluster is healthy.
func (m Monitor) AwaitHealthy(ctx context.Context, groups nodegroup.Groups, progress report.Progress) error {
	for deadline := time.Now().Add(recoveryTimeout); ; {
		inventory, err := groups.List(ctx)
		if err != nil {
			return err
		}
		found := m.Check(ctx, inventory, Prober.WithRetries)
		problems := m.Problems(found)
		if len(problems) == 0 {
			for _, warning := range found.Unprobed {
				progress.Note(warning)
			}
			return nil
		}
		progress.Step("the cluster to be healthy: "+problems[0], "wait", false)
		if time.Now().After(deadline) {
			return errors.New("the cluster is not healthy: " + strings.Join(problems, "; "))
		}
		if !retry.Sleep(ctx, 2*time.Second) {
			return context.Cause(ctx)
		}
		progress.Step("the cluster to be healthy: "+problems[0], "wait", true)
	}
}

// ProbeNewMachine is the roll engine's network probe. It ignores a check that also fails on the
// oldest node, since the new machine did not cause that, and the run may be what fixes it.
func (m Monitor) ProbeNewMachine(ctx context.Context, id string) error {
	if m.Prober == nil {
		return fmt.Errorf("drover cannot run commands on this target's machines: %w", errors.ErrUnsupported)
	}
	inventory, err := m.Prober.Infra.Nodes.List(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", roll.ErrInconclusive, err)
	}
	machine, _ := inventory.Machine(id)
	failed, err := m.Prober.WithRetries(ctx, machine)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w: %w", roll.ErrInconclusive, err)
	}
	if err != nil || len(failed) == 0 {
		return err
	}
	older := slices.DeleteFunc(m.readyMachines(inventory), func(other nodegroup.Machine) bool { return other.Revision == machine.Revision })
	var baseline []boot.FailedCheck
	if len(older) > 0 {
		baseline, _ = m.Prober.Quick(ctx, older[0]) // without a baseline, every failure counts
	}
	for _, check := range failed {
		if !slices.ContainsFunc(baseline, func(other boot.FailedCheck) bool { return other.Check == check.Check }) {
			err = errors.Join(err, errors.New(check.String()))
		}
	}
	return err
}

const etcdSpaceAdvice = "delete objects, or raise controlPlane.etcdQuota and run `drover up`"

// InspectControlPlane asks the control-plane and etcd machines that have begun to boot.
func InspectControlPlane(ctx context.Context, infra provider.Cluster, inventory nodegroup.Inventory) []remote.Inspection {
	machines := remote.Running(inventory, state.ControlPlane, state.Etcd)
	return remote.Inspect(ctx, infra, slices.DeleteFunc(machines, func(m nodegroup.Machine) bool { return m.Boot == nodegroup.BootStatus{} }))
}

// EtcdMembers prefers the report of a machine that sees a quorum.
func EtcdMembers(inspections []remote.Inspection) (members etcd.Members) {
	for _, inspection := range inspections {
		if inspection.Etcd.HasQuorum() || members == nil {
			members = inspection.Etcd
		}
	}
	return members
}

// EtcdProblems says why etcd is not healthy.
func EtcdProblems(inspections []remote.Inspection) (problems []string) {
	members := EtcdMembers(inspections)
	for _, inspection := range inspections {
		if members == nil && inspection.EtcdError != "" {
			return []string{fmt.Sprintf("etcd cannot be reached from %s: %s", inspection.Machine.Node, inspection.EtcdError)}
		}
	}
	for _, member := range members {
		if !member.Healthy {
			problems = append(problems, fmt.Sprintf("etcd member %s is not healthy", member))
		}
	}
	for _, alarm := range members.Alarms() {
		advice := "`drover restore` rebuilds it from a snapshot"
		if alarm == etcd.NoSpace {
			advice = "the agents clear it if compacting makes room; if it stays, " + etcdSpaceAdvice
		}
		problems = append(problems, fmt.Sprintf("etcd has the alarm %s, and refuses writes: %s", alarm, advice))
	}
	return problems
}

// EtcdWarnings lists what needs attention before it makes etcd unhealthy.
func EtcdWarnings(inspections []remote.Inspection, wantedQuota int64) (warnings []string) {
	answered := slices.ContainsFunc(inspections, func(i remote.Inspection) bool { return i.Err == nil })
	if len(inspections) > 0 && !answered {
		return []string{"etcd's state is unknown, because no machine answered: " + inspections[0].Err.Error()}
	}
	members := EtcdMembers(inspections)
	fullest, found := members.Fullest()
	if !found || slices.Contains(members.Alarms(), etcd.NoSpace) {
		return nil
	}
	if fullest.NearQuota() {
		warnings = append(warnings, fmt.Sprintf("etcd's database is %s, near its quota of %s: %s",
			etcd.FormatSize(fullest.Size), etcd.FormatSize(fullest.Quota), etcdSpaceAdvice))
	}
	if fullest.Quota > wantedQuota && !etcd.FitsQuota(fullest.SizeInUse, wantedQuota) {
		warnings = append(warnings, fmt.Sprintf("etcd keeps a quota of %s, because its %s of data is too much for the file's %s: %s",
			etcd.FormatSize(fullest.Quota), etcd.FormatSize(fullest.SizeInUse), etcd.FormatSize(wantedQuota), etcdSpaceAdvice))
	}
	return warnings
}
