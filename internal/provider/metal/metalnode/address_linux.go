package metalnode

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// listenUnbound listens on an address that this host may not have yet.
func listenUnbound(ctx context.Context, at netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(controlErr, err)
	}}
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp4", at.String())
}

// linkOf finds the link whose subnet has an address.
func linkOf(address netip.Addr) (netlink.Link, error) {
	own, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	for _, other := range own {
		if other.Contains(address.AsSlice()) {
			return netlink.LinkByIndex(other.LinkIndex)
		}
	}
	return nil, errors.Join(fmt.Errorf("no link has a subnet with %s in it", address), err)
}

func singleAddress(address netip.Addr) *netlink.Addr {
	seconds := int(addressLifetime.Seconds())
	return &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice()), ValidLft: seconds, PreferedLft: seconds}
}

// addAddress adds an address that expires after addressLifetime, and announces it by gratuitous ARP.
func addAddress(address netip.Addr) error {
	link, err := linkOf(address)
	if err != nil {
		return err
	}
	if err := netlink.AddrReplace(link, singleAddress(address)); err != nil {
		return fmt.Errorf("adding %s to %s: %w", address, link.Attrs().Name, err)
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// RFC 5227: an ARP request, for IPv4 over Ethernet, for the sender's own address.
	header := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	announcement := slices.Concat(header, link.Attrs().HardwareAddr, address.AsSlice(), make([]byte, 6), address.AsSlice())
	return unix.Sendto(socket, announcement, 0, &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16([]byte{8, 6}), Ifindex: link.Attrs().Index,
		Halen: 6, Addr: [8]byte{255, 255, 255, 255, 255, 255},
	})
}

func removeAddress(address netip.Addr) error {
	link, err := linkOf(address)
	if err != nil {
		return nil //nolint:nilerr // without that subnet, the host does not have the address
	}
	if err := netlink.AddrDel(link, singleAddress(address)); !errors.Is(err, unix.EADDRNOTAVAIL) {
		return err
	}
	return nil
}
