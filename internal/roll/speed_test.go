package roll_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/sim"
)

const (
	boot      = 90 * time.Second
	drain     = 30 * time.Second
	podsEach  = 10
	slowestOK = 1.15
)

// largePool is a pool with ten pods to a node, about to be rolled. Its workloads have fifty pods
// each, and budgets that do not narrow the window.
func largePool(nodes int, surge, unavailable nodegroup.Amount, jitter float64) (*sim.World, *sim.Pool) {
	w := sim.New(1)
	w.Zones = []string{"a", "b", "c"}
	w.Timing = sim.Timing{Boot: boot, PodStop: drain, PodStart: 10 * time.Second, Terminate: 10 * time.Second, Jitter: jitter}
	file := sim.DefaultRoll()
	file.Surge, file.Unavailable = surge, unavailable
	p := w.Establish(sim.Pool{Name: "web", Min: nodes, Max: nodes, Revision: v1, Roll: file}, nodes)
	var apps []sim.App
	for i := range nodes * podsEach / 50 {
		apps = append(apps, sim.App{Name: fmt.Sprint("app", i), Replicas: 50, MinAvailable: 1})
	}
	w.Deploy(apps...)
	p.Revision = v2
	return w, p
}

// lowerBound is the least time in which n machines can be rolled through a window of w, which is
// surge + unavailable. A replacement holds a slot for a boot and a drain, and no other may newScenario
// until the first has ended and soaked:
//
//	(boot + drain) + soak + ceil((n-1) / w) * (boot + drain)
func lowerBound(n int, file nodegroup.RollSettings) time.Duration {
	w := file.Surge.Up(n) + file.Unavailable.Down(n)
	return boot + drain + file.Soak + time.Duration((n-1+w-1)/w)*(boot+drain)
}

// timeRoll returns how many times its lower bound a roll takes.
func timeRoll(tb testing.TB, nodes int, surge, unavailable nodegroup.Amount) (ratio float64, rounds int) {
	w, p := largePool(nodes, surge, unavailable, 0)
	start := w.Now()
	if err := w.Up(sim.Command{}); err != nil || len(w.Violations)+len(w.Leftovers()) > 0 {
		tb.Fatalf("the roll failed: %v %q %q", err, w.Violations, w.Leftovers())
	}
	took, bound := w.Now().Sub(start), lowerBound(nodes, p.Roll)
	ratio = float64(took) / float64(bound)
	if ratio > slowestOK {
		tb.Errorf("the roll took %s, which is %.3f times the lower bound of %s", took, ratio, bound)
	}
	return ratio, w.Rounds
}

func TestARollIsCloseToItsLowerBound(t *testing.T) {
	timeRoll(t, 100, nodegroup.Percent(25), nodegroup.Count(0))
}

func BenchmarkRoll(b *testing.B) {
	none := nodegroup.Count(0)
	for _, c := range []struct {
		nodes              int
		surge, unavailable nodegroup.Amount
	}{
		{100, nodegroup.Percent(25), none}, {1000, nodegroup.Percent(25), none},
		{100, nodegroup.Count(1), none}, {100, nodegroup.Percent(10), none}, {100, nodegroup.Percent(100), none},
		{100, none, nodegroup.Percent(25)}, {100, nodegroup.Percent(10), nodegroup.Percent(10)}, {1000, nodegroup.Percent(5), none},
	} {
		b.Run(fmt.Sprintf("nodes=%d/surge=%s/unavailable=%s", c.nodes, c.surge, c.unavailable), func(b *testing.B) {
			for b.Loop() {
				ratio, rounds := timeRoll(b, c.nodes, c.surge, c.unavailable)
				b.ReportMetric(ratio, "x-bound")
				b.ReportMetric(float64(rounds), "rounds")
			}
		})
	}
}

// midRoll is a roll with machines booting, draining and waiting their turn.
func midRoll(tb testing.TB, nodes int) roll.Snapshot {
	w, _ := largePool(nodes, nodegroup.Percent(25), nodegroup.Count(0), 0.3)
	w.Report = func(roll.Decision) {
		if len(w.Calls(sim.Terminate)) > nodes/3 {
			w.Kill()
		}
	}
	if err := w.Up(sim.Command{}); err == nil {
		tb.Fatal("the roll was not cut off")
	}
	return w.Snapshot(roll.Options{})
}

func BenchmarkDecide(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			snapshot := midRoll(b, nodes)
			b.ReportAllocs()
			for b.Loop() {
				roll.Decide(snapshot)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*nodes), "ns/node")
		})
	}
}

// The world changes ten times as often with ten times the nodes, and the runner must not run ten times as often.
func BenchmarkRounds(b *testing.B) {
	for _, nodes := range []int{100, 1000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				w, _ := largePool(nodes, nodegroup.Percent(25), nodegroup.Count(0), 0.3)
				start := w.Now()
				if err := w.Up(sim.Command{}); err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(w.Rounds), "rounds")
				b.ReportMetric(float64(w.Rounds)/w.Now().Sub(start).Seconds(), "rounds/s")
				b.ReportMetric(float64(len(w.Log))/float64(nodes), "calls/node")
			}
		})
	}
}
