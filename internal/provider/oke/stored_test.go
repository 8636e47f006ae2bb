package oke

import (
	"testing"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store/storetest"
)

func TestRegionIsReadFromTheClusterOCID(t *testing.T) {
	for ocid, want := range map[string]string{
		"ocid1.cluster.oc1.eu-frankfurt-1.aaaa": "eu-frankfurt-1", "ocid1.cluster.oc1.iad.aaaa": "us-ashburn-1", "ocid1.cluster.oc1.zzz.aaaa": "", "": "",
	} {
		region := regionOf(boot.Placement{Hosting: boot.Hosting{Name: ocid}})
		if region != want {
			t.Errorf("%s is in %q, want %q", ocid, region, want)
		}
	}
}

func TestFormat1StateDecodes(t *testing.T) {
	state := storetest.ReadLossless[storedState](t, storetest.Fixture(t, "format1/oke"), stateKey)
	if web := state.Groups["web"]; web.Configuration == "" || web.Instance.OCPUs != 4 || len(state.Addons) != 1 {
		t.Errorf("the fleet is %+v", state)
	}
}
