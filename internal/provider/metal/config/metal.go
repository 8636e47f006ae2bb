// Package metalconfig is the part of the cluster file that belongs to the metal provider.
package metalconfig

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Provider describes metal to package spec.
var Provider = &spec.Provider{
	Name:        "metal",
	Description: "Run the cluster on servers that are reached by SSH.",
	Features: []spec.Feature{
		spec.OwnControlPlane, spec.ListedHosts, spec.PodRange, spec.GPUs, spec.Repair, spec.FreeAddresses, spec.OwnBucket,
	},
	NewSection: func() spec.Section { return new(Metal) },
	SetDefaults: func(c *spec.Cluster) {
		c.PoolDefaults.Roll.Surge = nodegroup.Count(0)
		c.PoolDefaults.Roll.Unavailable = nodegroup.Count(1)
		c.PoolDefaults.Repair = false
	},
	Starter: `# Servers that you reach by SSH. Replace the hosts below; each is [user@]host[:port].
metal:
  # A free address in the control plane's subnet, for the API. Or name your own load balancer as endpoint.
  virtualIP: 192.0.2.10
  # Users, keys and jump hosts come from ~/.ssh/config. These add to it, or replace it.
  # identityFile: {{.Name}}-key
  # sshConfig: ssh_config
  # reboot: true  # whenever a host is rolled
`,
}

// Metal holds the settings of servers that are reached by SSH. The servers themselves are listed
// under the control plane, etcd and each pool.
type Metal struct {
	VirtualIP    string       `json:"virtualIP,omitempty" jsonschema_description:"A free IPv4 address in the control plane's subnet, for the API. One control-plane host holds it at a time. It cannot change later."`
	Endpoint     string       `json:"endpoint,omitempty" jsonschema_description:"The name or IPv4 address of your own load balancer, which forwards TCP port 6443 to the control plane and should check /readyz. Not with virtualIP. It cannot change later."`
	Network      netip.Prefix `json:"network,omitzero" jsonschema_description:"The range that has each host's address in the cluster. By default that is the host's address in virtualIP's subnet, or else that of the default route."`
	SSHConfig    string       `json:"sshConfig,omitempty" jsonschema_description:"A file to use in place of ~/.ssh/config, relative to this one."`
	IdentityFile string       `json:"identityFile,omitempty" jsonschema_description:"A private SSH key to offer, relative to this file."`
	Reboot       bool         `json:"reboot,omitempty" jsonschema_description:"Reboot each host as it is rolled, once it is drained."`
	Lost         []string     `json:"lost,omitempty" jsonschema_description:"Former control-plane hosts that will never start again, for when most of them are lost and the store has no quorum."`
}

var isEndpoint = yamlpos.Pattern(`[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?`)

// Facts implements spec.Section.
func (m *Metal) Facts() spec.Facts {
	address, _ := netip.ParseAddr(cmp.Or(m.VirtualIP, m.Endpoint)) // an endpoint may be a name
	return spec.Facts{APIAddress: address}
}

// Check implements spec.Section.
func (m *Metal) Check(k *spec.Checker) {
	for _, pool := range k.PoolsAndDefaults() {
		k.Require(pool.Get("roll").Get("surge"), pool.Roll.Surge.Up(1) == 0,
			"surge must be 0 on metal, where hosts are rolled in place; raise unavailable instead")
	}
	section := k.Section()
	if !k.Valid(section) {
		return
	}
	m.checkAPIAddress(k, section)
	for i, host := range m.Lost {
		k.Require(section.Get("lost").Item(i), !slices.Contains(k.Cluster.ControlPlane.Hosts, host),
			"the host %s cannot be lost while controlPlane lists it", yamlpos.Quote(host))
	}
	for _, pool := range k.PoolsAndDefaults() {
		k.RequireKey(pool.Get("cloudInit"), !strings.HasPrefix(pool.CloudInit, "#cloud-config"),
			"on metal, cloudInit must be a script that starts with #!, since the hosts have booted already")
		k.RequireKey(pool.Get("repair"), !pool.Repair, "repair cannot be used on metal, where there is no other machine to replace a host with")
	}
}

func (m *Metal) checkAPIAddress(k *spec.Checker, section yamlpos.Entry) {
	virtualIP, endpoint := section.Get("virtualIP"), section.Get("endpoint")
	k.CheckForm(endpoint, isEndpoint, "a lowercase name or an IPv4 address, with no port")
	address, _ := netip.ParseAddr(m.VirtualIP)
	if k.Given(virtualIP) && (!address.Is4() || !address.IsGlobalUnicast()) {
		k.Refuse(virtualIP, "virtualIP cannot be %s: write one IPv4 address, such as 192.0.2.10", yamlpos.Quote(m.VirtualIP))
	} else if k.Cluster.Network.Pods.Contains(address) || k.Cluster.Network.Services.Contains(address) {
		k.Refuse(virtualIP, "virtualIP %s is in network.pods or network.services, and must be in the hosts' own subnet", address)
	}
	if virtualIP.Node != nil && endpoint.Node != nil {
		k.Report(endpoint.At, "virtualIP (line %d) and endpoint cannot both be set: either drover holds the API's address or your load balancer does", virtualIP.At.Line)
	}
}
