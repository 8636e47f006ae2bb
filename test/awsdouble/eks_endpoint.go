package awsdouble

import (
	"net/netip"
	"slices"
)

const eksAPIPort = 443

// EKSAdmits reports whether a cluster's API takes a connection from an address. A public address needs the public
// endpoint, and a range of it. A private one is an instance's, or comes over a VPN, and needs the private endpoint
// and a rule in one of the cluster's security groups.
func (c *Cloud) EKSAdmits(cluster string, from netip.Addr) (admitted bool) {
	c.read(func() {
		k := c.clusters[cluster]
		switch {
		case k == nil:
		case !from.IsPrivate():
			admitted = k.public && slices.ContainsFunc(k.publicRanges, func(text string) bool { return netip.MustParsePrefix(text).Contains(from) })
		case k.private:
			peer := Peer{Address: from}
			if i := c.instanceAt(from); i != nil {
				peer = i.port.peer()
			}
			admitted = passes(union(k.extraGroups, k.ownGroup), false, peer, eksAPIPort)
		}
	})
	return admitted
}
