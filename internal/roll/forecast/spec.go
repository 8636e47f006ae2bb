package forecast

import (
	"crypto/sha256"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Priorities of the built-in classes, which admission fills in for pods but not for templates.
var builtInPriorities = map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

// Spec is what the scheduler reads of a pod. It never changes, so pods may share one.
//
// It leaves out claims for devices. They can only rule out more nodes, so every proof holds without them.
type Spec struct {
	id digest
	// filterID is the same for Specs with the same nodeSelector and tolerations.
	filterID digest

	requests     []request
	nodeSelector *nodeSelector
	tolerations  []corev1.Toleration
	hostNetwork  bool
	ports        []hostPort
	affinity     []podTerm
	antiAffinity []podTerm
	spread       []spreadConstraint
	priority     int32
	preempts     bool
	// finishes is set if the pod is not always restarted, so that its capacity may become free.
	finishes bool
	// otherScheduler is set if the pod has a custom scheduler or a scheduling gate.
	otherScheduler bool
}

var emptySpec = SpecOf(&corev1.PodSpec{})

// SpecOf takes a pod's spec or a template's. It ignores nodeName, and keeps no reference to its argument.
func SpecOf(spec *corev1.PodSpec) *Spec {
	if spec == nil {
		return nil
	}
	s := &Spec{
		requests:    requestsOf(spec),
		hostNetwork: spec.HostNetwork,
		ports:       hostPortsOf(spec),
		priority:    builtInPriorities[spec.PriorityClassName],
		preempts:    spec.PreemptionPolicy == nil || *spec.PreemptionPolicy != corev1.PreemptNever,
		finishes:    spec.RestartPolicy == corev1.RestartPolicyNever || spec.RestartPolicy == corev1.RestartPolicyOnFailure,
	}
	if spec.Priority != nil {
		s.priority = *spec.Priority
	}
	customScheduler := spec.SchedulerName != "" && spec.SchedulerName != corev1.DefaultSchedulerName
	s.otherScheduler = customScheduler || len(spec.SchedulingGates) > 0
	for _, toleration := range spec.Tolerations {
		s.tolerations = append(s.tolerations, *toleration.DeepCopy())
	}

	nodeAffinity, affinity, antiAffinity := requiredAffinities(spec.Affinity)
	s.nodeSelector = newNodeSelector(spec.NodeSelector, nodeAffinity)
	s.affinity = podTermsOf(affinity)
	s.antiAffinity = podTermsOf(antiAffinity)
	var spread []corev1.TopologySpreadConstraint
	for _, constraint := range spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			spread = append(spread, constraint)
			s.spread = append(s.spread, spreadConstraintOf(constraint))
		}
	}

	s.filterID = digestOf(s.nodeSelector.digest(), s.tolerations)
	s.id = digestOf(s.filterID, s.requests, s.hostNetwork, s.ports, affinity, antiAffinity, spread,
		s.priority, s.preempts, s.finishes, s.otherScheduler)
	return s
}

func requiredAffinities(all *corev1.Affinity) (nodes *corev1.NodeSelector, affinity, antiAffinity []corev1.PodAffinityTerm) {
	if all == nil {
		return nil, nil, nil
	}
	if all.NodeAffinity != nil {
		nodes = all.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if all.PodAffinity != nil {
		affinity = all.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if all.PodAntiAffinity != nil {
		antiAffinity = all.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nodes, affinity, antiAffinity
}

func (s *Spec) orEmpty() *Spec {
	if s == nil {
		return emptySpec
	}
	return s
}

// Equal is true if the scheduler treats both the same.
func (s *Spec) Equal(other *Spec) bool { return s.orEmpty().id == other.orEmpty().id }

// EvictedBy is true if one of the NoExecute taints is not tolerated, or only for a time.
func (s *Spec) EvictedBy(taints []corev1.Taint) bool {
	return slices.ContainsFunc(taints, s.orEmpty().evictedBy)
}

// Matches is true if a DaemonSet with this template would put a pod on the node.
func (s *Spec) Matches(name string, nodeLabels labels.Set, taints []corev1.Taint) bool {
	s = s.orEmpty()
	return s.daemonTolerates(taints) && s.nodeSelector.matches(nodeObject(name, nodeLabels))
}

// digest represents a value in comparisons and map keys.
type digest [16]byte

func digestOf(values ...any) digest {
	hash := sha256.New()
	// Only API types and plain values are passed, and these always encode.
	_ = json.NewEncoder(hash).Encode(values)
	return digest(hash.Sum(nil))
}
