package roll_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/sim"
)

// Each test here is a way in which a tool that rolls nodes has caused an outage or got stuck.

func TestAnOldMachineStaysUntilItsSlowReplacementServes(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2) // its minimum is its maximum
	s.Deploy(sim.App{Name: "shop", Replicas: 2})
	s.Timing.Boot = 8 * time.Minute
	seen := s.watch("web")

	web.Revision = v2
	s.up()

	s.wantPool("web", 2, v2)
	s.want(*seen == extremes{fewestServing: 2, mostMachines: 3}, "the pool went through %+v", *seen)
	s.want(s.when(sim.Cordon, "web").Sub(s.when(sim.Launch, "web")) >= 8*time.Minute, "a drain began before the first boot had ended")
}

func TestConnectionsFinishBeforeAMachineIsDrained(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Deploy(sim.App{Name: "shop", Replicas: 4})
	s.Timing.Deregister = time.Minute
	old := s.ids("web")

	web.Revision = v2
	s.up()

	for _, id := range old {
		s.want(s.when(sim.Evict, id).Sub(s.when(sim.Deregister, id)) >= time.Minute, "%s lost pods while it had connections", id)
	}
}

func TestASoleAPIServerIsDrainedWhileItCanStillBeReached(t *testing.T) {
	s := newScenario(t)
	controlPlane := s.Establish(sim.Pool{
		Name: "control-plane", Role: nodegroup.ControlPlane, Strategy: nodegroup.InPlace, Min: 1, Max: 1, Revision: v1, Roll: sim.DefaultRoll(),
	}, 1)
	s.Deploy(sim.App{Name: "dns", Replicas: 1})
	s.pool("web", 1)

	controlPlane.Revision = v2
	s.up()

	s.wantPool("control-plane", 1, v2)
	s.wantCalls(1, sim.Evict)
	s.wantCalls(0, sim.Deregister)
}

func TestAPodMovesOnceAndOnlyTheWindowIsCordoned(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 5)
	web.Roll.Surge = nodegroup.Count(1)
	s.Deploy(sim.App{Name: "shop", Replicas: 15, MinAvailable: 12})
	s.Report = func(roll.Decision) {
		cordoned := slices.DeleteFunc(s.Machines("web"), func(m nodegroup.Machine) bool {
			return m.State == nodegroup.Terminating || !s.node(m.Node).Unschedulable
		})
		s.want(len(cordoned) <= 1, "%d nodes are cordoned at once", len(cordoned))
	}

	web.Revision = v2
	s.up()

	s.wantCalls(15, sim.Evict)
}

func TestADrainEndsAtItsDeadlineAndNamesThePodAndTheBudget(t *testing.T) {
	for _, stale := range []bool{false, true} {
		t.Run(fmt.Sprint("the budget's status is stale: ", stale), func(t *testing.T) {
			s := newScenario(t)
			s.StaleBudgets = stale
			web := s.pool("web", 1)
			web.Roll.DrainTimeout, s.Timing.Deregister = 10*time.Second, time.Second
			s.Deploy(sim.App{Name: "db", Replicas: 1, MinAvailable: 1})
			old := s.ids("web")[0]

			web.Revision = v2
			err := s.Up(sim.Command{})
			s.wantError(err, old+" is blocked", "pod default/db-", "disruption budget default/db")
			s.want(!strings.Contains(err.Error(), "--"), "a flag that would end the app's last pod is advised: %v", err)

			took := s.Now().Sub(s.when(sim.Cordon, old))
			s.want(took >= 10*time.Second && took < 11*time.Second, "the drain took %s", took)
			s.want(s.Ready("db") == 1 && slices.Contains(s.ids("web"), old), "the machine or its pod is gone")

			s.run(allowing(forecast.BreakBudgets))
			s.wantPool("web", 1, v2)
			s.wantCalls(1, sim.DeletePod)
			s.wantFinished()
		})
	}
}

func TestADeadMachineIsNotDrained(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Deploy(sim.App{Name: "db", Replicas: 1, MinAvailable: 1})
	s.Timing.Reap = 24 * time.Hour // its group is in no hurry
	dead := s.ids("web")[0]
	s.Crash(dead)

	web.Revision = v2
	s.want(s.timed(func() { s.upKilledAfter(sim.Terminate, 1) }) < time.Second, "the dead machine was waited for")

	s.want(s.Calls(sim.Terminate)[0].Subject == dead, "another machine went first")
	s.wantCalls(0, sim.Evict, sim.DeletePod)
}

func TestAnUnreachableMachineIsWaitedForAndThenReported(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 1)
	web.Roll.DrainTimeout = 2 * time.Minute
	s.Deploy(sim.App{Name: "db", Replicas: 1, MinAvailable: 1})
	lost := s.ids("web")[0]
	s.Disconnect(lost, 24*time.Hour)

	web.Revision = v2
	s.upFails(lost+" is blocked", "disruption budget default/db")

	s.wantCalls(0, sim.Terminate)
}

func TestAnImageThatNeverJoinsStopsEveryPoolAndIsRolledBack(t *testing.T) {
	s := newScenario(t)
	web, api := s.pool("web", 3), s.autoscaled("api", 1, 2, 5)
	s.Deploy(sim.App{Name: "shop", Replicas: 5})
	oldWeb, oldAPI := s.ids("web"), s.ids("api")
	s.Flaws[v2] = sim.Flaw{Kind: sim.NeverJoins}

	web.Revision, api.Revision = v2, v2
	s.upFails("was not healthy within 10m0s", "last log lines")

	s.wantCalls(1, sim.Launch)
	s.wantCalls(0, sim.Evict, sim.Cordon)
	s.wantKept("web", oldWeb)
	s.wantKept("api", oldAPI)
	s.want(s.History("web").Failed == v2 && s.History("api").Failed == v2, "both pools should have the change as failed")
	s.wantFinished()

	s.ScaleUp("api")
	s.Advance(5 * time.Minute)
	s.wantPool("api", 3, v1)
}

func TestBrokenMachinesAreReplacedFirstAndBlockNothing(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 4)
	web.Roll.Surge = nodegroup.Count(1)
	s.Deploy(sim.App{Name: "shop", Replicas: 4})
	broken := s.ids("web")[2:]
	for _, id := range broken {
		s.Disconnect(id, 24*time.Hour)
	}
	s.Advance(10 * time.Minute)

	web.Revision = v2
	s.up()

	s.wantPool("web", 4, v2)
	for _, call := range s.Calls(sim.Terminate)[:2] {
		s.want(slices.Contains(broken, call.Subject), "%s went before a broken machine", call.Subject)
	}
}

func TestAPoolThatNeverWorkedIsFixedByAnEdit(t *testing.T) {
	s := newScenario(t)
	s.Flaws[v1] = sim.Flaw{Kind: sim.BootFails}
	web := s.Declare(sim.Pool{Name: "web", Min: 3, Max: 3, Revision: v1, Roll: sim.DefaultRoll()})
	s.upFails(sim.BootFailure)

	web.Revision = v2
	s.up()

	s.wantPool("web", 3, v2)
}

func TestARollKilledAfterAnyCallFinishesWhenRunAgain(t *testing.T) {
	prepare := func(t *testing.T) scenario {
		s := newScenario(t)
		web := s.autoscaled("web", 1, 3, 9) // no bound would put a wrong size right
		s.Deploy(sim.App{Name: "shop", Replicas: 3, MinAvailable: 2})
		web.Revision = v2
		return s
	}
	whole := prepare(t)
	whole.up()
	nth := map[sim.Verb]int{}
	for _, call := range whole.Log {
		nth[call.Verb]++
		t.Run(fmt.Sprint(call.Verb, " ", nth[call.Verb]), func(t *testing.T) {
			s := prepare(t)
			s.upKilledAfter(call.Verb, nth[call.Verb])
			s.up()
			s.wantPool("web", 3, v2)
			s.wantCalls(3, sim.Launch)
		})
	}
}

func TestExpiredCredentialsEndTheRunAtOnceAndItResumes(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 8)
	expiry := s.Now().Add(4 * time.Minute)
	s.Interfere = func(call sim.Call) sim.Fault {
		if call.At.After(expiry) {
			return sim.Fault{Err: nodegroup.ErrDenied}
		}
		return sim.Fault{}
	}

	web.Revision = v2
	err := s.Up(sim.Command{})

	s.want(errors.Is(err, nodegroup.ErrDenied) && s.Now().Sub(expiry) < 30*time.Second, "%s after the expiry the run ended with %v", s.Now().Sub(expiry), err)
	s.want(s.History("web").Failed == "", "the change was blamed")
	s.Interfere = nil
	s.up()
	s.wantPool("web", 8, v2)
	s.wantCalls(8, sim.Launch)
}

func TestAZoneKeepsAMachineForItsVolumes(t *testing.T) {
	s := newScenario(t)
	s.Zones, s.Timing.Jitter = []string{"a", "b", "c"}, 1
	web := s.pool("web", 3)
	web.Roll.Surge, web.Roll.Unavailable = nodegroup.Count(2), nodegroup.Count(1)
	s.Deploy(sim.App{Name: "db", Replicas: 3, Zonal: true})
	s.Report = func(roll.Decision) {
		for _, pod := range s.State().Workloads["db"].Unready {
			s.want(pod.Node != "", "pod %s has no node in its zone", pod)
		}
	}

	web.Revision = v2
	s.up()

	s.want(s.Ready("db") == 3, "%d pods are ready", s.Ready("db"))
}

func TestAZoneGetsAnotherReplacementIfTheFirstIsTakenAway(t *testing.T) {
	s := newScenario(t)
	s.Zones = []string{"a", "b"}
	web := s.autoscaled("web", 1, 2, 5)
	s.Deploy(sim.App{Name: "db", Replicas: 1, Zonal: true})

	// While drover is away, the autoscaler removes the idle replacement.
	web.Revision = v2
	s.upKilledAfter(sim.Launch, 1)
	s.Advance(5 * time.Minute)
	s.want(s.ScaleDown(s.ids("web")[2]), "the autoscaler could not remove the replacement")
	s.up()

	s.wantPool("web", 1, v2)
	s.want(s.Ready("db") == 1, "the pod has no machine in its zone")
}

func TestAnAutoscalersSizeIsKeptAndAFixedPoolsDriftIsUndone(t *testing.T) {
	s := newScenario(t)
	s.autoscaled("batch", 3, 3, 10)
	web := s.pool("web", 3)
	s.Resize("batch", 8)
	s.Resize("web", 8)
	s.Advance(5 * time.Minute)

	batchPlan, webPlan := s.preview("batch"), s.preview("web")
	s.want(batchPlan.Size == 8 && batchPlan.Want == 8, "the autoscaled pool's plan is %+v", batchPlan)
	s.want(webPlan.Size == 8 && webPlan.Want == 3 && len(webPlan.Remove) == 5, "the fixed pool's plan is %+v", webPlan)
	s.up()
	s.wantPool("batch", 8, v1)
	s.wantPool("web", 3, v1)

	// Handing a pool to an autoscaler touches no machine.
	kept := s.ids("web")
	web.Min, web.Max = 1, 10
	s.up()
	s.wantKept("web", kept)
}

func TestMachinesMayComeAndGoInTheMiddleOfARoll(t *testing.T) {
	s := newScenario(t)
	web := s.autoscaled("web", 1, 4, 10)
	s.Deploy(sim.App{Name: "shop", Replicas: 6, MinAvailable: 4})
	old := s.ids("web")
	s.at(sim.Terminate, 1, func(sim.Call) {
		canary := s.ids("web")[4]
		s.want(!s.ScaleDown(canary), "the autoscaler could remove a surge machine")
		s.want(s.ScaleDown(old[3]) && s.ScaleUp("web") && s.ScaleUp("web"), "the autoscaler could not act")
	})

	web.Revision = v2
	s.up()

	s.wantPool("web", 5, v2)
}

func TestALaunchWithNoCapacityIsReportedPromptly(t *testing.T) {
	for _, kind := range []sim.FlawKind{sim.NoCapacity, sim.Refused} {
		t.Run(string(kind)+" in a new pool", func(t *testing.T) {
			s := newScenario(t)
			s.Flaws[v1] = sim.Flaw{Kind: kind}
			s.Declare(sim.Pool{Name: "spot", Min: 2, Max: 2, Revision: v1, Roll: sim.DefaultRoll()})
			s.want(s.timed(func() { s.upFails(sim.NoSpot) }) < 10*time.Second, "the reason came late")
		})
		t.Run(string(kind)+" in a forced roll", func(t *testing.T) {
			s := newScenario(t)
			s.autoscaled("spot", 1, 2, 5)
			old := s.ids("spot")
			s.Flaws[v1] = sim.Flaw{Kind: kind}

			took := s.timed(func() { s.wantError(s.Up(sim.Command{Replace: []string{"spot"}}), sim.NoSpot) })

			s.want(took < 10*time.Second, "the reason came after %s", took)
			s.wantKept("spot", old)
			s.wantFinished()
		})
	}
}
