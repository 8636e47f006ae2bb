//go:build linux

package vnet

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
)

// Network is an open network. Its methods may be called concurrently.
type Network struct {
	// ResolvConf names the resolvers that ServeEgress forwards DNS to. Open sets
	// it to the host's /etc/resolv.conf.
	ResolvConf string

	ns     *os.File
	subnet netip.Prefix
	bridge int // link index
}

// Open opens the network that Create pinned at pin.
func Open(pin string) (*Network, error) {
	ns, err := os.Open(pin)
	if err != nil {
		return nil, fmt.Errorf("open network: %w", err)
	}
	n := &Network{ResolvConf: hostResolvConf, ns: ns}
	if err := inside(ns, n.readBridge); err != nil {
		_ = ns.Close()
		return nil, fmt.Errorf("open network %s: %w", pin, err)
	}
	return n, nil
}

func (n *Network) readBridge() error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return fmt.Errorf("find the bridge: %w", err)
	}
	addrs, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(bridge, netlink.FAMILY_V4) })
	if err != nil {
		return fmt.Errorf("list the bridge's addresses: %w", err)
	}
	if len(addrs) != 1 {
		return fmt.Errorf("the bridge has %d addresses instead of one", len(addrs))
	}
	n.bridge, n.subnet = bridge.Attrs().Index, toPrefix(addrs[0].IPNet)
	return nil
}

// Close releases n. The network, and sockets already made in it, remain.
func (n *Network) Close() error {
	return n.ns.Close()
}

// Dial opens a TCP connection from the gateway.
func (n *Network) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	var conn net.Conn
	err := runInNamespace(func() error { return join(n.ns) }, func(leave func() error) (err error) {
		// A socket stays in the namespace that made it, so the thread can
		// leave before the wait for the peer begins.
		dialer := net.Dialer{Control: func(string, string, syscall.RawConn) error { return leave() }}
		conn, err = dialer.DialContext(ctx, "tcp4", to.String())
		return err
	})
	return conn, err
}

// Listen listens for TCP on the gateway. Ports 1 and 53 belong to ServeEgress.
func (n *Network) Listen(port uint16) (net.Listener, error) {
	var l net.Listener
	err := inside(n.ns, func() (err error) {
		var config net.ListenConfig
		// A multipath socket cannot tell a redirected connection's original destination.
		config.SetMultipathTCP(false)
		l, err = config.Listen(context.Background(), "tcp4", n.onGateway(port).String())
		return err
	})
	return l, err
}

func (n *Network) onGateway(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(Gateway(n.subnet), port)
}
