package agent

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/spec"
)

func TestKubeletConfigKeepsThePoolsSettingsAndRelaxesChecksOnASharedKernel(t *testing.T) {
	always := map[string]string{
		"kind": `"KubeletConfiguration"`, "clusterDNS": `["10.96.0.10"]`, "maxPods": "58", "registryPullQPS": "0",
		"rotateCertificates": "true", "serverTLSBootstrap": "true", "mergeDefaultEvictionSettings": "true",
		"registerWithTaints": `[{"key":"drover/joining","effect":"NoSchedule"}]`,
		"authentication":     `{"x509":{"clientCAFile":"/etc/kubernetes/pki/ca.crt"}}`,
	}
	for shared, particular := range map[bool]map[string]string{
		false: {
			"cgroupDriver": `"systemd"`, "failSwapOn": "", "failCgroupV1": "", "imageGCHighThresholdPercent": "",
			"evictionHard": `{"nodefs.available":"7%"}`,
		},
		true: {
			"failSwapOn": "false", "failCgroupV1": "false", "imageGCHighThresholdPercent": "100",
			"evictionHard": `{"imagefs.available":"0%","imagefs.inodesFree":"0%","nodefs.available":"7%","nodefs.inodesFree":"0%"}`,
		},
	} {
		pool := spec.Kubelet{EvictionHard: map[string]string{"nodefs.available": "7%"}, RegistryPullQPS: new(0)}
		a := &agent{
			Config:   boot.Config{MaxPods: 58, Kubelet: pool},
			settings: boot.Settings{Services: netip.MustParsePrefix("10.96.0.0/16")}, sharedKernel: shared,
		}
		data, err := json.Marshal(a.kubeletConfig())
		must(t, err)
		var got map[string]json.RawMessage
		must(t, json.Unmarshal(data, &got))
		for _, fields := range []map[string]string{always, particular} {
			for key, want := range fields {
				if string(got[key]) != want {
					t.Errorf("shared kernel %t: %s is %s, want %s", shared, key, got[key], want)
				}
			}
		}
	}
}

func TestAStuckPodsCauseIsFoundInTheKubeletsJournal(t *testing.T) {
	line := func(pod, cause string) string {
		return fmt.Sprintf("E0102 06:01:42.724414    1813 pod_workers.go:1324] \"Error syncing pod, skipping\" err=%q pod=%q podUID=\"a95c\"\n", cause, pod)
	}
	noHosts := func(digit string) string {
		return line("kube-system/etcd-cp", fmt.Sprintf(`failed to "CreatePodSandbox" for "etcd-cp_kube-system(a95c)" with CreatePodSandboxError: %q`,
			fmt.Sprintf(`Failed to create sandbox for pod "etcd-cp_kube-system(a95c)": rpc error: code = Unknown desc = failed to start sandbox "%[1]s": `+
				`failed to setup sandbox files: failed to generate sandbox hosts file "/var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes/%[1]s/hosts": `+
				`open /etc/hosts: no such file or directory`, strings.Repeat(digit, 64))))
	}
	harmless := line("kube-system/coredns-1", "network is not ready: container runtime network not ready: NetworkReady=false") +
		line("default/web-1", "a user's own trouble")
	if err := stuckPod(harmless); err != nil {
		t.Errorf("got %v", err)
	}
	got := fmt.Sprint(stuckPod(line("kube-system/etcd-cp", "an earlier trouble") + noHosts("a") + harmless))
	if !strings.HasPrefix(got, "pod kube-system/etcd-cp: failed to") || !strings.HasSuffix(got, "open /etc/hosts: no such file or directory") || len(got) > 230 {
		t.Errorf("got %s", got)
	}
	if again := fmt.Sprint(stuckPod(noHosts("b"))); again != got {
		t.Errorf("the next attempt would be logged too: %s", again)
	}
}
