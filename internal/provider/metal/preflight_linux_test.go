package metal

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/store"
)

func TestEveryProblemOfEveryHostIsReportedAtOnce(t *testing.T) {
	r := newRig(t, "good")
	write := func(path, text string) func(string) { return func(name string) { r.servers[name].Write(path, text) } }
	program := func(program, script string) func(string) {
		return func(name string) { r.servers[name].Program(program, script) }
	}
	remove := func(path string) func(string) {
		return func(name string) { r.must(os.RemoveAll(filepath.Join(r.servers[name].Root, path))) }
	}
	faults := []struct {
		name  string
		cause func(name string)
		want  string
	}{
		{"password", program("sudo", "echo sudo: a password is required >&2; exit 1"), "it needs root, or sudo without a password: give its user `NOPASSWD: ALL`"},
		{"down", func(name string) { r.servers[name].SetDown(true) }, ""},
		{"sysv", remove(systemdPath), "it does not run systemd"},
		{"cgroups", remove(cgroup2Path), "it uses cgroup v1"},
		{"hostless", remove(hostsPath), "it has no /etc/hosts"},
		{"resolverless", remove(resolverPath), "its /etc/resolv.conf is missing"},
		{"swap", write("proc/swaps", "Filename Type\n/dev/sda2 partition\n"), "swap is on"},
		{"clock", program("date", "echo 1000000000"), "its clock is"},
		{"disk", program("df", "echo /dev/sda 9 9 1048576 99% /"), "it has 1.0 GiB free"},
		{"kernel", write("proc/sys/kernel/osrelease", "4.18.0-553.el8\n"), `its kernel is "4.18.0-553.el8"`},
		{"ports", write("proc/net/tcp6", " 0: 0000:280A 0000:0000 0A 00000000\n"), "ports [10250] are in use"},
		{"namesake", write("proc/sys/kernel/hostname", "GOOD\n"), "it has the same node name as good"},
		{"nameless", write("proc/sys/kernel/hostname", "localhost.localdomain\n"), "its host name"},
		{"clone", write("etc/machine-id", r.disk("good")["etc/machine-id"]), "it has the same machine id as good"},
		{"overlap", func(name string) { r.network(name, "192.0.2.99/24", "10.244.3.1/24") }, "its network 10.244.3.0/24 overlaps network.pods"},
		{"taken", func(name string) { r.network(name, "192.0.2.200/24") }, "it has 192.0.2.200 already"},
		{"theirs", write(claimPath, "id2 other h-1\n"), `it belongs to cluster "other"`},
		{"docker", write("usr/lib/systemd/system/containerd.service", ""), "it has a container runtime or Kubernetes already (containerd.service)"},
		{"kubeadm", write("var/lib/etcd/member/wal", ""), "it has a container runtime or Kubernetes already (/var/lib/etcd)"},
		{"podman", write("var/lib/cni/networks/podman", ""), "it has a container runtime or Kubernetes already (/var/lib/cni)"},
		{"plugins", write("opt/cni/bin/loopback", ""), "it has a container runtime or Kubernetes already (/opt/cni/bin/loopback)"},
		{"arm", program("uname", "echo aarch64"), "it is arm64, and conformance is for amd64"},
	}
	var names, want []string
	for _, fault := range faults {
		r.add(fault.name)
		fault.cause(fault.name)
		names = append(names, fault.name)
		want = append(want, "host "+fault.name+": "+fault.want)
	}
	names = append(names, fmt.Sprint("127.0.0.1:", r.servers["good"].Port))
	before := r.disk("good")
	_, err := r.command("good", strings.Join(names, ", ")).Place(t.Context())
	r.wantError(err, append(want, "cluster.yaml:6:", "it is the same machine as good")...)
	if lines := strings.Count(fmt.Sprint(err), "\n") + 1; lines != len(names) {
		t.Errorf("want one line for each of %d hosts, got:\n%v", len(names), err)
	}
	if diff := cmp.Diff(before, r.disk("good")); diff != "" {
		t.Error(diff)
	}
}

func TestASudoPasswordOnAControlPlaneHostIsReportedWithTheOtherProblems(t *testing.T) {
	r := newRig(t, "a", "b", "c", "w")
	r.servers["b"].Program("sudo", "echo sudo: a password is required >&2; exit 1")
	r.servers["c"].Program("sudo", "exit 127")
	r.servers["c"].Program("id", "echo 0")
	r.servers["w"].Write("proc/swaps", "/swapfile file\n")
	before := r.disk("a")
	// This is the first thing that `up` does.
	err := store.CheckUnlocked(t.Context(), r.command("a, b, c", "w").Store())
	r.wantError(err, "host b: it needs root", "NOPASSWD", "host w: swap")
	if strings.Count(fmt.Sprint(err), "host ") != 2 {
		t.Errorf("want two problems, got: %v", err)
	}
	if diff := cmp.Diff(before, r.disk("a")); diff != "" {
		t.Error(diff)
	}
}

func TestPoolsMayDifferInArchitectureAndHostsInNetwork(t *testing.T) {
	r := newRig(t, "a", "w")
	r.servers["w"].Program("uname", "echo aarch64")
	r.servers["w"].Write("etc/os-release", "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nPRETTY_NAME=\"Rocky Linux 9.6\"\n")
	r.servers["w"].Write("etc/resolv.conf", "nameserver 127.0.0.53\n")
	r.network("w", "203.0.113.7/24", "192.0.2.7/24")
	command := r.command("a", "w")
	plan, err := r.plan(command)
	r.must(err)
	if want := "host w joins conformance as w (192.0.2.7, Rocky Linux 9.6, arm64)"; len(plan.Notes) != 2 || plan.Notes[1] != want {
		t.Errorf("the notes are %q", plan.Notes)
	}
	cluster := &metalCluster{metalProvider: command}
	found, err := cluster.InspectHosts(t.Context())
	r.must(err)
	if found.Archs[controlPlane] != "amd64" || found.Archs[pool] != "arm64" || !found.NoResolver {
		t.Errorf("found %+v", found)
	}
}

// BenchmarkCheckHosts logs in to each host again, over a link with 100 ms more for each round trip.
func BenchmarkCheckHosts(b *testing.B) {
	r := newRig(b)
	r.Latency = 100 * time.Millisecond
	var names []string
	for i := range 50 {
		names = append(names, fmt.Sprint("host", i))
	}
	r.add(names...)
	took := map[int]time.Duration{}
	for b.Loop() {
		for _, hosts := range []int{5, 50} {
			command := r.command(strings.Join(names[:3], ", "), strings.Join(names[3:hosts], ", "))
			began := time.Now()
			_, err := command.Place(b.Context())
			took[hosts] += time.Since(began)
			r.must(err)
			r.must(command.Close())
		}
	}
	ratio := took[50].Seconds() / took[5].Seconds()
	b.ReportMetric(took[5].Seconds()/float64(b.N), "s/5-hosts")
	b.ReportMetric(took[50].Seconds()/float64(b.N), "s/50-hosts")
	b.ReportMetric(ratio, "ratio")
	if ratio > 2 {
		b.Errorf("50 hosts took %.2f times as long as 5 (%s against %s, in %d rounds)", ratio, took[50], took[5], b.N)
	}
}

func TestAMemberThatMayStillRunStaysInTheRegistry(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b", "c", "w1", "w2")
	r.create("a", "w1, w2")
	r.must(os.RemoveAll(filepath.Join(r.servers["w1"].Root, claimPath)))
	_, err := r.plan(r.command("a, b, w1", "w2"))
	r.wantError(err, "host w1: it is in conformance, and cannot move")
	r.network("w1", "192.0.2.77/24")
	_, err = r.plan(r.command("a", "w1, w2"))
	r.wantError(err, "host w1: it no longer has")

	r.servers["w2"].Program("sudo", "echo sudo: a password is required >&2; exit 1")
	_, err = r.plan(r.command("a", "c"))
	r.wantError(err, "host w2: it is running, and cannot be reset")
	r.servers["w2"].SetDown(true)
	if m := r.machine(r.command("a", "w2").Open(r.identity), "w2"); !m.Unreachable {
		t.Errorf("got %+v", m)
	}
}
