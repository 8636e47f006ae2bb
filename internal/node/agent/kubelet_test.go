package agent

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/spec"
)

func TestKubeletConfigKeepsThePoolsSettingsAndSparesOnlyASharedKernel(t *testing.T) {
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
		a := &agent{
			Config:   boot.Config{MaxPods: 58, Kubelet: spec.Kubelet{EvictionHard: map[string]string{"nodefs.available": "7%"}, RegistryPullQPS: new(0)}},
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

func TestAPanicsMessageOutlivesItsStackTrace(t *testing.T) {
	const trace = `goroutine 1 [running]:
k8s.io/kubernetes/cmd/kubelet/app.run({0x1, 0x2})
	k8s.io/kubernetes/cmd/kubelet/app/server.go:120 +0x1d
runtime.goexit({})
	runtime/asm_amd64.s:1700 +0x1
created by main.main in goroutine 1
	kubelet.go:40 +0x2f
`
	const before, after = "panic: unknown feature gate\n", "kubelet.service: Failed with result 'exit-code'."
	if got := stackTrace.ReplaceAllString(before+trace+trace+after, ""); got != before+after {
		t.Errorf("got:\n%s", got)
	}
}
