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

// served is the store as keepers serve it to a worker or to a host of etcd.
type served struct {
	caller
	// memory is the file that keeps the keepers' addresses over a reboot.
	memory string

	mu sync.Mutex
	// keepers has the one that last answered first, and fallback those in the credential.
	keepers, fallback []netip.Addr
}

const keepersHeader = "Drover-Keepers"

func (s *served) addresses() []netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keepers == nil {
		known, _ := os.ReadFile(s.memory)
		if json.Unmarshal(known, &s.keepers) != nil {
			s.keepers = slices.Clone(s.fallback)
		}
		// So that hosts do not all download from one.
		rand.Shuffle(len(s.keepers), func(i, j int) { s.keepers[i], s.keepers[j] = s.keepers[j], s.keepers[i] })
	}
	return slices.Concat(s.keepers, slices.DeleteFunc(slices.Clone(s.fallback), func(a netip.Addr) bool { return slices.Contains(s.keepers, a) }))
}

// learn follows the control plane as its hosts change.
func (s *served) learn(answered netip.Addr, header string) {
	var keepers []netip.Addr
	if json.Unmarshal([]byte(header), &keepers) != nil {
		return
	}
	if known, _ := os.ReadFile(s.memory); string(known) != header {
		_ = atomicwriter.WriteFile(s.memory, []byte(header), 0o600) // the next answer tries again
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepers = append([]netip.Addr{answered}, slices.DeleteFunc(keepers, func(a netip.Addr) bool { return a == answered })...)
}

// ask tries each keeper until one has an answer.
func (s *served) ask(ctx context.Context, method, path string, when store.Version, body []byte) (*http.Response, error) {
	var errs []error
	for _, address := range s.addresses() {
		response, err := s.call(ctx, address, method, path, url.Values{"when": {string(when)}}, bytes.NewReader(body))
		if err == nil {
			s.learn(address, response.Header.Get(keepersHeader))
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

func (s *served) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	found, err := decode[object](s.ask(ctx, http.MethodGet, "/v1/objects/"+key, "", nil)) //nolint:bodyclose // decode closes it
	return found.Data, found.Version, err
}

func (s *served) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	response, err := s.ask(ctx, http.MethodGet, "/v1/streams/"+key, "", nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (s *served) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	stored, err := decode[object](s.ask(ctx, http.MethodPut, "/v1/objects/"+key, when, data)) //nolint:bodyclose // decode closes it
	return stored.Version, err
}

func (s *served) Delete(ctx context.Context, key string, when store.Version) error {
	_, err := decode[struct{}](s.ask(ctx, http.MethodDelete, "/v1/objects/"+key, when, nil)) //nolint:bodyclose // decode closes it
	return err
}

func (s *served) machines(ctx context.Context) ([]nodegroup.Machine, error) {
	return decode[[]nodegroup.Machine](s.ask(ctx, http.MethodGet, "/v1/machines", "", nil)) //nolint:bodyclose // decode closes it
}

func (*served) Upload(context.Context, string, string) error   { return nodegroup.ErrDenied }
func (*served) List(context.Context, string) ([]string, error) { return nil, nodegroup.ErrDenied }
func (*served) Location() string                               { return "the control-plane hosts" }
