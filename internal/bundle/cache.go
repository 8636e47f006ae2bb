package bundle

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// cache is a directory that several processes share, any of which may be killed. A file is
// written under work/ and renamed into place, before the record that names it is written.
//
//	files/SHA256           programs, images and layers
//	parts/KEY.json         the files of one component
//	shelves/SOURCE/*.json  the manifests of finished bundles
//	locks/KEY, work/KEY/   the lock and the scratch space of the process that is building a component
type cache struct{ dir string }

// cachedModTime is every cached file's modification time. A write changes it, so checking the size and
// time can replace reading the file.
var cachedModTime = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

func (c cache) path(f File) string        { return filepath.Join(c.dir, "files", f.SHA256) }
func (c cache) workDir(key string) string { return filepath.Join(c.dir, "work", key) }
func (c cache) recordPath(key string) string {
	return filepath.Join(c.dir, "parts", key+".json")
}

func (c cache) lock(key string) *flock.Flock {
	return flock.New(filepath.Join(c.dir, "locks", key))
}

// prepare creates the directories, and removes the scratch space of killed processes.
func (c cache) prepare() error {
	for _, name := range []string{"files", "parts", "locks", "work"} {
		if err := os.MkdirAll(filepath.Join(c.dir, name), 0o755); err != nil {
			return fmt.Errorf("create the cache: %w", err)
		}
	}
	entries, err := os.ReadDir(c.workDir(""))
	if err != nil {
		return fmt.Errorf("read the cache: %w", err)
	}
	for _, entry := range entries {
		lock := c.lock(entry.Name())
		if abandoned, _ := lock.TryLock(); abandoned {
			// What cannot be removed now is tried again by the next run.
			_ = os.RemoveAll(c.workDir(entry.Name()))
			_ = lock.Unlock()
		}
	}
	return nil
}

func fileMode(kind Kind) fs.FileMode {
	if kind == Program || kind == CNIPlugin {
		return 0o555
	}
	return 0o444
}

// has reports whether the cache holds an undamaged copy of f.
func (c cache) has(f File) bool {
	path := c.path(f)
	info, err := os.Stat(path)
	if err != nil || info.Size() != f.Size {
		return false
	}
	if info.ModTime().Equal(cachedModTime) {
		return true
	}
	// A cache that was copied has new times and good contents.
	if copyVerified(io.Discard, path, f) != nil {
		return false
	}
	// If this fails, the file is only verified again next time.
	_ = makeReadOnly(path, f.Kind)
	return true
}

func makeReadOnly(path string, kind Kind) error {
	return errors.Join(os.Chtimes(path, cachedModTime, cachedModTime), os.Chmod(path, fileMode(kind)))
}

// copyVerified copies the file at path, and fails if it turns out not to be f.
func copyVerified(w io.Writer, path string, f File) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), file); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != f.SHA256 {
		return fmt.Errorf("the cached copy of %s, %s, is damaged", f.Name, path)
	}
	return nil
}

// writeFile creates a file with what write produces, and returns its checksum and size.
func writeFile(path string, write func(io.Writer) error) (File, error) {
	file, err := os.Create(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	hash := sha256.New()
	if err := write(io.MultiWriter(file, hash)); err != nil {
		return File{}, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return File{SHA256: hex.EncodeToString(hash.Sum(nil)), Size: size}, errors.Join(err, file.Close())
}

// add stores what write produces, and returns f with its checksum and size. If f already has a
// checksum, the contents must match it.
func (c cache) add(scratch string, f File, write func(io.Writer) error) (File, error) {
	temp, err := os.CreateTemp(scratch, "file-")
	if err != nil {
		return File{}, err
	}
	defer temp.Close()
	hash := sha256.New()
	if err := write(io.MultiWriter(temp, hash)); err != nil {
		return File{}, err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if f.SHA256 != "" && f.SHA256 != sum {
		return File{}, fmt.Errorf("%s has the checksum %s, not %s", f.Name, sum, f.SHA256)
	}
	f.SHA256 = sum
	f.Size, err = temp.Seek(0, io.SeekCurrent)
	if err != nil {
		return File{}, err
	}
	if f.Size == 0 {
		return File{}, fmt.Errorf("%s is empty", f.Name)
	}
	if c.has(f) {
		return f, nil
	}
	if err := errors.Join(temp.Sync(), temp.Close(), makeReadOnly(temp.Name(), f.Kind)); err != nil {
		return File{}, err
	}
	if err := os.Rename(temp.Name(), c.path(f)); err != nil {
		// Windows does not rename over a read-only file.
		if os.Remove(c.path(f)) != nil {
			return File{}, err
		}
		return f, os.Rename(temp.Name(), c.path(f))
	}
	return f, nil
}

// partFiles returns a component's files if all of them are intact.
func (c cache) partFiles(key string) ([]File, bool) {
	var files []File
	if readJSON(c.recordPath(key), &files) != nil || len(files) == 0 {
		return nil, false
	}
	return files, !slices.ContainsFunc(files, func(f File) bool { return !c.has(f) })
}

// manifests lists a source's finished bundles. It ignores unreadable records.
func (c cache) manifests(source string) []Manifest {
	dir := filepath.Join(c.dir, "shelves", source)
	entries, _ := os.ReadDir(dir)
	var manifests []Manifest
	for _, entry := range entries {
		var m Manifest
		if readJSON(filepath.Join(dir, entry.Name()), &m) == nil && m.validate() == nil {
			manifests = append(manifests, m)
		}
	}
	return manifests
}

// addManifest records a finished bundle, so that Resolve can find it offline.
func (c cache) addManifest(source string, m Manifest) error {
	path := filepath.Join(c.dir, "shelves", source, m.Versions.Kubernetes+"-"+m.Arch+"-"+shortHash(fmt.Sprint(m.Versions))+".json")
	var old Manifest
	if readJSON(path, &old) == nil && old.Versions == m.Versions && slices.Equal(old.Files, m.Files) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return writeJSON(path, m)
}

func readJSON[T Manifest | []File](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// writeJSON need not be atomic: a partly written record is unreadable, and so only a cache miss.
func writeJSON[T Manifest | []File](path string, value T) error {
	data, _ := json.MarshalIndent(value, "", "  ") // both types always encode
	return os.WriteFile(path, data, 0o644)
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}
