package usercert

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/atomicwriter"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki"
)

// Keyring is the directory of a person's private keys. Each file is named by its key's fingerprint, so
// no user input is part of a path, and a new request does not overwrite an earlier key.
type Keyring struct{ Dir string }

func (k Keyring) path(fingerprint string) string { return filepath.Join(k.Dir, fingerprint+".key") }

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
	}
	if err != nil {
		return pki.Pair{}, fmt.Errorf("reading your private key: %w", err)
	}
	pair := pki.Pair{Certificate: encodeCertificate(certificate), Key: string(key)}
	if _, err := pair.TLS(); err != nil {
		return pki.Pair{}, fmt.Errorf("the key in %s does not match the certificate: %w", path, err)
	}
	return pair, nil
}

// fingerprint names a public key, given in PKIX DER.
func fingerprint(public []byte) string {
	sum := sha256.Sum256(public)
	return hex.EncodeToString(sum[:])
}

// Kubeconfig combines a grant with its private key, and returns the entries to merge into the person's
// own kubeconfig. They all have the name given, or for "" one such as alice@drover-shop, and may
// replace only those of an earlier grant to the same person from the same cluster.
func (k Keyring) Kubeconfig(g Grant, name string, own clientcmdapi.Config) (clientcmdapi.Config, error) {
	if time.Now().After(g.Expires()) {
		return clientcmdapi.Config{}, fmt.Errorf("the grant expired at %s; have the request signed again", g.Expires().Format(time.RFC3339))
	}
	pair, err := k.pair(g.certificate)
	if err != nil {
		return clientcmdapi.Config{}, err
	}
	name = cmp.Or(name, g.Identity().FileName()+"@"+contextPrefix+g.Cluster)
	user := clientcmdapi.AuthInfo{ClientCertificateData: []byte(pair.Certificate), ClientKeyData: []byte(pair.Key)}
	config := kube.Kubeconfig(name, g.Server, encodeCertificate(g.ca), user)
	if g.renews(own, name) {
		// The person may have added settings of their own, such as a proxy.
		config.Clusters[name] = own.Clusters[name]
	} else if mentions(own, name) {
		return clientcmdapi.Config{}, fmt.Errorf("your kubeconfig already uses the name %q for another cluster or person; choose another with --context, or delete those entries", name)
	}
	return config, nil
}

// renews reports whether every entry of that name in own came from a grant like g.
func (g Grant) renews(own clientcmdapi.Config, name string) bool {
	cluster := own.Clusters[name]
	if cluster == nil || cluster.Server != g.Server {
		return false
	}
	if ca, err := parseCertificate(cluster.CertificateAuthorityData); err != nil || !ca.Equal(g.ca) {
		return false
	}
	if user := own.AuthInfos[name]; user != nil {
		earlier, err := parseCertificate(user.ClientCertificateData)
		if err != nil || earlier.Subject.CommonName != g.Identity().Name || earlier.CheckSignatureFrom(g.ca) != nil {
			return false
		}
	}
	context := own.Contexts[name]
	return context == nil || context.Cluster == name && context.AuthInfo == name
}

// mentions counts a reference to a missing entry too: filling it in would send that context's
// credentials to the grant's server.
func mentions(own clientcmdapi.Config, name string) bool {
	for _, context := range own.Contexts {
		if context.Cluster == name || context.AuthInfo == name {
			return true
		}
	}
	return own.Clusters[name] != nil || own.AuthInfos[name] != nil || own.Contexts[name] != nil
}
