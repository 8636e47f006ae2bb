//go:build linux

package supervisor

import (
	"context"
	"errors"
	"net/netip"
	"testing"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/balancer"
)

func TestAFailedChangeOfPortsLeavesWhatTheSupervisorReports(t *testing.T) {
	s := idle(t)
	s.balancers = map[nodegroup.Role]*balancer.Balancer{nodegroup.Worker: balancer.New(balancer.Config{
		Check: func(context.Context, netip.Addr) error { return errors.New("no member") }, Changed: func() {},
	})}
	working, err := ListenLoopback(0)
	must(t, err)
	defer working.Close()
	taken, err := ListenLoopback(0)
	must(t, err)
	defer taken.Close()
	old := netip.MustParseAddrPort(working.Addr().String()).Port()
	s.ports[old], s.config.Ports = openPort{working, 30080}, map[uint16]uint16{old: 30080}

	if s.configure(Config{Ports: map[uint16]uint16{netip.MustParseAddrPort(taken.Addr().String()).Port(): 30080}}) == nil {
		t.Fatal("opened a port that is taken")
	}
	_, open := s.ports[old]
	if _, reported := s.config.Ports[old]; open != reported {
		t.Errorf("the old port is open: %t, and reported: %t", open, reported)
	}
}
