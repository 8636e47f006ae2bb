package preflight

import (
	"context"
	"slices"

	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// largestFreeTypes are by architecture.
var largestFreeTypes = map[string]string{"amd64": "m7i-flex.large", "arm64": "t4g.small"}

func checkFreePlan(ctx context.Context, c *checker) error {
	if len(c.untried()) == 0 {
		return nil
	}
	types, err := c.Catalog.Describe(ctx, typesOf(c.groups))
	if err != nil {
		return err
	}
	isFree := func(name string) bool { return cloudkit.Deref(types[name].FreeTierEligible) }
	paid := cloudkit.Filter(c.untried(), func(g group) bool { return !slices.ContainsFunc(g.instance.Types(), isFree) })
	runsPaid := func(g group) bool {
		return !g.Untried && len(g.Zones) > 0 && !slices.ContainsFunc(g.instance.Types(), isFree)
	}
	if len(paid) == 0 || slices.ContainsFunc(c.groups, runsPaid) {
		return nil
	}
	onFreePlan, err := c.OnFreePlan(ctx)
	if !onFreePlan {
		return err
	}
	for _, g := range paid {
		c.refuse(g.path("machine"), "the account is on the Free plan, which does not launch %s for %s: write `machine: %s`, or upgrade with "+
			"`aws freetier upgrade-account-plan --account-plan-type PAID`",
			g.instance.Machine, g.title(), largestFreeTypes[asg.ArchitectureOf(types[g.instance.Machine])])
	}
	return nil
}
