package kubeadm

import (
	"testing"

	"github.com/drover-project/drover/internal/store/storetest"
)

func TestRecordsOfStoreFormat1Decode(t *testing.T) {
	if records := storetest.ReadLossless[[]record](t, storetest.Fixture(t, "format1/aws"), recordsKey); len(records) != 3 {
		t.Errorf("the DNS records are %v", records)
	}
}
