package join

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

// Handler answers joins. It must be served with ServerTLS.
type Handler struct {
	// CA signs kubelets' certificates.
	CA       pki.CA
	Verifier Verifier
}

// ServerTLS issues the service's certificate, and a new one each day.
func ServerTLS(ca pki.CA) (*tls.Config, error) {
	var mu sync.Mutex
	var current *tls.Certificate
	var issued time.Time
	issue := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		// Use the wall clock, which advances while a machine is suspended.
		if now := time.Now().Round(0); now.Sub(issued).Abs() > 24*time.Hour {
			pair, err := ca.Issue(pki.Leaf{Name: ServerName, Hosts: []string{ServerName}, Lifetime: pki.Year})
			if err != nil {
				return nil, err
			}
			certificate, err := pair.TLS()
			if err != nil {
				return nil, err
			}
			current, issued = &certificate, now
		}
		return current, nil
	}
	first, err := issue(nil)
	if err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: issue, Certificates: []tls.Certificate{*first}}, nil
}

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// One join to a session, so that a nonce is used once.
	w.Header().Set("Connection", "close")
	credentials, err := h.issueCredentials(w, r)
	switch {
	case errors.Is(err, ErrRefused):
		log.Printf("refused a join from %s: %q", r.RemoteAddr, err)
		http.Error(w, err.Error(), http.StatusForbidden)
	case err != nil:
		log.Printf("could not check a join from %s: %v", r.RemoteAddr, err)
		http.Error(w, "the proof cannot be checked now", http.StatusServiceUnavailable)
	default:
		_ = json.NewEncoder(w).Encode(credentials) // a machine that misses the answer asks again
	}
}

func (h Handler) issueCredentials(w http.ResponseWriter, r *http.Request) (Credentials, error) {
	var message request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage)).Decode(&message); err != nil {
		return Credentials{}, fmt.Errorf("%w: unreadable request", ErrRefused)
	}
	csr, err := x509.ParseCertificateRequest(message.CSR)
	if err != nil || csr.CheckSignature() != nil {
		return Credentials{}, fmt.Errorf("%w: bad certificate signing request", ErrRefused)
	}
	claim, err := claimOf(*r.TLS, message.CSR, csr.RawSubjectPublicKeyInfo)
	if err != nil {
		return Credentials{}, err
	}
	machine, err := h.Verifier.Verify(r.Context(), claim, message.Proof)
	if err != nil {
		return Credentials{}, err
	}
	if machine.State != nodegroup.Running {
		return Credentials{}, fmt.Errorf("machine %s is %s", machine.ID, machine.State)
	}
	leaf := pki.Node(machine.Node)
	if name := csr.Subject.CommonName; name != leaf.Name {
		return Credentials{}, fmt.Errorf("%w: machine %s may only be %s", ErrRefused, machine.ID, leaf.Name)
	}
	certificate, err := h.CA.Sign(leaf, csr.PublicKey)
	if err != nil {
		return Credentials{}, err
	}
	log.Printf("admitted machine %s as node %s of pool %s", machine.ID, machine.Node, machine.Group)
	return Credentials{Certificate: certificate, CA: h.CA.Certificate}, nil
}
