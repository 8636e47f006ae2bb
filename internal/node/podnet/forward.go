//go:build linux

package podnet

import (
	"fmt"
	"net/netip"

	"github.com/cloudnativelabs/kube-router/v2/pkg/utils"
)

// ensureForwarding lets pods' traffic through a host whose FORWARD policy is DROP, and gives what
// leaves the pod range the node's address. The rules are appended, so the policy controller's own,
// which it keeps first, decide before them.
func ensureForwarding(iptables utils.IPTablesHandler, pods netip.Prefix) error {
	cidr := pods.Masked().String()
	for _, rule := range []struct {
		table, chain string
		spec         []string
	}{
		{"filter", "FORWARD", []string{"-s", cidr, "-j", "ACCEPT"}},
		{"filter", "FORWARD", []string{"-d", cidr, "-j", "ACCEPT"}},
		// Random ports keep connections that start together from racing for the same one.
		{"nat", "POSTROUTING", []string{"-s", cidr, "!", "-d", cidr, "-m", "addrtype", "--dst-type", "UNICAST", "-j", "MASQUERADE", "--random-fully"}},
	} {
		spec := append([]string{"-m", "comment", "--comment", "drover pod network"}, rule.spec...)
		if err := iptables.AppendUnique(rule.table, rule.chain, spec...); err != nil {
			return fmt.Errorf("adding a rule for %s to %s: %w", cidr, rule.chain, err)
		}
	}
	return nil
}
