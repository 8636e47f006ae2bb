package forecast

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	hostname = corev1.LabelHostname
	zone     = corev1.LabelTopologyZone
)

// set parses "a=b,c=d".
func set(text string) labels.Set {
	parsed := labels.Set{}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(pair, "=")
		if found {
			parsed[key] = value
		}
	}
	return parsed
}

func resourceList(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, quantity := range set(text) {
		list[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return list
}

type nodeOption func(*Node)

// aNode has two processors.
func aNode(name string, change Change, options ...nodeOption) Node {
	n := Node{Name: name, Pool: "pool", Change: change, Labels: labels.Set{}, Allocatable: resourceList("cpu=2,memory=4Gi,pods=110")}
	if !n.isNew() {
		n.Labels[hostname] = name
	}
	for _, option := range options {
		option(&n)
	}
	return n
}

func labelled(text string) nodeOption {
	return func(n *Node) { n.Labels = labels.Merge(n.Labels, set(text)) }
}

func inZone(name string) nodeOption { return labelled(zone + "=" + name) }

func sized(text string) nodeOption { return func(n *Node) { n.Allocatable = resourceList(text) } }

func upTo(count int) nodeOption { return func(n *Node) { n.Count = count } }

func maxPods(count int) nodeOption { return func(n *Node) { n.MaxPods = count } }

func unknownSize(n *Node) { n.Allocatable = nil }

func cordoned(n *Node) { n.Unschedulable = true }

func tainted(key string, effect corev1.TaintEffect) nodeOption {
	return func(n *Node) { n.Taints = append(n.Taints, corev1.Taint{Key: key, Effect: effect}) }
}

func mayHave(key string, values ...string) nodeOption {
	return func(n *Node) { n.PossibleLabels = map[string][]string{key: values} }
}

type specOption func(*corev1.PodSpec)

func podSpec(options ...specOption) *corev1.PodSpec {
	spec := &corev1.PodSpec{Containers: []corev1.Container{{}}, Affinity: &corev1.Affinity{}}
	for _, option := range options {
		option(spec)
	}
	return spec
}

func aSpec(options ...specOption) *Spec { return SpecOf(podSpec(options...)) }

func requesting(text string) specOption {
	return func(s *corev1.PodSpec) { s.Containers[0].Resources.Requests = resourceList(text) }
}

func selecting(text string) specOption { return func(s *corev1.PodSpec) { s.NodeSelector = set(text) } }

func onPort(port int32) specOption { return onAddress(port, "", "") }

func onAddress(port int32, protocol corev1.Protocol, address string) specOption {
	return func(s *corev1.PodSpec) {
		s.Containers[0].Ports = append(s.Containers[0].Ports, corev1.ContainerPort{HostPort: port, Protocol: protocol, HostIP: address})
	}
}

func tolerating(key string, seconds *int64) specOption {
	return func(s *corev1.PodSpec) {
		s.Tolerations = append(s.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, TolerationSeconds: seconds})
	}
}

func priority(value int32) specOption { return func(s *corev1.PodSpec) { s.Priority = &value } }

func customScheduler(s *corev1.PodSpec) { s.SchedulerName = "volcano" }

func where(key string, operator corev1.NodeSelectorOperator, values ...string) *corev1.NodeSelector {
	requirements := []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}
	if key == metav1.ObjectNameField {
		return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: requirements}}}
	}
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: requirements}}}
}

func requiring(selector *corev1.NodeSelector) specOption {
	return func(s *corev1.PodSpec) {
		s.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}
	}
}

func termFor(app, key string, edits []func(*corev1.PodAffinityTerm)) []corev1.PodAffinityTerm {
	term := corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: set("app=" + app)}}
	for _, edit := range edits {
		edit(&term)
	}
	return []corev1.PodAffinityTerm{term}
}

func avoiding(app, key string, edits ...func(*corev1.PodAffinityTerm)) specOption {
	return func(s *corev1.PodSpec) {
		s.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: termFor(app, key, edits)}
	}
}

func beside(app, key string, edits ...func(*corev1.PodAffinityTerm)) specOption {
	return func(s *corev1.PodSpec) {
		s.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: termFor(app, key, edits)}
	}
}

func inNamespaces(text string) func(*corev1.PodAffinityTerm) {
	return func(t *corev1.PodAffinityTerm) { t.NamespaceSelector = &metav1.LabelSelector{MatchLabels: set(text)} }
}

func spreading(app, key string, edits ...func(*corev1.TopologySpreadConstraint)) specOption {
	return func(s *corev1.PodSpec) {
		c := corev1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: set("app=" + app)},
		}
		for _, edit := range edits {
			edit(&c)
		}
		s.TopologySpreadConstraints = append(s.TopologySpreadConstraints, c)
	}
}

// app is a Deployment with a ready pod on each of the nodes, which are separated by spaces.
func app(name, nodes string, options ...specOption) []*Pod {
	spec := aSpec(options...)
	var pods []*Pod
	for i, node := range strings.Fields(nodes) {
		pods = append(pods, &Pod{
			Namespace: "shop", Name: fmt.Sprint(name, "-", i), Node: node, Owner: Ref{"shop", "Deployment", name},
			Labels: set("app=" + name), Ready: true, Spec: spec,
		})
	}
	return pods
}

func all(apps ...[]*Pod) []*Pod { return slices.Concat(apps...) }

func each(pods []*Pod, edit func(*Pod)) []*Pod {
	for _, p := range pods {
		edit(p)
	}
	return pods
}

func ofKind(kind PodKind) func(*Pod) { return func(p *Pod) { p.Kind = kind } }

func mounting(claim string) func(*Pod) { return func(p *Pod) { p.Claims = []string{"shop/" + claim} } }

func unready(p *Pod) { p.Ready = false }

func terminating(p *Pod) { p.Terminating = true }

func elsewhere(p *Pod) { p.Namespace = "other" }

func daemonSet(options ...specOption) []DaemonSet {
	return []DaemonSet{{Ref: Ref{"shop", "DaemonSet", "agent"}, Labels: set("app=agent"), Spec: aSpec(options...)}}
}

var (
	localDisk = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	hostPath  = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{}}
	ebs       = csi("ebs.csi.aws.com")
)

func csi(driver string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver}}
}

// persistentVolume has a claim of the same name.
func persistentVolume(name string, source corev1.PersistentVolumeSource, affinity *corev1.NodeSelector) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: name}, PersistentVolumeSource: source,
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: affinity},
		},
	}
}

func aVolume(name string, source corev1.PersistentVolumeSource, affinity *corev1.NodeSelector) Volume {
	v, _ := VolumeOf(persistentVolume(name, source, affinity))
	return v
}

func aBudget(name, selector string, allowed int) Budget {
	return Budget{Namespace: "shop", Name: name, Selector: set(selector).AsSelector(), Allowed: allowed}
}
