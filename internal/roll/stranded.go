package roll

import (
	"cmp"
	"slices"

	"github.com/drover-project/drover/internal/roll/forecast"
)

// These findings are about more than where the moved pods end up, and so are not package forecast's.

func (f *futureNodes) hasNodeFor(spec *forecast.Spec) bool {
	return slices.ContainsFunc(f.nodes, func(n forecast.Node) bool {
		return n.Change != forecast.Removed && spec.Matches(n.Name, n.Labels, n.Taints)
	})
}

func sortFindings(findings []forecast.Finding) []forecast.Finding {
	slices.SortFunc(findings, func(a, b forecast.Finding) int { return cmp.Compare(a.String(), b.String()) })
	return findings
}

// strandedByLabels finds the workloads that keep running, but would suit no node if they were restarted.
func (r *round) strandedByLabels(future *futureNodes, known []forecast.Finding) []forecast.Finding {
	seen := map[forecast.Ref]bool{}
	for _, finding := range known {
		seen[finding.Ref] = seen[finding.Ref] || finding.Effect == forecast.Pending
	}
	var findings []forecast.Finding
	for _, node := range future.relabelled {
		for _, pod := range node.Pods {
			if seen[pod.Owner] || !pod.Serving() || pod.Kind != forecast.Replica {
				continue
			}
			seen[pod.Owner] = true
			if !future.hasNodeFor(pod.Spec) {
				findings = append(findings, forecast.Finding{
					Ref: pod.Owner, Effect: forecast.Pending, Reason: "its pods keep running, but no node's labels and taints would suit a new one",
				})
			}
		}
	}
	return sortFindings(findings)
}

// strandedDaemonSets finds those that would lose all their pods. That is only a warning, since it is
// what should happen to one that is there for the nodes, such as a GPU driver.
func (r *round) strandedDaemonSets(future *futureNodes) []forecast.Finding {
	if !future.relabels && !future.crossesPools && !slices.ContainsFunc(r.pools, func(p *pool) bool { return p.PreviousLabeling != nil }) {
		return nil
	}
	running := map[forecast.Ref]bool{}
	for _, node := range r.Cluster.Nodes {
		for _, pod := range node.DaemonPods {
			running[pod.Owner] = running[pod.Owner] || pod.Ready
		}
	}
	var findings []forecast.Finding
	for _, set := range r.Cluster.DaemonSets {
		if running[set.Ref] && !future.hasNodeFor(set.Spec) {
			findings = append(findings, forecast.Finding{Ref: set.Ref, Effect: forecast.Outage, Reason: "no node's labels and taints would suit it any more"})
		}
	}
	return sortFindings(findings)
}

// strandedByRestarts finds the workloads whose pods are all on one machine, and can run on no other
// while it is away. The drain would never get past the last of them.
func (r *round) strandedByRestarts(future *futureNodes) []forecast.Finding {
	var findings []forecast.Finding
	for _, m := range future.unreplaced {
		here := map[forecast.Ref]int{}
		for i, pod := range m.node.Pods {
			if !pod.Serving() || pod.Kind != forecast.Replica {
				continue
			}
			here[pod.Owner]++
			if here[pod.Owner] < 2 || here[pod.Owner] != r.readyPods(pod) || r.othersMayAddNode(pod) {
				continue
			}
			takes := func(n forecast.Node) bool {
				if _, exists := r.Cluster.Nodes[n.Name]; exists {
					return n.Name != m.Node && r.currentCapacity().FitsOn(&m.node.Pods[i].Pod, n.Name)
				}
				grows := slices.ContainsFunc(r.pools, func(p *pool) bool { return p.Name == n.Pool && p.size < p.Max })
				return grows && pod.Spec.Matches(n.Name, n.Labels, n.Taints)
			}
			if !slices.ContainsFunc(future.nodes, takes) {
				findings = append(findings, forecast.Finding{
					Ref: pod.Owner, Effect: forecast.Pending, Certain: true, Harm: forecast.PendingPods, AllPods: true,
					Reason: "all its pods are on " + m.Node + ", and have no other node while that is out of service",
				})
			}
		}
	}
	return sortFindings(findings)
}
