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

func (d *hostDaemon) serve(ctx context.Context, listener net.Listener) error {
	config, err := join.ServerTLS(d.store.local(ctx).JoinCA)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: d.routes(), TLSConfig: config, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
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
			panic(http.ErrAbortHandler) // so that the client sees that it is incomplete
		}
		return nil
	}
}

// maxObjectSize limits what an etcd host may write.
const maxObjectSize = 64 << 10

func (d *hostDaemon) routes() http.Handler {
	routes := http.NewServeMux()
	for pattern, serve := range map[string]handler{
		"POST /v1/vote": jsonHandler(func(r *http.Request) (quorum.State, error) {
			var request quorum.Request
			if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
				return quorum.State{}, err
			}
			return d.replica.Vote(r.Context(), request)
		}),
		"GET /v1/files": jsonHandler(func(r *http.Request) ([]string, error) { return d.replica.Files(r.Context()) }),
		"GET /v1/files/{sum}": streamHandler(func(r *http.Request) (io.ReadCloser, error) {
			return d.replica.Open(r.Context(), r.PathValue("sum"))
		}),
		"PUT /v1/files/{sum}": jsonHandler(func(r *http.Request) (struct{}, error) {
			return struct{}{}, d.replica.Receive(r.Context(), r.PathValue("sum"), r.Body)
		}),
		"/v1/hush": func(_ http.ResponseWriter, r *http.Request) error {
			d.pause.set(r.Method == http.MethodPut)
			return nil
		},
		"GET /v1/holding": jsonHandler(func(*http.Request) (int64, error) { return d.vipSince.Load(), nil }),
	} {
		routes.Handle(pattern, d.requirePeer(serve))
	}
	when := func(r *http.Request) store.Version { return store.Version(r.URL.Query().Get("when")) }
	for pattern, serve := range map[string]handler{
		"GET /v1/objects/{key...}": jsonHandler(func(r *http.Request) (found object, err error) {
			found.Data, found.Version, err = d.store.Get(r.Context(), r.PathValue("key"))
			return found, err
		}),
		"GET /v1/streams/{key...}": streamHandler(func(r *http.Request) (io.ReadCloser, error) {
			return d.store.Open(r.Context(), r.PathValue("key"))
		}),
		"PUT /v1/objects/{key...}": jsonHandler(func(r *http.Request) (stored object, err error) {
			data, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxObjectSize))
			if err == nil {
				stored.Version, err = d.store.Put(r.Context(), r.PathValue("key"), data, when(r))
			}
			return stored, err
		}),
		"DELETE /v1/objects/{key...}": jsonHandler(func(r *http.Request) (struct{}, error) {
			return struct{}{}, d.store.Delete(r.Context(), r.PathValue("key"), when(r))
		}),
		"GET /v1/machines": jsonHandler(func(r *http.Request) ([]nodegroup.Machine, error) {
			registry, _, err := ReadRegistry(r.Context(), d.store)
			return registry.machines(), err
		}),
	} {
		routes.Handle(pattern, d.requireMember(serve))
	}
	return routes
}

func (d *hostDaemon) requirePeer(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if _, secret, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(secret), []byte(d.peers.secret)) != 1 {
			return nodegroup.ErrDenied
		}
		return serve(w, r)
	}
}

// requireMember checks the caller against this host's local registry, so that an unknown caller costs
// the other hosts nothing. A member that is not in it yet tries another daemon.
func (d *hostDaemon) requireMember(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		local := d.store.local(r.Context())
		id, secret, _ := r.BasicAuth()
		seed, _ := hex.DecodeString(secret)
		member := local.Registry.Member(id)
		authentic := member != nil && len(seed) == ed25519.SeedSize && member.Key.Equal(ed25519.NewKeyFromSeed(seed).Public())
		if !authentic || !isAllowed(member.Role, r) {
			return nodegroup.ErrDenied
		}
		var daemons []netip.Addr
		for _, daemon := range local.Daemons {
			daemons = append(daemons, daemon.Address)
		}
		header, err := json.Marshal(daemons)
		if err != nil {
			return err
		}
		w.Header().Set(daemonsHeader, string(header))
		return serve(w, r)
	}
}

// isAllowed applies the permissions that the store's key prefixes define.
func isAllowed(role nodegroup.Role, r *http.Request) bool {
	key := r.PathValue("key")
	reads := r.Method == http.MethodGet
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
