//go:build linux

package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

const bridgeName = "cni0"

// ensureBridge sets the bridge up as the CNI plugin would for the first pod, since the probe may come before any.
func ensureBridge(subnet netip.Prefix, mtu int) (netlink.Link, error) {
	gateway := gatewayOf(subnet)
	// Without an address of its own, a bridge takes that of a port, and changes it as ports come and go.
	attributes := netlink.LinkAttrs{Name: bridgeName, MTU: mtu, TxQLen: -1, HardwareAddr: macOf(gateway)}
	err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attributes})
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("creating %s: %w", bridgeName, err)
	}
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return nil, fmt.Errorf("finding %s: %w", bridgeName, err)
	}
	if err := setAddress(bridge, addressIn(subnet, gateway)); err != nil {
		return nil, fmt.Errorf("giving %s the address %s: %w", bridgeName, gateway, err)
	}
	if err := netlink.LinkSetUp(bridge); err != nil {
		return nil, fmt.Errorf("starting %s: %w", bridgeName, err)
	}
	return bridge, nil
}

// setAddress also removes the address of an earlier subnet, which may be another node's by now.
func setAddress(link netlink.Link, wanted *netlink.Addr) error {
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, address := range addresses {
		if address.Equal(*wanted) {
			continue
		}
		if err := netlink.AddrDel(link, &address); err != nil {
			return err
		}
	}
	if err := netlink.AddrAdd(link, wanted); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func gatewayOf(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

func addressIn(subnet netip.Prefix, address netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), 32)}}
}

// macOf is a locally administered prefix, then the address.
func macOf(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0xd7}, address.AsSlice()...)
}
