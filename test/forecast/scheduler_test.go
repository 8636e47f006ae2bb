//go:build e2e && linux

// Package forecast compares forecasts with what the real scheduler does.
package forecast

import (
	"flag"
	"slices"
	"testing"

	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/forecast/forecasttest"
	"github.com/drover-project/drover/test/scale/kwok"
)

var (
	clusters  = flag.Uint64("clusters", 200, "how many random clusters to try")
	firstSeed = flag.Uint64("first-seed", 0, "the seed of the first")
)

// score compares findings with the pods that stayed Pending, by cluster or by workload.
type score struct {
	total, pending, notCertain, notFound, warnings, falseWarnings int
}

func (s *score) add(pending, certain, found bool) {
	s.total++
	if found && !certain {
		s.warnings++
	}
	switch {
	case pending && !found:
		s.pending++
		s.notCertain++
		s.notFound++
	case pending && !certain:
		s.pending++
		s.notCertain++
	case pending:
		s.pending++
	case found && !certain:
		s.falseWarnings++
	}
}

func (s *score) log(t *testing.T, what string) {
	t.Helper()
	t.Logf("%d %s: %d had Pending pods; missed as certain: %d; missed altogether: %d; false warnings: %d of %d",
		s.total, what, s.pending, s.notCertain, s.notFound, s.falseWarnings, s.warnings)
}

func TestTheSchedulerPlacesNoPodsThatAreCertainToBePending(t *testing.T) {
	var scenarios []forecasttest.Scenario
	for i := range *clusters {
		scenarios = append(scenarios, forecasttest.Random(*firstSeed+i))
	}
	// Pods then need no service account, and nodes take pods from the start.
	cluster := kwok.Start(t, "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
	pending := schedule(t, cluster, scenarios)

	var byCluster, byKnownCluster, byWorkload score
	named, namedAndPlaced := 0, 0
	for _, s := range scenarios {
		findings := map[forecast.Ref]forecast.Finding{}
		for _, f := range forecast.Predict(s.Cluster()).Findings {
			if f.Effect == forecast.Pending {
				findings[f.Ref] = f
			}
		}
		anyPending, anyCertain := false, false
		for _, w := range s.Workloads {
			ref := s.Ref(w)
			f, found := findings[ref]
			byWorkload.add(pending[ref], f.Certain, found)
			anyPending = anyPending || pending[ref]
			anyCertain = anyCertain || f.Certain
			borneOut := pending[ref] || slices.ContainsFunc(f.Among, func(other forecast.Ref) bool { return pending[other] })
			if f.Certain && !borneOut {
				t.Errorf("the scheduler placed %s, but the forecast says: %s\n%+v", ref, f.Reason, s)
			}
			if f.Among != nil {
				named++
			}
			if f.Among != nil && !pending[ref] {
				namedAndPlaced++
			}
		}
		byCluster.add(anyPending, anyCertain, len(findings) > 0)
		if !s.HidesFacts() {
			byKnownCluster.add(anyPending, anyCertain, len(findings) > 0)
		}
	}
	byCluster.log(t, "clusters")
	byKnownCluster.log(t, "clusters whose new nodes are fully known")
	byWorkload.log(t, "workloads")
	t.Logf("%d workloads were named as one of several of which some pod is Pending; the scheduler placed %d of those", named, namedAndPlaced)
	if byCluster.pending == 0 || byCluster.pending == byCluster.total {
		t.Error("the clusters all had the same outcome, so they show nothing")
	}
}
