//go:build e2e && linux

package vm

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/test/testenv"
)

// hostPortPod is the example app on a node, with a host port and a memory limit.
const hostPortPod = `
apiVersion: v1
kind: Pod
metadata: {name: ported, labels: {app: ported}}
spec:
  nodeName: cp
  tolerations: [{operator: Exists}]
  containers:
    - name: web
      image: ` + testenv.WebImage + `
      imagePullPolicy: Never
      env: [{name: POD, value: ported}, {name: SHUTDOWN_DELAY, value: 0s}]
      ports: [{containerPort: 8080, hostPort: 8081}]
      resources: {limits: {memory: 123Mi}}`

const denyIngress = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec: {podSelector: {matchLabels: {app: web}}, policyTypes: [Ingress]}`

func TestMetalOnItsOwnKernel(t *testing.T) {
	l := newLab(t, "cp", "worker")
	l.Target = "metal: {sshConfig: ssh_config, reboot: true}\nprotect: false"
	l.Write(t, "controlPlane: {hosts: [cp]}\npools: {web: {hosts: [worker], roll: {soak: 0s}}}")
	const traces = `ip -o link | cut -d: -f2; ip route; nft list ruleset | grep -iE 'kube|drover|cni|masq'
ps -eo comm= | grep -E 'drover|kube|containerd|etcd|pause|web'; grep -E 'kubelet/|containerd/|netns/' /proc/mounts
find /sys/fs/cgroup -maxdepth 1 -name 'kube*'; true`
	stock := l.on(t, "worker", traces)

	l.Up(t)
	k := l.Kube(t)
	l.DeployWeb(t, k)
	removePod := k.Apply(t, hostPortPod)
	k.AwaitPods(t, "app=ported", 1)
	if limits := l.on(t, "cp", "find /sys/fs/cgroup/kubepods.slice -name memory.max -exec cat {} +"); !strings.Contains(limits, "128974848") {
		t.Errorf("no cgroup has the pod's limit: %s", limits)
	}

	// This request goes through DNS, a Service and VXLAN.
	get := func() error { return k.Try("", "exec", "ported", "--", "/web", "get", "http://web").Err }
	testenv.Eventually(t, "an answer from the other host", get)
	testenv.Eventually(t, "an answer on the host port", func() error {
		_, err := l.try("worker", "curl -fsS -m 10 "+l.addresses["cp"]+":8081")
		return err
	})
	allow := k.Apply(t, denyIngress)
	testenv.Eventually(t, "the policy", func() error { return testenv.Expect(get() != nil, "the app still answers") })
	allow()

	// Modules and sysctls must survive a reboot, and udev must leave the new VXLAN device's address alone.
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	firstBoot := l.on(t, "worker", bootID)
	k.Ctl(t, "scale", "deployment/web", "--replicas", "0")
	l.Run(t, "roll", "web", "--yes")
	if l.on(t, "worker", bootID) == firstBoot {
		t.Error("the host did not reboot")
	}
	k.Ctl(t, "scale", "deployment/web", "--replicas", "1")
	testenv.Eventually(t, "an answer after the reboot", get)

	removePod()
	l.Run(t, "down", "--yes")
	if after := l.on(t, "worker", traces); after != stock {
		t.Errorf("the worker had\n%s\nand has\n%s", stock, after)
	}
}
