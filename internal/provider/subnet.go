package provider

import (
	"encoding/binary"
	"net/netip"

	"github.com/drover-project/drover/internal/spec"
)

// Subnet is the nth of the 2^bits equal parts of an IPv4 range. The zero range gives itself.
func Subnet(whole netip.Prefix, bits, n int) netip.Prefix {
	if !whole.IsValid() {
		return whole
	}
	bits += whole.Bits()
	first := binary.BigEndian.Uint32(whole.Addr().AsSlice()) + uint32(n)<<(32-bits)
	return netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, first))), bits)
}

// NodeRange is the file's, or else the first default range that overlaps neither pods nor services.
func NodeRange(network spec.Network) netip.Prefix {
	if network.Nodes.IsValid() {
		return network.Nodes
	}
	for _, candidate := range []string{"10.0.0.0/16", "172.20.0.0/16", "192.168.0.0/16"} {
		if nodes := netip.MustParsePrefix(candidate); !nodes.Overlaps(network.Pods) && !nodes.Overlaps(network.Services) {
			return nodes
		}
	}
	return netip.Prefix{}
}
