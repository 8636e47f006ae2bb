package balancer

import "fmt"

// State is where a member stands with the balancer.
type State int

const (
	// Unhealthy is registered, and failing its checks or not yet checked.
	Unhealthy State = iota
	// Healthy is registered, passing Check, and answering on every checked port
	// that any registered member answers on.
	Healthy
	// Draining is deregistered, with a connection or request still under way.
	Draining
	// Deregistered is deregistered, with nothing under way.
	Deregistered
)

// String returns the state's name in lower case.
func (s State) String() string {
	switch s {
	case Unhealthy:
		return "unhealthy"
	case Healthy:
		return "healthy"
	case Draining:
		return "draining"
	case Deregistered:
		return "out"
	}
	return fmt.Sprintf("State(%d)", int(s))
}

// State returns a member's state. An id that is not a member's is Out.
func (b *Balancer) State(id string) State {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.members {
		if m.id == id {
			return m.state
		}
	}
	return Deregistered
}

// updateStates follows every change that a state depends on, under the same lock.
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

func (b *Balancer) setState(m *member, state State) {
	if m.state != state {
		m.state = state
		b.changed.raise()
	}
}

func (m *member) stateGiven(answering map[*service]struct{}) State {
	switch {
	case m.registration == nil && len(m.leases) > 0:
		return Draining
	case m.registration == nil:
		return Deregistered
	case !m.registration.base.passing:
		return Unhealthy
	}
	for s := range answering {
		if !m.registration.ports[s].passing {
			return Unhealthy
		}
	}
	return Healthy
}
