package forecast

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

// zoneAliases are labels that a node gets after it joins, with the value of its zone.
var zoneAliases = []string{"topology.ebs.csi.aws.com/zone", corev1.LabelFailureDomainBetaZone}

// filter caches, for each node, the result of a rule that does not depend on other pods.
type filter struct {
	matches []match
	reasons []string
	decide  func(*node) match
}

func (s *state) newFilter(decide func(*node) match) *filter {
	return &filter{matches: make([]match, len(s.nodes)), decide: decide}
}

func (f *filter) on(n *node) match {
	if f.matches[n.index] == 0 {
		f.matches[n.index] = f.decide(n)
	}
	return f.matches[n.index]
}

// filterFor covers a pod's nodeSelector, node affinity and tolerations.
func (s *state) filterFor(spec *Spec) *filter {
	if s.filters[spec.filterID] == nil {
		s.filters[spec.filterID] = s.newFilter(func(n *node) match {
			if !spec.tolerates(n) {
				return never
			}
			return spec.selects(n)
		})
	}
	return s.filters[spec.filterID]
}

func (s *Spec) tolerates(n *node) bool {
	if n.Unschedulable && s.repelledBy(cordonTaint) {
		return false
	}
	return !slices.ContainsFunc(n.Taints, s.repelledBy)
}

func (s *Spec) selects(n *node) match {
	if s.nodeSelector == nil {
		return always
	}
	return s.nodeSelector.match(n.object(), n.PossibleLabels)
}

type volumeFilterKey struct {
	affinity digest
	local    bool
}

func (s *state) filterForVolume(v *Volume) *filter {
	key := volumeFilterKey{v.affinity.id, v.local}
	if s.volumeFilters[key] == nil {
		s.volumeFilters[key] = s.newFilter(v.mountableOn)
	}
	return s.volumeFilters[key]
}

func (v *Volume) mountableOn(n *node) match {
	// The scheduler gives a volume's affinity no name to compare, so matchFields rule out no node.
	unnamed := nodeObject("", n.object().Labels)
	if !n.isNew() {
		return v.affinity.match(unnamed, nil)
	}
	result := v.affinity.match(unnamed, v.labelsFromDriver(n))
	if result == doubtful {
		return possible
	}
	return result
}

// labelsFromDriver adds to a new node's possible labels those that the volume's driver may set.
func (v *Volume) labelsFromDriver(n *node) map[string][]string {
	possibleLabels := map[string][]string{}
	for _, key := range v.affinity.keys {
		values, unknown := n.PossibleLabels[key]
		switch {
		case values != nil:
		case isNodeKey(key):
			// The volume names an older node.
			continue
		case !unknown && (v.local || n.Labels.Has(key)):
			continue
		case slices.Contains(zoneAliases, key):
			values = n.possibleZones()
		}
		possibleLabels[key] = values
	}
	return possibleLabels
}

// possibleZones is nil if the node may be in any.
func (n *node) possibleZones() []string {
	zones, unknown := n.PossibleLabels[corev1.LabelTopologyZone]
	if !unknown && n.Labels.Has(corev1.LabelTopologyZone) {
		return []string{n.Labels[corev1.LabelTopologyZone]}
	}
	return zones
}

// comparisonOperators is on because a pod can have Lt or Gt only in a cluster that honours them.
const comparisonOperators = true

// silent is the zero logger, which discards its input.
var silent klog.Logger

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// daemonTaints are those that the DaemonSet controller makes all its pods tolerate.
var daemonTaints = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
}

// repelledBy is true if the scheduler keeps the pod off a node with this taint.
func (s *Spec) repelledBy(taint corev1.Taint) bool {
	if taint.Effect != corev1.TaintEffectNoSchedule && taint.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	return !corev1helpers.TolerationsTolerateTaint(silent, s.tolerations, &taint, comparisonOperators)
}

func (s *Spec) evictedBy(taint corev1.Taint) bool {
	if taint.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	// The taint eviction controller reads only the first toleration that matches.
	for _, toleration := range s.tolerations {
		if toleration.ToleratesTaint(silent, &taint, comparisonOperators) {
			return toleration.TolerationSeconds != nil
		}
	}
	return true
}

func (s *Spec) daemonTolerates(taints []corev1.Taint) bool {
	for _, taint := range taints {
		needsNoNetwork := s.hostNetwork && taint.Key == corev1.TaintNodeNetworkUnavailable
		if !needsNoNetwork && !slices.Contains(daemonTaints, taint.Key) && s.repelledBy(taint) {
			return false
		}
	}
	return true
}

// reportsFailure is true of the taints that Kubernetes puts on a node that has failed.
func reportsFailure(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}
