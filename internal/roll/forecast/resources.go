package forecast

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"
)

// request is in thousandths for cpu, and in whole units for the rest.
type request struct {
	Name   corev1.ResourceName
	Amount int64
}

func requestsOf(spec *corev1.PodSpec) []request {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		Containers:     withDefaultRequests(spec.Containers),
		InitContainers: withDefaultRequests(spec.InitContainers),
		Overhead:       spec.Overhead,
		Resources:      spec.Resources.DeepCopy(),
	}}
	var requests []request
	for name, quantity := range resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}) {
		if quantity.Sign() > 0 {
			requests = append(requests, request{name, amountOf(name, quantity)})
		}
	}
	slices.SortFunc(requests, func(a, b request) int { return cmp.Compare(a.Name, b.Name) })
	return requests
}

// withDefaultRequests uses the limit for a missing request, as the API server does for a pod but not for a template.
func withDefaultRequests(containers []corev1.Container) []corev1.Container {
	defaulted := make([]corev1.Container, len(containers))
	for i := range containers {
		requests := corev1.ResourceList{}
		maps.Copy(requests, containers[i].Resources.Limits)
		maps.Copy(requests, containers[i].Resources.Requests)
		defaulted[i].Resources.Requests = requests
		defaulted[i].RestartPolicy = containers[i].RestartPolicy
	}
	return defaulted
}

func amountOf(name corev1.ResourceName, quantity resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

// amounts has one number for each of a cluster's resourceNames.
type amounts []int64

// The resources that every cluster has, by their index in amounts.
const (
	podsResource = iota
	cpuResource
	memoryResource
)

// unlimited is used for an unknown amount.
const unlimited = math.MaxInt64

// resourceNames are those that some node has. A running pod gets any other from DRA or from a
// scheduler extender, so requests for those are ignored.
type resourceNames []corev1.ResourceName

func resourceNamesOf(nodes []Node) resourceNames {
	names := resourceNames{corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory}
	for i := range nodes {
		for name, quantity := range nodes[i].Allocatable {
			if !slices.Contains(names, name) && !quantity.IsZero() {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names[memoryResource+1:])
	return names
}

func (names resourceNames) requests(spec *Spec) amounts {
	requests := make(amounts, len(names))
	requests[podsResource] = 1
	for _, r := range spec.requests {
		i := slices.Index(names, r.Name)
		if i > podsResource {
			requests[i] = r.Amount
		}
	}
	return requests
}

func (names resourceNames) limits(n *Node) amounts {
	limits := make(amounts, len(names))
	for i, name := range names {
		quantity, listed := n.Allocatable[name]
		switch {
		case listed:
			limits[i] = amountOf(name, quantity)
		case n.Allocatable == nil, i == podsResource, n.isNew():
			// A new node may get more: a device plugin, for one, adds its resource only after the node has joined.
			limits[i] = unlimited
		}
	}
	if n.MaxPods > 0 {
		limits[podsResource] = min(limits[podsResource], int64(n.MaxPods))
	}
	return limits
}

// isExtended is true of a resource that only some nodes have, such as a GPU.
func isExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

func formatAmount(name corev1.ResourceName, amount int64) string {
	switch {
	case name == corev1.ResourceCPU:
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	case amount >= 1<<20:
		return resource.NewQuantity(amount>>20<<20, resource.BinarySI).String()
	default:
		return resource.NewQuantity(amount, resource.DecimalSI).String()
	}
}

// MaxResources has the larger amount of each resource. It may change its first argument.
func MaxResources(most, other corev1.ResourceList) corev1.ResourceList {
	if most == nil {
		return maps.Clone(other)
	}
	for name, quantity := range other {
		if quantity.Cmp(most[name]) > 0 {
			most[name] = quantity
		}
	}
	return most
}

// WithoutPodLimit leaves the number of pods to Node.MaxPods.
func WithoutPodLimit(resources corev1.ResourceList) corev1.ResourceList {
	resources = maps.Clone(resources)
	if resources != nil {
		resources[corev1.ResourcePods] = *resource.NewQuantity(1<<20, resource.DecimalSI)
	}
	return resources
}
