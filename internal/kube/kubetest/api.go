// Package kubetest is a Kubernetes API for tests of commands, in which machines join at once.
package kubetest

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// API is an http.Handler. Its only pods are etcd's.
type API struct {
	store    store.Reader
	machines func() []nodegroup.Machine
	changes  broadcast

	mu sync.Mutex
	// nodes has nil for one that was deleted.
	nodes map[string]*corev1.Node
	// pods are by their node's name.
	pods map[string]*corev1.Pod
	// lease is the only Lease.
	lease *coordinationv1.Lease
	// leaseVersion counts the writes to it.
	leaseVersion int
	// events are by resource. An event's index is the version before it.
	events map[string][]metav1.WatchEvent
}

// New returns the API of the cluster in a store. Those of the machines that have booted are its nodes.
func New(from store.Reader, machines func() []nodegroup.Machine) *API {
	return &API{
		store: from, machines: machines, nodes: map[string]*corev1.Node{},
		pods: map[string]*corev1.Pod{}, events: map[string][]metav1.WatchEvent{},
	}
}

// Wake makes it list the machines again.
func (a *API) Wake() { a.changes.send() }

// TLS serves a certificate from the cluster's CA, once that has been created.
func (a *API) TLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		keys, err := pki.Load(hello.Context(), a.store)
		if err != nil {
			return nil, err
		}
		pair, err := keys.Kubernetes.Issue(pki.Leaf{Hosts: []string{"kubernetes"}, Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, Lifetime: time.Hour})
		if err != nil {
			return nil, err
		}
		certificate, err := pair.TLS()
		return &tls.Config{Certificates: []tls.Certificate{certificate}}, err
	}}
}

// broadcast wakes all who wait.
type broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next is closed by the next send.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

func (a *API) announce(resource, kind string, object metav1.Object) {
	object.SetResourceVersion(fmt.Sprint(len(a.events[resource]) + 1))
	event := metav1.WatchEvent{Type: kind}
	event.Object.Raw, _ = json.Marshal(object)
	a.events[resource] = append(a.events[resource], event)
	a.changes.send()
}

func (a *API) record(kind string, n *corev1.Node) {
	a.announce("nodes", kind, n)
	a.nodes[n.Name] = n
}

// etcdPodOn is the mirror of the static pod of a healthy member.
func etcdPodOn(node string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: "etcd-" + node, UID: types.UID("etcd-" + node),
			Labels:      map[string]string{"tier": "control-plane", "component": "etcd"},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: node},
		},
		Spec: corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		}},
	}
}

// lock also lets new machines join.
func (a *API) lock() (unlock func()) {
	a.mu.Lock()
	// A machine joins in full, even if the client that happened to ask has gone.
	ctx := context.Background()
	for _, m := range a.machines() {
		if _, joined := a.nodes[m.Node]; !joined && m.Boot.Done {
			n := &corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: m.Node}}
			n.Spec.ProviderID = "test:///" + m.ID
			n.Status.Conditions = []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
				LastHeartbeatTime: metav1.NewTime(time.Now().Add(time.Second)),
			}}
			settings, _, _ := store.Read[boot.Settings](ctx, a.store, store.SettingsKey)
			n.Spec.Taints = []corev1.Taint{{Key: kube.JoiningTaint, Effect: corev1.TaintEffectNoSchedule}}
			kube.ApplyLabeling(n, m.Group, settings.Pools[m.Group].ForRevision(m.Revision))
			a.record("ADDED", n)
			if len(etcd.HostsOf([]nodegroup.Machine{m}, settings.DedicatedEtcd)) > 0 {
				a.pods[m.Node] = etcdPodOn(m.Node)
				a.announce("pods", "ADDED", a.pods[m.Node])
			}
		}
	}
	return a.mu.Unlock
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if !slices.ContainsFunc(a.machines(), func(m nodegroup.Machine) bool { return m.Group == string(nodegroup.ControlPlane) }) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	if r.URL.Query().Has("watch") {
		a.watch(w, r)
		return
	}
	if strings.Contains(r.Header.Get("Content-Type"), "apply-patch") {
		_, _ = io.Copy(w, r.Body)
		return
	}
	if strings.Contains(r.URL.Path, "/namespaces/kube-system/") && strings.HasSuffix(r.URL.Path, "/coredns") {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	defer a.lock()()
	name, out := path.Base(r.URL.Path), json.NewEncoder(w)
	switch n := a.nodes[name]; {
	case name == "nodes":
		list := corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(len(a.events[name]))}}
		for _, n := range a.nodes {
			if n != nil {
				list.Items = append(list.Items, *n)
			}
		}
		_ = out.Encode(list)
	case name == "pods":
		list := corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(len(a.events[name]))}}
		for _, p := range a.pods {
			list.Items = append(list.Items, *p)
		}
		_ = out.Encode(list)
	case strings.Contains(r.URL.Path, "/leases"):
		a.serveLease(w, r)
	case n == nil:
		fmt.Fprint(w, "{}")
	case r.Method == http.MethodGet:
		_ = out.Encode(n)
	case r.Method == http.MethodDelete:
		a.record("DELETED", n)
		a.nodes[name] = nil
		if p, has := a.pods[name]; has {
			a.announce("pods", "DELETED", p)
			delete(a.pods, name)
		}
		fmt.Fprint(w, "{}")
	default:
		patch, _ := io.ReadAll(r.Body)
		before, _ := json.Marshal(n)
		after, err := strategicpatch.StrategicMergePatch(before, patch, n)
		n = new(corev1.Node)
		if err != nil || json.Unmarshal(after, n) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		a.record("MODIFIED", n)
		_ = out.Encode(n)
	}
}

// serveLease refuses an update from a stale copy, as a real server does.
func (a *API) serveLease(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		body, _ := io.ReadAll(r.Body)
		lease := new(coordinationv1.Lease)
		if err := runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, lease); err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		if a.lease != nil && lease.ResourceVersion != a.lease.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		a.leaseVersion++
		lease.ResourceVersion = fmt.Sprint(a.leaseVersion)
		a.lease = lease
	}
	if a.lease == nil || path.Base(r.URL.Path) == "leases" && r.Method == http.MethodGet {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	_ = json.NewEncoder(w).Encode(a.lease)
}

func (a *API) watch(w http.ResponseWriter, r *http.Request) {
	var sent int
	_, _ = fmt.Sscan(r.URL.Query().Get("resourceVersion"), &sent)
	for {
		var changed <-chan struct{}
		if resource := path.Base(r.URL.Path); resource == "nodes" || resource == "pods" {
			changed = a.changes.next()
			unlock := a.lock()
			for ; sent < len(a.events[resource]); sent++ {
				_ = json.NewEncoder(w).Encode(a.events[resource][sent])
			}
			unlock()
		}
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-changed:
		}
	}
}
