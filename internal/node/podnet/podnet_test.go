//go:build linux

package podnet

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	fcache "k8s.io/client-go/tools/cache/testing"
)

func testConfig() Config {
	return Config{
		Node:      "self",
		Address:   netip.MustParseAddr("192.0.2.1"),
		Pods:      netip.MustParsePrefix("10.244.0.0/16"),
		Services:  netip.MustParsePrefix("10.96.0.0/16"),
		APIServer: "https://127.0.0.1:6443",
	}
}

// listed is a cache that has been filled.
type listed struct{}

func (listed) Name() string { return "nodes" }

func (listed) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

func newTestWatch() *nodeWatch {
	store := cache.NewStore(cache.MetaNamespaceKeyFunc)
	return &nodeWatch{config: testConfig(), store: store, synced: listed{}, changed: make(chan struct{}, 1)}
}

func node(name string, created int64, podCIDR, address string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(created, 0)},
		Spec:       corev1.NodeSpec{PodCIDR: podCIDR},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeExternalIP, Address: "203.0.113.1"},
			{Type: corev1.NodeInternalIP, Address: address},
		}},
	}
}

func put(t *testing.T, w *nodeWatch, nodes ...*corev1.Node) {
	t.Helper()
	for _, n := range nodes {
		trimmed, err := trimNode(n)
		if err != nil {
			t.Fatal(err)
		}
		if err := w.store.Add(trimmed); err != nil {
			t.Fatal(err)
		}
	}
	w.changed.Notify()
}

func TestBadConfigIsRefused(t *testing.T) {
	for want, edit := range map[string]func(*Config){
		"no name":   func(c *Config) { c.Node = "" },
		"address":   func(c *Config) { c.Address = netip.IPv6Loopback() },
		"ranges":    func(c *Config) { c.Pods = netip.Prefix{} },
		"https URL": func(c *Config) { c.APIServer = "http://127.0.0.1" },
	} {
		c := testConfig()
		edit(&c)
		if err := Run(t.Context(), c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestNodesWithoutASubnetOfTheirOwnGetNoRoute(t *testing.T) {
	w := newTestWatch()
	put(t, w,
		node("self", 1, "10.244.0.0/24", "192.0.2.1"),
		node("peer", 2, "10.244.1.0/24", "192.0.2.2"),
		node("a-copy", 3, "10.244.1.0/24", "192.0.2.3"),
		node("inside-peer", 3, "10.244.1.128/25", "192.0.2.4"),
		node("inside-self", 3, "10.244.0.128/25", "192.0.2.5"),
		node("outside", 0, "192.0.2.0/24", "192.0.2.6"),
		node("wider", 0, "10.244.0.0/15", "192.0.2.7"),
		node("no-subnet", 0, "", "192.0.2.8"),
		node("no-ipv4", 0, "10.244.9.0/24", "2001:db8::1"),
	)
	want := member{netip.MustParsePrefix("10.244.1.0/24"), netip.MustParseAddr("192.0.2.2")}
	if peers := w.peers(); len(peers) != 1 || peers[want.subnet] != want {
		t.Errorf("peers = %v, want only %v", peers, want)
	}
}

func TestWaitForSelf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newTestWatch()
		for _, unfinished := range []*corev1.Node{node("self", 1, "", "192.0.2.1"), node("self", 1, "10.244.3.0/24", "192.0.2.99")} {
			put(t, w, unfinished)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := w.waitForSelf(ctx)
			cancel()
			if err == nil || !strings.Contains(err.Error(), "podCIDR") {
				t.Fatalf("got %v, want an error that says what was awaited", err)
			}
		}
		found := make(chan member)
		go func() {
			self, _ := w.waitForSelf(t.Context())
			found <- self
		}()
		synctest.Wait()
		put(t, w, node("self", 1, "10.244.3.0/24", "192.0.2.1"))
		if self := <-found; self.subnet.String() != "10.244.3.0/24" {
			t.Errorf("subnet = %s", self.subnet)
		}
	})
}

func TestFlannelFollowsNodes(t *testing.T) {
	w := newTestWatch()
	put(t, w, node("self", 1, "10.244.0.0/24", "192.0.2.1"), node("a", 2, "10.244.1.0/24", "192.0.2.2"))
	self := w.members()["self"]
	batches := make(chan []lease.Event)
	go subnet.WatchLeases(t.Context(), newLeases(w.config.Pods, self, w), new(self.lease()), batches)
	expect := func(want ...string) {
		t.Helper()
		var got []string
		for _, event := range <-batches {
			sign := map[lease.EventType]string{lease.EventAdded: "+", lease.EventRemoved: "-"}[event.Type]
			attrs := event.Lease.Attrs
			got = append(got, strings.Join([]string{sign, event.Lease.Subnet.String(), attrs.PublicIP.String(), string(attrs.BackendData)}, " "))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	// Nodes that run different releases must agree on these MAC addresses.
	expect(`+ 10.244.1.0/24 192.0.2.2 {"VNI":1,"VtepMAC":"02:d7:0a:f4:01:00"}`)

	put(t, w, node("a", 2, "10.244.1.0/24", "192.0.2.3"))
	expect(`+ 10.244.1.0/24 192.0.2.3 {"VNI":1,"VtepMAC":"02:d7:0a:f4:01:00"}`)

	put(t, w, node("a", 3, "10.244.2.0/24", "192.0.2.3"))
	expect(`- 10.244.1.0/24 192.0.2.3 {"VNI":1,"VtepMAC":"02:d7:0a:f4:01:00"}`,
		`+ 10.244.2.0/24 192.0.2.3 {"VNI":1,"VtepMAC":"02:d7:0a:f4:02:00"}`)
}

func TestHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHealth()
		expect := func(when string, want int) {
			t.Helper()
			response := httptest.NewRecorder()
			h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/healthz", nil))
			if response.Code != want {
				t.Errorf("%s: status %d, want %d", when, response.Code, want)
			}
		}
		h.policiesSynced()
		expect("while starting", http.StatusServiceUnavailable)
		time.AfterFunc(probeHoldTimeout/2, h.markStarted)
		expect("when the start ends during the probe", http.StatusOK)
		time.Sleep(staleAfter)
		expect("when syncs keep failing", http.StatusServiceUnavailable)
		h.policiesSynced()
		expect("after a good sync", http.StatusOK)
	})
}

func TestANodeServesOnlyWithRoutesAndRules(t *testing.T) {
	const (
		queued = `kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{ip_family="IPv4"} 1.798778877e+09` + "\n"
		never  = queued + `kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 0`
		synced = queued + `kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 1.798778878e+09`
	)
	for _, c := range []struct {
		name    string
		routes  bool
		health  int
		metrics string
		want    int
	}{
		{"no routes", false, http.StatusOK, synced, http.StatusServiceUnavailable},
		{"healthy with no sync", true, http.StatusOK, queued, http.StatusServiceUnavailable},
		{"healthy with a sync at zero", true, http.StatusOK, never, http.StatusServiceUnavailable},
		{"only IPv6 synced", true, http.StatusOK, strings.ReplaceAll(synced, "IPv4", "IPv6"), http.StatusServiceUnavailable},
		{"about to be removed", true, http.StatusServiceUnavailable, synced, http.StatusServiceUnavailable},
		{"both", true, http.StatusOK, synced, http.StatusOK},
	} {
		mux := http.NewServeMux()
		mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.health) })
		mux.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, c.metrics) })
		proxy := httptest.NewServer(mux)
		network := newHealth()
		response := httptest.NewRecorder()
		if c.routes {
			network.markStarted()
		}
		handler := &serving{network: network, proxyHealth: proxy.URL + "/healthz", proxyMetrics: proxy.URL + "/metrics"}
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, ServingPath, nil))
		proxy.Close()
		if response.Code != c.want {
			t.Errorf("%s: status %d, want %d: %s", c.name, response.Code, c.want, response.Body)
		}
	}
}

func TestANodeThatWasDeletedTakesNoTraffic(t *testing.T) {
	network, response := newHealth(), httptest.NewRecorder()
	network.markStarted()
	network.unregistered.Store(true)
	(&serving{network: network}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, ServingPath, nil))
	if response.Code != http.StatusServiceUnavailable || !strings.Contains(response.Body.String(), "deleted") {
		t.Errorf("status %d: %s", response.Code, response.Body)
	}
}

func TestCNIConfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "10-drover.conflist")
	if err := writeCNIConfig(path, netip.MustParsePrefix("10.244.7.0/24"), 8951); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var list struct {
		Plugins []struct {
			MTU  int
			IPAM struct{ Ranges [][]struct{ Subnet string } }
		}
	}
	if err := json.Unmarshal(data, &list); err != nil {
		t.Fatal(err)
	}
	if bridge := list.Plugins[0]; bridge.MTU != 8951 || bridge.IPAM.Ranges[0][0].Subnet != "10.244.7.0/24" {
		t.Errorf("bridge = %+v", bridge)
	}
}

func TestADeletedNodeIsFlaggedUntilItRegistersWithANewSubnet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		self := node("self", 1, "10.244.0.0/24", "192.0.2.1")
		api := fcache.NewFakeControllerSource()
		defer api.Shutdown()
		api.Add(self.DeepCopy())
		informer := cache.NewSharedInformer(api, &corev1.Node{}, 0)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go informer.RunWithContext(ctx)
		w := &nodeWatch{config: testConfig(), store: informer.GetStore(), informer: informer}
		var deleted atomic.Bool
		found := make(chan netip.Prefix, 1)
		go func() {
			next, _ := w.waitForNewSubnet(ctx, netip.MustParsePrefix(self.Spec.PodCIDR), &deleted)
			found <- next
		}()
		expect := func(when string, wantDeleted bool, wantFound int) {
			t.Helper()
			time.Sleep(time.Second)
			if deleted.Load() != wantDeleted || len(found) != wantFound {
				t.Fatalf("%s: deleted is %t, with %d new subnets", when, deleted.Load(), len(found))
			}
		}
		api.Add(node("peer", 2, "10.244.1.0/24", "192.0.2.2"))
		expect("after a peer joins", false, 0)
		api.Delete(self)
		expect("after the deletion", true, 0)
		api.Add(node("self", 3, "", "192.0.2.1"))
		expect("before it has a subnet", false, 0)
		api.Modify(node("self", 3, "10.244.2.0/24", "192.0.2.1"))
		expect("once it has one", false, 1)
		if next := <-found; next.String() != "10.244.2.0/24" {
			t.Errorf("the new subnet is %s", next)
		}
	})
}
