package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

const (
	// lag is the time between an agent's read and its action, and retry that between its attempts.
	lag   = 300 * time.Millisecond
	retry = 3 * time.Second
)

// keepMembership has a machine's agent work until it is a voting member.
func (m *machine) keepMembership() {
	if !m.joining {
		m.joining = true
		m.lookToJoin()
	}
}

func (m *machine) lookToJoin() {
	act := m.nextToJoin()
	if act == nil {
		m.then(retry, m.lookToJoin)
		return
	}
	m.then(lag, func() {
		act()
		if m.joining {
			m.then(lag, m.lookToJoin)
		}
	})
}

// nextToJoin decides as the agent does, and returns the action, or nil to wait.
func (m *machine) nextToJoin() func() {
	r, self := m.w.etcd, m.host()
	bootstrap := r.bootstrap
	version := r.writes
	hosts := r.hosts()
	record := func(edited etcd.Bootstrap) func() {
		return func() {
			if r.writes == version {
				r.bootstrap, r.used = edited, r.used || edited.Initialized
				r.writes++
			}
		}
	}
	switch bootstrap.NextAction(self, hosts) {
	case etcd.WaitForFirstMember:
		return nil
	case etcd.ClaimFirstMember:
		bootstrap.FirstMember = self.Name
		return record(bootstrap)
	case etcd.StartFirstMember:
		if m.disk == nil {
			return m.bootstrapEtcd
		}
		bootstrap.Initialized = true
		return record(bootstrap.WithDataHolder(self, true, hosts))
	}
	if hasData := m.disk != nil; hasData != slices.Contains(bootstrap.DataHolders, self.Name) {
		return record(bootstrap.WithDataHolder(self, hasData, hosts))
	}
	members, err := r.listMembers()
	if err != nil && bootstrap.DataLost(hosts) {
		return func() { m.Boot.Failure, m.joining = etcd.ErrLost.Error(), false }
	}
	if err != nil || m.partitions > 0 {
		return nil
	}
	step, err := etcd.NextToJoin(members, hosts, self, m.disk != nil)
	if err != nil || step.Action == etcd.AddLearner && !m.Marks.RemovalStarted.IsZero() {
		return nil
	}
	faultsSeen := r.faults
	return func() { m.applyJoinStep(step, faultsSeen) }
}

func (m *machine) bootstrapEtcd() {
	r := m.w.etcd
	if r.used || slices.ContainsFunc(r.members, (*etcdMember).reachable) {
		m.w.violate("%s started an empty etcd over one that existed", m.ID)
	}
	r.members = nil
	m.disk, m.running = r.add(m.Address, false), true
	m.disk.host = m
}

func (m *machine) applyJoinStep(step etcd.Step, faultsSeen int) {
	r := m.w.etcd
	switch s := r.seat(step.Member.ID); step.Action {
	case etcd.Done:
		m.joining = !m.running
		if !m.admitted && m.group.Role == nodegroup.ControlPlane {
			m.admitted = true
			m.then(m.w.Timing.Boot/3, m.join)
		}
	case etcd.Start:
		startable := s != nil && (m.disk == s || m.disk == nil && s.host == nil)
		if startable {
			s.host = m
			m.disk = s
			m.running = true
		}
	default:
		r.guard(m.ID+"'s "+string(step.Action), faultsSeen, func() {
			if step.Action == etcd.AddLearner {
				m.disk, m.running = nil, false
			}
			_ = r.take(step, m.host()) // the next look shows a refusal
		})
	}
}

// prune is the leading agent removing the members whose machines are gone.
func (r *raft) prune() {
	if r.pruning {
		return
	}
	r.pruning = true
	r.w.After(30*time.Second, func() {
		r.pruning = false
		members, err := r.listMembers()
		step, refusal := etcd.NextToPrune(members, r.hosts())
		faultsSeen := r.faults
		if err == nil && step.Action == etcd.Done {
			return
		}
		r.prune()
		if err == nil && refusal == nil {
			r.w.After(lag, func() { r.guard("pruning", faultsSeen, func() { _ = r.take(step, etcd.Host{}) }) })
		}
	})
}

// RemoveEtcdMember is runner.Runner's: an agent takes steps until the machine has no member.
func (w *World) RemoveEtcdMember(ctx context.Context, leaving nodegroup.Machine) error {
	verb := RemoveMember
	if !slices.ContainsFunc(w.etcd.members, func(s *etcdMember) bool { return s.address == leaving.Address }) {
		verb = RemoveMemberAgain
	}
	return w.call(ctx, Call{Verb: verb, Subject: leaving.ID}, func() error {
		for r := w.etcd; ; {
			members, err := r.listMembers()
			if err != nil {
				return err
			}
			step, err := etcd.NextToRemove(members, etcd.Host{Name: leaving.Node, Address: leaving.Address})
			if err != nil || step.Action == etcd.Done {
				return err
			}
			faultsSeen := r.faults
			w.Advance(lag)
			r.guard("removing the member of "+leaving.ID, faultsSeen, func() { err = r.take(step, etcd.Host{}) })
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
	})
}

// CheckQuorum is runner.Runner's: an agent says whether etcd can do without a member for a while.
func (w *World) CheckQuorum(ctx context.Context, m nodegroup.Machine) error {
	members, err := w.etcd.listMembers()
	w.run.faultsSeen = w.etcd.faults
	return cmp.Or(ctx.Err(), err, etcd.CheckCanStop(members, etcd.Host{Name: m.Node, Address: m.Address}))
}

// staticPods are those of a machine of the control plane or of etcd.
func (m *machine) staticPods() (pods []kubestate.Daemon) {
	since := m.followingSince
	if m.group.quorum && (m.disk != nil || m.admitted) {
		pods = append(pods, kubestate.Daemon{Name: "kube-system/etcd", Ready: m.etcdPodReady(), Since: since})
	}
	if m.group.Role == nodegroup.ControlPlane {
		pods = append(pods, kubestate.Daemon{Name: "kube-system/kube-apiserver", Ready: m.podsWork(), Since: since})
	}
	return pods
}

func (m *machine) podsWork() bool {
	return (m.etcdPodReady() || !m.group.quorum) && (m.flaw.Kind != BreaksAPIServer || m.group.Role != nodegroup.ControlPlane)
}

// checkOneAtATime comes before a machine's removal starts.
func (m *machine) checkOneAtATime() {
	other := find(m.group.members, func(other *machine) bool { return other != m && !other.Marks.RemovalStarted.IsZero() })
	if m.group.Role != nodegroup.Worker && other != nil {
		m.w.violate("%s began to leave while %s was leaving", m.ID, other.ID)
	}
}
