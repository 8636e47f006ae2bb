package backup

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/drover-project/drover/internal/store"
)

func overwrite(t *testing.T, dir store.Dir, key, text string) {
	t.Helper()
	_, err := dir.Put(t.Context(), key, []byte(text), store.Always)
	must(t, err)
}

func TestADamagedSnapshotIsReportedAndDoesNotCountTowardsRetention(t *testing.T) {
	metadata := func(text string) func(*testing.T, store.Dir, Snapshot, Snapshot) {
		return func(t *testing.T, dir store.Dir, s, _ Snapshot) { overwrite(t, dir, s.metadataKey(), text) }
	}
	for name, damage := range map[string]func(t *testing.T, dir store.Dir, s, other Snapshot){
		"cut": metadata(`{"name": "2030`), "empty": metadata(""), "null": metadata("null"), "no fields": metadata("{}"), "a list": metadata("[]"),
		"another's metadata": func(t *testing.T, dir store.Dir, s, other Snapshot) {
			_, err := store.Write(t.Context(), dir, s.metadataKey(), other, store.Always)
			must(t, err)
		},
		"no checksum": func(t *testing.T, dir store.Dir, s, _ Snapshot) {
			s.SHA256 = ""
			_, err := store.Write(t.Context(), dir, s.metadataKey(), s, store.Always)
			must(t, err)
		},
		"no data": func(t *testing.T, dir store.Dir, s, _ Snapshot) {
			must(t, dir.Delete(t.Context(), s.dataKey(), store.Always))
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			dir, key := store.Dir(t.TempDir()), newKey(t)
			first, broken := save(t, dir, key, Scheduled, 1), save(t, dir, key, Scheduled, 2)
			damage(t, dir, broken, first)
			third := save(t, dir, key, Scheduled, 3)
			must(t, Prune(ctx, dir, third, 2))
			good, damaged, err := List(ctx, dir)
			must(t, err)
			if !slices.Equal(good, []Snapshot{first, third}) || len(damaged) != 1 || damaged[0].Name != broken.Name {
				t.Fatalf("got %+v and %+v", good, damaged)
			}
			readsBack(t, dir, key, first.Name)

			fourth := save(t, dir, key, Scheduled, 4)
			must(t, Prune(ctx, dir, fourth, 2))
			keys, err := dir.List(ctx, "")
			must(t, err)
			if !slices.Equal(keys, []string{third.dataKey(), third.metadataKey(), fourth.dataKey(), fourth.metadataKey()}) {
				t.Errorf("once two good ones are newer, the store has %q", keys)
			}
		})
	}
}

func TestAnArchiveReplacesADamagedCopyInTheStore(t *testing.T) {
	archive, err := OpenArchive(archived(t))
	must(t, err)
	dir := store.Dir(t.TempDir())
	overwrite(t, dir, archive.Snapshot.dataKey(), "cut")
	overwrite(t, dir, archive.Snapshot.metadataKey(), "{")
	must(t, archive.Import(t.Context(), dir, filepath.Join(t.TempDir(), "scratch")))
	readsBack(t, dir, archive.Keys.Snapshots, archive.Snapshot.Name)
}

func TestTwoWritersOfOneArchiveUseDifferentFilesAndRemoveOldOnes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "backup.tar")
	var names []string
	for range 2 {
		file, err := createPartial(path)
		must(t, err)
		must(t, file.Close())
		names = append(names, file.Name())
	}
	left, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	if names[0] == names[1] || len(left) != 1 {
		t.Errorf("they wrote %q, and left %v", names, left)
	}
}
