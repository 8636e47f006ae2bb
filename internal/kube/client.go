// Package kube watches and changes a cluster through its API.
package kube

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"golang.org/x/oauth2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"

	"github.com/drover-project/drover/internal/pki"
)

const fieldManager = "drover"

// AdminGroup is bound to cluster-admin. Unlike with system:masters, deleting the binding revokes that.
const AdminGroup = "drover:admins"

// requestTimeout limits every call but a watch.
const requestTimeout = 30 * time.Second

// Config is the configuration for a user with a client certificate.
func Config(server, ca string, user pki.Pair) *rest.Config {
	return &rest.Config{
		Host:      server,
		UserAgent: "drover",
		// The server's own fairness queues do the limiting.
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca), CertData: []byte(user.Certificate), KeyData: []byte(user.Key)},
	}
}

// Connect makes a client, without touching the network.
func Connect(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(config)
}

// Kubeconfig has one cluster, user and context, all of that name.
func Kubeconfig(name, server, ca string, user clientcmd.AuthInfo) clientcmd.Config {
	return clientcmd.Config{
		Clusters:       map[string]*clientcmd.Cluster{name: {Server: server, CertificateAuthorityData: []byte(ca)}},
		AuthInfos:      map[string]*clientcmd.AuthInfo{name: &user},
		Contexts:       map[string]*clientcmd.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// Ready asks the API server once whether it is ready.
func Ready(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	report, err := client.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
	if err == nil {
		return nil
	}
	if status, undecodable := runtime.Decode(scheme.Codecs.UniversalDeserializer(), report); undecodable == nil {
		return apierrors.FromObject(status)
	}
	// The error quotes the whole report, in which dozens of passing checks hide those that fail.
	var failing []string
	for line := range strings.Lines(string(report)) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(check, " ")
			failing = append(failing, name)
		}
	}
	if len(failing) > 0 {
		return errors.New("these checks fail: " + strings.Join(failing, ", "))
	}
	return err
}

// TokenSource makes a cloud's short-lived credential for a cluster.
type TokenSource func() (token string, expires time.Time, err error)

// Token implements oauth2.TokenSource.
func (t TokenSource) Token() (*oauth2.Token, error) {
	token, expires, err := t()
	return &oauth2.Token{AccessToken: token, Expiry: expires}, err
}

// TokenConfig is the configuration for a user with tokens, which are renewed when they expire or are refused. dial
// may be nil.
func TokenConfig(server, ca string, dial func(context.Context, string, string) (net.Conn, error), tokens TokenSource) *rest.Config {
	config := Config(server, ca, pki.Pair{})
	config.Dial = dial
	config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedTokenSource(tokens)))
	return config
}
