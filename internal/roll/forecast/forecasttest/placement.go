package forecasttest

import "slices"

// These bound what Random makes.
const (
	maxWorkloads = 5
	maxNodes     = 6
)

// Placement has the number of pods of each workload on each node.
type Placement [maxWorkloads][maxNodes]int8

// Placement is where the pods are before the change.
func (s Scenario) Placement() Placement {
	var p Placement
	for i, w := range s.Workloads {
		for _, node := range w.On {
			p[i][node]++
		}
	}
	return p
}

// Allows is the scheduler's filters, written a second time and without the forecast's code.
// A node with no name does not exist.
func (s Scenario) Allows(p Placement, workload, node int) bool {
	w, n := s.Workloads[workload], s.Nodes[node]
	if n.Name == "" || !w.tolerates(n) || !w.selects(n) {
		return false
	}
	if w.VolumeZone != "" && w.VolumeZone != n.Zone {
		return false
	}
	if !s.hasRoom(p, workload, node) || s.excluded(p, workload, node) {
		return false
	}
	return s.affinityMet(p, workload, node) && s.spreadMet(p, workload, node)
}

func (w Workload) tolerates(n Node) bool { return !n.Cordoned && (!n.Tainted || w.Tolerates) }

func (w Workload) selects(n Node) bool { return w.Tier == "" || w.Tier == n.Tier }

func (n Node) domain(byZone bool) string {
	if byZone {
		return n.Zone
	}
	return n.Name
}

func (s Scenario) hasRoom(p Placement, workload, node int) bool {
	w, n := s.Workloads[workload], s.Nodes[node]
	cpu := w.CPU
	memory := w.Memory
	pods := int64(1)
	for i, other := range s.Workloads {
		count := int64(p[i][node])
		if count > 0 && w.Port != 0 && other.Port == w.Port {
			return false
		}
		cpu += count * other.CPU
		memory += count * other.Memory
		pods += count
	}
	cpuFits := w.CPU == 0 || cpu <= n.CPU
	memoryFits := w.Memory == 0 || memory <= n.Memory
	return cpuFits && memoryFits && pods <= n.Pods
}

// near counts a workload's pods in the domain of a node.
func (s Scenario) near(p Placement, workload, node int, byZone bool) int {
	domain := s.Nodes[node].domain(byZone)
	count := 0
	for i, n := range s.Nodes {
		if domain != "" && n.domain(byZone) == domain {
			count += int(p[workload][i])
		}
	}
	return count
}

func (s Scenario) excluded(p Placement, workload, node int) bool {
	w := s.Workloads[workload]
	for i, other := range s.Workloads {
		for _, pair := range [][2]Workload{{w, other}, {other, w}} {
			term := pair[0].AntiAffinity
			if term != nil && term.Workload == pair[1].Name && s.near(p, i, node, term.ByZone) > 0 {
				return true
			}
		}
	}
	return false
}

func (s Scenario) affinityMet(p Placement, workload, node int) bool {
	term := s.Workloads[workload].Affinity
	if term == nil {
		return true
	}
	if s.Nodes[node].domain(term.ByZone) == "" {
		return false
	}
	target := slices.IndexFunc(s.Workloads, func(w Workload) bool { return w.Name == term.Workload })
	if target < 0 {
		return false
	}
	anywhere := 0
	for i := range s.Nodes {
		anywhere += s.near(p, target, i, term.ByZone)
	}
	return s.near(p, target, node, term.ByZone) > 0 || target == workload && anywhere == 0
}

func (s Scenario) spreadMet(p Placement, workload, node int) bool {
	w := s.Workloads[workload]
	spread := w.Spread
	if spread == nil {
		return true
	}
	if s.Nodes[node].domain(spread.ByZone) == "" {
		return false
	}
	counts := map[string]int32{}
	for i, n := range s.Nodes {
		selected := spread.IgnoreAffinity || w.selects(n)
		tolerated := !spread.HonourTaints || w.tolerates(n)
		if selected && tolerated && n.domain(spread.ByZone) != "" {
			counts[n.domain(spread.ByZone)] += int32(p[workload][i])
		}
	}
	here := counts[s.Nodes[node].domain(spread.ByZone)]
	least := here
	for _, count := range counts {
		least = min(least, count)
	}
	if len(counts) < int(spread.MinDomains) {
		least = 0
	}
	return here+1-least <= spread.MaxSkew
}
