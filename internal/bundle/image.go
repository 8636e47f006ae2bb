package bundle

import (
	"encoding/json"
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

// imageRecipe describes an image of some programs, on top of optional layers from Debian.
type imageRecipe struct {
	// libc adds glibc, CA certificates and the usual directories. conda-forge's programs need the
	// dynamic loader even if they load no library.
	libc bool
	// netfilter adds nft, iptables and ipset, and needs libc.
	netfilter bool
	programs  []string
	imageDir  string
	config    v1.Config
}

// addImage stores an image of the programs in bin as f. Its layers are uncompressed, because every
// machine unpacks them at boot, and the same programs always give the same bytes.
func (j *job) addImage(f File, bin string, r imageRecipe) ([]File, error) {
	layers, err := j.baseLayers(r)
	if err != nil {
		return nil, err
	}
	top, err := r.programLayer(bin, filepath.Join(j.dir, f.Name+".layer"))
	if err != nil {
		return nil, fmt.Errorf("make the %s image: %w", f.Name, err)
	}
	r.config.Env, r.config.WorkingDir = []string{imagePath}, "/"
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: j.arch, Created: v1.Time{Time: epoch}, Config: r.config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	image, err = mutate.AppendLayers(image, append(layers, top)...)
	if err != nil {
		return nil, err
	}
	f, err = j.cache.add(j.dir, f, func(w io.Writer) error { return writeImage(w, f.Reference, image) })
	return []File{f}, err
}

func (r imageRecipe) programLayer(bin, name string) (plainLayer, error) {
	file, err := writeFile(name, func(out io.Writer) error {
		w := newTarWriter(out)
		for _, program := range r.programs {
			w.copyFile(path.Join(r.imageDir, program), 0o755, filepath.Join(bin, program))
		}
		return w.Close()
	})
	return plainLayer{name, file}, err
}

// plainLayer is a tar file that goes into an image unchanged. The library's own layers compress it or
// hold it in memory.
type plainLayer struct {
	path string
	file File
}

func (l plainLayer) Digest() (v1.Hash, error)             { return v1.NewHash("sha256:" + l.file.SHA256) }
func (l plainLayer) DiffID() (v1.Hash, error)             { return l.Digest() }
func (l plainLayer) Size() (int64, error)                 { return l.file.Size, nil }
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
	// Both hold only strings and numbers, which always encode.
	dockerManifest, _ := json.Marshal(tarball.Manifest{docker})
	index, _ := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{{
		MediaType: descriptor.MediaType, Size: descriptor.Size, Digest: descriptor.Digest,
		Annotations: map[string]string{
			"io.containerd.image.name":          reference,
			"org.opencontainers.image.ref.name": reference[strings.LastIndex(reference, ":")+1:],
		},
	}}})

	w := newTarWriter(out)
	w.file("oci-layout", 0o444, []byte(`{"imageLayoutVersion":"1.0.0"}`))
	w.file("index.json", 0o444, index)
	w.file("manifest.json", 0o444, dockerManifest)
	w.file(blob(descriptor.Digest), 0o444, rawManifest)
	w.file(docker.Config, 0o444, rawConfig)
	for _, listed := range manifest.Layers {
		layer, err := image.LayerByDigest(listed.Digest)
		if err != nil {
			return err
		}
		if !w.written[blob(listed.Digest)] {
			w.stream(blob(listed.Digest), 0o444, listed.Size, copyOpened(layer.Compressed))
		}
		if w.err != nil {
			return fmt.Errorf("copy the layer %s: %w", listed.Digest, w.err)
		}
	}
	return w.Close()
}
