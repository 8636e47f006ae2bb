package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll"
)

// This file says what makes a cluster unhealthy, apart from single machines. `up`, `plan` and
// `status` all go by it.

// apiProblems are those that the view of the cluster shows.
func (s *session) apiProblems() []string {
	if unknown := s.kubernetes().APIError; unknown != nil {
		return []string{"the API does not answer: " + unknown.Error()}
	}
	if trouble := s.dnsTrouble(); trouble != "" {
		return []string{"DNS is down: " + trouble}
	}
	return nil
}

// probeFunc is probeNetwork, or a quicker form of it.
type probeFunc func(context.Context, nodegroup.Machine) ([]boot.FailedCheck, error)

// probeTwice is quick, and takes no single lost packet for a fault.
func (s *session) probeTwice(ctx context.Context, machine nodegroup.Machine) ([]boot.FailedCheck, error) {
	failed, err := s.probeNetworkOnce(ctx, machine)
	if len(failed) == 0 {
		return nil, err
	}
	return s.probeNetworkOnce(ctx, machine)
}

// networkProblems probes the newest Ready node of each pool, or of the control plane if there is no other.
// What it could not probe is a warning, since drover's way to a machine is not the pods'.
func (s *session) networkProblems(ctx context.Context, fleet nodegroup.Inventory, probe probeFunc) (problems, warnings []string) {
	if s.isHosted() || len(s.apiProblems()) > 0 {
		return nil, nil
	}
	var machines []nodegroup.Machine
	for _, machine := range slices.Backward(s.readyMachines(fleet)) {
		probed := slices.ContainsFunc(machines, func(other nodegroup.Machine) bool { return other.Group == machine.Group })
		if !probed && machine.Group != etcdPool {
			machines = append(machines, machine)
		}
	}
	if len(machines) > 1 {
		machines = slices.DeleteFunc(machines, func(m nodegroup.Machine) bool { return m.Group == controlPlane })
	}
	found, unprobed := make([][]string, len(machines)), make([][]string, len(machines))
	var probes sync.WaitGroup
	for i, machine := range machines {
		probes.Go(func() {
			failed, err := probe(ctx, machine)
			if err != nil && !errors.Is(err, errors.ErrUnsupported) {
				unprobed[i] = []string{"the pod network could not be probed: " + err.Error()}
			}
			for _, check := range failed {
				found[i] = append(found[i], fmt.Sprintf("on %s, %s", machine.Node, check))
			}
		})
	}
	probes.Wait()
	return slices.Concat(found...), slices.Concat(unprobed...)
}

// readyMachines lists those whose nodes are Ready and in service, the oldest first.
func (s *session) readyMachines(fleet nodegroup.Inventory) []nodegroup.Machine {
	nodes := s.kubernetes().Nodes
	machines := slices.DeleteFunc(liveMachines(fleet), func(m nodegroup.Machine) bool {
		node := nodes[m.Node]
		// A node's routes and rules come a moment after it is Ready.
		starting := time.Since(node.ReadyChanged) < time.Minute && slices.ContainsFunc(node.Daemons, func(daemon roll.Daemon) bool { return !daemon.Ready })
		return !node.Ready || starting || !m.Marks.RemovalStarted.IsZero()
	})
	slices.SortStableFunc(machines, func(a, b nodegroup.Machine) int { return a.Started.Compare(b.Started) })
	return machines
}

// problems asks the API, etcd and the pod network at once.
func (s *session) problems(ctx context.Context, fleet nodegroup.Inventory, probe probeFunc) (problems, warnings []string) {
	var etcd []string
	var asking sync.WaitGroup
	asking.Go(func() { etcd = s.controlPlaneProblems(ctx, fleet) })
	network, warnings := s.networkProblems(ctx, fleet, probe)
	asking.Wait()
	return slices.Concat(s.apiProblems(), network, etcd), warnings
}

// askHealth starts to ask what problems does, beside the rest of a plan. The answer is left out of an
// `up` that has work to do, since that ends with checkHealth.
func (w *work) askHealth(ctx context.Context) (collect func()) {
	if !w.exists() || w.blind != nil || w.restore != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	found := make(chan []string, 1)
	cluster, fleet := *w.session, w.fleet
	go func() {
		// A plan may be made with credentials that can run nothing on a machine.
		problems, _ := cluster.problems(ctx, fleet, cluster.probeTwice)
		found <- problems
	}()
	return func() {
		defer cancel()
		if w.options.looking || w.idle && len(w.Changes) == 0 {
			w.Problems = <-found
			w.idle = w.idle && len(w.Problems) == 0
		}
	}
}

// recoveryTime lets the agents clear an alarm of etcd's, or a new member catch up.
const recoveryTime = time.Minute

// checkHealth ends a run, so that it succeeds only if `status` would say healthy.
func (w *work) checkHealth(ctx context.Context) error {
	if w.options.NoWait {
		return nil
	}
	for deadline := time.Now().Add(recoveryTime); ; {
		fleet, err := w.site.Nodes.List(ctx)
		if err != nil {
			return err
		}
		problems, warnings := w.problems(ctx, fleet, w.probeNetwork)
		if len(problems) == 0 {
			for _, warning := range warnings {
				w.Progress.Note(warning)
			}
			return nil
		}
		w.Progress.Step("the cluster to be healthy: "+problems[0], "wait", false)
		if time.Now().After(deadline) {
			return errors.New("the cluster is not healthy: " + strings.Join(problems, "; "))
		}
		if !retry.Sleep(ctx, 2*time.Second) {
			return context.Cause(ctx)
		}
		w.Progress.Step("the cluster to be healthy: "+problems[0], "wait", true)
	}
}

// probeNewMachine is the engine's NetworkProbe. A check that also fails on the oldest node is no
// verdict on this one, and the run may be what fixes it.
func (s *session) probeNewMachine(ctx context.Context, id string) error {
	fleet, err := s.site.Nodes.List(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", roll.ErrInconclusive, err)
	}
	machine, _ := fleet.Machine(id)
	failed, err := s.probeNetwork(ctx, machine)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", roll.ErrInconclusive, err)
	case len(failed) == 0:
		return nil
	}
	others := slices.DeleteFunc(s.readyMachines(fleet), func(m nodegroup.Machine) bool {
		return m.Group == etcdPool || m.Revision == machine.Revision
	})
	var before []boot.FailedCheck
	if len(others) > 0 {
		before, _ = s.probeTwice(ctx, others[0]) // without an answer, the new machine's stands
	}
	var errs []error
	for _, check := range failed {
		if !slices.ContainsFunc(before, func(other boot.FailedCheck) bool { return other.Check == check.Check }) {
			errs = append(errs, errors.New(check.String()))
		}
	}
	return errors.Join(errs...)
}

func brokenDaemonWarnings(decision roll.Decision) []string {
	var warnings []string
	for _, name := range decision.BrokenDaemons {
		warnings = append(warnings, "DaemonSet "+name+" is ready on no node, so no machine is judged by it")
	}
	return warnings
}
