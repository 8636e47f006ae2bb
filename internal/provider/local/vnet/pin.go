//go:build linux

package vnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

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

// setUpNamespace sets up the calling thread's new namespace.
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
