package forecast

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// maxCauses keeps a reason to a line or two.
const maxCauses = 3

// explain says why a pod has no node. If some nodes match it, it describes only those.
func (s *state) explain(r *rules, check func(*node) obstacle) string {
	nodes := filtered(s.nodes, func(n *node) bool { return r.checkNode(n).kind == noObstacle })
	if len(nodes) == 0 {
		nodes = s.nodes
	}
	if len(nodes) == 0 {
		return "no node is left"
	}
	counts := map[string]int{}
	var previous obstacle
	phrase := ""
	for _, n := range nodes {
		found := check(n)
		if phrase == "" || found != previous || found.kind == nodeUnsuitable {
			previous = found
			phrase = s.describe(r, found, n)
		}
		counts[phrase]++
	}
	causes := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	causes = causes[:min(len(causes), maxCauses)]
	for i, cause := range causes {
		causes[i] += " on " + shareOfNodes(counts[cause], len(nodes))
	}
	return strings.Join(causes, "; ")
}

func shareOfNodes(count, total int) string {
	switch {
	case total == 1:
		return "the only node left"
	case count == total:
		return fmt.Sprintf("the %d nodes left", total)
	default:
		return fmt.Sprintf("%d of the %d nodes left", count, total)
	}
}

func (s *state) describe(r *rules, o obstacle, n *node) string {
	switch o.kind {
	case nodeUnsuitable:
		return r.filter.describe(r.pod.spec, n)
	case volumeElsewhere:
		return "volume " + r.volumes[o.which].Name + " cannot be mounted"
	case spreadKeyMissing:
		return "label " + r.spread[o.which].topologyKey + ", which topology spread needs, is missing"
	case affinityKeyMissing:
		return "label " + r.affinity.terms[o.which].key + ", which pod affinity needs, is missing"
	case resourceShort:
		if o.which == podsResource {
			return "the limit of pods is reached"
		}
		return "too little " + string(s.resources[o.which]) + " is free"
	case portTaken:
		return r.pod.spec.ports[o.which].String() + " is taken"
	case antiAffinityBroken:
		return "pod anti-affinity by " + r.avoid[o.which].key + " is not met"
	case affinityUnmet:
		return "pod affinity by " + r.affinity.terms[o.which].key + " is not met"
	case spreadSkewed:
		return "topology spread by " + r.spread[o.which].topologyKey + " is not met"
	default:
		return "scheduling is disabled"
	}
}

// describe caches its results, since thousands of workloads may share the filter.
func (f *filter) describe(spec *Spec, n *node) string {
	if f.reasons == nil {
		f.reasons = make([]string, len(f.matches))
	}
	if f.reasons[n.index] == "" {
		f.reasons[n.index] = describeUnsuitable(spec, n)
	}
	return f.reasons[n.index]
}

func describeUnsuitable(spec *Spec, n *node) string {
	if spec.selects(n) == never {
		return "its node selector or affinity" + inParentheses(spec.nodeSelector.keys) + " does not match"
	}
	i := slices.IndexFunc(n.Taints, spec.repelledBy)
	if i < 0 || n.Taints[i].Key == corev1.TaintNodeUnschedulable {
		return "scheduling is disabled"
	}
	return "taint " + n.Taints[i].ToString() + " is not tolerated"
}

func inParentheses(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return " (" + strings.Join(words, ", ") + ")"
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
