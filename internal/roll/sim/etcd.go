package sim

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
)

// reconfigDelay is how long after a change of membership etcd refuses to add a member.
const reconfigDelay = 5 * time.Second

// probeLag is how long Kubernetes goes on saying that a member is well.
const probeLag = 10 * time.Second

var (
	errNoLeader  = errors.New("etcdserver: no leader")
	errUnhealthy = errors.New("etcdserver: unhealthy cluster")
)

// raft is etcd, and the store's record of it.
type raft struct {
	w         *World
	members   []*etcdMember
	leader    *etcdMember
	changed   time.Time
	bootstrap etcd.Bootstrap
	// writes is the bootstrap record's version, and faults counts the failures that drover did not cause.
	writes, faults int
	// used is set once it may hold data, and pruning while an agent looks for stale members.
	used, pruning bool
}

// etcdMember is a member. Its host is nil until it has started.
type etcdMember struct {
	id      uint64
	address netip.Addr
	learner bool
	host    *machine
}

// replica is etcd on one machine.
type replica struct {
	// disk is the member whose data the machine has.
	disk *etcdMember
	// running is set while its etcd runs, and joining while its agent works on the membership.
	running, joining bool
	// admitted is set once the agent has gone on with this boot.
	admitted   bool
	partitions int
	// following is whether it follows a leader, and followingSince when that last changed.
	following      bool
	followingSince time.Time
}

func (s *etcdMember) reachable() bool {
	return s.host != nil && s.host.disk == s && s.host.running && s.host.partitions == 0
}

// etcdPodReady is what its etcd pod's status says.
func (m *machine) etcdPodReady() bool {
	return m.following || m.disk != nil && m.w.now.Before(m.followingSince.Add(probeLag))
}

func majority(members []*etcdMember) bool {
	voters := count(members, func(s *etcdMember) bool { return !s.learner })
	return count(members, func(s *etcdMember) bool { return !s.learner && s.reachable() }) > voters/2
}

func (r *raft) hasQuorum() bool { return majority(r.members) }

// elect brings the leader and its followers into line with who can be reached.
func (r *raft) elect() {
	if !r.hasQuorum() {
		r.leader = nil
	} else if !slices.Contains(r.members, r.leader) || !r.leader.reachable() {
		r.leader = find(r.members, func(s *etcdMember) bool { return !s.learner && s.reachable() })
	}
	for _, m := range r.w.machines {
		if following := r.leader != nil && slices.Contains(r.members, m.disk) && m.disk.reachable(); following != m.following {
			m.following, m.followingSince = following, r.w.stamp()
		}
	}
}

// listMembers is what etcd.Client.Members finds.
func (r *raft) listMembers() (etcd.Members, error) {
	if !slices.ContainsFunc(r.members, func(s *etcdMember) bool { return !s.learner && s.reachable() }) {
		return nil, errors.New("no member of etcd answers")
	}
	var members etcd.Members
	for _, s := range r.members {
		member := etcd.Member{ID: s.id, Address: s.address, Learner: s.learner, Healthy: r.leader != nil && s.reachable(), Leader: s == r.leader}
		if s.host != nil {
			member.Name = s.host.Node
		}
		members = append(members, member)
	}
	return members, nil
}

func (m *machine) host() etcd.Host { return etcd.Host{Name: m.Node, Address: m.Address} }

func (r *raft) hosts() (hosts []etcd.Host) {
	for _, m := range r.w.machines {
		if m.group.quorum && m.State != nodegroup.Terminating {
			hosts = append(hosts, m.host())
		}
	}
	return hosts
}

func (r *raft) seat(id uint64) *etcdMember {
	return find(r.members, func(s *etcdMember) bool { return s.id == id })
}

func (r *raft) add(address netip.Addr, learner bool) *etcdMember {
	r.w.serial++
	s := &etcdMember{id: uint64(r.w.serial), address: address, learner: learner}
	r.members = append(r.members, s)
	return s
}

// take changes the membership, unless etcd would refuse. It has no guard of its own against a
// removal that costs the quorum, so that drover's are what is tested.
func (r *raft) take(step etcd.Step, self etcd.Host) error {
	s := r.seat(step.Member.ID)
	switch {
	case r.leader == nil:
		return errNoLeader
	case step.Action == etcd.AddLearner:
		if r.w.now.Before(r.changed.Add(reconfigDelay)) || slices.ContainsFunc(r.members,
			func(s *etcdMember) bool { return !s.learner && !s.reachable() }) {
			return errUnhealthy
		}
		if slices.ContainsFunc(r.members, func(s *etcdMember) bool { return s.learner || s.address == self.Address }) {
			return errors.New("etcdserver: too many learners, or the peer exists")
		}
		r.add(self.Address, true)
	case s == nil:
		return errors.New("etcdserver: member not found")
	case step.Action == etcd.Remove:
		r.members = without(r.members, s)
		if m := s.host; m != nil && m.disk == s && m.running {
			m.running = false
			m.then(5*time.Second, m.keepMembership)
		}
	case !s.reachable() || s.learner != (step.Action == etcd.Promote):
		return errors.New("etcdserver: the member is not fit for that")
	case step.Action == etcd.MoveLeader:
		r.leader = s
		return nil
	default:
		s.learner = false
	}
	r.changed = r.w.now
	return nil
}

// guard checks that an action keeps etcd's quorum, unless a fault came after the read that it was decided on.
func (r *raft) guard(what string, faultsSeen int, action func()) {
	had := r.hasQuorum()
	action()
	r.elect()
	if had && !r.hasQuorum() && faultsSeen == r.faults {
		r.w.violate("%s cost etcd its quorum", what)
	}
}

// leftovers says how the membership differs from the machines.
func (r *raft) leftovers() (found []string) {
	for _, s := range r.members {
		if s.learner || !s.reachable() {
			found = append(found, "etcd has a learner or a dead member at "+s.address.String())
		}
	}
	for _, m := range r.w.machines {
		if m.group.quorum && !slices.Contains(r.members, m.disk) {
			found = append(found, m.ID+" is not a member of etcd")
		}
	}
	return found
}

// Voters counts etcd's voting members.
func (w *World) Voters() int {
	return count(w.etcd.members, func(s *etcdMember) bool { return !s.learner })
}

// Bootstrap is the store's record of etcd.
func (w *World) Bootstrap() etcd.Bootstrap { return w.etcd.bootstrap }

// CanLose reports whether there would be a quorum and an API server without a machine, and
// without those that are about to leave.
func (w *World) CanLose(id string) bool {
	voters := count(w.etcd.members, func(s *etcdMember) bool { return !s.learner })
	others := count(w.etcd.members, func(s *etcdMember) bool {
		return !s.learner && s.reachable() && s.host.ID != id && s.host.Marks.RemovalStarted.IsZero()
	})
	return others > voters/2 && slices.ContainsFunc(w.machines, func(m *machine) bool {
		return m.group.Role == nodegroup.ControlPlane && m.ID != id && m.healthy() && m.Marks.RemovalStarted.IsZero()
	})
}

// Restart is a crash after which a machine is started again, with its disk or without.
func (w *World) Restart(id string, wiped bool) {
	w.injectEtcdFault(id, func(m *machine) {
		if wiped {
			m.disk = nil
		}
		m.group.lost++
		m.start()
	})
}

// Partition cuts a machine off from etcd's other members and from the API, for a time.
func (w *World) Partition(id string, duration time.Duration) {
	w.injectEtcdFault(id, func(m *machine) {
		m.partitions++
		w.After(probeLag, func() { w.Disconnect(id, duration) })
		w.After(duration, func() { m.partitions-- })
	})
}

func (w *World) injectEtcdFault(id string, change func(*machine)) {
	w.touch(id, func(m *machine) {
		if m.State != nodegroup.Dead && m.State != nodegroup.Terminating {
			w.etcd.faults++
			change(m)
		}
	})
}
