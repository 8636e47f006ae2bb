package maintenance

import (
	"cmp"
	"context"
	"slices"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/spec"
)

// Catalog returns the control plane of a variant of the file, to ask what is newest.
type Catalog func(*spec.Cluster) controlplane.ControlPlane

// FindUpdates adds the images and patches that the file follows. After an error, the goal has what could be looked up.
func (g *Goal) FindUpdates(ctx context.Context, catalog Catalog, stored state.Stored, withPatches bool) error {
	g.takesCA = true
	wanted := g.file.Maintenance
	var images []controlplane.FollowedImage
	var imagesErr, patchesErr error
	if wanted.UpdatesImages() || wanted.UpdatesPatches() && g.file.Hosted() {
		images, imagesErr = catalog(g.fileWithLines(func(poolGoal) bool { return true })).FollowedImages(ctx, stored)
	}
	g.findFollowers(images)
	if wanted.UpdatesPatches() && withPatches {
		patchesErr = g.findPatches(ctx, catalog, stored)
	}
	if wanted.UpdatesImages() {
		g.takeImages(images)
	}
	return cmp.Or(imagesErr, patchesErr)
}

// isHalfway is true of a pool whose update has passed its canary, and is not yet good. It finishes that first.
func (g *Goal) isHalfway(pool string) bool {
	stored := g.record.Pools[pool]
	return stored.Passed != "" || stored.Joined != ""
}

// findFollowers leaves out a pool for which the file resolves to another image than was applied. That is for `up`.
func (g *Goal) findFollowers(images []controlplane.FollowedImage) {
	for _, image := range images {
		pool, applied := g.pools[image.Pool]
		if applied && image.Pinned == pool.base.Template.Image {
			pool.follows = image.Follows
			g.pools[image.Pool] = pool
		}
	}
}

func (g *Goal) takeImages(images []controlplane.FollowedImage) {
	for _, image := range images {
		pool := g.pools[image.Pool]
		// An upgraded control plane cannot be rolled back, so it tries an image only by itself.
		waits := isControl(image.Pool) && g.patches(image.Pool) || g.isHalfway(image.Pool)
		hasNewer := pool.follows != "" && image.Newest != pool.base.Template.Image
		if hasNewer && !waits && !g.isRejected("image", image.Newest) {
			pool.image = image.Newest
			g.pools[image.Pool] = pool
		}
	}
}

func (g *Goal) isRejected(kind, update string) bool {
	rejection, rejected := g.record.Rejection(update)
	if rejected {
		g.note("%s %s has failed, and is not tried again without --retry: %s", kind, update, rejection.Cause)
	}
	return rejected
}

// followsPatches is true of a version that the file asks for by its minor release, or not at all.
func followsPatches(asked, version string) bool {
	return !component.Exact(asked) && state.Satisfies(version, asked)
}

func (g *Goal) findPatches(ctx context.Context, catalog Catalog, stored state.Stored) error {
	newest := map[string]string{}
	newestPatch := func(version string) (_ string, err error) {
		if newest[version] == "" {
			file := g.File()
			file.Kubernetes = version
			newest[version], err = catalog(file).NewestPatch(ctx, stored)
		}
		if err != nil || newest[version] == version || g.isRejected("Kubernetes", newest[version]) {
			return version, err
		}
		return newest[version], nil
	}
	had := g.clusterVersion()
	cluster := had
	upgrading := slices.ContainsFunc(g.names(), func(name string) bool { return isControl(name) && (g.patches(name) || g.isHalfway(name)) })
	if followsPatches(g.file.Kubernetes, had) && !upgrading {
		var err error
		cluster, err = newestPatch(had)
		if err != nil {
			return err
		}
	}
	if g.file.Hosted() && cluster != had {
		g.hostedPatch = cluster
	}
	for _, name := range g.names() {
		pool := g.pools[name]
		version, patch := pool.version(), cluster
		var err error
		switch {
		case !followsPatches(cmp.Or(g.file.Pools[name].Kubernetes, g.file.Kubernetes), version), g.isHalfway(name):
			continue
		case g.file.Hosted() && pool.base.Template.Image != "" && pool.follows == "":
			// The file's image may be for this patch only.
			continue
		case component.Series(version) != component.Series(cluster):
			patch, err = newestPatch(version)
		}
		if err != nil {
			g.note("pool %s keeps Kubernetes %s: %v", name, version, err)
		} else if component.Compare(patch, version) > 0 && !g.isRejected("Kubernetes", patch) {
			pool.kubernetes = patch
			g.pools[name] = pool
		}
	}
	return nil
}
