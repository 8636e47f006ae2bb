//go:build linux

package vnet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const subnetBits = 22

// privateRanges are searched in order. Container engines, home routers and Kubernetes'
// defaults do not use the first.
var privateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.208.0.0/12"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("10.0.0.0/8"),
}

// FreeSubnet returns a private /22 that overlaps neither taken nor the host's
// routes, addresses and resolvers, any of which it would hide from machines.
func FreeSubnet(taken []netip.Prefix) (netip.Prefix, error) {
	used, err := hostRanges(hostResolvConf)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("find a free subnet: %w", err)
	}
	return firstFree(append(used, taken...))
}

// Gateway returns the subnet's first address, which is the bridge's.
func Gateway(subnet netip.Prefix) netip.Addr {
	return subnet.Masked().Addr().Next()
}

func firstFree(used []netip.Prefix) (netip.Prefix, error) {
	for _, private := range privateRanges {
		for addr := private.Addr(); private.Contains(addr); {
			subnet := netip.PrefixFrom(addr, subnetBits)
			if !slices.ContainsFunc(used, subnet.Overlaps) {
				return subnet, nil
			}
			addr = broadcast(subnet).Next()
		}
	}
	return netip.Prefix{}, fmt.Errorf("every private /%d overlaps a network of this host or of a cluster", subnetBits)
}

func hostRanges(resolvConf string) ([]netip.Prefix, error) {
	routes, err := dump(func() ([]netlink.Route, error) {
		everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
		return netlink.RouteListFiltered(netlink.FAMILY_V4, everyTable, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	servers, err := resolvers(resolvConf)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}

	var used []netip.Prefix
	for _, route := range routes {
		// Anything wider than a /8 is a default route, or a VPN's piece of one.
		if route.Dst != nil && toPrefix(route.Dst).Bits() >= 8 {
			used = append(used, toPrefix(route.Dst))
		}
	}
	for _, addr := range addrs {
		used = append(used, toPrefix(addr.IPNet))
	}
	for _, server := range servers {
		used = append(used, netip.PrefixFrom(server, server.BitLen()))
	}
	return used, nil
}

// broadcast returns the last address of an IPv4 subnet.
func broadcast(subnet netip.Prefix) netip.Addr {
	addr := subnet.Addr().As4()
	binary.BigEndian.PutUint32(addr[:], binary.BigEndian.Uint32(addr[:])|^uint32(0)>>subnet.Bits())
	return netip.AddrFrom4(addr)
}

func toPrefix(n *net.IPNet) netip.Prefix {
	addr, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addr.Unmap(), bits).Masked()
}

// linkAddr is addr as a link in subnet holds it.
func linkAddr(addr netip.Addr, subnet netip.Prefix) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), 32)}}
}

// hardwareAddr derives a locally administered MAC from addr, so that a reused address has no stale ARP entry.
func hardwareAddr(addr netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0xd7}, addr.AsSlice()...)
}
