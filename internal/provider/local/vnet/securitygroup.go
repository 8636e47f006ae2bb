//go:build linux

package vnet

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// RestrictPorts is a security group: the TCP ports of the machines whose link names start with trusted
// can be reached only from machines like them. It matches on the link, since an address can be forged.
func (n *Network) RestrictPorts(trusted string, ports ...uint16) error {
	link := func(key expr.MetaKey, op expr.CmpOp) []expr.Any {
		return []expr.Any{&expr.Meta{Register: 1, Key: key}, &expr.Cmp{Register: 1, Op: op, Data: []byte(trusted)}}
	}
	err := inside(n.ns, func() error {
		conn, err := nftables.New()
		if err != nil {
			return err
		}
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyBridge, Name: "drover"})
		conn.FlushTable(table)
		chain := conn.AddChain(&nftables.Chain{
			Table: table, Name: "reserved", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
		})
		for _, port := range ports {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(
				link(expr.MetaKeyIIFNAME, expr.CmpOpNeq), link(expr.MetaKeyOIFNAME, expr.CmpOpEq),
				protocol(expr.CmpOpEq, unix.IPPROTO_TCP), toPort(port), []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}})})
		}
		return conn.Flush()
	})
	if err != nil {
		return fmt.Errorf("restrict ports %v, which needs the kernel's nftables for bridges: %w", ports, err)
	}
	return nil
}
