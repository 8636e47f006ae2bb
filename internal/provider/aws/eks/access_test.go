package eks

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/store/storetest"
)

func TestGrantListsOfStoreFormat1Decode(t *testing.T) {
	stored := storetest.Fixture(t, "format1/eks")
	for _, list := range []grantList{userGrants, nodeGrants} {
		if arns := storetest.ReadLossless[[]string](t, stored, string(list)); len(arns) == 0 || !strings.HasPrefix(arns[0], "arn:") {
			t.Errorf("%s lists %q", list, arns)
		}
	}
}
