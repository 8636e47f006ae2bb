package agent

import (
	"fmt"
	"strings"
	"testing"
)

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
