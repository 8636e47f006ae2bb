package etcd_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/etcd"
)

func host(name byte) etcd.Host {
	return etcd.Host{Name: string(name), Address: netip.AddrFrom4([4]byte{10, 0, 0, name})}
}

func hosts(names string) (all []etcd.Host) {
	for _, name := range []byte(names) {
		all = append(all, host(name))
	}
	return all
}

// members reads a list such as "a* b- c+ d+?": * leads, - is down, + is a learner and ? never started.
func members(list string) (all etcd.Members) {
	for word := range strings.FieldsSeq(list) {
		h := host(word[0])
		if strings.Contains(word, "?") {
			h.Name = ""
		}
		all = append(all, etcd.Member{
			ID: uint64(word[0]), Name: h.Name, Address: h.Address,
			Leader: strings.Contains(word, "*"), Learner: strings.Contains(word, "+"), Healthy: !strings.ContainsAny(word, "-?"),
		})
	}
	return all
}

func describe(step etcd.Step, err error) string {
	switch {
	case err != nil:
		return "wait"
	case step.Member.ID == 0:
		return string(step.Action)
	}
	return string(step.Action) + " " + string(rune(step.Member.ID))
}

func TestNextToRemove(t *testing.T) {
	for list, want := range map[string]string{
		"a b* c":       "remove a",
		"a b*":         "remove a",
		"a- b* c":      "remove a",
		"a+ b*":        "remove a",
		"a b* c- d":    "remove a",
		"a* b+ c- d e": "move leadership d",
		"b* c":         "done",
		"a*":           "wait",
		"a* b+":        "wait",
		"a b* c-":      "wait",
		"a b* c- d+":   "wait",
		"a b* c d- e-": "wait",
		"a- b c- d":    "wait",
	} {
		if got := describe(etcd.NextToRemove(members(list), host('a'))); got != want {
			t.Errorf("removing a from %q: got %q, want %q", list, got, want)
		}
	}
}

func TestCheckCanStop(t *testing.T) {
	for list, want := range map[string]bool{
		"a*": true, "a b* c": true, "a- b* c": true, "a b* c d e-": true,
		"a b*": false, "a b* c-": false, "a b* c- d+": false, "a b* c d-": false,
	} {
		if err := etcd.CheckCanStop(members(list), host('a')); (err == nil) != want {
			t.Errorf("stopping a of %q: got %v", list, err)
		}
	}
}

func TestNextToPrune(t *testing.T) {
	for list, want := range map[string]string{
		"a* b c-":  "remove c",
		"a* b c+?": "remove c",
		"a* b c":   "done",
		"a* b-":    "done",
		"a b- c-":  "wait",
	} {
		if got := describe(etcd.NextToPrune(members(list), hosts("ab"))); got != want {
			t.Errorf("pruning %q: got %q, want %q", list, got, want)
		}
	}
}

func TestNextToJoin(t *testing.T) {
	for _, c := range []struct {
		members string
		hasData bool
		want    string
	}{
		{"b* c", false, "add learner"},
		{"b* c", true, "add learner"},
		{"a+? b*", false, "start a"},
		{"a+- b*", true, "start a"},
		{"a+ b*", true, "promote a"},
		{"a b*", true, "done"},
		{"a- b- z-", true, "done"},
		{"a- b* c", false, "remove a"},
		{"a? b* c", false, "remove a"},
		{"b* c z-", false, "remove z"},
		{"b* c+", false, "wait"},
		{"b- c-", false, "wait"},
		{"a- b-", false, "wait"},
	} {
		if got := describe(etcd.NextToJoin(members(c.members), hosts("abc"), host('a'), c.hasData)); got != c.want {
			t.Errorf("a joining %q with data %t: got %q, want %q", c.members, c.hasData, got, c.want)
		}
	}
}

func TestNextAction(t *testing.T) {
	for _, c := range []struct {
		bootstrap etcd.Bootstrap
		want      etcd.BootstrapAction
	}{
		{etcd.Bootstrap{}, etcd.ClaimFirstMember},
		{etcd.Bootstrap{FirstMember: "a"}, etcd.StartFirstMember},
		{etcd.Bootstrap{FirstMember: "b"}, etcd.WaitForFirstMember},
		{etcd.Bootstrap{FirstMember: "z"}, etcd.ClaimFirstMember},
		{etcd.Bootstrap{FirstMember: "a", Initialized: true}, etcd.JoinCluster},
		{etcd.Bootstrap{FirstMember: "z", Initialized: true}, etcd.JoinCluster},
	} {
		if got := c.bootstrap.NextAction(host('a'), hosts("ab")); got != c.want {
			t.Errorf("%+v: got %d, want %d", c.bootstrap, got, c.want)
		}
	}
}

func TestTheDataIsLostWithItsLastHolder(t *testing.T) {
	present := hosts("ab")
	bootstrap := etcd.Bootstrap{Initialized: true, DataHolders: []string{"z"}}.WithDataHolder(host('a'), true, present)
	if !slices.Equal(bootstrap.DataHolders, []string{"a"}) || bootstrap.DataLost(present) {
		t.Errorf("a should be the one holder: %+v", bootstrap)
	}
	if !bootstrap.DataLost(hosts("b")) || !bootstrap.WithDataHolder(host('a'), false, present).DataLost(present) {
		t.Error("the data outlives the machine or the disk of its last holder")
	}
	if (etcd.Bootstrap{}).DataLost(present) {
		t.Error("a cluster that never existed is lost")
	}
}
