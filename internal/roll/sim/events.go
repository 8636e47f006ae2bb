package sim

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/nodegroup"
)

// Machines lists a pool's machines, the oldest first.
func (w *World) Machines(pool string) []nodegroup.Machine {
	var machines []nodegroup.Machine
	for _, m := range w.machines {
		if m.Group == pool {
			machines = append(machines, m.Machine)
		}
	}
	return machines
}

// Group returns a pool's group.
func (w *World) Group(pool string) nodegroup.Group { return w.group(pool).Group }

// ScaleUp is an autoscaler adding a machine, if the group's maximum allows it.
func (w *World) ScaleUp(pool string) bool {
	g := w.group(pool)
	if g == nil || g.Desired >= g.Max {
		return false
	}
	// The first machine of a pool that is about to get a temporary canary cannot be told from that one.
	if g.Desired > 0 || !w.History(pool).TemporaryCanary {
		g.least++
	}
	g.most++
	g.lost++
	g.add("")
	w.version++
	return true
}

// ScaleDown is an autoscaler removing a machine, if the group's minimum and the node's marks allow it.
func (w *World) ScaleDown(id string) bool {
	m := w.machine(id)
	running := m != nil && m.State == nodegroup.Running && m.node != nil
	if !running || m.node.Marks.Protected || m.group.Desired <= m.group.Min {
		return false
	}
	m.node.Unschedulable, m.node.cordonedByHand = true, true
	m.node.collectPods()
	m.group.accountForLoss(m, true)
	m.terminate(true)
	w.version++
	return true
}

// Resize is someone setting a group's size by hand, past its bounds. It only grows.
func (w *World) Resize(pool string, size int) {
	g := w.group(pool)
	for g.Desired < size {
		g.add("")
	}
	g.most = max(g.most, size)
}

// Crash stops a machine for good.
func (w *World) Crash(id string) { w.touch(id, (*machine).crash) }

// Disconnect stops a kubelet from reporting for a time, while its machine keeps running.
func (w *World) Disconnect(id string, duration time.Duration) {
	w.touch(id, func(m *machine) {
		m.cut(1)
		w.After(duration, func() { m.cut(-min(1, m.cutOff)) })
	})
}

// FailHealthCheck makes a machine unhealthy in its load balancer for a time.
func (w *World) FailHealthCheck(id string, duration time.Duration) {
	w.touch(id, func(m *machine) {
		if m.LoadBalancer == nodegroup.Healthy {
			m.LoadBalancer = nodegroup.Unhealthy
			m.group.lost++
			w.After(duration, m.checkHealth)
		}
	})
}

// SetAPIDown begins or ends an outage of the Kubernetes API.
func (w *World) SetAPIDown(down bool) {
	w.apiDown = down
	w.version++
}

// GiveNotice is the cloud saying that it will end a machine.
func (w *World) GiveNotice(id string, notice time.Duration) {
	w.touch(id, func(m *machine) {
		m.node.TerminatesAt = w.now.Add(notice)
		m.node.cordonedByHand = true
		m.node.Unschedulable = true
		m.group.lost++
	})
}

// Label is the operator labelling a node.
func (w *World) Label(id, key, value string) {
	w.touch(id, func(m *machine) { m.node.Labels = labels.Merge(m.node.Labels, labels.Set{key: value}) })
}

// Cordon is the operator cordoning a node.
func (w *World) Cordon(id string) {
	w.touch(id, func(m *machine) { m.node.cordonedByHand, m.node.Unschedulable = true, true })
}

// DeregisterByHand is the operator deregistering a machine.
func (w *World) DeregisterByHand(id string) {
	w.touch(id, func(m *machine) {
		m.deregisteredByHand = m.group.balanced
		m.deregister()
	})
}

// AddLocalVolume puts a PersistentVolume's data on a machine.
func (w *World) AddLocalVolume(id, name string, pin Pin) {
	w.touch(id, func(m *machine) { w.addVolume(name, pin, m) })
}

// DeleteNodeByHand is the operator deleting the Node of a machine that runs on, with a kubelet that
// does not register again.
func (w *World) DeleteNodeByHand(id string) {
	w.touch(id, func(m *machine) {
		m.node.deleted, m.node.Ready = true, false
		m.cut(1)
		m.node.collectPods()
	})
}

func (w *World) touch(id string, change func(*machine)) {
	if m := w.machine(id); m != nil {
		change(m)
		w.etcd.elect()
		w.version++
	}
}
