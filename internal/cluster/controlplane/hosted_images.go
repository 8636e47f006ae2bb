package controlplane

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider"
)

// ReadCatalog finds each pool's image family, and pins an image of each line that is new.
func (h hosted) ReadCatalog(ctx context.Context, stored state.Stored) (state.Catalog, error) {
	record := stored.Record
	catalog, uses, err := h.readFamilies(ctx, record)
	if err != nil {
		return catalog, err
	}
	if err := h.pinImages(ctx, record, uses, &catalog); err != nil {
		return catalog, h.explainNoImage(record, catalog.Managed, err)
	}
	for _, use := range uses {
		if use.written == "" {
			continue
		}
		if _, err := h.readFamily(ctx, record, catalog.Managed, use.pool, use.resolve(catalog)); err != nil {
			return catalog, err
		}
	}
	return catalog, nil
}

// readFamilies does not check the file's images, which may be for the previous version.
func (h hosted) readFamilies(ctx context.Context, record state.Record) (catalog state.Catalog, uses []imageUse, err error) {
	catalog = state.Catalog{Arch: record.Arch, Families: map[string]provider.ImageFamily{}}
	catalog.Managed, err = h.managed.Versions(ctx)
	if err != nil {
		return catalog, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(h.File.Pools)) {
		family, err := h.readFamily(ctx, record, catalog.Managed, name, "")
		if err != nil {
			return catalog, nil, err
		}
		catalog.Families[name] = family
		use := h.newImageUse("pools."+name, name, h.File.Pools[name].Image, family.Name, family.Arch)
		if use.named {
			// An image has the kubelet, so an upgrade looks the line up again.
			use.key += " for " + h.version(record, catalog.Managed, name)
		}
		use.named = use.named || family.ExcludesID
		uses = append(uses, use)
	}
	return catalog, uses, nil
}

// readFamily also checks that an image, if one is given, suits the pool.
func (h hosted) readFamily(
	ctx context.Context, record state.Record, cloud provider.ManagedVersions, name, id string,
) (provider.ImageFamily, error) {
	pool := h.File.Pools[name]
	pool.Image = id
	family, err := h.managed.ImageFamily(ctx, pool, h.version(record, cloud, name))
	// The provider warns of an image that has gone since machines were given it.
	if gone := errors.Is(err, provider.ErrNoImage) && record.UsesImage(id); err != nil && !gone {
		return family, h.explainNoImage(record, cloud, provider.Positioned(h.File, "pools."+name, err))
	}
	return family, nil
}

// explainNoImage prefers to say that the cloud does not offer the version, for which it then has no images.
func (h hosted) explainNoImage(record state.Record, cloud provider.ManagedVersions, err error) error {
	return cmp.Or(h.checkOffered(h.version(record, cloud, ""), cloud), err)
}

func (h hosted) Images(ctx context.Context, stored state.Stored) ([]Image, error) {
	catalog, uses, err := h.readFamilies(ctx, stored.Record)
	if err != nil {
		return nil, err
	}
	return h.findSuitableSuccessors(ctx, stored.Record, catalog.Managed, uses)
}

func (h hosted) FollowedImages(ctx context.Context, stored state.Stored) ([]FollowedImage, error) {
	catalog, uses, err := h.readFamilies(ctx, stored.Record)
	if err != nil {
		return nil, err
	}
	images, err := h.findSuitableSuccessors(ctx, stored.Record, catalog.Managed, followedByPools(uses))
	return followedImages(images), err
}

// findSuitableSuccessors refuses a line that has moved on to an image which the pool cannot run.
func (h hosted) findSuitableSuccessors(
	ctx context.Context, record state.Record, cloud provider.ManagedVersions, uses []imageUse,
) ([]Image, error) {
	images, err := h.findSuccessors(ctx, record, uses)
	if err != nil {
		return nil, err
	}
	for _, image := range images {
		if !image.Named {
			continue
		}
		if _, err := h.readFamily(ctx, record, cloud, image.Pool, image.Newest); err != nil {
			return nil, err
		}
	}
	return images, nil
}
