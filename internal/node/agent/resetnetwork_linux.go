package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/vishvananda/netlink"
)

// resetNetwork removes the pod network's links, and the rules of Services and NetworkPolicies. It
// talks to the kernel, since a host need not have nft or iptables.
func resetNetwork() error {
	for _, name := range []string{"cni0", "flannel.1"} {
		if link, err := netlink.LinkByName(name); err == nil {
			if err := netlink.LinkDel(link); err != nil {
				return fmt.Errorf("removing %s: %w", name, err)
			}
		}
	}
	if err := removeRules(); err != nil {
		return fmt.Errorf("removing the cluster's firewall rules: %w", err)
	}
	sets, _ := netlink.IpsetListAll() // a kernel without ipset has none
	for _, set := range sets {
		if strings.HasPrefix(set.SetName, "KUBE-") || strings.HasPrefix(set.SetName, "kube-router-") {
			_ = netlink.IpsetDestroy(set.SetName) // the kernel may not have freed its rules yet, and an unused set is harmless
		}
	}
	return nil
}

func removeRules() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	tables, tablesErr := conn.ListTables()
	chains, err := conn.ListChains()
	if err := errors.Join(tablesErr, err); err != nil {
		return err
	}
	var clusterChains []*nftables.Chain
	for _, chain := range chains {
		// Only iptables' tables are shared with the host.
		if !slices.Contains([]string{"filter", "nat", "mangle"}, chain.Table.Name) {
			continue
		}
		if isClusterChain(chain.Name) {
			conn.FlushChain(chain)
			clusterChains = append(clusterChains, chain)
			continue
		}
		rules, err := conn.GetRules(chain.Table, chain)
		for _, rule := range rules {
			if slices.ContainsFunc(rule.Exprs, identifiesClusterRule) {
				err = errors.Join(err, conn.DelRule(rule))
			}
		}
		if err != nil {
			return err
		}
	}
	for _, chain := range clusterChains {
		conn.DelChain(chain)
	}
	for _, table := range tables {
		if table.Name == "kube-proxy" || table.Name == "cni_hostport" {
			conn.DelTable(table)
		}
	}
	return conn.Flush()
}

// isClusterChain includes the chains of host ports.
func isClusterChain(name string) bool {
	return slices.ContainsFunc([]string{"KUBE-", "CNI-HOSTPORT-", "CNI-DN-"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func identifiesClusterRule(part expr.Any) bool {
	switch part := part.(type) {
	case *expr.Verdict:
		return isClusterChain(part.Chain)
	case *expr.Match:
		comment, is := part.Info.(*xt.Comment)
		return is && slices.ContainsFunc([]string{"drover pod network", "kube-router", "KUBE-ROUTER", "traffic that comply to network policies"},
			func(mark string) bool { return strings.Contains(string(*comment), mark) })
	}
	return false
}
