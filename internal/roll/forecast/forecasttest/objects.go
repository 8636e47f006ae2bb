package forecasttest

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// HighPriorityClass must exist, with the value HighPriority, before pods are created.
const HighPriorityClass = "high"

const taintKey = "dedicated"

func (s Scenario) zoneLabel() string { return s.Name + ".example/zone" }

func (s Scenario) topologyKey(byZone bool) string {
	if byZone {
		return s.zoneLabel()
	}
	return corev1.LabelHostname
}

func resources(milliCPU, mebibytes int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(mebibytes<<20, resource.BinarySI),
	}
}

// NodeObject is the node as the scheduler sees it.
func (s Scenario) NodeObject(n Node) *corev1.Node {
	allocatable := resources(n.CPU, n.Memory)
	allocatable[corev1.ResourcePods] = *resource.NewQuantity(n.Pods, resource.DecimalSI)
	object := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{"scenario": s.Name, corev1.LabelHostname: n.Name}},
		Spec:       corev1.NodeSpec{Unschedulable: n.Cordoned},
		Status:     corev1.NodeStatus{Capacity: allocatable, Allocatable: allocatable},
	}
	if n.Zone != "" {
		object.Labels[s.zoneLabel()] = n.Zone
	}
	if n.Tier != "" {
		object.Labels["tier"] = n.Tier
	}
	if n.Tainted {
		object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: taintKey, Effect: corev1.TaintEffectNoSchedule})
	}
	if n.Cordoned {
		object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return object
}

// Pod is one of a workload's pods, on no node.
func (s Scenario) Pod(w Workload, i int) *corev1.Pod {
	container := corev1.Container{Name: "app", Image: "app", Resources: corev1.ResourceRequirements{Requests: resources(w.CPU, w.Memory)}}
	if w.Port != 0 {
		container.Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: w.Port}}
	}
	spec := corev1.PodSpec{
		Containers:   []corev1.Container{container},
		NodeSelector: map[string]string{"scenario": s.Name},
		Affinity: &corev1.Affinity{
			PodAffinity:     &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: s.terms(w.Affinity)},
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: s.terms(w.AntiAffinity)},
		},
		TopologySpreadConstraints: s.constraints(w),
	}
	if w.Tier != "" {
		spec.NodeSelector["tier"] = w.Tier
	}
	if w.Tolerates {
		spec.Tolerations = []corev1.Toleration{{Key: taintKey, Operator: corev1.TolerationOpExists}}
	}
	if w.Priority != 0 {
		spec.PriorityClassName = HighPriorityClass
		spec.Priority = &w.Priority
	}
	if w.VolumeZone != "" {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: w.Name}
		spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
	meta := metav1.ObjectMeta{Namespace: s.Name, Name: fmt.Sprint(w.Name, "-", i), Labels: map[string]string{"app": w.Name}}
	return &corev1.Pod{ObjectMeta: meta, Spec: spec}
}

func selecting(workload string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": workload}}
}

func (s Scenario) terms(t *Term) []corev1.PodAffinityTerm {
	if t == nil {
		return nil
	}
	return []corev1.PodAffinityTerm{{LabelSelector: selecting(t.Workload), TopologyKey: s.topologyKey(t.ByZone)}}
}

func (s Scenario) constraints(w Workload) []corev1.TopologySpreadConstraint {
	if w.Spread == nil {
		return nil
	}
	c := corev1.TopologySpreadConstraint{
		MaxSkew: w.Spread.MaxSkew, MinDomains: &w.Spread.MinDomains, TopologyKey: s.topologyKey(w.Spread.ByZone),
		WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selecting(w.Name),
	}
	if w.Spread.IgnoreAffinity {
		c.NodeAffinityPolicy = ptr.To(corev1.NodeInclusionPolicyIgnore)
	}
	if w.Spread.HonourTaints {
		c.NodeTaintsPolicy = ptr.To(corev1.NodeInclusionPolicyHonor)
	}
	return []corev1.TopologySpreadConstraint{c}
}

// Volume is that of a workload with a VolumeZone. Its claim has the workload's name.
func (s Scenario) Volume(w Workload) *corev1.PersistentVolume {
	inZone := corev1.NodeSelectorRequirement{Key: s.zoneLabel(), Operator: corev1.NodeSelectorOpIn, Values: []string{w.VolumeZone}}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-" + w.Name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
			ClaimRef:               &corev1.ObjectReference{Namespace: s.Name, Name: w.Name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.example", Path: "/"}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
			}},
		},
	}
}
