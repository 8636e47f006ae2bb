//go:build e2e && linux

package metal

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/test/testenv"
)

const threeAndTwo = `controlPlane: {hosts: [cp1, cp2, cp3]}
poolDefaults: {roll: {soak: 0s, joinTimeout: 5m}}
pools:
  web: {hosts: [%s]%s}
`

// step runs one part of a test, and ends the test if that fails.
func step(t *testing.T, name string, do func()) {
	t.Helper()
	began := time.Now()
	do()
	t.Logf("%s: %s", name, time.Since(began).Round(time.Second))
	if t.Failed() {
		t.FailNow()
	}
}

// vipConfig is for a client that connects straight to the virtual IP.
func (r *rack) vipConfig(t testing.TB, k testenv.Kube) *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", k.Config)
	testenv.Must(t, err)
	config.QPS = -1
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return r.network.Dial(ctx, netip.AddrPortFrom(virtualIP, boot.APIPort))
	}
	return config
}

func (r *rack) wantHealthy(t *testing.T, machines, members int) {
	t.Helper()
	testenv.Eventually(t, "a healthy cluster", func() error {
		status := r.Status(t)
		return testenv.Expect(status.Healthy && len(status.Machines) == machines && len(status.Etcd) == members, "%+v", status)
	})
}

func TestLifecycle(t *testing.T) {
	r := newRack(t, "cp1", "cp2", "cp3", "w1", "w2")
	r.Write(t, threeAndTwo, "w1, w2", "")
	r.console(t, "w2", "mkdir -p /srv/volume /opt/cni/bin && echo data >/srv/volume/file && touch /opt/cni/bin/theirs")
	original := map[string]string{}
	for name := range r.running {
		original[name] = r.leftovers(t, name)
	}
	wantUnchanged := func(name string) {
		if diff := cmp.Diff(original[name], r.leftovers(t, name)); diff != "" {
			t.Errorf("%s is not as it was (-before +after):\n%s", name, diff)
		}
	}

	step(t, "a host that wants a password stops everything, and a plan changes nothing", func() {
		r.console(t, "cp2", "sed -i s/NOPASSWD:// /etc/sudoers.d/ops")
		r.Fails(t, "up --yes", "host cp2", "NOPASSWD")
		r.console(t, "cp2", "echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops")
		if plan := r.Run(t, "plan"); strings.Count(plan, "SHA256:") != 5 {
			t.Errorf("the plan does not show five new host keys:\n%s", plan)
		}
		wantUnchanged("cp1")
	})

	var k testenv.Kube
	step(t, "create", func() { r.Up(t) })
	step(t, "run pods", func() {
		k = r.kube(t)
		r.DeployWeb(t, k)
	})

	step(t, "the virtual IP fails over", func() {
		if holder, _ := r.failOver(t, k); holder != "cp1" {
			r.start(t, holder)
			r.wantHealthy(t, 5, 3)
		}
	})

	step(t, "the first control-plane host is wiped, and rejoins", func() {
		id := r.Status(t).ID
		r.reinstall(t, "cp1")
		r.Fails(t, "up --yes", "host cp1", "host key has changed")
		r.trust(t, "cp1")
		r.Up(t)
		r.wantHealthy(t, 5, 3)
		if r.Status(t).ID != id || len(r.holders(t)) != 1 {
			t.Errorf("the cluster was %s and is %s, with the virtual IP on %v", id, r.Status(t).ID, r.holders(t))
		}
		k.AwaitPods(t, "app=web", 4)
	})

	step(t, "a colleague with only the file removes a host", func() {
		testenv.Must(t, os.RemoveAll(r.Home()))
		r.Write(t, threeAndTwo, "w1", "")
		r.Up(t)
		if nodes := strings.Fields(k.Ctl(t, "get", "nodes", "-o", "name")); slices.Contains(nodes, "node/w2") || len(nodes) != 4 {
			t.Errorf("the nodes are %v", nodes)
		}
		k.AwaitPods(t, "app=web", 4)
		wantUnchanged("w2")
	})

	step(t, "down", func() {
		r.Run(t, "down", "--yes")
		for name := range original {
			wantUnchanged(name)
		}
		if kept, _ := filepath.Glob(filepath.Join(r.Home(), "backups", "*.tar")); len(kept) != 1 {
			t.Errorf("the final backups are %v", kept)
		}
		r.Fails(t, "status", fmt.Sprint("cluster ", r.Name, " does not exist"))
	})
}
