//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/test/testenv"
)

func (s *shared) taints(t *testing.T, node string) (taints []string) {
	for _, taint := range s.kube.Node(t, node).Spec.Taints {
		taints = append(taints, taint.ToString())
	}
	slices.Sort(taints)
	return taints
}

func (s *shared) relabel(t *testing.T) {
	nodes := s.Nodes(t, "web")
	s.kube.Ctl(t, "label", "node", nodes[0], "by=hand")
	s.kube.Ctl(t, "taint", "node", nodes[0], "by=hand:PreferNoSchedule")
	s.writePools(t, `web: {size: 2, tags: {team: a}, labels: {code: 007, node-role.kubernetes.io/web: true}, taints: ["soft=1:PreferNoSchedule"]}`)
	if plan := s.expectPlan(t, "update pool web"); !strings.Contains(plan.Changes[0].Reason, "labels.code: unset → 007") {
		t.Errorf("got %q", plan.Changes[0].Reason)
	}
	s.Up(t)
	for _, node := range nodes {
		if labels := s.kube.Node(t, node).Labels; labels["code"] != "007" || labels["node-role.kubernetes.io/web"] != "true" || !slices.Contains(s.taints(t, node), "soft=1:PreferNoSchedule") {
			t.Errorf("%s has %v and %v", node, labels, s.taints(t, node))
		}
	}

	s.writePools(t, "web: {size: 2}")
	s.Up(t)
	if labels := s.kube.Node(t, nodes[0]).Labels; labels["code"] != "" || labels["by"] != "hand" || !slices.Equal(s.taints(t, nodes[0]), []string{"by=hand:PreferNoSchedule"}) {
		t.Errorf("got %v and %v", labels, s.taints(t, nodes[0]))
	}
	s.kube.Ctl(t, "taint", "node", nodes[0], "by-")
	if now := s.Nodes(t, "web"); !slices.Equal(now, nodes) {
		t.Errorf("machines %v became %v", nodes, now)
	}
}

func (s *shared) grow(t *testing.T) {
	s.writePools(t, "web: {size: 3}")
	s.expectPlan(t, "update pool web", "create machine web #3")
	if result := s.Try("plan", "--out", "plan.json", "--detailed-exitcode"); result.Status() != 2 {
		t.Fatal(result)
	}
	s.writePools(t, "web: {size: 3, labels: {late: edit}}")
	s.Fails(t, "up --yes --plan plan.json", "not in the plan", "update pool web")
	s.writePools(t, "web: {size: 3}")
	s.Up(t, "--plan", "plan.json")
	if machines := s.Machines(t, "web"); len(machines) != 3 || !machines[2].Ready {
		t.Fatalf("got %+v", machines)
	}
}

func (s *shared) shrink(t *testing.T) {
	// The newest machine is the emptiest, but holds a pod that nothing would recreate. That the
	// pod starts there also shows that loaded images reach later nodes.
	nodes := s.Nodes(t, "web")
	defer s.kube.Apply(t, barePod("bare", nodes[2]))()
	s.kube.AwaitPods(t, "app=bare", 1)

	s.writePools(t, "web: {size: 2}")
	plan := s.Plan(t)
	victim := plan.Changes[len(plan.Changes)-1].Name
	if !slices.Contains(nodes[:2], victim) {
		t.Fatalf("got %q", planLines(plan))
	}
	traffic := testenv.StartTraffic(t, s.port)
	s.Up(t)
	traffic.Check(t)
	if now := s.Nodes(t, "web"); len(now) != 2 || slices.Contains(now, victim) || s.kube.Try("", "get", "node", victim).Err == nil {
		t.Errorf("%s should be gone, and the pool is %v", victim, now)
	}
	s.kube.AwaitPods(t, "app=web", 4)
}

func (s *shared) addPool(t *testing.T) {
	const awkward = `it's "$(id)" {{ x }} --==drover== é`
	cloudConfig, err := json.Marshal("#cloud-config\nwrite_files:\n- path: /srv/note\n  content: |\n    " + awkward + "\n")
	testenv.Must(t, err)
	const pools = `web: {size: 2}, batch: {autoscale: {min: 0, max: %d}, maxPods: 17, labels: {node-role.kubernetes.io/batch: ""},
  taints: ["batch=true:NoSchedule"], kubelet: {systemReserved: {cpu: 300m}}, cloudInit: %s}`
	s.writePools(t, pools, 2, cloudConfig)
	s.expectPlan(t, "create pool batch")
	s.Up(t)

	// An autoscaler's machine joins with no drover running, and a later up leaves it alone.
	s.Launch(t, "batch")
	testenv.Eventually(t, "the autoscaler's machine", func() error { return testenv.Expect(s.Machines(t, "batch")[0].Ready, "not ready") })
	s.writePools(t, pools, 3, cloudConfig)
	s.expectPlan(t, "update pool batch")
	s.Up(t)
	name := s.Nodes(t, "batch")[0]
	node := s.kube.Node(t, name)
	_, labelled := node.Labels["node-role.kubernetes.io/batch"]
	reserved := node.Status.Capacity.Cpu().MilliValue() - node.Status.Allocatable.Cpu().MilliValue()
	kubeletConfigured := node.Status.Capacity.Pods().Value() == 17 && reserved == 300
	if !labelled || !kubeletConfigured || !slices.Equal(s.taints(t, name), []string{"batch=true:NoSchedule"}) {
		t.Errorf("got %v, %v, %v", node.Labels, node.Spec.Taints, node.Status.Allocatable)
	}
	if note := s.On(t, name, "cat /srv/note"); note != awkward {
		t.Errorf("cloudInit wrote %q", note)
	}

	s.Write(t, "protect: true\nlocal: {egress: false, ports: {%d: 30080}}\npools: {web: {size: 2}}", s.port)
	s.expectPlan(t, "delete pool batch", "delete machine "+name)
	s.Fails(t, "up --yes", "--confirm life")
	s.Fails(t, "down --yes", "--confirm life")
	s.Up(t, "--confirm", "life")
	if s.kube.Try("", "get", "node", name).Err == nil {
		t.Errorf("node %s is still there", name)
	}
	s.writePools(t, "web: {size: 2}")
}

func (s *shared) failedBoot(t *testing.T) {
	s.writePools(t, `web: {size: 2}, bad: {cloudInit: "#cloud-config\nruncmd: [echo no such disk >&2, [test, -b, /nothing], echo done]\n"}`)
	s.Fails(t, "up --yes", "pool bad", "cloudInit failed", "last log lines", "no such disk", "runcmd entry 2 failed")
	if name := s.Nodes(t, "bad")[0]; s.kube.Try("", "get", "node", name).Err == nil {
		t.Errorf("%s joined", name)
	}
	s.writePools(t, `web: {size: 2}, bad: {kubelet: {featureGates: {NoSuchGate: true}}}`)
	s.Fails(t, "up --yes", "kubelet keeps stopping", "NoSuchGate")
	s.writePools(t, "web: {size: 2}")
	s.Up(t)
}

func (s *shared) deadWorker(t *testing.T) {
	dead := s.Machines(t, "web")[0]
	s.Crash(t, dead.ID)
	testenv.Eventually(t, "the group to notice", func() error { return testenv.Expect(!s.Status(t).Healthy, "still healthy") })
	s.Up(t)
	if now := s.Nodes(t, "web"); len(now) != 2 || slices.Contains(now, dead.Node) || s.kube.Try("", "get", "node", dead.Node).Err == nil {
		t.Errorf("%s should be gone, and the pool is %v", dead.Node, now)
	}
	s.kube.AwaitPods(t, "app=web", 4)
	s.checkApp(t)
}
