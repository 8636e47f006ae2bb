package etcd_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/store"
)

// usage is the same on every member, in hundredths of the first quota.
type usage struct {
	size, inUse, data int64
	alarm             etcd.Alarm
}

func (u usage) on(list string) etcd.Members {
	all := members(list)
	for i := range all {
		if all[i].Healthy {
			all[i].Size, all[i].SizeInUse = u.size, u.inUse
			all[i].Quota = 100
		}
		if all[i].Healthy && u.alarm != "" {
			all[i].Alarms = []etcd.Alarm{u.alarm}
		}
	}
	return all
}

// maintain gives each member's agent a pass, twice over, and returns the steps taken. It fails the
// test if one would cost the quorum, or pause a leader that could hand over.
func maintain(t *testing.T, all etcd.Members, u usage, quota int64) (steps []string) {
	t.Helper()
	reclaimed := false
	for round := range 2 * len(all) {
		self := all[round%len(all)]
		// Asked alone, a follower cannot be seen to follow a leader.
		self.Healthy = self.Leader
		pass := etcd.Maintenance{Quota: quota, Self: host(byte(self.ID)), SkipReclaim: reclaimed}
		for pass.NeedsAttention(self) {
			step, err := pass.Next(all)
			if err != nil || step.Action == etcd.Done {
				break
			}
			steps = append(steps, describe(step, nil))
			if len(steps) > 30 {
				t.Fatalf("it does not end: %q", steps)
			}
			checkSafe(t, all, step)
			apply(all, step, u, quota)
			pass.Record(step)
		}
		reclaimed = reclaimed || pass.Reclaimed()
	}
	return steps
}

func checkSafe(t *testing.T, all etcd.Members, step etcd.Step) {
	t.Helper()
	voters := slices.DeleteFunc(slices.Clone(all), func(m etcd.Member) bool { return m.Learner })
	pauses := step.Action == etcd.Defragment || step.Action == etcd.Restart
	if !pauses || len(voters) == 1 {
		return
	}
	for i := range voters {
		voters[i].Healthy = voters[i].Healthy && voters[i].ID != step.Member.ID
	}
	if !voters.HasQuorum() || step.Member.Leader {
		t.Errorf("%s, of %+v", step, all)
	}
}

func apply(all etcd.Members, step etcd.Step, u usage, quota int64) {
	for i := range all {
		m := &all[i]
		switch {
		case step.Action == etcd.MoveLeader:
			m.Leader = m.ID == step.Member.ID
		case step.Action == etcd.Disarm:
			m.Alarms = nil
		case step.Action == etcd.Compact:
			m.SizeInUse = min(m.SizeInUse, u.data)
		case m.ID != step.Member.ID:
		case step.Action == etcd.Defragment:
			m.Size = m.SizeInUse
		case step.Action == etcd.Restart:
			m.Quota = quota
		}
	}
}

func TestMaintenance(t *testing.T) {
	const clearAlarm = "clear the alarm NOSPACE"
	history, data := usage{100, 100, 10, etcd.NoSpace}, usage{100, 100, 100, etcd.NoSpace}
	for name, c := range map[string]struct {
		list  string
		usage usage
		quota int64
		want  string
	}{
		"a small database is left alone": {"a* b c", usage{40, 5, 5, ""}, 100, ""},
		"so is one that is all in use":   {"a* b c", usage{90, 88, 88, ""}, 100, ""},
		"free pages are reclaimed early": {"a* b c", usage{60, 20, 20, ""}, 100, "defragment b, defragment c, move leadership b, defragment a"},
		"but not with a member down":     {"a* b c d e-", usage{60, 20, 20, ""}, 100, ""},
		"or joining":                     {"a* b c d+", usage{60, 20, 20, ""}, 100, ""},
		"an alarm causes a compaction":   {"a b* c", history, 100, "compact, defragment a, defragment c, move leadership a, defragment b, " + clearAlarm},
		"a sole member too":              {"a*", history, 100, "compact, defragment a, " + clearAlarm},
		"the quorum comes first":         {"a* b c-", history, 100, "compact"},
		"data keeps the alarm":           {"a*", data, 100, "compact, defragment a"},
		"a larger quota clears it":       {"a* b c", data, 200, "restart b, restart c, move leadership b, restart a, " + clearAlarm},
		"a smaller one needs room":       {"a*", usage{45, 44, 44, ""}, 50, ""},
		"which defragmenting may make":   {"a*", usage{45, 10, 10, ""}, 50, "defragment a, restart a"},
		"corrupt files are not touched":  {"a* b c", usage{90, 10, 10, etcd.Corrupt}, 200, ""},
	} {
		got := strings.Join(maintain(t, c.usage.on(c.list), c.usage, c.quota), ", ")
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestMaintenanceNeverCostsTheQuorumAndClearsAnAlarmThatItCan(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		list := "c*"
		for _, name := range "abde"[:random.IntN(5)] {
			list += " " + string(name) + []string{"", "", "", "-", "+"}[random.IntN(5)]
		}
		u := usage{size: 1 + random.Int64N(110)}
		u.inUse = 1 + random.Int64N(u.size)
		u.data = 1 + random.Int64N(u.inUse)
		if u.size > 90 {
			u.alarm = etcd.NoSpace
		}
		quota := []int64{50, 100, 200}[random.IntN(3)]
		all := u.on(list)
		steps := maintain(t, all, u, quota)
		canClear := !strings.ContainsAny(list, "-+") && len(all) != 2 && u.data < 90
		if canClear && len(all.Alarms()) > 0 {
			t.Errorf("seed %d: %s with %+v keeps its alarm after %q", seed, list, u, steps)
		}
	}
}

func TestTheMaintenanceLockIsHeldUntilReleasedOrExpired(t *testing.T) {
	dir := store.Dir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		read := func() *etcd.MaintenanceLock {
			lock, err := etcd.ReadMaintenanceLock(t.Context(), dir)
			if err != nil {
				t.Fatal(err)
			}
			return lock
		}
		take := func(lock *etcd.MaintenanceLock, holder string, want error) {
			t.Helper()
			err := lock.Acquire(t.Context(), dir, holder, time.Minute)
			if !errors.Is(err, want) {
				t.Fatalf("%s got %v, want %v", holder, err, want)
			}
		}
		first, rival := read(), read()
		take(first, "a", nil)
		take(rival, "b", etcd.ErrLocked)
		take(read(), "b", etcd.ErrLocked)
		time.Sleep(time.Minute)
		second := read()
		take(second, "b", nil)
		take(first, "a", etcd.ErrLocked)
		if err := second.Release(t.Context(), dir); err != nil {
			t.Fatal(err)
		}
		take(read(), "c", nil)
		if _, err := dir.Put(t.Context(), "control/etcd-turn.json", []byte("{"), store.Always); err != nil {
			t.Fatal(err)
		}
		take(read(), "d", nil)
	})
}
