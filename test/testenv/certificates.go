//go:build linux

package testenv

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/pki"
)

// AgeCertificates gives a machine certificates with the same names that have this long left.
func (c *Cluster) AgeCertificates(t testing.TB, keys pki.Keys, node string, left time.Duration) {
	replace := func(authority pki.CA, certificatePath, keyPath string) {
		pair, err := pki.Pair{Certificate: c.On(t, node, "cat "+certificatePath), Key: c.On(t, node, "cat "+keyPath)}.TLS()
		Must(t, err)
		signer, err := authority.TLS()
		Must(t, err)
		pair.Leaf.NotBefore, pair.Leaf.NotAfter = time.Now().Add(left-pki.Year), time.Now().Add(left)
		der, err := x509.CreateCertificate(rand.Reader, pair.Leaf, signer.Leaf, pair.Leaf.PublicKey, signer.PrivateKey)
		Must(t, err)
		text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
		c.Run(t, "ssh", node, "--", "sh", "-c", `key=$(sed -n '/BEGIN.*KEY/,/END.*KEY/p' "$1"); printf '%s%s\n' "$2" "$key" >"$1"`, "sh", certificatePath, text)
	}
	const dir, kubelet = "/etc/kubernetes/pki/", "/var/lib/kubelet/pki/kubelet-client-current.pem"
	replace(keys.Kubernetes, kubelet, kubelet)
	if c.Try("ssh", node, "--", "test", "-e", dir+"apiserver.crt").Err == nil {
		replace(keys.Kubernetes, dir+"apiserver.crt", dir+"apiserver.key")
		replace(keys.Etcd, dir+"etcd/member.pem", dir+"etcd/member.pem")
		replace(keys.Etcd, dir+"apiserver-etcd-client.pem", dir+"apiserver-etcd-client.pem")
	}
}

// AllRenewed returns an error unless every certificate is new, and the cluster is healthy.
func (c *Cluster) AllRenewed(t testing.TB) error {
	var certificates []controlplane.Certificate
	Must(t, json.Unmarshal([]byte(c.Run(t, "certs", "-o", "json")), &certificates))
	for _, certificate := range certificates {
		if time.Until(certificate.Expires) < 360*24*time.Hour {
			return fmt.Errorf("%+v", certificate)
		}
	}
	return Expect(len(certificates) > 12 && c.Status(t).Healthy, "%+v", c.Status(t))
}
