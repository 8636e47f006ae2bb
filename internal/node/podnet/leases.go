//go:build linux

package podnet

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
)

// leases presents the cluster's members to flannel's VXLAN backend. It replaces flannel's
// Kubernetes subnet manager, which needs permission to patch every Node and sleeps a second at start.
type leases struct {
	subnet.Manager // nil: the backend calls only the methods below

	config *subnet.Config
	self   member
	nodes  *nodeWatch
}

func newLeases(pods netip.Prefix, self member, nodes *nodeWatch) *leases {
	config := &subnet.Config{EnableIPv4: true, Network: flannelNet(pods), BackendType: "vxlan"}
	return &leases{config: config, self: self, nodes: nodes}
}

// GetNetworkConfig describes the whole network.
func (l *leases) GetNetworkConfig(context.Context) (*subnet.Config, error) {
	return l.config, nil
}

// GetStoredMacAddresses chooses the address of a new VXLAN device.
func (l *leases) GetStoredMacAddresses(context.Context) (v4, v6 string) {
	return l.self.mac().String(), ""
}

// AcquireLease returns this node's subnet.
func (l *leases) AcquireLease(context.Context, *lease.LeaseAttrs) (*lease.Lease, error) {
	return new(l.self.lease()), nil
}

// WatchLeases sends the present peers and then every change, until ctx ends.
func (l *leases) WatchLeases(ctx context.Context, receiver chan []lease.LeaseWatchResult) error {
	defer close(receiver)
	var known map[netip.Prefix]member
	for {
		peers := l.nodes.peers()
		if events := leaseEvents(known, peers); len(events) > 0 {
			select {
			case receiver <- []lease.LeaseWatchResult{{Events: events}}:
			case <-ctx.Done():
				return nil
			}
		}
		known = peers
		select {
		case <-l.nodes.changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// leaseEvents puts removals first, so that they cannot undo an addition. A subnet that moves to
// another address is only added again, which replaces its entries with no gap.
func leaseEvents(before, after map[netip.Prefix]member) []lease.Event {
	var events []lease.Event
	for prefix, m := range before {
		if _, stays := after[prefix]; !stays {
			events = append(events, lease.Event{Type: lease.EventRemoved, Lease: m.lease()})
		}
	}
	for prefix, m := range after {
		if before[prefix] != m {
			events = append(events, lease.Event{Type: lease.EventAdded, Lease: m.lease()})
		}
	}
	return events
}

func (m member) lease() lease.Lease {
	return lease.Lease{
		EnableIPv4: true,
		Subnet:     flannelNet(m.subnet),
		Attrs: lease.LeaseAttrs{
			PublicIP:    ip.FromBytes(m.address.AsSlice()),
			BackendType: "vxlan",
			BackendData: fmt.Appendf(nil, `{"VNI":1,"VtepMAC":%q}`, m.mac()),
		},
	}
}

func flannelNet(prefix netip.Prefix) ip.IP4Net {
	return ip.IP4Net{IP: ip.FromBytes(prefix.Masked().Addr().AsSlice()), PrefixLen: uint(prefix.Bits())}
}
