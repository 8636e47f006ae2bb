package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scriptedStore returns each of its readers once, and then ErrNotFound.
type scriptedStore struct {
	store.Backend
	left []io.Reader
}

func (a *scriptedStore) Open(context.Context, string) (io.ReadCloser, error) {
	if len(a.left) == 0 {
		return nil, store.ErrNotFound
	}
	next := a.left[0]
	a.left = a.left[1:]
	return io.NopCloser(next), nil
}

func TestOnlyAVerifiedDownloadReplacesAProgram(t *testing.T) {
	file := bundle.File{Name: "kubelet", Kind: bundle.Program, SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("new")))}
	cutShort := io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(io.ErrUnexpectedEOF))
	for name, c := range map[string]struct {
		answers     []io.Reader
		want, cause string
	}{
		"cut short, then whole": {[]io.Reader{cutShort, strings.NewReader("new")}, "new", "<nil>"},
		"altered":               {[]io.Reader{strings.NewReader("bad")}, "old", "kubelet in the store is damaged"},
		"missing":               {nil, "old", "downloading kubelet: not in the store"},
	} {
		path := filepath.Join(t.TempDir(), "kubelet")
		must(t, os.WriteFile(path, []byte("old"), 0o600))
		a := &agent{platform: platform.Platform{Store: &scriptedStore{left: c.answers}}}
		if err := a.download(t.Context(), file, path); !strings.Contains(fmt.Sprint(err), c.cause) {
			t.Errorf("%s: got %v, want %s", name, err, c.cause)
		}
		got, err := os.ReadFile(path)
		must(t, err)
		left, err := os.ReadDir(filepath.Dir(path))
		if err != nil || string(got) != c.want || len(left) != 1 {
			t.Errorf("%s: the program is %q, among %v (%v)", name, got, left, err)
		}
	}
}
