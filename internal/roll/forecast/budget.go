package forecast

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Budgets finds the PodDisruptionBudgets that cover a pod.
type Budgets struct {
	byNamespace map[string]selectorIndex[*Budget]
}

// IndexBudgets keeps pointers into the slice. A budget with a nil Selector covers no pod.
func IndexBudgets(budgets []Budget) *Budgets {
	b := &Budgets{byNamespace: map[string]selectorIndex[*Budget]{}}
	for i := range budgets {
		budget := &budgets[i]
		if budget.Selector == nil {
			continue
		}
		if b.byNamespace[budget.Namespace] == nil {
			b.byNamespace[budget.Namespace] = selectorIndex[*Budget]{}
		}
		b.byNamespace[budget.Namespace].add(budget.Selector, budget)
	}
	return b
}

// For returns all that cover a pod, the tightest first and then by name.
func (b *Budgets) For(namespace string, podLabels labels.Set) []*Budget {
	if b == nil {
		return nil
	}
	var covering []*Budget
	for budget := range b.byNamespace[namespace].candidates(podLabels) {
		if budget.Selector.Matches(podLabels) {
			covering = append(covering, budget)
		}
	}
	slices.SortFunc(covering, func(a, b *Budget) int {
		return cmp.Or(cmp.Compare(a.Allowed, b.Allowed), cmp.Compare(a.Name, b.Name))
	})
	return covering
}
