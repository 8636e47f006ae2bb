package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
)

// Each of these has the token of the last start to get that far.
const (
	rebootedPath = stateDir + "/rebooted"
	clearedPath  = stateDir + "/cleared"
	// rebootingPath is gone once the host has rebooted.
	rebootingPath = "/run/drover-rebooting"
)

func (a *agent) reached(path string) bool {
	token, _ := os.ReadFile(path)
	return a.Start.At.IsZero() || string(token) == a.Start.Token()
}

func (a *agent) reach(path string) error { return writeFile(path, []byte(a.Start.Token()), 0o600) }

// makeWay brings a host to where a boot can install it, as if it were new but for its data.
// Containers outlive this, apart from the control plane's.
func (a *agent) makeWay(ctx context.Context) error {
	if a.reached(clearedPath) {
		return nil
	}
	if !a.reached(rebootedPath) {
		if err := a.runScript(ctx); err != nil {
			return err
		}
		if err := stopStaticPods(ctx); err != nil {
			return err
		}
		if a.Start.Reboot {
			if err := errors.Join(writeFile(rebootingPath, nil, 0o600), a.reach(rebootedPath)); err != nil {
				return err
			}
		}
	}
	if exists(rebootingPath) {
		step("the host to reboot")
		if err := run(ctx, "systemctl", "reboot"); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
	// A node counts as back once its kubelet reports a later second than the start, by this host's clock.
	if err := persist(ctx, "this host's clock", func() error {
		if time.Since(a.Start.At) < time.Second && a.Start.AlreadyNode {
			return errors.New("it is behind the operator's")
		}
		return nil
	}); err != nil {
		return err
	}
	// Without its settings the kubelet stays down, so it cannot start what is half written.
	errs := []error{os.RemoveAll(kubeDir + "/kubelet.env"), run(ctx, "systemctl", "stop", "kubelet")}
	// kubeadm would keep these, although the API's names may have changed.
	stale, _ := filepath.Glob("/var/log/pods/kube-system_kube-apiserver-*")
	for _, path := range append(stale, installedPath, appliedPath, heldDir, pkiDir+"/apiserver.crt", pkiDir+"/apiserver.key") {
		errs = append(errs, os.RemoveAll(path))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return a.reach(clearedPath)
}

func (a *agent) runScript(ctx context.Context) error {
	if a.Start.Script == "" {
		return nil
	}
	step("cloudInit to finish")
	const path = stateDir + "/cloud-init"
	if err := writeFile(path, []byte(a.Start.Script), 0o700); err != nil {
		return err
	}
	defer os.Remove(path)
	script := exec.CommandContext(ctx, path)
	script.Stdout, script.Stderr, script.WaitDelay = log.Writer(), log.Writer(), time.Second
	if err := script.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("cloudInit failed: %w", err)
	}
	return nil
}

// stopLimit is longer than a static pod's grace period.
const stopLimit = 45 * time.Second

// stopStaticPods lets the API server finish its requests before the etcd that they need goes.
func stopStaticPods(ctx context.Context) error {
	for _, pods := range [][]string{controlPlanePods, {"etcd"}} {
		for _, pod := range pods {
			if err := os.RemoveAll(filepath.Join(manifestDir, pod+".yaml")); err != nil {
				return err
			}
		}
		for _, pod := range pods {
			if err := awaitStopped(ctx, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

func awaitStopped(ctx context.Context, pod string) error {
	if !serviceRuns(ctx, "containerd") {
		return nil
	}
	began := time.Now()
	return retryUntilDone(ctx, pod+" to stop", 300*time.Millisecond, func() error {
		running, err := tasksOf(ctx, pod)
		if err != nil || len(running) == 0 {
			return err
		}
		// The kubelet should be doing this.
		if time.Since(began) > stopLimit || !serviceRuns(ctx, "kubelet") {
			_, err = ctr(ctx, append([]string{"tasks", "delete", "--force"}, running...)...)
		}
		return errors.Join(errors.New("it is still running"), err)
	})
}

func serviceRuns(ctx context.Context, unit string) bool {
	return run(ctx, "systemctl", "is-active", unit) == nil
}

// confirmStart waits until the cluster has heard from the host as it is now. Until then its node
// and its pods may only look well because they were.
func (a *agent) confirmStart(ctx context.Context) error {
	if a.reached(boot.StartedPath) {
		return nil
	}
	if a.runsEtcd() {
		err := retryUntilDone(ctx, "its member of etcd to be healthy", time.Second, func() error {
			view, err := a.viewEtcd(ctx)
			if member, _ := view.members.On(a.etcdHost()); err == nil && !member.Healthy {
				return errors.New("it follows no leader")
			}
			return err
		})
		if err != nil {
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
	err = retryUntilDone(ctx, "the kubelet to report", 500*time.Millisecond, func() error {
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
	return a.reach(boot.StartedPath)
}

// spare refuses unless etcd can do without a node's member for a while. It also moves the
// leadership off it, so that its stopping costs no election.
func (a *agent) spare(ctx context.Context, node string) error {
	// The turn is left to run out, since the member stops only after this returns.
	_, err := a.takeTurnForRoll(ctx, node)
	if err != nil {
		return err
	}
	return a.changeEtcd(ctx, func(view etcdView) (etcd.Step, error) {
		for _, host := range view.hosts {
			if host.Name != node {
				continue
			}
			if err := etcd.CheckCanStop(view.members, host); err != nil {
				return etcd.Step{}, err
			}
			if step, _ := etcd.NextToRemove(view.members, host); step.Action == etcd.MoveLeader {
				return step, nil
			}
		}
		return etcd.Step{Action: etcd.Done}, nil
	})
}
