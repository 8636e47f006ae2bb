package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// DefaultQuota is etcd's own default for the size of its database, in bytes.
const DefaultQuota int64 = 2 << 30

// Alarm is one of etcd's alarms. While any is raised, etcd refuses writes.
type Alarm string

// The alarms.
const (
	NoSpace Alarm = "NOSPACE"
	Corrupt Alarm = "CORRUPT"
)

// alarmsIn picks the alarms out of the errors in a member's status.
func alarmsIn(statusErrors []string) (alarms []Alarm) {
	for _, alarm := range []Alarm{NoSpace, Corrupt} {
		if strings.Contains(strings.Join(statusErrors, " "), string(alarm)) {
			alarms = append(alarms, alarm)
		}
	}
	return alarms
}

// Alarms lists the alarms that any member reports. An alarm applies to the whole cluster.
func (ms Members) Alarms() (alarms []Alarm) {
	for _, m := range ms {
		alarms = append(alarms, m.Alarms...)
	}
	slices.Sort(alarms)
	return slices.Compact(alarms)
}

// FitsQuota reports whether a database of that size is under 80% of a quota, and so has room to work.
func FitsQuota(size, quota int64) bool { return size < quota/5*4 }

// NearQuota reports whether the member's database has reached 80% of its quota.
func (m Member) NearQuota() bool { return m.Quota > 0 && !FitsQuota(m.Size, m.Quota) }

// Fullest returns the member that uses most of its quota, if any has reported both.
func (ms Members) Fullest() (fullest Member, found bool) {
	used := func(m Member) float64 { return float64(m.Size) / float64(m.Quota) }
	for _, m := range ms {
		if m.Quota > 0 && (!found || used(m) > used(fullest)) {
			fullest, found = m, true
		}
	}
	return fullest, found
}

// FormatSize writes bytes in the units of the cluster file.
func FormatSize(bytes int64) string {
	size, unit := float64(bytes)/(1<<20), "Mi"
	if bytes >= 1<<30 {
		size, unit = float64(bytes)/(1<<30), "Gi"
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + unit
}

// Maintenance decides the steps of one pass over etcd's members, which keeps their databases within
// the quota. Only one agent at a time may apply such steps.
type Maintenance struct {
	// Quota is what the cluster file asks for.
	Quota int64
	// Self is the agent's own host, whose member is the only one that it can restart.
	Self Host
	// SkipReclaim leaves out compaction and defragmentation, which were done a moment ago.
	SkipReclaim bool

	compacted    bool
	defragmented []uint64
}

// Record notes a step that has been applied, so that a pass does not repeat it.
func (p *Maintenance) Record(step Step) {
	switch step.Action {
	case Compact:
		p.compacted = true
	case Defragment:
		p.defragmented = append(p.defragmented, step.Member.ID)
	}
}

// Reclaimed reports whether the pass has compacted or defragmented.
func (p *Maintenance) Reclaimed() bool { return p.compacted || len(p.defragmented) > 0 }

// NeedsAttention reports whether a member's own state is a reason to observe the whole cluster. It ignores
// Healthy, which only a view with the leader in it can tell.
func (p *Maintenance) NeedsAttention(m Member) bool {
	return slices.Contains(m.Alarms, NoSpace) || p.quotaIsDue(m) || p.worthDefragmenting(m)
}

// Next is the next step. It is Done if there is nothing that this agent can do now.
func (p *Maintenance) Next(members Members) (Step, error) {
	alarms := members.Alarms()
	if slices.Contains(alarms, Corrupt) {
		return Step{}, errors.New("etcd has the alarm CORRUPT, so its files are left as they are")
	}
	if !members.HasQuorum() {
		return Step{}, errors.New("etcd has no quorum")
	}
	self, _ := members.On(p.Self)
	followerFirst := self.Leader && slices.ContainsFunc(members.without(self), p.needsRestart)
	if p.needsRestart(self) && !followerFirst {
		return withQuorumCheck(members, Step{Restart, self})
	}
	if slices.Contains(alarms, NoSpace) {
		return p.nextToClearAlarm(members)
	}
	// Nothing is failing yet, so this can wait until no member is down or joining.
	unsettled := slices.ContainsFunc(members, func(m Member) bool { return !m.Healthy || m.Learner })
	if unsettled || p.SkipReclaim {
		return Step{Action: Done}, nil
	}
	member, found := p.nextToDefragment(members, p.worthDefragmenting)
	if !found {
		return Step{Action: Done}, nil
	}
	return withQuorumCheck(members, Step{Defragment, member})
}

func (p *Maintenance) nextToClearAlarm(members Members) (Step, error) {
	// A pending restart with a larger quota is enough, and loses no history.
	if slices.ContainsFunc(members, func(m Member) bool { return p.needsRestart(m) && FitsQuota(m.Size, p.Quota) }) {
		return Step{Action: Done}, nil
	}
	// SizeInUse is stale here: it is updated by writes, and there are none.
	member, found := p.nextToDefragment(members, Member.NearQuota)
	if found && !p.SkipReclaim {
		if !p.compacted {
			// The API server cannot compact, since it starts each compaction with a write.
			return Step{Action: Compact}, nil
		}
		return withQuorumCheck(members, Step{Defragment, member})
	}
	// With less than 5% free, the next few writes would raise the alarm again.
	if slices.ContainsFunc(members, func(m Member) bool { return m.Quota > 0 && m.Size > m.Quota/20*19 }) {
		return Step{Action: Done}, nil
	}
	return Step{Action: Disarm}, nil
}

// nextToDefragment puts the leader last.
func (p *Maintenance) nextToDefragment(members Members, due func(Member) bool) (next Member, found bool) {
	for _, m := range members {
		if !m.Healthy || !due(m) || slices.Contains(p.defragmented, m.ID) {
			continue
		}
		if !found || next.Leader {
			next, found = m, true
		}
	}
	return next, found
}

func (p *Maintenance) needsRestart(m Member) bool { return m.healthyVoter() && p.quotaIsDue(m) }

// quotaIsDue is false for a smaller quota until the database fits in it, and any alarm is cleared.
func (p *Maintenance) quotaIsDue(m Member) bool {
	if m.Quota == 0 {
		return false
	}
	canShrink := FitsQuota(m.Size, p.Quota) && len(m.Alarms) == 0
	return m.Quota < p.Quota || m.Quota > p.Quota && canShrink
}

func (p *Maintenance) worthDefragmenting(m Member) bool {
	if m.Quota == 0 {
		return false
	}
	free := m.Size - m.SizeInUse
	blocksSmallerQuota := m.Quota > p.Quota && !FitsQuota(m.Size, p.Quota) && FitsQuota(m.SizeInUse, p.Quota)
	mostlyFree := m.Size >= m.Quota/2 && free >= m.Quota/4
	nearlyFull := m.NearQuota() && free >= m.Quota/10
	return blocksSmallerQuota || mostlyFree || nearlyFull
}

// withQuorumCheck allows a step during which its member does not answer, if the others have a quorum
// without it. A leader first transfers its leadership.
func withQuorumCheck(members Members, step Step) (Step, error) {
	if err := members.checkCanStop(step.Member, step.Member.String()); err != nil {
		return Step{}, err
	}
	return members.moveLeaderBefore(step), nil
}
