//go:build linux

package supervisor

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/drover-project/drover/internal/nodegroup"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
)

func TestAddressesAreAllocatedRoundRobinUntilNoneIsFree(t *testing.T) {
	s := &supervisor{config: Config{Subnet: netip.MustParsePrefix("192.0.2.8/29")}}
	var given []byte
	take := func() bool {
		address, free := s.nextAddress()
		if free {
			s.Machines = append(s.Machines, &instance{Machine: nodegroup.Machine{Address: address}})
			s.LastAddress = address
			given = append(given, address.As4()[3])
		}
		return free
	}
	take()
	take()
	s.Machines = s.Machines[1:]
	for range 20 {
		take()
	}
	// Not the network's, the gateway's or the broadcast address, and the freed one last.
	if want := []byte{10, 11, 12, 13, 14, 10}; !slices.Equal(given, want) || len(s.Machines) != 8-localconfig.ReservedAddresses {
		t.Errorf("gave %v, want %v", given, want)
	}
}

func TestRepeatedCallsResizeAGroupOnce(t *testing.T) {
	s := &supervisor{}
	web := nodegroup.GroupSpec{Name: "web", Min: 2, Max: 2}
	s.Machines = []*instance{
		{Machine: nodegroup.Machine{ID: "a", Group: "web"}, stop: func() {}}, {Machine: nodegroup.Machine{ID: "b", Group: "web"}},
	}
	for _, step := range []struct {
		name string
		call func() error
		want int
	}{
		{"create", func() error { return s.putGroup(web) }, 2},
		{"launch", func() error { return s.launch(LaunchRequest{"web", "token"}) }, 3},
		{"update", func() error { return s.putGroup(web) }, 3},
		{"cancel", func() error { return s.cancelLaunch("web") }, 2},
		{"terminate", func() error { return s.terminate(TerminateRequest{"a", true}) }, 1},
	} {
		must(t, step.call())
		must(t, step.call())
		if got := s.Groups[0].Desired; got != step.want {
			t.Fatalf("after %s twice the size is %d, want %d", step.name, got, step.want)
		}
	}
	if s.deleteGroup("web") == nil {
		t.Error("deleted a group that has a machine")
	}
}
