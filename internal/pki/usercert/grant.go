package usercert

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki"
)

const contextPrefix = "drover-"

// The markers are YAML comments, so that a grant is still a kubeconfig.
var grantEnvelope = envelope{"grant", "# BEGIN DROVER GRANT", "# END DROVER GRANT"}

// Grant is a person's certificate, and where to use it. It has no fields for the settings by which
// a kubeconfig runs a program, reads a file or skips a check, so a sender cannot inject those.
type Grant struct {
	Cluster, Server string
	ca, certificate *x509.Certificate
}

// CheckLifetime refuses a lifetime that a person's certificate may not have.
func CheckLifetime(lifetime time.Duration) error {
	if lifetime <= 0 || lifetime > pki.Year {
		return fmt.Errorf("a certificate cannot be revoked, so its lifetime must be more than 0 and at most a year (%.0fh)", pki.Year.Hours())
	}
	return nil
}

// Sign grants a request, for the cluster of that name, server and CA.
func (r Request) Sign(cluster, server string, ca pki.CA, lifetime time.Duration) (Grant, error) {
	if err := errors.Join(r.check(), CheckLifetime(lifetime)); err != nil {
		return Grant{}, err
	}
	certificate, err := ca.Sign(pki.Leaf{Name: r.Name, Groups: r.Groups, Lifetime: lifetime}, r.key)
	if err != nil {
		return Grant{}, err
	}
	return newGrant(cluster, server, []byte(ca.Certificate), []byte(certificate))
}

// ReadGrant finds the one grant in a message, and checks that its parts belong together.
func ReadGrant(message io.Reader) (Grant, error) {
	text, err := grantEnvelope.open(message)
	if err != nil {
		return Grant{}, err
	}
	config, err := clientcmd.Load(text)
	if err != nil {
		// The parser's words may repeat the sender's.
		return Grant{}, fmt.Errorf("the grant was damaged on its way (%.200q); have it sent as an attachment", err.Error())
	}
	name := config.CurrentContext
	cluster, user := config.Clusters[name], config.AuthInfos[name]
	if cluster == nil || user == nil {
		return Grant{}, errors.New("the grant lacks its cluster or its user")
	}
	return newGrant(strings.TrimPrefix(name, contextPrefix), cluster.Server, cluster.CertificateAuthorityData, user.ClientCertificateData)
}

func newGrant(cluster, server string, caPEM, certificatePEM []byte) (Grant, error) {
	if len(content.IsDNS1123Label(cluster)) > 0 {
		return Grant{}, fmt.Errorf("the grant's cluster cannot be named %.80q", cluster)
	}
	if !isPlainHTTPS(server) {
		return Grant{}, fmt.Errorf("the grant's server, %.200q, is not a plain https URL", server)
	}
	ca, err := parseCertificate(caPEM)
	if err != nil {
		return Grant{}, fmt.Errorf("reading the grant's CA: %w", err)
	}
	certificate, err := parseCertificate(certificatePEM)
	if err != nil {
		return Grant{}, fmt.Errorf("reading the grant's certificate: %w", err)
	}
	g := Grant{Cluster: cluster, Server: server, ca: ca, certificate: certificate}
	if err := g.certificate.CheckSignatureFrom(g.ca); err != nil {
		return Grant{}, fmt.Errorf("the grant's certificate is not from its CA: %w", err)
	}
	if err := g.Identity().check(); err != nil {
		return Grant{}, err
	}
	return g, nil
}

func isPlainHTTPS(server string) bool {
	address, err := url.Parse(server)
	if err != nil || address.String() != server || strings.ContainsAny(server, "?#") {
		return false
	}
	return address.Scheme == "https" && address.Hostname() != "" && address.User == nil
}

// Identity returns who the grant is for.
func (g Grant) Identity() Identity {
	return Identity{Name: g.certificate.Subject.CommonName, Groups: g.certificate.Subject.Organization}
}

// Expires returns when the certificate expires.
func (g Grant) Expires() time.Time { return g.certificate.NotAfter }

// Text returns the grant as it is sent: a kubeconfig with no key.
func (g Grant) Text() ([]byte, error) {
	user := clientcmdapi.AuthInfo{ClientCertificateData: []byte(encodeCertificate(g.certificate))}
	config, err := clientcmd.Write(kube.Kubeconfig(contextPrefix+g.Cluster, g.Server, encodeCertificate(g.ca), user))
	if err != nil {
		return nil, fmt.Errorf("encoding the grant: %w", err)
	}
	return fmt.Appendf(nil, "%s\n%s%s\n", grantEnvelope.begin, config, grantEnvelope.end), nil
}

func parseCertificate(text []byte) (*x509.Certificate, error) {
	certificates, err := cert.ParseCertsPEM(text)
	if err != nil {
		return nil, err
	}
	if len(certificates) > 1 {
		return nil, fmt.Errorf("it holds %d certificates, not one", len(certificates))
	}
	return certificates[0], nil
}

func encodeCertificate(certificate *x509.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: certificate.Raw}))
}
