//go:build linux

package local

import (
	"testing"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

func TestTheStoreOfALiveClusterIsNotErased(t *testing.T) {
	provider, err := New(&spec.Cluster{Name: "shop"}, t.TempDir(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	_, err = provider.Store().Put(t.Context(), store.RecordKey, []byte(`{"id": "theirs"}`), store.Always)
	if err != nil {
		t.Fatal(err)
	}
	refusal := provider.DeleteStore(t.Context())
	_, _, err = provider.Store().Get(t.Context(), store.RecordKey)
	if refusal == nil || err != nil {
		t.Errorf("DeleteStore returned %v, and reading the record %v", refusal, err)
	}
}
