package diagnose

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

// fileLimit is how many bytes are kept from the end of each command's output.
const fileLimit = 512 << 10

// source is a file of the archive, and the command that prints it on a machine.
type source struct{ file, command string }

func journal(selection string) string {
	return "journalctl --no-pager --output=short-iso-precise --lines=3000 " + selection
}

// podLog includes a container's earlier runs, oldest first, and needs no API and no runtime.
func podLog(name string) source {
	return source{"pods/" + name + ".log", fmt.Sprintf(`ls -tr /var/log/pods/kube-system_%s-*/*/*.log 2>/dev/null | xargs -r tail -v -n 2000`, name)}
}

// No configuration, environment or command line is read, nor the log of any pod that is not drover's.
var sources = []source{
	{"system.txt", "date -u; uptime; uname -a; cat /etc/os-release; free -m; df -h --output / /var/log /var/lib/containerd /var/lib/kubelet /var/lib/etcd 2>/dev/null; ps -eo pid,stat,pcpu,rss,etime,comm --sort=-rss | head -40"},
	{"services.txt", "systemctl --no-pager --failed; systemctl show -p Id,ActiveState,SubState,Result,NRestarts drover containerd kubelet; cloud-init status --long"},
	{"network.txt", "ip address; ip route; cat /etc/resolv.conf"},
	{"drover.log", "tail -n 5000 " + boot.LogPath},
	{"drover-services.log", journal("--unit='drover*'")},
	{"cloud-init.log", "tail -n 2000 /var/log/cloud-init-output.log 2>/dev/null"},
	{"kubelet.log", journal("--unit=kubelet")},
	{"containerd.log", journal("--unit=containerd")},
	{"kernel.log", journal("--dmesg --priority=warning")},
	podLog("etcd"), podLog("kube-apiserver"), podLog("kube-controller-manager"), podLog("kube-scheduler"),
	podLog("cloud-controller-manager"), podLog("kube-proxy"), podLog("coredns"), podLog("drover-network"),
}

// Machine adds what a machine's shell shows or, if that fails or is not supported, its console.
func (a *Archive) Machine(ctx context.Context, infra provider.Cluster, m nodegroup.Machine) {
	dir := path.Join("machines", path.Base(m.Node))
	divider := rand.Text() + "\n"
	// One script, since each command would cost a login. It writes nothing, so a full disk does not stop it.
	var script strings.Builder
	for _, p := range sources {
		fmt.Fprintf(&script, "timeout 10 sh -c '%s' 2>&1 </dev/null | tail -c %d; echo %s", strings.ReplaceAll(p.command, "'", `'\''`), fileLimit, divider)
	}
	out, stderr := &limitedBuffer{limit: len(sources) * (fileLimit + len(divider))}, &limitedBuffer{limit: 1 << 10}
	_, err := WithTimeout(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, infra.Exec(ctx, m.ID, provider.Command{Args: []string{"sh", "-c", script.String()}, Stdout: out, Stderr: stderr})
	})
	// What came before a failure is kept, but no part that was cut short, since it may end in half a secret.
	parts := strings.Split(out.String(), divider)
	for i, text := range parts[:min(len(parts)-1, len(sources))] {
		if len(text) >= fileLimit {
			_, text, _ = strings.Cut(text, "\n")
		}
		if text != "" {
			a.Add(path.Join(dir, sources[i].file), text)
		}
	}
	if err == nil {
		return
	}
	if message := strings.TrimSpace(stderr.String()); message != "" {
		err = fmt.Errorf("%w: %s", err, message)
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		a.NoteMissing(dir, err)
	}
	a.Text(ctx, path.Join(dir, "console.log"), func(ctx context.Context) (string, error) { return infra.Nodes.Console(ctx, m.ID) })
}

// limitedBuffer has a maximum size, and can be read while a command that hangs still writes to it.
type limitedBuffer struct {
	mu    sync.Mutex
	text  strings.Builder
	limit int
}

func (c *limitedBuffer) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.text.Len()+len(data) > c.limit {
		return 0, errors.New("its output is too long")
	}
	return c.text.Write(data)
}

func (c *limitedBuffer) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

// objectLimit bounds each list.
const objectLimit = 5000

// Only these fields are taken. An annotation or a pod's spec may hold anything.
type (
	node struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels"`
		Spec   corev1.NodeSpec   `json:"spec"`
		Status corev1.NodeStatus `json:"status"`
	}
	pod struct {
		Name    string           `json:"name"`
		Node    string           `json:"node"`
		Deleted *metav1.Time     `json:"deleted,omitempty"`
		Status  corev1.PodStatus `json:"status"`
	}
	budget struct {
		Name   string                             `json:"name"`
		Spec   policyv1.PodDisruptionBudgetSpec   `json:"spec"`
		Status policyv1.PodDisruptionBudgetStatus `json:"status"`
	}
)

// Kubernetes adds the nodes, the PodDisruptionBudgets, the pods of kube-system, and the events of nodes and of that namespace.
func (a *Archive) Kubernetes(ctx context.Context, client kubernetes.Interface) {
	core := client.CoreV1()
	limited := metav1.ListOptions{Limit: objectLimit}
	var reads sync.WaitGroup
	defer reads.Wait()
	reads.Go(func() {
		JSON(ctx, a, "kubernetes/nodes.json", func(ctx context.Context) (nodes []node, _ error) {
			list, err := core.Nodes().List(ctx, limited)
			for _, n := range list.Items {
				n.Status.Images = nil
				nodes = append(nodes, node{n.Name, n.Labels, n.Spec, n.Status})
			}
			return nodes, err
		})
	})
	reads.Go(func() {
		JSON(ctx, a, "kubernetes/system-pods.json", func(ctx context.Context) (pods []pod, _ error) {
			list, err := core.Pods(metav1.NamespaceSystem).List(ctx, limited)
			for _, p := range list.Items {
				pods = append(pods, pod{p.Name, p.Spec.NodeName, p.DeletionTimestamp, p.Status})
			}
			return pods, err
		})
	})
	reads.Go(func() {
		JSON(ctx, a, "kubernetes/budgets.json", func(ctx context.Context) (budgets []budget, _ error) {
			list, err := client.PolicyV1().PodDisruptionBudgets("").List(ctx, limited)
			for _, b := range list.Items {
				budgets = append(budgets, budget{b.Namespace + "/" + b.Name, b.Spec, b.Status})
			}
			return budgets, err
		})
	})
	events := map[string]string{"node-events": "involvedObject.kind=Node", "system-events": "metadata.namespace=" + metav1.NamespaceSystem}
	for name, selector := range events {
		reads.Go(func() {
			a.Text(ctx, "kubernetes/"+name+".log", func(ctx context.Context) (string, error) {
				list, err := core.Events("").List(ctx, metav1.ListOptions{Limit: objectLimit, FieldSelector: selector})
				return eventLog(list.Items), err
			})
		})
	}
}

func eventLog(events []corev1.Event) string {
	var lines []string
	for _, e := range events {
		at := e.LastTimestamp.Time
		if at.IsZero() {
			at = e.EventTime.Time
		}
		lines = append(lines, fmt.Sprintf("%s %s %s/%s %s (%d times): %s\n",
			at.UTC().Format(time.RFC3339), e.Type, e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Reason, max(e.Count, 1), e.Message))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
