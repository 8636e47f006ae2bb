//go:build linux

package podnet

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// holdProbe is how long a probe that comes during the start is kept waiting. Answering it
	// the moment the start ends saves the rest of the kubelet's period.
	holdProbe = 3 * time.Second

	// staleAfter is how long policy syncs may fail before the node's network counts as unwell.
	staleAfter = 5 * syncPeriod
)

// health answers the readiness probe.
type health struct {
	started  chan struct{}
	lastSync atomic.Pointer[time.Time]
	// unregistered is set while the Node is deleted. Other nodes then have no route back to this one.
	unregistered atomic.Bool
}

func newHealth() *health {
	return &health{started: make(chan struct{})}
}

func (h *health) markStarted() { close(h.started) }

func (h *health) policiesSynced() { h.lastSync.Store(new(time.Now())) }

func (h *health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	select {
	case <-h.started:
	case <-time.After(holdProbe):
		http.Error(w, "starting", http.StatusServiceUnavailable)
		return
	}
	if last := h.lastSync.Load(); last == nil || time.Since(*last) > staleAfter {
		http.Error(w, "network policies are out of date", http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
