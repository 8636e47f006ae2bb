//go:build e2e && linux

// Package e2e tests drover on real machines. It needs root, and `make e2e` runs it.
package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/nodegroup/conformance"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/test/testenv"
	"github.com/drover-project/drover/test/webload"
)

// shared is one cluster that many steps use in turn. Each leaves it as it found it.
type shared struct {
	*testenv.Cluster
	kube testenv.Kube
	port int
	// What one step leaves for a later one.
	writer            *testenv.Writer
	broken, apiServer string
}

// writePools writes the file with these pools, in YAML's flow style.
func (s *shared) writePools(t *testing.T, pools string, args ...any) {
	t.Helper()
	s.Write(t, "local: {egress: false, ports: {%d: 30080}}\npools: {%s}", s.port, fmt.Sprintf(pools, args...))
}

func (s *shared) checkApp(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "the app", func() error { return webload.Request(http.DefaultClient, fmt.Sprintf("http://127.0.0.1:%d/", s.port)) })
}

type step struct {
	name string
	run  func(*shared, *testing.T)
}

// runSteps stops at the first failure, since the cluster is then in no known state.
func (s *shared) runSteps(t *testing.T, steps []step) {
	for _, step := range steps {
		if !t.Run(step.name, func(t *testing.T) { step.run(s, t) }) {
			t.FailNow()
		}
	}
}

func TestLifecycle(t *testing.T) {
	before := testenv.ObserveHost(t)
	s := &shared{Cluster: testenv.New(t, "life"), port: testenv.FreePort(t)}
	s.writePools(t, "web: {size: 2}")

	first := s.Start("up", "--yes")
	first.AwaitOutput(t, "booting")
	s.Fails(t, "up --yes", "locked by root@", fmt.Sprintf("drover up, pid %d", first.Process.Pid))
	s.Run(t, "plan")
	if result := first.Result(); result.Err != nil {
		t.Fatal(result)
	}
	s.kube = s.Kube(t)
	s.DeployWeb(t, s.kube)

	s.runSteps(t, []step{
		{"a second up plans nothing and writes nothing", (*shared).secondUp},
		{"a chart is installed, upgraded, rolled back and removed", (*shared).addons},
		{"releases survive kills, and keep data and others' objects", (*shared).releases},
		{"a pod reaches another node by Service name until a policy stops it", (*shared).podNetwork},
		{"a source port that is used again does not lead to a pod that is stopping or gone", (*shared).reusedPorts},
		{"DNS runs on two nodes", (*shared).dnsIsSpread},
		{"the probe finds each fault of the network, and does not count a NetworkPolicy as one", (*shared).probe},
		{"a pod's host port answers other nodes", (*shared).hostPort},
		{"machines cannot reach the host's own ports", (*shared).noEgress},
		{"a worker gets no identity but its own", (*shared).workerIdentity},
		{"kubeconfigs are locked out, and work again", (*shared).lockOutAdmins},
		{"secrets are encrypted", (*shared).secrets},
		{"ssh passes words and statuses as they are", (*shared).ssh},
		{"what cannot change is refused", (*shared).refusals},
		{"labels, taints and tags change in place", (*shared).relabel},
		{"a saved plan grows a pool, and allows nothing else", (*shared).grow},
		{"shrinking drains the machine that is cheapest to drain", (*shared).shrink},
		{"the removed node has its events", (*shared).removalEvents},
		{"the metrics describe a healthy cluster", (*shared).healthyMetrics},
		{"a pool with every setting is added, autoscaled and deleted", (*shared).addPool},
		{"a failed boot shows its last log lines", (*shared).failedBoot},
		{"a diagnosis has the logs, and nothing shows a secret", (*shared).diagnose},
		{"a dead worker is replaced", (*shared).deadWorker},
		{"a second cluster passes the conformance suite beside the first", (*shared).conformance},
		{"deleted nodes register again", (*shared).deletedNodes},
		{"an agent that crashes stops at a canary", (*shared).crashingAgent},
		{"a newer drover updates agents and replaces nothing", (*shared).newAgent},
		{"up restarts machines with their data after a reboot", (*shared).reboot},
		{"machines without a store stop up", (*shared).missingStore},
	})

	s.Fails(t, "down", "--yes")
	s.Run(t, "down", "--yes", "--no-backup")
	testenv.CheckHost(t, before)
	if left := listFiles(t, s.Home()); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

// listFiles lists files with when they were last written.
func listFiles(t *testing.T, dir string) (files []string) {
	testenv.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if slices.Contains([]string{"machines", "image", "snapshots", "backups"}, entry.Name()) {
			return fs.SkipDir
		}
		listed := path != dir && (!entry.IsDir() || entry.Name() == "store")
		if info, err := entry.Info(); err == nil && listed {
			files = append(files, fmt.Sprint(path, info.ModTime()))
		}
		return nil
	}))
	return files
}

func (s *shared) secondUp(t *testing.T) {
	// A probe can fail on busy cores, and on an unhealthy cluster `up` takes the lock and waits.
	testenv.Eventually(t, "a healthy cluster", func() error {
		status := s.Status(t)
		return testenv.Expect(status.Healthy, "%+v", status)
	})
	before, result := listFiles(t, s.Home()), s.Try("up")
	if result.Err != nil || !strings.Contains(result.Stdout, "no changes") {
		t.Error(result)
	}
	if diff := cmp.Diff(before, listFiles(t, s.Home())); diff != "" {
		t.Errorf("%s\nfiles were written:\n%s", result, diff)
	}
	status := s.Status(t)
	var roles []nodegroup.Role
	for _, m := range status.Machines {
		roles = append(roles, m.Role)
		if !m.Ready || !m.Current || s.kube.Node(t, m.Node).Labels["drover/pool"] != m.Pool {
			t.Errorf("got %+v", m)
		}
	}
	if !status.Healthy || !slices.Equal(roles, []nodegroup.Role{"control-plane", "worker", "worker"}) {
		t.Errorf("got %+v", status)
	}
}

func (s *shared) ssh(t *testing.T) {
	node := s.Nodes(t, "web")[0]
	if out := s.Run(t, "ssh", node, "--", "printf", "%s|", "a b", "$HOME", "'; id"); out != "a b|$HOME|'; id|" {
		t.Errorf("got %q", out)
	}
	if result := s.Try("ssh", node, "--", "hostname; exit 7"); result.Status() != 7 || result.Stdout != node+"\n" {
		t.Error(result)
	}
	s.Fails(t, "ssh nobody -- true", `no node "nobody"`)
}

func (s *shared) refusals(t *testing.T) {
	s.Write(t, "network: {pods: 10.100.0.0/16}\npools: {web: {size: 2}}")
	s.Fails(t, "up --yes", "cluster.yaml:5:", "network.pods is 10.244.0.0/16, and cannot change")
	s.writePools(t, "web: {size: 2}")
	testenv.Must(t, os.WriteFile(filepath.Join(s.Dir, "junk.tar"), []byte("not an archive"), 0o644))
	s.Fails(t, "load junk.tar", "junk.tar could not be imported")
}

// planLines lists a plan as "action kind name".
func planLines(plan report.Plan) (lines []string) {
	for _, change := range plan.Changes {
		lines = append(lines, change.String())
	}
	return lines
}

func (s *shared) expectPlan(t *testing.T, want ...string) report.Plan {
	t.Helper()
	plan := s.Plan(t)
	if diff := cmp.Diff(want, planLines(plan)); diff != "" {
		t.Fatalf("plan (-want +got):\n%s", diff)
	}
	return plan
}

func (s *shared) conformance(t *testing.T) {
	other := testenv.New(t, "other")
	site := other.LocalInfra(t)
	if mine := s.Record(t); site.Placement.Nodes.Overlaps(mine.Nodes) || site.Server == mine.Server {
		t.Errorf("%+v clashes with %+v", site.Placement, mine.Placement)
	}
	conformance.Run(t, conformance.Env{
		Driver: site.Nodes, Groups: site.Groups,
		Group: func(name, revision string, fewest, most int) provider.GroupConfig {
			return provider.GroupConfig{GroupSpec: nodegroup.GroupSpec{
				Name: name, Role: nodegroup.Worker, Min: fewest, Max: most, Revision: revision, UserData: "#!/bin/sh\n",
			}}
		},
		Kill: func(id string) { testenv.Must(t, site.Host.Machine(id).Stop(t.Context())) },
	})
	other.Run(t, "down", "--yes")
	s.checkApp(t)
	s.expectPlan(t)
}

func (s *shared) reboot(t *testing.T) {
	nodes := s.Nodes(t, "web")
	s.On(t, nodes[0], "echo kept >/srv/note")
	s.kube.Ctl(t, "create", "configmap", "note", "--from-literal=text=kept")
	s.RebootHost(t)
	if s.Status(t).Healthy {
		t.Error("a stopped cluster is called healthy")
	}
	s.expectPlan(t, "create network life", "update supervisor life")
	s.Up(t)
	if now := s.Nodes(t, "web"); !slices.Equal(slices.Sorted(slices.Values(now)), slices.Sorted(slices.Values(nodes))) {
		t.Errorf("machines %v became %v", nodes, now)
	}
	if file, object := s.On(t, nodes[0], "cat /srv/note"), s.kube.Ctl(t, "get", "configmap/note", "-o=jsonpath={.data.text}"); file != "kept" || object != "kept" {
		t.Errorf("got %q and %q", file, object)
	}
	s.checkApp(t)
}

func (s *shared) missingStore(t *testing.T) {
	aside := filepath.Join(s.Dir, "aside")
	testenv.Must(t, os.Rename(s.Store().Location(), aside))
	s.Fails(t, "up --yes", "has machines", "is missing")
	testenv.Must(t, os.Rename(aside, s.Store().Location()))
	s.expectPlan(t)
}
