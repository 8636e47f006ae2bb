//go:build e2e && linux

package aws

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/test/awsdouble"
)

// office is where the tests seem to come from, to a public load balancer.
var office = netip.MustParseAddr("203.0.113.9")

// balancers carries the traffic of the double's network load balancers.
type balancers struct {
	*region
	// open is by port, which is negative for an internal listener.
	open   map[int]net.Listener
	rounds int

	mu    sync.Mutex
	flows map[*flow]bool
	// misses counts each target's failed checks in a row.
	misses map[string]int
}

type flow struct {
	group, instance string
	near            net.Conn
}

func key(l awsdouble.Listener) int {
	if l.Internal {
		return -l.Port
	}
	return l.Port
}

// follow opens new listeners, checks targets, and cuts what AWS would.
func (b *balancers) follow(ctx context.Context) {
	b.rounds++
	for _, l := range b.Listeners() {
		if b.open[key(l)] == nil {
			b.listen(ctx, l)
		}
		b.mu.Lock()
		for f := range b.flows {
			at := slices.IndexFunc(l.Targets, func(t awsdouble.Target) bool { return t.Instance == f.instance })
			closed := at < 0 && l.CutAfterDraining || at >= 0 && b.misses[f.group+f.instance] == 2
			if f.group == l.TargetGroup && closed {
				_ = f.near.Close()
			}
		}
		b.mu.Unlock()
		for _, target := range l.Targets {
			if *long && l.Check.Path == podnet.ServingPath && target.State == "unhealthy" {
				go b.checkEagerly(ctx, l, target)
			} else if b.rounds%10 == 0 || target.State != "healthy" && b.rounds%4 == 0 {
				// Every 5 s, as drover asks. Only a new target is checked sooner.
				go b.check(ctx, l, target)
			}
		}
	}
}

func (b *balancers) listen(ctx context.Context, l awsdouble.Listener) {
	listen := func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(l.DNSName, ":", l.Port)) }
	if l.Internal {
		listen = func() (net.Listener, error) { return b.network.Listen(uint16(l.Port)) }
	}
	listener, err := listen()
	if err != nil {
		b.t.Error(err)
		return
	}
	b.open[key(l)] = listener
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go b.carry(ctx, key(l), near)
		}
	}()
}

func (b *balancers) check(ctx context.Context, l awsdouble.Listener, target awsdouble.Target) {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return b.Dial(ctx, netip.AddrPortFrom(target.Address.Addr(), uint16(l.Check.Port)))
	}
	healthy := b.Admits(target.SecurityGroups, awsdouble.Peer{Groups: l.SecurityGroups}, l.Check.Port)
	if healthy && l.Check.Protocol == "TCP" {
		conn, err := dial(ctx, "", "")
		healthy = err == nil && conn.Close() == nil
	} else if healthy {
		// A load balancer does not look at certificates.
		client := http.Client{
			Timeout:   4 * time.Second,
			Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		}
		response, err := client.Get(l.Check.Protocol + "://target" + l.Check.Path)
		healthy = err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	b.mu.Lock()
	if b.misses == nil {
		b.misses = map[string]int{}
	}
	name := l.TargetGroup + target.Instance
	b.misses[name]++
	if healthy {
		b.misses[name] = 0
	}
	misses := b.misses[name]
	b.mu.Unlock()
	if misses != 1 {
		b.ReportHealth(l.TargetGroup, target.Instance, healthy)
	}
}

// checkEagerly is far quicker than AWS to trust a node, so that it finds any moment at which the
// node passes its check and cannot yet serve.
func (b *balancers) checkEagerly(ctx context.Context, l awsdouble.Listener, target awsdouble.Target) {
	for range 10 {
		b.check(ctx, l, target)
		time.Sleep(50 * time.Millisecond)
	}
}

func (b *balancers) carry(ctx context.Context, port int, near net.Conn) {
	defer near.Close()
	listeners := b.Listeners()
	at := slices.IndexFunc(listeners, func(l awsdouble.Listener) bool { return key(l) == port })
	if at < 0 {
		return
	}
	l, client := listeners[at], awsdouble.Peer{Address: office}
	if l.Internal {
		client = b.PeerAt(netip.MustParseAddrPort(near.RemoteAddr().String()).Addr())
	}
	in := func(states ...string) []awsdouble.Target {
		return slices.DeleteFunc(slices.Clone(l.Targets), func(t awsdouble.Target) bool { return !slices.Contains(states, t.State) })
	}
	targets := in("healthy")
	if len(targets) == 0 {
		// With none healthy, a load balancer tries them all.
		targets = in("unhealthy", "initial")
	}
	if len(targets) == 0 || !b.Admits(l.SecurityGroups, client, l.Port) {
		return
	}
	target := targets[rand.N(len(targets))]
	if l.PreserveClientIP && target.Address.Addr() == client.Address {
		b.t.Errorf("%s was led back to itself through port %d, which on AWS times out", target.Instance, l.Port)
		return
	}
	if !b.Admits(target.SecurityGroups, awsdouble.Peer{Groups: l.SecurityGroups}, int(target.Address.Port())) {
		return
	}
	dialing, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	far, err := b.Dial(dialing, target.Address)
	if err != nil {
		return
	}
	defer far.Close()
	f := &flow{l.TargetGroup, target.Instance, near}
	b.mu.Lock()
	b.flows[f] = true
	b.mu.Unlock()
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.flows, f)
}
