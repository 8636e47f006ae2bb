package spec

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// cephCopies is how many hosts hold each piece of Ceph's data.
const cephCopies = 3

var isPrintable = yamlpos.Pattern(`[ -~]{1,255}`)

func (k *Checker) checkPreset(c *Cluster, e yamlpos.Entry) {
	all := maps.Clone(presets)
	for _, provider := range k.providers {
		maps.Copy(all, provider.Presets)
	}
	preset, known := all[e.Key]
	n, what := e.Node, "the preset "+e.Key
	if !known {
		advice := "the presets are " + yamlpos.OneOf(slices.Sorted(maps.Keys(all)))
		if meant := yamlpos.Closest(e.Key, slices.Sorted(maps.Keys(all))); meant != "" {
			advice = "did you mean " + yamlpos.Quote(meant) + "?"
		}
		// A misspelt key has its own message.
		if k.Valid(n.Fields()...) {
			k.Report(e.At, "%s needs chart or manifest, since no preset has that name; %s", yamlpos.Label(e.Key), advice)
		}
		return
	}
	if !k.provider.allowsPreset(e.Key) {
		k.Report(e.At, "%s does not apply on %s: %s", what, k.provider.Name, preset.Instead)
		return
	}
	k.refuseKeys(n, what, "namespace", "sha256")
	if preset.chartless {
		k.refuseKeys(n, what, chartKeys...)
	}
	if e.Key != MetalLB && e.Key != KubeVIP {
		k.refuseKeys(n, what, "addresses", "bgp")
	}
	if e.Key != RookCeph {
		k.refuseKeys(n, what, "devices")
	}
	if lacking := c.lackingFor(e.Key); lacking != "" {
		k.Report(e.At, "%s needs %s", what, lacking)
		return
	}
	switch e.Key {
	case MetalLB, KubeVIP:
		k.checkBalancer(c, e)
	case RookCeph:
		k.CheckForm(n.Get("devices"), func(text string) bool { _, err := regexp.Compile(text); return err == nil && isPrintable(text) }, "a regular expression such as ^sd[b-d]$")
		if !n.Has("devices") {
			k.Report(e.At, "%s needs devices, such as ^sd[b-d]$: the blank disks that Ceph may take", what)
		}
	}
}

// lackingFor says what the rest of the file must have for a preset to be of use.
func (c *Cluster) lackingFor(name string) string {
	has := func(name string) bool { addon, found := c.Addons[name]; return found && addon.IsPreset() }
	workers := 0
	for _, pool := range c.Pools {
		workers += pool.Size
	}
	switch {
	case (name == string(Cilium) || name == string(Calico)) && name != string(c.Network.Plugin):
		return `"network: {plugin: ` + name + `}", which installs it; here it can only be tuned`
	case name == NVIDIA && len(c.GPUPools()) == 0:
		return `a pool with "gpu: true", which installs it; here it can only be tuned`
	case name == RookCeph && workers < cephCopies:
		return "three workers, for Ceph's three copies"
	case name == KubeVIP && has(MetalLB):
		return "to be the only load balancer, and the file has metallb too"
	case name == MetalLBAddresses && !has(MetalLB):
		return "the preset metallb"
	case name == KubeVIPAllocator && !has(KubeVIP):
		return "the preset kube-vip"
	}
	return ""
}

func (k *Checker) checkBalancer(c *Cluster, e yamlpos.Entry) {
	addon, addresses := c.Addons[e.Key], e.Get("addresses")
	if len(addon.Addresses) == 0 && k.Valid(addresses) {
		k.Report(e.At, "the preset %s needs addresses for Services, such as [192.0.2.16/28]", e.Key)
	}
	api := c.Facts().APIAddress
	for i, block := range addon.Addresses {
		switch item := addresses.Item(i); {
		case !k.Given(item):
		case block.overlaps(rangeOf(c.Network.Pods)), block.overlaps(rangeOf(c.Network.Services)):
			k.Refuse(item, "%s overlaps network.pods or network.services", item.Text)
		case block.overlaps(AddressRange{api, api}):
			k.Refuse(item, "%s has the API's own address, %s", item.Text, api)
		case slices.ContainsFunc(addon.Addresses[:i], block.overlaps):
			k.Refuse(item, "%s overlaps an earlier range of this list", item.Text)
		}
	}
	if peers := e.Get("bgp").Get("peers"); k.Given(peers) {
		if len(addon.BGP.Peers) == 0 {
			k.Refuse(peers, "bgp needs at least one peer, such as {address: 192.0.2.1, asn: 64512}")
		}
		for i, peer := range peers.Items {
			if address := addon.BGP.Peers[i].Address; address != "" && slices.ContainsFunc(addon.BGP.Peers[:i], func(p BGPPeer) bool { return p.Address == address }) {
				k.Report(peer.At, "the peer %s is listed twice", yamlpos.Quote(address))
			}
			k.CheckForm(peer.Get("address"), func(text string) bool { address, _ := netip.ParseAddr(text); return address.Is4() }, "an IPv4 address")
		}
	}
}

// GPUPools lists the pools that have gpu set.
func (c *Cluster) GPUPools() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Pools)), func(name string) bool { return !c.Pools[name].GPU })
}

func (c *Cluster) labelGPUPools() {
	for _, name := range c.GPUPools() {
		pool := c.Pools[name]
		labels := map[string]string{GPULabel: "true"}
		maps.Copy(labels, pool.Labels)
		pool.Labels = labels
		c.Pools[name] = pool
	}
}
