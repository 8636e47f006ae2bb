package infra

import (
	"testing"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/store/storetest"
)

func TestRegionIsDerivedFromARecordWithoutOne(t *testing.T) {
	for _, name := range []string{"format1/aws", "format1/eks"} {
		recorded, _, err := store.Read[boot.Placement](t.Context(), storetest.Fixture(t, name), store.RecordKey)
		if err != nil || regionOf(recorded) != "eu-west-1" {
			t.Errorf("%s is in %q: %v", name, regionOf(recorded), err)
		}
	}
	for _, c := range []struct {
		recorded boot.Placement
		want     string
	}{
		{boot.Placement{Zones: []string{"us-west-2-lax-1a"}}, "us-west-2"},
		{boot.Placement{Zones: []string{"us-gov-east-1b"}}, "us-gov-east-1"},
		{boot.Placement{Endpoint: "eu-west-1-abc-internal-0123.elb.cn-north-1.amazonaws.com.cn"}, "cn-north-1"},
		{boot.Placement{Server: "https://0123.gr7.ap-southeast-2.eks.amazonaws.com"}, "ap-southeast-2"},
		{boot.Placement{Server: "https://api.eu-west-1.example.com"}, ""},
	} {
		if regionOf(c.recorded) != c.want {
			t.Errorf("%+v is in %q, want %q", c.recorded, regionOf(c.recorded), c.want)
		}
	}
}
