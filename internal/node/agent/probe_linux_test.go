package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/pki"
)

func serveDNS(t *testing.T, rcode int) netip.AddrPort {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	answer := func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetRcode(query, rcode)) }
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(answer)) //nolint:errcheck // ends with the connection
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}

// serveTLS listens as the API server of a new cluster.
func serveTLS(t *testing.T) (netip.AddrPort, *x509.CertPool) {
	keys, err := pki.NewKeys()
	must(t, err)
	pair, err := keys.Kubernetes.Issue(pki.Leaf{Hosts: []string{"kubernetes"}, Lifetime: time.Hour})
	must(t, err)
	certificate, err := pair.TLS()
	must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.(*tls.Conn).Handshake()
			_ = conn.Close()
		}
	}()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(keys.Kubernetes.Certificate))
	return netip.MustParseAddrPort(listener.Addr().String()), roots
}

func TestTheProbeNamesTheChecksThatFail(t *testing.T) {
	resolver, failingResolver := serveDNS(t, dns.RcodeSuccess), serveDNS(t, dns.RcodeServerFailure)
	api, roots := serveTLS(t)
	otherServer, _ := serveTLS(t)
	dropped := netip.MustParseAddrPort("127.0.0.1:1")
	refused := netip.MustParseAddrPort("127.0.0.1:2")
	lossy := netip.MustParseAddrPort("127.0.0.1:3")
	var lost atomic.Bool
	dial := func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
		if to == lossy && lost.Swap(true) {
			to = resolver
		}
		switch to {
		case dropped, lossy:
			<-ctx.Done()
			return nil, ctx.Err()
		case refused:
			return nil, syscall.ECONNREFUSED
		}
		return new(net.Dialer).DialContext(ctx, network, to.String())
	}
	for name, c := range map[string]struct {
		probe boot.Probe
		want  []string
	}{
		"all answer":             {probe: boot.Probe{DNS: resolver, Service: api, Pods: []netip.AddrPort{refused}}},
		"nothing to check":       {},
		"one packet is lost":     {probe: boot.Probe{DNS: lossy}},
		"one other node is down": {probe: boot.Probe{Pods: []netip.AddrPort{dropped, refused}}},
		"a policy refuses DNS":   {probe: boot.Probe{DNS: refused, DNSMayRefuse: true}},
		"a firewall refuses DNS": {boot.Probe{DNS: refused}, []string{"dns"}},
		"DNS fails":              {boot.Probe{DNS: failingResolver}, []string{"dns"}},
		"a Service is refused":   {boot.Probe{Service: refused}, []string{"service"}},
		"another server answers": {boot.Probe{Service: otherServer}, []string{"service"}},
		"every packet is dropped": {
			boot.Probe{DNS: dropped, DNSMayRefuse: true, Service: dropped, Pods: []netip.AddrPort{dropped}}, []string{"dns", "service", "pod"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checker := networkChecker{dial: dial, roots: roots, timeout: 4 * time.Second}
			if len(c.want) > 0 {
				checker.timeout = 200 * time.Millisecond
			}
			failed := checker.run(t.Context(), c.probe)
			if !slices.EqualFunc(failed, c.want, func(f boot.FailedCheck, want string) bool { return f.Check == want }) {
				t.Errorf("got %v, want %v to fail", failed, c.want)
			}
		})
	}
}
