package controller

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/history"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

const (
	// repairKey has the id of the machine that a repair is working on, so that any leader can undo that.
	// The id is empty if someone else had already deregistered the machine from its load balancers.
	repairKey = store.ControlPrefix + "repair.json"
	// repairDrainTimeout leaves time to repair other machines if a PodDisruptionBudget blocks this one.
	repairDrainTimeout = 5 * time.Minute
	// bootGrace is how long a new machine may be NotReady without counting as down.
	bootGrace = 15 * time.Minute
	// repairReason is for the node's events.
	repairReason = "self-repair found it NotReady for too long"
)

var errRepairNotNeeded = errors.New("it has recovered, or the cluster is locked or paused")

// repairNodes deletes the nodes whose machines are gone, and replaces one machine that stays NotReady.
func (c *controller) repairNodes(ctx context.Context, downSince map[string]time.Time) error {
	// Read the nodes first, so that one without a machine cannot be a new one.
	nodes := c.cachedNodes()
	machines, pools, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	if err := c.undoRepair(ctx); err != nil {
		return err
	}
	if suspended, err := c.repairSuspended(ctx); suspended || err != nil {
		clear(downSince)
		return err
	}
	for name, node := range nodes {
		if _, exists := machines[name]; !exists && node.Labels[kube.PoolLabel] != "" {
			log.Printf("deleting node %s, whose machine is gone", name)
			change := history.Change{Action: "delete", Kind: "node", Name: name, Reason: "its machine is gone"}
			err := history.RecordAgent(ctx, c.Platform.Store, history.Cleanup, change, func() error { return kube.DeleteNode(ctx, c.Client, name) })
			if err != nil {
				return err
			}
		}
	}
	if c.Platform.Replace == nil {
		return nil
	}
	// Kept machines are out of service, so they are neither capacity nor broken.
	machines = maps.Clone(machines)
	maps.DeleteFunc(machines, func(name string, machine nodegroup.Machine) bool { return nodes[name].isKept() && isSurplus(machine) })
	input := repairInput{now: time.Now(), machines: slices.Collect(maps.Values(machines)), downSince: downSince, pools: pools}
	maps.DeleteFunc(downSince, func(name string, _ time.Time) bool {
		return machines[name].ID == "" || nodes[name].ready == corev1.ConditionTrue
	})
	for name, machine := range machines {
		ready := nodes[name].ready
		// Unknown means that the kubelet has reported before, and has stopped.
		booting := ready != corev1.ConditionUnknown && input.now.Sub(machine.Started) <= bootGrace
		if ready != corev1.ConditionTrue && !booting && downSince[name].IsZero() {
			downSince[name] = input.now
		}
	}
	if !slices.ContainsFunc(input.machines, input.isDue) {
		return nil
	}
	return c.replaceOne(ctx, input)
}

// repairSuspended is true while an operator has paused the cluster, is changing it or is restoring it.
func (c *controller) repairSuspended(ctx context.Context) (bool, error) {
	paused, pauseErr := store.PausedBy(ctx, c.Platform.Store)
	bootstrap, _, bootstrapErr := etcd.ReadBootstrap(ctx, c.Platform.Store)
	lockErr := store.CheckUnlocked(ctx, c.Platform.Store)
	if _, locked := errors.AsType[*store.LockedError](lockErr); locked {
		return true, nil
	}
	return paused != nil || bootstrap.Snapshot != "", errors.Join(pauseErr, bootstrapErr, lockErr)
}

// replaceOne watches every pod, so it is called only when a machine is due.
func (c *controller) replaceOne(ctx context.Context, input repairInput) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	view := kube.Watch(ctx, c.Client)
	defer view.FlushEvents()
	input.cluster = view.State()
	if input.cluster.APIError != nil {
		return input.cluster.APIError
	}
	candidates, skipped := input.choose()
	for _, machine := range candidates {
		change := history.Change{Action: "replace", Kind: "machine", Name: machine.Node, Reason: repairReason}
		err := history.RecordAgent(ctx, c.Platform.Store, history.Repair, change, func() error { return c.replace(ctx, view, machine) })
		if err == nil {
			break
		}
		skipped = append(skipped, fmt.Errorf("%s is not replaced: %w", machine.Node, err))
	}
	return errors.Join(skipped...)
}

// replace deregisters a machine from its load balancers, drains it as a roll would, removes its etcd member,
// and has its group launch another. It stops if the node recovers, or repairs are suspended.
func (c *controller) replace(ctx context.Context, view *kube.View, machine nodegroup.Machine) (err error) {
	idToRegister := machine.ID
	if machine.LoadBalancer == nodegroup.Deregistered {
		idToRegister = ""
	}
	if _, err := store.Write(ctx, c.Platform.Store, repairKey, idToRegister, store.Always); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.undoRepair(ctx))
		}
	}()
	whileDown, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for retry.Sleep(whileDown, time.Second) {
			if err := c.checkStillDown(whileDown, view, machine); err != nil {
				stop(err)
			}
		}
	}()

	if err := c.deregister(whileDown, machine); err != nil {
		return err
	}
	if err := c.drain(whileDown, drainOne(view, machine, repairReason)); err != nil {
		return err
	}
	if err := c.checkStillDown(whileDown, view, machine); err != nil {
		return err
	}
	if err := c.Etcd.RemoveMember(ctx, machine.Node); err != nil {
		return err
	}
	log.Printf("replacing %s, which has stayed NotReady", machine.Node)
	if err := c.Platform.Replace(ctx, machine.ID); err != nil {
		return err
	}
	message := "Replaced machine " + machine.ID + ", because " + repairReason
	view.RecordEvent(runner.Event{Node: machine.Node, Reason: runner.Replaced, Message: message})
	return c.Platform.Store.Delete(ctx, repairKey, store.Always)
}

func drainOne(view *kube.View, machine nodegroup.Machine, reason string) runner.Drain {
	nodes := func() []string { return []string{machine.Node} }
	return runner.Drain{Kubernetes: view, Nodes: nodes, Reason: reason, Timeout: repairDrainTimeout}
}

// checkStillDown returns the reason why a repair must stop, if there is one.
func (c *controller) checkStillDown(ctx context.Context, view *kube.View, machine nodegroup.Machine) error {
	suspended, err := c.repairSuspended(ctx)
	if err != nil {
		return err
	}
	state := view.State()
	switch {
	case state.APIError != nil:
		return state.APIError
	case suspended, state.Nodes[machine.Node].Ready:
		return errRepairNotNeeded
	}
	if volumes := state.LocalVolumes().On(machine); len(volumes) > 0 {
		return fmt.Errorf("it holds local PersistentVolume %s", volumes[0])
	}
	return nil
}

// deregister returns once a machine's load balancers have no connection to it.
func (c *controller) deregister(ctx context.Context, machine nodegroup.Machine) error {
	if c.Platform.SetBalanced == nil || machine.LoadBalancer == nodegroup.Deregistered {
		return nil
	}
	if err := c.Platform.SetBalanced(ctx, machine.ID, false); err != nil {
		return err
	}
	for {
		machines, _, err := c.refresh(ctx)
		if err != nil || machines[machine.Node].LoadBalancer != nodegroup.Draining {
			return err
		}
		if !retry.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}

// undoRepair returns a machine to service after an unfinished repair, which may be an earlier leader's.
func (c *controller) undoRepair(ctx context.Context) error {
	id, _, err := store.Read[string](ctx, c.Platform.Store, repairKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	if id != "" && c.Platform.SetBalanced != nil {
		if err := c.Platform.SetBalanced(ctx, id, true); err != nil && !errors.Is(err, nodegroup.ErrNotFound) {
			return err
		}
	}
	machines, _, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	events := kube.NewEventSender(c.Client)
	defer events.FlushEvents()
	for name, node := range c.cachedNodes() {
		machine, exists := machines[name]
		// A roll and a termination notice also cordon nodes, but each leaves its own mark.
		beingRemoved := !machine.Marks.RemovalStarted.IsZero() || !kube.TerminationTime(node.Node).IsZero()
		if exists && !beingRemoved && kube.IsCordonedByDrain(node.Node) {
			if err := kube.Uncordon(ctx, c.Client, node.Node); err != nil {
				return err
			}
			events.RecordEvent(runner.Event{Node: name, Reason: runner.Uncordoned, Message: "Self-repair has stopped, and has undone its drain"})
		}
	}
	return c.Platform.Store.Delete(ctx, repairKey, store.Always)
}

// repairInput is everything that the choice of a machine to replace depends on.
type repairInput struct {
	now      time.Time
	machines []nodegroup.Machine
	pools    map[string]boot.PoolSettings
	cluster  kubestate.Cluster
	// downSince is when this agent first saw each node NotReady. Kubernetes' own timestamps would count
	// an outage of the API, or the age of a restored snapshot, against a node.
	downSince map[string]time.Time
}

// isDue reports whether a machine has been down for longer than its pool's repairAfter.
func (in repairInput) isDue(machine nodegroup.Machine) bool {
	since, down := in.downSince[machine.Node]
	after := in.pools[machine.Group].RepairAfter
	overdue := down && after > 0 && in.now.Sub(since) >= after
	return overdue && machine.State != nodegroup.Terminating
}

// isWidespread is true of so many failures at once that new machines would probably share their cause.
func isWidespread(down, total int) bool { return down > 1 && down*5 > total }

// choose returns the machines that may be replaced, longest down first, and why it skips others that are due.
func (in repairInput) choose() (candidates []nodegroup.Machine, skipped []error) {
	size, down := map[string]int{}, map[string]int{}
	for _, machine := range in.machines {
		size[machine.Group]++
		if !in.cluster.Nodes[machine.Node].Ready {
			down[machine.Group]++
		}
	}
	volumes := in.cluster.LocalVolumes()
	for _, machine := range in.machines {
		node := in.cluster.Nodes[machine.Node]
		if !in.isDue(machine) || node.Ready {
			continue
		}
		skip := func(format string, args ...any) {
			skipped = append(skipped, fmt.Errorf("%s is not replaced: %s", machine.Node, fmt.Sprintf(format, args...)))
		}
		irreplaceable := slices.IndexFunc(node.Pods, func(pod kubestate.Pod) bool {
			return (pod.Kind == forecast.Bare || pod.Kind == forecast.LastJobAttempt) && !pod.Terminating
		})
		switch count := down[machine.Group]; {
		case isWidespread(count, size[machine.Group]):
			skip("%d of the %d machines of pool %s are down", count, size[machine.Group], machine.Group)
		case len(volumes.On(machine)) > 0:
			skip("it holds local PersistentVolume %s", volumes.On(machine)[0])
		case irreplaceable >= 0:
			skip("it holds pod %s, which no controller would run again", node.Pods[irreplaceable])
		case machine.Marks.Surplus != "" || !machine.Marks.RemovalStarted.IsZero():
			skip("an unfinished roll is removing it")
		default:
			candidates = append(candidates, machine)
		}
	}
	slices.SortStableFunc(candidates, func(a, b nodegroup.Machine) int { return in.downSince[a.Node].Compare(in.downSince[b.Node]) })
	return candidates, skipped
}
