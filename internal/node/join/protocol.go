// Package join gives a machine its own node's credentials, and no other's.
//
// There is no shared token. A machine sends a certificate signing request with its platform's
// proof of its identity. The proof covers the request and a nonce that both ends derive from their TLS
// session, so it is invalid on any other connection and the servers share no state. The server
// takes the node's name from the platform, never from the request.
package join

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"

	"github.com/drover-project/drover/internal/nodegroup"
)

// ServerName is the name in the service's certificate, whatever address it is reached at.
const ServerName = "drover-control"

// Path is where a join is posted.
const Path = "/v1/join"

const maxMessage = 64 << 10

// ErrRefused means that a proof is invalid, so retrying is useless.
var ErrRefused = errors.New("the proof of identity was refused")

// Claim is what a proof signs.
type Claim struct {
	// Binding is a digest of the nonce and the certificate signing request.
	Binding []byte `json:"binding"`
	// Key is a digest of the public key to certify. A single-use credential certifies only one key,
	// which lets a machine ask again after a lost answer.
	Key []byte `json:"key"`
}

// Prover is a machine's side of its platform.
type Prover interface {
	Prove(ctx context.Context, claim Claim) (proof []byte, err error)
}

// Verifier is the control plane's side. It returns the machine that made the proof.
type Verifier interface {
	Verify(ctx context.Context, claim Claim, proof []byte) (nodegroup.Machine, error)
}

// Credentials are what a machine gets, in PEM.
type Credentials struct {
	Certificate string `json:"certificate"`
	// CA is what the API server's certificate is signed by.
	CA string `json:"authority"`
}

type request struct {
	CSR   []byte `json:"csr"`
	Proof []byte `json:"proof"`
}

func claimOf(session tls.ConnectionState, csr, publicKey []byte) (Claim, error) {
	nonce, err := session.ExportKeyingMaterial("EXPORTER-drover-join", nil, 32)
	binding, key := sha256.Sum256(append(nonce, csr...)), sha256.Sum256(publicKey)
	return Claim{Binding: binding[:], Key: key[:]}, err
}
