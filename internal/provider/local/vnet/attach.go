//go:build linux

package vnet

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const machineLink = "eth0"

// Attach joins pid's network namespace to the bridge by a veth named link, replacing any of that name. There
// the peer is eth0 with addr, lo is up and the default route is by the gateway.
func (n *Network) Attach(pid int, link string, addr netip.Addr) error {
	gateway := Gateway(n.subnet)
	if !n.subnet.Contains(addr) || addr.Compare(gateway) <= 0 || addr == broadcast(n.subnet) {
		return fmt.Errorf("not an address for a machine in %s", n.subnet)
	}
	machine, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return err
	}
	defer machine.Close()
	if err := checkNotHostNamespace(machine); err != nil {
		return err
	}
	err = inside(n.ns, func() error {
		if err := deleteVeth(link); err != nil {
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MasterIndex = link, n.bridge
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr = machineLink, hardwareAddr(addr)
		veth.PeerNamespace = netlink.NsFd(machine.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("add the veth: %w", err)
		}
		return netlink.LinkSetUp(veth)
	})
	if err != nil {
		return err
	}
	err = inside(machine, func() error {
		if err := bringUp(machineLink, linkAddr(addr, n.subnet)); err != nil {
			return err
		}
		if err := netlink.RouteReplace(&netlink.Route{Gw: gateway.AsSlice()}); err != nil {
			return fmt.Errorf("set the default route: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return inside(n.ns, func() error { return refreshCarrier(link, bridgeName) })
}

// refreshCarrier queries each link, which makes the kernel process a change of
// carrier now. It would otherwise delay that for up to a second, dropping frames.
func refreshCarrier(names ...string) error {
	for _, name := range names {
		if _, err := netlink.LinkByName(name); err != nil {
			return fmt.Errorf("find %s: %w", name, err)
		}
	}
	return nil
}

// checkNotHostNamespace keeps a wrong or reused pid from replacing the host's default route.
func checkNotHostNamespace(ns *os.File) error {
	theirs, err := ns.Stat()
	if err != nil {
		return err
	}
	ours, err := os.Stat(threadNamespace)
	if err != nil {
		return err
	}
	if os.SameFile(theirs, ours) {
		return errors.New("the process is in the host's network namespace")
	}
	return nil
}

// Detach removes the veth named link and its peer, if they are there.
func (n *Network) Detach(link string) error {
	return inside(n.ns, func() error { return deleteVeth(link) })
}

func deleteVeth(name string) error {
	link, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("find link %s: %w", name, err)
	}
	if link.Type() != "veth" {
		return errors.New("the name belongs to the network itself")
	}
	// The kernel may be removing it already, with a dead machine's namespace.
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete link %s: %w", name, err)
	}
	return nil
}

// bringUp gives the named link addr, and starts it and lo.
func bringUp(name string, addr *netlink.Addr) error {
	var link netlink.Link
	for _, name := range []string{"lo", name} {
		var err error
		link, err = netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("find %s: %w", name, err)
		}
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("start %s: %w", name, err)
		}
	}
	if err := netlink.AddrAdd(link, addr); err != nil {
		return fmt.Errorf("give %s its address: %w", name, err)
	}
	return nil
}
