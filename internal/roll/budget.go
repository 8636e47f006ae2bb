package roll

import (
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/roll/forecast"
)

// budgetOf finds the budget that covers a pod, or the tightest if several do.
func (r *round) budgetOf(pod Pod) *forecast.Budget {
	if len(r.Cluster.Budgets) == 0 {
		return nil
	}
	if r.budgets == nil {
		r.budgets = forecast.IndexBudgets(r.Cluster.Budgets)
	}
	matching := r.budgets.For(pod.Namespace, pod.Labels)
	if len(matching) == 0 {
		return nil
	}
	return matching[0]
}

// exhaustedBudget finds the budget that does not allow a pod to go now, if there is one.
func (r *round) exhaustedBudget(pod Pod) *forecast.Budget {
	if budget := r.budgetOf(pod); budget != nil && budget.Allowed <= 0 && !pod.Terminating {
		return budget
	}
	return nil
}

// blockedByBudget is true of a machine whose drain a budget would hold up now.
func (r *round) blockedByBudget(m *member) bool {
	return slices.ContainsFunc(m.node.Pods, func(pod Pod) bool { return r.exhaustedBudget(pod) != nil })
}

func (r *round) heldByBudget(budget *forecast.Budget, pod Pod) *heldError {
	return r.holdPod(pod, forecast.BreakBudgets, fmt.Sprintf("pod %s is held by disruption budget %s", pod, budget))
}
