//go:build linux

package supervisor

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/balancer"
)

const (
	// HTTP is drained request by request. This bounds other connections, and very slow requests.
	workerDrainTimeout = time.Minute
	// Kubernetes clients keep their watches open indefinitely, and reconnect by themselves.
	apiDrainTimeout = 2 * time.Second
)

type openPort struct {
	listener net.Listener
	nodePort uint16
}

func (s *supervisor) startBalancers() error {
	dial := s.network.Dial
	changed := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notifyWatchers()
	}
	api := balancer.New(balancer.Config{
		Dial: dial, Changed: changed, DrainTimeout: apiDrainTimeout, Check: balancer.HTTPCheck(dial, "https", boot.APIPort, "/readyz"),
		// A watch on a server that has lost etcd or its network stays open with no events, so
		// its node would get no routes to new nodes and pods.
		CloseUnhealthy: true,
	})
	workers := balancer.New(balancer.Config{
		Dial: dial, Changed: changed, DrainTimeout: workerDrainTimeout,
		Check: balancer.HTTPCheck(dial, "http", podnet.HealthPort, podnet.ServingPath),
	})
	s.balancers = map[nodegroup.Role]*balancer.Balancer{nodegroup.ControlPlane: api, nodegroup.Worker: workers}

	outside, err := ListenLoopback(s.config.APIPort)
	if err != nil {
		return err
	}
	go balance(api, outside, balancer.Port{Number: boot.APIPort})
	for _, port := range []balancer.Port{{Number: boot.APIPort}, {Number: boot.JoinPort, Unchecked: true}} {
		inside, err := s.network.Listen(port.Number)
		if err != nil {
			return err
		}
		go balance(api, inside, port)
	}
	return nil
}

func balance(b *balancer.Balancer, listener net.Listener, port balancer.Port) {
	if err := b.Serve(listener, port); err != nil {
		log.Printf("balancing %s: %v", listener.Addr(), err)
	}
}

// ListenLoopback opens one of the host's ports, to the host alone.
func ListenLoopback(port uint16) (net.Listener, error) {
	listener, err := net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return nil, fmt.Errorf("port %d of this host is not free: %w", port, err)
	}
	return listener, nil
}

// updateBalancers makes every running machine a member of its role's load balancer. The caller holds mu.
func (s *supervisor) updateBalancers() {
	for role, b := range s.balancers {
		var members []balancer.Member
		for _, m := range s.Machines {
			if m.Role == role && m.State == nodegroup.Running {
				members = append(members, balancer.Member{ID: m.ID, Addr: m.Address, Registered: !m.Deregistered})
			}
		}
		b.SetMembers(members)
	}
}

func (s *supervisor) loadBalancerState(m *instance) nodegroup.LoadBalancerState {
	b := s.balancers[m.Role]
	if b == nil {
		return nodegroup.NoLoadBalancer
	}
	state := b.State(m.ID)
	// The load balancer does not know a machine that is not running, which is still registered.
	if state != nodegroup.Healthy && !m.Deregistered {
		return nodegroup.Unhealthy
	}
	return state
}

// configure opens and closes ports and egress, and does not interrupt what is unchanged.
func (s *supervisor) configure(config Config) error {
	s.services.Lock()
	defer s.services.Unlock()
	// What can fail comes first, so that a failure changes nothing.
	opened := map[uint16]net.Listener{}
	for hostPort := range config.Ports {
		if _, open := s.ports[hostPort]; open {
			continue
		}
		listener, err := ListenLoopback(hostPort)
		if err != nil {
			for _, listener := range opened {
				_ = listener.Close()
			}
			return err
		}
		opened[hostPort] = listener
	}
	for hostPort, open := range s.ports {
		if config.Ports[hostPort] == open.nodePort {
			continue
		}
		delete(s.ports, hostPort)
		_ = open.listener.Close()
		if _, moved := config.Ports[hostPort]; moved {
			listener, err := ListenLoopback(hostPort)
			if err != nil {
				log.Print(err)
				delete(config.Ports, hostPort) // the next plan shows it
				continue
			}
			opened[hostPort] = listener
		}
	}
	for hostPort, listener := range opened {
		s.ports[hostPort] = openPort{listener, config.Ports[hostPort]}
		go balance(s.balancers[nodegroup.Worker], listener, balancer.Port{Number: config.Ports[hostPort], HTTP: true})
	}
	s.setEgress(config.Egress)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.config = config
	return writeJSON(configPath(s.host.Dir), config)
}

func (s *supervisor) setEgress(on bool) {
	switch {
	case on && s.stopEgress == nil:
		ctx, cancel := context.WithCancel(s.ctx)
		ended := make(chan struct{})
		s.stopEgress = func() {
			cancel()
			<-ended
		}
		go func() {
			defer close(ended)
			if err := s.network.ServeEgress(ctx); err != nil {
				log.Printf("serving egress: %v", err)
			}
		}()
	case !on && s.stopEgress != nil:
		s.stopEgress()
		s.stopEgress = nil
	}
}
