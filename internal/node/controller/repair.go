// Package controller decides which broken machine the agents may replace with nobody watching.
package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// Situation is everything that the choice depends on.
type Situation struct {
	Now      time.Time
	Machines []nodegroup.Machine
	Cluster  roll.Cluster
	// DownSince is since when this agent itself has seen each node not Ready. Kubernetes' own
	// times would count an outage of the API, or the age of a restored snapshot, against a node.
	DownSince map[string]time.Time
	// After is how long each pool's nodes get to recover. A pool with none is never repaired.
	After map[string]time.Duration
}

// Due reports whether a node has been down for long enough.
func (s Situation) Due(machine nodegroup.Machine) bool {
	since, down := s.DownSince[machine.Node]
	after := s.After[machine.Group]
	return down && after > 0 && s.Now.Sub(since) >= after && machine.State != nodegroup.Terminating
}

// Choose returns the machines to replace, oldest trouble first, and why others that are due stay.
func Choose(s Situation) (replace []nodegroup.Machine, spared []error) {
	size, down := map[string]int{}, map[string]int{}
	for _, machine := range s.Machines {
		size[machine.Group]++
		if !s.Cluster.Nodes[machine.Node].Ready {
			down[machine.Group]++
		}
	}
	volumes := s.Cluster.LocalVolumes()
	for _, machine := range s.Machines {
		node := s.Cluster.Nodes[machine.Node]
		if !s.Due(machine) || node.Ready {
			continue
		}
		spare := func(format string, args ...any) {
			spared = append(spared, fmt.Errorf("%s is not replaced: %s", machine.Node, fmt.Sprintf(format, args...)))
		}
		irreplaceable := slices.IndexFunc(node.Pods, func(pod roll.Pod) bool {
			return (pod.Kind == forecast.Bare || pod.Kind == forecast.LastJobAttempt) && !pod.Terminating
		})
		switch count := down[machine.Group]; {
		case count > 1 && count*5 > size[machine.Group]:
			// So many at once point to a cause that new machines would share.
			spare("%d of the %d machines of pool %s are down", count, size[machine.Group], machine.Group)
		case len(volumes.On(machine)) > 0:
			spare("it holds local PersistentVolume %s", volumes.On(machine)[0])
		case irreplaceable >= 0:
			spare("it holds pod %s, which no controller would run again", node.Pods[irreplaceable])
		case machine.Marks.Surplus != "" || !machine.Marks.RemovalStarted.IsZero():
			spare("an unfinished roll is removing it")
		default:
			replace = append(replace, machine)
		}
	}
	slices.SortStableFunc(replace, func(a, b nodegroup.Machine) int { return s.DownSince[a.Node].Compare(s.DownSince[b.Node]) })
	return replace, spared
}
