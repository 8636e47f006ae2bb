//go:build linux

package cli

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// workstation is one user's directory, which is also their DROVER_HOME and holds their kubeconfig.
type workstation struct {
	*testing.T
	dir string
}

func newWorkstation(t *testing.T) workstation { return workstation{t, t.TempDir()} }

func (ws workstation) path(name string) string { return filepath.Join(ws.dir, name) }

func (ws workstation) check(err error) {
	ws.Helper()
	if err != nil {
		ws.Fatal(err)
	}
}

func (ws workstation) read(name string) string {
	data, err := os.ReadFile(ws.path(name))
	ws.check(err)
	return string(data)
}

func (ws workstation) write(name, text string) {
	ws.check(os.WriteFile(ws.path(name), []byte(text), 0o600))
}

// user runs `drover user`, and leaves its streams in the files stdout and stderr.
func (ws workstation) user(stdin string, args ...string) error {
	ws.Chdir(ws.dir)
	ws.Setenv("DROVER_HOME", ws.dir)
	ws.Setenv("DROVER_CACHE", ws.dir)
	ws.Setenv("DROVER_SOURCE", "conda")
	ws.Setenv("KUBECONFIG", ws.path("kubeconfig"))
	for name, stream := range map[string]**os.File{"stdin": &os.Stdin, "stdout": &os.Stdout, "stderr": &os.Stderr} {
		file, err := os.Create(ws.path(name))
		ws.check(err)
		defer file.Close()
		defer func(was *os.File) { *stream = was }(*stream)
		*stream = file
	}
	ws.write("stdin", stdin)
	a := &app{progress: &progress{out: os.Stderr}}
	defer a.progress.stop()
	root := a.command()
	root.SetArgs(append([]string{"user"}, args...))
	return root.ExecuteContext(ws.Context())
}

// newSigner has the store of a cluster, whose server answers with the name of whoever calls.
func newSigner(t *testing.T) workstation {
	ws := newWorkstation(t)
	ws.write("cluster.yaml", "{apiVersion: drover/v1, kind: Cluster, name: shop, local: {}}")
	backend := store.Dir(ws.path("local/shop/store"))
	keys, err := pki.NewKeys()
	ws.check(err)
	ws.check(keys.Save(t.Context(), backend))
	pair, err := keys.Kubernetes.Issue(pki.Leaf{Name: "api", Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, Lifetime: time.Hour})
	ws.check(err)
	serving, err := pair.TLS()
	ws.check(err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		subject := r.TLS.VerifiedChains[0][0].Subject
		_, _ = io.WriteString(w, subject.CommonName+" in "+strings.Join(subject.Organization, " and "))
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{serving}, ClientAuth: tls.RequireAndVerifyClientCert}
	server.TLS.ClientCAs = x509.NewCertPool()
	server.TLS.ClientCAs.AppendCertsFromPEM([]byte(keys.Kubernetes.Certificate))
	server.StartTLS()
	t.Cleanup(server.Close)

	record := state.Record{Format: state.Format, Name: "shop", Target: "local"}
	record.ID, record.Server = "0123abcd", server.URL
	_, err = store.Write(t.Context(), backend, store.RecordKey, record, store.IfAbsent)
	ws.check(err)
	return ws
}

// whoAmI asks the server of the current context.
func (ws workstation) whoAmI() string {
	config, err := clientcmd.BuildConfigFromFlags("", ws.path("kubeconfig"))
	ws.check(err)
	client, err := rest.HTTPClientFor(config)
	ws.check(err)
	response, err := client.Get(config.Host)
	ws.check(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	ws.check(err)
	return string(answer)
}

func (ws workstation) wantIn(name string, phrases ...string) {
	ws.Helper()
	for _, phrase := range phrases {
		if text := ws.read(name); !strings.Contains(text, phrase) {
			ws.Errorf("%s lacks %q:\n%s", name, phrase, text)
		}
	}
}

func TestUserRoundTrip(t *testing.T) {
	alice, signer := newWorkstation(t), newSigner(t)
	alice.write("kubeconfig", `{apiVersion: v1, kind: Config, users: [{name: drover-shop, user: {token: mine}}]}`)
	alice.check(alice.user("", "request", "alice", "--group", "dev", "--group", "on,call"))
	signer.check(signer.user("", "sign", alice.path("alice.csr"), "--yes"))
	keys, err := filepath.Glob(alice.path("people/*.key"))
	if err != nil || len(keys) != 1 {
		t.Fatalf("alice has the keys %v: %v", keys, err)
	}
	fingerprint := strings.TrimSuffix(filepath.Base(keys[0]), ".key")
	alice.wantIn("stderr", fingerprint)
	signer.wantIn("stderr", `"alice"`, `"dev", "on,call"`, "24h", fingerprint, "cannot be revoked")
	if strings.Contains(signer.read("stderr"), "administrator") || strings.Contains(signer.read("alice.grant"), "client-key") {
		t.Error("alice is called an administrator, or the grant has a key")
	}
	alice.check(alice.user("", "install", signer.path("alice.grant")))
	if got := alice.whoAmI(); got != "alice in dev and on,call" {
		t.Errorf("the server sees %q", got)
	}

	for _, group := range []string{"drover:admins", "kubeadm:cluster-admins"} {
		alice.check(alice.user("", "request", "alice", "--group", group, "--out", "-"))
		signer.check(signer.user(alice.read("stdout"), "sign", "-", "--out", "-", "--ttl", "1h", "--yes"))
		signer.wantIn("stderr", `"`+group+`" makes this user an administrator`)
		alice.check(alice.user(signer.read("stdout"), "install", "-"))
		if got := alice.whoAmI(); got != "alice in "+group {
			t.Errorf("after a renewal the server sees %q", got)
		}
	}
	alice.wantIn("kubeconfig", "token: mine", "current-context: alice@drover-shop")
}

func TestUserFilesStayInTheDirectory(t *testing.T) {
	person, signer := newWorkstation(t), newSigner(t)
	person.check(person.user("", "request", "../up"))
	signer.check(signer.user("", "sign", person.path("_.._up.csr"), "--yes"))
	person.check(person.user("", "install", signer.path("_.._up.grant")))
	if got := person.whoAmI(); got != "../up in " {
		t.Errorf("the server sees %q", got)
	}
}

func TestUserRefusalsWriteNothing(t *testing.T) {
	alice, signer := newWorkstation(t), newSigner(t)
	refused := func(ws workstation, absent, want string, args ...string) {
		t.Helper()
		if err := ws.user("", args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", args, err, want)
		}
		if _, err := os.Stat(ws.path(absent)); err == nil {
			t.Errorf("%v wrote %s", args, absent)
		}
	}
	refused(alice, "alice.csr", "reserved", "request", "alice", "--group", "system:masters")
	alice.check(alice.user("", "request", "alice"))
	refused(signer, "alice.grant", "add --yes", "sign", alice.path("alice.csr"))
	refused(signer, "alice.grant", "at most a year", "sign", alice.path("alice.csr"), "--yes", "--ttl", "8761h")
	refused(alice, "alice.grant", "no cluster.yaml", "sign", "alice.csr", "--yes")
	signer.check(signer.user("", "sign", alice.path("alice.csr"), "--yes"))
	refused(signer, "kubeconfig", "no private key", "install", "alice.grant")
	refused(alice, "kubeconfig", "not a grant", "install", "alice.csr")

	// A grant from another cluster of the same name leaves the first in place.
	alice.check(alice.user("", "install", signer.path("alice.grant")))
	before, sameName := alice.read("kubeconfig"), newSigner(t)
	sameName.check(sameName.user("", "sign", alice.path("alice.csr"), "--yes"))
	refused(alice, "kubeconfig.lock", "--context", "install", sameName.path("alice.grant"))
	if alice.read("kubeconfig") != before {
		t.Error("a refused grant changed the kubeconfig")
	}
	alice.check(alice.user("", "install", sameName.path("alice.grant"), "--context", "second"))
	alice.wantIn("kubeconfig", "name: alice@drover-shop", "current-context: second")
}
