package eks

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// directHeadStart spares an operator inside the network the tunnel's calls.
	directHeadStart = 300 * time.Millisecond
	probeTimeout    = 10 * time.Second
	tunnelTimeout   = time.Minute
)

func isPublic(c ekstypes.Cluster) bool {
	return cloudkit.Deref(c.ResourcesVpcConfig).EndpointPublicAccess
}

func apiAddress(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return server
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443"))
}

// route is the way to a private API: directly if drover runs in its network, and otherwise through a node. It is
// chosen again after any request fails, since a run may change who can connect.
type route struct {
	mu     cloudkit.Mutex
	chosen atomic.Bool
	// tunnelErr is nil if the tunnel was chosen, and otherwise points at its error, if it had one.
	tunnelErr atomic.Pointer[error]
}

// probe succeeds if the API itself answers, whatever it says. Its private address may be another server's in the
// operator's network, so a connection proves nothing.
func probe(ctx context.Context, direct *rest.Config) error {
	client, err := rest.HTTPClientFor(direct)
	if err != nil {
		return err
	}
	defer utilnet.CloseIdleConnectionsFor(client.Transport)
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, direct.Host+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (c *Cluster) tryTunnel(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, tunnelTimeout)
	defer cancel()
	conn, err := c.DialAPI(ctx)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// usesTunnel is true only if the tunnel works before the API has answered directly.
func (c *Cluster) usesTunnel(ctx context.Context, direct *rest.Config) (bool, error) {
	r := &c.route
	unlock, err := r.mu.Lock(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	if r.chosen.Load() {
		return r.tunnelErr.Load() == nil, nil
	}
	race, finish := context.WithCancel(ctx)
	defer finish()
	probed := make(chan struct{})
	go func() {
		defer close(probed)
		if probe(race, direct) == nil {
			finish()
		}
	}()
	select {
	case <-probed:
	case <-time.After(directHeadStart):
	}
	if race.Err() == nil {
		err = c.tryTunnel(race)
	}
	switch {
	case ctx.Err() != nil:
		return false, cmp.Or(err, context.Cause(ctx))
	case race.Err() != nil:
		r.tunnelErr.Store(new(error))
	case err != nil:
		r.tunnelErr.Store(&err)
	default:
		r.tunnelErr.Store(nil)
	}
	r.chosen.Store(true)
	return r.tunnelErr.Load() == nil, nil
}

// withRoute returns a configuration that takes the route. A proxy is only for the direct one.
func (c *Cluster) withRoute(direct *rest.Config) *rest.Config {
	config, dial := rest.CopyConfig(direct), c.dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	proxy := utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	config.Proxy = func(request *http.Request) (*url.URL, error) {
		if tunnelled, err := c.usesTunnel(request.Context(), direct); tunnelled || err != nil {
			return nil, err
		}
		return proxy(request)
	}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if c.route.tunnelErr.Load() == nil && address == apiAddress(direct.Host) {
			return c.DialAPI(ctx)
		}
		return dial(ctx, network, address)
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return routeWatcher{next, &c.route} })
	return config
}

// routeWatcher forgets a route that has failed.
type routeWatcher struct {
	next  http.RoundTripper
	route *route
}

func (w routeWatcher) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err == nil {
		return response, nil
	}
	w.route.chosen.Store(false)
	if tunnelErr := cloudkit.Deref(w.route.tunnelErr.Load()); tunnelErr != nil {
		err = fmt.Errorf("%w; and through a node: %s", err, tunnelErr.Error())
	}
	return nil, err
}

// WrappedRoundTripper lets client-go close idle connections.
func (w routeWatcher) WrappedRoundTripper() http.RoundTripper { return w.next }

// mayNeedTunnel includes an API that this run makes private.
func (c *Cluster) mayNeedTunnel(found ekstypes.Cluster) bool {
	return c.Placement().Hosting.SSHCA != "" && (c.File.API.Private || usable(found) && !isPublic(found))
}

// UsesTunnel implements provider.Cluster.
func (c *Cluster) UsesTunnel(ctx context.Context) bool {
	found, err := c.live.Get(ctx)
	if err != nil || !c.mayNeedTunnel(found) {
		return false
	}
	tunnelled, _ := c.usesTunnel(ctx, c.directConfig(withEndpoint(c.Placement(), found))) // only the end of ctx fails it
	return tunnelled
}
