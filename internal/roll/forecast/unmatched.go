package forecast

import (
	"cmp"
	"slices"
)

// These findings are about pods that do not move, and so are not part of Predict.

func (c Cluster) hasNodeFor(spec *Spec) bool {
	return slices.ContainsFunc(c.Nodes, func(n Node) bool { return n.Change != Removed && spec.Matches(n.Name, n.Labels, n.Taints) })
}

// SortFindings sorts by workload, and returns its argument.
func SortFindings(findings []Finding) []Finding {
	slices.SortFunc(findings, func(a, b Finding) int { return cmp.Compare(a.String(), b.String()) })
	return findings
}

// UnmatchedWorkloads finds those whose pods keep running on the relabelled nodes, but would match no
// node if they were recreated. It leaves out the workloads that are already known to be Pending.
func (c Cluster) UnmatchedWorkloads(relabelled map[string]bool, known []Finding) []Finding {
	seen := map[Ref]bool{}
	for _, finding := range known {
		seen[finding.Ref] = seen[finding.Ref] || finding.Effect == Pending
	}
	var findings []Finding
	for _, p := range c.Pods {
		checked := relabelled[p.Node] && p.Serving() && p.Kind == Replica
		if !checked || seen[p.Owner] {
			continue
		}
		seen[p.Owner] = true
		if !c.hasNodeFor(p.Spec) {
			const reason = "its pods keep running, but no node's labels and taints would suit a new one"
			findings = append(findings, Finding{Ref: p.Owner, Effect: Pending, Reason: reason})
		}
	}
	return SortFindings(findings)
}

// UnmatchedDaemonSets finds those that would lose all their pods. That is only a warning, since it is
// expected of one that exists for those nodes, such as a GPU driver.
func (c Cluster) UnmatchedDaemonSets() []Finding {
	running := map[Ref]bool{}
	for _, p := range c.Pods {
		if p.Kind == Daemon && p.Ready {
			running[p.Owner] = true
		}
	}
	var findings []Finding
	for _, set := range c.DaemonSets {
		if running[set.Ref] && !c.hasNodeFor(set.Spec) {
			findings = append(findings, Finding{Ref: set.Ref, Effect: Outage, Reason: "no node's labels and taints would suit it any more"})
		}
	}
	return SortFindings(findings)
}
