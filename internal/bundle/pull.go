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

// pull stores the image f.Reference, for the job's architecture. Every blob is checked against its digest.
func (d *downloader) pull(ctx context.Context, j *job, f File) (File, error) {
	from, options := f.Reference, []name.Option{name.StrictValidation}
	if d.mirror != nil {
		// With the port, a host name that has no dot is not mistaken for a Docker Hub account.
		from = path.Join(hostPort(d.mirror), d.mirror.Path, f.Reference)
		if d.mirror.Scheme == "http" {
			options = append(options, name.Insecure)
		}
	}
	reference, err := name.NewTag(from, options...)
	if err != nil {
		return File{}, fmt.Errorf("pull %s: %w", from, err)
	}
	step := "downloading " + f.Name
	j.step(step)
	pulled, err := retry.Value(ctx, d.retries(), func() (File, error) {
		image, err := remote.Image(reference,
			remote.WithContext(ctx), remote.WithTransport(d), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: j.arch}),
			// One layer of retries is enough, and this one also covers a download that breaks halfway.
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
			return writeImage(io.MultiWriter(w, j.progressWriter(step, size)), f.Reference, image)
		})
	})
	if err != nil {
		return File{}, fmt.Errorf("pull %s: %w", from, err)
	}
	return pulled, nil
}
