//go:build e2e && linux

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/testenv"
)

const (
	secretName = "sample"
	secretText = "the-secret-in-plain-text"
)

func TestRecovery(t *testing.T) {
	s := &shared{Cluster: testenv.New(t, "recovery"), port: testenv.FreePort(t)}
	s.writeWithBackups(t, 1, "10s")
	s.Up(t)
	s.kube = s.Kube(t)
	s.DeployWeb(t, s.kube)
	s.kube.Ctl(t, "create", "secret", "generic", secretName, "--from-literal=text="+secretText)
	// A backup waits for an etcd that is too busy to answer.
	s.On(t, s.Nodes(t, "control-plane")[0], "pkill -STOP -x etcd && systemd-run --quiet sh -c 'sleep 5; pkill -CONT -x etcd'")
	s.Run(t, "backup", "--out", "before-rotation.tar")

	s.runSteps(t, []step{
		{"a user gets credentials without sharing a private key", (*shared).userCredentials},
		{"the key that encrypts Secrets is rotated", (*shared).rotate},
		{"snapshots are scheduled, pruned and encrypted", (*shared).snapshots},
		{"certificates renew before they expire, and after", (*shared).certificates},
		{"a damaged snapshot is reported, and blocks no other", (*shared).damagedSnapshot},
		{"restore rebuilds a control plane that is gone", (*shared).restore},
		{"a full etcd is reported, and recovers by itself", (*shared).fullEtcd},
		{"the quota of a full etcd is raised in place", (*shared).raiseQuota},
		{"down keeps a backup that creates the cluster again, with no alarm", (*shared).restoreAfterDown},
	})
}

func (s *shared) writeWithBackups(t *testing.T, workers int, every string) {
	t.Helper()
	s.writeWithBackupsAndQuota(t, workers, every, "32Mi")
}

func (s *shared) writeWithBackupsAndQuota(t *testing.T, workers int, every, quota string) {
	t.Helper()
	s.Write(t, "local: {egress: false, ports: {%d: 30080}}\ncontrolPlane: {etcdQuota: %s}\nbackup: {every: %s, keep: 2}\npools: {web: {size: %d}}",
		s.port, quota, every, workers)
}

func (s *shared) checkSecret(t *testing.T) {
	t.Helper()
	if got := s.kube.Ctl(t, "get", "secret", secretName, "-o=jsonpath={.data.text}"); got != base64.StdEncoding.EncodeToString([]byte(secretText)) {
		t.Errorf("the Secret reads %q", got)
	}
	if s.Try("ssh", s.Nodes(t, "control-plane")[0], "--", "grep", "-rqa", secretText, "/var/lib/etcd").Status() != 1 {
		t.Error("etcd's files have the Secret in plain text")
	}
}

func (s *shared) rotate(t *testing.T) {
	s.Run(t, "secrets", "rotate", "--yes")
	keys, err := pki.Load(t.Context(), s.Store())
	testenv.Must(t, err)
	old, active := keys.Encryption[0], keys.Encryption.InUse()
	if old.State != pki.Retired || len(active) != 1 {
		t.Fatalf("the old key is %s, and %d are in use", old.State, len(active))
	}
	control := s.Nodes(t, "control-plane")[0]
	s.On(t, control, "grep -rqa k8s:enc:secretbox:v1:"+active[0].Name+" /var/lib/etcd")
	// The next steps restart the API server, and read the Secret with the new key alone.
	testenv.Eventually(t, "the old key to go", func() error {
		return testenv.Expect(!strings.Contains(s.On(t, control, "cat /etc/kubernetes/pki/encryption.json"), old.Name), "it is there")
	})
}

func (s *shared) snapshots(t *testing.T) {
	var stored []backup.Snapshot
	testenv.Eventually(t, "one manual and two scheduled snapshots", func() error {
		testenv.Must(t, json.Unmarshal([]byte(s.Run(t, "backup", "--list", "-o", "json")), &stored))
		return testenv.Expect(len(stored) == 3 && stored[0].Reason == backup.Manual && stored[1].Reason == backup.Scheduled, "%+v", stored)
	})
	keys, err := pki.Load(t.Context(), s.Store())
	testenv.Must(t, err)
	var database bytes.Buffer
	testenv.Must(t, stored[0].Read(t.Context(), s.Store(), keys.Snapshots, &database))
	file, err := os.ReadFile(filepath.Join(s.Dir, "before-rotation.tar"))
	testenv.Must(t, err)
	const key = "/registry/secrets/default/" + secretName
	secretEncrypted := bytes.Contains(database.Bytes(), []byte(key)) && !bytes.Contains(database.Bytes(), []byte(secretText))
	if !secretEncrypted || bytes.Contains(file, []byte(key)) {
		t.Error("the database should have the Secret encrypted, and the file should have the database encrypted")
	}
}

// damagedSnapshot leaves the damage in the store, for the restore and the down that follow.
func (s *shared) damagedSnapshot(t *testing.T) {
	var taken []backup.Snapshot
	testenv.Must(t, json.Unmarshal([]byte(s.Run(t, "backup", "-o", "json")), &taken))
	name := taken[0].Name
	testenv.Must(t, os.Truncate(filepath.Join(s.Store().Location(), "control", "snapshots", name+".json"), 40))
	status := s.Status(t)
	if !status.Healthy || !strings.Contains(strings.Join(status.Warnings, "\n"), name+" is damaged") {
		t.Errorf("status is %+v", status)
	}
	s.Fails(t, "restore --yes "+name, "is damaged")
	testenv.Eventually(t, "a later scheduled snapshot", func() error {
		last := s.Status(t).LastSnapshot
		return testenv.Expect(last.Taken.After(taken[0].Taken), "the last is %+v", last)
	})
	s.Run(t, "backup")
}

func (s *shared) restore(t *testing.T) {
	s.checkSecret(t)
	// Everything here is after the snapshot, which is also from before the key was rotated.
	s.writeWithBackups(t, 2, "0s")
	s.Up(t)
	s.kube.Ctl(t, "scale", "deployment/web", "--replicas=6")
	s.kube.Ctl(t, "set", "env", "deployment/web", "LATER=yes")
	s.kube.Ctl(t, "rollout", "status", "deployment/web", "--timeout=3m")
	workers, server := s.Nodes(t, "web"), s.Record(t).Server

	s.Terminate(t, s.Machines(t, "control-plane")[0].ID)
	testenv.Eventually(t, "the new machine to refuse", func() error {
		control := s.Machines(t, "control-plane")
		return testenv.Expect(len(control) == 1 && strings.Contains(control[0].Waiting, "drover restore"), "%+v", control)
	})
	s.Fails(t, "up --yes", "drover restore")
	s.checkApp(t)

	interrupted := s.Start("restore", "before-rotation.tar", "--yes")
	interrupted.AwaitOutput(t, ": booting")
	interrupted.Kill()
	s.Fails(t, "up --yes", "half restored")
	s.Run(t, "restore", "--yes")
	s.expectPlan(t)
	if now := s.Nodes(t, "web"); !slices.Equal(now, workers) || s.Record(t).Server != server || !s.Status(t).Healthy {
		t.Fatalf("workers %v became %v: %+v", workers, now, s.Status(t))
	}
	// With the credentials from before.
	s.checkSecret(t)
	if revision := s.kube.Node(t, workers[0]).ResourceVersion; len(revision) < 13 {
		t.Errorf("etcd's revision is only %s", revision)
	}
	testenv.Eventually(t, "the Deployment as it was, on every machine", func() error {
		// A pod that had been deleted since is made again, on either worker.
		pods := s.kube.ReadyPods("default", "app=web")
		for _, worker := range workers {
			var want []string
			for _, pod := range pods {
				if pod.Spec.NodeName == worker {
					want = append(want, "POD="+pod.Name)
				}
			}
			running := strings.Fields(s.On(t, worker, `for pid in $(pgrep -x web); do tr '\0' '\n' </proc/$pid/environ | grep -E '^(POD|LATER)='; done; true`))
			slices.Sort(running)
			if !slices.Equal(running, want) {
				return fmt.Errorf("%s runs %q, and should run %q", worker, running, want)
			}
		}
		return testenv.Expect(len(pods) == 4, "%d pods are ready", len(pods))
	})
	defer s.kube.Apply(t, barePod("late", workers[1]))()
	s.kube.AwaitPods(t, "app=late", 1)
	testenv.Eventually(t, "the late worker's network", func() error { return s.kube.Try("", "exec", "late", "--", "/web", "get", "http://web").Err })
	s.checkApp(t)
}

func (s *shared) restoreAfterDown(t *testing.T) {
	s.kube.Ctl(t, "create", "configmap", "before-down")
	// The last snapshot has an alarm, more data than its quota is meant for, and no administrators.
	s.On(t, s.Nodes(t, "control-plane")[0], "systemctl stop drover")
	s.fillEtcd(t, "more-", distinctObjects)
	s.kube.Ctl(t, "delete", "clusterrolebinding", "drover:admins", "--wait=false")
	s.writeWithBackupsAndQuota(t, 0, "0s", "48Mi")
	s.Run(t, "down", "--yes")
	kept, err := filepath.Glob(filepath.Join(s.Home(), "backups", "*"))
	if err != nil || len(kept) != 1 {
		t.Fatalf("kept %v, %v", kept, err)
	}
	s.Run(t, "restore", kept[0], "--yes")
	s.revokeAfterLockOut(t)
	s.checkSecret(t)
	s.kube.Ctl(t, "delete", "configmap/before-down")
	s.kube.Ctl(t, "create", "configmap", "after-restore")
	status := s.Status(t)
	if !status.Healthy || !strings.Contains(strings.Join(status.Warnings, "\n"), "too much for the file's 48Mi") {
		t.Errorf("status is %+v", status)
	}
	s.expectPlan(t)
}
