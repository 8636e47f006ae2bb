package hostos

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/task"
)

// ControlPlanePods are the static pods that kubeadm writes.
var ControlPlanePods = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// MoveControlPlanePods moves those of their manifests that exist to another directory.
func MoveControlPlanePods(from, to string) error {
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	var errs []error
	for _, pod := range ControlPlanePods {
		if err := os.Rename(filepath.Join(from, pod+".yaml"), filepath.Join(to, pod+".yaml")); !errors.Is(err, os.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Ctr runs containerd's client in the kubelet's namespace.
func Ctr(ctx context.Context, args ...string) (string, error) {
	return Output(ctx, boot.BinDir+"/ctr", append([]string{"--namespace=k8s.io"}, args...)...)
}

// RunningContainers lists the ids of a static pod's running containers.
func RunningContainers(ctx context.Context, pod string) ([]string, error) {
	containers, err := Ctr(ctx, "containers", "list", "--quiet",
		fmt.Sprintf(`labels."io.kubernetes.container.name"==%s,labels."io.kubernetes.pod.namespace"==kube-system`, pod))
	if err != nil {
		return nil, err
	}
	tasks, err := Ctr(ctx, "tasks", "list", "--quiet")
	return slices.DeleteFunc(strings.Fields(containers), func(id string) bool { return !strings.Contains(tasks, id) }), err
}

// RestartPod stops a static pod's container, and returns once the kubelet has started another.
func RestartPod(ctx context.Context, pod string) error {
	old, err := RunningContainers(ctx, pod)
	if err != nil {
		return err
	}
	for _, id := range old {
		_, _ = Ctr(ctx, "tasks", "kill", "--signal=SIGTERM", id) // it may have just exited
	}
	if len(old) == 0 {
		// The pod is in CrashLoopBackOff, which only a restart of the kubelet resets.
		if err := RestartKubelet(ctx); err != nil {
			return err
		}
	}
	isNew := func(id string) bool { return !slices.Contains(old, id) }
	return task.Wait(ctx, pod+" to restart", func() error {
		running, err := RunningContainers(ctx, pod)
		if err == nil && !slices.ContainsFunc(running, isNew) {
			return errors.New("it has not started again")
		}
		return err
	})
}

// StopStaticPods stops the control plane before etcd, so that the API server can finish its requests.
func StopStaticPods(ctx context.Context) error {
	for _, pods := range [][]string{ControlPlanePods, {"etcd"}} {
		for _, pod := range pods {
			if err := os.RemoveAll(filepath.Join(ManifestDir, pod+".yaml")); err != nil {
				return err
			}
		}
		for _, pod := range pods {
			if err := waitForPodToStop(ctx, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// podStopTimeout is longer than a static pod's grace period.
const podStopTimeout = 45 * time.Second

func waitForPodToStop(ctx context.Context, pod string) error {
	if !ServiceActive(ctx, "containerd") {
		return nil
	}
	start := time.Now()
	return task.WaitEvery(ctx, pod+" to stop", 300*time.Millisecond, func() error {
		running, err := RunningContainers(ctx, pod)
		if err != nil || len(running) == 0 {
			return err
		}
		// Kill the containers if the kubelet does not stop them.
		if time.Since(start) > podStopTimeout || !ServiceActive(ctx, "kubelet") {
			_, err = Ctr(ctx, append([]string{"tasks", "delete", "--force"}, running...)...)
		}
		return errors.Join(errors.New("it is still running"), err)
	})
}

// CheckPod returns a task.Fatal error once a static pod has been restarted twice, with the end of its log.
func CheckPod(pod string) error {
	logs, _ := filepath.Glob("/var/log/pods/kube-system_" + pod + "-*/" + pod + "/*.log")
	oldest, restarts := countRestarts(logs)
	if restarts < 2 {
		return nil
	}
	text, _ := os.ReadFile(oldest)
	var lines []string
	for line := range strings.Lines(string(text)) {
		// Each line starts with a time, a stream and a flag.
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			lines = append(lines, fields[3])
		}
	}
	return task.Fatal(errors.New(pod + " keeps stopping\n" + strings.Join(lines[max(0, len(lines)-8):], "")))
}

// countRestarts reads the names of a container's logs, which the kubelet numbers by restart. It also
// returns the oldest log, which is complete.
func countRestarts(logs []string) (oldest string, restarts int) {
	lowest := math.MaxInt
	for _, path := range logs {
		number, err := strconv.Atoi(strings.TrimSuffix(filepath.Base(path), ".log"))
		if err != nil {
			continue
		}
		if number < lowest {
			oldest, lowest = path, number
		}
		restarts = max(restarts, number)
	}
	return oldest, restarts
}
