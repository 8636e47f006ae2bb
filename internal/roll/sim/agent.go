package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
)

const (
	// lag is between an agent's look and its act, and retry between its attempts.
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
		if act(); m.joining {
			m.then(lag, m.lookToJoin)
		}
	})
}

// nextToJoin decides as the agent does, and returns the act, or nil to wait.
func (m *machine) nextToJoin() func() {
	r, self := m.w.etcd, m.host()
	lineage, version, hosts := r.lineage, r.writes, r.hosts()
	record := func(edited etcd.Bootstrap) func() {
		return func() {
			if r.writes == version {
				r.lineage, r.used = edited, r.used || edited.Initialized
				r.writes++
			}
		}
	}
	switch lineage.NextAction(self, hosts) {
	case etcd.WaitForFirstMember:
		return nil
	case etcd.ClaimFirstMember:
		lineage.FirstMember = self.Name
		return record(lineage)
	case etcd.StartFirstMember:
		if m.disk == nil {
			return m.found
		}
		lineage.Initialized = true
		return record(lineage.WithDataHolder(self, true, hosts))
	}
	if hasData := m.disk != nil; hasData != slices.Contains(lineage.DataHolders, self.Name) {
		return record(lineage.WithDataHolder(self, hasData, hosts))
	}
	members, err := r.members()
	if err != nil && lineage.DataLost(hosts) {
		return func() { m.Boot.Failure, m.joining = etcd.ErrLost.Error(), false }
	}
	if err != nil || m.partitions > 0 {
		return nil
	}
	step, err := etcd.NextToJoin(members, hosts, self, m.disk != nil)
	if err != nil || step.Action == etcd.AddLearner && !m.Marks.RemovalStarted.IsZero() {
		return nil
	}
	looked := r.mishaps
	return func() { m.stepIn(step, looked) }
}

func (m *machine) found() {
	r := m.w.etcd
	if r.used || slices.ContainsFunc(r.seats, (*seat).reachable) {
		m.w.broke("%s started an empty etcd over one that existed", m.ID)
	}
	r.seats = nil
	m.disk, m.running = r.add(m.Address, false), true
	m.disk.host = m
}

func (m *machine) stepIn(step etcd.Step, looked int) {
	r := m.w.etcd
	switch s := r.seat(step.Member.ID); step.Action {
	case etcd.Done:
		if m.joining = !m.running; !m.admitted && m.group.Role == nodegroup.ControlPlane {
			m.admitted = true
			m.then(m.w.Timing.Boot/3, m.join)
		}
	case etcd.Start:
		if s != nil && (m.disk == s || m.disk == nil && s.host == nil) {
			s.host, m.disk, m.running = m, s, true
		}
	default:
		r.guard(m.ID+"'s "+string(step.Action), looked, func() {
			if step.Action == etcd.AddLearner {
				m.disk, m.running = nil, false
			}
			_ = r.take(step, m.host()) // the next look shows a refusal
		})
	}
}

// tidy is the leading agent clearing the members whose machines are gone.
func (r *raft) tidy() {
	if r.tidying {
		return
	}
	r.tidying = true
	r.w.After(30*time.Second, func() {
		r.tidying = false
		members, err := r.members()
		step, refusal := etcd.NextToPrune(members, r.hosts())
		looked := r.mishaps
		if err == nil && step.Action == etcd.Done {
			return
		}
		if r.tidy(); err == nil && refusal == nil {
			r.w.After(lag, func() { r.guard("tidying", looked, func() { _ = r.take(step, etcd.Host{}) }) })
		}
	})
}

// Retire is runner.Runner's: an agent takes steps until the machine has no member.
func (w *World) Retire(ctx context.Context, leaving nodegroup.Machine) error {
	verb := Retire
	if !slices.ContainsFunc(w.etcd.seats, func(s *seat) bool { return s.address == leaving.Address }) {
		verb = RetireAgain
	}
	return w.call(ctx, Call{Verb: verb, Subject: leaving.ID}, func() error {
		for r := w.etcd; ; {
			members, err := r.members()
			if err != nil {
				return err
			}
			step, err := etcd.NextToRemove(members, etcd.Host{Name: leaving.Node, Address: leaving.Address})
			if err != nil || step.Action == etcd.Done {
				return err
			}
			looked := r.mishaps
			w.Pass(lag)
			r.guard("retiring "+leaving.ID, looked, func() { err = r.take(step, etcd.Host{}) })
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
	})
}

// Spare is runner.Runner's: an agent says whether etcd can do without a member for a while.
func (w *World) Spare(ctx context.Context, m nodegroup.Machine) error {
	members, err := w.etcd.members()
	w.run.looked = w.etcd.mishaps
	return cmp.Or(ctx.Err(), err, etcd.CheckCanStop(members, etcd.Host{Name: m.Node, Address: m.Address}))
}

// staticPods are those of a machine of the control plane or of etcd.
func (m *machine) staticPods() (pods []roll.Daemon) {
	since := m.followingSince
	if m.group.quorum && (m.disk != nil || m.admitted) {
		pods = append(pods, roll.Daemon{Name: "kube-system/etcd", Ready: m.looksWell(), Since: since})
	}
	if m.group.Role == nodegroup.ControlPlane {
		pods = append(pods, roll.Daemon{Name: "kube-system/kube-apiserver", Ready: m.podsWork(), Since: since})
	}
	return pods
}

func (m *machine) podsWork() bool {
	return (m.looksWell() || !m.group.quorum) && (m.flaw.Kind != BreaksAPIServer || m.group.Role != nodegroup.ControlPlane)
}

// checkTurn comes before a machine is marked as leaving.
func (m *machine) checkTurn() {
	other := find(m.group.members, func(other *machine) bool { return other != m && !other.Marks.RemovalStarted.IsZero() })
	if m.group.Role != nodegroup.Worker && other != nil {
		m.w.broke("%s began to leave while %s was leaving", m.ID, other.ID)
	}
}
