package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/semaphore"
)

// readImage opens an archive both as an OCI layout and as Docker's, and returns the former's image.
func readImage(t *testing.T, archive, reference string) v1.Image {
	t.Helper()
	file := must(os.Open(archive))(t)
	defer file.Close()
	dir := t.TempDir()
	for name, content := range tarFiles(t, file) {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	index := must(layout.ImageIndexFromPath(dir))(t)
	listed := must(index.IndexManifest())(t).Manifests
	if len(listed) != 1 || listed[0].Annotations["io.containerd.image.name"] != reference {
		t.Fatalf("the archive of %s lists %+v", reference, listed)
	}
	image := must(index.Image(listed[0].Digest))(t)
	tag := must(name.NewTag(reference))(t)
	if diff := cmp.Diff(imageFiles(t, image), imageFiles(t, must(tarball.ImageFromPath(archive, &tag))(t))); diff != "" {
		t.Errorf("%s differs by format: %s", reference, diff)
	}
	return image
}

func imageFiles(t *testing.T, image v1.Image) map[string]string {
	r := mutate.Extract(image)
	defer r.Close()
	return tarFiles(t, r)
}

// tarFiles returns the contents of each file, and "-> TARGET" for each link.
func tarFiles(t *testing.T, archive io.Reader) map[string]string {
	files := map[string]string{}
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		check(t, err)
		switch header.Typeflag {
		case tar.TypeReg:
			files[header.Name] = string(must(io.ReadAll(r))(t))
		case tar.TypeSymlink:
			files[header.Name] = "-> " + header.Linkname
		}
	}
}

func newJob(t *testing.T, arch string) *job {
	c := cache{t.TempDir()}
	check(t, c.prepare())
	return &job{fetch: &fetch{cache: c, arch: arch, builds: semaphore.NewWeighted(1)}, dir: t.TempDir()}
}

func TestBuiltImagesAreUncompressedAndReproducible(t *testing.T) {
	var sums []string
	for i, mode := range []os.FileMode{0o600, 0o775} {
		j := newJob(t, "arm64")
		program := filepath.Join(j.dir, "etcd")
		check(t, os.WriteFile(program, []byte("a program"), mode))
		check(t, os.Chtimes(program, cachedModTime, cachedModTime.AddDate(i, 0, 0)))
		f := must(j.addImage(etcdImage("3.6.5"), j.dir, etcdRecipe("etcd")))(t)[0]
		sums = append(sums, f.SHA256)

		image := readImage(t, j.cache.path(f), f.Reference)
		config := must(image.ConfigFile())(t)
		if config.Platform().String() != "linux/arm64" || !strings.Contains(config.Config.Env[0], ":/usr/local/bin:") {
			t.Errorf("the configuration is %+v", config)
		}
		if must(image.Manifest())(t).Layers[0].Digest != config.RootFS.DiffIDs[0] {
			t.Error("the layer is compressed")
		}
	}
	if sums[0] != sums[1] {
		t.Errorf("the same program gave the archives %v", sums)
	}
}

func TestBaseLayersTakeOnlyWhatIsNeeded(t *testing.T) {
	const libs = "usr/lib/aarch64-linux-gnu/"
	var packages bytes.Buffer
	w := newTarWriter(&packages)
	for _, name := range []string{
		libs + "ld-linux-aarch64.so.1", libs + "libc.so.6", libs + "libpthread.so.0", libs + "libdl.so.2", libs + "libresolv.so.2",
		libs + "xtables/libxt_NAT.so", "usr/sbin/nft", "usr/sbin/xtables-nft-multi", "usr/sbin/ipset", "etc/protocols", "etc/services",
		"usr/share/ca-certificates/mozilla/A.crt", "usr/share/ca-certificates/mozilla/B.crt", "etc/hostname", libs + "libssl.so.3",
	} {
		w.file("./"+name, 0o755, []byte(filepath.Base(name)))
	}
	w.symlink("./usr/lib/ld-linux-aarch64.so.1", "aarch64-linux-gnu/ld-linux-aarch64.so.1")
	w.symlink("./"+libs+"xtables/libxt_DNAT.so", "libxt_NAT.so")
	check(t, w.Close())

	d := must(readDebian(bytes.NewReader(packages.Bytes()), "arm64"))(t)
	var libc, netfilter bytes.Buffer
	check(t, errors.Join(d.writeLibc(&libc), d.writeNetfilter(&netfilter)))
	files := tarFiles(t, &libc)
	maps.Copy(files, tarFiles(t, &netfilter))
	for name, want := range map[string]string{
		libs + "ld-linux-aarch64.so.1":      "ld-linux-aarch64.so.1",
		libs + "xtables/libxt_DNAT.so":      "-> libxt_NAT.so",
		"lib":                               "-> usr/lib",
		"usr/sbin/ip6tables-restore":        "-> xtables-nft-multi",
		"etc/ssl/certs/ca-certificates.crt": "A.crt\nB.crt\n",
		"etc/hostname":                      "",
		libs + "libssl.so.3":                "",
	} {
		if files[name] != want {
			t.Errorf("%s holds %q, want %q", name, files[name], want)
		}
	}
	wantError(t, must(readDebian(&packages, "amd64"))(t).writeLibc(io.Discard), "lack /usr/lib64/ld-linux-x86-64.so.2")
}

func TestImagesShareOneBuildOfTheBaseLayers(t *testing.T) {
	original := debianPart
	defer func() { debianPart = original }()
	var builds atomic.Int32
	debianPart.build = func(_ context.Context, j *job) ([]File, error) {
		builds.Add(1)
		libc, err := j.cache.add(j.dir, File{Kind: layer, Name: "libc"}, func(out io.Writer) error {
			w := newTarWriter(out)
			w.file("etc/passwd", 0o644, []byte("root"))
			return w.Close()
		})
		return []File{libc}, err
	}
	var parts []part
	for _, image := range kubernetesImages("1.34.3") {
		parts = append(parts, part{name: image.Name, build: func(_ context.Context, j *job) ([]File, error) {
			return j.addImage(image, j.dir, imageRecipe{libc: true})
		}})
	}
	j := newJob(t, "amd64")
	for _, f := range must(j.getParts(t.Context(), parts))(t) {
		if files := imageFiles(t, readImage(t, j.cache.path(f), f.Reference)); files["etc/passwd"] != "root" {
			t.Errorf("%s holds %v", f.Name, files)
		}
	}
	if builds.Load() != 1 {
		t.Errorf("the base was built %d times", builds.Load())
	}
}
