package join

import (
	"bytes"
	"context"
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

// platform has one machine, which proves itself with a secret.
type platform struct {
	secret string
	state  nodegroup.State
	outage error
	proofs *atomic.Int32
}

func (p platform) sign(claim Claim) []byte {
	mac := hmac.New(sha256.New, []byte(p.secret))
	mac.Write(slices.Concat(claim.Binding, claim.Key))
	return mac.Sum(nil)
}

func (p platform) Prove(_ context.Context, claim Claim) ([]byte, error) {
	p.proofs.Add(1)
	return p.sign(claim), nil
}

func (p platform) Verify(_ context.Context, claim Claim, proof []byte) (nodegroup.Machine, error) {
	if !hmac.Equal(proof, p.sign(claim)) {
		return nodegroup.Machine{}, ErrRefused
	}
	return nodegroup.Machine{ID: "m-1", Node: "web-1", State: p.state}, p.outage
}

func healthy() platform {
	return platform{secret: "right", state: nodegroup.Running, proofs: new(atomic.Int32)}
}

type service struct {
	testing.TB
	Client
	kubernetes pki.CA
	key        crypto.Signer
	keyPEM     string
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t testing.TB, p platform) service {
	t.Helper()
	logged := log.Writer()
	log.SetOutput(io.Discard)
	t.Cleanup(func() { log.SetOutput(logged) })
	kubernetes, err := pki.NewCA("kubernetes")
	must(t, err)
	pinned, err := pki.NewCA("join")
	must(t, err)
	config, err := ServerTLS(pinned)
	must(t, err)
	server := httptest.NewUnstartedServer(Handler{CA: kubernetes, Verifier: p})
	server.Listener = tls.NewListener(server.Listener, config)
	server.Start()
	t.Cleanup(server.Close)
	key, keyPEM, err := pki.NewKey()
	must(t, err)
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}
	return service{t, Client{Dial: dial, CA: pinned.Certificate, Prover: p}, kubernetes, key, keyPEM}
}

func (s service) connect() *tls.Conn {
	s.Helper()
	config, err := ClientTLS(s.CA)
	must(s, err)
	raw, err := s.Dial(s.Context())
	must(s, err)
	s.Cleanup(func() { _ = raw.Close() })
	conn := tls.Client(raw, config)
	must(s, conn.Handshake())
	return conn
}

func (s service) leafOf(credentials Credentials) *x509.Certificate {
	s.Helper()
	pair, err := pki.Pair{Certificate: credentials.Certificate, Key: s.keyPEM}.TLS()
	must(s, err)
	return pair.Leaf
}

func (s service) post(body []byte) int {
	s.Helper()
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return s.connect(), nil }}
	response, err := (&http.Client{Transport: transport}).Post("http://"+ServerName+Path, "application/json", bytes.NewReader(body))
	must(s, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestAMachineGetsItsOwnNodesCertificate(t *testing.T) {
	s := serve(t, healthy())
	credentials, err := s.Join(t.Context(), "web-1", s.key)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(credentials.CA))
	leaf := s.leafOf(credentials)
	_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil || credentials.CA != s.kubernetes.Certificate || leaf.Subject.String() != "CN=system:node:web-1,O=system:nodes" {
		t.Errorf("got %s: %v", leaf.Subject, err)
	}
}

func TestNothingButTheKeyIsTakenFromTheRequest(t *testing.T) {
	s := serve(t, healthy())
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "system:node:web-1", Organization: []string{"system:masters"}}, DNSNames: []string{"kubernetes"},
	}, s.key)
	must(t, err)
	public, err := x509.MarshalPKIXPublicKey(s.key.Public())
	must(t, err)
	conn := s.connect()
	claim, err := claimOf(conn.ConnectionState(), csr, public)
	must(t, err)
	credentials, err := exchange(conn, request{CSR: csr, Proof: healthy().sign(claim)})
	must(t, err)
	if leaf := s.leafOf(credentials); !slices.Equal(leaf.Subject.Organization, []string{"system:nodes"}) || len(leaf.DNSNames) > 0 {
		t.Errorf("got %s for %v", leaf.Subject, leaf.DNSNames)
	}
}

func TestAnotherNameOrSecretIsRefused(t *testing.T) {
	s := serve(t, healthy())
	if _, err := s.Join(t.Context(), "web-2", s.key); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "may only be system:node:web-1") {
		t.Errorf("another name: %v", err)
	}
	impostor := healthy()
	impostor.secret = "wrong"
	s.Prover = impostor
	if _, err := s.Join(t.Context(), "web-1", s.key); !errors.Is(err, ErrRefused) {
		t.Errorf("another secret: %v", err)
	}
}

func TestAProofIsValidForOneConnectionAndOneRequest(t *testing.T) {
	s := serve(t, healthy())
	first := s.connect()
	message, err := s.prepare(t.Context(), first.ConnectionState(), "web-1", s.key)
	must(t, err)
	if _, err := exchange(s.connect(), message); !errors.Is(err, ErrRefused) {
		t.Errorf("on a new connection: %v", err)
	}
	_, err = exchange(first, message)
	must(t, err)
	if _, err := exchange(first, message); err == nil {
		t.Error("one connection served two joins")
	}

	conn := s.connect()
	message, err = s.prepare(t.Context(), conn.ConnectionState(), "web-1", s.key)
	must(t, err)
	otherKey, _, err := pki.NewKey()
	must(t, err)
	other, err := s.prepare(t.Context(), conn.ConnectionState(), "web-1", otherKey)
	must(t, err)
	if _, err := exchange(conn, request{CSR: other.CSR, Proof: message.Proof}); !errors.Is(err, ErrRefused) {
		t.Errorf("with another key: %v", err)
	}
}

func TestAnUnpinnedServerIsShownNoProof(t *testing.T) {
	p := healthy()
	s := serve(t, p)
	s.CA = s.kubernetes.Certificate
	_, err := s.Join(t.Context(), "web-1", s.key)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); !unknown || p.proofs.Load() != 0 {
		t.Errorf("made %d proofs: %v", p.proofs.Load(), err)
	}
}

func TestATemporaryFailureIsNotARefusalAndLeaksNoDetail(t *testing.T) {
	pending, down := healthy(), healthy()
	pending.state = nodegroup.Pending
	down.outage = errors.New("private detail")
	for _, p := range []platform{pending, down} {
		s := serve(t, p)
		if _, err := s.Join(t.Context(), "web-1", s.key); err == nil || errors.Is(err, ErrRefused) || strings.Contains(err.Error(), "private") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnOversizeRequestIsRefusedDespiteAGoodProof(t *testing.T) {
	s := serve(t, healthy())
	conn := s.connect()
	message, err := s.prepare(t.Context(), conn.ConnectionState(), "web-1", s.key)
	must(t, err)
	body, err := json.Marshal(message)
	must(t, err)
	session := conn.ConnectionState()
	for padding, want := range map[int]int{0: http.StatusOK, maxMessage: http.StatusForbidden} {
		post := httptest.NewRequest(http.MethodPost, Path, strings.NewReader(strings.Repeat(" ", padding)+string(body)))
		post.TLS = &session
		answer := httptest.NewRecorder()
		Handler{CA: s.kubernetes, Verifier: healthy()}.ServeHTTP(answer, post)
		if answer.Code != want {
			t.Errorf("with %d bytes of padding: status %d, want %d", padding, answer.Code, want)
		}
	}
}

func FuzzNoBodyIsAdmittedWithoutItsSessionsProof(f *testing.F) {
	s := serve(f, healthy())
	message, err := s.prepare(f.Context(), s.connect().ConnectionState(), "web-1", s.key)
	must(f, err)
	replayed, err := json.Marshal(message)
	must(f, err)
	for _, seed := range []string{"", "null", "{}", "[", "\x00\xff", `{"csr":"AAAA","proof":7}`, `{"csr":"MIA="}`, strings.Repeat("[", 20_000), string(replayed)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		s := s
		s.TB = t
		if status := s.post(body[:min(len(body), maxMessage)]); status != http.StatusForbidden {
			t.Errorf("status %d", status)
		}
	})
}

func TestTheServiceIsStillTrustedAfterAYearOfUptime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := pki.NewCA("join")
		must(t, err)
		server, err := ServerTLS(ca)
		must(t, err)
		client, err := ClientTLS(ca.Certificate)
		must(t, err)
		time.Sleep(pki.Year + time.Hour)
		near, far := net.Pipe()
		defer near.Close()
		must(t, near.SetDeadline(time.Now().Add(time.Minute)))
		go tls.Server(far, server).Handshake() //nolint:errcheck // the client's error says it
		must(t, tls.Client(near, client).Handshake())
	})
}
