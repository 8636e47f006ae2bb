package roll

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// etcdPod is among a node's Daemons, and is ready while its member follows a leader.
const etcdPod = "kube-system/etcd"

// vital is true of the static pods that a machine of the control plane or of etcd is there for.
func (d Daemon) vital() bool {
	switch d.Name {
	case etcdPod, "kube-system/kube-apiserver", "kube-system/kube-controller-manager", "kube-system/kube-scheduler":
		return true
	}
	return false
}

// system is true of the pods that a node needs for its network.
func (d Daemon) system() bool {
	return d.Name == "kube-system/kube-proxy" || strings.HasPrefix(d.Name, "kube-system/drover-") || d.vital()
}

// control is true of the control plane and of etcd, whose machines leave one at a time.
func (p *pool) control() bool {
	return p.Quorum || p.group.Role == nodegroup.ControlPlane || p.group.Role == nodegroup.Etcd
}

// etcd is a machine's etcd pod. A node can be Ready before it has one.
func (m *member) etcd() Daemon {
	if i := slices.IndexFunc(m.node.Daemons, func(d Daemon) bool { return d.Name == etcdPod }); i >= 0 {
		return m.node.Daemons[i]
	}
	return Daemon{Name: etcdPod, NotReadyReason: "no pod yet"}
}

// failingPod finds a static pod that a machine needs, and that is not ready.
func (m *member) failingPod() (Daemon, bool) {
	if m.pool.Quorum && !m.etcd().Ready {
		return m.etcd(), true
	}
	if i := slices.IndexFunc(m.node.Daemons, func(d Daemon) bool { return d.vital() && !d.Ready }); i >= 0 {
		return m.node.Daemons[i], true
	}
	return Daemon{}, false
}

// voting machines are known to be part of the quorum, and silent ones known not to be. One whose
// kubelet cannot be heard is neither.
func (m *member) voting() bool { return m.up() && (!m.pool.Quorum || m.etcd().Ready) }
func (m *member) silent() bool {
	return m.State != nodegroup.Running || !m.joined || m.up() && !m.voting()
}

// controlDamage is the damage that only a machine of the control plane or of etcd can have.
func (p *pool) controlDamage(m *member) string {
	pod, failing := m.failingPod()
	switch started := m.Started.Add(p.Roll.JoinTimeout); {
	case m.State == nodegroup.Pending && p.passed(started):
		return "it did not start"
	case !m.up() || !failing || m.leaving() && !m.outdated:
		// One that was retired rejoins when it returns to service.
		return ""
	case m.Boot.Failure != "":
		return "its boot failed: " + m.Boot.Failure
	case p.passed(latest(started, pod.Since.Add(transientGrace), m.node.ReadyChanged.Add(transientGrace))):
		return explain("pod "+pod.Name+" is not ready", pod.NotReadyReason)
	}
	return ""
}

// broken machines are not expected to serve again.
func (p *pool) broken(m *member) bool {
	if !m.sick() {
		return false
	}
	lasting := p.passed(latest(m.Started.Add(p.Roll.JoinTimeout), p.since(spell{ailing, m.ID}).Add(p.Roll.JoinTimeout/2)))
	return lasting || m.leaving() || p.damage(m) != "" || m.surplus() && !m.joined
}

// removal ends a machine. Its member goes first, so that a refusal leaves it standing.
func (p *pool) removal(m *member, shrink bool) []Action {
	if p.Quorum {
		return []Action{RemoveEtcdMember{m.Machine}, Terminate{m.Machine, shrink}}
	}
	return []Action{Terminate{m.Machine, shrink}}
}

// takeTurns lets the one machine leave whose turn it is. The turn is judged anew until the machine
// is gone, and one that has lost it goes back into service.
func (p *pool) takeTurns() {
	next := p.whoseTurn()
	others := p.those(func(m *member) bool { return m != next && m.leaving() })
	for _, m := range others {
		if m.going() && p.mayLeave(m) && !m.acted {
			p.standDown(m)
		}
	}
	switch {
	case next == nil || next.acted || len(others) > 0:
	case next.closed():
		p.leave(next)
	case !next.node.Marks.Cordoned:
		p.depart(next)
	}
}

func (p *pool) whoseTurn() *member {
	surge, _ := p.window()
	mayBegin := !p.halted() && !p.queued
	// Without surge, a machine's going is what begins its replacement.
	makeRoom := surge == 0 && mayBegin && p.size == p.want && p.gatesPassed && (!p.trial || p.mayMakeRoom())
	var due []*member
	for _, m := range p.members {
		if !m.going() || !p.mayLeave(m) || !m.surplus() && !m.leaving() && !makeRoom && (!mayBegin || !p.broken(m)) {
			continue
		}
		switch err := p.holdings(m); {
		case err != nil:
			p.stall(m, err)
		case p.canSpare(m):
			due = append(due, m)
		default:
			m.status = MachineStatus{Phase: Outdated, Waiting: "the pool's other machines to be healthy"}
			if !p.run.GaveUp {
				p.busy, p.status.AwaitsMachines = true, true
			}
		}
	}
	if len(due) == 0 {
		return nil
	}
	return slices.MinFunc(due, func(a, b *member) int {
		return cmp.Or(
			trueFirst(a.silent(), b.silent()),
			trueFirst(!a.voting(), !b.voting()),
			// The hosts that stay must be able to carry the store.
			trueFirst(a.Unreachable, b.Unreachable),
			trueFirst(a.leaving(), b.leaving()),
			trueFirst(a.sick(), b.sick()),
			trueFirst(a.surplus(), b.surplus()))
	})
}

// canSpare reports whether the pool can do without a machine now.
func (p *pool) canSpare(m *member) bool {
	others := func(match func(*member) bool) int {
		return p.count(func(other *member) bool { return other != m && match(other) })
	}
	voters, seats := others((*member).voting), len(p.members)-1
	if p.group.Strategy == nodegroup.InPlace && !m.surplus() {
		// It keeps its seat while it is down. A sole member has no choice but an outage.
		if seats++; p.Quorum && seats > 1 && voters <= seats/2 && !m.silent() {
			return false
		}
	}
	// etcd admits nobody while a member is unreachable, so a broken one cannot wait for its
	// replacement. If it may still be voting, the pool is not whittled away on a kubelet's word.
	serving := others((*member).serving)
	if p.broken(m) && (serving > 0 || voters > 0 && (m.dead() || !m.joined)) {
		joined := others(func(other *member) bool { return other.joined })
		if m.silent() || serving > p.want/2 || joined >= p.want-1 {
			return true
		}
	}
	floor := p.want
	if surge, _ := p.window(); surge == 0 && !m.surplus() {
		floor--
	}
	awaited := p.unlaunched() + others(func(other *member) bool { return other.staying() && !other.serving() })
	return awaited == 0 && serving >= floor && (!p.Quorum || len(p.members) == 1 || voters > seats/2)
}

// revive gives a host whose boot has failed another revision, although there is no API to drain it
// by. Nothing could bring that API back otherwise, since no machine can be launched beside it.
func (p *pool) revive() {
	for _, m := range p.members {
		if p.control() && p.group.Strategy == nodegroup.InPlace && p.mayReplace() && !p.run.GaveUp && m.Revision != p.goal && p.group.Revision == p.goal && m.Boot.Failure != "" {
			p.act(m, Reconfigure{m.Machine})
		}
	}
}

// standDown puts a leaving machine back into service until its turn comes again.
func (p *pool) standDown(m *member) {
	var actions []Action
	if m.deregistered() && !m.keptOut() {
		actions = append(actions, SetBalanced{m.Machine, true})
	}
	marks := m.Marks
	marks.RemovalStarted = time.Time{}
	p.act(m, append(actions, MarkMachine{m.Machine, marks})...)
}

// dropFailed brings a pool that has given up back to its size: a replacement that does not work
// goes instead of the machine that it was for.
func (p *pool) dropFailed() {
	kept := p.those(func(m *member) bool { return m.Marks.Surplus == nodegroup.Replaced && !m.sick() })
	failed := p.those(func(m *member) bool { return m.staying() && m.sick() && p.holdings(m) == nil })
	switch {
	case len(kept) == 0:
	case p.unlaunched() > 0:
		p.act(kept[0], keep(kept[0]), CancelLaunch{p.Name})
	case len(failed) > 0:
		// The newest, unless it is only held up by one that is dead.
		p.swap(kept[0], slices.MinFunc(failed, func(a, b *member) int {
			return cmp.Or(trueFirst(a.dead(), b.dead()), b.Started.Compare(a.Started))
		}))
	}
}

// committed is true of a change that can no longer be undone, also after a further edit of the file.
func (p *pool) committed() bool {
	return p.ForwardOnly && p.changing() &&
		(p.History.Joined != "" || p.has(func(m *member) bool { return m.joined && m.Revision == p.goal }))
}

// mayRollBack is false also when there is no telling whether a change is committed.
func (p *pool) mayRollBack() bool {
	unseen := p.Cluster.APIError != nil && p.has(func(m *member) bool { return m.Revision == p.goal })
	return !p.committed() && (!p.ForwardOnly || !unseen)
}

// noteCommitment makes the fact outlast the machine that shows it.
func (p *pool) noteCommitment() {
	if history := p.History; p.committed() && history.Joined == "" {
		history.Joined = p.goal
		p.do(SaveHistory{p.Name: history})
	}
}
