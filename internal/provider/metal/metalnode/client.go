package metalnode

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/store"
)

const dialTimeout = 2 * time.Second

// errorByStatus has the errors that a daemon sends as an HTTP status.
var errorByStatus = map[int]error{
	http.StatusNotFound: store.ErrNotFound, http.StatusPreconditionFailed: store.ErrConflict, http.StatusForbidden: nodegroup.ErrDenied,
}

// daemonClient calls host daemons, and trusts only certificates from the join CA.
type daemonClient struct {
	http         *http.Client
	port         uint16
	user, secret string
}

func newDaemonClient(joinCA string, port uint16, user, secret string) (daemonClient, error) {
	config, err := join.ClientTLS(joinCA)
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}
	dialer := net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive}
	transport := &http.Transport{
		TLSClientConfig: config, DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second,
		ResponseHeaderTimeout: 20 * time.Second, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 4,
	}
	return daemonClient{&http.Client{Transport: transport}, port, user, secret}, err
}

// call returns a response only if it is a success.
func (c daemonClient) call(ctx context.Context, to netip.Addr, method string, target url.URL, body io.Reader) (*http.Response, error) {
	target.Scheme = "https"
	target.Host = netip.AddrPortFrom(to, c.port).String()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), body)
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(c.user, c.secret)
	response, err := c.http.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	if known := errorByStatus[response.StatusCode]; known != nil {
		return nil, known
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	return nil, fmt.Errorf("%s answered: %s", to, strings.TrimSpace(string(text)))
}

func decode[T any](response *http.Response, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// peerUser is the name with which control-plane hosts call each other. Their secret is derived from
// the keys, which each has on its own disk, so they need no quorum to trust each other.
const peerUser = "keeper"

func newPeerClient(joinCA pki.CA, port uint16) (daemonClient, error) {
	mac := hmac.New(sha256.New, []byte(joinCA.Key))
	mac.Write([]byte(peerUser))
	return newDaemonClient(joinCA.Certificate, port, peerUser, hex.EncodeToString(mac.Sum(nil)))
}

// remoteReplica is the replica of another control-plane host, reached through its daemon.
type remoteReplica struct {
	daemonClient
	address netip.Addr
}

func callJSON[T any](ctx context.Context, c daemonClient, to netip.Addr, method, path string, body io.Reader) (T, error) {
	return decode[T](c.call(ctx, to, method, url.URL{Path: path}, body)) //nolint:bodyclose // decode closes it
}

func (r remoteReplica) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return quorum.State{}, err
	}
	// Cancelling a call closes its connection, and a read cancels the calls beyond its majority.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return callJSON[quorum.State](ctx, r.daemonClient, r.address, http.MethodPost, "/v1/vote", bytes.NewReader(body))
}

func (r remoteReplica) Files(ctx context.Context) ([]string, error) {
	return callJSON[[]string](ctx, r.daemonClient, r.address, http.MethodGet, "/v1/files", nil)
}

func (r remoteReplica) Open(ctx context.Context, sum string) (io.ReadCloser, error) {
	response, err := r.call(ctx, r.address, http.MethodGet, url.URL{Path: "/v1/files/" + sum}, nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (r remoteReplica) Receive(ctx context.Context, sum string, content io.Reader) error {
	_, err := callJSON[struct{}](ctx, r.daemonClient, r.address, http.MethodPut, "/v1/files/"+sum, content)
	return err
}
