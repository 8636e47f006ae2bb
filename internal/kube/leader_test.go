package kube

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/roll/kubestate"
)

func TestTheControllerManagerHasALeaderUntilARenewalIsLate(t *testing.T) {
	at := func(seconds float64) time.Time { return time.Unix(1e9, int64(seconds*1e9)) }
	var p leaderTracker
	for _, step := range []struct {
		holder string
		now    float64
		news   bool
		want   kubestate.LeaderLease
	}{
		{"a", 0, true, kubestate.LeaderLease{From: at(3), Until: at(3)}},
		{"a", 0.5, true, kubestate.LeaderLease{From: at(0.5), Until: at(2)}},
		{"a", 1, false, kubestate.LeaderLease{From: at(0.5), Until: at(2.5)}},
		{"a", 4, true, kubestate.LeaderLease{From: at(0.5), Until: at(7)}},
		{"b", 20, true, kubestate.LeaderLease{From: at(25), Until: at(23)}},
		{"b", 22, false, kubestate.LeaderLease{From: at(25), Until: at(25)}},
	} {
		if news := p.observe(step.holder, at(step.now)); news != step.news || p.LeaderLease != step.want {
			t.Errorf("%+v gave %v and %+v", step, news, p.LeaderLease)
		}
	}
}

func TestAViewSeesTheControllersLease(t *testing.T) {
	v := Watch(t.Context(), clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("watch"):
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case strings.HasSuffix(r.URL.Path, "/kube-system/leases") && query.Get("fieldSelector") == "metadata.name=kube-controller-manager":
			fmt.Fprint(w, `{"items":[{"metadata":{"name":"kube-controller-manager","resourceVersion":"1"},"spec":{"holderIdentity":"a"}}]}`)
		default:
			fmt.Fprint(w, "{}")
		}
	}))
	for v.State().ControllerLease.Until.IsZero() {
		select {
		case <-v.Changed():
		case <-time.After(time.Minute):
			t.Fatalf("got %+v", v.State())
		}
	}
}
