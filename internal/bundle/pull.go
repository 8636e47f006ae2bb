package bundle

import (
	"context"
	"fmt"
	"io"
	"path"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/drover-project/drover/internal/retry"
)

// image returns a function that pulls f.Reference, for the job's architecture.
func (d *downloader) image(f File) buildFunc {
	from, options := f.Reference, []name.Option{name.StrictValidation}
	if d.mirror != nil {
		// With the port, a host name that has no dot is not mistaken for a Docker Hub account.
		from = path.Join(hostPort(d.mirror), d.mirror.Path, f.Reference)
		if d.mirror.Scheme == "http" {
			options = append(options, name.Insecure)
		}
	}
	return func(ctx context.Context, j *job) ([]File, error) {
		reference, err := name.NewTag(from, options...)
		if err != nil {
			return nil, fmt.Errorf("pull %s: %w", from, err)
		}
		j.step("downloading " + f.Name)
		pulled, err := retry.Value(ctx, d.retries(), func() (File, error) { return d.pull(ctx, j, reference, f) })
		if err != nil {
			return nil, fmt.Errorf("pull %s: %w", from, err)
		}
		return []File{pulled}, nil
	}
}

// pull stores an image as f. Every blob is checked against its digest.
func (d *downloader) pull(ctx context.Context, j *job, reference name.Tag, f File) (File, error) {
	image, err := remote.Image(reference,
		remote.WithContext(ctx), remote.WithTransport(d), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: j.arch}),
		// The caller's retries are enough, and also cover a download that breaks halfway.
		remote.WithRetryBackoff(remote.Backoff{Steps: 1}),
	)
	if err != nil {
		return File{}, err
	}
	// The platform only chooses from an index, and a mirror may hold a single image under the tag.
	config, err := image.ConfigFile()
	if err != nil {
		return File{}, err
	}
	if config.OS != "linux" || config.Architecture != j.arch {
		return File{}, fmt.Errorf("it is for %s/%s, not linux/%s", config.OS, config.Architecture, j.arch)
	}
	manifest, err := image.Manifest()
	if err != nil {
		return File{}, err
	}
	var size int64
	for _, layer := range manifest.Layers {
		size += layer.Size
	}
	return j.cache.add(j.dir, f, func(w io.Writer) error {
		return writeImage(io.MultiWriter(w, j.progressWriter("downloading "+f.Name, size)), f.Reference, image)
	})
}
