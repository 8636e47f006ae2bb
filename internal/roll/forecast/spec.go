package forecast

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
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
		priority:    ptr.Deref(spec.Priority, builtInPriorities[spec.PriorityClassName]),
		preempts:    spec.PreemptionPolicy == nil || *spec.PreemptionPolicy != corev1.PreemptNever,
		finishes:    spec.RestartPolicy == corev1.RestartPolicyNever || spec.RestartPolicy == corev1.RestartPolicyOnFailure,
	}
	customScheduler := spec.SchedulerName != "" && spec.SchedulerName != corev1.DefaultSchedulerName
	s.otherScheduler = customScheduler || len(spec.SchedulingGates) > 0
	for _, toleration := range spec.Tolerations {
		s.tolerations = append(s.tolerations, *toleration.DeepCopy())
	}

	all := ptr.Deref(spec.Affinity, corev1.Affinity{})
	nodeAffinity := ptr.Deref(all.NodeAffinity, corev1.NodeAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
	affinity := ptr.Deref(all.PodAffinity, corev1.PodAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
	antiAffinity := ptr.Deref(all.PodAntiAffinity, corev1.PodAntiAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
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

	s.filterID = digestOf(ptr.Deref(s.nodeSelector, nodeSelector{}).id, s.tolerations)
	s.id = digestOf(s.filterID, s.requests, s.hostNetwork, s.ports, affinity, antiAffinity, spread,
		s.priority, s.preempts, s.finishes, s.otherScheduler)
	return s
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

const anyAddress = "0.0.0.0"

type hostPort struct {
	Port     int32
	Protocol corev1.Protocol
	Address  string
}

func hostPortsOf(spec *corev1.PodSpec) []hostPort {
	sidecars := filtered(spec.InitContainers, func(c corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	})
	var ports []hostPort
	for _, container := range append(sidecars, spec.Containers...) {
		for _, port := range container.Ports {
			number := port.HostPort
			if spec.HostNetwork {
				// The API server fills this in for a pod, but not for a template.
				number = cmp.Or(number, port.ContainerPort)
			}
			if number > 0 {
				ports = append(ports, hostPort{number, cmp.Or(port.Protocol, corev1.ProtocolTCP), cmp.Or(port.HostIP, anyAddress)})
			}
		}
	}
	return ports
}

func (p hostPort) conflicts(other hostPort) bool {
	if p.Port != other.Port || p.Protocol != other.Protocol {
		return false
	}
	return p.Address == other.Address || p.Address == anyAddress || other.Address == anyAddress
}

func (p hostPort) String() string {
	if p.Protocol == corev1.ProtocolTCP {
		return fmt.Sprint("host port ", p.Port)
	}
	return fmt.Sprintf("host port %d/%s", p.Port, p.Protocol)
}
