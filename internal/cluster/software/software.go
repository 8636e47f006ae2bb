// Package software puts the agent, bundles and images in a cluster's store, so that its machines
// need no other source, and updates the agents that run there.
package software

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

// Source is where node software comes from. *bundle.Source is one.
type Source interface {
	Resolve(ctx context.Context, want component.Versions) (component.Versions, error)
	Newest(ctx context.Context, minor string) (component.Versions, error)
	Fetch(ctx context.Context, versions component.Versions, arch string) (*bundle.Bundle, error)
}

// Repository is the software in one cluster's store.
type Repository struct {
	Store  store.Backend
	Source Source
	// Agent returns the path of a drover that runs on Linux machines of an architecture.
	Agent func(arch string) (string, error)
	// Checksums outlives the Repository, so that a command reads each agent once.
	Checksums *AgentChecksums
	// Home is the directory for temporary files.
	Home     string
	Progress report.Progress
}

// FindAgents finds this drover's agent for each architecture.
func (r Repository) FindAgents(architectures []string, settings boot.Settings) (map[string]state.AgentFile, error) {
	// Two builds of one release are equivalent, so colleagues do not undo each other's update.
	sameRelease := isRelease() && settings.AgentVersion == component.DroverVersion()
	agents := map[string]state.AgentFile{}
	for _, arch := range architectures {
		if stored, known := settings.Software[arch]; known && sameRelease {
			agents[arch] = state.AgentFile{File: stored.Agent}
			continue
		}
		agent, err := r.describeAgent(arch)
		if err != nil {
			return nil, err
		}
		agents[arch] = agent
	}
	return agents, nil
}

func isRelease() bool {
	version := component.DroverVersion()
	return version != component.DevelopmentVersion && !strings.HasSuffix(version, "dirty")
}

// AgentChecksums remembers each architecture's agent. The zero value is ready to use.
type AgentChecksums struct{ started sync.Map }

func (r Repository) describeAgent(arch string) (state.AgentFile, error) {
	describe, _ := r.Checksums.started.LoadOrStore(arch, sync.OnceValues(func() (state.AgentFile, error) {
		path, err := r.Agent(arch)
		if err != nil {
			return state.AgentFile{}, err
		}
		file, err := boot.DescribeFile(path, "drover", bundle.Program)
		return state.AgentFile{File: file, Path: path}, err
	}))
	return describe.(func() (state.AgentFile, error))()
}

// PrepareAgent takes the checksum that FindAgents is likely to need, which is a tenth of a second's work.
func (r Repository) PrepareAgent() {
	if !isRelease() {
		_, _ = r.describeAgent(runtime.GOARCH) // FindAgents reports the error, if it needs this agent
	}
}

// Fetch downloads the bundles that the store lacks, and returns the checksums of those and of the stored ones.
func (r Repository) Fetch(ctx context.Context, in state.Inputs) (fetched []*bundle.Bundle, sums map[state.BundleID]string, _ error) {
	sums = maps.Clone(in.Bundles)
	for _, id := range in.MissingBundles {
		software, err := r.Source.Fetch(ctx, id.Versions, id.Arch)
		if err != nil {
			return nil, nil, err
		}
		sums[id], err = boot.ManifestChecksum(software.Manifest)
		if err != nil {
			return nil, nil, err
		}
		fetched = append(fetched, software)
	}
	return fetched, sums, nil
}

// Upload stores agents and bundles. A manifest is written only after its files.
func (r Repository) Upload(ctx context.Context, agents map[string]state.AgentFile, fetched []*bundle.Bundle) error {
	present, err := r.Store.List(ctx, store.BlobPrefix)
	if err != nil {
		return err
	}
	uploads, uploadCtx := errgroup.WithContext(ctx)
	uploads.SetLimit(4)
	uploadOnce := func(file bundle.File, upload func() error) {
		if key := store.BlobKey(file.SHA256); !slices.Contains(present, key) {
			present = append(present, key)
			uploads.Go(upload)
		}
	}
	for _, agent := range agents {
		uploadOnce(agent.File, func() error { return r.uploadCopy(uploadCtx, agent.File, agent.Path) })
	}
	for _, software := range fetched {
		for _, file := range software.Manifest.Files {
			uploadOnce(file, func() error { return r.Store.Upload(uploadCtx, store.BlobKey(file.SHA256), software.Path(file)) })
		}
	}
	if err := uploads.Wait(); err != nil {
		return err
	}
	for _, software := range fetched {
		if _, err := boot.WriteManifest(ctx, r.Store, software.Manifest); err != nil {
			return err
		}
	}
	return nil
}

// ReadManifests reads the stored bundles of one set of versions, by architecture.
func (r Repository) ReadManifests(
	ctx context.Context, bundles map[state.BundleID]string, versions component.Versions, architectures ...string,
) (manifests map[string]bundle.Manifest, err error) {
	manifests = map[string]bundle.Manifest{}
	for _, arch := range architectures {
		if sum := bundles[state.BundleID{Versions: versions, Arch: arch}]; sum != "" {
			manifests[arch], err = boot.ReadManifest(ctx, r.Store, sum)
			if err != nil {
				return nil, err
			}
		}
	}
	return manifests, nil
}

// uploadCopy stores a file that its owner may change later, or is changing now.
func (r Repository) uploadCopy(ctx context.Context, file bundle.File, path string) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	staged, remove, err := r.Stage(in)
	if err != nil {
		return err
	}
	defer remove()
	if copied, err := boot.DescribeFile(staged, file.Name, file.Kind); err != nil || copied.SHA256 != file.SHA256 {
		return errors.Join(fmt.Errorf("%s changed while it was being read", path), err)
	}
	return r.Store.Upload(ctx, store.BlobKey(file.SHA256), staged)
}

// Prune deletes the software that nothing refers to any more.
func (r Repository) Prune(ctx context.Context, record state.Record, settings boot.Settings) error {
	manifests := sets.New(slices.Collect(maps.Values(record.Bundles))...)
	for _, revision := range record.AllRevisions() {
		manifests.Insert(revision.Bundle)
	}
	// The revisions of a hosted cluster have no bundle.
	manifests.Delete("")
	var used []bundle.File
	for _, software := range settings.Software {
		used = slices.Concat(used, software.Images(), []bundle.File{software.Agent})
	}
	for sum := range manifests {
		manifest, err := boot.ReadManifest(ctx, r.Store, sum)
		if err != nil {
			return err
		}
		used = slices.Concat(used, manifest.Files, []bundle.File{{SHA256: sum}})
	}
	images, _, err := r.loadedImages(ctx)
	if err != nil {
		return err
	}
	for _, image := range images {
		used = append(used, image.File)
	}
	keys, err := r.Store.List(ctx, store.BlobPrefix)
	for _, key := range keys {
		if err == nil && !slices.ContainsFunc(used, func(file bundle.File) bool { return store.BlobKey(file.SHA256) == key }) {
			err = r.Store.Delete(ctx, key, store.Always)
		}
	}
	return err
}

// LoadImage puts an image archive on every node, present and future, and returns its tags.
func (r Repository) LoadImage(ctx context.Context, infra provider.Cluster, path string) (tags []string, _ error) {
	file, err := boot.DescribeFile(path, filepath.Base(path), bundle.Image)
	if err != nil {
		return nil, err
	}
	// It is listed only once a node has imported it, since a bad archive in the list would stop
	// every later machine from joining.
	err = report.Step(r.Progress, file.Name, "upload", func() error {
		if err := r.uploadCopy(ctx, file, path); err != nil {
			return err
		}
		tags, err = remote.RunOnControlPlane(ctx, infra, boot.ImportImage, file.SHA256)
		if err != nil {
			return fmt.Errorf("%s could not be imported; it must be an image archive, as from `docker save NAME:TAG`: %w", file.Name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	images, version, err := r.loadedImages(ctx)
	if err != nil {
		return nil, err
	}
	loaded := boot.LoadedImage{File: file, Tags: tags}
	if len(images) > 0 {
		loaded.Serial = images[len(images)-1].Serial + 1
	}
	// An older archive stays while it has a tag that this one lacks.
	images = slices.DeleteFunc(images, func(older boot.LoadedImage) bool { return sets.New(tags...).HasAll(older.Tags...) })
	if _, err := store.Write(ctx, r.Store, boot.ImagesKey, append(images, loaded), version); err != nil {
		return nil, err
	}
	return tags, report.Step(r.Progress, file.Name, "import", func() error { return SyncImages(ctx, infra) })
}

func (r Repository) loadedImages(ctx context.Context) ([]boot.LoadedImage, store.Version, error) {
	images, version, err := store.Read[[]boot.LoadedImage](ctx, r.Store, boot.ImagesKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil, store.IfAbsent, nil
	}
	return images, version, err
}

// SyncImages makes every running machine import what it lacks, without waiting for its next poll.
func SyncImages(ctx context.Context, infra provider.Cluster) error {
	inventory, err := infra.Nodes.List(ctx)
	if err != nil {
		return err
	}
	// A machine that is still booting imports them before it joins.
	booted := slices.DeleteFunc(remote.Running(inventory), func(m nodegroup.Machine) bool { return !m.Boot.Done })
	return remote.Broadcast(ctx, infra, booted, boot.SyncImages)
}
