//go:build e2e && linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/test/testenv"
	"github.com/drover-project/drover/test/webload"
)

var (
	soakFor  = flag.Duration("soak", 0, "how long to keep changing and breaking one cluster")
	soakSeed = flag.Uint64("soak-seed", 1, "the seed of the soak's choices")
)

// soak is a cluster under traffic and writes, and what has been done to it.
type soak struct {
	*shared
	random        *rand.Rand
	size, maxPods int
	// outages are the only times at which a request may fail.
	outages         []outage
	done            map[string]int
	seen            map[string]bool
	kills           int
	longestWriteGap time.Duration
}

// outage is a time in which traffic is sent to a worker that is dead or cut off, or to a pod that
// was evicted just as a control-plane machine crashed. No other fault of the control plane or of drover is one.
type outage struct{ from, to time.Time }

// endpointDelay is how long every node takes to learn of new endpoints, or to find a neighbour again.
const endpointDelay = 3 * time.Second

// electionTimeout is how long the controller manager may be without a leader.
const electionTimeout = 20 * time.Second

var soakActions = []struct {
	name string
	run  func(*soak, *testing.T)
}{
	{"resize", func(s *soak, t *testing.T) {
		s.resize(t)
		s.Run(t, "up", "--yes")
	}},
	{"resize, killing drover", func(s *soak, t *testing.T) {
		s.resize(t)
		s.runWithKills(t, 4*time.Second, "up", "--yes")
	}},
	{"roll the workers", func(s *soak, t *testing.T) {
		s.changeMaxPods(t)
		s.Run(t, "up", "--yes")
	}},
	{"roll the workers, killing drover", func(s *soak, t *testing.T) {
		s.changeMaxPods(t)
		s.runWithKills(t, 20*time.Second, "up", "--yes")
	}},
	{"roll a control-plane machine", func(s *soak, t *testing.T) { s.Run(t, s.rollOne(t, "control-plane")...) }},
	{"roll a control-plane machine, killing drover", func(s *soak, t *testing.T) { s.runWithKills(t, 15*time.Second, s.rollOne(t, "control-plane")...) }},
	{"roll a worker while a control-plane machine crashes", (*soak).crashDuringRoll},
	{"crash a worker", (*soak).crashWorker},
	{"destroy a control-plane machine", func(s *soak, t *testing.T) { s.Terminate(t, s.pick(t, "control-plane").ID) }},
	{"partition a worker", (*soak).partitionWorker},
	{"partition a control-plane machine", func(s *soak, t *testing.T) { s.partitionMachine(t, s.pick(t, "control-plane")) }},
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("it needs -soak DURATION; `make soak` runs it for an hour")
	}
	before := testenv.ObserveHost(t)
	s := &soak{
		shared: &shared{Cluster: testenv.New(t, "soak"), port: testenv.FreePort(t)}, random: rand.New(rand.NewPCG(*soakSeed, 0)),
		size: 3, maxPods: 50, done: map[string]int{}, seen: map[string]bool{},
	}
	s.write(t)
	s.Up(t)
	s.kube = s.Kube(t)
	s.DeployWeb(t, s.kube)
	s.checkApp(t)
	s.settle(t)
	s.writer = testenv.StartWriter(t, s.kube)
	traffic := testenv.StartTraffic(t, s.port)

	began, searched := time.Now(), 0
	for time.Since(began) < *soakFor && !t.Failed() {
		// Each round has every act once, so that a short run is varied too.
		for _, i := range s.random.Perm(len(soakActions)) {
			if time.Since(began) < *soakFor && !t.Failed() {
				s.act(t, soakActions[i].name, soakActions[i].run)
			}
		}
		if !t.Failed() {
			searched += s.CheckSecrets(t)
		}
	}
	failures, took := traffic.Stop(), time.Since(began)
	unexpected := slices.DeleteFunc(slices.Clone(failures), s.inOutage)
	for _, failure := range unexpected[:min(len(unexpected), 50)] {
		t.Errorf("outside any outage: %s", failure)
	}
	s.writer.Check(t)
	s.writer.Stop()
	if !t.Failed() {
		s.Run(t, "down", "--yes", "--no-backup")
		testenv.CheckHost(t, before)
		if left := listFiles(t, s.Home()); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	}

	var outageTotal time.Duration
	for _, o := range s.outages {
		outageTotal += o.to.Sub(o.from)
	}
	t.Logf("seed %d, for %s, with %d machines in all and %d kills of drover:", *soakSeed, took.Round(time.Second), len(s.seen), s.kills)
	for _, name := range slices.Sorted(maps.Keys(s.done)) {
		t.Logf("%4d × %s", s.done[name], name)
	}
	t.Logf("writes: %d acknowledged, none lost; the longest gap was %.1f s", s.writer.Acknowledged(), s.longestWriteGap.Seconds())
	t.Logf("requests: %d answered; %d failed in the %s of outages, and %d at any other time",
		traffic.Answered(), len(failures)-len(unexpected), outageTotal.Round(time.Second), len(unexpected))
	if !t.Failed() {
		t.Logf("no secret in %d MB of output, logs and user data; nothing leaked", searched/1e6)
	}
}

func (s *soak) act(t *testing.T, name string, run func(*soak, *testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Log("at", time.Now().Format(time.TimeOnly), "with pods on", s.kube.Ctl(t, "get", "pods", "-l", "app=web", "-o=jsonpath={..nodeName}"))
		run(s, t)
		s.settle(t)
		s.longestWriteGap = max(s.longestWriteGap, s.writer.Check(t))
		s.done[name]++
	})
}

func (s *soak) inOutage(f webload.Failure) bool {
	return slices.ContainsFunc(s.outages, func(o outage) bool { return f.Ended.After(o.from) && f.Began.Before(o.to) })
}

func (s *soak) write(t *testing.T) {
	s.Write(t, "local: {egress: false, ports: {%d: 30080}}\ncontrolPlane: {size: 3}\npools: {web: {size: %d, maxPods: %d}}", s.port, s.size, s.maxPods)
}

// resize goes to another of 2, 3 and 4.
func (s *soak) resize(t *testing.T) {
	s.size = 2 + (s.size-1+s.random.IntN(2))%3
	t.Log("to", s.size)
	s.write(t)
}

func (s *soak) changeMaxPods(t *testing.T) {
	s.maxPods = 50 + (s.maxPods+1)%50
	s.write(t)
}

func (s *soak) pick(t *testing.T, pool string) cluster.MachineStatus {
	machines := s.Machines(t, pool)
	m := machines[s.random.IntN(len(machines))]
	t.Log("picked", m.Node)
	return m
}

func (s *soak) rollOne(t *testing.T, pool string) []string {
	return []string{"roll", pool, "--yes", "--node", s.pick(t, pool).Node}
}

func (s *soak) upTo(longest time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(longest)))
}

// runWithKills kills a command, and then twice the `up` that carries on from it.
func (s *soak) runWithKills(t *testing.T, within time.Duration, args ...string) {
	for _, delay := range []time.Duration{s.upTo(within), s.upTo(within), s.upTo(within)} {
		process := s.Start(args...)
		select {
		case <-process.Done():
			if result := process.Result(); result.Err != nil {
				t.Fatal(result)
			}
			return
		case <-time.After(delay):
			process.Kill()
			s.kills++
		}
		args = []string{"up", "--yes"}
	}
	s.Run(t, args...)
}

func (s *soak) crashDuringRoll(t *testing.T) {
	victim, roll := s.pick(t, "control-plane"), s.Start(s.rollOne(t, "web")...)
	defer roll.Kill()
	roll.AwaitOutput(t, ": booting")
	time.Sleep(s.upTo(15 * time.Second))
	t.Log("crashing at", time.Now().Format(time.TimeOnly))
	crashed := time.Now()
	s.Crash(t, victim.ID)
	if s.evictedAround(t, crashed) {
		t.Log("a pod was evicted just then")
		s.outages = append(s.outages, outage{crashed, crashed.Add(electionTimeout + endpointDelay)})
	}
	if result := roll.Result(); result.Err != nil {
		t.Fatal(result)
	}
}

// evictedAround reports whether one of the app's pods began to stop so near to a crash that drover
// could not yet know of it.
func (s *soak) evictedAround(t *testing.T, crash time.Time) (evicted bool) {
	const unnoticed = 2 * time.Second
	time.Sleep(unnoticed)
	testenv.Eventually(t, "the app's pods", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		pods, err := s.kube.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=web"})
		evicted = slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool {
			if p.DeletionTimestamp == nil {
				return false
			}
			deleted := p.DeletionTimestamp.Add(-time.Duration(*p.DeletionGracePeriodSeconds) * time.Second)
			return deleted.Sub(crash).Abs() <= unnoticed
		})
		return err
	})
	return evicted
}

// during records an outage that lasts until fault returns.
func (s *soak) during(fault func()) {
	from := time.Now()
	defer func() { s.outages = append(s.outages, outage{from, time.Now()}) }()
	fault()
	time.Sleep(endpointDelay)
}

func (s *soak) crashWorker(t *testing.T) {
	victim := s.pick(t, "web")
	s.during(func() {
		s.Crash(t, victim.ID)
		s.awaitEndpoints(t, victim.Node)
	})
}

// awaitEndpoints waits until the app's Service has a ready pod, and none on a dead node. All four may have been on it.
func (s *soak) awaitEndpoints(t *testing.T, dead string) {
	testenv.Eventually(t, "traffic to go to live pods", func() error {
		list, err := s.kube.DiscoveryV1().EndpointSlices("default").List(t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=web"})
		var nodes []string
		for _, slice := range list.Items {
			for _, e := range slice.Endpoints {
				if *e.Conditions.Ready {
					nodes = append(nodes, *e.NodeName)
				}
			}
		}
		return testenv.Expect(len(nodes) > 0 && !slices.Contains(nodes, dead), "the ready ones are on %v: %v", nodes, err)
	})
}

// partitionMachine lasts from 2 s to longer than Kubernetes takes to mark a node unreachable.
func (s *soak) partitionMachine(t *testing.T, m cluster.MachineStatus) {
	length := 2*time.Second + s.upTo(time.Minute)
	t.Log("for", length.Round(time.Second))
	defer s.Partition(t, m)()
	time.Sleep(length)
}

func (s *soak) partitionWorker(t *testing.T) {
	victim := s.pick(t, "web")
	s.during(func() {
		s.partitionMachine(t, victim)
		s.awaitEndpoints(t, "")
	})
}

// settle waits, with no help from drover's commands, until the cluster is healthy and has no surplus machine.
func (s *soak) settle(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "the cluster to settle", func() error {
		status := s.Status(t)
		var ids, names, control, members []string
		for _, m := range status.Machines {
			ids = append(ids, m.ID)
			names = append(names, m.Node)
			s.seen[m.ID] = true
			if m.Pool == "control-plane" {
				control = append(control, m.Node)
			}
		}
		for _, member := range status.Etcd {
			members = append(members, member.Name)
		}
		rightMachines := len(control) == 3 && len(ids) == 3+s.size && sameSet(members, control)
		if !status.Healthy || status.LockedBy != "" || !rightMachines {
			return fmt.Errorf("got %+v", status)
		}
		nodes, err := s.kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		var registered []string
		for _, node := range nodes.Items {
			registered = append(registered, node.Name)
			taintedWorker := strings.HasPrefix(node.Name, "web-") && len(node.Spec.Taints) > 0
			if node.Spec.Unschedulable || node.Annotations["drover/roll"] != "" || taintedWorker {
				return fmt.Errorf("%s is still marked: %v %v", node.Name, node.Spec, node.Annotations)
			}
		}
		if err != nil || !sameSet(registered, names) {
			return fmt.Errorf("the nodes are %v, and the machines %v: %w", registered, names, err)
		}
		for _, dir := range []string{filepath.Join(s.Host(t).Dir, "machines"), filepath.Join(s.Host(t).RunDir, "runc")} {
			entries, err := os.ReadDir(dir)
			if err != nil || len(entries) != len(ids) {
				return fmt.Errorf("%s has %v, for %v: %w", dir, entries, ids, err)
			}
		}
		ready := len(s.kube.ReadyPods("default", "app=web"))
		return testenv.Expect(ready == 4, "%d of the app's pods are ready", ready)
	})
	s.expectPlan(t)
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
