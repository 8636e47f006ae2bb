//go:build linux

package supervisor

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/store"
)

func under(key, prefix string) bool { return fs.ValidPath(key) && strings.HasPrefix(key, prefix) }

func mayRead(role nodegroup.Role, key string) bool {
	return under(key, store.PublicPrefix) || mayWrite(role, key) || role == nodegroup.Etcd && key == store.EtcdKeysKey ||
		role == nodegroup.ControlPlane && (under(key, store.KeysPrefix) || under(key, store.LocksPrefix))
}

func mayWrite(role nodegroup.Role, key string) bool {
	return (role == nodegroup.ControlPlane || role == nodegroup.Etcd) && under(key, store.ControlPrefix)
}

// serveStore gives a machine the part of the store that its role may have.
func serveStore(mux *http.ServeMux, backend store.Dir, role nodegroup.Role) {
	localnode.Get.Handle(mux, func(ctx context.Context, key string) (object localnode.Object, err error) {
		if err = allow(role, mayRead(role, key)); err == nil {
			object.Data, object.Version, err = backend.Get(ctx, key)
		}
		return object, err
	})
	localnode.List.Handle(mux, func(ctx context.Context, prefix string) ([]string, error) {
		keys, err := backend.List(ctx, prefix)
		return slices.DeleteFunc(keys, func(key string) bool { return !mayRead(role, key) }), err
	})
	localnode.Put.Handle(mux, func(ctx context.Context, object localnode.Object) (version store.Version, err error) {
		if err = allow(role, mayWrite(role, object.Key)); err == nil {
			version, err = backend.Put(ctx, object.Key, object.Data, object.Version)
		}
		return version, err
	})
	localnode.Delete.Handle(mux, func(ctx context.Context, object localnode.Object) (_ localnode.None, err error) {
		if err = allow(role, mayWrite(role, object.Key)); err == nil {
			err = backend.Delete(ctx, object.Key, object.Version)
		}
		return localnode.None{}, err
	})
	mux.HandleFunc("PUT /"+localnode.StorePath+"{key...}", func(w http.ResponseWriter, r *http.Request) {
		err := allow(role, mayWrite(role, r.PathValue("key")))
		if err == nil {
			err = backend.Receive(r.PathValue("key"), r.Body)
		}
		if err != nil {
			localnode.WriteError(w, err)
		}
	})
	mux.HandleFunc("GET /"+localnode.StorePath+"{key...}", func(w http.ResponseWriter, r *http.Request) {
		err := allow(role, mayRead(role, r.PathValue("key")))
		if err == nil {
			err = sendObject(r.Context(), w, backend, r.PathValue("key"))
		}
		if err != nil {
			localnode.WriteError(w, err)
		}
	})
}

func sendObject(ctx context.Context, w http.ResponseWriter, backend store.Dir, key string) error {
	object, err := backend.Open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	// A known length lets the kernel do the copying, and shows the reader a cut.
	if file, ok := object.(fs.File); ok {
		if info, err := file.Stat(); err == nil {
			w.Header().Set("Content-Length", fmt.Sprint(info.Size()))
		}
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, object)
	return nil
}
