package metal

import (
	"testing"

	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/store/storetest"
)

func TestAReplicaOfFormat1Opens(t *testing.T) {
	replica := quorum.Disk(storetest.Fixture(t, "format1/metal"))
	state, err := replica.Vote(t.Context(), quorum.Request{})
	if err != nil || state.Accepted == 0 {
		t.Fatalf("the replica is at %d: %v", state.Accepted, err)
	}
	document := storetest.DecodeLossless[quorum.Document](t, state.Document)
	if len(document.Members) != 1 || document.Members[0].ID != state.ID || len(document.Files) == 0 {
		t.Errorf("replica %s has the members %v and the files %v", state.ID, document.Members, document.Files)
	}
	for _, sum := range document.Files {
		file, err := replica.Open(t.Context(), sum)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
	}
	registry := storetest.ReadLossless[metalnode.Registry](t, document, metalnode.RegistryKey)
	if len(registry.Groups) != 2 || len(registry.Members) != 2 {
		t.Errorf("the registry is %+v", registry)
	}
}
