package forecast

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

type label struct{ key, value string }

var equalityOperators = []selection.Operator{selection.Equals, selection.DoubleEquals, selection.In}

// requiredLabels are those that everything the selector matches must have.
func requiredLabels(selector labels.Selector) []label {
	var required []label
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		values := requirement.ValuesUnsorted()
		if len(values) == 1 && slices.Contains(equalityOperators, requirement.Operator()) {
			required = append(required, label{requirement.Key(), values[0]})
		}
	}
	return required
}

// selectorIndex finds the selectors that may match some labels without trying every one. Each is indexed by a label
// that it requires, or by the empty label if it requires none.
type selectorIndex[T any] map[label][]T

func (index selectorIndex[T]) add(selector labels.Selector, item T) {
	// The rarest label, since all the selectors may have another in common.
	var rarest label
	for i, l := range requiredLabels(selector) {
		if i == 0 || len(index[l]) < len(index[rarest]) {
			rarest = l
		}
	}
	index[rarest] = append(index[rarest], item)
}

func (index selectorIndex[T]) candidates(set labels.Set) []T {
	found := slices.Clone(index[label{}])
	for key, value := range set {
		found = append(found, index[label{key, value}]...)
	}
	return found
}

// podIndex finds the pods that a selector matches. It indexes a label when it is first asked for.
type podIndex struct {
	byNamespace map[string][]*pod
	byLabel     map[namespacedKey]map[string][]*pod
}

type namespacedKey struct{ namespace, key string }

func newPodIndex(pods []*pod) *podIndex {
	index := &podIndex{byNamespace: map[string][]*pod{}, byLabel: map[namespacedKey]map[string][]*pod{}}
	for _, p := range pods {
		index.byNamespace[p.Namespace] = append(index.byNamespace[p.Namespace], p)
	}
	return index
}

func (index *podIndex) matching(selector podSelector) []*pod {
	var matching []*pod
	required := requiredLabels(selector.labels)
	for namespace, candidates := range index.byNamespace {
		if !selector.covers(namespace) {
			continue
		}
		for _, l := range required {
			labelled := index.labelled(namespace, l)
			if len(labelled) < len(candidates) {
				candidates = labelled
			}
		}
		matching = append(matching, filtered(candidates, func(p *pod) bool { return selector.labels.Matches(p.Labels) })...)
	}
	return matching
}

func (index *podIndex) labelled(namespace string, l label) []*pod {
	byValue, built := index.byLabel[namespacedKey{namespace, l.key}]
	if !built {
		byValue = map[string][]*pod{}
		for _, p := range index.byNamespace[namespace] {
			value, found := p.Labels[l.key]
			if found {
				byValue[value] = append(byValue[value], p)
			}
		}
		index.byLabel[namespacedKey{namespace, l.key}] = byValue
	}
	return byValue[l.value]
}

// Budgets finds the PodDisruptionBudgets that cover a pod. It is keyed by namespace.
type Budgets map[string]selectorIndex[*Budget]

// IndexBudgets keeps pointers into the slice. A budget with a nil Selector covers no pod.
func IndexBudgets(budgets []Budget) Budgets {
	b := Budgets{}
	for i, budget := range budgets {
		if b[budget.Namespace] == nil {
			b[budget.Namespace] = selectorIndex[*Budget]{}
		}
		if budget.Selector != nil {
			b[budget.Namespace].add(budget.Selector, &budgets[i])
		}
	}
	return b
}

// For returns all that cover a pod, the tightest first and then by name.
func (b Budgets) For(namespace string, podLabels labels.Set) []*Budget {
	covering := filtered(b[namespace].candidates(podLabels), func(budget *Budget) bool { return budget.Selector.Matches(podLabels) })
	slices.SortFunc(covering, func(a, b *Budget) int {
		return cmp.Or(cmp.Compare(a.Allowed, b.Allowed), cmp.Compare(a.Name, b.Name))
	})
	return covering
}
