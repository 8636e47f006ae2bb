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
)

// layer is the kind of a cached file that only goes into images.
const layer Kind = "layer"

// baseLayers are what built images take from Debian.
type baseLayers struct {
	// libc is glibc, CA certificates and the usual directories. conda-forge's programs name the
	// dynamic loader even where they need no library.
	libc File
	// netfilter adds nft, iptables and ipset.
	netfilter File
}

func (j *job) base(ctx context.Context) (baseLayers, error) {
	files, err := j.getPart(ctx, part{builder: "mmdebstrap", name: "Debian base", version: "13", build: makeBase})
	if err != nil {
		return baseLayers{}, err
	}
	return baseLayers{libc: files[0], netfilter: files[1]}, nil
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
	// copied keeps what is in the first layer out of the second.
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
		} else if err != nil {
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

// copyFiles writes the named files, what they link to and the libraries that they load.
func (d *debian) copyFiles(w tarWriter, names ...string) error {
	for len(names) > 0 {
		name := names[0]
		names = names[1:]
		if d.copied[name] {
			continue
		}
		d.copied[name] = true
		entry, ok := d.entries[name]
		if !ok {
			return fmt.Errorf("the Debian packages lack %s", name)
		}
		if entry.link != "" {
			if err := w.symlink(name, entry.link); err != nil {
				return err
			}
			target := entry.link
			if !path.IsAbs(target) {
				target = path.Join(path.Dir(name), target)
			}
			names = append(names, target)
			continue
		}
		if err := w.file(name, entry.mode, entry.data); err != nil {
			return err
		}
		if program, err := elf.NewFile(bytes.NewReader(entry.data)); err == nil {
			libraries, err := program.ImportedLibraries()
			if err != nil {
				return fmt.Errorf("read %s: %w", name, err)
			}
			for _, library := range libraries {
				names = append(names, d.libs+library)
			}
		}
	}
	return nil
}

func (d *debian) writeLibc(out io.Writer) error {
	var certificates []byte
	for _, name := range d.under("/usr/share/ca-certificates/") {
		certificates = append(append(certificates, bytes.TrimSpace(d.entries[name].data)...), '\n')
	}
	w := newTarWriter(out)
	problems := []error{
		w.dir("tmp", 0o1777), w.dir("run", 0o755), w.symlink("var/run", "../run"),
		w.file("etc/passwd", 0o644, []byte("root:x:0:0:root:/:/sbin/nologin\nnonroot:x:65532:65532:nonroot:/:/sbin/nologin\n")),
		w.file("etc/group", 0o644, []byte("root:x:0:\nnonroot:x:65532:\n")),
		w.file("etc/nsswitch.conf", 0o644, []byte("hosts: files dns\n")),
		w.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificates),
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		problems = append(problems, w.dir("usr/"+dir, 0o755), w.symlink(dir, "usr/"+dir))
	}
	problems = append(problems, d.copyFiles(w, d.loader, d.libs+"libc.so.6", d.libs+"libpthread.so.0", d.libs+"libdl.so.2", d.libs+"libresolv.so.2"))
	return errors.Join(append(problems, w.Close())...)
}

func (d *debian) writeNetfilter(out io.Writer) error {
	w := newTarWriter(out)
	problems := []error{
		d.copyFiles(w, "/usr/sbin/nft", "/usr/sbin/xtables-nft-multi", "/usr/sbin/ipset", "/etc/protocols", "/etc/services"),
		// iptables loads its matches and targets by name.
		d.copyFiles(w, d.under(d.libs+"xtables/")...),
	}
	// Debian's packages make these names only when they are installed.
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore", "-nft", "-nft-save", "-nft-restore"} {
			problems = append(problems, w.symlink("usr/sbin/"+family+suffix, "xtables-nft-multi"))
		}
	}
	return errors.Join(append(problems, w.Close())...)
}
