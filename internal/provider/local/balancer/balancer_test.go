package balancer

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// greetings returns, sorted, who answered n connections.
func greetings(t *testing.T, front net.Listener, n int) string {
	t.Helper()
	var ids []string
	for range n {
		conn := dial(t, front)
		ids = append(ids, read(t, conn, 1))
		must(t, conn.Close())
	}
	slices.Sort(ids)
	return strings.Join(ids, "")
}

// expectRefused allows for a reset that arrives before the dial returns.
func expectRefused(t *testing.T, front net.Listener) {
	t.Helper()
	conn, err := net.Dial("tcp", front.Addr().String())
	if err != nil {
		return
	}
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(deadline)))
	expectClosed(t, conn)
}

func TestRoundRobinOverHealthyRegisteredMembers(t *testing.T) {
	r := newRig(t)
	for _, id := range "abcd" {
		r.greeter(string(id), 80)
	}
	r.setFailing("c", true)
	front := r.serve(Port{Number: 80})
	r.set("abce", "d") // e has nothing on the port
	r.awaitRank(healthyForPort, 2)
	equal(t, greetings(t, front, 6), "aaabbb")
	for id, want := range map[string]nodegroup.LoadBalancerState{
		"a": nodegroup.Healthy, "c": nodegroup.Unhealthy, "d": nodegroup.Deregistered, "e": nodegroup.Unhealthy, "unknown": nodegroup.Deregistered,
	} {
		equal(t, r.State(id), want)
	}
}

func TestPortCountsOnlyWhileSomeMemberAnswers(t *testing.T) {
	r := newRig(t)
	front := r.serve(Port{Number: 80})
	r.set("ab", "")
	r.await("ab", nodegroup.Healthy)
	r.greeter("a", 80)
	r.await("b", nodegroup.Unhealthy)
	r.set("b", "a")
	equal(t, r.State("b"), nodegroup.Healthy)
	r.set("ab", "")
	r.await("b", nodegroup.Unhealthy)
	must(t, front.Close())
	r.await("ab", nodegroup.Healthy)
}

func TestNewServiceAnswersAtOnce(t *testing.T) {
	r := newRig(t)
	front := r.serve(Port{Number: 80})
	r.set("abc", "")
	r.await("abc", nodegroup.Healthy)
	expectRefused(t, front)
	r.greeter("b", 80)
	equal(t, greetings(t, front, 4), "bbbb")
}

func TestFailsOpen(t *testing.T) {
	r := newRig(t)
	front := r.serve(Port{Number: 80})
	expectRefused(t, front)
	for _, id := range "abc" {
		r.setFailing(string(id), true)
		r.greeter(string(id), 80)
	}
	r.set("ab", "c")
	equal(t, greetings(t, front, 4), "aabb")

	// A member that passes Check is preferred, even with its port shut.
	r.set("abd", "c")
	r.awaitRank(passesCheck, 1)
	expectRefused(t, front)
}

func TestUncheckedPortIgnoresHealth(t *testing.T) {
	r := newRig(t)
	r.setFailing("b", true)
	r.greeter("b", 9)
	r.greeter("c", 9)
	front := r.serve(Port{Number: 9, Unchecked: true})
	r.set("ab", "c")
	r.await("a", nodegroup.Healthy)
	equal(t, greetings(t, front, 3), "bbb")
	equal(t, r.State("a"), nodegroup.Healthy)
}

func TestListenersShareAPort(t *testing.T) {
	r := newRig(t)
	r.greeter("a", 80)
	r.set("a", "")
	first, second := r.serve(Port{Number: 80}), r.serve(Port{Number: 80})
	conn := dial(t, first)
	expect(t, conn, "a")
	must(t, first.Close())
	expectClosed(t, conn)
	equal(t, greetings(t, second, 1), "a")
}

func TestOnlyFailuresInARowMakeUnhealthy(t *testing.T) {
	asked, verdicts := make(chan struct{}), make(chan error)
	r := newRig(t, func(c *Config) {
		c.Check = func(context.Context, netip.Addr) error {
			asked <- struct{}{}
			return <-verdicts
		}
	})
	r.set("a", "")
	receive(t, asked)
	equal(t, r.State("a"), nodegroup.Unhealthy)
	fail := errors.New("failing")
	for _, step := range []struct {
		verdict error
		want    nodegroup.LoadBalancerState
	}{
		{fail, nodegroup.Unhealthy}, {nil, nodegroup.Healthy}, {fail, nodegroup.Healthy}, {fail, nodegroup.Healthy},
		{nil, nodegroup.Healthy}, {fail, nodegroup.Healthy}, {fail, nodegroup.Healthy}, {fail, nodegroup.Unhealthy},
	} {
		verdicts <- step.verdict
		receive(t, asked) // the next check begins once the last is recorded
		equal(t, r.State("a"), step.want)
	}
	close(verdicts)
}

func TestConnectionsOfAnUnhealthyMemberAreClosedIfAnotherCanTakeThem(t *testing.T) {
	var first atomic.Pointer[netip.Addr]
	var failing atomic.Bool
	r := newRig(t, func(c *Config) {
		c.CloseUnhealthy = true
		c.Check = func(_ context.Context, addr netip.Addr) error {
			first.CompareAndSwap(nil, &addr)
			if failing.Load() && addr == *first.Load() {
				return errors.New("failing")
			}
			return nil
		}
	})
	r.greeter("a", 80)
	r.greeter("b", 80)
	r.set("a", "")
	conn := dial(t, r.serve(Port{Number: 80}))
	expect(t, conn, "a")
	turn := func(to nodegroup.LoadBalancerState) {
		failing.Store(to == nodegroup.Unhealthy)
		r.await("a", to)
	}
	turn(nodegroup.Healthy)
	turn(nodegroup.Unhealthy)
	send(t, conn, "nowhere else to go")
	expect(t, conn, "nowhere else to go")

	turn(nodegroup.Healthy)
	r.set("ab", "")
	r.await("b", nodegroup.Healthy)
	turn(nodegroup.Unhealthy)
	expectClosed(t, conn)
}

func TestCheckInterval(t *testing.T) {
	equal(t, checkInterval(0, 0), normalInterval)
	equal(t, checkInterval(1, time.Second), fastInterval)
	equal(t, checkInterval(900, 2*time.Minute), normalInterval)
}

func TestChangedMayCallTheBalancer(t *testing.T) {
	var r *rig
	states := make(chan nodegroup.LoadBalancerState, 16)
	r = newRig(t, func(c *Config) { c.Changed = func() { states <- r.State("a") } })
	announced := func(want nodegroup.LoadBalancerState) {
		for receive(t, states) != want {
			t.Logf("not yet %s", want)
		}
	}
	r.set("a", "")
	announced(nodegroup.Healthy)
	r.set("", "a")
	announced(nodegroup.Deregistered)
}

func TestConnectionOfADeregisteredMember(t *testing.T) {
	start := func(t *testing.T, limit time.Duration) (*rig, net.Conn) {
		r := newRig(t, func(c *Config) { c.DrainTimeout = limit })
		r.greeter("a", 80)
		r.set("a", "")
		conn := dial(t, r.serve(Port{Number: 80}))
		expect(t, conn, "a")
		r.set("", "a")
		return r, conn
	}
	t.Run("drains", func(t *testing.T) {
		r, conn := start(t, time.Hour)
		send(t, conn, "still here")
		expect(t, conn, "still here")
		equal(t, r.State("a"), nodegroup.Draining)
		must(t, conn.Close())
		r.await("a", nodegroup.Deregistered)
	})
	t.Run("is closed at the limit", func(t *testing.T) {
		r, conn := start(t, time.Millisecond)
		expectClosed(t, conn)
		r.await("a", nodegroup.Deregistered)
	})
	t.Run("is closed when the member is gone", func(t *testing.T) {
		r, conn := start(t, time.Hour)
		r.set("", "")
		expectClosed(t, conn)
	})
	t.Run("is closed with the balancer", func(t *testing.T) {
		r, conn := start(t, time.Hour)
		r.Close()
		expectClosed(t, conn)
	})
	t.Run("survives registering again", func(t *testing.T) {
		r, conn := start(t, time.Hour)
		r.set("a", "")
		r.await("a", nodegroup.Healthy)
		send(t, conn, "back")
		expect(t, conn, "back")
	})
}

func TestAMemberDrainsWhileBeingDialled(t *testing.T) {
	dialling, proceed := make(chan struct{}), make(chan struct{})
	r := newRig(t, func(c *Config) {
		dial := c.Dial
		c.Dial = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			close(dialling)
			<-proceed
			return dial(ctx, to)
		}
	})
	r.greeter("a", 9)
	r.set("a", "")
	conn := dial(t, r.serve(Port{Number: 9, Unchecked: true}))
	receive(t, dialling)
	r.set("", "a")
	equal(t, r.State("a"), nodegroup.Draining)
	close(proceed)
	expect(t, conn, "a")
}

func TestHTTPCheck(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/readyz":
			_, _ = io.WriteString(w, "ok")
		case "/moved":
			http.Redirect(w, r, "/readyz", http.StatusFound)
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	direct := func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", to.String())
	}
	for scheme, server := range map[string]*httptest.Server{"http": httptest.NewServer(handler), "https": httptest.NewTLSServer(handler)} {
		at := netip.MustParseAddrPort(server.Listener.Addr().String())
		for path, healthy := range map[string]bool{"/readyz": true, "/moved": false, "/down": false} {
			if err := HTTPCheck(direct, scheme, at.Port(), path)(t.Context(), at.Addr()); (err == nil) != healthy {
				t.Errorf("%s %s: got %v, want healthy to be %t", scheme, path, err, healthy)
			}
		}
		server.Close()
	}
}
