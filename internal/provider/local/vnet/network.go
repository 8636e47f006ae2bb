//go:build linux

package vnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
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
func (n *Network) Close() error { return n.ns.Close() }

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

const bridgeName = "br0"

// sysctls are set inside the namespace, which may have inherited the host's.
// An optional one is missing when the kernel lacks the feature it turns off.
var sysctls = []struct {
	name, value string
	optional    bool
}{
	{name: "ipv4/ip_forward", value: "0"},
	// A rate limit on ICMP errors would make blocked traffic hang.
	{name: "ipv4/icmp_ratemask", value: "0"},
	// The load balancer opens a connection for each request.
	{name: "ipv4/tcp_tw_reuse", value: "1"},
	{name: "ipv6/conf/default/disable_ipv6", value: "1", optional: true},
	{name: "bridge/bridge-nf-call-iptables", value: "0", optional: true},
	{name: "bridge/bridge-nf-call-ip6tables", value: "0", optional: true},
	{name: "bridge/bridge-nf-call-arptables", value: "0", optional: true},
}

// Create makes the network with egress blocked, and pin's directory. It leaves a
// network that exists as it is, and refuses one that has another subnet.
func Create(pin string, subnet netip.Prefix) error {
	if !subnet.Addr().Is4() || subnet != subnet.Masked() || subnet.Bits() > 30 {
		return fmt.Errorf("subnet %s must be an IPv4 network of /30 or larger", subnet)
	}
	if Exists(pin) {
		n, err := Open(pin)
		if err != nil {
			return err
		}
		defer n.Close()
		if n.subnet != subnet {
			return fmt.Errorf("network %s exists with subnet %s, not %s", pin, n.subnet, subnet)
		}
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(pin), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(pin, nil, 0o600); err != nil {
		return err
	}
	return insideNew(func() error {
		if err := setUpNamespace(subnet); err != nil {
			return err
		}
		// The mount comes last, so a pinned network is always complete.
		return os.NewSyscallError("mount", unix.Mount(threadNamespace, pin, "", unix.MS_BIND, ""))
	})
}

func setUpNamespace(subnet netip.Prefix) error {
	for _, s := range sysctls {
		err := os.WriteFile("/proc/sys/net/"+s.name, []byte(s.value), 0)
		if err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = bridgeName
	// Unless it is given one, a bridge takes the MAC of one of its ports.
	attrs.HardwareAddr = hardwareAddr(Gateway(subnet))
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); err != nil {
		return fmt.Errorf("add the bridge: %w", err)
	}
	if err := bringUp(bridgeName, linkAddr(Gateway(subnet), subnet)); err != nil {
		return err
	}
	return setFirewall(subnet, egressBlocked)
}

// Exists reports whether a complete network is pinned at pin.
func Exists(pin string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(pin, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// Remove unmounts and unlinks pin, if it is there. The kernel frees the network
// once every Network, listener and connection in it is closed.
func Remove(pin string) error {
	for Exists(pin) {
		if err := unix.Unmount(pin, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
			return fmt.Errorf("unmount network %s: %w", pin, err)
		}
	}
	if err := os.Remove(pin); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove network: %w", err)
	}
	return nil
}
