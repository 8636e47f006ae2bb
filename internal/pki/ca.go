// Package pki makes a cluster's keys and signs its certificates.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/client-go/util/cert"
)

const (
	// Year is how long a machine's certificate lasts.
	Year       = 365 * 24 * time.Hour
	caLifetime = 10 * Year
	// Certificates start a little in the past, for machines whose clocks are behind.
	clockSkew = 5 * time.Minute
)

// Pair is a certificate and its private key, in PEM.
type Pair struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// TLS parses the pair.
func (p Pair) TLS() (tls.Certificate, error) {
	return tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
}

// PEM returns both in one text, so that a file can be replaced atomically.
func (p Pair) PEM() []byte { return []byte(p.Certificate + p.Key) }

// Expiry is when the first certificate in some PEM expires.
func Expiry(text []byte) (time.Time, error) {
	certificates, err := cert.ParseCertsPEM(text)
	if err != nil {
		return time.Time{}, err
	}
	return certificates[0].NotAfter, nil
}

// CA is a certificate authority.
type CA struct{ Pair }

// Leaf describes a certificate to issue. With addresses or host names it is a server's, and
// otherwise a client's. Only a Peer's is both.
type Leaf struct {
	Name      string
	Groups    []string
	Hosts     []string
	Addresses []netip.Addr
	Peer      bool
	Lifetime  time.Duration
}

// NewKey returns a private key and its PEM.
func NewKey() (crypto.Signer, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, encode("EC PRIVATE KEY", der), err
}

// NewCA makes a self-signed CA.
func NewCA(name string) (CA, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return CA{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(caLifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return CA{Pair{Certificate: encode("CERTIFICATE", der), Key: keyPEM}}, err
}

// Sign certifies someone else's key, and returns the certificate in PEM.
func (ca CA) Sign(leaf Leaf, key crypto.PublicKey) (string, error) {
	signer, err := ca.TLS()
	if err != nil {
		return "", fmt.Errorf("reading the CA: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: leaf.Name, Organization: leaf.Groups},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(leaf.Lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		DNSNames:    leaf.Hosts, BasicConstraintsValid: true,
	}
	for _, address := range leaf.Addresses {
		template.IPAddresses = append(template.IPAddresses, address.AsSlice())
	}
	if leaf.Peer {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	} else if len(leaf.Hosts)+len(leaf.Addresses) > 0 {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	if template.NotAfter.After(signer.Leaf.NotAfter) {
		template.NotAfter = signer.Leaf.NotAfter
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key, signer.PrivateKey)
	if err != nil {
		return "", fmt.Errorf("signing a certificate for %s: %w", leaf.Name, err)
	}
	return encode("CERTIFICATE", der), nil
}

// Issue makes a key and certifies it.
func (ca CA) Issue(leaf Leaf) (Pair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	certificate, err := ca.Sign(leaf, key.Public())
	return Pair{Certificate: certificate, Key: keyPEM}, err
}

// Node describes a kubelet's client certificate.
func Node(name string) Leaf {
	return Leaf{Name: "system:node:" + name, Groups: []string{"system:nodes"}, Lifetime: Year}
}

// Admin describes a certificate that no authorisation rule can lock out.
func Admin(name string, lifetime time.Duration) Leaf {
	return Leaf{Name: name, Groups: []string{"system:masters"}, Lifetime: lifetime}
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
