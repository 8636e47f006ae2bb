package roll_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/sim"
)

func TestTheWindowIsUsedInFullAndNeverExceeded(t *testing.T) {
	for _, c := range []struct {
		surge, unavailable nodegroup.Amount
		want               extremes
	}{
		{nodegroup.Percent(25), nodegroup.Count(0), extremes{10, 13}},
		{nodegroup.Count(1), nodegroup.Percent(25), extremes{8, 11}},
		{nodegroup.Count(0), nodegroup.Count(3), extremes{7, 10}},
		{nodegroup.Count(0), nodegroup.Count(0), extremes{9, 10}},
		{nodegroup.Percent(100), nodegroup.Count(0), extremes{10, 19}},
	} {
		t.Run(fmt.Sprintf("surge %s, unavailable %s", c.surge, c.unavailable), func(t *testing.T) {
			s := newScenario(t)
			web := s.pool("web", 10)
			seen := s.watch("web")

			web.Revision = v2
			web.Roll.Surge = c.surge
			web.Roll.Unavailable = c.unavailable
			s.up()

			s.want(*seen == c.want, "the pool went through %+v, want %+v", *seen, c.want)
		})
	}
}

func TestASlotIsRefilledTheMomentItFreesWhileAnotherIsHeldUp(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 6)
	web.Roll.Surge = nodegroup.Count(2)
	slow := s.ids("web")[1]
	s.Deploy(sim.App{Name: "shop", Replicas: 6}, sim.App{Name: "db", Replicas: 1, MinAvailable: 1, Node: slow})
	s.StaleBudgets = true // so that the slow machine is not put last

	web.Revision = v2
	s.wantError(s.Up(allowing(forecast.PendingPods)), slow+" is blocked")

	ends, launches := s.Calls(sim.Terminate), s.Calls(sim.Launch)
	s.want(len(ends) == 5, "%d machines got past the slow one", len(ends))
	for i, end := range ends[1:4] {
		s.want(launches[i+3].At.Sub(end.At) < time.Second, "a slot was free from %v until %v", end, launches[i+3])
	}
}

func TestThePauseSeparatesReplacements(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 3)

	web.Revision, web.Roll.Pause = v2, 20*time.Minute
	s.up()

	ends, closes := s.Calls(sim.Terminate), s.Calls(sim.Cordon)
	for i := range 2 {
		s.want(closes[i+1].At.Sub(ends[i].At) >= 20*time.Minute, "%v came too soon after %v", closes[i+1], ends[i])
	}
}

func TestAForcedRollReplacesAPoolOrOneNode(t *testing.T) {
	for _, strategy := range []nodegroup.Strategy{nodegroup.Surge, nodegroup.Delegated} {
		s := newScenario(t)
		s.poolWith(strategy, "web", 3)
		s.pool("api", 1)
		old := s.ids("web")

		s.run(sim.Command{Replace: old[1:2]})
		s.wantKept("web", []string{old[0], old[2], s.ids("web")[2]})

		s.run(sim.Command{Replace: []string{"web"}})
		s.wantCalls(4, sim.Terminate)
		s.wantFinished()
	}
}

func TestAPoolRollsInPlaceOneMachineAtATime(t *testing.T) {
	s := newScenario(t)
	metal := s.poolWith(nodegroup.InPlace, "metal", 3)
	s.Deploy(sim.App{Name: "shop", Replicas: 3, MinAvailable: 2})
	hosts, seen := s.ids("metal"), s.watch("metal")
	s.AddLocalVolume(hosts[0], "data", sim.ByHostname) // which is safe, since the disks are kept

	metal.Revision = v2
	s.up()
	s.wantPool("metal", 3, v2)

	s.run(sim.Command{Replace: hosts[1:2]})
	s.wantCalls(4, sim.Reconfigure)

	s.Flaws[v3] = sim.Flaw{Kind: sim.BootFails}
	metal.Revision = v3
	s.upFails(sim.BootFailure)
	s.wantPool("metal", 3, v2)

	s.wantKept("metal", hosts)
	s.want(*seen == extremes{fewestServing: 2, mostMachines: 3}, "the pool went through %+v", *seen)
	s.wantFinished()
}

func TestADelegatedPoolIsLeftToTheCloudAndRolledBackIfThatFails(t *testing.T) {
	s := newScenario(t)
	managed := s.poolWith(nodegroup.Delegated, "managed", 3)

	managed.Revision = v2
	s.up()
	s.wantPool("managed", 3, v2)

	s.Flaws[v3] = sim.Flaw{Kind: sim.NeverJoins}
	managed.Revision = v3
	s.upFails("the cloud reports")
	s.wantPool("managed", 3, v2)

	s.wantCalls(0, sim.Launch, sim.Terminate, sim.Cordon, sim.Mark)
	s.wantFinished()
}

func TestABriefOutageOfEveryOldNodeRemovesNoneWithoutAReplacement(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 6)
	s.Deploy(sim.App{Name: "shop", Replicas: 6})
	old := s.ids("web")
	// After the canary, the old nodes do not report for eight minutes, and new ones take nine to boot.
	s.at(sim.Terminate, 1, func(sim.Call) {
		s.Timing.Boot = 9 * time.Minute
		for _, id := range old {
			s.Disconnect(id, 8*time.Minute)
		}
	})
	seen := s.watch("web")

	web.Revision = v2
	s.up()

	s.want(seen.fewestServing == 6, "only %d machines were in the balancer", seen.fewestServing)
}

func TestAMachineChosenForRemovalStaysIfItsReplacementDiesFirst(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	web.Roll.BeforeDrain, s.Timing.Hook = []string{"notify"}, time.Minute
	old := s.ids("web")
	s.After(time.Minute, func() { s.FailHealthCheck(s.ids("web")[2], 5*time.Minute) })

	s.run(sim.Command{Replace: old[:1]})

	s.want(s.when(sim.Cordon, old[0]).Sub(s.when(sim.RunHook, old[0])) > 5*time.Minute, "it left while its replacement was sick")
	s.wantCalls(1, sim.RunHook)
}

func TestABriefOutageOfALongServingNewMachineIsNoFailure(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 3)
	web.Roll.Pause = 30 * time.Minute
	s.After(20*time.Minute, func() {
		canary := s.ids("web")[2]
		s.FailHealthCheck(canary, 2*time.Minute)
		s.After(5*time.Minute, func() { s.Disconnect(canary, 30*time.Second) })
	})

	web.Revision = v2
	s.up()

	s.wantPool("web", 3, v2)
}

func TestAMachineThatBecomesUnreadyDuringARollBlocksNothing(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 4)
	last := s.ids("web")[3]
	s.at(sim.Launch, 2, func(sim.Call) { s.Disconnect(last, 24*time.Hour) })

	web.Revision = v2
	took := s.timed(s.up)

	s.wantPool("web", 4, v2)
	s.want(took < 10*time.Minute, "the roll took %s", took)
}

func TestAnOperatorsCordonAndDeregistrationSurviveARollback(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 1)
	id := s.ids("web")[0]
	s.Cordon(id)
	s.DeregisterByHand(id)
	s.Flaws[v2] = sim.Flaw{Kind: sim.BecomesNotReady, After: time.Minute}

	web.Revision = v2
	s.upFails("stopped being Ready")

	s.when(sim.Cordon, id)
	s.want(s.node(id).Unschedulable && s.Machines("web")[0].LoadBalancer == nodegroup.Deregistered, "the operator's marks are gone")
	s.wantFinished()
}

func TestShrinkingRemovesWhatDisturbsLeast(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 6)
	ids := s.ids("web")
	bare := ids[5]
	budgeted := ids[4]
	busy := ids[3]
	light := ids[2]
	empty := ids[1]
	broken := ids[0]
	s.Deploy(
		sim.App{Name: "bare", Replicas: 1, Bare: true, Node: bare},
		sim.App{Name: "db", Replicas: 1, MinAvailable: 1, Node: budgeted},
		sim.App{Name: "busy", Replicas: 3, Node: busy},
		sim.App{Name: "light", Replicas: 1, Node: light})
	s.Disconnect(broken, 24*time.Hour)

	for i, next := range []string{broken, empty, light} {
		web.Min, web.Max = 5-i, 5-i
		plan := s.preview("web")
		s.want(len(plan.Remove) == 1 && plan.Remove[0].Machine.ID == next, "the plan removes %+v, want %s", plan.Remove, next)
		s.run(allowing(forecast.PendingPods))
		s.want(!slices.Contains(s.ids("web"), next), "%s is still there", next)
	}
	s.wantKept("web", []string{busy, budgeted, bare})
}

func TestShrinkingKeepsTheZonesEven(t *testing.T) {
	s := newScenario(t)
	s.Zones = []string{"a", "b", "c"}
	web := s.pool("web", 9)

	web.Min, web.Max = 3, 3
	s.up()

	zones := map[string]bool{}
	for _, m := range s.Machines("web") {
		zones[m.Zone] = true
	}
	s.want(len(zones) == 3, "the pool is left in %v", zones)
}

func TestADeletedPoolIsDrainedWithinItsBudgets(t *testing.T) {
	s := newScenario(t)
	old := s.pool("old", 3)
	s.Deploy(sim.App{Name: "shop", Replicas: 6, MinAvailable: 5})
	s.pool("new", 2)
	s.Report = func(roll.Decision) { s.want(s.Ready("shop") >= 5, "%d pods are ready", s.Ready("shop")) }

	old.Deleted = true
	s.up()

	s.want(len(s.Pools()) == 1 && len(s.State().Nodes) == 2, "the pool or its nodes are still there")
	s.wantCalls(6, sim.Evict)
}

func TestABrokenWorkerIsReplacedAlthoughNothingChanged(t *testing.T) {
	s := newScenario(t)
	s.pool("web", 3)
	ids := s.ids("web")
	s.Disconnect(ids[0], 24*time.Hour)
	s.Advance(10 * time.Minute)
	s.Disconnect(ids[1], 30*time.Second)

	plan := s.preview("web")
	s.want(len(plan.Replace) == 1 && plan.Replace[0].Problem != "" && len(plan.Unready) == 1, "the plan is %+v", plan)
	s.up()

	s.wantKept("web", []string{ids[1], ids[2], s.ids("web")[2]})
}

func TestADrainThatWaitsForABrokenReplacementDoesNotBlockItsRepair(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 1)
	s.Deploy(sim.App{Name: "shop", Replicas: 2, MinAvailable: 1})
	web.Revision = v2
	s.upKilledAfter(sim.Cordon, 1)
	s.Disconnect(s.ids("web")[1], 24*time.Hour)

	web.Revision = v3
	s.up()

	s.wantPool("web", 1, v3)
}

func TestANodeStatusFromBeforeARestartDoesNotCountAsHealthy(t *testing.T) {
	s := newScenario(t)
	metal := s.poolWith(nodegroup.InPlace, "metal", 1)
	s.Timing.Deregister, s.Timing.Boot = time.Second, time.Minute
	s.at(sim.Cordon, 1, func(call sim.Call) { s.Disconnect(call.Subject, time.Millisecond) }) // which makes the kubelet report

	metal.Revision = v2
	s.up()

	s.want(s.when(sim.Uncordon, "metal").Sub(s.when(sim.Reconfigure, "metal")) >= time.Minute, "the node was opened while it was booting")
}

func TestARevertedShrinkKeepsItsMachines(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 3)
	ids := s.ids("web")
	web.Min, web.Max = 1, 1
	s.upKilledAfter(sim.Deregister, 2)

	web.Min, web.Max = 3, 3
	s.up()

	s.wantKept("web", ids)
}
