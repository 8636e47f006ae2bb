// Package forecasttest makes small random clusters, for comparing forecasts with a search and with the scheduler.
package forecasttest

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/roll/forecast"
)

// Scenario is a cluster and a change to it. Several can share an API server, because each has its
// own namespace, its own label for zones, and a label on its nodes that its pods select.
type Scenario struct {
	Name      string
	Nodes     []Node
	Workloads []Workload
}

// Node is a node as it turns out to be.
type Node struct {
	Name   string
	Change forecast.Change
	// Zone and Tier are empty if it lacks the label.
	Zone, Tier        string
	CPU, Memory, Pods int64
	Tainted, Cordoned bool
	// The forecast is not told a hidden fact about a new node.
	HiddenSize, HiddenZone bool
}

// Workload has pods that are all alike.
type Workload struct {
	Name   string
	Daemon bool
	// On has the place of each pod's node. A DaemonSet has a pod on every node that it suits.
	On          []int
	CPU, Memory int64
	Port        int32
	Tier        string
	Tolerates   bool
	Priority    int32
	// VolumeZone is that of a network volume that its pods share.
	VolumeZone             string
	Affinity, AntiAffinity *Term
	Spread                 *Spread
}

// Term selects the pods of a workload, by zone or by node.
type Term struct {
	Workload string
	ByZone   bool
}

// Spread is a constraint on a workload's own pods.
type Spread struct {
	ByZone                       bool
	MaxSkew, MinDomains          int32
	IgnoreAffinity, HonourTaints bool
}

// HighPriority is the only one besides zero.
const HighPriority = 1000

var zones = []string{"a", "b", "c"}

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// Random returns the same scenario for the same seed.
func Random(seed uint64) Scenario {
	d := dice{rand.New(rand.NewPCG(seed, 1))}
	s := Scenario{Name: fmt.Sprint("s", seed)}
	existing := 2 + d.IntN(3)
	for i := range existing + pick(d, 0, 1, 2, 2, 2) {
		n := d.node(i < existing)
		n.Name = fmt.Sprint(s.Name, "-n", i)
		s.Nodes = append(s.Nodes, n)
	}
	s.Nodes[0].Change = forecast.Removed
	count := 2 + d.IntN(3)
	for i := range count {
		s.Workloads = append(s.Workloads, d.workload(fmt.Sprint("w", i), count))
		// Otherwise most scenarios would be decided by the simplest rules.
		for s.choices(i) < 2 && !d.oneIn(12) {
			s.Workloads[i] = d.workload(fmt.Sprint("w", i), count)
		}
		for range pick(d, 1, 2, 2, 3) {
			s.addPod(i, d.IntN(existing))
		}
	}
	if d.oneIn(3) {
		s.addDaemonSet(Workload{Name: "daemon", Daemon: true, CPU: 200, Port: pick[int32](d, 0, 0, 8081), Tolerates: true, Priority: HighPriority})
	}
	return s
}

func (d dice) node(exists bool) Node {
	n := Node{
		Zone: pick(d, "a", "a", "a", "a", "b", "b", "b", "c", ""), Tier: pick(d, "x", "x", "y", ""),
		CPU: pick[int64](d, 1000, 2000, 4000, 4000), Memory: pick[int64](d, 2048, 4096), Pods: pick[int64](d, 3, 110, 110, 110),
		Tainted: d.oneIn(10),
	}
	if exists {
		n.Change = pick(d, forecast.Kept, forecast.Kept, forecast.Kept, forecast.Removed, forecast.Emptied, forecast.Restarted)
		n.Cordoned = d.oneIn(12)
		return n
	}
	n.Change = pick(d, forecast.Added, forecast.Added, forecast.Added, forecast.Optional)
	// The forecast takes it that a volume's driver gives a new node the label.
	n.Zone = cmp.Or(n.Zone, "c")
	n.HiddenSize = d.oneIn(8)
	n.HiddenZone = d.oneIn(8)
	return n
}

func (d dice) workload(name string, workloads int) Workload {
	w := Workload{
		Name: name, CPU: pick[int64](d, 0, 100, 300, 500, 700, 1100), Memory: pick[int64](d, 0, 256, 512, 1200),
		Port: pick[int32](d, 0, 0, 0, 0, 0, 0, 0, 8080, 8080, 8081), Tier: pick(d, "", "", "", "", "", "x"),
		Tolerates: d.oneIn(3), Priority: pick[int32](d, 0, 0, 0, 0, 0, HighPriority),
		VolumeZone: pick(d, "", "", "", "", "", "", "", "a"),
	}
	target := fmt.Sprint("w", d.IntN(workloads))
	if d.oneIn(5) {
		w.AntiAffinity = &Term{pick(d, name, target), d.oneIn(4)}
	}
	if d.oneIn(7) {
		w.Affinity = &Term{target, d.oneIn(2)}
	}
	if d.oneIn(4) {
		w.Spread = &Spread{ByZone: d.oneIn(2), MaxSkew: pick[int32](d, 1, 1, 2), MinDomains: pick[int32](d, 1, 1, 1, 3), HonourTaints: d.oneIn(3)}
		// By hostname, it would count the nodes of other scenarios.
		w.Spread.IgnoreAffinity = w.Spread.ByZone && d.oneIn(3)
	}
	return w
}

// choices is how many of the remaining nodes could take a pod of the workload.
func (s Scenario) choices(workload int) int {
	count := 0
	for i, n := range s.Nodes {
		if n.Change != forecast.Removed && s.Allows(s.Placement(), workload, i) {
			count++
		}
	}
	return count
}

// addPod puts a pod on the node if it could run there, and otherwise on the first, which is removed.
func (s *Scenario) addPod(workload, node int) {
	if !s.Allows(s.Placement(), workload, node) {
		node = 0
	}
	s.Workloads[workload].On = append(s.Workloads[workload].On, node)
}

func (s *Scenario) addDaemonSet(w Workload) {
	s.Workloads = append(s.Workloads, w)
	last := len(s.Workloads) - 1
	for i := range s.Nodes {
		if s.hasRoom(s.Placement(), last, i) {
			s.Workloads[last].On = append(s.Workloads[last].On, i)
		}
	}
}

// Moves is true if the change evicts the workload's pods from the node.
func (s Scenario) Moves(w Workload, node int) bool {
	return !w.Daemon && s.Nodes[node].Change != forecast.Kept
}

// HidesFacts is true if the forecast is told less than the scheduler.
func (s Scenario) HidesFacts() bool {
	for _, n := range s.Nodes {
		if n.HiddenSize || n.HiddenZone || n.Change == forecast.Optional {
			return true
		}
	}
	return false
}

// Cluster is what the forecast is told.
func (s Scenario) Cluster() forecast.Cluster {
	var c forecast.Cluster
	for _, n := range s.Nodes {
		c.Nodes = append(c.Nodes, s.forecastNode(n))
	}
	for _, w := range s.Workloads {
		template := s.Pod(w, 0)
		spec := forecast.SpecOf(&template.Spec)
		owner, kind := s.Ref(w), forecast.Replica
		if w.Daemon {
			kind = forecast.Daemon
			c.DaemonSets = append(c.DaemonSets, forecast.DaemonSet{Ref: owner, Labels: template.Labels, Spec: spec})
		}
		var claims []string
		if w.VolumeZone != "" {
			volume, _ := forecast.VolumeOf(s.Volume(w))
			c.Volumes = append(c.Volumes, volume)
			claims = []string{volume.Claim}
		}
		for i, node := range w.On {
			if s.Nodes[node].isNew() {
				continue
			}
			c.Pods = append(c.Pods, &forecast.Pod{
				Namespace: s.Name, Name: s.Pod(w, i).Name, Node: s.Nodes[node].Name, Owner: owner, Kind: kind,
				Labels: template.Labels, Ready: true, Claims: claims, Spec: spec,
			})
		}
	}
	return c
}

func (n Node) isNew() bool { return n.Change == forecast.Added || n.Change == forecast.Optional }

// Ref names a workload as findings do.
func (s Scenario) Ref(w Workload) forecast.Ref {
	if w.Daemon {
		return forecast.Ref{Namespace: s.Name, Kind: "DaemonSet", Name: w.Name}
	}
	return forecast.Ref{Namespace: s.Name, Kind: "Deployment", Name: w.Name}
}

func (s Scenario) forecastNode(n Node) forecast.Node {
	object := s.NodeObject(n)
	told := forecast.Node{
		Name: n.Name, Pool: "pool", Change: n.Change, Labels: object.Labels, Taints: object.Spec.Taints,
		Allocatable: object.Status.Allocatable, Unschedulable: n.Cordoned, Count: 1,
	}
	if n.isNew() {
		delete(told.Labels, corev1.LabelHostname)
	}
	if n.HiddenSize {
		told.Allocatable = nil
		told.MaxPods = int(n.Pods)
	}
	if n.HiddenZone {
		delete(told.Labels, s.zoneLabel())
		told.PossibleLabels = map[string][]string{s.zoneLabel(): zones}
	}
	return told
}
