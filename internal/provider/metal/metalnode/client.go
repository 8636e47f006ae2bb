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
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/store"
)

const dialTimeout = 2 * time.Second

// The errors that cross the wire, by their status.
var errorByStatus = map[int]error{
	http.StatusNotFound: store.ErrNotFound, http.StatusPreconditionFailed: store.ErrConflict, http.StatusForbidden: nodegroup.ErrDenied,
}

// daemonClient talks to keepers, whose certificates only the join authority can have signed.
type daemonClient struct {
	http         *http.Client
	port         uint16
	user, secret string
}

func newDaemonClient(authority string, port uint16, user, secret string) (daemonClient, error) {
	config, err := join.ClientTLS(authority)
	dialer := net.Dialer{Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3}}
	transport := &http.Transport{
		TLSClientConfig: config, DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second,
		ResponseHeaderTimeout: 20 * time.Second, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 4,
	}
	return daemonClient{&http.Client{Transport: transport}, port, user, secret}, err
}

// call returns a response only if it is a success.
func (c daemonClient) call(ctx context.Context, to netip.Addr, method, path string, query url.Values, body io.Reader) (*http.Response, error) {
	where := url.URL{Scheme: "https", Host: netip.AddrPortFrom(to, c.port).String(), Path: path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, method, where.String(), body)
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

// peerUser is who control-plane hosts are to each other. Their secret follows from the keys, which
// each has in its own replica, so they need no quorum to trust each other.
const peerUser = "keeper"

func peerSecret(keys pki.Keys) string {
	mac := hmac.New(sha256.New, []byte(keys.Join.Key))
	mac.Write([]byte(peerUser))
	return hex.EncodeToString(mac.Sum(nil))
}

// remoteReplica is another keeper's replica.
type remoteReplica struct {
	daemonClient
	address netip.Addr
}

func (p remoteReplica) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return quorum.State{}, err
	}
	// A call that is cut short costs its connection, and most are: a read needs only a majority.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return decode[quorum.State](p.call(ctx, p.address, http.MethodPost, "/v1/vote", nil, bytes.NewReader(body))) //nolint:bodyclose // decode closes it
}

func (p remoteReplica) Files(ctx context.Context) ([]string, error) {
	return decode[[]string](p.call(ctx, p.address, http.MethodGet, "/v1/files", nil, nil)) //nolint:bodyclose // decode closes it
}

func (p remoteReplica) Open(ctx context.Context, sum string) (io.ReadCloser, error) {
	response, err := p.call(ctx, p.address, http.MethodGet, "/v1/files/"+sum, nil, nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (p remoteReplica) Receive(ctx context.Context, sum string, content io.Reader) error {
	_, err := decode[struct{}](p.call(ctx, p.address, http.MethodPut, "/v1/files/"+sum, nil, content)) //nolint:bodyclose // decode closes it
	return err
}

// localState is this host's copy of the store, which may be behind, and the way to the others.
type localState struct {
	disk     quorum.Disk
	id       string
	accepted int64
	quorum.Document
	keys     pki.Keys
	registry Registry
}

// reload reads the disk again, and fails until the cluster's keys are there.
func (r localState) reload(ctx context.Context) (localState, error) {
	state, err := r.disk.Vote(ctx, quorum.Request{Have: r.accepted})
	if err != nil || state.Accepted != 0 && state.Accepted == r.accepted {
		return r, err
	}
	next := localState{disk: r.disk, id: state.ID, accepted: state.Accepted}
	if err := json.Unmarshal(state.Document, &next.Document); err != nil {
		return r, fmt.Errorf("this host's copy of the store cannot be read: %w", err)
	}
	if next.keys, err = pki.Load(ctx, next.Document); err != nil {
		return r, err
	}
	if next.registry, _, err = ReadRegistry(ctx, next.Document); err != nil {
		return r, err
	}
	return next, nil
}

// openStore returns the whole store, as a control-plane host works it.
func (r localState) openStore(port uint16) (*quorum.Store, daemonClient, error) {
	c, err := newDaemonClient(r.keys.Join.Certificate, port, peerUser, peerSecret(r.keys))
	whole := &quorum.Store{Cluster: r.Cluster, Peers: func(voters []quorum.Member) []quorum.Peer {
		peers := []quorum.Peer{{Host: "this host", Replica: r.disk}}
		for _, voter := range voters {
			if voter.ID != r.id && !slices.ContainsFunc(peers, func(p quorum.Peer) bool { return p.Host == voter.Host }) {
				peers = append(peers, quorum.Peer{Host: voter.Host, Replica: remoteReplica{c, voter.Address}})
			}
		}
		return peers
	}}
	whole.CompletesWrites.Store(true)
	return whole, c, err
}
