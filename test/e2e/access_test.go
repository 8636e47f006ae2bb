//go:build e2e && linux

package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/test/testenv"
)

// serveOIDC runs an OpenID provider on the cluster's gateway, and returns a token for a
// member of the group "ops".
func (s *shared) serveOIDC(t *testing.T) (issuer, authority, token string) {
	gateway := netip.MustParseAddr(s.Record(t).Endpoint)
	issuer = fmt.Sprintf("https://%s:8443", gateway)
	ca, err := pki.NewCA("provider")
	testenv.Must(t, err)
	pair, err := ca.Issue(pki.Leaf{Name: "provider", Addresses: []netip.Addr{gateway}, Lifetime: time.Hour})
	testenv.Must(t, err)
	certificate, err := pair.TLS()
	testenv.Must(t, err)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testenv.Must(t, err)
	encode := base64.RawURLEncoding.EncodeToString

	network, err := vnet.Open(supervisor.NetworkPin(s.Host(t)))
	testenv.Must(t, err)
	defer network.Close()
	listener, err := network.Listen(8443)
	testenv.Must(t, err)
	// One document serves as both discovery and the keys.
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"issuer":%[1]q,"jwks_uri":%[1]q,"keys":[{"kty":"RSA","alg":"RS256","e":"AQAB","n":%q}]}`, issuer, encode(key.N.Bytes()))
	})}
	secured := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	go server.Serve(secured) //nolint:errcheck // ends with the test
	t.Cleanup(func() { _ = server.Close() })

	claims := fmt.Sprintf(`{"iss":%q,"aud":"drover","sub":"tester","groups":["ops"],"exp":%d}`, issuer, time.Now().Add(time.Hour).Unix())
	signed := encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(claims))
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(rand.Reader, key, crypto.SHA256, digest[:])
	testenv.Must(t, err)
	return issuer, ca.Certificate, signed + "." + encode(signature)
}

func (s *shared) apiServerSettings(t *testing.T) {
	before := s.Nodes(t, "control-plane")
	s.writeControlPlane(t, "1.34", "{size: 3, apiServer: {args: {no-such-flag: x}}}")
	s.Fails(t, "up --yes", "kube-apiserver keeps stopping", "no-such-flag", "rolled back")
	s.awaitMembers(t, "control-plane", 3)
	if now := s.Nodes(t, "control-plane"); strings.Join(now, " ") != strings.Join(before, " ") {
		t.Errorf("machines %v became %v", before, now)
	}
	s.writer.Check(t)

	issuer, authority, token := s.serveOIDC(t)
	s.apiServer = fmt.Sprintf("{names: [api.drover.example], audit: {}, oidc: {issuer: %q, clientID: drover, groupsClaim: groups, ca: %q}}", issuer, authority)
	s.writeControlPlane(t, "1.34", "{size: 3, apiServer: "+s.apiServer+"}")
	s.Up(t)
	s.writer.Check(t)

	s.kube.Ctl(t, "--tls-server-name=api.drover.example", "get", "--raw=/version")
	node := s.Nodes(t, "control-plane")[0]
	testenv.Eventually(t, "the token to be accepted", func() error {
		result := s.Try("ssh", node, "--", "kubectl", "--server=https://127.0.0.1:6443", "--certificate-authority=/etc/kubernetes/pki/ca.crt", "--token="+token, "auth", "whoami")
		return testenv.Expect(strings.Contains(result.Stdout, "#tester") && strings.Contains(result.Stdout, "oidc:ops"), "%s", result)
	})
	s.On(t, node, "grep -q '#tester' /var/log/kubernetes/audit.log")
}

func (s *shared) userCredentials(t *testing.T) {
	own := filepath.Join(t.TempDir(), "kubeconfig")
	t.Setenv("KUBECONFIG", own)
	s.Run(t, "user", "request", "tester", "--group", "readers")
	s.Run(t, "user", "sign", "tester.csr", "--ttl", "1h", "--yes")
	s.Run(t, "user", "install", "tester.grant")
	s.kube.Ctl(t, "create", "clusterrolebinding", "readers", "--clusterrole=view", "--group=readers")
	person := testenv.Connect(t, own)
	testenv.Eventually(t, "the user's permissions", func() error { return person.Try("", "get", "pods").Err })
	if result := person.Try("", "get", "secrets"); !strings.Contains(result.Stderr, `User "tester" cannot list`) {
		t.Error(result)
	}
}

// lockOutAdmins follows docs/security.md.
func (s *shared) lockOutAdmins(t *testing.T) {
	s.kube.Ctl(t, "delete", "clusterrolebinding", "drover:admins")
	testenv.Eventually(t, "a refusal", func() error {
		result := s.kube.Try("", "get", "pods")
		return testenv.Expect(strings.Contains(result.Stderr, "Forbidden"), "%s", result)
	})
	status := s.Status(t)
	if !status.Machines[0].Ready {
		t.Errorf("drover is locked out too: %+v", status)
	}
	s.On(t, s.Nodes(t, "control-plane")[0], "kubectl --kubeconfig /etc/kubernetes/admin.conf create clusterrolebinding drover:admins --clusterrole cluster-admin --group drover:admins")
	testenv.Eventually(t, "the permissions to return", func() error { return s.kube.Try("", "get", "pods").Err })
}

// revokeAfterLockOut is for a cluster whose binding was deleted before its machine was made.
func (s *shared) revokeAfterLockOut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lost")
	testenv.Must(t, os.WriteFile(path, []byte(s.Run(t, "kubeconfig")), 0o600))
	lost := testenv.Connect(t, path)
	checkLockedOut := func() {
		t.Helper()
		result := lost.Try("", "get", "pods")
		if !strings.Contains(result.Stderr, "Forbidden") {
			t.Errorf("the lost kubeconfig still works: %s", result)
		}
	}
	checkLockedOut()
	s.Run(t, "kubeconfig", "--revoke", "--yes")
	s.kube = s.Kube(t)
	testenv.Eventually(t, "a new kubeconfig's permissions", func() error { return s.kube.Try("", "get", "pods").Err })
	checkLockedOut()
}

func (s *shared) certificates(t *testing.T) {
	keys, err := pki.Load(t.Context(), s.Store())
	testenv.Must(t, err)
	control, worker := s.Nodes(t, "control-plane")[0], s.Nodes(t, "web")[0]
	s.AgeCertificates(t, keys, control, 15*24*time.Hour)
	if warnings := s.Status(t).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "certs renew") {
		t.Errorf("on day 350, status warns %q", warnings)
	}
	// The agent looks when it starts, and then every hour.
	s.On(t, control, "systemctl restart drover")
	testenv.Eventually(t, "the agent to renew them", func() error {
		return errors.Join(s.AllRenewed(t), testenv.Expect(s.Try("ssh", control, "--", "flock -n /var/lib/drover/renew.lock true").Err == nil, "it is still renewing"))
	})

	s.AgeCertificates(t, keys, control, -24*time.Hour)
	s.AgeCertificates(t, keys, worker, -24*time.Hour)
	s.On(t, control, "pkill -KILL kube-apiserver")
	if result := s.kube.Try("", "get", "nodes", "--request-timeout=3s"); result.Err == nil || !strings.Contains(s.Run(t, "certs"), "expired") {
		t.Fatalf("on day 366 the API still works: %s", result)
	}
	s.Run(t, "certs", "renew", "--yes")
	testenv.Eventually(t, "a healthy cluster", func() error { return s.AllRenewed(t) })
}
