package bundle

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/component"
)

// A saved bundle is a plain tar: the manifest, then each file as KIND/NAME.
const manifestName = "bundle.json"

func archiveName(f File) string {
	if f.Kind == Image {
		return path.Join(string(f.Kind), f.Name+".tar")
	}
	return path.Join(string(f.Kind), f.Name)
}

// Save writes the bundle as one archive, which Open reads. It replaces the file atomically.
func (b *Bundle) Save(path string) error {
	if err := b.save(path); err != nil {
		return fmt.Errorf("save the bundle as %s: %w", path, err)
	}
	return nil
}

func (b *Bundle) save(path string) error {
	// Renaming would replace a device or a pipe rather than write to it.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("that is not a regular file")
	}
	// The name is fixed, so that each run overwrites what a killed one left. The lock serializes concurrent runs.
	lock := b.cache.lock("save")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	partial := path + ".partial"
	if err := os.Remove(partial); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial) }()
	err = b.write(file)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func (b *Bundle) write(out io.Writer) error {
	manifest, _ := json.MarshalIndent(b.Manifest, "", "  ") // a manifest always encodes
	w := newTarWriter(out)
	w.file(manifestName, 0o444, manifest)
	for _, f := range b.Manifest.Files {
		w.stream(archiveName(f), int64(fileMode(f.Kind)), f.Size, func(out io.Writer) error { return copyVerified(out, b.Path(f), f) })
	}
	return w.Close()
}

// archive is a saved bundle, used as a source.
type archive struct {
	path string
	// id is a digest of the manifest.
	id       string
	manifest Manifest
}

// openArchive checks the manifest, and that every file is there at its size. Checksums are verified
// as the files go into the cache.
func openArchive(path string) (*archive, error) {
	a := &archive{path: path}
	err := a.scan(func(File, io.Reader) error { return nil })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the source %q is not %s, %s, %s or the path of a file", path, Release, Conda, Go)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable bundle: %w", path, err)
	}
	return a, nil
}

// scan reads the manifest, and then visits each file that it lists.
func (a *archive) scan(visit func(File, io.Reader) error) error {
	file, err := os.Open(a.path)
	if err != nil {
		return err
	}
	defer file.Close()
	r := tar.NewReader(file)
	if header, err := r.Next(); err != nil || header.Name != manifestName {
		return fmt.Errorf("it is not a tar archive that begins with %s, as `drover bundle` writes", manifestName)
	}
	data, err := io.ReadAll(io.LimitReader(r, 1<<20))
	if err != nil {
		return fmt.Errorf("read %s: %w", manifestName, err)
	}
	id := "file-" + shortHash(string(data))
	if a.id == "" {
		if err := json.Unmarshal(data, &a.manifest); err != nil {
			return fmt.Errorf("read %s: %w", manifestName, err)
		}
		if err := a.manifest.validate(); err != nil {
			return err
		}
		a.id = id
	} else if a.id != id {
		return errors.New("it was replaced while in use")
	}

	missing := slices.Clone(a.manifest.Files)
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("it is truncated or damaged: %w", err)
		}
		i := slices.IndexFunc(missing, func(f File) bool { return archiveName(f) == header.Name && f.Size == header.Size })
		if i < 0 {
			continue
		}
		if err := visit(missing[i], r); err != nil {
			return err
		}
		missing = slices.Delete(missing, i, i+1)
	}
	if len(missing) > 0 {
		return fmt.Errorf("it is truncated or damaged: %s is missing", archiveName(missing[0]))
	}
	return nil
}

func (a *archive) resolve(_ context.Context, want component.Versions) (component.Versions, error) {
	have := a.manifest.Versions
	var differences []string
	wanted := want.List()
	for i, present := range have.List() {
		if !matches(present.Version, wanted[i].Version) {
			differences = append(differences, fmt.Sprintf("no %s %s (it has %s)", present.Name, wanted[i].Version, cmp.Or(present.Version, "none")))
		}
	}
	if len(differences) > 0 {
		return component.Versions{}, errors.New("it has " + strings.Join(differences, ", and "))
	}
	return have, nil
}

func (a *archive) parts(v component.Versions, arch string) ([]part, error) {
	if _, err := a.resolve(context.Background(), v); err != nil {
		return nil, err
	}
	if arch != a.manifest.Arch {
		return nil, fmt.Errorf("it is for %s, not %s", a.manifest.Arch, arch)
	}
	return []part{{builder: a.id, name: "bundle", version: v.Kubernetes, build: a.unpack}}, nil
}

func (a *archive) unpack(ctx context.Context, j *job) ([]File, error) {
	var size int64
	for _, f := range a.manifest.Files {
		size += f.Size
	}
	progress := j.progressWriter("unpacking", size)
	return a.manifest.Files, a.scan(func(f File, r io.Reader) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		_, err := j.cache.add(j.dir, f, copyFrom(io.TeeReader(r, progress)))
		return err
	})
}
