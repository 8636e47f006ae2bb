//go:build linux

package podnet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cloudnativelabs/kube-router/v2/pkg/controllers/netpol"
	"github.com/cloudnativelabs/kube-router/v2/pkg/healthcheck"
	"github.com/cloudnativelabs/kube-router/v2/pkg/options"
	"github.com/cloudnativelabs/kube-router/v2/pkg/utils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	networkinginformers "k8s.io/client-go/informers/networking/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	// syncPeriod is how soon a failed sync is retried, and rules that were flushed come back.
	// Changes in the cluster are applied at once.
	syncPeriod = time.Minute

	bridgeFilterSetting = "/proc/sys/net/bridge/bridge-nf-call-iptables"
)

// policyWatch feeds kube-router's NetworkPolicy controller.
type policyWatch struct {
	config                     Config
	client                     kubernetes.Interface
	pods, namespaces, policies cache.SharedIndexInformer
}

func watchPolicies(ctx context.Context, client kubernetes.Interface, c Config) (*policyWatch, error) {
	byNamespace := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	w := &policyWatch{
		config:     c,
		client:     client,
		pods:       coreinformers.NewPodInformer(client, metav1.NamespaceAll, 0, byNamespace),
		namespaces: coreinformers.NewNamespaceInformer(client, 0, nil),
		policies:   networkinginformers.NewNetworkPolicyInformer(client, metav1.NamespaceAll, 0, nil),
	}
	if err := w.pods.SetTransform(trimPod); err != nil {
		return nil, fmt.Errorf("watching pods: %w", err)
	}
	go w.pods.RunWithContext(ctx)
	go w.namespaces.RunWithContext(ctx)
	go w.policies.RunWithContext(ctx)
	return w, nil
}

// trimPod keeps only what the controller reads, since every node holds every pod in memory.
func trimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion, Labels: pod.Labels},
		Spec:       corev1.PodSpec{HostNetwork: pod.Spec.HostNetwork},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, HostIP: pod.Status.HostIP, PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs},
	}
	for _, container := range pod.Spec.Containers {
		trimmed.Spec.Containers = append(trimmed.Spec.Containers, corev1.Container{Ports: container.Ports})
	}
	return trimmed, nil
}

// enforce starts the controller, which runs until ctx ends, and waits for its first sync until starting ends.
// It calls synced whenever the node's rules have been brought up to date.
func (w *policyWatch) enforce(ctx, starting context.Context, synced func()) error {
	// A sync from empty caches would remove every policy.
	if !cache.WaitFor(starting, "", w.pods.HasSyncedChecker(), w.namespaces.HasSyncedChecker(), w.policies.HasSyncedChecker()) {
		return fmt.Errorf("waiting for the lists of pods, namespaces and network policies: %w", starting.Err())
	}
	if value, err := os.ReadFile(bridgeFilterSetting); err != nil || strings.TrimSpace(string(value)) != "1" {
		return fmt.Errorf("traffic between this node's pods would escape network policies: load br_netfilter and set %s to 1", bridgeFilterSetting)
	}
	settings := &options.KubeRouterConfig{
		EnableIPv4:         true,
		HostnameOverride:   w.config.Node,
		ClusterIPCIDRs:     []string{w.config.Services.String()},
		NodePortRange:      "30000-32767",
		IPTablesSyncPeriod: syncPeriod,
	}
	iptables, ipsets, err := netpol.NewIPTablesHandlers(settings)
	if err != nil {
		return fmt.Errorf("finding iptables and ipset: %w", err)
	}
	firstSync := make(chan struct{})
	markFirstSync := sync.OnceFunc(func() { close(firstSync) })
	ipsets[corev1.IPv4Protocol] = policySets{IPSetHandler: ipsets[corev1.IPv4Protocol], afterSync: func() {
		// A sync rewrites the whole filter table, so between two is the one safe time to add to it.
		if err := ensureForwarding(iptables[corev1.IPv4Protocol], w.config.Pods); err != nil {
			slog.Error("pods' traffic may not be forwarded", "error", err)
			return
		}
		synced()
		markFirstSync()
	}}
	controller, err := netpol.NewNetworkPolicyController(w.client, settings, w.pods, w.policies, w.namespaces, &sync.Mutex{}, iptables, ipsets)
	if err != nil {
		return fmt.Errorf("starting the network policy controller: %w", err)
	}
	_, podsErr := w.pods.AddEventHandler(controller.PodEventHandler)
	_, namespacesErr := w.namespaces.AddEventHandler(controller.NamespaceEventHandler)
	_, policiesErr := w.policies.AddEventHandler(controller.NetworkPolicyEventHandler)
	if err := errors.Join(podsErr, namespacesErr, policiesErr); err != nil {
		return fmt.Errorf("starting the network policy controller: %w", err)
	}
	go runController(ctx, controller)
	select {
	case <-firstSync:
		return nil
	case <-starting.Done():
		return fmt.Errorf("waiting for network policies to be enforced: %w", starting.Err())
	}
}

// runController discards the controller's heartbeats. It blocks on each, and sends it before a sync,
// so one says nothing of the outcome.
func runController(ctx context.Context, controller *netpol.NetworkPolicyController) {
	heartbeats := make(chan *healthcheck.ControllerHeartbeat)
	go func() {
		var running sync.WaitGroup
		running.Add(1)
		controller.Run(heartbeats, ctx.Done(), &running)
		running.Wait()
		close(heartbeats)
	}()
	for range heartbeats {
		slog.Debug("syncing network policies")
	}
}

// policySets observes the controller, which reports no outcomes but calls Save only once a sync's
// rules are in the kernel.
type policySets struct {
	utils.IPSetHandler
	afterSync func()
}

// Save reads the kernel's sets. It drops those of other programs, because the next sync writes
// back every set it knows, which would undo their changes.
func (s policySets) Save() error {
	if err := s.IPSetHandler.Save(); err != nil {
		return err
	}
	maps.DeleteFunc(s.Sets(), func(name string, _ *utils.Set) bool {
		return !strings.HasPrefix(name, "KUBE-SRC-") && !strings.HasPrefix(name, "KUBE-DST-")
	})
	s.afterSync()
	return nil
}

// ensureForwarding lets pods' traffic through a host whose FORWARD policy is DROP, and gives what
// leaves the pod range the node's address. The rules are appended, so the policy controller's own,
// which it keeps first, decide before them.
func ensureForwarding(iptables utils.IPTablesHandler, pods netip.Prefix) error {
	cidr := pods.Masked().String()
	for _, rule := range []struct {
		table, chain string
		spec         []string
	}{
		{"filter", "FORWARD", []string{"-s", cidr, "-j", "ACCEPT"}},
		{"filter", "FORWARD", []string{"-d", cidr, "-j", "ACCEPT"}},
		// Random ports keep connections that start together from racing for the same one.
		{"nat", "POSTROUTING", []string{"-s", cidr, "!", "-d", cidr, "-m", "addrtype", "--dst-type", "UNICAST", "-j", "MASQUERADE", "--random-fully"}},
	} {
		spec := append([]string{"-m", "comment", "--comment", "drover pod network"}, rule.spec...)
		if err := iptables.AppendUnique(rule.table, rule.chain, spec...); err != nil {
			return fmt.Errorf("adding a rule for %s to %s: %w", cidr, rule.chain, err)
		}
	}
	return nil
}
