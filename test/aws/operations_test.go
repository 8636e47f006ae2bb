//go:build e2e && linux

package aws

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

// The upgrade's two versions.
const olderKubernetes, newerKubernetes = "1.33", "1.34"

func TestBackupsCertificatesAndAnUpgradeOnRealMachines(t *testing.T) {
	if !*long {
		t.Skip("it takes a quarter of an hour; `make soak` runs it")
	}
	s := newShop(t)
	s.kubernetes = olderKubernetes
	s.write(t)
	s.Up(t)
	s.kube = s.Kube(t)
	s.deployWeb(t)
	s.kube.Ctl(t, "rollout", "status", "deployment/web")
	s.kube.Ctl(t, "create", "secret", "generic", "kept", "--from-literal=word=before")
	s.runSteps(t, []step{
		{"a snapshot is restored in place, under traffic", s.restoreInPlace},
		{"expired certificates are renewed", s.renewCertificates},
		{"the key of Secrets is rotated", func(t *testing.T) {
			s.Run(t, "secrets", "rotate", "--yes")
			s.checkSecret(t)
		}},
		{"it upgrades with no failed request and no lost write", s.upgrade},
		{"the final backup makes the cluster again", s.restoreAfterDown},
	})
}

func (s *shop) checkSecret(t *testing.T) {
	t.Helper()
	if word := s.kube.Ctl(t, "get", "secret", "kept", "-o=go-template={{.data.word | base64decode}}"); word != "before" {
		t.Errorf("the Secret reads %q", word)
	}
}

func (s *shop) restoreInPlace(t *testing.T) {
	s.Run(t, "backup")
	s.kube.Ctl(t, "delete", "secret", "kept")
	s.kube.Ctl(t, "create", "configmap", "later")
	workers := s.Nodes(t, "web")
	traffic := testenv.StartTraffic(t, 80)
	s.Run(t, "restore", "--yes")
	s.awaitHealthy(t, 5)
	traffic.Check(t)
	s.checkSecret(t)
	if result := s.kube.Try("", "get", "configmap", "later"); !strings.Contains(result.Stderr, "NotFound") {
		t.Errorf("what was written after the snapshot: %s", result)
	}
	if now := s.Nodes(t, "web"); !slices.Equal(now, workers) {
		t.Errorf("the workers %v became %v", workers, now)
	}
	s.Run(t, "plan", "--detailed-exitcode")

	// The volumes from before the restore must not bring their data back.
	s.replaceControlPlane(t)
	s.checkSecret(t)
}

func (s *shop) renewCertificates(t *testing.T) {
	var keys pki.Keys
	data, _, _ := s.aws.Object("drover-"+awsdouble.Account+"-shop", "keys/cluster.json")
	testenv.Must(t, json.Unmarshal(data, &keys))
	control := s.Nodes(t, "control-plane")
	for _, node := range append(s.Nodes(t, "web")[:1], control...) {
		s.AgeCertificates(t, keys, node, -24*time.Hour)
	}
	for _, node := range control {
		s.On(t, node, "pkill -KILL kube-apiserver")
	}
	if result := s.kube.Try("", "get", "nodes", "--request-timeout=3s"); result.Err == nil {
		t.Fatalf("the API works with expired certificates: %s", result)
	}
	s.Run(t, "certs", "renew", "--yes")
	testenv.Eventually(t, "a healthy cluster", func() error { return s.AllRenewed(t) })
}

func (s *shop) upgrade(t *testing.T) {
	s.kubernetes = newerKubernetes
	s.write(t)
	writer, traffic := testenv.StartWriter(t, s.kube), testenv.StartTraffic(t, 80)
	s.Up(t)
	traffic.Check(t)
	writer.Check(t)
	writer.Stop()
	for _, m := range s.awaitHealthy(t, 5).Machines {
		if version := s.kube.Node(t, m.Node).Status.NodeInfo.KubeletVersion; !strings.HasPrefix(version, "v"+newerKubernetes+".") {
			t.Errorf("%s runs %s", m.Node, version)
		}
	}
	s.checkSecret(t)
	s.Run(t, "plan", "--detailed-exitcode")
}

func (s *shop) restoreAfterDown(t *testing.T) {
	address := regexp.MustCompile(`s3://\S+/kept/[-\w.]+\w`).FindString(s.Run(t, "down", "--yes"))
	s.Run(t, "restore", address, "--yes")
	s.kube = s.Kube(t)
	s.awaitHealthy(t, 5)
	s.checkSecret(t)
	s.kube.Ctl(t, "get", "deployment/web")
}
