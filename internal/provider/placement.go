package provider

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"net/netip"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// Locator finds the addresses that a cloud gives a cluster.
type Locator interface {
	// PlacementChanged reports whether the recorded placement is out of date.
	PlacementChanged() bool
	// Locate returns the placement that the cluster's resources now have.
	Locate(ctx context.Context) (boot.Placement, error)
}

// CheckPlacement returns a store whose record can be read only if check accepts its placement. Every
// command reads the record before it changes anything, so none needs a check or a call of its own.
func CheckPlacement(backend store.Backend, check func(context.Context, boot.Placement) error) store.Backend {
	return placementChecker{backend, check}
}

type placementChecker struct {
	store.Backend
	check func(context.Context, boot.Placement) error
}

func (c placementChecker) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	data, version, err := c.Backend.Get(ctx, key)
	if err != nil || key != store.RecordKey {
		return data, version, err
	}
	// The caller reports a damaged record. Whatever decodes of it is still checked.
	var recorded boot.Placement
	_ = json.Unmarshal(data, &recorded)
	if err := c.check(ctx, recorded); err != nil {
		return nil, "", err
	}
	return data, version, nil
}

// WrongRegion refuses a file that names another region than its cluster is in.
func WrongRegion(file *spec.Cluster, recorded, wanted string) error {
	return file.Problem(string(file.Target())+".region",
		"cluster %s is in %s, and the file says %s; a cluster cannot move, so put the region back, or use another name", file.Name, recorded, wanted)
}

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
