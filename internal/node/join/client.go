package join

import (
	"bufio"
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/pki"
)

// Client asks the join service for credentials.
type Client struct {
	// Dial connects to the service.
	Dial func(ctx context.Context) (net.Conn, error)
	// CA is the pinned certificate, in PEM.
	CA     string
	Prover Prover
}

// ClientTLS trusts only the join service.
func ClientTLS(ca string) (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return nil, errors.New("the join CA is not a certificate")
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, ServerName: ServerName}, nil
}

// Join makes one attempt to have key certified as that of the node.
func (c Client) Join(ctx context.Context, node string, key crypto.Signer) (Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	config, err := ClientTLS(c.CA)
	if err != nil {
		return Credentials{}, err
	}
	// The proof needs the session, so this cannot use an http.Client.
	raw, err := c.Dial(ctx)
	if err != nil {
		return Credentials{}, fmt.Errorf("reaching the join service: %w", err)
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := tls.Client(raw, config)
	if err := conn.Handshake(); err != nil {
		return Credentials{}, fmt.Errorf("reaching the join service: %w", err)
	}

	message, err := c.prepare(ctx, conn.ConnectionState(), node, key)
	if err != nil {
		return Credentials{}, fmt.Errorf("proving this machine's identity: %w", err)
	}
	return exchange(conn, message)
}

func (c Client) prepare(ctx context.Context, session tls.ConnectionState, node string, key crypto.Signer) (request, error) {
	subject := pkix.Name{CommonName: pki.Node(node).Name}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, key)
	if err != nil {
		return request{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return request{}, err
	}
	claim, err := claimOf(session, csr, public)
	if err != nil {
		return request{}, err
	}
	proof, err := c.Prover.Prove(ctx, claim)
	return request{CSR: csr, Proof: proof}, err
}

func exchange(conn io.ReadWriter, message request) (Credentials, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return Credentials{}, err
	}
	post, err := http.NewRequest(http.MethodPost, "https://"+ServerName+Path, bytes.NewReader(body))
	if err != nil {
		return Credentials{}, err
	}
	if err := post.Write(conn); err != nil {
		return Credentials{}, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxMessage)), post)
	if err != nil {
		return Credentials{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return Credentials{}, err
	}
	text := strings.TrimSpace(string(answer))
	switch response.StatusCode {
	case http.StatusOK:
		var credentials Credentials
		err = json.Unmarshal(answer, &credentials)
		return credentials, err
	case http.StatusForbidden:
		return Credentials{}, fmt.Errorf("%w%s", ErrRefused, strings.TrimPrefix(text, ErrRefused.Error()))
	}
	return Credentials{}, fmt.Errorf("the join service answered %s: %s", response.Status, text)
}
