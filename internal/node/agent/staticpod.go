package agent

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

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func ctr(ctx context.Context, args ...string) (string, error) {
	return output(ctx, program("ctr"), append([]string{"--namespace=k8s.io"}, args...)...)
}

// tasksOf lists the running containers of a static pod.
func tasksOf(ctx context.Context, pod string) ([]string, error) {
	containers, err := ctr(ctx, "containers", "list", "--quiet",
		fmt.Sprintf(`labels."io.kubernetes.container.name"==%s,labels."io.kubernetes.pod.namespace"==kube-system`, pod))
	if err != nil {
		return nil, err
	}
	tasks, err := ctr(ctx, "tasks", "list", "--quiet")
	return slices.DeleteFunc(strings.Fields(containers), func(id string) bool { return !strings.Contains(tasks, id) }), err
}

// restartPod stops a static pod's container, and returns once the kubelet has started another.
func restartPod(ctx context.Context, pod string) error {
	old, err := tasksOf(ctx, pod)
	if err != nil {
		return err
	}
	for _, id := range old {
		_, _ = ctr(ctx, "tasks", "kill", "--signal=SIGTERM", id) // it may have just ended
	}
	if len(old) == 0 {
		// It has been crashing, and only a new kubelet forgets the back-off.
		if err := run(ctx, "systemctl", "restart", "kubelet"); err != nil {
			return err
		}
	}
	return persist(ctx, pod+" to restart", func() error {
		now, err := tasksOf(ctx, pod)
		if err == nil && !slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(old, id) }) {
			return errors.New("it has not started again")
		}
		return err
	})
}

// checkPod fails once a static pod has been restarted twice, with the end of its log.
func checkPod(pod string) error {
	logs, _ := filepath.Glob("/var/log/pods/kube-system_" + pod + "-*/" + pod + "/*.log")
	oldest, restarts := restartsOf(logs)
	if restarts < 2 {
		return nil
	}
	text, _ := os.ReadFile(oldest)
	var lines []string
	for line := range strings.Lines(string(text)) {
		// Each starts with a time, a stream and a flag.
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			lines = append(lines, fields[3])
		}
	}
	return errors.New(pod + " keeps stopping\n" + strings.Join(lines[max(0, len(lines)-8):], ""))
}

// restartsOf reads the names of a container's logs, which the kubelet numbers by restart. It also
// returns the oldest, which is complete.
func restartsOf(logs []string) (oldest string, restarts int) {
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

// awaitMirrorPods waits until the API shows this machine's static pods, by which its health is
// judged. A kubelet that first tried while the API server was starting would not try again for a
// minute or more.
func (a *agent) awaitMirrorPods(ctx context.Context) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	own := 0
	if a.controls() {
		own = len(controlPlanePods)
	}
	if a.runsEtcd() {
		own++
	}
	restartAt := time.Now().Add(2 * time.Second)
	return persist(ctx, "its static pods to show", func() error {
		pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
			FieldSelector: "spec.nodeName=" + a.self.Node, LabelSelector: "tier=control-plane", TimeoutSeconds: new(int64(10)),
		})
		if err != nil || len(pods.Items) >= own {
			return err
		}
		if time.Now().After(restartAt) {
			restartAt = time.Now().Add(30 * time.Second)
			err = run(ctx, "systemctl", "restart", "kubelet")
		}
		return errors.Join(fmt.Errorf("the API has %d of %d", len(pods.Items), own), err)
	})
}
