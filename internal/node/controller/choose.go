package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// repairInput is everything that the choice of a machine to replace depends on.
type repairInput struct {
	now      time.Time
	machines []nodegroup.Machine
	pools    map[string]boot.PoolSettings
	cluster  roll.Cluster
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
		irreplaceable := slices.IndexFunc(node.Pods, func(pod roll.Pod) bool {
			return (pod.Kind == forecast.Bare || pod.Kind == forecast.LastJobAttempt) && !pod.Terminating
		})
		switch count := down[machine.Group]; {
		case count > 1 && count*5 > size[machine.Group]:
			// So many failures at once suggest a cause that new machines would share.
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
