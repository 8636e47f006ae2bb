package usercert

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"slices"
)

const requestType = "CERTIFICATE REQUEST"

var (
	requestEnvelope = envelope{"request", "-----BEGIN " + requestType + "-----", "-----END " + requestType + "-----"}
	subjectAltName  = asn1.ObjectIdentifier{2, 5, 29, 17}
)

// Request is a certificate signing request that has passed every check. Only its name, groups and key
// reach the certificate, whatever else it asks for.
type Request struct {
	Identity
	// Fingerprint is the SHA-256 of the public key, for the person and the signer to compare.
	Fingerprint string

	key crypto.PublicKey
	der []byte
}

// NewRequest saves a new private key, and returns a request to certify it.
func (k Keyring) NewRequest(id Identity) (Request, error) {
	if err := id.check(); err != nil {
		return Request{}, err
	}
	key, err := k.newKey()
	if err != nil {
		return Request{}, fmt.Errorf("saving a new private key in %s: %w", k.Dir, err)
	}
	template := &x509.CertificateRequest{Subject: pkix.Name{CommonName: id.Name, Organization: id.Groups}}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	if err != nil {
		return Request{}, fmt.Errorf("making the request: %w", err)
	}
	return parseRequest(der)
}

// PEM returns the request as it is sent.
func (r Request) PEM() []byte { return pem.EncodeToMemory(&pem.Block{Type: requestType, Bytes: r.der}) }

// ReadRequest finds the one request in a message, and checks it.
func ReadRequest(message io.Reader) (Request, error) {
	text, err := requestEnvelope.open(message)
	if err != nil {
		return Request{}, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return Request{}, errors.New("the request was damaged on its way; have it sent as an attachment")
	}
	return parseRequest(block.Bytes)
}

func parseRequest(der []byte) (Request, error) {
	csr, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return Request{}, fmt.Errorf("the request is damaged: %w", err)
	}
	if err := checkStrength(csr.PublicKey); err != nil {
		return Request{}, err
	}
	if err := csr.CheckSignature(); err != nil {
		return Request{}, fmt.Errorf("the request was altered, or was not signed by its own key: %w", err)
	}
	if slices.ContainsFunc(csr.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(subjectAltName) }) {
		return Request{}, errors.New("the request has alternative names, which a person's certificate cannot have")
	}
	id := Identity{Name: csr.Subject.CommonName, Groups: slices.Compact(slices.Sorted(slices.Values(csr.Subject.Organization)))}
	if err := id.check(); err != nil {
		return Request{}, err
	}
	return Request{Identity: id, Fingerprint: fingerprint(csr.RawSubjectPublicKeyInfo), key: csr.PublicKey, der: der}, nil
}

func checkStrength(key crypto.PublicKey) error {
	switch key := key.(type) {
	case ed25519.PublicKey:
		return nil
	case *ecdsa.PublicKey:
		if key.Params().BitSize >= 256 {
			return nil
		}
	case *rsa.PublicKey:
		// The API server's TLS takes no larger key.
		if bits := key.N.BitLen(); bits >= 2048 && bits <= 8192 {
			return nil
		}
	}
	return errors.New("the request's key is weak or unsupported: use ECDSA of at least 256 bits, Ed25519, or RSA of 2048 to 8192 bits")
}
