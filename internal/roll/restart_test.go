package roll_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/roll/sim"
)

// upKilledAt runs up, and kills it after some time.
func (s scenario) upKilledAt(after time.Duration) {
	s.t.Helper()
	s.After(after, s.Kill)
	s.upFails(sim.ErrKilled.Error())
}

// blockedDrain returns a pool whose roll waits for a PodDisruptionBudget, for 15 minutes.
func (s scenario) blockedDrain() *sim.Pool {
	web := s.pool("web", 1)
	s.Deploy(sim.App{Name: "db", Replicas: 1, MinAvailable: 1})
	web.Revision = v2
	return web
}

func (s scenario) wantTook(took, least, most time.Duration) {
	s.t.Helper()
	s.want(took >= least && took <= most, "the run took %s, want %s to %s", took, least, most)
}

func TestARestartKeepsTheDrainDeadlineAndSkipsTheDowntime(t *testing.T) {
	for _, downtime := range []time.Duration{0, time.Minute, 10 * time.Hour} {
		s := newScenario(t)
		s.blockedDrain()
		s.upKilledAt(10 * time.Minute)
		s.Advance(downtime)

		took := s.timed(func() { s.upFails("default/db after 15m0s") })

		s.wantTook(took, 5*time.Minute, 7*time.Minute)
		s.want(s.SavedState == nil, "the state is left: %s", s.SavedState)
	}
}

func TestARunThatIsRestartedOftenStillTimesOut(t *testing.T) {
	s := newScenario(t)
	s.blockedDrain()
	runs := 0
	for err := sim.ErrKilled; errors.Is(err, sim.ErrKilled) && runs < 100; runs++ {
		s.After(100*time.Second, s.Kill)
		err = s.Up(sim.Command{})
	}

	s.want(runs > 9 && runs < 13, "a drain of 15 minutes timed out after %d runs of 100 seconds", runs)
}

func TestARestartKeepsTheDeadlineForTheAPI(t *testing.T) {
	s := newScenario(t)
	s.pool("web", 1)
	s.SetAPIDown(true)
	s.upKilledAt(8 * time.Minute)

	took := s.timed(func() { s.upFails("the Kubernetes API did not answer within 10m0s") })

	s.wantTook(took, 2*time.Minute, 3*time.Minute)
}

func TestARunAfterAMissedDeadlineGetsAFreshOne(t *testing.T) {
	s := newScenario(t)
	s.blockedDrain()
	s.upFails("after 15m0s")

	took := s.timed(func() { s.upFails("after 15m0s") })

	s.wantTook(took, 15*time.Minute, 16*time.Minute)
}

func TestAStateForOtherWorkOrADamagedOneIsIgnored(t *testing.T) {
	for name, change := range map[string]func(scenario, *sim.Pool, *sim.Command){
		"other settings": func(_ scenario, web *sim.Pool, _ *sim.Command) { web.Roll.Soak = time.Second },
		"other revision": func(_ scenario, web *sim.Pool, _ *sim.Command) { web.Revision = v3 },
		"other options":  func(_ scenario, _ *sim.Pool, command *sim.Command) { *command = allowing("jobs") },
		"two days old":   func(s scenario, _ *sim.Pool, _ *sim.Command) { s.Advance(48 * time.Hour) },
		"truncated":      func(s scenario, _ *sim.Pool, _ *sim.Command) { s.SavedState = s.SavedState[:40] },
		"wrong types":    func(s scenario, _ *sim.Pool, _ *sim.Command) { s.SavedState = []byte(`{"pools": 7}`) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			web, command := s.blockedDrain(), sim.Command{}
			s.upKilledAt(10 * time.Minute)
			change(s, web, &command)

			took := s.timed(func() { s.wantError(s.Up(command), "after 15m0s") })

			s.wantTook(took, 15*time.Minute, 18*time.Minute)
			s.want(s.SavedState == nil, "the state is left: %s", s.SavedState)
		})
	}
}

func TestDowntimeDoesNotCountTowardsTheSoak(t *testing.T) {
	for _, watched := range []time.Duration{10 * time.Second, 20 * time.Minute} {
		s := newScenario(t)
		web := s.pool("web", 1)
		web.Revision, web.Roll.Soak = v2, time.Hour
		s.upKilledAt(watched)
		s.Advance(5 * time.Hour)

		s.wantTook(s.timed(s.up), time.Hour-watched, time.Hour-watched+3*time.Minute)
	}
}

func TestALongHealthyRollFinishesWheneverItIsInterrupted(t *testing.T) {
	for at := time.Minute; at < 30*time.Minute; at += 97 * time.Second {
		s := newScenario(t)
		web := s.pool("web", 4)
		s.Deploy(sim.App{Name: "shop", Replicas: 8, MinAvailable: 7})
		s.Timing.Boot, s.Timing.PodStart = 6*time.Minute, 2*time.Minute
		web.Revision = v2
		s.upKilledAt(at)
		s.Advance(3 * time.Hour)

		s.up()
		s.wantPool("web", 4, v2)
	}
}

func TestARunThatIsKilledDuringARollbackLeavesNoFailureForTheNext(t *testing.T) {
	for _, downtime := range []time.Duration{time.Second, 5 * time.Minute} {
		s := newScenario(t)
		web := s.pool("web", 2)
		s.Flaws[v2], s.Timing.Terminate = sim.Flaw{Kind: sim.BootFails}, 3*time.Minute
		web.Revision = v2
		s.upKilledAt(2 * time.Minute)
		s.want(s.SavedState == nil, "the state is left: %s", s.SavedState)
		s.Advance(downtime)

		s.run(sim.Command{})

		s.wantPool("web", 2, v1)
	}
}

func TestAFailureDeletesTheSavedDeadlinesAtOnce(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 2)
	s.Flaws[v2], s.Timing.Terminate = sim.Flaw{Kind: sim.BreaksDaemons}, 3*time.Minute
	web.Revision = v2
	s.Configure = func(r *runner.Runner) {
		r.Report = func(d roll.Decision) {
			if d.Failure != nil {
				s.After(time.Second, s.Kill)
			}
		}
	}

	s.upFails(sim.ErrKilled.Error())

	s.want(s.SavedState == nil, "the deadlines that ran out are left: %s", s.SavedState)
}

func TestAMachineThatFailsAgainWhileUnwatchedGetsItsFullGrace(t *testing.T) {
	s := newScenario(t)
	web := s.pool("web", 1)
	old := s.ids("web")[0]
	s.Timing.Boot = 6 * time.Minute
	web.Revision = v2
	s.upKilledAt(5 * time.Minute)
	s.Advance(time.Hour)
	for _, id := range s.ids("web") {
		if id != old {
			s.Disconnect(id, 2*time.Minute)
		}
	}
	s.Advance(time.Minute)

	s.up()

	s.wantPool("web", 1, v2)
}

func TestARunWithNothingToDoWritesNoState(t *testing.T) {
	s := newScenario(t)
	s.pool("web", 3)

	s.up()

	s.want(s.StateWrites == 0, "it wrote the state %d times", s.StateWrites)
}

type unwritable struct{ runner.StateStore }

func (unwritable) Save(context.Context, []byte) error { return sim.ErrThrottled }

func TestAStateThatCannotBeSavedDoesNotStopARoll(t *testing.T) {
	s := newScenario(t)
	s.Configure = func(r *runner.Runner) { r.States = unwritable{r.States} }
	s.pool("web", 2).Revision = v2

	s.up()

	s.wantPool("web", 2, v2)
}

type unreadable struct{ runner.StateStore }

func (unreadable) Load(context.Context) ([]byte, error) { return nil, sim.ErrThrottled }

func TestAStateThatCannotBeReadStopsOnlyARollThatKeepsItsMarksThere(t *testing.T) {
	s := newScenario(t)
	s.pool("web", 2).Revision = v2
	s.Configure = func(r *runner.Runner) {
		withFourMethods(r)
		r.States = unreadable{r.States}
	}
	s.upFails("could not load the roll's state")
	s.wantCalls(0, sim.Launch)

	s.Configure = func(r *runner.Runner) { r.States = unreadable{r.States} }
	s.up()
	s.wantPool("web", 2, v2)
}

func TestACallerCanDriveARollWithStep(t *testing.T) {
	s := newScenario(t)
	s.pool("web", 2).Revision = v2
	r := s.Runner(roll.Options{})
	r.Pools = func() []roll.Pool {
		pools := s.Pools()
		pools[0].Probe = false
		return pools
	}

	for {
		wake, err := r.Step(t.Context())
		if wake.IsZero() {
			s.want(err == nil, "the roll failed: %v", err)
			break
		}
		s.SleepUntil(t.Context(), wake)
	}

	s.wantPool("web", 2, v2)
}
