package roll_test

import (
	"testing"
	"time"

	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/roll/sim"
)

func (s scenario) drain(timeout time.Duration, ids ...string) error {
	drain := runner.Drain{Kubernetes: s.World, Nodes: func() []string { return ids }, Timeout: timeout, Clock: s.World}
	return drain.Run(s.t.Context())
}

func TestTheDrainAfterATerminationNoticeKeepsEachWorkloadServing(t *testing.T) {
	s := newScenario(t)
	s.pool("spot", 2)
	s.Deploy(sim.App{Name: "shop", Replicas: 2}, sim.App{Name: "debug", Replicas: 1, Bare: true})
	s.pool("other", 1)
	s.Timing.PodStart = 20 * time.Second
	for _, id := range s.ids("spot") {
		s.GiveNotice(id, 2*time.Minute)
	}

	if err := s.drain(15*time.Minute, s.ids("spot")...); err != nil {
		t.Fatal(err)
	}

	evictions := s.Calls(sim.Evict)
	s.want(evictions[2].At.Sub(evictions[0].At) >= s.Timing.PodStart, "the last replica went before the first was ready again")
	s.wantReady("shop", 2)
}

func TestAnUnschedulablePodGetsItsGracePeriodBeforeTheCloudTerminatesItsMachine(t *testing.T) {
	s := newScenario(t)
	s.pool("spot", 1)
	s.Deploy(sim.App{Name: "shop", Replicas: 2})
	s.GiveNotice(s.ids("spot")[0], 2*time.Minute)
	ends := s.Now().Add(2 * time.Minute)

	s.wantError(s.drain(15*time.Minute, s.ids("spot")...), "no node fits")

	s.wantCalls(2, sim.Evict)
	for _, eviction := range s.Calls(sim.Evict) {
		left := ends.Sub(eviction.At)
		s.want(left > 3*s.Timing.PodStop && left < time.Minute, "a pod was evicted %s before the end", left)
	}
}

func TestARepairsDrainKeepsToBudgets(t *testing.T) {
	s := newScenario(t)
	s.pool("web", 2)
	s.Deploy(sim.App{Name: "db", Replicas: 2, MinAvailable: 2})
	down := s.ids("web")[0]
	s.DeregisterByHand(down)
	s.Disconnect(down, time.Hour)
	s.Advance(time.Minute)

	s.wantError(s.drain(2*time.Minute, down), "disruption budget default/db")

	s.wantCalls(0, sim.Evict, sim.DeletePod)
}
