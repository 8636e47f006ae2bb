package metalnode

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"sync"

	"github.com/moby/sys/atomicwriter"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// remoteStore is the store as the daemons serve it to a worker or an etcd host.
type remoteStore struct {
	daemonClient
	// cachePath is the file that keeps the daemons' addresses across a reboot.
	cachePath string

	mu sync.Mutex
	// daemons starts with the one that answered last. fallback is from the credential.
	daemons, fallback []netip.Addr
}

const daemonsHeader = "Drover-Keepers"

func (s *remoteStore) addresses() []netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.daemons == nil {
		known, _ := os.ReadFile(s.cachePath)
		if json.Unmarshal(known, &s.daemons) != nil {
			s.daemons = slices.Clone(s.fallback)
		}
		// Spread the downloads over the daemons.
		rand.Shuffle(len(s.daemons), func(i, j int) { s.daemons[i], s.daemons[j] = s.daemons[j], s.daemons[i] })
	}
	others := slices.DeleteFunc(slices.Clone(s.fallback), func(a netip.Addr) bool { return slices.Contains(s.daemons, a) })
	return slices.Concat(s.daemons, others)
}

// updateAddresses follows the control plane as its hosts change.
func (s *remoteStore) updateAddresses(answered netip.Addr, header string) {
	var daemons []netip.Addr
	if json.Unmarshal([]byte(header), &daemons) != nil {
		return
	}
	if known, _ := os.ReadFile(s.cachePath); string(known) != header {
		_ = atomicwriter.WriteFile(s.cachePath, []byte(header), 0o600) // the next answer tries again
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.daemons = append([]netip.Addr{answered}, slices.DeleteFunc(daemons, func(a netip.Addr) bool { return a == answered })...)
}

// request tries each daemon until one answers.
func (s *remoteStore) request(ctx context.Context, method, path string, when store.Version, body []byte) (*http.Response, error) {
	target := url.URL{Path: path, RawQuery: url.Values{"when": {string(when)}}.Encode()}
	var errs []error
	for _, address := range s.addresses() {
		response, err := s.call(ctx, address, method, target, bytes.NewReader(body))
		if err == nil {
			s.updateAddresses(address, response.Header.Get(daemonsHeader))
		}
		if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrConflict) {
			return response, err
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(append(errs, errors.New("no control-plane host serves the store to this one"))...)
}

type object struct {
	Data    []byte        `json:"data,omitempty"`
	Version store.Version `json:"version"`
}

func (s *remoteStore) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	found, err := decode[object](s.request(ctx, http.MethodGet, "/v1/objects/"+key, "", nil)) //nolint:bodyclose // decode closes it
	return found.Data, found.Version, err
}

func (s *remoteStore) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	response, err := s.request(ctx, http.MethodGet, "/v1/streams/"+key, "", nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (s *remoteStore) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	stored, err := decode[object](s.request(ctx, http.MethodPut, "/v1/objects/"+key, when, data)) //nolint:bodyclose // decode closes it
	return stored.Version, err
}

func (s *remoteStore) Delete(ctx context.Context, key string, when store.Version) error {
	_, err := decode[struct{}](s.request(ctx, http.MethodDelete, "/v1/objects/"+key, when, nil)) //nolint:bodyclose // decode closes it
	return err
}

func (s *remoteStore) machines(ctx context.Context) ([]nodegroup.Machine, error) {
	return decode[[]nodegroup.Machine](s.request(ctx, http.MethodGet, "/v1/machines", "", nil)) //nolint:bodyclose // decode closes it
}

func (*remoteStore) Upload(context.Context, string, string) error   { return nodegroup.ErrDenied }
func (*remoteStore) List(context.Context, string) ([]string, error) { return nil, nodegroup.ErrDenied }
func (*remoteStore) Location() string                               { return "the control-plane hosts" }
