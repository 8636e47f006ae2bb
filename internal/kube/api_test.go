package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
)

func clientOf(t *testing.T, api http.HandlerFunc) kubernetes.Interface {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		api(w, r)
	}))
	t.Cleanup(server.Close)
	client, err := Connect(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func nodeJSON(name, version string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q,"resourceVersion":%q}}`, name, version)
}

func TestListAndWatchReadsEveryPageThenWatchesUntilAnError(t *testing.T) {
	const expired = `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}}`
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("watch"):
			same(t, "watched from", query.Get("resourceVersion"), "7")
			for _, event := range [][2]string{{"ADDED", "c"}, {"BOOKMARK", ""}, {"DELETED", "a"}} {
				fmt.Fprintf(w, `{"type":%q,"object":%s}`, event[0], nodeJSON(event[1], "8"))
			}
			fmt.Fprint(w, expired)
		case query.Get("continue") == "more":
			fmt.Fprintf(w, `{"metadata":{"resourceVersion":"7"},"items":[%s]}`, nodeJSON("b", "2"))
		default:
			fmt.Fprintf(w, `{"metadata":{"resourceVersion":"7","continue":"more"},"items":[%s]}`, nodeJSON("a", "1"))
		}
	})
	var seen []string
	err := ListAndWatch(t.Context(), client.CoreV1().Nodes(), "",
		func(n *corev1.Node, gone bool) { seen = append(seen, fmt.Sprint(n.Name, " ", gone)) }, func() { seen = append(seen, "listed") })
	same(t, "events", seen, []string{"a false", "b false", "listed", "c false", "a true"})
	if !apierrors.IsResourceExpired(err) {
		t.Errorf("ended with %v", err)
	}
}

func TestListAndWatchFailsOnAnIncompleteList(t *testing.T) {
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("continue") {
			w.WriteHeader(http.StatusGone)
			return
		}
		fmt.Fprint(w, `{"metadata":{"continue":"more"}}`)
	})
	if ListAndWatch(t.Context(), client.CoreV1().Nodes(), "", func(*corev1.Node, bool) {}, func() { t.Error("called it listed") }) == nil {
		t.Error("no error")
	}
}

func TestAViewReportsAnOutageAndIsFreshAfterIt(t *testing.T) {
	var down atomic.Bool
	cut := make(chan struct{})
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		name, ends := "before", cut
		select {
		case <-cut:
			name, ends = "after", nil
		default:
		}
		switch {
		case down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.URL.Query().Has("watch"):
			w.(http.Flusher).Flush()
			select {
			case <-ends:
			case <-r.Context().Done():
			}
		case strings.HasSuffix(r.URL.Path, "/nodes"):
			fmt.Fprintf(w, `{"items":[%s]}`, nodeJSON(name, "1"))
		default:
			fmt.Fprint(w, "{}")
		}
	})
	v := Watch(t.Context(), client)
	same(t, "first node", v.State().Nodes["before"].Name, "before")
	down.Store(true)
	close(cut)
	for v.State().APIError == nil {
		<-v.Changed()
	}
	down.Store(false)
	for v.State().APIError != nil {
		<-v.Changed()
	}
	if nodes := v.State().Nodes; len(nodes) != 1 || nodes["after"].Name == "" {
		t.Errorf("after the outage: %v", nodes)
	}
}

func TestEditNodeRetriesAfterAConflict(t *testing.T) {
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		patch, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodPatch && !strings.Contains(string(patch), `"resourceVersion":"2"`) {
			w.WriteHeader(http.StatusConflict)
			return
		}
		fmt.Fprint(w, nodeJSON("a", "2"))
	})
	stale := readyNode("a", nil)
	stale.ResourceVersion = "1"
	var edited []string
	_, err := EditNode(t.Context(), client, stale, func(n *corev1.Node) {
		edited, n.Spec.Unschedulable = append(edited, n.ResourceVersion), true
	})
	same(t, "error", err, nil)
	same(t, "versions edited", edited, []string{"1", "2"})
}

func TestEvictTellsARefusalFromAFailure(t *testing.T) {
	for status, want := range map[int]error{
		http.StatusCreated: nil, http.StatusNotFound: nil,
		http.StatusTooManyRequests: roll.ErrEvictionRefused, http.StatusUnauthorized: nodegroup.ErrDenied,
	} {
		v := viewOf(readyNode("a", nil))
		v.objects.onPod(podOn("a", "app", "ReplicaSet", "r"), false)
		v.client = clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			same(t, "call", r.Method+" "+r.URL.Path, "POST /api/v1/namespaces/shop/pods/app/eviction")
			w.WriteHeader(status)
		})
		if err := v.Evict(t.Context(), v.State().Nodes["a"].Pods[0], false); !errors.Is(err, want) {
			t.Errorf("status %d: got %v, want %v", status, err, want)
		}
		same(t, fmt.Sprint("terminating after status ", status), v.State().Workloads["r"].Terminating == 1, want == nil)
	}
}

func TestAnEvictionErrorKeepsItsCause(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	budget := apierrors.NewTooManyRequests("Cannot evict pod", 10)
	budget.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget web needs 2 healthy pods"}}
	for text, c := range map[string]struct{ given, want error }{
		"budget web needs 2":                {budget, roll.ErrEvictionRefused},
		"more than one PodDisruptionBudget": {apierrors.NewInternalError(errors.New("This pod has more than one PodDisruptionBudget")), roll.ErrEvictionRefused},
		"webhook":                           {apierrors.NewForbidden(pods, "a", errors.New("admission webhook denied the request")), roll.ErrEvictionRefused},
		"cannot create":                     {apierrors.NewForbidden(pods, "a", errors.New(`User "x" cannot create resource "pods/eviction"`)), nodegroup.ErrDenied},
	} {
		if err := classifyEviction(c.given); !errors.Is(err, c.want) || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: got %v, want %v", text, err, c.want)
		}
	}
}

func TestListAndWatchEndsBehindAProxyThatHasNoBackend(t *testing.T) {
	t.Parallel()
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, `{"metadata":{"resourceVersion":"7"}}`)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	if err := ListAndWatch(ctx, client.CoreV1().Nodes(), "", func(*corev1.Node, bool) {}, func() {}); err == nil || ctx.Err() != nil {
		t.Errorf("ended with %v", err)
	}
}
