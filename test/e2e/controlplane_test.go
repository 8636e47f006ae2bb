//go:build e2e && linux

package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/test/testenv"
)

var long = flag.Bool("long", false, "also run what takes too long for every change")

// writeControlPlane writes the file with a version, a control plane and the usual pools. Nothing runs on
// the spare pool, so its machine can be broken.
func (s *shared) writeControlPlane(t *testing.T, version, plane string) {
	t.Helper()
	s.Write(t, `kubernetes: "%s"
local: {egress: false, ports: {%d: 30080}}
controlPlane: %s
pools: {web: {size: 2}, spare: {autoscale: {min: 0, max: 2}, taints: ["spare:NoSchedule"], repairAfter: 10s}}`, version, s.port, plane)
}

func TestControlPlane(t *testing.T) {
	if !*long {
		t.Skip("it takes a quarter of an hour; `make soak` runs it")
	}
	s := &shared{Cluster: testenv.New(t, "survivor"), port: testenv.FreePort(t)}
	s.writeControlPlane(t, "1.33", "{size: 1}")
	s.Up(t)
	s.kube = s.Kube(t)
	s.DeployWeb(t, s.kube)
	s.checkApp(t)
	s.writer = testenv.StartWriter(t, s.kube)
	traffic := testenv.StartTraffic(t, s.port)

	s.runSteps(t, []step{
		{"it grows from one machine to three", (*shared).growControlPlane},
		{"workers cannot reach etcd", (*shared).etcdIsPrivate},
		{"it survives the loss of the leader's machine", (*shared).loseLeader},
		{"it survives a partition", (*shared).partition},
		{"a wiped member rejoins", (*shared).wipe},
		{"a worker that stays NotReady is replaced with no drover running", (*shared).selfRepair},
		{"it upgrades in order, while an autoscaler adds a machine", (*shared).upgrade},
		{"it rolls to new API server settings", (*shared).apiServerSettings},
		{"it shrinks back to one", (*shared).shrinkControlPlane},
	})
	traffic.Check(t)
}

// awaitMembers waits, with no help from drover's commands, until every member and machine is healthy.
func (s *shared) awaitMembers(t *testing.T, pool string, count int) (status cluster.Status) {
	t.Helper()
	testenv.Eventually(t, "etcd's members", func() error {
		status = s.Status(t)
		var members, machines []string
		for _, member := range status.Etcd {
			if member.Healthy && !member.Learner {
				members = append(members, member.Name)
			}
		}
		ready := true
		for _, m := range status.Machines {
			if m.Pool == pool {
				machines = append(machines, m.Node)
				ready = ready && m.Ready
			}
		}
		slices.Sort(machines)
		return testenv.Expect(ready && len(status.Etcd) == count && slices.Equal(members, machines), "%+v", status)
	})
	return status
}

func (s *shared) leader(t *testing.T) (leader cluster.MachineStatus) {
	t.Helper()
	testenv.Eventually(t, "etcd to have a leader", func() error {
		status := s.Status(t)
		for _, leader = range status.Machines {
			if slices.ContainsFunc(status.Etcd, func(m etcd.Member) bool { return m.Leader && m.Name == leader.Node }) {
				return nil
			}
		}
		return fmt.Errorf("got %+v", status)
	})
	return leader
}

func (s *shared) growControlPlane(t *testing.T) {
	s.writeControlPlane(t, "1.33", "{size: 3}")
	s.Launch(t, "spare")
	s.Up(t)
	s.awaitMembers(t, "control-plane", 3)
	s.writer.Check(t)
	// The next steps give the agents the time to notice.
	s.broken = s.Nodes(t, "spare")[0]
	s.On(t, s.broken, "systemctl stop kubelet")
}

func (s *shared) etcdIsPrivate(t *testing.T) {
	control := s.Machines(t, "control-plane")
	connect := "timeout 1 bash -c '</dev/tcp/" + control[0].Address.String()
	s.On(t, control[1].Node, connect+"/2379'")
	worker := s.Nodes(t, "web")[0]
	s.On(t, worker, connect+"/6443'")
	for _, port := range []string{"2379", "2380"} {
		if result := s.Try("ssh", worker, "--", connect+"/"+port+"'"); result.Err == nil {
			t.Errorf("a worker reaches port %s", port)
		}
	}
}

func (s *shared) loseLeader(t *testing.T) {
	leader := s.leader(t)
	s.Terminate(t, leader.ID)
	s.writer.Check(t)
	s.awaitMembers(t, leader.Pool, 3)
	testenv.Eventually(t, "its node to go", func() error {
		return testenv.Expect(s.kube.Try("", "get", "node", leader.Node).Err != nil, "it is there")
	})
	s.writer.Check(t)
}

func (s *shared) partition(t *testing.T) {
	leader := s.leader(t)
	heal := s.Partition(t, leader)
	testenv.Eventually(t, "another leader", func() error {
		members := s.Status(t).Etcd
		elected := slices.ContainsFunc(members, func(m etcd.Member) bool { return m.Leader && m.Name != leader.Node })
		return testenv.Expect(elected, "%+v", members)
	})
	s.writer.Check(t)
	heal()
	status := s.awaitMembers(t, leader.Pool, 3)
	if !slices.ContainsFunc(status.Etcd, func(m etcd.Member) bool { return m.Name == leader.Node }) {
		t.Errorf("%s is no longer a member", leader.Node)
	}
	s.writer.Check(t)
}

func (s *shared) wipe(t *testing.T) {
	before := s.Status(t).Etcd[0]
	s.On(t, before.Name, "rm -rf /var/lib/etcd/* && pkill -KILL -x etcd")
	testenv.Eventually(t, "a new member in its place", func() error {
		now, _ := s.Status(t).Etcd.On(etcd.Host{Name: before.Name, Address: before.Address})
		return testenv.Expect(now.Healthy && now.ID != before.ID, "%+v", now)
	})
	s.awaitMembers(t, "control-plane", 3)
	s.writer.Check(t)
}

func (s *shared) selfRepair(t *testing.T) {
	testenv.Eventually(t, "a new machine", func() error {
		spare := s.Machines(t, "spare")
		return testenv.Expect(len(spare) == 1 && spare[0].Node != s.broken && spare[0].Ready, "%+v", spare)
	})
}

func (s *shared) kubelet(t *testing.T, node string) string {
	return s.kube.Node(t, node).Status.NodeInfo.KubeletVersion
}

func (s *shared) upgrade(t *testing.T) {
	s.writeControlPlane(t, "1.34", "{size: 3}")
	s.writer.Check(t)
	up := s.Start("up", "--yes")
	up.AwaitOutput(t, ": booting")
	s.Launch(t, "spare")
	testenv.Eventually(t, "the autoscaler's machine", func() error { return testenv.Expect(s.Machines(t, "spare")[1].Ready, "not ready") })
	if version := s.kubelet(t, s.Nodes(t, "spare")[1]); !strings.HasPrefix(version, "v1.33.") {
		t.Errorf("a worker started on %s while an API server ran 1.33", version)
	}
	if result := up.Result(); result.Err != nil {
		t.Fatal(result)
	}
	s.writer.Check(t)
	s.expectPlan(t)
	s.checkUpgraded(t, "control-plane")
	s.kube.Ctl(t, "logs", "deployment/web")

	s.writeControlPlane(t, "1.33", "{size: 3}")
	s.Fails(t, "up --yes", "only goes forward")
}

func (s *shared) checkUpgraded(t *testing.T, etcdPool string) {
	t.Helper()
	status := s.awaitMembers(t, etcdPool, 3)
	for _, m := range status.Machines {
		if version := s.kubelet(t, m.Node); !strings.HasPrefix(version, "v1.34.") {
			t.Errorf("%s runs %s", m.Node, version)
		}
	}
	for _, member := range status.Etcd {
		if !strings.HasPrefix(member.Version, "3.6.") {
			t.Errorf("got %+v", member)
		}
	}
	if proxy := s.kube.Ctl(t, "get", "-n=kube-system", "daemonset/kube-proxy", "-o=jsonpath={..image}"); !strings.Contains(proxy, ":v1.34.") {
		t.Errorf("kube-proxy is %s", proxy)
	}
	if list := s.Run(t, "backup", "--list"); !strings.Contains(list, "-upgrade ") {
		t.Errorf("no snapshot from before the upgrade:\n%s", list)
	}
}

func (s *shared) shrinkControlPlane(t *testing.T) {
	s.writeControlPlane(t, "1.34", "{size: 1, apiServer: "+s.apiServer+"}")
	s.Up(t)
	s.awaitMembers(t, "control-plane", 1)
	s.writer.Check(t)
}

func TestDedicatedEtcd(t *testing.T) {
	s := &shared{Cluster: testenv.New(t, "apart")}
	const file = "kubernetes: \"%s\"\netcd: {size: 3}"
	s.Write(t, file, "1.33")
	s.Up(t)
	s.kube = s.Kube(t)
	s.writer = testenv.StartWriter(t, s.kube)
	s.awaitMembers(t, "etcd", 3)
	if keys := s.On(t, s.Nodes(t, "etcd")[0], "find /etc/kubernetes -name '*.key'"); keys != "" {
		t.Errorf("an etcd machine holds %s", keys)
	}

	s.runSteps(t, []step{
		{"it survives the loss of the leader's machine", (*shared).loseLeader},
		{"the leader's machine is rolled", func(s *shared, t *testing.T) {
			s.Run(t, "roll", "etcd", "--node", s.leader(t).Node, "--yes")
			s.awaitMembers(t, "etcd", 3)
			s.writer.Check(t)
		}},
		{"it upgrades", func(s *shared, t *testing.T) {
			if !*long {
				t.Skip("it replaces seven machines; `make soak` runs it")
			}
			s.Write(t, file, "1.34")
			s.Up(t)
			s.writer.Check(t)
			s.checkUpgraded(t, "etcd")
		}},
	})
}
