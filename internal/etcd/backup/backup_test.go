package backup

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// database spans several of the cipher's chunks.
var database = strings.Repeat("the password is hunter2\n", 6000)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t *testing.T) string {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return identity.String()
}

func save(t *testing.T, to store.Backend, key string, reason Reason, hour int) Snapshot {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	must(t, os.WriteFile(path, []byte(database), 0o600))
	s, err := Save(t.Context(), to, key, path, Snapshot{Reason: reason, Taken: time.Date(2030, 1, 1, hour, 0, 0, 0, time.UTC)})
	must(t, err)
	return s
}

func readsBack(t *testing.T, from store.Backend, key, name string) {
	t.Helper()
	s, err := Find(t.Context(), from, name)
	must(t, err)
	var got strings.Builder
	must(t, s.Read(t.Context(), from, key, &got))
	if got.String() != database || s.Size != int64(len(database)) {
		t.Errorf("read %d bytes of %d", got.Len(), s.Size)
	}
}

func TestASnapshotReadsBackOnlyIfCompleteAndWithItsKey(t *testing.T) {
	ctx := t.Context()
	dir, key := store.Dir(t.TempDir()), newKey(t)
	s := save(t, dir, key, Manual, 0)
	readsBack(t, dir, key, s.Name)
	encrypted, _, err := dir.Get(ctx, s.dataKey())
	must(t, err)
	if bytes.Contains(encrypted, []byte("hunter2")) {
		t.Error("the store has the plain text")
	}
	if s.Read(ctx, dir, newKey(t), io.Discard) == nil {
		t.Error("another key opened it")
	}
	other := s
	other.SHA256 = strings.Repeat("0", 64)
	if other.Read(ctx, dir, key, io.Discard) == nil {
		t.Error("it matched another snapshot's checksum")
	}
	flipped := slices.Clone(encrypted)
	flipped[len(flipped)/2] ^= 1
	lastChunk := len(database)%(64<<10) + 16
	for name, data := range map[string][]byte{
		"a changed bit": flipped, "a missing byte": encrypted[:len(encrypted)-1], "a missing chunk": encrypted[:len(encrypted)-lastChunk],
		"an added byte": append(slices.Clone(encrypted), 0), "nothing": nil,
	} {
		_, err := dir.Put(ctx, s.dataKey(), data, store.Always)
		must(t, err)
		if s.Read(ctx, dir, key, io.Discard) == nil {
			t.Errorf("accepted %s", name)
		}
	}
}

func TestRetentionCountsEachReasonSeparatelyAndDeletesInterruptedSaves(t *testing.T) {
	ctx := t.Context()
	dir, key := store.Dir(t.TempDir()), newKey(t)
	var all []Snapshot
	for hour, reason := range []Reason{Upgrade, Scheduled, Scheduled, Scheduled, Manual, Scheduled, Scheduled} {
		all = append(all, save(t, dir, key, reason, hour))
	}
	interrupted, inProgress := all[2], all[6]
	must(t, errors.Join(dir.Delete(ctx, interrupted.metadataKey(), store.Always), dir.Delete(ctx, inProgress.metadataKey(), store.Always)))
	must(t, Prune(ctx, dir, all[5], 2))
	var want []string
	for _, i := range []int{0, 3, 4, 5} {
		want = append(want, all[i].dataKey(), all[i].metadataKey())
	}
	if got, err := dir.List(ctx, ""); err != nil || !slices.Equal(got, append(want, inProgress.dataKey())) {
		t.Errorf("kept %q (%v)", got, err)
	}
}

func archived(t *testing.T) (path string) {
	t.Helper()
	dir, key := store.Dir(t.TempDir()), newKey(t)
	path = filepath.Join(t.TempDir(), "backup.tar")
	must(t, os.WriteFile(path, []byte("an older file that anyone may read"), 0o644))
	archive := Archive{Snapshot: save(t, dir, key, Manual, 0), Keys: pki.Keys{EtcdKeys: pki.EtcdKeys{Snapshots: key}}}
	must(t, archive.Write(t.Context(), dir, path))
	return path
}

func TestAnArchiveIsPrivateAndNeedsNothingElse(t *testing.T) {
	path, empty := archived(t), store.Dir(t.TempDir())
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %s", info.Mode())
	}
	archive, err := OpenArchive(path)
	must(t, err)
	must(t, archive.Import(t.Context(), empty, filepath.Join(t.TempDir(), "scratch")))
	readsBack(t, empty, archive.Keys.Snapshots, archive.Snapshot.Name)
}

func TestAnArchiveThatCannotBeTrustedIsRefused(t *testing.T) {
	path := archived(t)
	data, err := os.ReadFile(path)
	must(t, err)
	good := string(data)
	for name, c := range map[string]struct{ text, want string }{
		"another file":       {"kind: Cluster\n", "not a backup"},
		"a newer format":     {strings.Replace(good, `"format": 1`, `"format": 2`, 1), "use a newer drover"},
		"a path for a name":  {strings.Replace(good, "20300101-000000.000-manual", "2/../../../keys/cluster123", 1), "not a backup"},
		"a file that is cut": {good[:len(good)/2], "cannot be read"},
	} {
		must(t, os.WriteFile(path, []byte(c.text), 0o600))
		if _, err := OpenArchive(path); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
