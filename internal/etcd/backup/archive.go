package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// ArchiveFormat is the version of an archive's layout.
const ArchiveFormat = 1

const (
	headerName = "backup.json"
	dataName   = "snapshot.db.age"
	maxHeader  = 1 << 20
)

// Archive is a snapshot outside the store, with everything that opens it. On disk it is a tar
// file of this header and the encrypted database, and as secret as the store itself.
type Archive struct {
	Format   int          `json:"format"`
	Cluster  string       `json:"cluster"`
	Pods     netip.Prefix `json:"pods"`
	Services netip.Prefix `json:"services"`
	Snapshot Snapshot     `json:"snapshot"`
	Keys     pki.Keys     `json:"keys"`

	path string
}

// Write copies the snapshot out of the store. The file appears only once it is whole and has
// been read back.
func (a Archive) Write(ctx context.Context, from store.Reader, path string) error {
	file, err := createPartial(path)
	if err != nil {
		return err
	}
	a.Format, a.path = ArchiveFormat, file.Name()
	defer os.Remove(a.path)
	err = errors.Join(a.write(ctx, from, file), file.Close())
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	if _, err := OpenArchive(a.path); err != nil {
		return err
	}
	return os.Rename(a.path, path)
}

// createPartial makes a file with a name of its own, so that no run can rename another's into
// place. It first removes those that killed runs left.
func createPartial(path string) (*os.File, error) {
	dir, partial := filepath.Dir(path), filepath.Base(path)+".partial"
	err := os.MkdirAll(dir, 0o700)
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(dir) // a folder may allow writing and no listing
	for _, entry := range entries {
		suffix, found := strings.CutPrefix(entry.Name(), partial)
		if found && strings.Trim(suffix, "0123456789") == "" {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return os.CreateTemp(dir, partial+"*")
}

func (a Archive) write(ctx context.Context, from store.Reader, file *os.File) error {
	header, err := json.MarshalIndent(a, "", "  ")
	if err != nil {
		return err
	}
	// A tar header needs the size first, and the store does not tell it.
	var size int64
	if err := a.copySealed(ctx, from, func(r io.Reader) (err error) { size, err = io.Copy(io.Discard, r); return err }); err != nil {
		return err
	}
	out := tar.NewWriter(file)
	begin := func(name string, size int64) error {
		return out.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: a.Snapshot.Taken})
	}
	err = begin(headerName, int64(len(header)))
	_, writeErr := out.Write(header)
	return errors.Join(err, writeErr, begin(dataName, size),
		a.copySealed(ctx, from, func(r io.Reader) error { _, err := io.Copy(out, r); return err }),
		out.Close(), file.Sync())
}

func (a Archive) copySealed(ctx context.Context, from store.Reader, use func(io.Reader) error) error {
	sealed, err := from.Open(ctx, a.Snapshot.dataKey())
	if err != nil {
		return err
	}
	defer sealed.Close()
	return use(sealed)
}

var snapshotName = regexp.MustCompile(`^[0-9][0-9a-z.-]{0,60}$`)

// OpenArchive reads an archive's header, and checks that its keys open its snapshot.
func OpenArchive(path string) (Archive, error) {
	a := Archive{path: path}
	err := a.read(func(sealed io.Reader) error { return a.Snapshot.unseal(sealed, a.Keys.Snapshots, io.Discard) })
	return a, err
}

func (a *Archive) read(use func(sealed io.Reader) error) error {
	file, err := os.Open(a.path)
	if err != nil {
		return err
	}
	defer file.Close()
	in := tar.NewReader(file)
	next := func(name string) bool {
		header, err := in.Next()
		return err == nil && header.Name == name
	}
	readable := next(headerName) && json.NewDecoder(io.LimitReader(in, maxHeader)).Decode(a) == nil
	if a.Format > ArchiveFormat {
		return fmt.Errorf("%s has format %d, and this drover reads format %d: use a newer drover", a.path, a.Format, ArchiveFormat)
	}
	if !readable || !snapshotName.MatchString(a.Snapshot.Name) || !next(dataName) {
		return fmt.Errorf("%s is not a backup written by drover, or is damaged", a.path)
	}
	return use(in)
}

// Import puts the archive's snapshot in a store, by way of a file at scratch.
func (a Archive) Import(ctx context.Context, to store.Backend, scratch string) error {
	defer os.Remove(scratch)
	err := a.read(func(sealed io.Reader) error {
		if err := os.RemoveAll(scratch); err != nil {
			return err
		}
		out, err := os.OpenFile(scratch, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, sealed)
		return errors.Join(err, out.Sync(), out.Close())
	})
	if err != nil {
		return err
	}
	// An upload need not replace what is there, which may be a damaged copy.
	if a.Snapshot.Read(ctx, to, a.Keys.Snapshots, io.Discard) != nil {
		err = to.Delete(ctx, a.Snapshot.dataKey(), store.Always)
		if err != nil {
			return err
		}
	}
	return a.Snapshot.put(ctx, to, a.Keys.Snapshots, scratch)
}
