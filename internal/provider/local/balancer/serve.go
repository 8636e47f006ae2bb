package balancer

import (
	"context"
	"net"

	"github.com/drover-project/drover/internal/provider/local/vnet"
)

// Port says where on the members a listener's traffic goes, and how.
type Port struct {
	// Number is the port on the members.
	Number uint16
	// HTTP balances HTTP/1.x request by request. Anything else is still spliced.
	HTTP bool
	// Unchecked ignores health: any registered member that accepts will do, and
	// the port does not affect State.
	Unchecked bool
}

// service is one call of Serve.
type service struct {
	Port
	ctx  context.Context
	next uint // the round-robin counter, guarded by Balancer.mu
}

// Serve balances l's connections over port until l or b is closed. It then
// removes the port, closes its connections and returns nil. Several listeners
// may serve the same port.
func (b *Balancer) Serve(l net.Listener, port Port) error {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	s := &service{Port: port, ctx: ctx}
	b.addService(s)
	defer b.removeService(s)

	handle := func(client net.Conn) { b.splice(s, client) }
	if port.HTTP {
		proxy := newHTTPProxy(l.Addr(), func() (*upstream, error) { return b.connect(s) })
		defer proxy.Close()
		handle = func(client net.Conn) { b.route(s, client, proxy) }
	}
	return vnet.Serve(ctx, l, func(accepting context.Context, client net.Conn) {
		defer context.AfterFunc(accepting, func() {
			cancel()
			vnet.Reset(client)
		})()
		handle(client)
	})
}

func (b *Balancer) addService(s *service) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.services[s] = struct{}{}
	for _, m := range b.members {
		if m.registration != nil {
			b.watchPort(m, s)
		}
	}
}

func (b *Balancer) removeService(s *service) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.services, s)
	for _, m := range b.members {
		if h := m.portHealth(s); h != nil {
			h.stop()
			delete(m.registration.ports, s)
		}
	}
	b.updateStates()
}

// splice joins client to a member as plain TCP.
func (b *Balancer) splice(s *service, client net.Conn) {
	u, err := b.connect(s)
	if err != nil {
		vnet.Reset(client)
		return
	}
	vnet.Splice(u.ctx, client, u)
}
