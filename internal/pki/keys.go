package pki

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strings"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/store"
)

const keysKey = store.KeysPrefix + "cluster.json"

// Keys are a cluster's secrets. The CAs are separate, so that no service accepts a certificate
// that was issued for another.
type Keys struct {
	Kubernetes CA `json:"kubernetes"`
	FrontProxy CA `json:"frontProxy"`
	// Join signs only the join service's own certificate. No request to the API can get it to
	// sign, so no node can impersonate the service.
	Join           CA             `json:"join"`
	ServiceAccount ServiceAccount `json:"serviceAccount"`
	// SSH is the private key that signs operators' logins on machines.
	SSH string `json:"ssh"`
	// Encryption protects Secrets in etcd.
	Encryption EncryptionKeys `json:"encryption"`
	// AdminGroup is set once administrators' certificates have been revoked, and is the group of later
	// ones. It is kept with the CA that signs them, and so is in a backup file.
	AdminGroup string `json:"adminGroup,omitempty"`
	EtcdKeys
}

// EtcdKeys are all that a machine which runs only etcd may have. A copy is stored separately for it.
type EtcdKeys struct {
	Etcd CA `json:"etcd"`
	// Snapshots is the age identity that snapshots are encrypted to.
	Snapshots string `json:"snapshots"`
}

// ServiceAccount signs service account tokens. It is RSA, which every OIDC consumer accepts.
type ServiceAccount struct {
	Private string `json:"private"`
	Public  string `json:"public"`
}

// Public is the half of the keys that a plan needs, and that anyone may see.
type Public struct {
	Join           string `json:"join"`
	ServiceAccount string `json:"serviceAccount"`
	// SSH is in the form of authorized_keys.
	SSH string `json:"ssh"`
}

// Public returns the public half.
func (keys Keys) Public() (Public, error) {
	signer, err := ssh.ParsePrivateKey([]byte(keys.SSH))
	if err != nil {
		return Public{}, fmt.Errorf("reading the SSH CA: %w", err)
	}
	sshCA := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
	return Public{keys.Join.Certificate, keys.ServiceAccount.Public, sshCA}, nil
}

// Load reads a cluster's keys.
func Load(ctx context.Context, from store.Reader) (Keys, error) {
	keys, _, err := store.Read[Keys](ctx, from, keysKey)
	return keys, err
}

// LoadEtcd reads the part that etcd's machines may.
func LoadEtcd(ctx context.Context, from store.Reader) (Keys, error) {
	keys, _, err := store.Read[EtcdKeys](ctx, from, store.EtcdKeysKey)
	return Keys{EtcdKeys: keys}, err
}

// Save writes a cluster's keys. The caller holds the lock, and has either read them or made sure
// that the cluster does not exist yet.
func (keys Keys) Save(ctx context.Context, to store.ReadWriter) error {
	if _, err := store.Write(ctx, to, keysKey, keys, store.Always); err != nil {
		return err
	}
	_, err := store.Write(ctx, to, store.EtcdKeysKey, keys.EtcdKeys, store.Always)
	return err
}

// NewKeys makes fresh keys without storing them.
func NewKeys() (keys Keys, err error) {
	for name, ca := range map[string]*CA{
		"kubernetes": &keys.Kubernetes, "etcd-ca": &keys.Etcd,
		"front-proxy-ca": &keys.FrontProxy, "drover-join-ca": &keys.Join,
	} {
		*ca, err = NewCA(name)
		if err != nil {
			return Keys{}, err
		}
	}
	signer, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return Keys{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(signer.Public())
	if err != nil {
		return Keys{}, err
	}
	keys.ServiceAccount = ServiceAccount{
		Private: encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(signer)),
		Public:  encode("PUBLIC KEY", public),
	}
	_, keys.SSH, err = NewKey()
	if err != nil {
		return Keys{}, err
	}
	keys.Encryption = EncryptionKeys{newEncryptionKey(Active)}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return Keys{}, err
	}
	keys.Snapshots = identity.String()
	return keys, nil
}

// Secrets lists every private part, as text.
func (keys Keys) Secrets() []string {
	secrets := []string{
		keys.Kubernetes.Key, keys.FrontProxy.Key, keys.Join.Key, keys.Etcd.Key, keys.ServiceAccount.Private, keys.SSH, keys.Snapshots,
	}
	for _, key := range keys.Encryption {
		secrets = append(secrets, base64.StdEncoding.EncodeToString(key.Secret))
	}
	return secrets
}
