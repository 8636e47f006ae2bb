//go:build linux

package vnet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// proxyPort is fixed, and one that nothing else wants, so that rules left by
	// a killed process cannot redirect to another program.
	proxyPort = 1
	dnsPort   = 53

	egressDialTimeout = 30 * time.Second
)

// thisNetwork holds 0.0.0.0, which Linux dials as loopback.
var thisNetwork = netip.MustParsePrefix("0.0.0.0/8")

// ServeEgress relays machines' TCP to outside the subnet, and their DNS to the
// host's resolvers, until ctx ends. It then blocks egress and returns nil. Only
// one call at a time, in any process, can serve a network.
func (n *Network) ServeEgress(ctx context.Context) error {
	proxy, err := n.Listen(proxyPort)
	if err != nil {
		return err
	}
	defer proxy.Close()
	dnsTCP, err := n.Listen(dnsPort)
	if err != nil {
		return err
	}
	defer dnsTCP.Close()
	var dnsUDP net.PacketConn
	err = inside(n.ns, func() (err error) {
		dnsUDP, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(n.onGateway(dnsPort)))
		return err
	})
	if err != nil {
		return err
	}
	defer dnsUDP.Close()
	if err := inside(n.ns, func() error { return setFirewall(n.subnet, egressServed) }); err != nil {
		return err
	}

	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return Serve(serving, proxy, n.relayEgress) })
	group.Go(func() error { return forwardDNS(serving, &dns.Server{Listener: dnsTCP}, n.ResolvConf) })
	group.Go(func() error { return forwardDNS(serving, &dns.Server{PacketConn: dnsUDP}, n.ResolvConf) })
	<-ctx.Done()
	// Block while the ports are still held, or this could undo a successor's rules.
	err = n.BlockEgress()
	stop()
	return errors.Join(group.Wait(), err)
}

// BlockEgress makes traffic to outside the subnet, and DNS to the gateway, fail
// at once. It overrides a ServeEgress that is running.
func (n *Network) BlockEgress() error {
	if err := inside(n.ns, func() error { return setFirewall(n.subnet, egressBlocked) }); err != nil {
		return fmt.Errorf("block egress for %s: %w", n.subnet, err)
	}
	return nil
}

// relayEgress connects a redirected connection to its original destination, from the host.
func (n *Network) relayEgress(ctx context.Context, machine net.Conn) {
	to, err := originalDestination(machine)
	if err != nil || !mayReach(n.subnet, to.Addr()) {
		Reset(machine)
		return
	}
	dialer := net.Dialer{Timeout: egressDialTimeout}
	remote, err := dialer.DialContext(ctx, "tcp4", to.String())
	if err != nil {
		Reset(machine)
		return
	}
	Splice(ctx, machine, remote)
}

// mayReach reports whether the host may dial to for a machine. Loopback and
// link-local addresses (cloud metadata) trust whatever comes from the host, and
// a destination in the subnet means that the proxy was dialled directly.
func mayReach(subnet netip.Prefix, to netip.Addr) bool {
	return to.Is4() && to.IsGlobalUnicast() && !thisNetwork.Contains(to) && !subnet.Contains(to)
}

func originalDestination(conn net.Conn) (netip.AddrPort, error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("%T is not TCP", conn)
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// x/sys has no getter for a sockaddr_in. This one's buffer holds it.
	var reply *unix.IPv6Mreq
	var getErr error
	err = raw.Control(func(fd uintptr) {
		reply, getErr = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
	})
	if err := errors.Join(err, getErr); err != nil {
		return netip.AddrPort{}, err
	}
	sockaddr := reply.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4])), nil
}
