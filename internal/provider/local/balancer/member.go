package balancer

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// Member is a machine behind the load balancer.
type Member struct {
	ID   string
	Addr netip.Addr
	// Registered is whether it may get new connections and requests.
	Registered bool
}

// member is guarded by Balancer.mu, except for id and addr, which never change.
type member struct {
	id   string
	addr netip.Addr

	registration *registration // nil while deregistered
	drain        *time.Timer   // runs from deregistration to DrainTimeout
	leases       map[*lease]struct{}
	state        nodegroup.LoadBalancerState
}

// registration lasts from registering a member until deregistering it. Health checks start again with each.
type registration struct {
	ctx   context.Context
	end   context.CancelFunc
	base  *health
	ports map[*service]*health // checked ports only
}

// SetMembers replaces the set of members. Once it returns, a deregistered one gets no new connection or
// request. One that is left out, or has another address, is gone: its connections are closed at once.
func (b *Balancer) SetMembers(members []Member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	gone := b.members
	b.members = nil
	for _, want := range members {
		m := &member{id: want.ID, addr: want.Addr, leases: map[*lease]struct{}{}, state: nodegroup.Deregistered}
		same := func(old *member) bool { return old.id == want.ID && old.addr == want.Addr }
		if i := slices.IndexFunc(gone, same); i >= 0 {
			m = gone[i]
			gone = slices.Delete(gone, i, i+1)
		}
		b.members = append(b.members, m)
		switch {
		case want.Registered && m.registration == nil:
			b.register(m)
		case !want.Registered && m.registration != nil:
			b.deregister(m)
		}
	}
	for _, m := range gone {
		m.endRegistration()
		m.stopDrain()
		m.closeConnections()
		b.setState(m, nodegroup.Deregistered)
	}
	b.updateStates()
}

func (b *Balancer) register(m *member) {
	m.stopDrain()
	r := &registration{ports: map[*service]*health{}}
	r.ctx, r.end = context.WithCancel(b.ctx)
	r.base = b.watch(r.ctx, func(ctx context.Context) error { return b.config.Check(ctx, m.addr) }, func(passing bool) {
		another := func(other *member) bool { return other.registration != nil && other.registration.base.passing }
		if passing {
			for _, port := range r.ports {
				port.recheck.Notify()
			}
		} else if b.config.CloseUnhealthy && m.registration == r && slices.ContainsFunc(b.members, another) {
			m.closeConnections()
		}
	})
	m.registration = r
	for s := range b.services {
		b.watchPort(m, s)
	}
}

func (b *Balancer) deregister(m *member) {
	m.endRegistration()
	var drain *time.Timer
	drain = time.AfterFunc(b.config.DrainTimeout, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		// It may have been registered again while this waited for the lock.
		if m.drain == drain {
			m.closeConnections()
		}
	})
	m.drain = drain
}

func (m *member) endRegistration() {
	if m.registration != nil {
		m.registration.end()
		m.registration = nil
	}
}

func (m *member) stopDrain() {
	if m.drain != nil {
		m.drain.Stop()
		m.drain = nil
	}
}

func (m *member) closeConnections() {
	for l := range m.leases {
		l.cancel()
	}
}

// State returns a member's state, which is Deregistered for an unknown id. A Healthy member passes
// Check, and accepts connections on every checked port that any registered member accepts them on.
func (b *Balancer) State(id string) nodegroup.LoadBalancerState {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.members {
		if m.id == id {
			return m.state
		}
	}
	return nodegroup.Deregistered
}

// updateStates must be called after every change that a state depends on, under the same lock.
func (b *Balancer) updateStates() {
	answering := map[*service]struct{}{}
	for _, m := range b.members {
		if m.registration == nil {
			continue
		}
		for s, h := range m.registration.ports {
			if h.passing {
				answering[s] = struct{}{}
			}
		}
	}
	for _, m := range b.members {
		b.setState(m, m.stateGiven(answering))
	}
}

func (b *Balancer) setState(m *member, state nodegroup.LoadBalancerState) {
	if m.state != state {
		m.state = state
		b.changed.Notify()
	}
}

func (m *member) stateGiven(answering map[*service]struct{}) nodegroup.LoadBalancerState {
	switch {
	case m.registration == nil && len(m.leases) > 0:
		return nodegroup.Draining
	case m.registration == nil:
		return nodegroup.Deregistered
	case !m.registration.base.passing:
		return nodegroup.Unhealthy
	}
	for s := range answering {
		if !m.registration.ports[s].passing {
			return nodegroup.Unhealthy
		}
	}
	return nodegroup.Healthy
}
