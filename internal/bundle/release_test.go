package bundle

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/drover-project/drover/internal/component"
)

func TestReleaseFetchesEachArchitecture(t *testing.T) {
	m := newMirror(t)
	s := m.open(t, t.TempDir())
	for _, arch := range []string{"amd64", "arm64"} {
		b := must(s.Fetch(t.Context(), published, arch))(t)
		checkIntact(t, b)
		var workers, controlPlane []string
		for _, f := range b.Manifest.Files {
			if f.ControlPlane {
				controlPlane = append(controlPlane, f.Name)
			} else {
				workers = append(workers, f.Name)
			}
			switch {
			case f.Kind != Image:
				if got := string(must(os.ReadFile(b.Path(f)))(t)); got != f.Name+" for "+arch {
					t.Errorf("%s for %s holds %q", f.Name, arch, got)
				}
			case f.Name == "etcd":
				image := readImage(t, b.Path(f), "registry.k8s.io/etcd:3.6.5-0")
				if got := imageFiles(t, image)["usr/local/bin/etcd"]; got != "etcd for "+arch {
					t.Errorf("etcd for %s holds %q", arch, got)
				}
			default:
				got, want := readImage(t, b.Path(f), f.Reference), m.images[f.Reference+" linux/"+arch]
				if must(got.Digest())(t) != must(want.Digest())(t) {
					t.Errorf("%s is not the registry's image for linux/%s", f.Name, arch)
				}
			}
		}
		if diff := cmp.Diff([]string{
			"kubelet containerd containerd-shim-runc-v2 ctr runc bridge host-local loopback portmap kube-proxy coredns pause",
			"kubeadm kubectl kube-apiserver kube-controller-manager kube-scheduler etcd",
		}, []string{strings.Join(workers, " "), strings.Join(controlPlane, " ")}); diff != "" {
			t.Error(diff)
		}
	}
}

func TestReleaseResolves(t *testing.T) {
	m := newMirror(t)
	m.put("dl.k8s.io/release/stable-1.99.txt", "v1.99.0")
	m.put("dl.k8s.io/release/stable.txt", "v1.99.0")
	s := m.open(t, t.TempDir())
	for want, kubernetes := range map[string]string{"": "1.34.3", "1.33": "1.33.7", "1.34": "1.34.3", "1.34.3": "1.34.3"} {
		got := must(s.Resolve(t.Context(), component.Versions{Kubernetes: want, Runc: "1.3.3"}))(t)
		if got != must(component.Versions{Kubernetes: kubernetes, Runc: "1.3.3"}.Pinned())(t) {
			t.Errorf("%q resolved to %+v", want, got)
		}
	}
	for _, want := range []string{"1.35", "1.34.9"} {
		_, err := s.Resolve(t.Context(), component.Versions{Kubernetes: want})
		wantError(t, err, "no Kubernetes "+want+" (it has 1.34.3, 1.33.7)", "conda (", "go (", "drover bundle")
	}
	m.put("dl.k8s.io/release/stable-1.34.txt", "<html>Please sign in</html>")
	_, err := s.Resolve(t.Context(), component.Versions{Kubernetes: "1.34"})
	wantError(t, err, "stable-1.34.txt", "Please sign in")
}

func TestBadVersionsReachNoServer(t *testing.T) {
	m := newMirror(t)
	s := m.open(t, t.TempDir())
	for _, want := range []component.Versions{{Kubernetes: "1.32"}, {Kubernetes: "../1.34"}, {Etcd: "3.6"}, {Runc: "1.3.3 -x"}} {
		_, err := s.Resolve(t.Context(), want)
		wantError(t, err, want.Kubernetes+want.Etcd+want.Runc)
		_, err = s.Fetch(t.Context(), want, "amd64")
		wantError(t, err, "not three numbers")
	}
	_, err := s.Fetch(t.Context(), published, "mips")
	wantError(t, err, "amd64 or arm64")
	if requests := m.takeRequests(); len(requests) > 0 {
		t.Errorf("asked for %v", requests)
	}
}

func TestUnreachableReleaseNamesTheOtherSources(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	s := openMirror(t, Options{Cache: t.TempDir(), Mirror: server.URL})
	_, err := s.Resolve(t.Context(), component.Versions{})
	wantError(t, err, server.URL, "conda (", "go (", "drover bundle")
	_, err = s.Fetch(t.Context(), published, "amd64")
	wantError(t, err, server.Listener.Addr().String(), "conda (", "go (", "drover bundle")
}

func TestOfficialAddressesUseHTTPS(t *testing.T) {
	got := must(newDownloader(""))(t).url(kubernetesProgram("1.34.3", "arm64", "kubelet"))
	if got != "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet" {
		t.Error(got)
	}
}

func TestFaultyDownloads(t *testing.T) {
	half := func(w http.ResponseWriter, body []byte) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
	}
	faults := map[string]struct {
		answer func(w http.ResponseWriter, r *http.Request, body []byte)
		phrase string
	}{
		"corrupt": {func(w http.ResponseWriter, _ *http.Request, body []byte) {
			body[len(body)/2] ^= 1
			_, _ = w.Write(body)
		}, "checksum"},
		"cut short": {func(w http.ResponseWriter, _ *http.Request, body []byte) { half(w, body) }, "unexpected EOF"},
		"stalled": {func(w http.ResponseWriter, r *http.Request, body []byte) {
			half(w, body)
			<-r.Context().Done()
		}, "sent nothing"},
		"never starts": {func(_ http.ResponseWriter, r *http.Request, _ []byte) { <-r.Context().Done() }, "sent nothing"},
		"overloaded":   {func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusServiceUnavailable) }, "503"},
		"throttled":    {func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusTooManyRequests) }, "429"},
	}
	for name, fault := range faults {
		for _, target := range []string{"program", "archive", "layer"} {
			t.Run(name+" "+target, func(t *testing.T) {
				t.Parallel()
				m := newMirror(t)
				suffix := map[string]string{
					"program": "/kubelet", "archive": ".tgz",
					"layer": must(m.images["registry.k8s.io/pause:3.10.1 linux/amd64"].Manifest())(t).Layers[1].Digest.Hex,
				}[target]
				var left atomic.Int32
				m.setFault(func(w http.ResponseWriter, r *http.Request) bool {
					if !strings.HasSuffix(r.URL.Path, suffix) || left.Add(-1) < 0 {
						return false
					}
					fault.answer(w, r, m.body(r))
					return true
				})
				s := m.open(t, t.TempDir())
				if fault.phrase == "sent nothing" {
					s.backend.(*release).stallTimeout = 300 * time.Millisecond
				}

				left.Store(1000)
				_, err := s.Fetch(t.Context(), published, "amd64")
				wantError(t, err, fault.phrase)

				left.Store(1)
				checkIntact(t, must(s.Fetch(t.Context(), published, "amd64"))(t))
				if left.Load() >= 0 {
					t.Error("the download was not tried again")
				}
			})
		}
	}
}

func TestBrokenMirrorContents(t *testing.T) {
	const cni = "github.com/containernetworking/plugins/releases/download/v1.9.0/cni-plugins-linux-amd64-v1.9.0.tgz"
	for phrase, corrupt := range map[string]func(*testing.T, *mirror){
		"it lacks host-local": func(t *testing.T, m *mirror) { m.put(cni+".sha256", m.put(cni, tgz(t, "amd64", "./", "bridge"))) },
		"no SHA-256 checksum": func(_ *testing.T, m *mirror) { m.put(cni+".sha256", m.put("another.tgz", "")) },
		"404 Not Found":       func(_ *testing.T, m *mirror) { delete(m.files, "/upstream/"+cni) },
		"it is for linux/arm64, not linux/amd64": func(t *testing.T, m *mirror) {
			const pause = "registry.k8s.io/pause:3.10.1"
			check(t, remote.Write(m.tag(t, pause), m.images[pause+" linux/arm64"], remote.WithTransport(m.transport())))
		},
	} {
		t.Run(phrase, func(t *testing.T) {
			m := newMirror(t)
			corrupt(t, m)
			_, err := m.open(t, t.TempDir()).Fetch(t.Context(), published, "amd64")
			wantError(t, err, phrase)
			if asked := slices.DeleteFunc(m.takeRequests(), func(path string) bool { return path != "/upstream/"+cni }); len(asked) > 1 {
				t.Errorf("a permanent failure was tried %d times", len(asked))
			}
		})
	}
}

func TestNoRequestGoesOutsideTheMirror(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("another server was asked for %s", r.URL)
	}))
	defer elsewhere.Close()
	m := newMirror(t)
	for _, redirected := range []string{"/kubelet", "/blobs/"} {
		m.setFault(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, redirected) {
				return false
			}
			http.Redirect(w, r, elsewhere.URL+r.URL.Path, http.StatusTemporaryRedirect)
			return true
		})
		_, err := m.open(t, t.TempDir()).Fetch(t.Context(), published, "amd64")
		wantError(t, err, elsewhere.URL, errOffMirror.Error())
	}
	m.setFault(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/v2/" {
			return false
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q", elsewhere.URL+"/token"))
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	_, err := m.open(t, t.TempDir()).Fetch(t.Context(), published, "amd64")
	wantError(t, err, "pull ")
}

func TestMirrorOverTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(newMirror(t))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	s := openMirror(t, Options{Cache: t.TempDir(), Mirror: server.URL + "/upstream"})
	_, err := s.Fetch(t.Context(), published, "amd64")
	wantError(t, err, "certificate")
	s.backend.(*release).transport = server.Client().Transport
	checkIntact(t, must(s.Fetch(t.Context(), published, "amd64"))(t))
}

func TestBadMirrorSettings(t *testing.T) {
	for _, mirror := range []string{"localhost", "ftp://localhost", "https://", "https://me:hunter2@localhost", "https://localhost/?key=hunter2"} {
		_, err := Open(Release, Options{Cache: t.TempDir(), Mirror: mirror})
		wantError(t, err, "the mirror must be a URL")
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error shows a secret: %v", err)
		}
	}
}
