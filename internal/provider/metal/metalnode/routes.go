package metalnode

import (
	"context"
	"crypto/ed25519"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/store"
)

func (k *keeper) serve(ctx context.Context, listener net.Listener) error {
	config, err := join.ServerTLS(k.own.Load().keys.Join)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: k.routes(), TLSConfig: config, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: log.New(io.Discard, "", 0),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return fmt.Errorf("serving the store: %w", server.ServeTLS(listener, "", ""))
}

type handler func(w http.ResponseWriter, r *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		status := http.StatusServiceUnavailable
		for code, known := range statuses {
			if errors.Is(err, known) && !errors.Is(err, quorum.ErrNoQuorum) {
				status = code
			}
		}
		http.Error(w, err.Error(), status)
	}
}

func answer[T any](do func(r *http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := do(r)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(value)
	}
}

func stream(open func(r *http.Request) (io.ReadCloser, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		content, err := open(r)
		if err != nil {
			return err
		}
		defer content.Close()
		if _, err := io.Copy(w, content); err != nil {
			panic(http.ErrAbortHandler) // so that it does not look whole
		}
		return nil
	}
}

// maxObject bounds what a host of etcd may write.
const maxObject = 64 << 10

func (k *keeper) routes() http.Handler {
	disk, routes := k.own.Load().disk, http.NewServeMux()
	for pattern, serve := range map[string]handler{
		"POST /v1/vote": answer(func(r *http.Request) (quorum.State, error) {
			var request quorum.Request
			if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
				return quorum.State{}, err
			}
			return disk.Vote(r.Context(), request)
		}),
		"GET /v1/files":       answer(func(r *http.Request) ([]string, error) { return disk.Files(r.Context()) }),
		"GET /v1/files/{sum}": stream(func(r *http.Request) (io.ReadCloser, error) { return disk.Open(r.Context(), r.PathValue("sum")) }),
		"PUT /v1/files/{sum}": answer(func(r *http.Request) (struct{}, error) {
			return struct{}{}, disk.Receive(r.Context(), r.PathValue("sum"), r.Body)
		}),
		"/v1/hush":        func(_ http.ResponseWriter, r *http.Request) error { k.hush.set(r.Method == http.MethodPut); return nil },
		"GET /v1/holding": answer(func(*http.Request) (int64, error) { return k.holding.Load(), nil }),
	} {
		routes.Handle(pattern, k.forPeers(serve))
	}
	when := func(r *http.Request) store.Version { return store.Version(r.URL.Query().Get("when")) }
	for pattern, serve := range map[string]handler{
		"GET /v1/objects/{key...}": answer(func(r *http.Request) (found object, err error) {
			found.Data, found.Version, err = k.whole.Get(r.Context(), r.PathValue("key"))
			return found, err
		}),
		"GET /v1/streams/{key...}": stream(func(r *http.Request) (io.ReadCloser, error) { return k.whole.Open(r.Context(), r.PathValue("key")) }),
		"PUT /v1/objects/{key...}": answer(func(r *http.Request) (stored object, err error) {
			data, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxObject))
			if err == nil {
				stored.Version, err = k.whole.Put(r.Context(), r.PathValue("key"), data, when(r))
			}
			return stored, err
		}),
		"DELETE /v1/objects/{key...}": answer(func(r *http.Request) (struct{}, error) {
			return struct{}{}, k.whole.Delete(r.Context(), r.PathValue("key"), when(r))
		}),
		"GET /v1/machines": answer(func(r *http.Request) ([]nodegroup.Machine, error) {
			roster, _, err := ReadRoster(r.Context(), k.whole)
			return roster.machines(), err
		}),
	} {
		routes.Handle(pattern, k.forMembers(serve))
	}
	return routes
}

func (k *keeper) forPeers(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if _, secret, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(secret), []byte(k.peers.secret)) != 1 {
			return nodegroup.ErrDenied
		}
		return serve(w, r)
	}
}

// forMembers goes by this host's own roster, so that a stranger costs the other hosts nothing. A
// member that it has yet to hear of asks another keeper.
func (k *keeper) forMembers(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		own := k.replica(r.Context())
		id, secret, _ := r.BasicAuth()
		seed, _ := hex.DecodeString(secret)
		member := own.roster.Member(id)
		if member == nil || len(seed) != ed25519.SeedSize || !member.Key.Equal(ed25519.NewKeyFromSeed(seed).Public()) || !allows(member.Role, r) {
			return nodegroup.ErrDenied
		}
		var keepers []netip.Addr
		for _, keeper := range own.Members {
			keepers = append(keepers, keeper.Address)
		}
		header, err := json.Marshal(keepers)
		if err != nil {
			return err
		}
		w.Header().Set(keepersHeader, string(header))
		return serve(w, r)
	}
}

// allows is the store's layout as rights.
func allows(role nodegroup.Role, r *http.Request) bool {
	key, reads := r.PathValue("key"), r.Method == http.MethodGet
	switch {
	case r.URL.Path == "/v1/machines":
		return role == nodegroup.Etcd
	case !fs.ValidPath(key):
		return false
	case reads && strings.HasPrefix(key, store.PublicPrefix):
		return true
	}
	return role == nodegroup.Etcd && (strings.HasPrefix(key, store.ControlPrefix) || reads && key == store.EtcdKeysKey)
}
