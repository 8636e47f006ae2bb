package bundle

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/component"
)

func savedBundle(t *testing.T) (*Bundle, string) {
	b := must(newMirror(t).open(t, t.TempDir()).Fetch(t.Context(), published, "arm64"))(t)
	path := filepath.Join(t.TempDir(), "bundle.tar")
	check(t, b.Save(path))
	return b, path
}

func TestSavedBundleIsASource(t *testing.T) {
	original, path := savedBundle(t)
	cache := filepath.Join(t.TempDir(), "cache")
	s := must(Open(path, Options{Cache: cache}))(t)
	v := must(s.Resolve(t.Context(), component.Versions{Kubernetes: "1.34"}))(t)
	if _, err := os.Stat(cache); err == nil {
		t.Error("Open or Resolve wrote to the cache")
	}
	b := must(s.Fetch(t.Context(), v, "arm64"))(t)
	checkIntact(t, b)
	if diff := cmp.Diff(original.Manifest, b.Manifest); diff != "" {
		t.Error(diff)
	}

	first := must(os.ReadFile(path))(t)
	check(t, os.WriteFile(path+".partial", []byte("left by a killed run"), 0o644))
	check(t, b.Save(path))
	if !bytes.Equal(first, must(os.ReadFile(path))(t)) || len(must(os.ReadDir(filepath.Dir(path)))(t)) != 1 {
		t.Error("saving again gave other bytes, or left a file behind")
	}

	_, err := s.Resolve(t.Context(), component.Versions{Kubernetes: "1.35", Etcd: "3.6.8"})
	wantError(t, err, path, "no Kubernetes 1.35 (it has 1.34.3)", "no etcd 3.6.8 (it has 3.6.5)", "release (", "conda (")
	_, err = s.Fetch(t.Context(), v, "amd64")
	wantError(t, err, "it is for arm64, not amd64")
}

func TestSaveRefusesDamagedFiles(t *testing.T) {
	b, path := savedBundle(t)
	before, f := must(os.ReadFile(path))(t), b.Manifest.Files[0]
	check(t, os.Chmod(b.Path(f), 0o644))
	check(t, os.WriteFile(b.Path(f), make([]byte, f.Size), 0o644))
	wantError(t, b.Save(path), f.Name, "damaged")
	if !bytes.Equal(before, must(os.ReadFile(path))(t)) {
		t.Error("a failed save changed the earlier archive")
	}
	wantError(t, b.Save(t.TempDir()), "not a regular file")
}

func TestBadArchives(t *testing.T) {
	b, path := savedBundle(t)
	good := must(os.ReadFile(path))(t)
	open := func(content []byte) (*Source, error) {
		check(t, os.WriteFile(path, content, 0o644))
		return Open(path, Options{Cache: t.TempDir()})
	}

	// The last kilobyte is the end marker, and up to 511 bytes before it are padding.
	for size := 0; size < len(good)-1536; size += 509 {
		_, err := open(good[:size])
		wantError(t, err, "is not a usable bundle")
	}

	s := must(open(bytes.Replace(good, []byte("runc for arm64"), []byte("runc for amd64"), 1)))(t)
	_, err := s.Fetch(t.Context(), published, "arm64")
	wantError(t, err, "runc has the checksum")

	for phrase, corrupt := range map[string]func(*Manifest){
		"reads format 1":            func(m *Manifest) { m.Format = 2 },
		"lacks the program kubelet": func(m *Manifest) { m.Files[0].Name = "../kubelet" },
		"no valid checksum":         func(m *Manifest) { m.Files[0].SHA256 = "../x" },
		"invalid reference":         func(m *Manifest) { m.Files[len(m.Files)-1].Reference = "pause\"\n" },
		"lists 19 files":            func(m *Manifest) { m.Files = append(m.Files, File{Name: "extra"}) },
		"drover supports":           func(m *Manifest) { m.Versions.Kubernetes = "1.20.0" },
	} {
		manifest := b.Manifest
		manifest.Files = slices.Clone(manifest.Files)
		corrupt(&manifest)
		var archive bytes.Buffer
		w := newTarWriter(&archive)
		w.file(manifestName, 0o444, must(json.Marshal(manifest))(t))
		check(t, w.Close())
		_, err := open(archive.Bytes())
		wantError(t, err, phrase)
	}

	_, err = Open("relaese", Options{Cache: t.TempDir()})
	wantError(t, err, `"relaese" is not release, conda, go or the path of a file`)
}
