package forecast

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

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
