package kube

import (
	"context"
	"net"
	"time"

	"golang.org/x/oauth2"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/drover-project/drover/internal/pki"
)

// TokenSource makes a cloud's short-lived credential for a cluster.
type TokenSource func() (token string, expires time.Time, err error)

// Token implements oauth2.TokenSource.
func (t TokenSource) Token() (*oauth2.Token, error) {
	token, expires, err := t()
	return &oauth2.Token{AccessToken: token, Expiry: expires}, err
}

// TokenConfig is how to reach a server with tokens, each made as the last runs out or is refused. dial may be nil.
func TokenConfig(server, authority string, dial func(ctx context.Context, network, address string) (net.Conn, error), tokens TokenSource) *rest.Config {
	config := Config(server, authority, pki.Pair{})
	config.Dial = dial
	config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedTokenSource(tokens)))
	return config
}
