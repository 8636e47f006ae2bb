package bundle

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/drover-project/drover/internal/component"
)

// The versions on the test mirror are spelled out, as its addresses are, so that it states
// upstream's layout without help from the code under test.
var published = component.Versions{
	Kubernetes: "1.34.3", Etcd: "3.6.5", Containerd: "2.1.5", Runc: "1.3.3", CNIPlugins: "1.9.0", CoreDNS: "1.13.2",
}

// mirror is a file server and a registry on loopback, both under /upstream.
type mirror struct {
	*httptest.Server
	registry http.Handler
	// images holds each pushed image by "REFERENCE ARCH".
	images map[string]v1.Image

	mu       sync.Mutex
	files    map[string][]byte
	requests []string
	// fault may answer a request in the mirror's place.
	fault func(w http.ResponseWriter, r *http.Request) bool
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{
		registry: registry.New(registry.Logger(log.New(io.Discard, "", 0))),
		files:    map[string][]byte{}, images: map[string]v1.Image{},
	}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)

	m.put("dl.k8s.io/release/stable-1.33.txt", "v1.33.7")
	m.publishKubernetes(t, "1.34.3")
	m.push(t, "registry.k8s.io/coredns/coredns:v1.13.2")
	m.push(t, "registry.k8s.io/pause:3.10.1")
	runcSums, etcdSums := "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n", ""
	for _, arch := range []string{"amd64", "arm64"} {
		runcSums += m.put("github.com/opencontainers/runc/releases/download/v1.3.3/runc."+arch, "runc for "+arch)

		address := "github.com/containerd/containerd/releases/download/v2.1.5/containerd-static-2.1.5-linux-" + arch + ".tar.gz"
		m.put(address+".sha256sum", m.put(address, tgz(t, arch, "bin/", "containerd-stress", "ctr", "containerd", "containerd-shim-runc-v2")))

		address = "github.com/containernetworking/plugins/releases/download/v1.9.0/cni-plugins-linux-" + arch + "-v1.9.0.tgz"
		m.put(address+".sha256", m.put(address, tgz(t, arch, "./", "LICENSE", "bridge", "dhcp", "host-local", "loopback", "portmap")))

		dir := "etcd-v3.6.5-linux-" + arch
		etcdSums += m.put("github.com/etcd-io/etcd/releases/download/v3.6.5/"+dir+".tar.gz",
			tgz(t, arch, dir+"/", "Documentation/etcd", "etcd", "etcdctl", "etcdutl"))
	}
	m.put("github.com/opencontainers/runc/releases/download/v1.3.3/runc.sha256sum",
		runcSums+"-----BEGIN PGP SIGNATURE-----\n\nAAAA\n-----END PGP SIGNATURE-----\n")
	m.put("github.com/etcd-io/etcd/releases/download/v3.6.5/SHA256SUMS", etcdSums)
	m.takeRequests()
	return m
}

func (m *mirror) publishKubernetes(t *testing.T, version string) {
	m.put("dl.k8s.io/release/stable-"+component.Series(version)+".txt", "v"+version)
	for _, arch := range []string{"amd64", "arm64"} {
		for _, program := range []string{"kubelet", "kubeadm", "kubectl"} {
			address := "dl.k8s.io/release/v" + version + "/bin/linux/" + arch + "/" + program
			m.put(address+".sha256", m.put(address, program+" for "+arch)[:64])
		}
	}
	for _, image := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		m.push(t, "registry.k8s.io/"+image+":v"+version)
	}
}

// put publishes a file, and returns the line that sha256sum would print for it.
func (m *mirror) put(address, content string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files["/upstream/"+address] = []byte(content)
	return fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), path.Base(address))
}

func (m *mirror) tag(t *testing.T, reference string) name.Tag {
	return must(name.NewTag(m.Listener.Addr().String() + "/upstream/" + reference))(t)
}

func (m *mirror) push(t *testing.T, reference string) {
	var index v1.ImageIndex = empty.Index
	for _, platform := range []v1.Platform{{OS: "windows", Architecture: "amd64"}, {OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm64"}} {
		image := must(random.Image(2048, 2, random.WithSource(rand.NewSource(int64(len(m.images))))))(t)
		config := must(image.ConfigFile())(t)
		config.OS, config.Architecture = platform.OS, platform.Architecture
		image = must(mutate.ConfigFile(image, config))(t)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
		m.images[reference+" "+platform.String()] = image
	}
	check(t, remote.WriteIndex(m.tag(t, reference), index, remote.WithTransport(m.transport())))
}

// transport speaks plain HTTP only, which keeps the registry client from trying TLS.
func (m *mirror) transport() http.RoundTripper {
	d, _ := newDownloader(m.URL)
	return d
}

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.requests = append(m.requests, r.URL.Path)
	fault := m.fault
	m.mu.Unlock()
	if fault == nil || !fault(w, r) {
		m.serve(w, r)
	}
}

func (m *mirror) serve(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	content, ok := m.files[r.URL.Path]
	m.mu.Unlock()
	switch {
	case strings.HasPrefix(r.URL.Path, "/v2/"):
		m.registry.ServeHTTP(w, r)
	case ok:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	default:
		http.NotFound(w, r)
	}
}

// body returns what the mirror would answer without a fault.
func (m *mirror) body(r *http.Request) []byte {
	recorder := httptest.NewRecorder()
	m.serve(recorder, r)
	return recorder.Body.Bytes()
}

func (m *mirror) setFault(fault func(http.ResponseWriter, *http.Request) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// takeRequests returns the paths requested since the last call.
func (m *mirror) takeRequests() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests := m.requests
	m.requests = nil
	return requests
}

func (m *mirror) open(t *testing.T, cache string) *Source {
	return openMirror(t, Options{Cache: cache, Mirror: m.URL + "/upstream/"})
}

func openMirror(t *testing.T, o Options) *Source {
	s := must(Open("", o))(t)
	s.backend.(*release).retryDelay = time.Millisecond
	return s
}

func tgz(t *testing.T, arch, dir string, names ...string) string {
	var buffer bytes.Buffer
	zipped := gzip.NewWriter(&buffer)
	w := newTarWriter(zipped)
	for _, name := range names {
		w.file(dir+name, 0o755, []byte(name+" for "+arch))
	}
	check(t, w.Close())
	check(t, zipped.Close())
	return buffer.String()
}

// checkIntact fails unless each of the bundle's files is as its manifest says, and no scratch is left.
func checkIntact(t *testing.T, b *Bundle) {
	t.Helper()
	check(t, b.Manifest.validate())
	for _, f := range b.Manifest.Files {
		check(t, copyVerified(io.Discard, b.Path(f), f))
		if info := must(os.Stat(b.Path(f)))(t); info.Size() != f.Size || info.Mode()&0o222 != 0 {
			t.Errorf("%s has size %d and mode %s", f.Name, info.Size(), info.Mode())
		}
	}
	if left := must(filepath.Glob(b.cache.workDir("*")))(t); len(left) > 0 {
		t.Errorf("scratch space was left: %v", left)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("want an error with %q, got: %v", phrase, err)
		}
	}
}
