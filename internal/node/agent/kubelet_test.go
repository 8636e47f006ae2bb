package agent

import (
	"encoding/json"
	"net/netip"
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
