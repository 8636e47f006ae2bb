package system

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestADNSReplicaIsEvictedOnlyIfThatSpreadsThem(t *testing.T) {
	node := func(name string, ready corev1.ConditionStatus, spec corev1.NodeSpec) corev1.Node {
		n := corev1.Node{Spec: spec, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}}
		n.Name = name
		return n
	}
	free := node("b", corev1.ConditionTrue, corev1.NodeSpec{})
	for name, c := range map[string]struct {
		replicas  []string
		others    []corev1.Node
		evictions int
	}{
		// The budget refuses the first.
		"they share a node": {[]string{"a", "a"}, []corev1.Node{free}, 2},
		"they are spread":   {[]string{"a", "b"}, []corev1.Node{free}, 0},
		"there is only one": {[]string{"a"}, []corev1.Node{free}, 0},
		"DNS is removed":    {nil, []corev1.Node{free}, 0},
		"there is one node": {[]string{"a", "a"}, nil, 0},
		"no other can run it": {[]string{"a", "a"}, []corev1.Node{
			node("b", corev1.ConditionFalse, corev1.NodeSpec{}),
			node("c", corev1.ConditionTrue, corev1.NodeSpec{Unschedulable: true}),
			node("d", corev1.ConditionTrue, corev1.NodeSpec{Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}}),
		}, 0},
	} {
		var pods corev1.PodList
		for _, on := range c.replicas {
			pod := corev1.Pod{Spec: corev1.PodSpec{NodeName: on, ServiceAccountName: "coredns"}}
			pod.Namespace, pod.Name = "kube-system", "coredns"
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			pods.Items = append(pods.Items, pod)
		}
		evictions := 0
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch path.Base(r.URL.Path) {
			case "pods":
				_ = json.NewEncoder(w).Encode(pods)
			case "nodes":
				_ = json.NewEncoder(w).Encode(corev1.NodeList{Items: append(c.others, node("a", corev1.ConditionTrue, corev1.NodeSpec{}))})
			case "eviction":
				evictions++
				if evictions == 1 {
					w.WriteHeader(http.StatusTooManyRequests)
				}
			}
		}))
		err := SpreadDNS(t.Context(), kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}))
		server.Close()
		if err != nil || evictions != c.evictions {
			t.Errorf("%s: %d evictions, %v", name, evictions, err)
		}
	}
}
