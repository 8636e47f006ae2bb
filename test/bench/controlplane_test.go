//go:build e2e && linux

package bench

import (
	"testing"
	"time"

	"github.com/drover-project/drover/test/testenv"
)

// BenchmarkControlPlaneRoll finds the longest gap between two writes while three machines are
// replaced by an upgrade, beside that of a quiet half minute.
func BenchmarkControlPlaneRoll(b *testing.B) {
	c := testenv.New(b, "gap")
	const file = "kubernetes: \"%s\"\ncontrolPlane: {size: 3}"
	testenv.Bundle(b)
	c.Write(b, file, "1.33")
	c.Up(b)
	writer := testenv.StartWriter(b, c.Kube(b))
	time.Sleep(30 * time.Second)
	quiet, began := writer.Check(b), time.Now()
	c.Write(b, file, "1.34")
	c.Up(b)
	took, gap := time.Since(began), writer.Check(b)
	report(b, map[string]float64{"gap-s": gap.Seconds(), "quiet-gap-s": quiet.Seconds(), "upgrade-s": took.Seconds()})
	if gap >= 2*time.Second {
		b.Errorf("the API was unavailable for %s, and should be for under 2 s", gap)
	}
}
