package sim_test

import (
	"testing"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/nodegroup/conformance"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll/sim"
)

func TestTheWorldPassesTheConformanceSuite(t *testing.T) {
	w := sim.New(1)
	w.Zones = []string{"a", "b"}
	conformance.Run(t, conformance.Env{
		Driver: w.Driver(), Groups: w,
		Group: func(name, revision string, least, most int) provider.GroupConfig {
			return provider.GroupConfig{
				GroupSpec: nodegroup.GroupSpec{Name: name, Role: nodegroup.Worker, Min: least, Max: most, Revision: revision},
			}
		},
		Kill: w.Crash,
	})
}
