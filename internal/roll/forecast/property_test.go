package forecast_test

import (
	"flag"
	"reflect"
	"slices"
	"testing"

	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/forecast/forecasttest"
)

var seeds = flag.Uint64("seeds", 1500, "how many random clusters to forecast")

// search tries every order of evictions and every choice of node.
type search struct {
	forecasttest.Scenario
	// gradual evicts one pod at a time, with the removed nodes cordoned. Otherwise all go at once.
	gradual bool
	// from has, for each workload, the nodes that its pods leave.
	from   [][]int
	wanted []bool
	seen   map[position]bool
}

type position struct {
	placement forecasttest.Placement
	moved     [8]int
}

// placeable is true if all pods of these workloads can move, whatever becomes of the others.
func placeable(s forecasttest.Scenario, refs []forecast.Ref) bool {
	for _, gradual := range []bool{false, true} {
		for _, preempt := range []bool{false, true} {
			for _, scaleUp := range []bool{true, false} {
				if searchFor(s, refs, gradual, preempt, scaleUp) {
					return true
				}
			}
		}
	}
	return false
}

func searchFor(s forecasttest.Scenario, refs []forecast.Ref, gradual, preempt, scaleUp bool) bool {
	x := search{Scenario: s, gradual: gradual, seen: map[position]bool{}}
	start := position{placement: s.Placement()}
	lowest := int32(forecasttest.HighPriority)
	for _, w := range s.Workloads {
		wanted := slices.Contains(refs, s.Ref(w))
		x.wanted = append(x.wanted, wanted)
		x.from = append(x.from, slices.DeleteFunc(slices.Clone(w.On), func(node int) bool { return !s.Moves(w, node) }))
		if wanted {
			lowest = min(lowest, w.Priority)
		}
	}
	x.Nodes = slices.Clone(s.Nodes)
	for node, n := range s.Nodes {
		x.Nodes[node].Cordoned = n.Cordoned || n.Change == forecast.Removed
		absent := n.Change == forecast.Removed && !gradual || n.Change == forecast.Optional && !scaleUp
		if absent {
			x.Nodes[node] = forecasttest.Node{}
		}
		for i, w := range s.Workloads {
			evicted := s.Moves(w, node) && !gradual
			preempted := preempt && w.Priority < lowest && !s.Moves(w, node)
			if absent || evicted || preempted {
				start.placement[i][node] = 0
			}
		}
	}
	return x.succeedsFrom(start)
}

func (x *search) succeedsFrom(at position) bool {
	if x.seen[at] {
		return false
	}
	x.seen[at] = true
	done := true
	for i, from := range x.from {
		if x.wanted[i] && at.moved[i] < len(from) {
			done = false
		}
	}
	if done {
		return true
	}
	for i, from := range x.from {
		if at.moved[i] == len(from) {
			continue
		}
		evicted := at
		evicted.moved[i]++
		if x.gradual {
			evicted.placement[i][from[at.moved[i]]]--
		}
		for node := range x.Nodes {
			next := evicted
			next.placement[i][node]++
			if x.Allows(evicted.placement, i, node) && x.succeedsFrom(next) {
				return true
			}
		}
	}
	return false
}

func TestACertainFindingMeansThatNoPlacementExists(t *testing.T) {
	var impossible, proven, warned, possible, falseWarnings int
	for seed := range *seeds {
		s := forecasttest.Random(seed)
		certain, uncertain := false, false
		for _, f := range forecast.Predict(s.Cluster()).Findings {
			if f.Effect != forecast.Pending {
				continue
			}
			certain = certain || f.Certain
			uncertain = true
			refs := f.Among
			if refs == nil {
				refs = []forecast.Ref{f.Ref}
			}
			if f.Certain && placeable(s, refs) {
				t.Fatalf("seed %d: %s can be placed, but the forecast says: %s\n%+v", seed, refs, f.Reason, s)
			}
		}
		if s.HidesFacts() {
			continue
		}
		var all []forecast.Ref
		for _, w := range s.Workloads {
			all = append(all, s.Ref(w))
		}
		if searchFor(s, all, false, false, true) {
			possible++
			falseWarnings += count(uncertain)
			continue
		}
		impossible++
		proven += count(certain)
		warned += count(uncertain)
		preempts := slices.ContainsFunc(s.Workloads, func(w forecasttest.Workload) bool { return w.Priority > 0 })
		if !uncertain && !preempts {
			t.Fatalf("seed %d: no placement exists, but the forecast is silent\n%+v", seed, s)
		}
	}
	t.Logf("of %d clusters with no placement, %d were proven and %d had a finding; of %d with one, %d had a warning",
		impossible, proven, warned, possible, falseWarnings)
}

func count(happened bool) int {
	if happened {
		return 1
	}
	return 0
}

func TestAForecastIsTheSameEveryTimeAndChangesNoInput(t *testing.T) {
	for seed := range uint64(300) {
		s := forecasttest.Random(seed)
		c := s.Cluster()
		first, second := forecast.Predict(c), forecast.Predict(c)
		if !reflect.DeepEqual(first, second) {
			t.Fatalf("seed %d: first\n%+v\nand then\n%+v", seed, first, second)
		}
		if !reflect.DeepEqual(c.Nodes, s.Cluster().Nodes) {
			t.Fatalf("seed %d: the nodes were changed", seed)
		}
	}
}

func TestFreeCapacityAgreesWithTheFilters(t *testing.T) {
	for seed := range *seeds / 3 {
		s := forecasttest.Random(seed)
		if s.HidesFacts() {
			continue
		}
		c := s.Cluster()
		room := forecast.NewFreeCapacity(c)
		for i, w := range s.Workloads {
			if w.Daemon {
				continue
			}
			first := slices.IndexFunc(c.Pods, func(p *forecast.Pod) bool { return p.Owner == s.Ref(w) })
			without := s.Placement()
			without[i][w.On[0]]--
			for node, n := range s.Nodes {
				got, want := room.FitsOn(c.Pods[first], n.Name), s.Allows(without, i, node)
				if got != want {
					t.Fatalf("seed %d: %s fits on %s: %t, want %t\n%+v", seed, c.Pods[first], n.Name, got, want, s)
				}
			}
		}
	}
}
