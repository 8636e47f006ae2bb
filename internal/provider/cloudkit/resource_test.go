package cloudkit

import (
	"context"
	"slices"
	"testing"

	"github.com/drover-project/drover/internal/provider/resource"
)

func TestCreateAppliesFixesAfterDependenciesAndSkipsExternalResources(t *testing.T) {
	var calls []string
	set := &Set{Graph: &resource.Graph{}}
	add := func(name string, external bool, needs ...Dependency) *Resource[string] {
		return Add(set, &Resource[string]{
			Description: resource.Description{Kind: "test", Name: name},
			Wanted:      true,
			External:    external,
			Find:        func(context.Context) (string, bool, error) { return "", false, nil },
			Create: func(context.Context) (string, error) {
				calls = append(calls, "create "+name)
				return "id-" + name, nil
			},
			Fixes: func(id string) []Fix {
				return FixIf(true, "tag it", func(context.Context) error {
					calls = append(calls, "tag "+id)
					return nil
				})
			},
		}, needs...)
	}
	external := add("external", true)
	subnet := add("subnet", false, add("vpc", false), external)
	plan, err := set.Graph.Plan(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := plan.Apply(t.Context(), func(resource.Change, bool) {}); err != nil {
		t.Fatal(err)
	}
	if want := []string{"create vpc", "tag id-vpc", "create subnet", "tag id-subnet"}; !slices.Equal(calls, want) {
		t.Errorf("got %q, want %q", calls, want)
	}
	if id, err := subnet.Require(t.Context()); err != nil || id != "id-subnet" {
		t.Errorf("the created resource has state %q: %v", id, err)
	}
	if _, err := external.Require(t.Context()); err == nil {
		t.Error("Require accepted a resource that does not exist")
	}
}
