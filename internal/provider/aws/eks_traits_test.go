package aws_test

import (
	"testing"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/test/awsdouble"
)

func (e *eksRig) onlyNodegroup() (only awsdouble.EKSNodegroup) {
	groups := e.state().Nodegroups
	if len(groups) != 1 {
		e.Fatalf("there are %d node groups", len(groups))
	}
	for _, group := range groups {
		only = group
	}
	return only
}

// EKS changes a node group's labels and taints on all of its nodes at once.
func TestAManagedPoolGetsLabelsAndTaintsOnlyOnceTheirRollHasSucceeded(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const pools = "nat: single\npools: {other: {}, web: {managed: true, size: 2, "
		const traits = `labels: {tier: new}, taints: ["own:NoExecute"]}}`
		e.up(pools + "labels: {tier: old}}}")

		e.blockedType.Store("m6i.large")
		if err := e.tryUp(pools+"machine: m6i.large, "+traits, cluster.Options{}); err == nil {
			t.Fatal("a roll to machines that cannot join succeeded")
		}
		if group := e.onlyNodegroup(); group.Labels["tier"] != "old" || len(group.Taints) > 0 {
			t.Errorf("after a failed roll the node group has %v and %v", group.Labels, group.Taints)
		}

		e.up(pools + "disk: {size: 70}, " + traits)
		if group := e.onlyNodegroup(); group.Labels["tier"] != "new" || len(group.Taints) != 1 {
			t.Errorf("after a roll the node group has %v and %v", group.Labels, group.Taints)
		}
	})
}
