//go:build e2e && linux

package e2e

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/test/testenv"
)

func TestAClusterBuiltFromSourceRolls(t *testing.T) {
	if !*long {
		t.Skip("it compiles Kubernetes; `make soak` runs it")
	}
	s := &shared{Cluster: testenv.New(t, "source"), port: testenv.FreePort(t)}
	s.Source = "go"
	s.Write(t, "kubernetes: \"1.37\"\nlocal: {egress: false, ports: {%d: 30080}}\npools: {web: {size: 2}}", s.port)
	s.Up(t)
	t.Logf("%+v", s.Record(t).Versions)
	s.kube = s.Kube(t)
	s.DeployWeb(t, s.kube)
	s.checkApp(t)
	s.podNetwork(t)

	writer, traffic := testenv.StartWriter(t, s.kube), testenv.StartTraffic(t, s.port)
	s.Run(t, "roll", "web", "--yes")
	s.Run(t, "roll", "control-plane", "--yes")
	s.Run(t, "backup")
	traffic.Check(t)
	writer.Check(t)
	if version := s.kubelet(t, s.Nodes(t, "web")[0]); !strings.HasPrefix(version, "v1.37.") {
		t.Errorf("got %s", version)
	}
}
