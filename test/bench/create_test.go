//go:build e2e && linux

// Package bench measures drover on real machines, each figure beside a baseline from the same
// run. `make bench` runs it, and it fails if a target is missed.
package bench

import (
	"context"
	_ "embed"
	"encoding/base64"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube/system"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/testenv"
)

// BenchmarkCreate goes from a warm cache to three Ready nodes and every DNS pod Ready.
func BenchmarkCreate(b *testing.B) {
	testenv.Bundle(b)
	testenv.Must(b, machine.BuildImage(context.Background(), testenv.CacheDir()))
	var ours, plain []float64
	for range 5 {
		ours = append(ours, timeCreation(b, createWithDrover))
		plain = append(plain, timeCreation(b, createWithKubeadm))
	}
	b.Logf("drover %.1f, plain %.1f", ours, plain)
	ratio := percentile(ours, 50) / percentile(plain, 50)
	report(b, map[string]float64{"drover-s": percentile(ours, 50), "plain-s": percentile(plain, 50), "ratio": ratio})
	if ratio > 0.8 {
		b.Errorf("drover takes %.2f of plain kubeadm's time, and should take at most 0.8", ratio)
	}
}

func report(b *testing.B, figures map[string]float64) {
	// A benchmark that fails shows no metrics.
	b.Log(figures)
	b.ReportMetric(0, "ns/op")
	for unit, figure := range figures {
		b.ReportMetric(figure, unit)
	}
}

func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

func timeCreation(b *testing.B, create func(*testing.B, *testenv.Cluster) testenv.Kube) float64 {
	c := testenv.New(b, "create")
	c.Write(b, "pools: {web: {size: 2}}")
	syscall.Sync()
	began := time.Now()
	api := create(b, c)
	testenv.Eventually(b, "the cluster", func() error {
		return testenv.Expect(len(api.ReadyPods("kube-system", "k8s-app=kube-dns")) == 2 && readyNodes(api) == 3, "not ready")
	})
	took := time.Since(began)
	c.Run(b, "down", "--yes", "--no-backup")
	return took.Seconds()
}

func readyNodes(api testenv.Kube) (ready int) {
	nodes, err := api.CoreV1().Nodes().List(context.Background(), metav1.ListOptions{})
	if err != nil {
		return 0
	}
	for _, node := range nodes.Items {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				ready++
			}
		}
	}
	return ready
}

func createWithDrover(b *testing.B, c *testenv.Cluster) testenv.Kube {
	c.Run(b, "up", "--yes")
	return c.Kube(b)
}

var joinCommand = regexp.MustCompile(`kubeadm join \S+ --token \S+ \\\s+--discovery-token-ca-cert-hash \S+`)

// createWithKubeadm boots a machine, runs `kubeadm init`, then boots and joins the workers together.
func createWithKubeadm(b *testing.B, c *testenv.Cluster) testenv.Kube {
	ctx, site := context.Background(), c.LocalInfra(b)
	launch := func(name string, role nodegroup.Role, size int, join string) {
		group := nodegroup.GroupSpec{Name: name, Role: role, Min: size, UserData: plainUserData(b, site, join)}
		testenv.Must(b, site.Groups.PutGroup(ctx, provider.GroupConfig{GroupSpec: group}))
	}
	launch("control", nodegroup.ControlPlane, 1, "")
	inventory, err := site.Nodes.List(ctx)
	testenv.Must(b, err)
	control := site.Host.Machine(inventory.Machines[0].ID)
	testenv.Eventually(b, "kubeadm init", func() error {
		return testenv.Expect(strings.Contains(control.Console(), "\ninitialised\n"), "%s", control.Console())
	})
	launch("web", nodegroup.Worker, 2, joinCommand.FindString(control.Console()))

	var admin strings.Builder
	testenv.Must(b, control.Exec(ctx, provider.Command{Args: []string{"cat", "/etc/kubernetes/admin.conf"}, Stdout: &admin}))
	path := filepath.Join(c.Dir, "kubeconfig")
	testenv.Must(b, os.WriteFile(path, []byte(strings.Replace(admin.String(), "https://"+site.Endpoint+":6443", site.Server, 1)), 0o600))
	return testenv.Connect(b, path)
}

//go:embed plain.sh.tmpl
var plainScript string

func plainUserData(b *testing.B, site testenv.LocalInfra, join string) string {
	pause, _ := site.Bundle.Find(bundle.Image, "pause")
	proxy, _ := site.Bundle.Find(bundle.Image, "kube-proxy")
	network, err := system.NetworkManifest(system.Config{
		APIServer: "https://" + site.Endpoint + ":6443", ProxyImage: proxy.Reference,
		Pods: netip.MustParsePrefix("10.244.0.0/16"), Services: netip.MustParsePrefix("10.96.0.0/16"),
	})
	testenv.Must(b, err)
	values := struct {
		Fetch, Pause, Join, Endpoint, Network string
		Programs, Images                      []string
		Versions                              component.Versions
	}{
		Fetch: "'" + strings.Join(site.BootAccess().Fetch, "' '") + "'", Pause: pause.Reference, Join: join, Endpoint: site.Endpoint,
		Network: base64.StdEncoding.EncodeToString(network), Versions: site.Bundle.Versions,
	}
	for _, file := range append(slices.Clone(site.Bundle.Files), site.Agent) {
		switch {
		case join != "" && file.ControlPlane && file.Name != "kubeadm":
		case file.Kind == bundle.Image:
			values.Images = append(values.Images, file.SHA256)
		case file.Kind == bundle.CNIPlugin:
			values.Programs = append(values.Programs, file.SHA256+" /opt/cni/bin/"+file.Name)
		default:
			values.Programs = append(values.Programs, file.SHA256+" "+boot.BinDir+"/"+file.Name)
		}
	}
	var script strings.Builder
	testenv.Must(b, template.Must(template.New("").Parse(plainScript)).Execute(&script, values))
	return script.String()
}
