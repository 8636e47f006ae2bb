// Package conformance checks that a provider keeps the contract of nodegroup.Driver and provider.Groups.
package conformance

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

// Env is a provider to test. Its machines need not join a cluster or pass a load balancer's health check.
type Env struct {
	Driver nodegroup.Driver
	Groups provider.Groups
	// Group returns a group of workers that the provider can launch.
	Group func(name, revision string, least, most int) provider.GroupConfig
	// Kill crashes a machine without going through the driver.
	Kill func(id string)
	// Revive starts it again, in a group whose strategy is InPlace.
	Revive func(id string)
	// Zoneless is set if the provider cannot launch into a chosen zone.
	Zoneless bool
}

// Run takes one group from creation to deletion, with at most three machines at a time, and stops at the first step
// that fails.
func Run(t *testing.T, env Env) {
	t.Helper()
	t.Cleanup(func() { rig{t, env}.removeGroup() })
	for _, step := range []struct {
		name  string
		check func(rig)
	}{
		{"what does not exist is not found", notFound},
		{"a new group launches its minimum", createGroup},
		{"observing changes nothing", observeTwice},
		{"marks are replaced whole", markMachine},
		{"Watch returns on a change and on cancellation", watchChanges},
		{"a machine leaves its load balancers and returns", loadBalancers},
		{"a launch passes the maximum, once for each token", launchPastMax},
		{"PutGroup leaves the size and the machines alone", updateGroup},
		{"a terminated machine is replaced from the new template", terminateAndReplace},
		{"shrinking happens once", terminateAndShrink},
		{"a host takes the new template in place", reconfigure},
		{"a dead machine is replaced, and a dead host is not", replaceDead},
		{"CancelAdd takes back only what is not launched", cancelAdd},
		{"only an empty group is deleted", deleteGroup},
	} {
		// testing/synctest does not allow subtests.
		t.Log(step.name)
		step.check(rig{t, env})
		if t.Failed() {
			return
		}
	}
}

func notFound(r rig) {
	ctx := r.context()
	if _, found := r.observe().Group(groupName); found {
		r.Fatalf("group %s exists before it is made", groupName)
	}
	const machine = "no-such-machine"
	results := map[string]error{
		"Add":         r.Driver.Add(ctx, groupName, "", "too-early"),
		"CancelAdd":   r.Driver.CancelAdd(ctx, groupName),
		"DeleteGroup": r.Groups.DeleteGroup(ctx, groupName),
		"Remove":      r.Driver.Remove(ctx, machine, true),
		"SetMarks":    r.Driver.SetMarks(ctx, machine, nodegroup.Marks{Replace: true}),
	}
	if r.Driver.SetBalanced != nil {
		results["SetBalanced"] = r.Driver.SetBalanced(ctx, machine, false)
	}
	for call, err := range results {
		if !errors.Is(err, nodegroup.ErrNotFound) {
			r.Errorf("%s returned %v, want ErrNotFound", call, err)
		}
	}
}

func createGroup(r rig) {
	spec := r.Group(groupName, "one", 1, 1)
	r.must("PutGroup", r.Groups.PutGroup(r.context(), spec))
	r.wantGroup(spec, 1)
	m := r.awaitRunning(1)[0]
	named := m.ID != "" && m.Node != ""
	if !named || m.Started.IsZero() || !m.Address.IsValid() {
		r.Errorf("a running machine lacks its id, node name, start time or address: %+v", m)
	}
	if m.Revision != "one" || m.Marks != (nodegroup.Marks{}) {
		r.Errorf("a new machine has revision %q and marks %+v, want revision one and no marks", m.Revision, m.Marks)
	}
}

func observeTwice(r rig) {
	first, second := r.observe(), r.observe()
	if first.At.IsZero() || second.At.Before(first.At) {
		r.Errorf("two observations began at %v and %v", first.At, second.At)
	}
	r.wantMachines(members(first))
	r.wantDesired(1)
}

func markMachine(r rig) {
	id := r.awaitRunning(1)[0].ID
	// A roll compares RemovalStarted with Kubernetes' times, which are whole seconds.
	leaving := time.Date(2031, time.March, 4, 5, 6, 7, 0, time.UTC)
	for _, marks := range []nodegroup.Marks{
		{Replace: true, Surplus: nodegroup.Replaced, LaunchToken: "token-1", TakesSurplusFrom: "another", RemovalStarted: leaving},
		{Surplus: nodegroup.Unwanted},
		{},
	} {
		r.must("SetMarks", r.Driver.SetMarks(r.context(), id, marks))
		got := r.machine(id).Marks
		if got.RemovalStarted.Equal(marks.RemovalStarted) {
			got.RemovalStarted = marks.RemovalStarted
		}
		if got != marks {
			r.Errorf("marks %+v read back as %+v", marks, got)
		}
	}
	r.wantDesired(1)
}

func watchChanges(r rig) {
	seen := r.observe()
	id := members(seen)[0].ID
	r.must("SetMarks", r.Driver.SetMarks(r.context(), id, nodegroup.Marks{Replace: true}))
	ctx := r.context()
	if err := r.Driver.Watch(ctx, seen); err != nil || ctx.Err() != nil {
		r.Errorf("Watch slept through a change made since the inventory: %v", errors.Join(err, ctx.Err()))
	}
	r.must("SetMarks", r.Driver.SetMarks(r.context(), id, nodegroup.Marks{}))

	seen = r.observe()
	cancelled, cancel := context.WithCancel(r.context())
	cancel()
	returned := make(chan error, 1)
	go func() { returned <- r.Driver.Watch(cancelled, seen) }()
	select {
	case err := <-returned:
		if err != nil && !errors.Is(err, context.Canceled) {
			r.Errorf("a cancelled Watch returned %v", err)
		}
	case <-r.context().Done():
		r.Error("Watch outlived its context")
	}
}

func loadBalancers(r rig) {
	m := r.awaitRunning(1)[0]
	if r.Driver.SetBalanced == nil {
		if m.LoadBalancer != nodegroup.NoLoadBalancer {
			r.Errorf("a machine is %q in a load balancer, and the driver has no SetBalanced", m.LoadBalancer)
		}
		return
	}
	wantState := func(call string, allowed ...nodegroup.LoadBalancerState) {
		r.Helper()
		if m.LoadBalancer == nodegroup.NoLoadBalancer {
			allowed = []nodegroup.LoadBalancerState{nodegroup.NoLoadBalancer}
		}
		got := r.machine(m.ID).LoadBalancer
		for _, state := range allowed {
			if got == state {
				return
			}
		}
		r.Fatalf("after %s the machine is %q in its load balancers, want one of %q", call, got, allowed)
	}
	wantState("its launch", nodegroup.Unhealthy, nodegroup.Healthy)
	for range 2 {
		r.must("SetBalanced", r.Driver.SetBalanced(r.context(), m.ID, false))
		wantState("deregistering", nodegroup.Draining, nodegroup.Deregistered)
	}
	r.await("an idle machine to leave its load balancers", func(inv nodegroup.Inventory) bool {
		now, _ := inv.Machine(m.ID)
		return now.LoadBalancer != nodegroup.Draining
	})
	wantState("its connections have finished", nodegroup.Deregistered)
	for range 2 {
		r.must("SetBalanced", r.Driver.SetBalanced(r.context(), m.ID, true))
		wantState("registering", nodegroup.Unhealthy, nodegroup.Healthy)
	}
	r.wantMachines([]nodegroup.Machine{m})
}

func launchPastMax(r rig) {
	first := r.awaitRunning(1)[0]
	for range 2 {
		r.must("Add", r.Driver.Add(r.context(), groupName, first.Zone, "second"))
		r.wantDesired(2)
	}
	machines := r.awaitRunning(2)
	a, b := machines[0], machines[1]
	wrongZone := a.Zone != b.Zone && !r.Zoneless
	if wrongZone || a.Node == b.Node || a.Address == b.Address {
		r.Errorf("want two machines in zone %q, each with its own name and address: %+v", first.Zone, machines)
	}
	r.must("Add", r.Driver.Add(r.context(), groupName, first.Zone, "second"))
	r.wantDesired(2)
}

func updateGroup(r rig) {
	before := r.awaitRunning(2)
	// The size is first below the bounds, then above them.
	for _, spec := range []provider.GroupConfig{r.Group(groupName, "two", 3, 4), r.Group(groupName, "two", 0, 1)} {
		spec.Tags = maps.Clone(spec.Tags)
		if spec.Tags == nil {
			spec.Tags = map[string]string{}
		}
		spec.Tags["team"] = "payments"
		r.must("PutGroup", r.Groups.PutGroup(r.context(), spec))
		r.wantGroup(spec, 2)
		r.wantMachines(before)
	}
}

func terminateAndReplace(r rig) {
	before := r.awaitRunning(2)
	gone, kept := before[0], before[1]
	r.must("SetMarks", r.Driver.SetMarks(r.context(), gone.ID, nodegroup.Marks{Replace: true}))
	r.terminate(gone.ID, false, 2)
	for _, m := range r.awaitRunning(2) {
		switch {
		case m.ID == kept.ID && m.Revision != "one":
			r.Errorf("a machine changed from revision one to %q", m.Revision)
		case m.ID != kept.ID && (m.Revision != "two" || m.Marks != nodegroup.Marks{}):
			r.Errorf("the replacement has revision %q and marks %+v, want revision two and no marks", m.Revision, m.Marks)
		}
	}
	r.machine(kept.ID)
}

func terminateAndShrink(r rig) {
	before := r.awaitRunning(2)
	r.terminate(before[0].ID, true, 1)
	r.awaitRunning(1)
	r.wantMachines(before[1:])
	// A late repeat must not undo the shrink.
	r.must("Add", r.Driver.Add(r.context(), groupName, before[0].Zone, "second"))
	r.wantDesired(1)
}

func (r rig) inPlace() bool {
	group, _ := r.observe().Group(groupName)
	return group.Strategy == nodegroup.InPlace
}

func reconfigure(r rig) {
	if !r.inPlace() {
		return
	}
	if r.Driver.Reconfigure == nil {
		r.Fatal("a group is in place, and its driver cannot reconfigure")
	}
	if err := r.Driver.Reconfigure(r.context(), "no-such-machine"); !errors.Is(err, nodegroup.ErrNotFound) {
		r.Errorf("Reconfigure returned %v, want ErrNotFound", err)
	}
	before, marks := r.awaitRunning(1)[0], nodegroup.Marks{Replace: true}
	r.must("SetMarks", r.Driver.SetMarks(r.context(), before.ID, marks))
	r.must("PutGroup", r.Groups.PutGroup(r.context(), r.Group(groupName, "three", 0, 1)))
	r.must("Reconfigure", r.Driver.Reconfigure(r.context(), before.ID))
	m := r.machine(before.ID)
	restarted := m.Revision == "three" && m.Started.After(before.Started)
	if !restarted || m.Node != before.Node || m.Marks != marks {
		r.Errorf("want the same node with its marks, restarted on revision three: %+v", m)
	}
	r.must("SetMarks", r.Driver.SetMarks(r.context(), before.ID, nodegroup.Marks{}))
}

func replaceDead(r rig) {
	victim := r.awaitRunning(1)[0]
	r.Kill(victim.ID)
	if r.inPlace() {
		r.await("the host to be reported as down", func(inv nodegroup.Inventory) bool {
			now, _ := inv.Machine(victim.ID)
			return now.Boot != victim.Boot || now.State != victim.State
		})
		r.machine(victim.ID)
		r.wantDesired(1)
		r.Revive(victim.ID)
		r.await("the host to answer again", func(inv nodegroup.Inventory) bool {
			now, _ := inv.Machine(victim.ID)
			return now.Boot == victim.Boot
		})
		return
	}
	r.await("the dead machine to be terminated", func(inv nodegroup.Inventory) bool {
		_, found := inv.Machine(victim.ID)
		return !found
	})
	r.awaitRunning(1)
	r.wantDesired(1)
}

func cancelAdd(r rig) {
	before := r.awaitRunning(1)
	r.must("CancelAdd", r.Driver.CancelAdd(r.context(), groupName))
	r.wantDesired(1)
	r.wantMachines(before)

	// The group may win this race, and then it keeps what it launched.
	r.must("Add", r.Driver.Add(r.context(), groupName, "", "third"))
	r.must("CancelAdd", r.Driver.CancelAdd(r.context(), groupName))
	inv := r.observe()
	group, _ := inv.Group(groupName)
	if launched := len(members(inv)); group.Desired != launched || launched > 2 {
		r.Fatalf("after Add and CancelAdd the group has %d machines and wants %d", launched, group.Desired)
	}
	r.awaitRunning(group.Desired)
	r.machine(before[0].ID)
}

func deleteGroup(r rig) {
	before := members(r.observe())
	if err := r.Groups.DeleteGroup(r.context(), groupName); err == nil {
		r.Fatal("DeleteGroup accepted a group with machines")
	}
	r.wantMachines(before)
	r.removeGroup()
	inv := r.observe()
	if _, found := inv.Group(groupName); found || len(members(inv)) > 0 {
		r.Errorf("the deleted group is still there: %+v", inv)
	}
}
