package boot

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/store"
)

func TestAnAlteredManifestIsRefused(t *testing.T) {
	backend := store.Dir(t.TempDir())
	sum, err := WriteManifest(t.Context(), backend, bundle.Manifest{Arch: "arm64"})
	must(t, err)
	if manifest, err := ReadManifest(t.Context(), backend, sum); err != nil || manifest.Arch != "arm64" {
		t.Fatalf("read back %+v, %v", manifest, err)
	}
	_, err = backend.Put(t.Context(), store.BlobKey(sum), []byte(`{"arch":"amd64"}`), store.Always)
	must(t, err)
	if _, err := ReadManifest(t.Context(), backend, sum); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}
