package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

// publishSoftware puts the bundle and the agent in the store, so that machines need nothing else.
func (w *work) publishSoftware(ctx context.Context) error {
	var fetched []*bundle.Bundle
	fetches, fetchCtx := errgroup.WithContext(ctx)
	fetches.Go(func() error {
		slow := ""
		if w.site.PrepareImage == nil {
			return nil
		}
		err := w.site.PrepareImage(fetchCtx, func(doing string) { slow = doing; w.Progress.Step("machine image", doing, false) })
		if slow != "" && err == nil {
			w.Progress.Step("machine image", slow, true)
		}
		return err
	})
	fetches.Go(func() error {
		for _, missing := range w.missingBundles() {
			software, err := w.Source.Fetch(fetchCtx, missing.Versions, missing.arch)
			if err != nil {
				return err
			}
			fetched = append(fetched, software)
		}
		return nil
	})
	if err := fetches.Wait(); err != nil {
		return errors.Join(err, w.forgetUncreated(ctx))
	}
	if len(fetched) > 0 || w.agentsDiffer() {
		if err := w.step("node software", "upload", func() error { return w.upload(ctx, fetched) }); err != nil {
			return err
		}
	}
	if !w.exists() {
		// The download takes long, and the keys that are written next would replace another run's.
		err := store.ConfirmLease(ctx)
		if err != nil {
			return err
		}
	}
	if w.isHosted() {
		return nil
	}
	for arch := range w.agents {
		manifest, err := boot.ReadManifest(ctx, w.store, w.bundles[flavour{w.versions, arch}])
		if err != nil {
			return err
		}
		w.manifests[arch] = manifest
	}
	return nil
}

// forgetUncreated erases a store that has only this run's lock, so that a failed or interrupted
// first download leaves nothing behind.
func (w *work) forgetUncreated(ctx context.Context) error {
	if w.exists() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	// Without the lock, someone else may have created the cluster since this run looked.
	err := store.ConfirmLease(ctx)
	if err != nil {
		return err
	}
	return w.Provider.DeleteStore(ctx)
}

// flavour tells one bundle from another.
type flavour struct {
	component.Versions
	arch string
}

func (p pool) flavour() flavour { return flavour{p.versions, p.arch} }

// agentFile is a drover for machines, and where it is on this one.
type agentFile struct {
	bundle.File
	path string
}

// findAgents finds one for every architecture that a machine has, or will have.
func (w *work) findAgents() error {
	w.agents = map[string]agentFile{}
	for _, arch := range w.architectures() {
		w.agents[arch] = agentFile{}
	}
	// Two builds of one release are as good as each other, so colleagues do not undo each other's.
	release := component.DroverVersion()
	sameRelease := w.settings.AgentVersion == release && release != component.DevelopmentVersion && !strings.HasSuffix(release, "dirty")
	for arch := range w.agents {
		if stored, known := w.settings.Software[arch]; known && sameRelease {
			w.agents[arch] = agentFile{File: stored.Agent}
			continue
		}
		path, err := w.Agent(arch)
		if err != nil {
			return err
		}
		file, err := boot.DescribeFile(path, "drover", bundle.Program)
		if err != nil {
			return err
		}
		w.agents[arch] = agentFile{file, path}
	}
	return nil
}

func (w *work) architectures() []string {
	if w.isHosted() {
		return w.attendedArchitectures()
	}
	all := []string{w.record.Arch}
	for _, p := range w.allPools() {
		all = append(all, p.arch)
	}
	for _, pool := range w.record.Pools {
		for _, revision := range pool.Revisions {
			all = append(all, revision.Arch)
		}
	}
	return all
}

func (w *work) agentsDiffer() bool {
	for arch, agent := range w.agents {
		if software := w.settings.Software[arch]; agent.File != software.Agent || software.NextAgent.SHA256 != "" {
			return true
		}
	}
	return false
}

// allPools are those that need a revision in the record.
func (w *work) allPools() []pool {
	pools := slices.DeleteFunc(slices.Clone(w.pools), func(p pool) bool { return p.deleted })
	if interim, needed := w.interimEtcd(); needed {
		pools = append(pools, interim)
	}
	return pools
}

func (w *work) missingBundles() []flavour {
	var wanted []flavour
	// Every node runs the system's images of the cluster's own version.
	for _, arch := range slices.Sorted(maps.Keys(w.agents)) {
		wanted = append(wanted, flavour{w.versions, arch})
	}
	for _, p := range w.allPools() {
		if _, stored := w.record.Pools[p.name].Revisions[p.revision]; !stored && !slices.Contains(wanted, p.flavour()) {
			wanted = append(wanted, p.flavour())
		}
	}
	return slices.DeleteFunc(wanted, func(f flavour) bool { return w.bundles[f] != "" || w.isHosted() })
}

func (w *work) upload(ctx context.Context, fetched []*bundle.Bundle) error {
	present, err := w.store.List(ctx, store.BlobPrefix)
	if err != nil {
		return err
	}
	uploads, uploadCtx := errgroup.WithContext(ctx)
	uploads.SetLimit(4)
	agents := slices.DeleteFunc(slices.Collect(maps.Values(w.agents)), func(agent agentFile) bool { return slices.Contains(present, store.BlobKey(agent.SHA256)) })
	for _, agent := range agents {
		present = append(present, store.BlobKey(agent.SHA256))
		uploads.Go(func() error { return w.uploadCopy(uploadCtx, agent.File, agent.path) })
	}
	for _, software := range fetched {
		for _, file := range software.Manifest.Files {
			if key := store.BlobKey(file.SHA256); !slices.Contains(present, key) {
				present = append(present, key)
				uploads.Go(func() error { return w.store.Upload(uploadCtx, key, software.Path(file)) })
			}
		}
	}
	err = uploads.Wait()
	for _, software := range fetched {
		if err == nil {
			w.bundles[flavour{software.Manifest.Versions, software.Manifest.Arch}], err = boot.WriteManifest(ctx, w.store, software.Manifest)
		}
	}
	return err
}

// uploadCopy stores a file that its owner may change later, or is changing now.
func (s *session) uploadCopy(ctx context.Context, file bundle.File, path string) error {
	staged, remove, err := s.scratchFile()
	if err != nil {
		return err
	}
	defer remove()
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	if err := errors.Join(err, out.Sync(), out.Close()); err != nil {
		return err
	}
	if copied, err := boot.DescribeFile(staged, file.Name, file.Kind); err != nil || copied.SHA256 != file.SHA256 {
		return errors.Join(fmt.Errorf("%s changed while it was being read", path), err)
	}
	return s.store.Upload(ctx, store.BlobKey(file.SHA256), staged)
}

// pruneBlobs deletes the software that nothing refers to any more.
func (w *work) pruneBlobs(ctx context.Context) error {
	manifests := map[string]bool{}
	for _, sum := range w.record.Bundles {
		manifests[sum] = true
	}
	for _, pool := range w.record.Pools {
		for _, revision := range pool.Revisions {
			manifests[revision.Bundle] = true
		}
	}
	delete(manifests, "") // a hosted cluster has none
	var files []bundle.File
	for _, software := range w.settings.Software {
		files = append(append(files, software.Agent), software.Images()...)
	}
	for sum := range manifests {
		manifest, err := boot.ReadManifest(ctx, w.store, sum)
		if err != nil {
			return err
		}
		files = append(append(files, bundle.File{SHA256: sum}), manifest.Files...)
	}
	images, _, err := w.loadedImages(ctx)
	if err != nil {
		return err
	}
	for _, image := range images {
		files = append(files, image.File)
	}
	keys, err := w.store.List(ctx, store.BlobPrefix)
	for _, key := range keys {
		if err == nil && !slices.ContainsFunc(files, func(file bundle.File) bool { return store.BlobKey(file.SHA256) == key }) {
			err = w.store.Delete(ctx, key, store.Always)
		}
	}
	return err
}
