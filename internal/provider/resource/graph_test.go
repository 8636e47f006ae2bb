package resource_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/provider/resource"
)

// cloud holds resources by name and colour. Like a real one, it enforces their dependencies.
type cloud struct {
	sync.Mutex
	colours map[string]string
	broken  string
}

type fake struct {
	*cloud
	name, parent, colour string
}

func (t fake) Describe() resource.Description {
	return resource.Description{Kind: "fake", Name: t.name}
}

func (t fake) Observe(context.Context) (string, bool, error) {
	t.Lock()
	defer t.Unlock()
	colour, exists := t.colours[t.name]
	return colour, exists, nil
}

func (t fake) Diff(colour string) []string {
	if colour == t.colour {
		return nil
	}
	return []string{colour + " to " + t.colour}
}

func (t fake) Create(context.Context) error {
	time.Sleep(time.Second)
	t.Lock()
	defer t.Unlock()
	if _, exists := t.colours[t.parent]; t.parent != "" && !exists || t.name == t.broken {
		return errors.New("refused")
	}
	t.colours[t.name] = t.colour
	return nil
}

func (t fake) Update(ctx context.Context, _ string) error { return t.Create(ctx) }

func (t fake) Delete(context.Context, string) error {
	t.Lock()
	defer t.Unlock()
	delete(t.colours, t.name)
	for name := range t.colours {
		if strings.HasPrefix(name, t.name) {
			return errors.New("in use")
		}
	}
	return nil
}

func (c *cloud) graph(colour string) *resource.Graph {
	var g resource.Graph
	root := resource.Add(&g, fake{c, "a", "", "red"})
	left := resource.Add(&g, fake{c, "a1", "a", colour}, root)
	resource.Add(&g, fake{c, "a2", "a", "red"}, root)
	resource.Add(&g, fake{c, "a11", "a1", "red"}, left)
	return &g
}

func apply(t *testing.T, plan func(context.Context) (*resource.Plan, error), want ...string) error {
	t.Helper()
	p, err := plan(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, change := range p.Changes() {
		got = append(got, strings.TrimSpace(string(change.Action)+" "+change.Name+" "+change.Reason))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("planned %q, want %q", got, want)
	}
	return p.Apply(t.Context(), func(resource.Change, bool) {})
}

func TestLifecycleFollowsDependenciesAndRunsSiblingsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{colours: map[string]string{}}
		start := time.Now()
		err := apply(t, c.graph("red").Plan, "create a", "create a1", "create a2", "create a11")
		if steps := time.Since(start); steps != 3*time.Second {
			t.Errorf("a graph three deep took %s of virtual time", steps)
		}
		err = errors.Join(err,
			apply(t, c.graph("red").Plan),
			apply(t, c.graph("blue").Plan, "update a1 red to blue"),
			apply(t, c.graph("blue").PlanDestroy, "delete a11", "delete a2", "delete a1", "delete a"),
			apply(t, c.graph("blue").PlanDestroy))
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestFailureStopsOnlyWhatDependsOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{colours: map[string]string{}, broken: "a1"}
		err := apply(t, c.graph("red").Plan, "create a", "create a1", "create a2", "create a11")
		if err == nil || err.Error() != "could not create fake a1: refused" {
			t.Fatalf("got %v", err)
		}
		c.broken = ""
		if err := apply(t, c.graph("red").Plan, "create a1", "create a11"); err != nil {
			t.Fatal(err)
		}
	})
}
