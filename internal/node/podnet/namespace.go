//go:build linux

package podnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// probeDevice is the node's end of the probe's veth pair.
const probeDevice = "vethdrover"

// Namespace is a network namespace on the pod network.
type Namespace struct {
	handle netns.NsHandle
	// lock is nil for a pod's namespace.
	lock *flock.Flock
}

// NewNamespace connects a namespace to drover's pod network in the way that a pod's is. It has no
// name and its address is recorded nowhere, so the kernel removes all of it when this process ends.
func NewNamespace(ctx context.Context) (*Namespace, error) {
	subnet, mtu, err := readCNIConfig(cniConfigPath)
	if err != nil {
		return nil, fmt.Errorf("the pod network has not started: %w", err)
	}
	// Probes run one at a time, since they share one address. Locking a directory leaves no file.
	lock := flock.New(filepath.Dir(cniConfigPath), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("waiting for another probe: %w", err)
	}
	n := &Namespace{handle: netns.None(), lock: lock}
	err = onOwnThread(func() (err error) {
		n.handle, err = netns.New()
		return err
	})
	if err == nil {
		err = n.connect(subnet, mtu)
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("setting up a network namespace: %w", err)
	}
	return n, nil
}

func (n *Namespace) connect(subnet netip.Prefix, mtu int) error {
	address, err := freeAddress(allocationsDir, subnet)
	if err != nil {
		return err
	}
	bridge, err := ensureBridge(subnet, mtu)
	if err != nil {
		return err
	}
	// The kernel may not have finished removing the device of a probe that was killed.
	removeProbeDevice()
	err = netlink.LinkAdd(&netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: probeDevice, MTU: mtu, TxQLen: -1, Flags: net.FlagUp, MasterIndex: bridge.Attrs().Index},
		// Always the same, so that the node's neighbour table is right for the next probe.
		PeerName: "eth0", PeerHardwareAddr: macOf(address), PeerNamespace: netlink.NsFd(n.handle),
	})
	if err != nil {
		return fmt.Errorf("creating %s: %w", probeDevice, err)
	}
	return n.enter(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(link, addressIn(subnet, address)); err != nil {
			return err
		}
		if err := netlink.LinkSetUp(link); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gatewayOf(subnet).AsSlice()})
	})
}

// freeAddress is the subnet's last, unless a pod was given that by an earlier release.
func freeAddress(allocations string, subnet netip.Prefix) (netip.Addr, error) {
	for address := lastAddress(subnet); gatewayOf(subnet).Less(address); address = address.Prev() {
		_, err := os.Stat(filepath.Join(allocations, address.String()))
		if errors.Is(err, os.ErrNotExist) {
			return address, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("no address in %s is free", subnet)
}

func removeProbeDevice() {
	if link, err := netlink.LinkByName(probeDevice); err == nil {
		_ = netlink.LinkDel(link) // it also goes with its namespace
	}
}

// PodNamespace opens the namespace of a pod on this node that has one of the addresses.
func PodNamespace(addresses []netip.Addr) (*Namespace, error) {
	paths, _ := filepath.Glob("/run/netns/cni-*")
	for _, path := range paths {
		handle, err := netns.GetFromPath(path)
		if err != nil {
			continue // the pod has just ended
		}
		n := &Namespace{handle: handle}
		if n.hasAny(addresses) {
			return n, nil
		}
		n.Close()
	}
	return nil, fmt.Errorf("no pod on this node has any of the addresses %v", addresses)
}

func (n *Namespace) hasAny(addresses []netip.Addr) bool {
	links, err := netlink.NewHandleAt(n.handle, unix.NETLINK_ROUTE)
	if err != nil {
		return false
	}
	defer links.Close()
	assigned, _ := links.AddrList(nil, netlink.FAMILY_V4)
	return slices.ContainsFunc(assigned, func(candidate netlink.Addr) bool {
		address, _ := netip.AddrFromSlice(candidate.IP)
		return slices.Contains(addresses, address.Unmap())
	})
}

// Dial connects from inside the namespace.
func (n *Namespace) Dial(ctx context.Context, network string, to netip.AddrPort) (conn net.Conn, err error) {
	err = n.enter(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, to.String())
		return err
	})
	return conn, err
}

// Close leaves a pod's namespace as it is.
func (n *Namespace) Close() {
	if n.lock != nil {
		removeProbeDevice()
		_ = n.lock.Close() // it also ends with the process
	}
	_ = n.handle.Close() // likewise
}

func (n *Namespace) enter(do func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(n.handle); err != nil {
			return fmt.Errorf("entering the network namespace: %w", err)
		}
		return do()
	})
}

// onOwnThread never unlocks the thread, so no other goroutine runs in a namespace that do has entered.
func onOwnThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- do()
	}()
	return <-done
}
