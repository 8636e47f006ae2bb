package usercert

import (
	"cmp"
	"fmt"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/kube"
)

// Kubeconfig joins a grant to its private key, and returns the entries to merge into the person's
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
	config := kube.Kubeconfig(name, g.Server, encodeCertificate(g.authority), user)
	if g.renews(own, name) {
		// The person may have added settings of their own, such as a proxy.
		config.Clusters[name] = own.Clusters[name]
	} else if mentions(own, name) {
		return clientcmdapi.Config{}, fmt.Errorf("your kubeconfig already uses the name %q for another cluster or person; choose another with --context, or delete those entries", name)
	}
	return config, nil
}

// renews reports whether all that own has under the name came from a grant like g.
func (g Grant) renews(own clientcmdapi.Config, name string) bool {
	cluster := own.Clusters[name]
	if cluster == nil || cluster.Server != g.Server {
		return false
	}
	if authority, err := parseCertificate(cluster.CertificateAuthorityData); err != nil || !authority.Equal(g.authority) {
		return false
	}
	if user := own.AuthInfos[name]; user != nil {
		earlier, err := parseCertificate(user.ClientCertificateData)
		if err != nil || earlier.Subject.CommonName != g.Identity().Name || earlier.CheckSignatureFrom(g.authority) != nil {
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
