//go:build e2e && linux

package oke

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/test/ocidouble"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

const replicas = 8

// hosted is a cluster on the double's OKE, whose control plane is a real one with kwok's nodes.
type hosted struct {
	*testenv.Cluster
	cloud *ocidouble.Cloud
	plane *kwok.Cluster
	// taints has the key of the one that a pool's nodes register with.
	taints map[string]string
}

// write gives every pool a size, and those that have machines a boot volume.
func (h *hosted) write(t *testing.T, size, disk int, more string) {
	h.Write(t, `addons: {settings: {manifest: settings.yaml}}
poolDefaults: {size: %d}
pools:
  virtual: {mode: virtual-node-pool, taints: ["virtual=true:NoSchedule"]}
  managed: {<<: &machines {bootVolume: {size: %d}, roll: {soak: 1s, surge: 2, drainTimeout: 3m}}, %s}
  loose: {<<: *machines, mode: instance}
  pooled: {<<: *machines, mode: instance-pool}
  rdma: {<<: *machines, mode: cluster-network, machine: BM.Optimized3.36, zones: [1]}`, size, disk, more)
}

func host(t *testing.T, taints map[string]string) *hosted {
	h := &hosted{taints: taints}
	h.cloud = ocidouble.New(ocidouble.Options{
		PageSize: 7, Provision: 200 * time.Millisecond, Boot: time.Second, Shutdown: time.Second, Start: func(string) (string, []byte) {
			return strings.TrimPrefix(h.plane.Access.Server, "https://"), []byte(h.plane.Access.Authority)
		},
	})
	services, webhook := httptest.NewServer(h.cloud), httptest.NewServer(h.cloud.TokenWebhook())
	t.Cleanup(services.Close)
	t.Cleanup(webhook.Close)
	reviews := filepath.Join(t.TempDir(), "webhook")
	testenv.Must(t, clientcmd.WriteToFile(kube.Kubeconfig("oke", webhook.URL, "", clientapi.AuthInfo{}), reviews))
	h.plane = kwok.Start(t, "--authentication-token-webhook-config-file="+reviews, "--authentication-token-webhook-version=v1")
	h.plane.Follow(t, h.nodes)

	credentials, err := h.cloud.WriteConfig(t.TempDir())
	testenv.Must(t, err)
	t.Setenv("OCI_CLI_CONFIG_FILE", credentials)
	t.Setenv("OCI_CLI_ENDPOINT", services.URL)
	h.Cluster = &testenv.Cluster{Name: "shop", Dir: t.TempDir(), Binary: filepath.Join(testenv.Root(), "bin", "drover")}
	return h
}

func TestEveryMode(t *testing.T) {
	h := host(t, map[string]string{"virtual": "virtual"})
	h.Target = fmt.Sprintf("protect: false\napi: {allow: [203.0.113.0/24]}\noke: {region: %s, compartment: %s, podNetwork: native}", ocidouble.Region, ocidouble.Compartment)
	testenv.Must(t, os.WriteFile(filepath.Join(h.Dir, "settings.yaml"), []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"), 0o600))

	h.write(t, 1, 50, "")
	h.Up(t)
	path := filepath.Join(h.Dir, "kubeconfig")
	testenv.Must(t, os.WriteFile(path, []byte(h.Run(t, "kubeconfig")), 0o600))
	if found := testenv.Connect(t, path).Ctl(t, "get", "nodes,configmaps", "-o=name"); strings.Count(found, "node/10.") != 5 || !strings.Contains(found, "configmap/settings") {
		t.Fatalf("with drover's token, kubectl got %s", found)
	}

	api := testenv.Connect(t, h.plane.Kubeconfig)
	h.write(t, 2, 50, "")
	h.Up(t)
	api.Ctl(t, "create", "deployment", "web", "--image=example.invalid/web", fmt.Sprint("--replicas=", replicas))
	api.Ctl(t, "create", "poddisruptionbudget", "web", "--selector=app=web", "--max-unavailable=1")
	api.AwaitPods(t, "app=web", replicas)

	h.write(t, 1, 50, "")
	before := h.upWithinBudget(t, api).Machines
	h.write(t, 1, 60, "")
	after := h.upWithinBudget(t, api).Machines
	for _, m := range after {
		if kept := slices.ContainsFunc(before, func(old cluster.MachineStatus) bool { return old.ID == m.ID }); kept != (m.Pool == "virtual") {
			t.Errorf("after the roll there is %+v", m)
		}
	}

	drained := after[slices.IndexFunc(after, func(m cluster.MachineStatus) bool { return m.Pool == "managed" })].Node
	onIt := func(p corev1.Pod) bool { return p.Spec.NodeName == drained }
	api.Ctl(t, "create", "deployment", "local", "--image=example.invalid/web", "--replicas=12")
	if !slices.ContainsFunc(api.AwaitPods(t, "app=local", 12), onIt) {
		t.Fatal("the pool to drain has no pod")
	}
	h.write(t, 1, 60, "drain: true")
	if status := h.upWithinBudget(t, api); status.Draining != 1 || slices.ContainsFunc(api.AwaitPods(t,
		"app=local", 12), onIt) || api.Node(t, drained).Name == "" {
		t.Errorf("a pod has stayed on %s: %+v", drained, status)
	}
	h.Run(t, "down", "--yes")
	if len(h.cloud.Remains()) > 0 {
		t.Errorf("down left %q", h.cloud.Remains())
	}
}

func (h *hosted) upWithinBudget(t *testing.T, api testenv.Kube) cluster.Status {
	t.Helper()
	api.AwaitPods(t, "app=web", replicas)
	running, fewest := h.Start("up", "--yes"), replicas
	for done := false; !done; {
		select {
		case <-time.After(100 * time.Millisecond):
			fewest = min(fewest, len(api.ReadyPods("default", "app=web")))
		case <-running.Done():
			done = true
		}
	}
	status := h.Status(t)
	healthy := status.Healthy && len(status.Machines) == 5
	if result := running.Result(); result.Err != nil || fewest < replicas-1 || !healthy {
		t.Fatalf("at one time %d pods were ready, and now there is %+v: %s", fewest, status, result)
	}
	h.Run(t, "plan", "--detailed-exitcode")
	return status
}

// nodes are named for their addresses, and have the labels of their pool or their metadata, as on OKE.
func (h *hosted) nodes() (nodes []kwok.Node) {
	for _, i := range slices.DeleteFunc(h.cloud.Instances(), func(i ocidouble.Instance) bool { return i.State != "RUNNING" }) {
		node := kwok.Node{Name: i.Address.String(), ProviderID: i.ID, Labels: i.Labels}
		if labels := i.Metadata["oke-initial-node-labels"]; labels != "" {
			node.Labels = map[string]string{}
			for label := range strings.SplitSeq(labels, ",") {
				key, value, _ := strings.Cut(label, "=")
				node.Labels[key] = value
			}
		}
		if key := h.taints[i.Tags["drover-resource"]]; key != "" {
			node.Taints = []corev1.Taint{{Key: key, Value: "true", Effect: corev1.TaintEffectNoSchedule}}
		}
		nodes = append(nodes, node)
	}
	return nodes
}
