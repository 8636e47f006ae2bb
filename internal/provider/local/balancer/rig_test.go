package balancer

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
)

// deadline only keeps a broken test from hanging.
const deadline = 30 * time.Second

// rig is a balancer whose members, named by one letter, are loopback listeners.
type rig struct {
	*Balancer
	t *testing.T

	mu        sync.Mutex
	listeners map[netip.AddrPort]string
	failing   map[netip.Addr]bool
}

func newRig(t *testing.T, adjust ...func(*Config)) *rig {
	t.Parallel()
	r := &rig{t: t, listeners: map[netip.AddrPort]string{}, failing: map[netip.Addr]bool{}}
	config := Config{Dial: r.dialMember, Check: r.check, DrainTimeout: time.Hour}
	for _, f := range adjust {
		f(&config)
	}
	r.Balancer = New(config)
	t.Cleanup(r.Close)
	return r
}

func addrOf(id string) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, id[0]}) }

func (r *rig) dialMember(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	r.mu.Lock()
	listener, ok := r.listeners[to]
	r.mu.Unlock()
	if !ok {
		return nil, errors.New("refused")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", listener)
}

func (r *rig) check(_ context.Context, addr netip.Addr) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failing[addr] {
		return errors.New("failing")
	}
	return nil
}

func (r *rig) setFailing(id string, failing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failing[addrOf(id)] = failing
}

// set takes the letters of the registered and of the deregistered members.
func (r *rig) set(registered, deregistered string) {
	var members []Member
	for i, id := range registered + deregistered {
		members = append(members, Member{ID: string(id), Addr: addrOf(string(id)), Registered: i < len(registered)})
	}
	r.SetMembers(members)
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// open gives member id a port, until the returned function is called.
func (r *rig) open(id string, port uint16) (net.Listener, func()) {
	l, key := listen(r.t), netip.AddrPortFrom(addrOf(id), port)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners[key] = l.Addr().String()
	return l, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.listeners, key)
		_ = l.Close()
	}
}

func (r *rig) tcpMember(id string, port uint16, handle func(net.Conn)) (stop func()) {
	l, stop := r.open(id, port)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return stop
}

// greeter says its id, then echoes.
func (r *rig) greeter(id string, port uint16) (stop func()) {
	return r.tcpMember(id, port, func(conn net.Conn) {
		_, _ = io.WriteString(conn, id)
		_, _ = io.Copy(conn, conn)
	})
}

// httpMember serves port 80. terminate closes its connections, as terminating a machine does.
func (r *rig) httpMember(id string, handle http.HandlerFunc) (terminate func()) {
	l, stop := r.open(id, 80)
	server := &http.Server{Handler: handle}
	go func() { _ = server.Serve(l) }()
	terminate = func() {
		stop()
		_ = server.Close()
	}
	r.t.Cleanup(terminate)
	return terminate
}

func sayID(id string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, id) }
}

// serve returns the listener for port, once the balancer knows the port.
func (r *rig) serve(port Port) net.Listener {
	l := &announcingListener{Listener: listen(r.t), accepting: retry.NewSignal()}
	done := make(chan error, 1)
	go func() { done <- r.Serve(l, port) }()
	<-l.accepting
	r.t.Cleanup(func() {
		_ = l.Close()
		must(r.t, receive(r.t, done))
	})
	return l
}

type announcingListener struct {
	net.Listener
	accepting retry.Signal
}

func (l *announcingListener) Accept() (net.Conn, error) {
	l.accepting.Notify()
	return l.Listener.Accept()
}

func (r *rig) await(ids string, want nodegroup.LoadBalancerState) {
	r.t.Helper()
	for _, id := range ids {
		eventually(r.t, string(id)+" to be "+string(want), func() bool { return r.State(string(id)) == want })
	}
}

// awaitRank waits until n members have rank, and none a better one, for every port.
func (r *rig) awaitRank(rank healthRank, n int) {
	r.t.Helper()
	eventually(r.t, "the checks to settle", func() bool {
		r.Balancer.mu.Lock()
		defer r.Balancer.mu.Unlock()
		for s := range r.services {
			if members, best := r.bestMembers(s, nil); best != rank || len(members) != n {
				return false
			}
		}
		return true
	})
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > deadline {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(deadline):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func dial(t *testing.T, front net.Listener) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(front.Addr().String())))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(deadline)))
	return conn
}

func send(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	must(t, err)
}

func read(t *testing.T, r io.Reader, n int) string {
	t.Helper()
	buffer := make([]byte, n)
	_, err := io.ReadFull(r, buffer)
	must(t, err)
	return string(buffer)
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	equal(t, read(t, r, len(want)), want)
}

func expectClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	n, err := conn.Read(make([]byte, 1))
	var netErr net.Error
	if n > 0 || errors.As(err, &netErr) && netErr.Timeout() {
		t.Fatalf("the connection is still open: read %d bytes, %v", n, err)
	}
}
