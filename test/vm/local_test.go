//go:build e2e && linux

package vm

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/testenv"
)

func TestLocalOnCgroupV2(t *testing.T) {
	l := newLab(t, "host")
	l.Target = "local: {egress: false, ports: {8080: 30080}}"
	l.Write(t, "pools: {web: {size: 1}}")
	l.Run(t, "bundle", "nodes.tar")
	l.runLocally(t, `cd "$1" && go run ./examples/web/image "$OLDPWD/web.tar"`, testenv.Root())
	machines, err := filepath.Rel(testenv.CacheDir(), machine.ImagePath(testenv.CacheDir()))
	testenv.Must(t, err)
	l.runLocally(t, `tar -c cluster.yaml nodes.tar web.tar -C "$1/bin" drover -C "$1/examples/web" web.yaml -C "$2" "$3" |
ssh -F ssh_config host 'tar -x --numeric-owner && mkdir -p .cache/drover && mv machines .cache/drover'`, testenv.Root(), testenv.CacheDir(), machines)

	const state = `find /sys/fs/cgroup -type d -name '*drover*' -o -type d -name '*kube*'; ip -o link; ip route; nft list ruleset
cat /proc/sys/net/ipv4/ip_forward /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic; grep -c . /proc/1/mounts; pgrep -l 'drover|kube'; true`
	before := l.on(t, "host", state)
	drover := func(args string) string {
		t.Helper()
		return l.on(t, "host", "./drover --source ./nodes.tar "+args)
	}
	// Each command is a separate SSH login, so the cluster must outlive the login that created it.
	drover("up --yes")
	// This makes the host's systemd reapply its settings to every cgroup that it manages.
	l.on(t, "host", "systemctl daemon-reload")
	drover("load web.tar")
	node := strings.Fields(drover("status | grep ^control-plane-"))[0]
	kubectl := "ssh " + node + " -- kubectl --kubeconfig /etc/kubernetes/admin.conf "
	l.on(t, "host", "sed -i 's/requests: .*/limits: {memory: 123Mi}/; s/replicas: 4/replicas: 1/' web.yaml")
	drover(kubectl + "apply -f - <web.yaml")
	testenv.Eventually(t, "the app's answer", func() error {
		_, err := l.try("host", "curl -fsS -m 10 127.0.0.1:8080")
		return err
	})
	if limits := l.on(t, "host", "find /sys/fs/cgroup -path '*/drover-*' -name memory.max -exec cat {} +"); !strings.Contains(limits, "128974848") {
		t.Errorf("no cgroup has the pod's limit: %s", limits)
	}
	drover("plan --detailed-exitcode")

	drover("down --yes --no-backup")
	if after := l.on(t, "host", state); after != before {
		t.Errorf("the host had\n%s\nand has\n%s", before, after)
	}
}
