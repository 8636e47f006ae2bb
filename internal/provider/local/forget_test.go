//go:build linux

package local

import (
	"testing"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

func TestTheStoreOfALiveClusterIsNotErased(t *testing.T) {
	place, err := New(&spec.Cluster{Name: "shop"}, t.TempDir(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	_, err = place.Store().Put(t.Context(), store.RecordKey, []byte(`{"id": "theirs"}`), store.Always)
	if err != nil {
		t.Fatal(err)
	}
	refusal := place.DeleteStore(t.Context())
	_, _, err = place.Store().Get(t.Context(), store.RecordKey)
	if refusal == nil || err != nil {
		t.Errorf("Forget said %v, and reading the record %v", refusal, err)
	}
}
