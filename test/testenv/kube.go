//go:build linux

package testenv

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
)

// CacheDir is drover's cache.
func CacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		panic(err)
	}
	return cmp.Or(os.Getenv("DROVER_CACHE"), filepath.Join(dir, "drover"))
}

// Source is where the tests' node software comes from: conda if micromamba is installed, since that is quicker.
func Source() string {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return bundle.Go
	}
	return bundle.Conda
}

// Bundle returns the default bundle of Source.
func Bundle(t testing.TB) *bundle.Bundle {
	t.Helper()
	source, err := bundle.Open(Source(), bundle.Options{Cache: CacheDir()})
	Must(t, err)
	versions, err := source.Resolve(context.Background(), component.Versions{})
	Must(t, err)
	fetched, err := source.Fetch(context.Background(), versions, runtime.GOARCH)
	Must(t, err)
	return fetched
}

// Kube is a cluster's API, with the credentials that a user would get.
type Kube struct {
	kubernetes.Interface
	Config  string
	kubectl string
}

// Kube connects to the cluster.
func (c *Cluster) Kube(t testing.TB) Kube {
	t.Helper()
	path := filepath.Join(c.Dir, "kubeconfig")
	Must(t, os.WriteFile(path, []byte(c.Run(t, "kubeconfig")), 0o600))
	return Connect(t, path)
}

// Connect uses a kubeconfig file.
func Connect(t testing.TB, path string) Kube {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", path)
	Must(t, err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	Must(t, err)
	software := Bundle(t)
	kubectl, _ := software.Manifest.Find(bundle.Program, "kubectl")
	return Kube{client, path, software.Path(kubectl)}
}

// Try runs kubectl with some input.
func (k Kube) Try(input string, args ...string) Result {
	cmd := exec.Command(k.kubectl, append([]string{"--kubeconfig", k.Config, "--cache-dir", k.Config + ".cache"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	return start(cmd).Result()
}

// Ctl runs kubectl, which must succeed.
func (k Kube) Ctl(t testing.TB, args ...string) string {
	t.Helper()
	result := k.Try("", args...)
	if result.Err != nil {
		t.Fatal(result)
	}
	return strings.TrimSpace(result.Stdout)
}

// Apply applies a manifest, and returns a function that deletes it.
func (k Kube) Apply(t testing.TB, manifest string) (remove func()) {
	t.Helper()
	if result := k.Try(manifest, "apply", "-f", "-"); result.Err != nil {
		t.Fatal(result)
	}
	return func() {
		if result := k.Try(manifest, "delete", "--ignore-not-found", "-f", "-"); result.Err != nil {
			t.Error(result)
		}
	}
}

// Node gets a node.
func (k Kube) Node(t testing.TB, name string) *corev1.Node {
	t.Helper()
	node, err := k.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{})
	Must(t, err)
	return node
}

// ReadyPods lists the pods with a label that are ready, and not terminating.
func (k Kube) ReadyPods(namespace, selector string) (ready []corev1.Pod) {
	pods, err := k.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil
	}
	for _, pod := range pods.Items {
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
				ready = append(ready, pod)
			}
		}
	}
	return ready
}

// AwaitPods waits until there are that many ready pods with a label in the default namespace.
func (k Kube) AwaitPods(t testing.TB, selector string, count int) (ready []corev1.Pod) {
	t.Helper()
	Eventually(t, "pods "+selector, func() error {
		ready = k.ReadyPods("default", selector)
		return Expect(len(ready) == count, "%d of %d are ready", len(ready), count)
	})
	return ready
}

// WebImage is the name of the example app's image.
const WebImage = "drover.example/web:1"

// DeployWeb loads the example app and runs four replicas of it behind node port 30080.
func (c *Cluster) DeployWeb(t testing.TB, k Kube) {
	t.Helper()
	archive := filepath.Join(c.Dir, "web.tar")
	build := exec.Command("go", "run", "./examples/web/image", archive)
	build.Dir = Root()
	if result := start(build).Result(); result.Err != nil {
		t.Fatal(result)
	}
	c.Run(t, "load", archive)
	k.Ctl(t, "apply", "-f", filepath.Join(Root(), "examples", "web", "web.yaml"))
	k.AwaitPods(t, "app=web", 4)
}
