package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// Load puts an image archive on every node, present and future, and returns the names in it.
func (c *Cluster) Load(ctx context.Context, path string) (tags []string, err error) {
	err = c.locked(ctx, "load", func(ctx context.Context, s *session) (err error) {
		tags, err = s.load(ctx, path)
		return err
	})
	return tags, err
}

func (s *session) load(ctx context.Context, path string) ([]string, error) {
	file, err := boot.DescribeFile(path, filepath.Base(path), bundle.Image)
	if err != nil {
		return nil, err
	}
	// It goes on the list only once a node has taken it, since a bad archive there would stop
	// every later machine from joining.
	var tags []string
	err = s.step(file.Name, "upload", func() error {
		if err := s.uploadCopy(ctx, file, path); err != nil {
			return err
		}
		if tags, err = orderControlPlane(ctx, s, boot.ImportImage, file.SHA256); err != nil {
			return fmt.Errorf("%s could not be imported; it must be an image archive, as from `docker save NAME:TAG`: %w", file.Name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	images, listed, err := s.loadedImages(ctx)
	if err != nil {
		return nil, err
	}
	loaded := boot.LoadedImage{File: file, Tags: tags}
	if len(images) > 0 {
		loaded.Serial = images[len(images)-1].Serial + 1
	}
	images = slices.DeleteFunc(images, func(older boot.LoadedImage) bool {
		return !slices.ContainsFunc(older.Tags, func(tag string) bool { return !slices.Contains(tags, tag) })
	})
	if _, err := store.Write(ctx, s.store, boot.ImagesKey, append(images, loaded), listed); err != nil {
		return nil, err
	}
	return tags, s.step(file.Name, "import", func() error { return s.syncImages(ctx) })
}

func (s *session) loadedImages(ctx context.Context) ([]boot.LoadedImage, store.Version, error) {
	images, version, err := store.Read[[]boot.LoadedImage](ctx, s.store, boot.ImagesKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil, store.IfAbsent, nil
	}
	return images, version, err
}

// syncImages has every running machine import what it lacks, without waiting for its next look.
func (s *session) syncImages(ctx context.Context) error {
	fleet, err := s.site.Nodes.List(ctx)
	if err != nil {
		return err
	}
	// One that is still booting imports them before it joins.
	return s.orderAll(ctx, slices.DeleteFunc(liveMachines(fleet), func(m nodegroup.Machine) bool { return !m.Boot.Done }), boot.SyncImages)
}
