package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	localBin  = "/usr/local/bin"
	imagePath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// imageRecipe describes an image of some programs on top of cached layers.
type imageRecipe struct {
	base []File
	// The programs are in the host's directory from, and go in the image's directory into.
	programs          []string
	hostDir, imageDir string
	config            v1.Config
}

// addImage stores the image as f. Its layers are uncompressed, because every machine unpacks them at
// boot, and the same programs always give the same bytes.
func (j *job) addImage(f File, r imageRecipe) (File, error) {
	var layers []v1.Layer
	for _, base := range r.base {
		layers = append(layers, plainLayer{j.cache.path(base), v1.Hash{Algorithm: "sha256", Hex: base.SHA256}, base.Size})
	}
	top, err := r.programLayer(filepath.Join(j.dir, f.Name+".layer"))
	if err != nil {
		return File{}, fmt.Errorf("make the %s image: %w", f.Name, err)
	}
	r.config.Env, r.config.WorkingDir = []string{imagePath}, "/"
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: j.arch, Created: v1.Time{Time: epoch}, Config: r.config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return File{}, err
	}
	if image, err = mutate.AppendLayers(image, append(layers, top)...); err != nil {
		return File{}, err
	}
	return j.cache.add(j.dir, f, func(w io.Writer) error { return writeImage(w, f.Reference, image) })
}

func (r imageRecipe) programLayer(name string) (plainLayer, error) {
	file, err := os.Create(name)
	if err != nil {
		return plainLayer{}, err
	}
	defer file.Close()
	w := newTarWriter(file)
	for _, program := range r.programs {
		if err := w.copyFile(path.Join(r.imageDir, program), 0o755, filepath.Join(r.hostDir, program)); err != nil {
			return plainLayer{}, err
		}
	}
	if err := w.Close(); err != nil {
		return plainLayer{}, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return plainLayer{}, err
	}
	digest, size, err := v1.SHA256(file)
	return plainLayer{name, digest, size}, err
}

// plainLayer is a tar file that goes into an image as it is. The library's own layers compress it or
// hold it in memory.
type plainLayer struct {
	path   string
	digest v1.Hash
	size   int64
}

func (l plainLayer) Digest() (v1.Hash, error)             { return l.digest, nil }
func (l plainLayer) DiffID() (v1.Hash, error)             { return l.digest, nil }
func (l plainLayer) Size() (int64, error)                 { return l.size, nil }
func (l plainLayer) Compressed() (io.ReadCloser, error)   { return os.Open(l.path) }
func (l plainLayer) Uncompressed() (io.ReadCloser, error) { return os.Open(l.path) }
func (l plainLayer) MediaType() (types.MediaType, error)  { return types.OCIUncompressedLayer, nil }

// writeImage writes an OCI layout, which keeps the image's digest, with the manifest.json that
// readers of `docker save` archives look for.
func writeImage(out io.Writer, reference string, image v1.Image) error {
	descriptor, err := partial.Descriptor(image)
	if err != nil {
		return err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	rawManifest, err := image.RawManifest()
	if err != nil {
		return err
	}
	rawConfig, err := image.RawConfigFile()
	if err != nil {
		return err
	}
	blob := func(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }
	docker := tarball.Descriptor{Config: blob(manifest.Config.Digest), RepoTags: []string{reference}}
	for _, layer := range manifest.Layers {
		docker.Layers = append(docker.Layers, blob(layer.Digest))
	}
	dockerManifest, err := json.Marshal(tarball.Manifest{docker})
	if err != nil {
		return err
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{{
		MediaType: descriptor.MediaType, Size: descriptor.Size, Digest: descriptor.Digest,
		Annotations: map[string]string{
			"io.containerd.image.name":          reference,
			"org.opencontainers.image.ref.name": reference[strings.LastIndex(reference, ":")+1:],
		},
	}}})
	if err != nil {
		return err
	}

	w := newTarWriter(out)
	if err := errors.Join(
		w.file("oci-layout", 0o444, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		w.file("index.json", 0o444, index),
		w.file("manifest.json", 0o444, dockerManifest),
		w.file(blob(descriptor.Digest), 0o444, rawManifest),
		w.file(docker.Config, 0o444, rawConfig),
	); err != nil {
		return err
	}
	for _, listed := range manifest.Layers {
		if w.written[blob(listed.Digest)] {
			continue
		}
		layer, err := image.LayerByDigest(listed.Digest)
		if err != nil {
			return err
		}
		r, err := layer.Compressed()
		if err != nil {
			return err
		}
		if err := errors.Join(w.stream(blob(listed.Digest), 0o444, listed.Size, r), r.Close()); err != nil {
			return fmt.Errorf("copy the layer %s: %w", listed.Digest, err)
		}
	}
	return w.Close()
}
