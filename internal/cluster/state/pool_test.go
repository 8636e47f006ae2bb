package state

import (
	"testing"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

// A revision that changes here would replace every machine of every cluster that has it.
func TestRevisionsStayTheSameAcrossReleases(t *testing.T) {
	instance := spec.Instance{TypeAndImage: spec.TypeAndImage{Machine: "m7i.large", Image: "ami-0123"}}
	for want, template := range map[string]Template{
		"0433032e934f": {Kubernetes: "1.34.3", Containerd: "2.4.3", Runc: "1.4.5", CNIPlugins: "1.10.0", Etcd: "3.6.18"},
		"97f245de3f05": {Kubernetes: "1.34.3", MachineTemplate: provider.MachineTemplate{Instance: instance}, MaxPods: 58, CloudInit: "#!/bin/sh\necho '<ü>' && true\n"},
		"0abdee300867": {Kubernetes: "1.34.3", Kubelet: spec.Kubelet{
			EvictionHard: map[string]string{"memory.available": "5%"}, RegistryPullQPS: new(0), ShutdownGracePeriod: new(spec.Duration(90e9)),
		}},
	} {
		if got := template.Revision(); got != want {
			t.Errorf("the revision is %s, want %s", got, want)
		}
	}
}
