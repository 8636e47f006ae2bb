//go:build linux

package vnet

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

type egressState int

const (
	egressBlocked egressState = iota
	egressServed
)

// icmpPortUnreachable fails a UDP socket at once. "Network unreachable" would
// be treated as temporary, and ignored.
const icmpPortUnreachable = 3

// setFirewall replaces the rules of the calling thread's namespace, atomically. If the process that serves
// egress dies, its rules redirect to closed ports, which refuse as promptly as egressBlocked does.
func setFirewall(subnet netip.Prefix, state egressState) error {
	conn, err := nftables.New()
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "drover"})
	conn.FlushTable(table)
	chain := func(name string, kind nftables.ChainType, priority *nftables.ChainPriority) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{
			Table: table, Name: name, Type: kind, Hooknum: nftables.ChainHookPrerouting, Priority: priority,
		})
	}
	// Each rule matches only frames sent to the bridge itself. Bridged ones come
	// this way too if br_netfilter is loaded after the network was made.
	rule := func(chain *nftables.Chain, parts ...[]expr.Any) {
		exprs := slices.Concat(toMAC(hardwareAddr(Gateway(subnet))), slices.Concat(parts...))
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: exprs})
	}
	var (
		outside     = destination(expr.CmpOpNeq, subnet)
		inSubnet    = destination(expr.CmpOpEq, subnet)
		tcp         = protocol(expr.CmpOpEq, unix.IPPROTO_TCP)
		udp         = protocol(expr.CmpOpEq, unix.IPPROTO_UDP)
		reset       = []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
		unreachable = []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: icmpPortUnreachable}}
	)

	// This chain runs before the redirect, and so sees real destinations.
	refuse := chain("refuse", nftables.ChainTypeFilter, nftables.ChainPriorityRaw)
	rule(refuse, outside, protocol(expr.CmpOpNeq, unix.IPPROTO_TCP), unreachable)
	if state == egressBlocked {
		rule(refuse, outside, tcp, reset)
		rule(refuse, inSubnet, tcp, toPort(dnsPort), reset)
		rule(refuse, inSubnet, udp, toPort(dnsPort), unreachable)
	}
	// The redirect stays while blocked, or the proxy's last resets would not be translated back.
	rule(chain("egress", nftables.ChainTypeNAT, nftables.ChainPriorityNATDest), outside, tcp, redirect(proxyPort))

	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the network's nftables rules: %w", err)
	}
	return nil
}

func toMAC(mac net.HardwareAddr) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Offset: 0, Len: 6},
		&expr.Cmp{Register: 1, Op: expr.CmpOpEq, Data: mac},
	}
}

func destination(op expr.CmpOp, subnet netip.Prefix) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: net.CIDRMask(subnet.Bits(), 32), Xor: make([]byte, 4)},
		&expr.Cmp{Register: 1, Op: op, Data: subnet.Addr().AsSlice()},
	}
}

func protocol(op expr.CmpOp, number byte) []expr.Any {
	return []expr.Any{
		&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO},
		&expr.Cmp{Register: 1, Op: op, Data: []byte{number}},
	}
}

func toPort(port uint16) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Register: 1, Op: expr.CmpOpEq, Data: binary.BigEndian.AppendUint16(nil, port)},
	}
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.Redir{RegisterProtoMin: 1},
	}
}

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
