//go:build e2e && linux

package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/addon/addontest"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/test/testenv"
	"github.com/drover-project/drover/test/webload"
)

// runGo runs the go command in dir, which is also where it installs programs.
func runGo(t *testing.T, dir string, args ...string) []byte {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+dir)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	testenv.Must(t, err)
	return out
}

// buildImage builds a Go program into the archive of an image with that name.
func buildImage(t *testing.T, program, version, reference string) string {
	dir := t.TempDir()
	runGo(t, dir, "install", program+"@"+version)
	return writeImage(t, filepath.Join(dir, path.Base(program)), reference+":"+version)
}

// writeImage writes the archive of an image that has one static program.
func writeImage(t *testing.T, program, reference string) string {
	binary, err := os.ReadFile(program)
	testenv.Must(t, err)
	var files bytes.Buffer
	layer := tar.NewWriter(&files)
	testenv.Must(t, layer.WriteHeader(&tar.Header{Name: "program", Mode: 0o755, Size: int64(len(binary))}))
	_, err = layer.Write(binary)
	testenv.Must(t, errors.Join(err, layer.Close()))
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/program"}},
	})
	testenv.Must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(files.Bytes(), types.DockerUncompressedLayer))
	testenv.Must(t, err)
	tag, err := name.NewTag(reference)
	testenv.Must(t, err)
	archive := filepath.Join(t.TempDir(), "image.tar")
	testenv.Must(t, tarball.WriteToFile(archive, tag, image))
	return archive
}

// downloadChart is the folder of the chart that comes with a Go module.
func downloadChart(t *testing.T, module, version string) string {
	var downloaded struct{ Dir string }
	testenv.Must(t, json.Unmarshal(runGo(t, t.TempDir(), "mod", "download", "-json", module+"@"+version), &downloaded))
	return filepath.Join(downloaded.Dir, "charts", path.Base(module))
}

func TestMetalLBAndMetricsServerWorkAsPresets(t *testing.T) {
	if !*long {
		t.Skip("building them takes minutes; make soak runs it")
	}
	const metalLB, metrics = "go.universe.tf/metallb", "sigs.k8s.io/metrics-server"
	archives := []string{
		buildImage(t, metalLB+"/controller", "v0.16.2", "quay.io/metallb/controller"), buildImage(t, metalLB+"/speaker", "v0.16.2", "quay.io/metallb/speaker"),
		buildImage(t, metrics+"/cmd/metrics-server", "v0.8.1", "registry.k8s.io/metrics-server/metrics-server"),
	}
	repository := addontest.Serve(t)
	repository.PublishDir(t, downloadChart(t, metalLB, "v0.16.2"), "0.16.2")
	// A release's chart is published after it, so the module has the one before.
	repository.PublishDir(t, downloadChart(t, metrics, "v0.8.1"), "3.13.0")
	c := testenv.New(t, "metallb")
	c.Write(t, "pools: {web: {size: 2}}")
	c.Up(t)
	kube := c.Kube(t)
	c.DeployWeb(t, kube)
	for _, archive := range archives {
		c.Run(t, "load", archive)
	}
	// Machines take their addresses from the start of the range.
	start := c.Record(t).Nodes.Addr().As4()
	block := netip.PrefixFrom(netip.AddrFrom4([4]byte{start[0], start[1], start[2] + 3, 16}), 28)
	c.Write(t, "pools: {web: {size: 2}}\naddons:\n  metallb: {addresses: [%s], repository: %q}\n"+
		"  metrics-server: {repository: %[2]q, version: 3.13.0, values: {image: {tag: v0.8.1}}}", block, repository.URL)
	c.Up(t)
	testenv.Eventually(t, "every node's metrics", func() error {
		result := kube.Try("", "top", "nodes", "--no-headers")
		return testenv.Expect(strings.Count(result.Stdout, "Mi") == 3, "%s", result)
	})

	kube.Ctl(t, "expose", "deployment/web", "--name=outside", "--type=LoadBalancer", "--port=80", "--target-port=8080")
	var address netip.Addr
	testenv.Eventually(t, "an address", func() (err error) {
		address, err = netip.ParseAddr(kube.Ctl(t, "get", "service/outside", "-o=jsonpath={.status.loadBalancer.ingress[0].ip}"))
		return err
	})
	if !block.Contains(address) {
		t.Fatalf("%s is not in %s", address, block)
	}
	// The gateway is not a node, so it can find the address only by ARP.
	network, err := vnet.Open(supervisor.NetworkPin(c.Host(t)))
	testenv.Must(t, err)
	defer network.Close()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return network.Dial(ctx, netip.AddrPortFrom(address, 80))
	}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	testenv.Eventually(t, "an answer from "+address.String(), func() error { return webload.Request(client, "http://outside/") })

	c.Write(t, "pools: {web: {size: 2}}")
	c.Up(t)
	if left := kube.Ctl(t, "get", "-n", "metallb-system", "ipaddresspools,deployments,daemonsets", "-o", "name"); left != "" {
		t.Errorf("left behind: %s", left)
	}
}

// fakeCilium looks like Cilium to drover. It routes each node's pods through their node, with the node's own programs.
const fakeCilium = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: usr, hostPath: {path: /usr}}, {name: cni, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}]
      containers:
        - name: network
          image: %q
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: usr, mountPath: /usr, readOnly: true}, {name: cni, mountPath: /cni}]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          command:
            - /usr/bin/sh
            - -c
            - |
              for n in 2 3 4 5; do
                [ $n = ${NODE##*.} ] || /usr/bin/ip route replace 10.244.$n.0/24 via ${NODE%%.*}.$n
              done
              echo '{"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "ipMasqBackend": "nftables",
                "ipam": {"type": "host-local", "subnet": "10.244.'${NODE##*.}'.0/24"}}]}' >/cni/other.conflist
              exec /usr/bin/sleep infinity
`

func TestAnotherPodNetworkComesBeforeNodesAreReady(t *testing.T) {
	if !*long {
		t.Skip("it needs a cluster of its own; make soak runs it")
	}
	s := &shared{Cluster: testenv.New(t, "plugin"), port: testenv.FreePort(t)}
	image, _ := testenv.Bundle(t).Manifest.Find(bundle.Image, "kube-proxy")
	write := func(manifest string) {
		testenv.Must(t, os.WriteFile(filepath.Join(s.Dir, "network.yaml"), []byte(manifest), 0o644))
		s.writePools(t, "web: {size: 1}}\nnetwork: {plugin: cilium}\naddons: {cilium: {manifest: network.yaml}")
	}
	write(strings.Replace(fmt.Sprintf(fakeCilium, image.Reference), "hostNetwork", "hostNetwrok", 1))
	s.Fails(t, "up --yes --skip-addons", "no node can be Ready")
	s.Fails(t, "up --yes", "add-on cilium", "hostNetwrok")
	write(fmt.Sprintf(fakeCilium, image.Reference))
	s.Up(t)

	s.kube = s.Kube(t)
	if daemons := s.kube.Ctl(t, "get", "daemonsets", "-A", "-o=jsonpath={.items[*].metadata.name}"); daemons != "cilium drover-serving kube-proxy" {
		t.Errorf("got %s", daemons)
	}
	s.DeployWeb(t, s.kube)
	s.checkApp(t)
	s.writePools(t, "web: {size: 1}")
	s.Fails(t, "up --yes", "the pod network is cilium, and cannot change")
}
