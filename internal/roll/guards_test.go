package roll_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/sim"
)

func TestAQuorumThatADrainBrokeIsNotBlamedOnTheWorkload(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Deploy(sim.App{Name: "db", Replicas: 2, MinAvailable: 1}, sim.App{Name: "shop", Replicas: 2})
	s.Advance(time.Hour)
	quorum := true
	s.Readiness = func(app, _, revision string) bool { return app != "db" || quorum && revision != v2 }
	s.Reprobe(5 * time.Second)
	s.Interfere = func(call sim.Call) sim.Fault {
		quorum = quorum && (call.Verb != sim.Evict || !strings.HasPrefix(call.Detail, "db"))
		return sim.Fault{}
	}

	web.Revision = v2
	s.upFails("default/db-")

	s.want(s.History("web").Failed == v2, "the history is %+v", s.History("web"))
}

func TestAnOldFaultDoesNotHideANewOne(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Deploy(sim.App{Name: "shop", Replicas: 2})
	s.Advance(time.Hour)
	broken := s.Pods("shop")[1]
	s.Readiness = func(_, pod, _ string) bool { return pod != broken }
	s.Reprobe(time.Hour)
	s.Advance(time.Hour)
	s.Flaws[v2] = sim.Flaw{Kind: sim.BreaksPods}

	web.Revision = v2
	s.upFails("its readiness probe fails")

	s.wantPool("web", 2, v1)
	s.wantReady("shop", 1)
}

func TestPodsThatAreReadyOnlyBetweenCrashesKeepTheOldPool(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	old := s.ids("web")
	s.Deploy(sim.App{Name: "shop", Replicas: 4})
	started := map[string]time.Time{}
	s.Readiness = func(_, pod, revision string) bool {
		if started[pod].IsZero() {
			started[pod] = s.Now()
		}
		return revision != v2 || s.Now().Sub(started[pod])%(25*time.Second) < 5*time.Second
	}
	s.Reprobe(time.Second)

	s.rename(web, "front").Revision = v2
	took := s.timed(func() { s.upFails("default/shop-") })

	s.wantKept("web", old)
	s.want(s.Ready("shop") >= 2 && took < time.Hour, "after %s, %d pods are ready", took, s.Ready("shop"))
}

func TestASuccessorThatIsMadeAgainAndAgainHasADeadline(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Deploy(sim.App{Name: "shop", Replicas: 4})
	s.Flaws[v2] = sim.Flaw{Kind: sim.BreaksPods}
	var evict func()
	evict = func() {
		s.EvictByKubelet("shop", v2)
		s.After(4*time.Minute, evict)
	}
	evict()

	web.Revision = v2
	took := s.timed(func() { s.upFails("default/shop-") })

	s.wantPool("web", 2, v1)
	s.want(took < time.Hour, "it took %s", took)
}

func TestAVolumeWhoseLabelHasGoneMayBeOnAnyWorker(t *testing.T) {
	s := newScenario(t)
	db := s.Establish(sim.Pool{Name: "db", Min: 1, Max: 1, Revision: v1, Roll: sim.DefaultRoll(), Labels: map[string]string{"disk": "ssd"}}, 1)
	s.AddLocalVolume(s.ids("db")[0], "data", "disk")
	db.Labels = map[string]string{"disk": "nvme"}
	s.up()

	db.Revision = v2
	s.want(len(s.preview("db").Warnings) == 1, "the plan warns of %q", s.preview("db").Warnings)
	s.upFails("local PersistentVolume data")

	s.wantCalls(0, sim.Terminate)
}

func TestACloudsOwnRollSucceedsOnlyIfTheWorkloadsAreBack(t *testing.T) {
	s := newScenario(t)
	web := s.poolWith(nodegroup.Delegated, "web", 2)
	s.Deploy(sim.App{Name: "shop", Replicas: 4})
	s.RefusePods("shop", "violates PodSecurity")

	web.Revision = v2
	s.upFails("Deployment default/shop", "violates PodSecurity")
}

func TestOnlyAMatchingUnmanagedNodeMakesAPendingFindingUncertain(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Deploy(sim.App{Name: "shop", Replicas: 1, CPU: 1})
	s.UnmanagedNodes = []kubestate.Node{{Name: "theirs", Ready: true, Taints: []corev1.Taint{dedicated}, Allocatable: corev1.ResourceList{}}}

	web.Min, web.Max = 0, 0
	s.wantRefused("Deployment default/shop")

	s.UnmanagedNodes[0].Taints = nil
	s.want(!s.finding("shop", forecast.Pending).Certain, "it is called certain")
}

func TestReplicasThatCanRunOnlyOnTheHostThatRestartsAreRefusedUntouched(t *testing.T) {
	for _, strategy := range []nodegroup.Strategy{nodegroup.InPlace, nodegroup.Surge} {
		s := newScenario(t)
		web := s.poolWith(strategy, "web", 1)
		web.Roll.Surge = nodegroup.Count(0)
		s.Deploy(sim.App{Name: "shop", Replicas: 2})

		web.Revision = v2
		s.wantRefused("Deployment default/shop", "no other node")

		s.run(allowing(forecast.PendingPods))
		s.wantPool("web", 1, v2)
	}
}

func TestAnAutoscaledPoolStopsGrowingForPodsThatDoNotMatchItsNodes(t *testing.T) {
	s := newScenario(t)
	web := s.autoscaled("web", 1, 2, 40)
	for _, id := range s.ids("web") {
		s.Label(id, "example.com/role", "api")
	}
	s.Deploy(sim.App{Name: "shop", Replicas: 2, Selector: map[string]string{"example.com/role": "api"}})

	s.rename(web, "front")
	s.upFails("suit none of the nodes")

	s.wantUntouched("web")
	s.want(len(s.ids("front")) <= 4, "the pool grew to %d", len(s.ids("front")))
}

func TestADrainedPoolKeepsTakingPodsUntilTheNewOneWorks(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 3)
	s.Deploy(sim.App{Name: "shop", Replicas: 2})
	s.Flaws[v2] = sim.Flaw{Kind: sim.BootFails}

	web.Taints = []corev1.Taint{{Key: nodegroup.DrainTaint, Effect: corev1.TaintEffectNoSchedule}}
	s.Declare(sim.Pool{Name: "other", Min: 2, Max: 2, Revision: v2, Roll: sim.DefaultRoll()})
	s.upFails(sim.BootFailure)

	s.wantUntouched("web")
}
