package forecast

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestAPodsBudgetsAreFoundWhateverTheirSelectors(t *testing.T) {
	budgets := []Budget{
		{Namespace: "shop", Name: "nothing", Selector: labels.Nothing()},
		{Namespace: "shop", Name: "nil"},
		{Namespace: "whole", Name: "second", Selector: labels.Everything()},
		{Namespace: "whole", Name: "first", Selector: labels.Everything()},
	}
	for i, selector := range []string{"team=a,app=web", "team=a,app=db", "app in (x,y)", "app in (z)", "canary", "app=web,tier!=front"} {
		parsed, err := labels.Parse(selector)
		if err != nil {
			t.Fatal(err)
		}
		budgets = append(budgets, Budget{Namespace: "shop", Name: selector, Selector: parsed, Allowed: 10 - i})
	}
	index := IndexBudgets(budgets)
	for _, c := range []struct {
		namespace, labels string
		want              []string
	}{
		{"shop", "team=a,app=db", []string{"team=a,app=db"}},
		{"shop", "team=b,app=db", nil},
		{"shop", "app=y", []string{"app in (x,y)"}},
		{"shop", "app=z", []string{"app in (z)"}},
		{"shop", "canary=", []string{"canary"}},
		{"shop", "team=a,app=web,tier=front", []string{"team=a,app=web"}},
		{"shop", "team=a,app=web", []string{"app=web,tier!=front", "team=a,app=web"}},
		{"whole", "", []string{"first", "second"}},
		{"other", "app=z", nil},
	} {
		var got []string
		for _, budget := range index.For(c.namespace, set(c.labels)) {
			got = append(got, budget.Name)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("a pod in %s with %s has the budgets %q, want %q", c.namespace, c.labels, got, c.want)
		}
	}
	if Budgets(nil).For("shop", nil) != nil {
		t.Error("no index has a budget")
	}
}
