package usercert

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"github.com/drover-project/drover/internal/pki"
)

// Keyring is the folder of a person's private keys. Each file is named by its key's fingerprint, so
// no name reaches a path, and a new request leaves the keys of earlier ones alone.
type Keyring struct{ Dir string }

func (k Keyring) path(fingerprint string) string { return filepath.Join(k.Dir, fingerprint+".key") }

// newKey makes a key, and keeps it.
func (k Keyring) newKey() (crypto.Signer, error) {
	key, text, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(k.Dir, 0o700); err != nil {
		return nil, err
	}
	return key, atomicwriter.WriteFile(k.path(fingerprint(public)), []byte(text), 0o600)
}

// pair returns a certificate with its private key.
func (k Keyring) pair(certificate *x509.Certificate) (pki.Pair, error) {
	path := k.path(fingerprint(certificate.RawSubjectPublicKeyInfo))
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return pki.Pair{}, fmt.Errorf("%s has no private key for this grant: install it where `drover user request` was run, with the same DROVER_HOME", k.Dir)
	} else if err != nil {
		return pki.Pair{}, fmt.Errorf("reading your private key: %w", err)
	}
	pair := pki.Pair{Certificate: encodeCertificate(certificate), Key: string(key)}
	if _, err := pair.TLS(); err != nil {
		return pki.Pair{}, fmt.Errorf("the key in %s does not fit the certificate: %w", path, err)
	}
	return pair, nil
}

// fingerprint names a public key, given in PKIX DER.
func fingerprint(public []byte) string {
	sum := sha256.Sum256(public)
	return hex.EncodeToString(sum[:])
}
