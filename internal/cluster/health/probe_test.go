package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

func readyPodAt(namespace, node, address string) corev1.Pod {
	ready := []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: address, Conditions: ready},
	}
}

// probedAPI has these pods, of which those in kube-system are DNS, and denies all traffic in some namespaces.
func probedAPI(t *testing.T, pods []corev1.Pod, denied []string) kubernetes.Interface {
	var policies networkingv1.NetworkPolicyList
	for _, namespace := range denied {
		policies.Items = append(policies.Items, networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace},
			Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{"Ingress", "Egress"}},
		})
	}
	answers := map[string]any{
		"/apis/networking.k8s.io/v1/networkpolicies":           policies,
		"/apis/crd.projectcalico.org/v1/globalnetworkpolicies": map[string]any{"items": []struct{}{{}}},
		"/api/v1/pods":                                     corev1.PodList{Items: pods},
		"/api/v1/namespaces/kube-system/pods":              corev1.PodList{Items: slices.DeleteFunc(slices.Clone(pods), func(p corev1.Pod) bool { return p.Namespace != "kube-system" })},
		"/api/v1/namespaces/kube-system/services/kube-dns": corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.10", Selector: map[string]string{"a": "b"}}},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("the probe wrote to the API: %s %s", r.Method, r.URL)
		}
		answer, known := answers[r.URL.Path]
		if !known {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})
}

func TestProbeChoosesTargetsThatNoPolicyBlocks(t *testing.T) {
	t.Parallel()
	dnsHere, dnsThere := readyPodAt("kube-system", "here", "10.0.1.2"), readyPodAt("kube-system", "there", "10.0.2.2")
	appHere, appThere := readyPodAt("shop", "here", "10.0.1.3"), readyPodAt("shop", "far", "10.0.3.3")
	all := []corev1.Pod{dnsHere, dnsThere, appHere, appThere}
	for name, c := range map[string]struct {
		pods    []corev1.Pod
		denied  []string
		targets probeTargets
		want    string
	}{
		"no policy":                  {pods: all, want: "[] 10.96.0.10:53 false [10.0.2.2:9 10.0.2.2:53 10.0.3.3:9]"},
		"one node":                   {pods: []corev1.Pod{dnsHere, appHere}, want: "[] 10.96.0.10:53 false []"},
		"no DNS":                     {pods: []corev1.Pod{appThere}, want: "[] invalid AddrPort false [10.0.3.3:9]"},
		"DNS is isolated":            {all, []string{"kube-system"}, probeTargets{retried: true}, "[] 10.96.0.10:53 true [10.0.2.2:9 10.0.2.2:53 10.0.3.3:9]"},
		"the same, with one attempt": {all, []string{"kube-system"}, probeTargets{}, "[] invalid AddrPort false [10.0.3.3:9]"},
		"another plugin":             {all, []string{"kube-system"}, probeTargets{plugin: spec.Cilium, retried: true}, "[10.0.1.3] invalid AddrPort false [10.0.3.3:9]"},
		"and no pod to probe from":   {all, []string{"kube-system", "shop"}, probeTargets{plugin: spec.Cilium}, "unsupported"},
		"and policies of its own":    {all, nil, probeTargets{plugin: spec.Calico}, "unsupported"},
	} {
		t.Run(name, func(t *testing.T) {
			c.targets.client = probedAPI(t, c.pods, c.denied)
			c.targets.node = "here"
			c.targets.services = netip.MustParsePrefix("10.96.0.0/12")
			probe, err := c.targets.choose(t.Context())
			got := fmt.Sprint(probe.From, " ", probe.DNS, " ", probe.DNSMayRefuse, " ", probe.Pods)
			if errors.Is(err, errors.ErrUnsupported) {
				got = "unsupported"
			} else if probe.Service.String() != "10.96.0.1:443" {
				t.Errorf("the Service is %s: %v", probe.Service, err)
			}
			if got != c.want {
				t.Errorf("got %s, %v, want %s", got, err, c.want)
			}
		})
	}
}

// scriptedAgent gives its answers in turn. One that is not JSON is an error.
type scriptedAgent struct {
	answers *[]string
}

func (s scriptedAgent) Exec(_ context.Context, _ string, command provider.Command) error {
	answer := (*s.answers)[0]
	*s.answers = (*s.answers)[1:]
	if !strings.HasPrefix(answer, "{") {
		fmt.Fprint(command.Stderr, answer)
		return &provider.ExitError{Status: 1}
	}
	fmt.Fprint(command.Stdout, answer)
	return nil
}

func TestTheProbeIsTriedAgainUnlessTheAgentIsTooOld(t *testing.T) {
	t.Parallel()
	client := probedAPI(t, nil, nil)
	const noDNS = `{"failed": [{"check": "dns", "cause": "no answer"}]}`
	answers := []string{noDNS, noDNS, "connection lost", "{}", `drover: the agent of a worker machine does not know the order "probe-network"`}
	prober := Prober{
		Infra:    provider.Cluster{Exec: scriptedAgent{&answers}.Exec},
		Connect:  func() (kubernetes.Interface, error) { return client, nil },
		Services: netip.MustParsePrefix("10.96.0.0/12"),
	}
	machine := nodegroup.Machine{ID: "here", Node: "here"}

	want := []boot.FailedCheck{{Check: boot.DNSCheck, Cause: "no answer"}}
	if failed, err := prober.attempt(t.Context(), client, machine, false); !slices.Equal(failed, want) {
		t.Errorf("one attempt gave %v, %v", failed, err)
	}
	if failed, err := prober.WithRetries(t.Context(), machine); len(failed) > 0 || err != nil {
		t.Errorf("a fault that passed gave %v, %v", failed, err)
	}
	if _, err := prober.WithRetries(t.Context(), machine); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an old agent gave %v", err)
	}
}
