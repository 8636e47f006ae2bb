//go:build linux && e2e

package vnet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
)

const (
	webServer  = "192.0.2.10:80"
	gatewayDNS = "10.208.4.1:53"
	// viaHost is webServer's answer to a machine that came through the proxy.
	viaHost = "hello from 192.0.2.1"
)

// outside puts a web server and a resolver at 192.0.2.10, on a link to the host.
func outside(t *testing.T) {
	t.Helper()
	m, lan := newMachine(t), netip.MustParsePrefix("192.0.2.0/24")
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "uplink"
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsPid(m.pid)
	must(t, netlink.LinkAdd(veth))
	t.Cleanup(func() { must(t, netlink.LinkDel(veth)) })
	must(t, bringUp("uplink", linkAddr(netip.MustParseAddr("192.0.2.1"), lan)))
	m.do(func() error { return bringUp("eth0", linkAddr(netip.MustParseAddr("192.0.2.10"), lan)) })
	m.serve()
	m.do(func() error { return resolver(t, "192.0.2.10") })
}

// resolver answers every question with its own address and the transport used.
func resolver(t *testing.T, addr string) error {
	udp, err := net.ListenPacket("udp4", addr+":53")
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = udp.Close() })
	tcp, err := net.Listen("tcp4", addr+":53")
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = tcp.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{addr + " " + w.LocalAddr().Network()}}}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
	go func() { _ = dns.ActivateAndServe(tcp, nil, handler) }()
	return nil
}

func (m machine) lookUp(network, server string) (string, error) {
	conn, err := m.dial(network, server)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	client := dns.Client{Timeout: deadline}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("shop.test.", dns.TypeTXT), &dns.Conn{Conn: conn})
	if err != nil {
		return "", err
	}
	if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode], nil
	}
	return reply.Answer[0].(*dns.TXT).Txt[0], nil
}

func refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// expectBlocked tries more often than the kernel's usual burst of ICMP errors.
func expectBlocked(t *testing.T, m machine) {
	t.Helper()
	for range 10 {
		for _, network := range []string{"tcp4", "udp4"} {
			for _, server := range []string{gatewayDNS, "192.0.2.10:53"} {
				if got, err := m.lookUp(network, server); !refused(err) {
					t.Fatalf("%s to %s was not refused: %q, %v", network, server, got, err)
				}
			}
		}
	}
}

func awaitEgress(t *testing.T, m machine) {
	t.Helper()
	eventually(t, "egress", func() bool { return greet(m.dial("tcp4", webServer)) == viaHost })
}

func serveEgress(t *testing.T, n *Network, m machine) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := n.ServeEgress(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	awaitEgress(t, m)
	return stop
}

func TestEgressOnlyWhileServed(t *testing.T) {
	outside(t)
	n := open(t, newPin(t))
	m := attached(t, n, "a", addrA)
	expectBlocked(t, m)

	stop := serveEgress(t, n, m)
	if err := n.ServeEgress(t.Context()); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("serving twice: %v", err)
	}
	held, err := m.dial("tcp4", webServer)
	must(t, err)
	equal(t, greet(m.dial("tcp4", webServer)), viaHost)
	if _, err := m.lookUp("udp4", "192.0.2.10:53"); !refused(err) {
		t.Errorf("UDP beyond the subnet: %v", err)
	}
	if _, err := m.lookUp("tcp4", "192.0.2.10:81"); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a closed port beyond the subnet: %v", err)
	}
	stop()
	if _, err := io.ReadAll(held); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection open when egress ended: %v", err)
	}
	expectBlocked(t, m)

	serveEgress(t, n, m)
	must(t, n.BlockEgress())
	must(t, n.BlockEgress())
	expectBlocked(t, m)
}

func TestEgressIsBlockedWhenItsProcessIsKilled(t *testing.T) {
	outside(t)
	pin := newPin(t)
	n := open(t, pin)
	m := attached(t, n, "a", addrA)
	kill := start(t, child("egress", pin, os.DevNull))
	awaitEgress(t, m)
	kill()
	expectBlocked(t, m)
	serveEgress(t, n, m)
}

func TestDNSGoesToTheHostsResolvers(t *testing.T) {
	outside(t)
	must(t, resolver(t, "127.0.0.53"))
	n := open(t, newPin(t))
	n.ResolvConf = filepath.Join(t.TempDir(), "resolv.conf")
	m := attached(t, n, "a", addrA)
	serveEgress(t, n, m)
	for _, network := range []string{"udp", "tcp"} {
		for config, want := range map[string]string{
			"nameserver 127.0.0.53\nnameserver 192.0.2.10\n": "127.0.0.53 " + network,
			"nameserver 127.0.0.54\nnameserver 192.0.2.10\n": "192.0.2.10 " + network,
			"search shop.test\n":                             "SERVFAIL",
		} {
			must(t, os.WriteFile(n.ResolvConf, []byte(config), 0o600))
			got, err := m.lookUp(network+"4", gatewayDNS)
			must(t, err)
			equal(t, got, want)
		}
	}
}
