package sim_test

import (
	"testing"

	"github.com/drover-project/drover/internal/nodegroup/conformance"
	target "github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll/sim"
)

func TestTheWorldIsAFleet(t *testing.T) {
	w := sim.New(1)
	w.Zones = []string{"a", "b"}
	conformance.Run(t, conformance.Bed{
		Fleet: w,
		Group: func(name, revision string, fewest, most int) target.GroupSpec {
			return target.GroupSpec{Name: name, Role: target.Worker, Min: fewest, Max: most, Revision: revision}
		},
		Kill: w.Crash,
	})
}
