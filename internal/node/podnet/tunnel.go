//go:build linux

package podnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/wait"
)

// tunnelDevice is flannel's name for the device of VXLAN network 1, which uses UDP port 8472.
const tunnelDevice = "flannel.1"

// openTunnel creates the VXLAN device, or adopts the one from an earlier run. Running the result
// keeps a route to every peer.
func openTunnel(ctx context.Context, c Config, self member, nodes *nodeWatch) (backend.Network, error) {
	address := net.IP(c.Address.AsSlice())
	uplink, err := ip.GetInterfaceByIP(address)
	if err != nil {
		return nil, fmt.Errorf("finding the interface that has %s: %w", c.Address, err)
	}
	if err := removeOutdatedTunnel(self); err != nil {
		return nil, fmt.Errorf("checking the existing %s: %w", tunnelDevice, err)
	}
	manager := newLeases(c.Pods, self, nodes)
	flannel, err := vxlan.New(manager, &backend.ExternalInterface{Iface: uplink, IfaceName: uplink.Name, IfaceAddr: address, ExtAddr: address})
	if err != nil {
		return nil, fmt.Errorf("starting flannel: %w", err)
	}
	network, err := flannel.RegisterNetwork(ctx, &sync.WaitGroup{}, manager.config)
	if err != nil {
		return nil, fmt.Errorf("setting up VXLAN over %s: %w", uplink.Name, err)
	}
	return network, nil
}

// removeOutdatedTunnel deletes a device made when this machine had another subnet. flannel would
// adopt it, with a MAC address that no peer sends to.
func removeOutdatedTunnel(self member) error {
	link, err := netlink.LinkByName(tunnelDevice)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil
	}
	if err != nil || bytes.Equal(link.Attrs().HardwareAddr, self.mac()) {
		return err
	}
	return netlink.LinkDel(link)
}

// waitForRoutes waits until every peer has a route, which is the last entry that flannel writes for it.
func waitForRoutes(ctx context.Context, nodes *nodeWatch) error {
	var missing map[netip.Prefix]member
	err := wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		missing = nodes.peers()
		link, err := netlink.LinkByName(tunnelDevice)
		if err != nil {
			return false, err
		}
		// An interrupted listing may lack routes, which the next one will show.
		routes, err := netlink.RouteList(link, netlink.FAMILY_V4)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return false, err
		}
		for _, route := range routes {
			if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil {
				delete(missing, prefix)
			}
		}
		return len(missing) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for routes to %v: %w", slices.Collect(maps.Keys(missing)), err)
	}
	return nil
}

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

func (l *leases) GetNetworkConfig(context.Context) (*subnet.Config, error) {
	return l.config, nil
}

// GetStoredMacAddresses chooses the address of a new VXLAN device.
func (l *leases) GetStoredMacAddresses(context.Context) (v4, v6 string) {
	return l.self.mac().String(), ""
}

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
