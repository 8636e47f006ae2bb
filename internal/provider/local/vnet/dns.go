//go:build linux

package vnet

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/miekg/dns"
)

const hostResolvConf = "/etc/resolv.conf"

// forwardDNS runs server as a forwarder until ctx ends.
func forwardDNS(ctx context.Context, server *dns.Server, resolvConf string) error {
	server.UDPSize = dns.DefaultMsgSize
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		// A client that has gone needs no answer.
		_ = w.WriteMsg(resolve(ctx, resolvConf, w.LocalAddr().Network(), query))
	})
	// A server cannot be shut down before it has started.
	server.NotifyStartedFunc = func() {
		context.AfterFunc(ctx, func() { _ = server.Shutdown() })
	}
	if err := server.ActivateAndServe(); err != nil {
		return fmt.Errorf("forward DNS: %w", err)
	}
	return nil
}

// resolve asks each resolver in turn. It reads resolvConf for every query,
// since a laptop changes networks while its cluster runs.
func resolve(ctx context.Context, resolvConf, network string, query *dns.Msg) *dns.Msg {
	failure := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	servers, err := resolvers(resolvConf)
	if err != nil {
		return failure
	}
	client := dns.Client{Net: network}
	for _, server := range servers {
		reply, _, err := client.ExchangeContext(ctx, query, netip.AddrPortFrom(server, dnsPort).String())
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			// Without compression it could be larger than the datagram that it came in.
			reply.Compress = true
			return reply
		}
	}
	return failure
}

// resolvers lists the name servers in resolvConf. Like the C library, it skips
// any that is not an address.
func resolvers(resolvConf string) ([]netip.Addr, error) {
	config, err := dns.ClientConfigFromFile(resolvConf)
	if err != nil {
		return nil, fmt.Errorf("read the host's resolvers: %w", err)
	}
	var servers []netip.Addr
	for _, server := range config.Servers {
		if addr, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, addr)
		}
	}
	return servers, nil
}
