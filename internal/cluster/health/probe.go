package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/spec"
)

const (
	// probeRetryTimeout covers the routes and rules that arrive a moment after a node is Ready.
	probeRetryTimeout = 20 * time.Second
	probeInterval     = 500 * time.Millisecond
	// probeAttemptTimeout is for a machine or an API server that hangs. The checks take 1.5 s at most.
	probeAttemptTimeout = 15 * time.Second
)

// Prober checks, from a pod's network namespace on a machine, that cluster DNS, a Service and a pod
// on another node answer. It writes nothing to the API or the store.
type Prober struct {
	Infra    provider.Cluster
	Connect  func() (kubernetes.Interface, error)
	Services netip.Prefix
	Plugin   spec.NetworkPlugin
}

// ProbeFunc is a method of Prober. An error means that the probe could not be run, and is
// errors.ErrUnsupported if trying later would not help.
type ProbeFunc func(Prober, context.Context, nodegroup.Machine) ([]boot.FailedCheck, error)

// WithRetries probes until every check passes, or probeRetryTimeout does.
func (p Prober) WithRetries(ctx context.Context, machine nodegroup.Machine) ([]boot.FailedCheck, error) {
	client, err := p.Connect()
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(probeRetryTimeout); ; {
		failed, err := p.attempt(ctx, client, machine, true)
		passed := err == nil && len(failed) == 0
		if passed || errors.Is(err, errors.ErrUnsupported) || time.Now().After(deadline) {
			return failed, err
		}
		if !retry.Sleep(ctx, probeInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// Quick probes at most twice, so that one lost packet is not a failure.
func (p Prober) Quick(ctx context.Context, machine nodegroup.Machine) ([]boot.FailedCheck, error) {
	client, err := p.Connect()
	if err != nil {
		return nil, err
	}
	failed, err := p.attempt(ctx, client, machine, false)
	if len(failed) == 0 {
		return nil, err
	}
	return p.attempt(ctx, client, machine, false)
}

// attempt chooses the targets each time, since pods come and go during a roll.
func (p Prober) attempt(ctx context.Context, client kubernetes.Interface, m nodegroup.Machine, retried bool) ([]boot.FailedCheck, error) {
	ctx, cancel := context.WithTimeout(ctx, probeAttemptTimeout)
	defer cancel()
	probe, err := probeTargets{client: client, node: m.Node, services: p.Services, plugin: p.Plugin, retried: retried}.choose(ctx)
	if err != nil {
		return nil, fmt.Errorf("choosing what to probe from %s: %w", m.Node, err)
	}
	arg, err := json.Marshal(probe)
	if err != nil {
		return nil, err
	}
	result, err := remote.Run(ctx, p.Infra, m, boot.ProbeNetwork, string(arg))
	if err != nil && strings.Contains(err.Error(), boot.UnknownCommand) {
		return nil, fmt.Errorf("the agent on %s is too old to probe the network: %w", m.Node, errors.ErrUnsupported)
	}
	return result.Failed, err
}

const (
	// probedNodes is how many other nodes are tried, so that a fault of one is not blamed on the probed node.
	probedNodes = 3
	// discardPort is closed in nearly every pod, so the pod's kernel answers and its program sees nothing.
	discardPort = 9
	dnsPort     = 53

	onPodNetwork = "status.phase=Running,spec.hostNetwork=false"
)

// pluginPolicies are the kinds of policy that only their plugin can evaluate.
var pluginPolicies = map[spec.NetworkPlugin][]string{
	spec.Cilium: {"cilium.io/v2/ciliumnetworkpolicies", "cilium.io/v2/ciliumclusterwidenetworkpolicies"},
	spec.Calico: {"crd.projectcalico.org/v1/networkpolicies", "crd.projectcalico.org/v1/globalnetworkpolicies"},
}

// probeTargets chooses what a node's probe should reach, so that no NetworkPolicy makes it fail.
type probeTargets struct {
	client   kubernetes.Interface
	node     string
	services netip.Prefix
	plugin   spec.NetworkPlugin
	// retried is set if a failed check is made again.
	retried bool

	policies []networkingv1.NetworkPolicy
}

func (t probeTargets) choose(ctx context.Context) (probe boot.Probe, err error) {
	policies, err := t.client.NetworkingV1().NetworkPolicies("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return probe, err
	}
	t.policies = policies.Items
	if t.plugin != "" {
		probe.From, err = t.sources(ctx)
		if err != nil {
			return probe, err
		}
	}
	probe.Service = netip.AddrPortFrom(t.services.Addr().Next(), 443)

	address, servers, err := t.clusterDNS(ctx)
	if err != nil {
		return probe, err
	}
	isolated := slices.ContainsFunc(servers, func(pod corev1.Pod) bool { return t.isolated(pod, networkingv1.PolicyTypeIngress) })
	if len(servers) > 0 && (!isolated || t.canProbeIsolated()) {
		probe.DNS = netip.AddrPortFrom(address, dnsPort)
		probe.DNSMayRefuse = isolated
	}
	probe.Pods, err = t.peers(ctx, servers)
	return probe, err
}

// canProbeIsolated reports whether a pod that a policy isolates can be probed. drover's pod network
// refuses by ICMP, of which the kernel sends only about one a second. Other plugins drop the packet.
func (t probeTargets) canProbeIsolated() bool { return t.plugin == "" && t.retried }

// clusterDNS returns no pods if DNS has been removed or scaled to zero.
func (t probeTargets) clusterDNS(ctx context.Context) (netip.Addr, []corev1.Pod, error) {
	service, err := t.client.CoreV1().Services(metav1.NamespaceSystem).Get(ctx, "kube-dns", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return netip.Addr{}, nil, nil
	}
	if err != nil {
		return netip.Addr{}, nil, err
	}
	address, _ := netip.ParseAddr(service.Spec.ClusterIP)
	if !address.IsValid() || len(service.Spec.Selector) == 0 {
		return netip.Addr{}, nil, nil
	}
	selected := metav1.ListOptions{LabelSelector: labels.FormatLabels(service.Spec.Selector)}
	pods, err := t.client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, selected)
	if err != nil {
		return netip.Addr{}, nil, err
	}
	return address, slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !podAddress(pod).IsValid() }), nil
}

// peers finds ready pods on other nodes, one to a node.
func (t probeTargets) peers(ctx context.Context, dnsServers []corev1.Pod) (peers []netip.AddrPort, err error) {
	taken := map[string]bool{}
	take := func(pods []corev1.Pod, ports ...uint16) {
		for _, pod := range pods {
			if len(taken) == probedNodes || taken[pod.Spec.NodeName] || !t.canBePeer(pod) {
				continue
			}
			taken[pod.Spec.NodeName] = true
			for _, port := range ports {
				peers = append(peers, netip.AddrPortFrom(podAddress(pod), port))
			}
		}
	}
	// A firewall that lets pods use only some ports has DNS among them.
	take(dnsServers, discardPort, dnsPort)
	options := metav1.ListOptions{FieldSelector: onPodNetwork + ",spec.nodeName!=" + t.node, Limit: 50}
	for {
		page, err := t.client.CoreV1().Pods("").List(ctx, options)
		if err != nil {
			return nil, err
		}
		take(page.Items, discardPort)
		if len(peers) > 0 || page.Continue == "" {
			return peers, nil
		}
		options.Continue = page.Continue
		options.Limit = 500
	}
}

func (t probeTargets) canBePeer(pod corev1.Pod) bool {
	if pod.Spec.NodeName == t.node || !readyOnPodNetwork(pod) {
		return false
	}
	return t.canProbeIsolated() || !t.isolated(pod, networkingv1.PolicyTypeIngress)
}

// sources finds pods on the node to probe from, since another plugin connects only real pods.
func (t probeTargets) sources(ctx context.Context) (sources []netip.Addr, err error) {
	if err := t.checkNoPluginPolicies(ctx); err != nil {
		return nil, err
	}
	pods, err := t.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: onPodNetwork + ",spec.nodeName=" + t.node})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		// A pod in a virtual machine or a sandbox does not use its namespace's network stack.
		ordinary := pod.Spec.NodeName == t.node && pod.Spec.RuntimeClassName == nil
		if ordinary && readyOnPodNetwork(pod) && !t.isolated(pod, networkingv1.PolicyTypeEgress) {
			sources = append(sources, podAddress(pod))
		}
	}
	if len(sources) == 0 {
		return nil, fmt.Errorf("with %s the probe needs a ready pod there that no egress policy selects: %w", t.plugin, errors.ErrUnsupported)
	}
	return sources, nil
}

func (t probeTargets) checkNoPluginPolicies(ctx context.Context) error {
	for _, resource := range pluginPolicies[t.plugin] {
		request := t.client.CoreV1().RESTClient().Get().AbsPath("/apis", resource).Param("limit", "1")
		data, err := request.SetHeader("Accept", "application/json").DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		var list metav1.PartialObjectMetadataList
		if err := json.Unmarshal(data, &list); err != nil {
			return err
		}
		if len(list.Items) > 0 {
			return fmt.Errorf("drover cannot tell what %s allow: %w", resource, errors.ErrUnsupported)
		}
	}
	return nil
}

// isolated reports whether any policy limits a pod's traffic in one direction.
func (t probeTargets) isolated(pod corev1.Pod, direction networkingv1.PolicyType) bool {
	return slices.ContainsFunc(t.policies, func(policy networkingv1.NetworkPolicy) bool {
		if policy.Namespace != pod.Namespace || !slices.Contains(policy.Spec.PolicyTypes, direction) {
			return false
		}
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		return err != nil || selector.Matches(labels.Set(pod.Labels))
	})
}

// podAddress is not valid for a pod that is not running, or is stopping.
func podAddress(pod corev1.Pod) netip.Addr {
	if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil {
		return netip.Addr{}
	}
	address, _ := netip.ParseAddr(pod.Status.PodIP)
	return address
}

func readyOnPodNetwork(pod corev1.Pod) bool {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	return ready && !pod.Spec.HostNetwork && podAddress(pod).IsValid()
}
