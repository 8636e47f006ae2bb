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

func (k *hostDaemon) serve(ctx context.Context, listener net.Listener) error {
	config, err := join.ServerTLS(k.local.Load().keys.Join)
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
		for code, known := range errorByStatus {
			if errors.Is(err, known) && !errors.Is(err, quorum.ErrNoQuorum) {
				status = code
			}
		}
		http.Error(w, err.Error(), status)
	}
}

func jsonHandler[T any](do func(r *http.Request) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		value, err := do(r)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(value)
	}
}

func streamHandler(open func(r *http.Request) (io.ReadCloser, error)) handler {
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

// maxObjectSize bounds what a host of etcd may write.
const maxObjectSize = 64 << 10

func (k *hostDaemon) routes() http.Handler {
	disk, routes := k.local.Load().disk, http.NewServeMux()
	for pattern, serve := range map[string]handler{
		"POST /v1/vote": jsonHandler(func(r *http.Request) (quorum.State, error) {
			var request quorum.Request
			if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
				return quorum.State{}, err
			}
			return disk.Vote(r.Context(), request)
		}),
		"GET /v1/files":       jsonHandler(func(r *http.Request) ([]string, error) { return disk.Files(r.Context()) }),
		"GET /v1/files/{sum}": streamHandler(func(r *http.Request) (io.ReadCloser, error) { return disk.Open(r.Context(), r.PathValue("sum")) }),
		"PUT /v1/files/{sum}": jsonHandler(func(r *http.Request) (struct{}, error) {
			return struct{}{}, disk.Receive(r.Context(), r.PathValue("sum"), r.Body)
		}),
		"/v1/hush": func(_ http.ResponseWriter, r *http.Request) error {
			k.pause.set(r.Method == http.MethodPut)
			return nil
		},
		"GET /v1/holding": jsonHandler(func(*http.Request) (int64, error) { return k.vipSince.Load(), nil }),
	} {
		routes.Handle(pattern, k.requirePeer(serve))
	}
	when := func(r *http.Request) store.Version { return store.Version(r.URL.Query().Get("when")) }
	for pattern, serve := range map[string]handler{
		"GET /v1/objects/{key...}": jsonHandler(func(r *http.Request) (found object, err error) {
			found.Data, found.Version, err = k.store.Get(r.Context(), r.PathValue("key"))
			return found, err
		}),
		"GET /v1/streams/{key...}": streamHandler(func(r *http.Request) (io.ReadCloser, error) { return k.store.Open(r.Context(), r.PathValue("key")) }),
		"PUT /v1/objects/{key...}": jsonHandler(func(r *http.Request) (stored object, err error) {
			data, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxObjectSize))
			if err == nil {
				stored.Version, err = k.store.Put(r.Context(), r.PathValue("key"), data, when(r))
			}
			return stored, err
		}),
		"DELETE /v1/objects/{key...}": jsonHandler(func(r *http.Request) (struct{}, error) {
			return struct{}{}, k.store.Delete(r.Context(), r.PathValue("key"), when(r))
		}),
		"GET /v1/machines": jsonHandler(func(r *http.Request) ([]nodegroup.Machine, error) {
			roster, _, err := ReadRegistry(r.Context(), k.store)
			return roster.machines(), err
		}),
	} {
		routes.Handle(pattern, k.requireMember(serve))
	}
	return routes
}

func (k *hostDaemon) requirePeer(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if _, secret, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(secret), []byte(k.peers.secret)) != 1 {
			return nodegroup.ErrDenied
		}
		return serve(w, r)
	}
}

// requireMember goes by this host's own roster, so that a stranger costs the other hosts nothing. A
// member that it has yet to hear of asks another keeper.
func (k *hostDaemon) requireMember(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		own := k.refreshLocal(r.Context())
		id, secret, _ := r.BasicAuth()
		seed, _ := hex.DecodeString(secret)
		member := own.registry.Member(id)
		if member == nil || len(seed) != ed25519.SeedSize || !member.Key.Equal(ed25519.NewKeyFromSeed(seed).Public()) || !isAllowed(member.Role, r) {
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
		w.Header().Set(daemonsHeader, string(header))
		return serve(w, r)
	}
}

// isAllowed is the store's layout as rights.
func isAllowed(role nodegroup.Role, r *http.Request) bool {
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
