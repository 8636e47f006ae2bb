package spec

import (
	"bytes"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// Metal holds the settings of servers that are reached by SSH. The servers themselves are listed
// under the control plane, etcd and each pool.
type Metal struct {
	VirtualIP    string       `json:"virtualIP,omitempty" jsonschema_description:"A free IPv4 address in the control plane's subnet, for the API. One control-plane host holds it at a time. It cannot change later."`
	Endpoint     string       `json:"endpoint,omitempty" jsonschema_description:"The name or IPv4 address of your own balancer, which passes TCP port 6443 to the control plane and should check /readyz. Not with virtualIP. It cannot change later."`
	Network      netip.Prefix `json:"network,omitzero" jsonschema_description:"The range that has each host's address in the cluster. By default that is the address beside virtualIP, or else that of the default route."`
	SSHConfig    string       `json:"sshConfig,omitempty" jsonschema_description:"A file to use in place of ~/.ssh/config, relative to this one."`
	IdentityFile string       `json:"identityFile,omitempty" jsonschema_description:"A private SSH key to offer, relative to this file."`
	Reboot       bool         `json:"reboot,omitempty" jsonschema_description:"Reboot each host as it is rolled, once it is drained."`
	Lost         []string     `json:"lost,omitempty" jsonschema_description:"Former control-plane hosts that will never start again, for when most of them are gone and the store has no majority."`
}

// Beside resolves a path of the file, which is relative to the file's folder.
func (c *Cluster) Beside(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.origin.file), path)
}

var isEndpoint = pattern(`[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?`)

func (k *checker) checkMetal(c *Cluster, root *node) {
	metal := root.get(string(TargetMetal))
	if k.target != TargetMetal || c.Metal == nil || !k.sound(metal) {
		return
	}
	virtual, endpoint := metal.value.get("virtualIP"), metal.value.get("endpoint")
	k.checkForm(endpoint, isEndpoint, "a lowercase name or an IPv4 address, with no port")
	if address, _ := netip.ParseAddr(c.Metal.VirtualIP); k.given(virtual) && (!address.Is4() || !address.IsGlobalUnicast()) {
		k.refuse(virtual, "virtualIP cannot be %s: write one IPv4 address, such as 192.0.2.10", quote(c.Metal.VirtualIP))
	} else if c.Network.Pods.Contains(address) || c.Network.Services.Contains(address) {
		k.refuse(virtual, "virtualIP %s is in network.pods or network.services, and must be in the hosts' own subnet", address)
	}
	if virtual.value != nil && endpoint.value != nil {
		k.add(endpoint.at, "virtualIP (line %d) and endpoint cannot both be set: either drover holds the API's address or your balancer does", virtual.at.line)
	}
	for i, host := range c.Metal.Lost {
		if e := metal.value.get("lost").item(i); k.given(e) && slices.Contains(c.ControlPlane.Hosts, host) {
			k.refuse(e, "the host %s cannot be lost while controlPlane lists it", quote(host))
		}
	}
	for _, pool := range append([]entry{root.get("poolDefaults")}, root.get("pools").value.fields()...) {
		if script := pool.value.get("cloudInit"); k.given(script) && strings.HasPrefix(script.value.text, "#cloud-config") {
			k.refuseKey(script, "on metal, cloudInit must be a script that starts with #!, since the hosts have booted already")
		}
		if e := pool.value.get("repair"); k.given(e) && e.value.text != "false" {
			k.refuseKey(e, "repair cannot be used on metal, where there is no other machine to put in a host's place")
		}
	}
}

// WithIdentityFile turns on the line of a starter file that names the cluster's key.
func WithIdentityFile(starter []byte) []byte {
	return bytes.Replace(starter, []byte("# identityFile:"), []byte("identityFile:"), 1)
}
