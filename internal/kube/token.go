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

// TokenConfig is the configuration for a user with tokens, which are renewed when they expire or are refused. dial
// may be nil.
func TokenConfig(server, ca string, dial func(context.Context, string, string) (net.Conn, error), tokens TokenSource) *rest.Config {
	config := Config(server, ca, pki.Pair{})
	config.Dial = dial
	config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedTokenSource(tokens)))
	return config
}
