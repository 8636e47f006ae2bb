//go:build linux

package podnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync/atomic"
	"time"
)

const (
	// probeHoldTimeout is how long a probe that comes during the start is kept waiting. Answering it
	// the moment the start ends saves the rest of the kubelet's period.
	probeHoldTimeout = 3 * time.Second

	// staleAfter is how long policy syncs may fail before the node's network counts as unhealthy.
	staleAfter = 5 * syncPeriod
)

// health answers the readiness probe.
type health struct {
	started  chan struct{}
	lastSync atomic.Pointer[time.Time]
	// unregistered is set while the Node is deleted. Other nodes then have no route back to this one.
	unregistered atomic.Bool
}

func newHealth() *health { return &health{started: make(chan struct{})} }

func (h *health) markStarted() { close(h.started) }

func (h *health) policiesSynced() { h.lastSync.Store(new(time.Now())) }

func (h *health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	select {
	case <-h.started:
	case <-time.After(probeHoldTimeout):
		http.Error(w, "starting", http.StatusServiceUnavailable)
		return
	}
	if last := h.lastSync.Load(); last == nil || time.Since(*last) > staleAfter {
		http.Error(w, "network policies are out of date", http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

// serving answers load balancers' health checks. A node can forward a connection only with both its routes and
// kube-proxy's rules.
type serving struct {
	network *health
	// proxyHealth and proxyMetrics are URLs of kube-proxy.
	proxyHealth, proxyMetrics string
	// hasRules stays set, since rules survive a restart of kube-proxy.
	hasRules atomic.Bool
}

func (s *serving) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case <-s.network.started:
	default:
		http.Error(w, "the pod network is starting", http.StatusServiceUnavailable)
		return
	}
	if s.network.unregistered.Load() {
		http.Error(w, "the node has been deleted", http.StatusServiceUnavailable)
		return
	}
	if err := s.checkProxy(r.Context()); err != nil {
		http.Error(w, "kube-proxy: "+err.Error(), http.StatusServiceUnavailable)
	}
}

// synced matches the only sign that kube-proxy has written rules. It reports healthy, with a
// time of its last update, from before it has read any Service.
var synced = regexp.MustCompile(`(?m)^kubeproxy_sync_proxy_rules_last_timestamp_seconds(\{ip_family="IPv4"\})? [1-9]`)

func (s *serving) checkProxy(ctx context.Context) error {
	if !s.hasRules.Load() {
		metrics, err := get(ctx, s.proxyMetrics)
		if err != nil {
			return err
		}
		if !synced.Match(metrics) {
			return errors.New("it has written no rules yet")
		}
		s.hasRules.Store(true)
	}
	_, err := get(ctx, s.proxyHealth)
	return err
}

var direct = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{}}

func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := direct.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
