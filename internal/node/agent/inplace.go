package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
)

const (
	// These are checkpoints. Each has the token of the last boot.Start that got that far.
	rebootedPath = hostos.StateDir + "/rebooted"
	clearedPath  = hostos.StateDir + "/cleared"
	// rebootingPath is on a tmpfs, so it is gone once the host has rebooted.
	rebootingPath = "/run/drover-rebooting"
)

// passed is always true on a machine that is not installed in place.
func (a *agent) passed(checkpoint string) bool {
	token, _ := os.ReadFile(checkpoint)
	return a.Start.At.IsZero() || string(token) == a.Start.Token()
}

func (a *agent) markPassed(checkpoint string) error {
	return hostos.WriteFile(checkpoint, []byte(a.Start.Token()), 0o600)
}

// prepareReinstall makes a host look new to install, but keeps its data. Only its static pods are stopped.
func (a *agent) prepareReinstall(ctx context.Context) error {
	if a.passed(clearedPath) {
		return nil
	}
	if !a.passed(rebootedPath) {
		if err := a.prepareReboot(ctx); err != nil {
			return err
		}
	}
	if hostos.Exists(rebootingPath) {
		task.Step("the host to reboot")
		if err := hostos.Run(ctx, "systemctl", "reboot"); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
	// A node counts as back once its kubelet reports a later second than the start, by this host's clock.
	err := task.Wait(ctx, "this host's clock", func() error {
		if a.Start.AlreadyNode && time.Since(a.Start.At) < time.Second {
			return errors.New("it is behind the operator's")
		}
		return nil
	})
	if err != nil {
		return err
	}
	// The kubelet's unit does not start without this file, so it cannot run half-written manifests.
	if err := os.RemoveAll(kubeletEnvPath); err != nil {
		return err
	}
	if err := hostos.Run(ctx, "systemctl", "stop", "kubelet"); err != nil {
		return err
	}
	// Old logs would count as crashes, and kubeadm would keep a certificate with outdated names.
	stale, _ := filepath.Glob("/var/log/pods/kube-system_kube-apiserver-*")
	stale = append(stale, installedPath, systemAppliedPath, hostos.HeldManifestDir, apiServerCertPath, hostos.PKIDir+"/apiserver.key")
	for _, path := range stale {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return a.markPassed(clearedPath)
}

// prepareReboot does the steps that come before a reboot, and requests one if the start asks for it.
func (a *agent) prepareReboot(ctx context.Context) error {
	if err := runCloudInitScript(ctx, a.Start.Script); err != nil {
		return err
	}
	if err := hostos.StopStaticPods(ctx); err != nil || !a.Start.Reboot {
		return err
	}
	if err := hostos.WriteFile(rebootingPath, nil, 0o600); err != nil {
		return err
	}
	return a.markPassed(rebootedPath)
}

// confirmStart waits until the cluster has heard from the reinstalled host. Until then, the status of
// its node and pods is from before the start.
func (a *agent) confirmStart(ctx context.Context) error {
	if a.passed(boot.StartedPath) {
		return nil
	}
	if a.runsEtcd() {
		if err := a.etcd.WaitUntilHealthy(ctx); err != nil {
			return err
		}
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	since := a.Start.At
	if a.kubeletStarted.After(since) {
		since = a.kubeletStarted
	}
	err = task.WaitEvery(ctx, "the kubelet to report", 500*time.Millisecond, func() error {
		node, err := client.CoreV1().Nodes().Get(ctx, a.self.Node, metav1.GetOptions{})
		if err != nil || !a.Start.AlreadyNode {
			return err
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && !condition.LastHeartbeatTime.Time.Before(since.Truncate(time.Second)) {
				return nil
			}
		}
		return errors.New("its last report is from before it restarted")
	})
	if err != nil {
		return err
	}
	return a.markPassed(boot.StartedPath)
}
