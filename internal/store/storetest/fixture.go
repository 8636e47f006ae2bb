package storetest

import (
	"embed"
	"encoding/json"
	"io/fs"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/store"
)

//go:embed testdata
var fixtures embed.FS

// Fixture returns a copy of a store that a release wrote, by its directory in testdata.
func Fixture(t testing.TB, name string) store.Dir {
	t.Helper()
	dir := t.TempDir()
	files, err := fs.Sub(fixtures, "testdata/"+name)
	if err == nil {
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		t.Fatal(err)
	}
	return store.Dir(dir)
}

// ReadLossless reads an object, and fails the test if writing it back would lose or change any of it.
func ReadLossless[T any](t testing.TB, from store.Reader, key string) T {
	t.Helper()
	data, _, err := from.Get(t.Context(), key)
	if err != nil {
		t.Fatalf("%s: %v", key, err)
	}
	return DecodeLossless[T](t, data)
}

// DecodeLossless is ReadLossless for JSON from anywhere.
func DecodeLossless[T any](t testing.TB, data []byte) (value T) {
	t.Helper()
	var before, after any
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("decoding a %T: %v", value, err)
	}
	again, err := json.Marshal(value)
	if err != nil || json.Unmarshal(data, &before) != nil || json.Unmarshal(again, &after) != nil {
		t.Fatalf("encoding a %T: %v", value, err)
	}
	// A later release may add fields.
	added := cmp.FilterPath(func(path cmp.Path) bool {
		was, _ := path.Last().Values()
		_, inObject := path.Last().(cmp.MapIndex)
		return inObject && !was.IsValid()
	}, cmp.Ignore())
	if diff := cmp.Diff(before, after, added); diff != "" {
		t.Errorf("a %T does not keep what was stored (-stored +kept):\n%s", value, diff)
	}
	return value
}
