package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider"
)

// Update is a field of the file that has a newer value.
type Update struct{ Path, From, To string }

// NewerImages lists the machines for which the cloud has a newer image than they are pinned to.
func (c *Cluster) NewerImages(ctx context.Context) (updates []Update, err error) {
	s, err := c.openOrEmpty(ctx)
	if err != nil {
		return nil, err
	}
	if hosted, is := s.hosted(); is {
		return s.newerHostedImages(ctx, hosted)
	}
	if s.site.Catalog == nil {
		return nil, nil
	}
	if err := s.consultCatalogue(ctx); err != nil {
		return nil, err
	}
	wanted, newest := instances(c.File, s.site.Bastion), map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		instance, arch := s.catalogue.resolve(wanted[path])
		if newest[instance.Image] == "" {
			if newest[instance.Image], err = s.site.Catalog.NewestImage(ctx, arch, instance.Image); err != nil {
				return nil, err
			}
		}
		if newest[instance.Image] != instance.Image {
			updates = append(updates, Update{path + ".image", instance.Image, newest[instance.Image]})
		}
	}
	return updates, nil
}

func (s *session) newerHostedImages(ctx context.Context, hosted provider.ManagedControlPlane) (updates []Update, err error) {
	if s.plane, err = hosted.Versions(ctx); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(s.File.Pools)) {
		// Its image may be of the version before, which is what an update mends.
		pool := s.File.Pools[name]
		image := pool.Image
		pool.Image = ""
		line, err := hosted.ImageFamily(ctx, pool, s.hostedVersion(name))
		if err != nil {
			return nil, s.blame("pools."+name, err)
		}
		image = cmp.Or(image, s.record.Images[line.Name])
		newest, err := s.site.Catalog.NewestImage(ctx, line.Name, image)
		if err != nil {
			return nil, s.blame("pools."+name, err)
		}
		if newest != image {
			updates = append(updates, Update{"pools." + name + ".image", image, newest})
		}
	}
	return updates, nil
}

func (c *Cluster) newestHostedPatch(ctx context.Context) (string, error) {
	s, err := c.openOrEmpty(ctx)
	if err != nil {
		return "", err
	}
	hosted, _ := s.hosted()
	if s.plane, err = hosted.Versions(ctx); err != nil || !s.plane.HasPatches {
		return c.File.Kubernetes, err
	}
	newest := s.hostedVersion("")
	for _, offered := range s.plane.Offered {
		if component.Series(offered) == component.Series(newest) && component.Compare(offered, newest) > 0 && (!c.File.Attached() || component.Compare(offered, s.plane.Running) <= 0) {
			newest = offered
		}
	}
	return newest, nil
}

// openOrEmpty lets a file be updated before its cluster exists.
func (c *Cluster) openOrEmpty(ctx context.Context) (*session, error) {
	s, err := c.open(ctx)
	if errors.Is(err, ErrNoCluster) {
		s.site, err = c.Provider.Open(provider.Identity{}), nil
	}
	return s, err
}

// NewestPatch is the latest patch of the release that the file names, or else that the cluster
// runs. It is never older than either.
func (c *Cluster) NewestPatch(ctx context.Context) (string, error) {
	if c.File.Hosted() {
		return c.newestHostedPatch(ctx)
	}
	s, err := c.open(ctx)
	if err != nil && !errors.Is(err, ErrNoCluster) {
		return "", err
	}
	want, err := s.clusterVersions("", s.offline)
	if want.Kubernetes == "" {
		want, err = c.Source.Resolve(ctx, want)
	}
	if err != nil {
		return "", err
	}
	newest, err := c.Source.Newest(ctx, component.Series(want.Kubernetes))
	if err == nil && component.Compare(newest.Kubernetes, want.Kubernetes) < 0 {
		return want.Kubernetes, nil
	}
	return newest.Kubernetes, err
}
