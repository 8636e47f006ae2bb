package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// layer is the kind of a cached file that only goes into images.
const layer Kind = "layer"

var debianPart = part{builder: "mmdebstrap", name: "Debian base", version: "13", build: makeBase}

// baseLayers returns the layers from Debian that a recipe asks for.
func (j *job) baseLayers(r imageRecipe) (layers []v1.Layer, _ error) {
	if !r.libc {
		return nil, nil
	}
	files, err := j.debianLayers()
	for _, f := range files {
		if f.Name == "libc" || r.netfilter {
			layers = append(layers, plainLayer{j.cache.path(f), f})
		}
	}
	return layers, err
}

func makeBase(ctx context.Context, j *job) ([]File, error) {
	j.step("downloading")
	var env []string
	// Without root, mmdebstrap works under other user ids, which may not be able to enter the cache.
	if os.Geteuid() == 0 {
		env = []string{"TMPDIR=" + j.dir}
	}
	archive := filepath.Join(j.dir, "debian.tar")
	if _, err := mmdebstrap.run(ctx, j.dir, env,
		"--variant=extract", "--architectures="+j.arch, "--include=nftables,iptables,ipset,netbase,ca-certificates",
		// Nothing runs in the tree, and a mount in it would outlive a killed run.
		"--skip=chroot/mount", "trixie", archive,
	); err != nil {
		return nil, err
	}
	file, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	d, err := readDebian(file, j.arch)
	if err != nil {
		return nil, fmt.Errorf("read Debian's files: %w", err)
	}
	libc, err := j.cache.add(j.dir, File{Kind: layer, Name: "libc"}, d.writeLibc)
	if err != nil {
		return nil, err
	}
	netfilter, err := j.cache.add(j.dir, File{Kind: layer, Name: "netfilter"}, d.writeNetfilter)
	return []File{libc, netfilter}, err
}

// debian is a set of unpacked packages, from which layers take programs and the libraries they need.
type debian struct {
	entries map[string]debianEntry
	// copied keeps the first layer's files out of the second.
	copied       map[string]bool
	libs, loader string
}

type debianEntry struct {
	mode int64
	data []byte
	link string
}

func readDebian(archive io.Reader, arch string) (*debian, error) {
	d := &debian{
		entries: map[string]debianEntry{}, copied: map[string]bool{},
		libs: "/usr/lib/x86_64-linux-gnu/", loader: "/usr/lib64/ld-linux-x86-64.so.2",
	}
	if arch == "arm64" {
		d.libs, d.loader = "/usr/lib/aarch64-linux-gnu/", "/usr/lib/ld-linux-aarch64.so.1"
	}
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return d, nil
		}
		if err != nil {
			return nil, err
		}
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink:
			d.entries[name] = debianEntry{link: header.Linkname}
		case tar.TypeLink:
			d.entries[name] = d.entries[path.Join("/", header.Linkname)]
		case tar.TypeReg:
			data, err := io.ReadAll(r)
			if err != nil {
				return nil, err
			}
			d.entries[name] = debianEntry{mode: header.Mode & 0o755, data: data}
		}
	}
}

func (d *debian) under(dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.entries)), func(name string) bool { return !strings.HasPrefix(name, dir) })
}

// copyFiles writes the named files, their link targets and the libraries that they load.
func (d *debian) copyFiles(w *tarWriter, names ...string) {
	for ; len(names) > 0; names = names[1:] {
		name := names[0]
		switch entry, exists := d.entries[name]; {
		case d.copied[name]:
		case !exists:
			w.fail(fmt.Errorf("the Debian packages lack %s", name))
		case path.IsAbs(entry.link):
			w.symlink(name, entry.link)
			names = append(names, entry.link)
		case entry.link != "":
			w.symlink(name, entry.link)
			names = append(names, path.Join(path.Dir(name), entry.link))
		default:
			w.file(name, entry.mode, entry.data)
			libraries, err := importedLibraries(entry.data)
			if err != nil {
				w.fail(fmt.Errorf("read %s: %w", name, err))
			}
			for _, library := range libraries {
				names = append(names, d.libs+library)
			}
		}
		d.copied[name] = true
	}
}

// importedLibraries returns none for a file that is not ELF.
func importedLibraries(data []byte) ([]string, error) {
	if program, err := elf.NewFile(bytes.NewReader(data)); err == nil {
		return program.ImportedLibraries()
	}
	return nil, nil
}

func (d *debian) writeLibc(out io.Writer) error {
	var certificates []byte
	for _, name := range d.under("/usr/share/ca-certificates/") {
		certificates = append(append(certificates, bytes.TrimSpace(d.entries[name].data)...), '\n')
	}
	w := newTarWriter(out)
	w.dir("tmp", 0o1777)
	w.dir("run", 0o755)
	w.symlink("var/run", "../run")
	w.file("etc/passwd", 0o644, []byte("root:x:0:0:root:/:/sbin/nologin\nnonroot:x:65532:65532:nonroot:/:/sbin/nologin\n"))
	w.file("etc/group", 0o644, []byte("root:x:0:\nnonroot:x:65532:\n"))
	w.file("etc/nsswitch.conf", 0o644, []byte("hosts: files dns\n"))
	w.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificates)
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		w.dir("usr/"+dir, 0o755)
		w.symlink(dir, "usr/"+dir)
	}
	d.copyFiles(w, d.loader, d.libs+"libc.so.6", d.libs+"libpthread.so.0", d.libs+"libdl.so.2", d.libs+"libresolv.so.2")
	return w.Close()
}

func (d *debian) writeNetfilter(out io.Writer) error {
	w := newTarWriter(out)
	d.copyFiles(w, "/usr/sbin/nft", "/usr/sbin/xtables-nft-multi", "/usr/sbin/ipset", "/etc/protocols", "/etc/services")
	// iptables loads its matches and targets by name.
	d.copyFiles(w, d.under(d.libs+"xtables/")...)
	// Debian's packages create these links only when they are installed.
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore", "-nft", "-nft-save", "-nft-restore"} {
			w.symlink("usr/sbin/"+family+suffix, "xtables-nft-multi")
		}
	}
	return w.Close()
}
