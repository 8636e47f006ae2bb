// Package etcd manages a cluster's etcd: membership, quota and snapshots. The decisions are pure
// functions of the membership, and Client applies them.
package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// Member is one member of etcd, with its current status.
type Member struct {
	ID uint64 `json:"id"`
	// Name is its machine's node name, and is empty until it has started once.
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Volume is set if its peer URL names a volume, so that it can move to another machine.
	Volume  string `json:"volume,omitempty"`
	Learner bool   `json:"learner,omitempty"`
	// Healthy members answer, and follow a leader.
	Healthy bool   `json:"healthy"`
	Leader  bool   `json:"leader,omitempty"`
	Version string `json:"version,omitempty"`
	// Size is that of its database file in bytes, which is what Quota limits. Defragmenting shrinks it
	// to about SizeInUse. All three are 0 if it did not report them.
	Size      int64   `json:"size,omitempty"`
	SizeInUse int64   `json:"sizeInUse,omitempty"`
	Quota     int64   `json:"quota,omitempty"`
	Alarms    []Alarm `json:"alarms,omitempty"`
	Revision  int64   `json:"-"`
}

func (m Member) String() string {
	return cmp.Or(m.Name, m.Volume, m.Address.String())
}

func (m Member) healthyVoter() bool { return m.Healthy && !m.Learner }

// PeerURL is where it serves the others.
func (m Member) PeerURL() string { return Host{Address: m.Address, Volume: m.Volume}.PeerURL() }

// Members is a whole cluster.
type Members []Member

// On finds a host's member.
func (ms Members) On(host Host) (Member, bool) {
	if i := slices.IndexFunc(ms, host.runs); i >= 0 {
		return ms[i], true
	}
	return Member{}, false
}

func (ms Members) without(gone Member) Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return m.ID == gone.ID })
}

func (ms Members) countVoters() (healthy, all int) {
	for _, m := range ms {
		if !m.Learner {
			all++
		}
		if m.healthyVoter() {
			healthy++
		}
	}
	return healthy, all
}

// HasQuorum reports whether a majority of the voters is healthy.
func (ms Members) HasQuorum() bool {
	healthy, all := ms.countVoters()
	return healthy > all/2
}

// ErrUnsafe means that a change of membership must wait.
var ErrUnsafe = errors.New("not safe for etcd's quorum")

// Action is what a Step does.
type Action string

// The actions.
const (
	Done       Action = "done"
	AddLearner Action = "add learner"
	// Start runs the host's etcd, with the present members as its initial cluster.
	Start      Action = "start"
	Promote    Action = "promote"
	MoveLeader Action = "move leadership"
	Remove     Action = "remove"
	Compact    Action = "compact"
	Defragment Action = "defragment"
	Disarm     Action = "clear the alarm NOSPACE"
	// Restart runs the host's etcd again, with the wanted quota.
	Restart Action = "restart"
)

// Step is the next change of membership. Member is the one to change, or to make the leader.
type Step struct {
	Action Action
	Member Member
}

func (s Step) String() string {
	if s.Member.ID == 0 {
		return string(s.Action)
	}
	return fmt.Sprint(s.Action, " ", s.Member)
}

// NextToRemove is the next step in removing a host's member.
func NextToRemove(members Members, host Host) (Step, error) {
	member, found := members.On(host)
	if !found {
		return Step{Action: Done}, nil
	}
	return remove(members, member)
}

func remove(members Members, member Member) (Step, error) {
	rest := members.without(member)
	if !members.HasQuorum() || !rest.HasQuorum() {
		healthy, all := rest.countVoters()
		return Step{}, fmt.Errorf("removing %s is %w: %d of the other %d members are healthy", member, ErrUnsafe, healthy, all)
	}
	return members.moveLeaderBefore(Step{Remove, member}), nil
}

// moveLeaderBefore returns step, unless its member is the leader and another can take over first.
func (ms Members) moveLeaderBefore(step Step) Step {
	others := ms.without(step.Member)
	if i := slices.IndexFunc(others, Member.healthyVoter); step.Member.Leader && i >= 0 {
		return Step{MoveLeader, others[i]}
	}
	return step
}

// CheckCanStop fails unless a host's member can be stopped temporarily. A sole
// voter may, since there is no other way to restart it.
func CheckCanStop(members Members, host Host) error {
	member, _ := members.On(host)
	return members.checkCanStop(member, host.Name)
}

func (ms Members) checkCanStop(member Member, name string) error {
	healthy, all := ms.countVoters()
	if member.healthyVoter() {
		healthy--
	}
	if all > 1 && healthy <= all/2 {
		return fmt.Errorf("stopping %s is %w: %d of %d members would be healthy", name, ErrUnsafe, healthy, all)
	}
	return nil
}

// NextToPrune is the next step in removing members whose machines are gone. hosts must have been
// listed after members, or a machine that has only just joined would look gone.
func NextToPrune(members Members, hosts []Host) (Step, error) {
	for _, member := range members {
		if !member.Healthy && !slices.ContainsFunc(hosts, func(h Host) bool { return h.runs(member) }) {
			return remove(members, member)
		}
	}
	return Step{Action: Done}, nil
}

// NextToJoin is the next step in making self a voting member. It joins as a learner, which has no
// vote until it has caught up, so a machine that fails half way costs the quorum nothing.
// hasData says whether self has a log on its disk.
func NextToJoin(members Members, hosts []Host, self Host, hasData bool) (Step, error) {
	member, listed := members.On(self)
	if listed && !member.Learner && hasData {
		// Do not prune first: the quorum that pruning needs may depend on this member.
		return Step{Action: Done}, nil
	}
	if step, err := NextToPrune(members, hosts); step.Action != Done {
		return step, err
	}
	hadData := member.Name != "" || !member.Learner
	switch {
	case listed && hadData && !hasData:
		// A member that has lost its Raft log must join again with a new id.
		return remove(members, member)
	case listed && !member.Healthy:
		return Step{Start, member}, nil
	case listed:
		return Step{Promote, member}, nil
	case slices.ContainsFunc(members, func(m Member) bool { return m.Learner }):
		return Step{}, errors.New("another machine is joining")
	case !members.HasQuorum():
		return Step{}, fmt.Errorf("adding a member is %w, which is lost", ErrUnsafe)
	}
	return Step{Action: AddLearner}, nil
}
