package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

// nodeAPI is the API as the kubelet of web-0 sees it.
type nodeAPI struct {
	nodes   []corev1.Node
	pods    []corev1.Pod
	volumes []corev1.PersistentVolume
	// failures has the status with which it answers a path that ends so.
	failures map[string]int
	evicted  []string
	store    store.Backend
}

func (a *nodeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch name := path.Base(r.URL.Path); {
	case a.failures[name] != 0:
		w.WriteHeader(a.failures[name])
	case name == "nodes":
		_ = json.NewEncoder(w).Encode(corev1.NodeList{Items: a.nodes})
	case name == "web-0":
		_ = json.NewEncoder(w).Encode(a.nodes[0])
	case name == "pods":
		_ = json.NewEncoder(w).Encode(corev1.PodList{Items: a.pods})
	case name == "persistentvolumes":
		_ = json.NewEncoder(w).Encode(corev1.PersistentVolumeList{Items: a.volumes})
	case name == "eviction":
		a.evicted = append(a.evicted, path.Base(path.Dir(r.URL.Path)))
		fallthrough
	default:
		fmt.Fprint(w, "{}")
	}
}

func (a *nodeAPI) addNode(pool string, ready corev1.ConditionStatus) {
	name := fmt.Sprint(pool, "-", len(a.nodes))
	a.nodes = append(a.nodes, corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.PoolLabel: pool, corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	})
}

func (a *nodeAPI) addPod(name, apiVersion, kind string) {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PodSpec{NodeName: "web-0"}}
	pod.UID = types.UID(name)
	if kind == "Job" {
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: pod.UID + "-owner", Controller: new(true)}}
	}
	a.pods = append(a.pods, pod)
}

// newSelfRepair has a node whose kubelet has stopped, in a pool of three. It is due after five minutes.
func newSelfRepair(t *testing.T) (_ *SelfRepair, _ *nodeAPI, poweredOff *bool) {
	t.Helper()
	a := &nodeAPI{failures: map[string]int{}, store: store.Dir(t.TempDir())}
	for _, ready := range []corev1.ConditionStatus{corev1.ConditionUnknown, corev1.ConditionTrue, corev1.ConditionTrue} {
		a.addNode("web", ready)
	}
	a.addPod("app", "apps/v1", "ReplicaSet")
	a.addPod("daemon", "apps/v1", "DaemonSet")
	a.setRepairAfter(t, 5*time.Minute)
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	client, err := kube.Connect(&rest.Config{Host: server.URL, QPS: -1})
	must(t, err)
	poweredOff = new(false)
	return &SelfRepair{Client: client, Store: a.store, Pool: "web", Node: "web-0", Started: time.Now(), PowerOff: func(context.Context) error {
		*poweredOff = true
		return nil
	}}, a, poweredOff
}

func (a *nodeAPI) setRepairAfter(t *testing.T, after time.Duration) {
	t.Helper()
	settings := boot.Settings{Pools: map[string]boot.PoolSettings{"web": {RepairAfter: after}}}
	_, err := store.Write(t.Context(), a.store, store.SettingsKey, settings, store.Always)
	must(t, err)
}

func TestAWorkerEndsItselfOnlyAfterItHasSeenItselfDownForLongEnough(t *testing.T) {
	repair, a, poweredOff := newSelfRepair(t)
	at := func(minutes time.Duration) error {
		return repair.Check(t.Context(), repair.Started.Add(minutes*time.Minute))
	}
	must(t, at(0))
	a.failures["web-0"] = http.StatusServiceUnavailable
	if at(4) == nil {
		t.Fatal("an outage of the API was not reported")
	}
	clear(a.failures)
	must(t, at(60))
	must(t, at(64))
	if *poweredOff || len(a.evicted) > 0 {
		t.Fatal("the outage counted against the node")
	}
	must(t, at(65))
	if !*poweredOff || fmt.Sprint(a.evicted) != "[app]" {
		t.Errorf("powered off: %v, after evicting %v", *poweredOff, a.evicted)
	}
}

func TestAWorkerDoesNotEndItself(t *testing.T) {
	pinned := &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"web-0"}}},
	}}}}
	for name, c := range map[string]struct {
		change func(*nodeAPI)
		says   string
	}{
		"with repair off":  {func(a *nodeAPI) { a.setRepairAfter(t, 0) }, "<nil>"},
		"while it boots":   {func(a *nodeAPI) { a.nodes[0].Status.Conditions[0].Status = corev1.ConditionFalse }, "<nil>"},
		"without a Node":   {func(a *nodeAPI) { a.failures["web-0"] = http.StatusNotFound }, "<nil>"},
		"with its pool":    {func(a *nodeAPI) { a.addNode("web", corev1.ConditionFalse) }, "2 of the 4 machines of pool web"},
		"with other pools": {func(a *nodeAPI) { a.addNode("db", corev1.ConditionUnknown) }, "2 of the cluster's 4 nodes"},
		"with a bare pod":  {func(a *nodeAPI) { a.addPod("bare", "", "") }, "no controller would run again"},
		"with a Job":       {func(a *nodeAPI) { a.addPod("report", "batch/v1", "Job") }, "its Job may not run again"},
		"against a budget": {func(a *nodeAPI) { a.failures["eviction"] = http.StatusTooManyRequests }, "evicting pod default/app"},
		"blind to volumes": {func(a *nodeAPI) { a.failures["persistentvolumes"] = http.StatusForbidden }, "cannot see"},
		"with a volume that no pod uses": {func(a *nodeAPI) {
			volume := corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
			volume.Spec.Local, volume.Spec.NodeAffinity = &corev1.LocalVolumeSource{Path: "/data"}, pinned
			volume.Spec.ClaimRef, volume.Status.Phase = &corev1.ObjectReference{Namespace: "default", Name: "data"}, corev1.VolumeBound
			a.volumes = append(a.volumes, volume)
		}, "local PersistentVolume data"},
		"while drover runs": {func(a *nodeAPI) {
			_, release, err := store.Lock(t.Context(), a.store, "up")
			must(t, err)
			t.Cleanup(release)
		}, "locked"},
	} {
		repair, a, poweredOff := newSelfRepair(t)
		c.change(a)
		must(t, repair.Check(t.Context(), repair.Started))
		err := repair.Check(t.Context(), repair.Started.Add(10*time.Minute))
		if *poweredOff || len(a.evicted) > 0 || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s: powered off: %v, evicted %v, and said: %v", name, *poweredOff, a.evicted, err)
		}
	}
}
