package roll_test

import (
	"math/rand/v2"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/sim"
)

const (
	firstRelease = "version=1,flags=1"
	upgrade      = "version=2,flags=1"
	newFlags     = "version=1,flags=2"
)

func controlPool(role nodegroup.Role, size int, quorum bool) sim.Pool {
	return sim.Pool{
		Name: string(role), Role: role, Min: size, Max: size, Revision: firstRelease, Quorum: quorum, Unbalanced: role == nodegroup.Etcd,
		Roll: nodegroup.RollSettings{
			Surge: nodegroup.Count(1), Soak: 20 * time.Second, JoinTimeout: 5 * time.Minute, DrainTimeout: 8 * time.Minute,
		},
	}
}

// newControlTrial has a control plane in its file, with etcd on it or beside it, and no machine yet.
func newControlTrial(seed uint64) *trial {
	t := &trial{World: sim.New(seed), rand: rand.New(rand.NewPCG(seed, 2))}
	t.Timing.Jitter, t.Timing.Launch = t.rand.Float64(), t.upTo(5*time.Second)
	dedicated, strategy := t.chance(30), pick(t, nodegroup.Surge, nodegroup.Surge, nodegroup.Surge, nodegroup.InPlace)
	pools := []sim.Pool{controlPool(nodegroup.ControlPlane, pick(t, 1, 3, 3, 5), !dedicated)}
	if dedicated {
		pools = append(pools, controlPool(nodegroup.Etcd, pick(t, 1, 3, 3, 5), true))
	}
	for _, p := range pools {
		p.Strategy = strategy
		t.pools, t.before = append(t.pools, t.Declare(p)), append(t.before, p)
		t.note("%+v", p)
	}
	return t
}

// injectControlPlaneFault destroys no data that the quorum needs, since only a restore fixes that.
func (t *trial) injectControlPlaneFault(p *sim.Pool) {
	machines := t.Machines(p.Name)
	if t.faultsOver || !t.faulty || len(machines) == 0 {
		return
	}
	id, duration := pick(t, machines...).ID, t.upTo(3*time.Minute)
	expendable := t.CanLose(id) && (p.Quorum || len(machines) > 1)
	switch kind := t.rand.IntN(4); {
	case kind == 0 && expendable && p.Strategy == nodegroup.Surge:
		t.note("%s dies", id)
		t.Crash(id)
	case kind == 1 && expendable:
		t.note("%s is wiped", id)
		t.Restart(id, true)
	case kind == 2:
		t.note("%s is partitioned for %s", id, duration)
		t.Partition(id, duration)
	default:
		t.note("%s restarts", id)
		t.Restart(id, false)
	}
}

// killFirstMember strikes between a machine's claim and its record that etcd works.
func (t *trial) killFirstMember() {
	switch lineage := t.Bootstrap(); {
	case lineage.FirstMember == "":
		t.After(100*time.Millisecond, t.killFirstMember)
	case t.pools[0].Strategy == nodegroup.Surge:
		t.note("the founder %s dies", lineage.FirstMember)
		t.After(t.upTo(800*time.Millisecond), func() { t.Crash(lineage.FirstMember) })
	}
}

// untilStoppedTwice lets the run end that fails for the third time with no way back. Every later
// run would try the change again, so killing each would go on for ever.
func (t *trial) untilStoppedTwice(interfere func(sim.Call) sim.Fault) func(sim.Call) sim.Fault {
	stops := 0
	t.Report = func(d roll.Decision) {
		if d.Failure != nil && len(d.Failure.Rollback) == 0 {
			stops++
		}
	}
	return func(call sim.Call) sim.Fault {
		if stops > 2 && !t.faultsOver {
			return sim.Fault{}
		}
		return interfere(call)
	}
}

func (t *trial) playControl() {
	founderDies := t.chance(20)
	if founderDies {
		t.killFirstMember()
	}
	t.Interfere = t.untilStoppedTwice(t.interference())
	err := t.up(sim.Command{})
	if err != nil && founderDies {
		t.Advance(3 * time.Minute)
		err = t.up(sim.Command{})
	}
	if err != nil {
		t.fail("the cluster was not created: %v", err)
		return
	}
	t.Advance(10 * time.Minute)

	p, command := pick(t, t.pools...), sim.Command{}
	p.Revision = pick(t, firstRelease, upgrade, newFlags)
	if p.Revision == firstRelease && t.chance(50) {
		command.Replace = []string{p.Name}
	}
	if t.chance(40) {
		p.Min = pick(t, 1, 3, 5)
		p.Max = p.Min
	}
	t.note("the file has %s at %d on %s, and replaces %v", p.Name, p.Min, p.Revision, command.Replace)
	// A sole machine that is broken in place leaves no API to fix it through.
	if p.Revision != firstRelease && p.Strategy == nodegroup.Surge && t.chance(35) {
		t.flaw = sim.Flaw{
			HealthyFirst: pick(t, 0, 0, 1),
			Kind:         pick(t, sim.NoCapacity, sim.BootFails, sim.NeverJoins, sim.BreaksDaemons, sim.BreaksAPIServer),
		}
		t.Flaws["version=2"], t.Flaws["flags=2"] = t.flaw, t.flaw
		t.note("the change has the flaw %+v", t.flaw)
	}
	t.faulty = t.chance(50)
	for range t.rand.IntN(5) {
		t.After(t.upTo(faultPeriod), t.injectFault)
	}
	if p.Revision == newFlags && t.chance(30) {
		t.After(t.upTo(3*time.Minute), t.Kill)
		t.note("the first run ends, and the file is put back: %v", t.Up(command))
		t.revert()
	}
	err = t.up(command)
	if err != nil && !t.faulty && t.flaw.Kind == "" {
		t.fail("a sound change failed: %v", err)
	}
	if holder := t.pools[len(t.pools)-1]; !t.faulty && t.Voters() > max(holder.Min, t.before[len(t.pools)-1].Min) {
		t.fail("the run left etcd with %d voters", t.Voters())
	}

	t.faultsOver = true
	t.Advance(faultPeriod)
	clear(t.Flaws)
	if t.flaw.Kind != "" {
		p.Revision += ",fix=1"
	}
	if err := t.up(sim.Command{Retry: true, Options: roll.Options{}}); err != nil {
		t.fail("up did not converge: %v", err)
		return
	}
	t.Interfere = nil
	for _, problem := range unfinished(t.World) {
		t.fail("%s", problem)
	}
}
