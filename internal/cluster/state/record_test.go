package state

import (
	"errors"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/store/storetest"
)

func TestAProviderFieldOfTheWrongTypeIsADamagedRecord(t *testing.T) {
	source, _, err := storetest.Fixture(t, "format1/files").Get(t.Context(), "aws.yaml")
	if err != nil {
		t.Fatal(err)
	}
	file := spectest.MustRead(t, string(source))
	fixture := storetest.Fixture(t, "format1/aws")
	if _, err := Read(t.Context(), fixture, file); err != nil {
		t.Fatal(err)
	}

	record, _, err := fixture.Get(t.Context(), store.RecordKey)
	if err != nil {
		t.Fatal(err)
	}
	damaged := strings.ReplaceAll(string(record), `"gp3"`, "3")
	dir := store.Dir(t.TempDir())
	if _, err := dir.Put(t.Context(), store.RecordKey, []byte(damaged), store.IfAbsent); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(t.Context(), dir, file); !errors.Is(err, store.ErrDamaged) {
		t.Errorf("got %v, want a damaged record", err)
	}
}
