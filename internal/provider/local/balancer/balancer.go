// Package balancer is the local provider's load balancer: one set of members,
// several ports, health checks, and draining that drops no request.
package balancer

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Dial opens a TCP connection to a member. ctx bounds only the dial.
type Dial func(ctx context.Context, to netip.AddrPort) (net.Conn, error)

// Config is what a Balancer needs. Dial and Check are required.
type Config struct {
	Dial Dial
	// Check is the health check of a member, apart from its ports.
	Check func(ctx context.Context, addr netip.Addr) error
	// DrainTimeout is how long connections may stay open after their member's
	// deregistration. Zero closes them at once.
	DrainTimeout time.Duration
	// CloseUnhealthy closes a member's connections when it fails Check and another passes.
	CloseUnhealthy bool
	// Changed is called after any member's State changes, from a goroutine of
	// its own and with no lock held. One call may cover several changes.
	Changed func()
}

// Balancer spreads connections over its members. Its methods may be called
// concurrently.
type Balancer struct {
	config  Config
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	changed signal

	mu       sync.Mutex
	members  []*member
	services map[*service]struct{}
}

// New returns a Balancer with no members and no ports.
func New(c Config) *Balancer {
	b := &Balancer{config: c, changed: newSignal(), services: map[*service]struct{}{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	if c.Changed != nil {
		go b.reportChanges()
	}
	return b
}

// Close ends every check, listener and connection.
func (b *Balancer) Close() {
	b.cancel()
}

func (b *Balancer) reportChanges() {
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-b.changed:
			b.config.Changed()
		}
	}
}

// signal wakes one goroutine, and never blocks the sender.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
