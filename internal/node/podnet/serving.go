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

// serving answers load balancers. A node can pass a connection on only with both its routes and
// kube-proxy's rules.
type serving struct {
	network *health
	// proxyHealth and proxyMetrics are URLs of kube-proxy.
	proxyHealth, proxyMetrics string
	// hasRules stays set, since rules outlast a restart of kube-proxy.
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

// synced matches the only sign that kube-proxy has written rules. It calls itself healthy, with a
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
