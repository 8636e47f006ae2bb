//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/test/testenv"
)

func (s *shared) dnsPods() []corev1.Pod { return s.kube.ReadyPods("kube-system", "k8s-app=kube-dns") }

func (s *shared) dnsIsSpread(t *testing.T) {
	pods := s.dnsPods()
	if len(pods) != 2 || pods[0].Spec.NodeName == pods[1].Spec.NodeName {
		t.Error(s.kube.Ctl(t, "get", "pods", "-n", "kube-system", "-o", "wide"))
	}
}

// probeFor has the targets for a node, of which the pod is one of DNS.
func (s *shared) probeFor(t *testing.T, node string) boot.Probe {
	settings := boot.Settings{Services: s.Record(t).Services}
	probe := boot.Probe{DNS: netip.AddrPortFrom(settings.DNSAddress(), 53), Service: netip.AddrPortFrom(settings.Services.Addr().Next(), 443)}
	for _, pod := range s.dnsPods() {
		if pod.Spec.NodeName != node {
			probe.Pods = append(probe.Pods, netip.MustParseAddrPort(pod.Status.PodIP+":9"))
		}
	}
	return probe
}

func probeCommand(t *testing.T, probe boot.Probe) string {
	argument, err := json.Marshal(probe)
	testenv.Must(t, err)
	return fmt.Sprintf("%s agent %s %s", boot.AgentPath, boot.ProbeNetwork, boot.ShellQuote(string(argument)))
}

// checkProbe returns an error unless just those checks fail.
func (s *shared) checkProbe(t *testing.T, node string, probe boot.Probe, want ...string) error {
	result := s.Try("ssh", node, "--", probeCommand(t, probe))
	var answer boot.ProbeResult
	err := json.Unmarshal([]byte(result.Stdout), &answer)
	same := slices.EqualFunc(answer.Failed, want, func(f boot.FailedCheck, check string) bool { return f.Check == check })
	return testenv.Expect(err == nil && same, "want %v to fail, got %s", want, result)
}

func (s *shared) probe(t *testing.T) {
	node := s.Nodes(t, "web")[0]
	probe := s.probeFor(t, node)
	expect := func(probe boot.Probe, want ...string) {
		t.Helper()
		testenv.Eventually(t, "the probe", func() error { return s.checkProbe(t, node, probe, want...) })
	}
	addRule := func(hook, rule string) {
		s.On(t, node, fmt.Sprintf("nft 'add table inet fault; add chain inet fault c { type filter hook %s priority 0; }; add rule inet fault c %s'", hook, rule))
	}
	const removeRule = "nft delete table inet fault"
	const state = "ip -o link | cut -d: -f2; ls /run/netns /run/cni/networks/drover /etc/cni/net.d"
	before := s.On(t, node, state)
	expect(probe)

	addRule("forward", "udp dport 53 drop")
	expect(probe, boot.DNSCheck)
	s.On(t, node, probeCommand(t, probe)+" & while kill -0 $! && ! ip link show vethdrover; do :; done; kill -9 $!; "+removeRule)
	testenv.Eventually(t, "a killed probe to leave nothing", func() error {
		after := s.On(t, node, state)
		return testenv.Expect(after == before, "%s became %s", before, after)
	})

	addRule("output", "udp dport 8472 drop")
	expect(boot.Probe{Service: probe.Service, Pods: probe.Pods}, boot.PodCheck)
	s.On(t, node, removeRule)

	// kube-proxy has no rules for an address that no Service has.
	unknown := netip.AddrPortFrom(probe.Service.Addr().Next(), 443)
	expect(boot.Probe{DNS: probe.DNS, Service: unknown}, boot.ServiceCheck)

	allow := s.kube.Apply(t, `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: kube-system}
spec: {podSelector: {}, policyTypes: [Ingress]}`)
	expect(boot.Probe{DNS: probe.DNS}, boot.DNSCheck)
	probe.DNSMayRefuse = true
	expect(probe)
	allow()

	// With another plugin, the probe is made from a pod that is there.
	pod := s.kube.AwaitPods(t, "app=web", 4)[0]
	node = pod.Spec.NodeName
	probe = s.probeFor(t, node)
	probe.From = []netip.Addr{netip.MustParseAddr(pod.Status.PodIP)}
	expect(probe)
}

func (s *shared) deletedNodes(t *testing.T) {
	const traits = `web: {size: 2, labels: {tier: front}, taints: ["soft=1:PreferNoSchedule"]}`
	s.writePools(t, traits)
	s.Up(t)
	worker := s.kube.AwaitPods(t, "app=web", 4)[0].Spec.NodeName
	before := []*corev1.Node{s.kube.Node(t, worker), s.kube.Node(t, s.Nodes(t, "control-plane")[0])}
	taints := [][]string{s.taints(t, worker), s.taints(t, before[1].Name)}
	s.kube.Ctl(t, "delete", "node", worker, before[1].Name)

	for i, was := range before {
		testenv.Eventually(t, was.Name+" to register", func() error { return s.kube.Try("", "get", "node", was.Name).Err })
		testenv.Eventually(t, was.Name+" to be as it was", func() error {
			labels, now := s.kube.Node(t, was.Name).Labels, s.taints(t, was.Name)
			return testenv.Expect(fmt.Sprint(labels) == fmt.Sprint(was.Labels) && slices.Equal(now, taints[i]), "it has %v and %v", labels, now)
		})
	}
	testenv.Eventually(t, "pods to have addresses in their nodes' ranges", func() error {
		pods := append(s.kube.ReadyPods("default", "app=web"), s.dnsPods()...)
		for _, pod := range pods {
			subnet, _ := netip.ParsePrefix(s.kube.Node(t, pod.Spec.NodeName).Spec.PodCIDR)
			if !subnet.Contains(netip.MustParseAddr(pod.Status.PodIP)) {
				return fmt.Errorf("%s has %s, outside %s", pod.Name, pod.Status.PodIP, subnet)
			}
		}
		return testenv.Expect(len(pods) == 6, "%d are ready", len(pods))
	})
	for _, node := range before {
		testenv.Eventually(t, "the pod network on "+node.Name, func() error { return s.checkProbe(t, node.Name, s.probeFor(t, node.Name)) })
	}
	s.writePools(t, "web: {size: 2}")
	s.Up(t)
	s.checkApp(t)
}
