//go:build linux

package podnet

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"github.com/vishvananda/netlink"
)

const (
	cniConfigPath = "/etc/cni/net.d/10-drover.conflist"
	// allocationsDir has a file for each pod, named for its address.
	allocationsDir = "/run/cni/networks/drover"
)

// cniConfig takes the MTU, the node's subnet and the last address for pods, which leaves one for
// the probe. Addresses are recorded under /run, so that a reboot frees those of the pods that it
// ended. portmap takes iptables or nft, whichever the machine has: Debian's cloud images lack the latter.
const cniConfig = `{
  "cniVersion": "1.0.0",
  "name": "drover",
  "plugins": [
    {
      "type": "bridge",
      "bridge": "cni0",
      "mtu": %d,
      "isDefaultGateway": true,
      "forceAddress": true,
      "hairpinMode": true,
      "ipam": {
        "type": "host-local",
        "dataDir": "/run/cni/networks",
        "ranges": [[{"subnet": %q, "rangeEnd": %q}]]
      }
    },
    {
      "type": "portmap",
      "capabilities": {"portMappings": true}
    }
  ]
}
`

func writeCNIConfig(path string, subnet netip.Prefix, mtu int) error {
	return atomicwriter.WriteFile(path, fmt.Appendf(nil, cniConfig, mtu, subnet, lastAddress(subnet).Prev()), 0o644)
}

// readCNIConfig returns what writeCNIConfig was given.
func readCNIConfig(path string) (subnet netip.Prefix, mtu int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return subnet, 0, err
	}
	var config struct {
		Plugins []struct {
			MTU  int
			IPAM struct {
				Ranges [][]struct{ Subnet netip.Prefix }
			}
		}
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return subnet, 0, fmt.Errorf("reading %s: %w", path, err)
	}
	for _, plugin := range config.Plugins {
		if ranges := plugin.IPAM.Ranges; len(ranges) > 0 && len(ranges[0]) > 0 {
			return ranges[0][0].Subnet, plugin.MTU, nil
		}
	}
	return subnet, 0, fmt.Errorf("%s has no subnet", path)
}

// lastAddress is the one before the subnet's broadcast address.
func lastAddress(subnet netip.Prefix) netip.Addr {
	address := subnet.Masked().Addr().As4()
	hostBits := ^uint32(0) >> subnet.Bits()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])|hostBits)
	return netip.AddrFrom4(address).Prev()
}

// StaleSandboxes lists the ids of the pod sandboxes whose addresses are outside the node's subnet.
func StaleSandboxes() ([]string, error) { return staleSandboxes(cniConfigPath, allocationsDir) }

func staleSandboxes(config, allocations string) (ids []string, err error) {
	subnet, _, err := readCNIConfig(config)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(allocations) // there is no directory before the first pod
	for _, entry := range entries {
		address, err := netip.ParseAddr(entry.Name())
		if err != nil || subnet.Contains(address) {
			continue
		}
		// The file has the sandbox's id and then its interface, unless the pod has just exited.
		text, _ := os.ReadFile(filepath.Join(allocations, entry.Name()))
		if fields := strings.Fields(string(text)); len(fields) > 0 {
			ids = append(ids, fields[0])
		}
	}
	return ids, nil
}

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
