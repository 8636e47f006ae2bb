package oke_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/test/ocidouble"
)

var updatePinned = flag.Bool("update", false, "rewrite the files in testdata/pinned")

// fixedID gives every cluster the same id, on which names, tags and digests depend.
type fixedID struct{ provider.Provider }

func (f fixedID) Open(identity provider.Identity) provider.Cluster {
	identity.ID = "pinned000001"
	return f.Provider.Open(identity)
}

// Existing clusters and Terraform states depend on these names, tags, digests, store keys and addresses.
// A difference in an instance configuration or in user data replaces machines.
func TestRequestsStateAndExportArePinned(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		c := r.cluster(everything)
		c.Provider = fixedID{c.Provider}
		r.matchesPinned("new.tf", string(got(c.Export(r.ctx))(r)))
		r.must(c.Up(r.ctx, cluster.Options{}, approve))
		r.matchesPinned("writes.txt", describeWrites(r.Calls()))
		r.matchesPinned("existing.tf", string(got(c.Export(r.ctx))(r)))

		data, _ := r.Object(r.bucket, "oke/fleet.json")
		var state map[string]json.RawMessage
		r.must(json.Unmarshal(data, &state))
		delete(state, "marks")
		r.matchesPinned("fleet.json", string(got(json.MarshalIndent(state, "", " "))(r))+"\n")
	})
}

// describeWrites leaves out what depends on timing, and the store's objects that the provider does not write.
func describeWrites(calls []ocidouble.Call) string {
	var lines []string
	for _, call := range calls {
		ownKey := strings.HasPrefix(call.Subject, "asked/") || strings.HasPrefix(call.Subject, "oke/")
		switch {
		case !call.Mutating, call.Error != "":
		case call.Action == "PutObject" && ownKey:
			lines = append(lines, call.Action+" "+call.Subject+"\n")
		case strings.HasPrefix(call.Action, "Create"), strings.HasPrefix(call.Action, "Add"), call.Action == "InstallAddon":
			lines = append(lines, call.Action+" "+call.Subject+" "+strings.TrimSpace(string(call.Body))+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(slices.Compact(lines), "")
}

func (r *rig) matchesPinned(name, text string) {
	r.Helper()
	path := filepath.Join("testdata", "pinned", name)
	if *updatePinned {
		r.must(os.WriteFile(path, []byte(text), 0o644))
	}
	if diff := cmp.Diff(string(got(os.ReadFile(path))(r)), text); diff != "" {
		r.Errorf("%s differs (-pinned +now):\n%s", path, diff)
	}
}
