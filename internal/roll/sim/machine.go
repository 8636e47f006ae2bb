package sim

import (
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

const (
	// nodeGrace is how long Kubernetes takes to notice that a kubelet has gone quiet.
	nodeGrace = 40 * time.Second
	// toleration is how long it then leaves the node's pods alone.
	toleration = 5 * time.Minute
)

type machine struct {
	nodegroup.Machine
	w     *World
	group *group
	flaw  Flaw
	// node is nil until it has joined.
	node *node
	// generation counts its boots and deaths, and membership its registrations with its load balancer. An event that
	// was scheduled before the latest of them is dropped.
	generation, membership int
	// booted is set while its kubelet runs, and cutOff counts the reasons why that cannot report.
	booted bool
	cutOff int
	// deregisteredByHand is set if the operator deregistered it.
	deregisteredByHand bool
	replica
}

type node struct {
	kubestate.Node
	machine *machine
	pods    []*pod
	// daemonsUp is since when its DaemonSet pods have been ready, if they are.
	daemonsUp time.Time
	// cordonedByHand is the operator's cordon, and Unschedulable the sum of that and a roll's.
	cordonedByHand bool
	// deleted is set while its machine runs on with no Node.
	deleted bool
	// cpu and maxPods are its allocatable resources.
	cpu, maxPods int
}

// then schedules an event for this generation of the machine.
func (m *machine) then(delay time.Duration, happen func()) {
	life := m.generation
	m.w.afterJittered(delay, func() {
		if m.generation == life {
			happen()
		}
	})
}

// boot starts a machine, or starts it again, from its group's template.
func (m *machine) boot() {
	m.stop()
	m.Revision, m.flaw = m.group.Revision, m.group.nextFlaw()
	m.start()
}

// start starts a machine as it is.
func (m *machine) start() {
	w := m.w
	m.stop()
	m.State = nodegroup.Pending
	m.Started = w.now
	m.Boot = nodegroup.BootStatus{}
	m.then(w.Timing.Boot/10, func() { m.State, m.Boot.Step = nodegroup.Running, "installing" })
	switch m.flaw.Kind {
	case NeverJoins:
	case BootFails:
		m.then(w.Timing.Boot/3, func() { m.Boot.Failure = BootFailure })
	default:
		if m.group.quorum {
			m.then(w.Timing.Boot/3, func() {
				m.running = slices.Contains(w.etcd.members, m.disk)
				m.keepMembership()
			})
		}
		// Beside an API server, the node registers only once its member votes.
		if !m.group.quorum || m.group.Role != nodegroup.ControlPlane {
			m.then(w.Timing.Boot*2/3, m.join)
		}
	}
}

// join registers the node, which keeps its start-up taints for the rest of the boot.
func (m *machine) join() {
	w := m.w
	if m.node == nil {
		m.node = &node{machine: m, Node: kubestate.Node{Name: m.Node, Pool: m.Group, Created: w.stamp(), ReadyChanged: w.stamp()}}
	}
	n := m.node
	n.register()
	n.setReady(false)
	n.Heartbeat = w.stamp()
	n.NotReadyReason = "the network is not ready"
	n.daemonsUp = time.Time{}
	m.then(w.Timing.Boot/3, func() {
		m.booted, m.Boot = true, nodegroup.BootStatus{}
		m.report()
		m.checkHealth()
		if m.flaw.Kind != BreaksDaemons {
			m.then(w.Timing.Daemon, func() { n.daemonsUp = w.stamp() })
		}
		switch m.flaw.Kind {
		case BecomesNotReady:
			m.then(m.flaw.After, func() { m.cut(1) })
		case Crashes:
			m.then(m.flaw.After, m.crash)
		}
	})
}

// report updates the node's Ready condition.
func (m *machine) report() {
	if m.node != nil {
		m.node.setReady(m.booted && m.cutOff == 0)
	}
}

func (m *machine) cut(by int) {
	m.cutOff += by
	m.group.lost++
	if m.booted {
		m.report()
	}
}

func (n *node) setReady(ready bool) {
	if n.Ready == ready {
		return
	}
	w := n.machine.w
	n.Ready = ready
	n.LostReady = !ready
	n.ReadyChanged = w.stamp()
	n.NotReadyReason = ""
	if ready {
		n.Heartbeat = w.stamp()
	} else {
		n.NotReadyReason = "the kubelet stopped posting its status"
		since := n.ReadyChanged
		w.After(toleration, func() {
			for _, p := range n.pods {
				if !n.Ready && n.ReadyChanged.Equal(since) && !p.Terminating {
					p.stop()
				}
			}
		})
	}
	for _, p := range slices.Clone(n.pods) {
		p.update()
	}
	w.schedule()
}

// stop ends everything on a machine. Kubernetes learns of it later.
func (m *machine) stop() {
	m.generation++
	m.running = false
	m.joining = false
	m.admitted = false
	if m.flaw.Kind == BecomesNotReady {
		m.cutOff = 0
	}
	if m.LoadBalancer == nodegroup.Healthy {
		m.LoadBalancer = nodegroup.Unhealthy
	}
	if m.booted {
		m.booted = false
		m.w.After(nodeGrace, m.report)
	}
}

func (m *machine) crash() {
	if m.State == nodegroup.Dead || m.State == nodegroup.Terminating {
		return
	}
	m.stop()
	m.State = nodegroup.Dead
	m.w.etcd.faults++
	m.group.lost++
	if m.group.Strategy != nodegroup.InPlace {
		m.then(m.w.Timing.Reap, func() {
			m.group.accountForLoss(m, false)
			m.terminate(false)
		})
	}
}

func (m *machine) terminate(shrink bool) {
	w, g := m.w, m.group
	m.stop()
	w.loseVolumes(m)
	m.State, g.members = nodegroup.Terminating, without(g.members, m)
	if g.quorum {
		w.etcd.prune()
	}
	if shrink {
		g.Desired--
	} else {
		g.order("")
	}
	if g.Strategy == nodegroup.Delegated {
		g.rollByCloud()
	}
	m.then(w.Timing.Terminate, func() {
		w.machines = without(w.machines, m)
		if m.node != nil && !m.node.deleted {
			w.orphans = append(w.orphans, m.node)
			w.After(nodeGrace, m.node.collectPods)
		}
	})
}

func (m *machine) register() {
	if m.LoadBalancer == nodegroup.Draining || m.LoadBalancer == nodegroup.Deregistered {
		m.membership++
		m.LoadBalancer = nodegroup.Unhealthy
		m.checkHealth()
	}
}

func (m *machine) checkHealth() {
	m.then(m.w.Timing.HealthCheck, func() {
		if m.LoadBalancer == nodegroup.Unhealthy && m.booted && m.flaw.Kind != FailsHealthCheck {
			m.LoadBalancer = nodegroup.Healthy
		}
	})
}

func (m *machine) deregister() {
	if m.LoadBalancer != nodegroup.Healthy && m.LoadBalancer != nodegroup.Unhealthy {
		return
	}
	m.membership++
	m.LoadBalancer = nodegroup.Draining
	membership := m.membership
	m.w.afterJittered(m.w.Timing.Deregister, func() {
		if m.membership == membership {
			m.LoadBalancer = nodegroup.Deregistered
		}
	})
}

// healthy is whether a machine works, whatever has been done to take it out of service.
func (m *machine) healthy() bool {
	return m.booted && m.node.Ready && m.LoadBalancer != nodegroup.Unhealthy && !m.node.daemonsUp.IsZero() && m.podsWork()
}

func (m *machine) cordoned() bool { return m.node != nil && m.node.Marks.Cordoned }
