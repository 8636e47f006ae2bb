package cli

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/spec"
)

func describeGates(plan *report.Plan) (lines []string) {
	for _, gate := range plan.Gates {
		outcome := "holds the roll"
		if gate.OnFailure == report.Rollback {
			outcome = "rolls the change back"
		}
		lines = append(lines, fmt.Sprintf("pool %s: %s (a failure %s)", gate.Pool, gate.Gate, outcome))
	}
	return lines
}

func describeKeep(plan *report.Plan) (lines []string) {
	for _, keep := range plan.Keep {
		ending := "This command returns before then, and the cluster's agents terminate them."
		if keep.Waits {
			ending = "This command waits until then."
		}
		lines = append(lines, fmt.Sprintf("pool %s: %s: each old one stays for %s after its drain, so that going back needs no boot. %s",
			keep.Pool, countOf(keep.Machines, "extra machine"), describeSeconds(keep.Seconds), ending))
	}
	return lines
}

func describeKept(plan *report.Plan) (lines []string) {
	for _, kept := range plan.Kept {
		lines = append(lines, fmt.Sprintf("pool %s: %s is drained, and stays until %s", kept.Pool, kept.Node, kept.Until.UTC().Format(time.RFC3339)))
	}
	return lines
}

// describeEstimate gives the total, and then what it assumes of each pool.
func describeEstimate(estimate *report.Estimate) (total string, pools []string) {
	for _, pool := range estimate.Pools {
		source := "assumed"
		if pool.BootMeasured {
			source = "measured"
		}
		parts := []string{fmt.Sprintf("boot %s (%s)", describeSeconds(pool.Boot), source)}
		add := func(name string, seconds report.Seconds) {
			if seconds > 0 {
				parts = append(parts, name+" "+describeSeconds(seconds))
			}
		}
		add("deregistration", pool.Deregistration)
		add("drain", pool.Drain)
		add("pause", pool.Pause)
		add("soak", pool.Soak)
		pools = append(pools, fmt.Sprintf("pool %s: %s, %d at a time; %s", pool.Pool, countOf(pool.Machines, "machine"), pool.AtOnce, strings.Join(parts, ", ")))
	}
	return fmt.Sprintf("the roll takes about %s, if nothing blocks it", describeRoughly(estimate.Seconds.Duration())), pools
}

// describeRoughly rounds an estimate, so that it does not look exact.
func describeRoughly(d time.Duration) string {
	step := 10 * time.Second
	if d > 3*time.Minute {
		step = time.Minute
	}
	return duration.HumanDuration(max(step, d.Round(step)))
}

func describeSeconds(seconds report.Seconds) string { return spec.ShortDuration(seconds.Duration()) }
