package agent

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/etcdnode"
	"github.com/drover-project/drover/internal/nodegroup"
)

func TestKubeadmConfig(t *testing.T) {
	for _, layout := range []string{"stacked", "dedicated"} {
		settings := boot.Settings{
			Name: "shop", Pods: netip.MustParsePrefix("10.244.0.0/16"), Services: netip.MustParsePrefix("10.96.0.0/16"),
			Placement: boot.Placement{Endpoint: "192.0.2.1", Server: "https://api.example:6443"}, DedicatedEtcd: layout == "dedicated",
		}
		a := &agent{
			self:     nodegroup.Machine{Node: "control-1", Address: netip.MustParseAddr("192.0.2.2")},
			settings: settings, etcd: &etcdnode.Manager{Settings: settings},
		}
		a.manifest.Versions.Kubernetes = "1.36.1"
		a.APIServer.Names = []string{"shop.example"}
		a.APIServer.Args = map[string]string{"awkward": "\"<{{.}}>\n"}
		got, err := a.kubeadmConfig()
		must(t, err)
		path := fmt.Sprintf("testdata/kubeadm-%s.yaml", layout)
		want, err := os.ReadFile(path)
		must(t, err)
		if diff := cmp.Diff(string(want), string(got)); diff != "" {
			t.Errorf("%s differs (-want +got):\n%s", path, diff)
		}
	}
}
