//go:build e2e && linux

package e2e

import (
	"flag"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/drover-project/drover/test/testenv"
)

var (
	killSeed   = flag.Uint64("kill-seed", 1, "the seed of the moments at which drover is killed")
	killRounds = flag.Int("kill-rounds", 1, "how many clusters to create and destroy while killing drover")
)

// killRepeatedly kills a command a number of times, unless it finishes first. Most of what it
// writes is in its first moments, so the delays are spread evenly over their logarithm.
func killRepeatedly(t *testing.T, c *testenv.Cluster, random *rand.Rand, times int, longest time.Duration, args ...string) {
	t.Helper()
	const shortest = 30 * time.Millisecond
	for i := range times {
		// Later kills come later, so that each stage gets its share.
		share := (float64(i) + random.Float64()) / float64(times)
		delay := time.Duration(float64(shortest) * math.Pow(float64(longest)/float64(shortest), share))
		process := c.Start(args...)
		select {
		case <-process.Done():
			if result := process.Result(); result.Err != nil {
				t.Fatalf("after %d kills: %s", i, result)
			}
			return
		case <-time.After(delay):
			process.Kill()
		}
	}
}

func TestUpAndDownFinishAfterBeingKilled(t *testing.T) {
	before := testenv.ObserveHost(t)
	c := testenv.New(t, "killed")
	c.Write(t, "pools: {web: {size: 1}}")
	for round := range *killRounds {
		random := rand.New(rand.NewPCG(*killSeed, uint64(round)))

		// What a half-made cluster leaves must go too.
		killRepeatedly(t, c, random, 8, 600*time.Millisecond, "up", "--yes")
		c.Run(t, "down", "--yes")
		testenv.CheckHost(t, before)

		killRepeatedly(t, c, random, 30, 3*time.Second, "up", "--yes")
		c.Up(t)
		if status, nodes := c.Status(t), c.Kube(t).Ctl(t, "get", "nodes", "-o=go-template={{len .items}}"); !status.Healthy || len(status.Machines) != 2 || nodes != "2" {
			t.Fatalf("round %d: %s nodes, and %+v", round, nodes, status)
		}

		killRepeatedly(t, c, random, 20, 2*time.Second, "down", "--yes")
		c.Run(t, "down", "--yes")
		testenv.CheckHost(t, before)
		if left := listFiles(t, c.Home()); len(left) > 0 {
			t.Fatalf("round %d left %q", round, left)
		}
	}
}
