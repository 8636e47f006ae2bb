package spec

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// The presets, apart from the network plugins.
const (
	Traefik          = "traefik"
	GatewayAPI       = "gateway-api"
	MetalLB          = "metallb"
	KubeVIP          = "kube-vip"
	KubeVIPAllocator = "kube-vip-cloud-provider"
	OpenEBS          = "openebs"
	RookCeph         = "rook-ceph"
	RookOperator     = "rook-operator"
	NVIDIA           = "nvidia"
	MetricsServer    = "metrics-server"
	// MetalLBAddresses is MetalLB's configuration, which its webhook must be running to accept.
	MetalLBAddresses = "metallb-addresses"
)

// GPULabel is on the nodes of pools with gpu set.
const GPULabel = reservedPrefix + "gpu"

// Preset is what the file's checks know of a preset. Package addon has the charts of the common ones.
type Preset struct {
	// Instead is what to tell a user whose provider cannot run it.
	Instead string
	// Account is the service account that gets permissions in the cloud, as namespace/name.
	Account string

	// The next five define a provider's own preset. Values is a template like those in addon/presets.
	Repository, Chart, Version, Namespace, Values string

	needs Feature
	// before and after are the presets that are installed with this one.
	before, after string
	// chartless presets are manifests.
	chartless bool
}

// presets are those that belong to no provider.
var presets = map[string]Preset{
	Traefik:          {before: GatewayAPI},
	GatewayAPI:       {chartless: true},
	MetalLB:          {needs: FreeAddresses, Instead: "a cloud gives Services their addresses", after: MetalLBAddresses},
	MetalLBAddresses: {chartless: true},
	KubeVIP:          {needs: FreeAddresses, Instead: "a cloud gives Services their addresses", after: KubeVIPAllocator},
	KubeVIPAllocator: {},
	OpenEBS:          {},
	RookCeph:         {needs: ListedHosts, Instead: "Ceph needs disks that outlive a roll", before: RookOperator},
	RookOperator:     {},
	NVIDIA:           {},
	MetricsServer:    {},
	string(Cilium):   {},
	string(Calico):   {},
}

// PresetAccounts has, for each preset in the file that calls the cloud, its service account as namespace/name.
func (c *Cluster) PresetAccounts() map[string]string {
	accounts := map[string]string{}
	for name, addon := range c.Addons {
		if account := c.Provider().Presets[name].Account; account != "" && addon.IsPreset() {
			accounts[name] = account
		}
	}
	return accounts
}

// addImpliedPresets adds the presets that others require. It never replaces an add-on of the file, even
// one that is not a preset.
func (c *Cluster) addImpliedPresets() {
	imply := func(name, repository, login string, needs ...string) {
		if c.Addons == nil {
			c.Addons = map[string]Addon{}
		}
		addon := c.Addons[name]
		addon.Needs = append(addon.Needs, needs...)
		if addon.IsPreset() && addon.Repository == "" && !presets[name].chartless {
			addon.Repository = repository
			addon.LoginFromEnv = cmp.Or(addon.LoginFromEnv, login)
		}
		c.Addons[name] = addon
	}
	if c.Network.Plugin != "" {
		imply(string(c.Network.Plugin), "", "")
	}
	if len(c.GPUPools()) > 0 {
		imply(NVIDIA, "", "")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Addons)) {
		switch addon, preset := c.Addons[name], presets[name]; {
		case !addon.IsPreset():
		case preset.before != "":
			imply(preset.before, addon.Repository, addon.LoginFromEnv)
			imply(name, "", "", preset.before)
		case preset.after != "":
			imply(preset.after, addon.Repository, addon.LoginFromEnv, name)
		}
	}
	for name, addon := range c.Addons {
		if addon.IsPreset() {
			addon.Timeout = cmp.Or(addon.Timeout, presetTimeout)
		}
		addon.Timeout = cmp.Or(addon.Timeout, addonTimeout)
		c.Addons[name] = addon
	}
}

func (k *Checker) checkPreset(e yamlpos.Entry) {
	all := maps.Clone(presets)
	for _, provider := range k.providers {
		maps.Copy(all, provider.Presets)
	}
	preset, known := all[e.Key]
	if !known {
		// A misspelt key has its own message.
		if k.FullyValid(e) {
			advice := suggest(e.Key, slices.Sorted(maps.Keys(all)), "the presets are ")
			k.Report(e.At, "%s needs chart or manifest, since no preset has that name; %s", yamlpos.Label(e.Key), advice)
		}
		return
	}
	what := "the preset " + e.Key
	if !k.provider.allowsPreset(e.Key) {
		k.Report(e.At, "%s does not apply on %s: %s", what, k.provider.Name, preset.Instead)
		return
	}
	k.refuseKeys(e, what, "namespace", "sha256")
	if preset.chartless {
		k.refuseKeys(e, what, chartKeys...)
	}
	if e.Key != MetalLB && e.Key != KubeVIP {
		k.refuseKeys(e, what, "addresses", "bgp")
	}
	if e.Key != RookCeph {
		k.refuseKeys(e, what, "devices")
	}
	if missing := k.Cluster.missingRequirement(e.Key); missing != "" {
		k.Report(e.At, "%s needs %s", what, missing)
		return
	}
	switch e.Key {
	case MetalLB, KubeVIP:
		k.checkLoadBalancerPreset(e)
	case RookCeph:
		k.CheckForm(e.Get("devices"), isDeviceFilter, "a regular expression such as ^sd[b-d]$")
		if !e.Has("devices") {
			k.Report(e.At, "%s needs devices, such as ^sd[b-d]$: the blank disks that Ceph may take", what)
		}
	}
}

var isPrintable = yamlpos.Pattern(`[ -~]{1,255}`)

func isDeviceFilter(text string) bool {
	_, err := regexp.Compile(text)
	return err == nil && isPrintable(text)
}

func (c *Cluster) hasPreset(name string) bool {
	addon, found := c.Addons[name]
	return found && addon.IsPreset()
}

// missingRequirement says what a preset needs and the rest of the file lacks, or returns "".
func (c *Cluster) missingRequirement(name string) string {
	const cephReplicas = 3
	workers := 0
	for _, pool := range c.Pools {
		workers += pool.Size
	}
	switch {
	case (name == string(Cilium) || name == string(Calico)) && name != string(c.Network.Plugin):
		return `"network: {plugin: ` + name + `}", which installs it; here it can only be tuned`
	case name == NVIDIA && len(c.GPUPools()) == 0:
		return `a pool with "gpu: true", which installs it; here it can only be tuned`
	case name == RookCeph && workers < cephReplicas:
		return "three workers, for Ceph's three copies"
	case name == KubeVIP && c.hasPreset(MetalLB):
		return "to be the only load balancer, and the file has metallb too"
	case name == MetalLBAddresses && !c.hasPreset(MetalLB):
		return "the preset metallb"
	case name == KubeVIPAllocator && !c.hasPreset(KubeVIP):
		return "the preset kube-vip"
	}
	return ""
}

func (k *Checker) checkLoadBalancerPreset(e yamlpos.Entry) {
	c := k.Cluster
	addon := c.Addons[e.Key]
	if len(addon.Addresses) == 0 && k.Valid(e.Get("addresses")) {
		k.Report(e.At, "the preset %s needs addresses for Services, such as [192.0.2.16/28]", e.Key)
	}
	api := c.Facts().APIAddress
	for i, block := range addon.Addresses {
		item := e.Get("addresses").Item(i)
		inCluster := block.overlaps(rangeOf(c.Network.Pods)) || block.overlaps(rangeOf(c.Network.Services))
		k.Require(item, !inCluster, "%s overlaps network.pods or network.services", item.Text)
		k.Require(item, !block.overlaps(AddressRange{api, api}), "%s has the API's own address, %s", item.Text, api)
		k.Require(item, !slices.ContainsFunc(addon.Addresses[:i], block.overlaps), "%s overlaps an earlier range of this list", item.Text)
	}
	if peers := e.Get("bgp").Get("peers"); k.Given(peers) {
		k.Require(peers, len(peers.Items) > 0, "bgp needs at least one peer, such as {address: 192.0.2.1, asn: 64512}")
		seen := map[string]bool{}
		for i, peer := range addon.BGP.Peers {
			if peer.Address != "" && seen[peer.Address] {
				k.Report(peers.Item(i).At, "the peer %s is listed twice", yamlpos.Quote(peer.Address))
			}
			seen[peer.Address] = true
			k.CheckForm(peers.Item(i).Get("address"), IsIPv4, "an IPv4 address")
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
