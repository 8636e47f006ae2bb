package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

const (
	cniDir = "/opt/cni/bin"
	// pluginsPath lists drover's files in cniDir, which is shared, so that Reset removes only those.
	pluginsPath = hostos.StateDir + "/plugins"
)

// needs is false for a file that only other roles use.
func (a *agent) needs(file bundle.File) bool {
	return !file.ControlPlane || a.isControlPlane() || a.Role == nodegroup.Etcd && file.Name == "etcd"
}

func (a *agent) installPrograms(ctx context.Context) error {
	dirs := map[bundle.Kind]string{bundle.Program: boot.BinDir, bundle.CNIPlugin: cniDir}
	var plugins []byte
	for _, file := range a.manifest.Files {
		if file.Kind == bundle.CNIPlugin {
			plugins = fmt.Appendln(plugins, filepath.Join(cniDir, filepath.Base(file.Name)))
		}
	}
	if err := hostos.WriteFile(pluginsPath, plugins, 0o600); err != nil {
		return err
	}
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(4)
	for _, file := range a.manifest.Files {
		if dir, wanted := dirs[file.Kind]; wanted && a.needs(file) {
			downloads.Go(func() error { return a.download(ctx, file, filepath.Join(dir, filepath.Base(file.Name))) })
		}
	}
	return downloads.Wait()
}

// download puts a file in place only if its checksum is right.
func (a *agent) download(ctx context.Context, file bundle.File, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return task.Wait(ctx, file.Name+" to download", func() error {
		blob, err := a.platform.Store.Open(ctx, store.BlobKey(file.SHA256))
		if errors.Is(err, store.ErrNotFound) {
			return task.Fatal(fmt.Errorf("downloading %s: %w", file.Name, err))
		}
		if err != nil {
			return err
		}
		defer blob.Close()
		return saveVerified(blob, file, path)
	})
}

func saveVerified(blob io.Reader, file bundle.File, path string) error {
	partial, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return task.Fatal(err)
	}
	defer os.Remove(partial.Name())
	hash := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(partial, hash), blob, make([]byte, 256<<10))
	if err == nil && file.Kind != bundle.Image {
		err = partial.Sync()
	}
	if err := errors.Join(err, partial.Close()); err != nil {
		if _, isDiskError := errors.AsType[*os.PathError](err); isDiskError {
			return task.Fatal(err)
		}
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); sum != file.SHA256 {
		return task.Fatal(fmt.Errorf("%s in the store is damaged: its checksum is %s, and should be %s", file.Name, sum, file.SHA256))
	}
	return os.Rename(partial.Name(), path)
}
