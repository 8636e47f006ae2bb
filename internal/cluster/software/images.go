package software

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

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
	images = slices.DeleteFunc(images, func(older boot.LoadedImage) bool {
		return !slices.ContainsFunc(older.Tags, func(tag string) bool { return !slices.Contains(tags, tag) })
	})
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
