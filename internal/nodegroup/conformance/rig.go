package conformance

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

const (
	groupName = "conformance"
	// timeout limits each call and each wait.
	timeout = 2 * time.Minute
)

// rig is an Env and its test.
type rig struct {
	*testing.T
	Env
}

// context does not end with the test, since cleaning up needs one too.
func (r rig) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	r.Cleanup(cancel)
	return ctx
}

func (r rig) must(call string, err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%s: %v", call, err)
	}
}

func (r rig) observe() nodegroup.Inventory {
	r.Helper()
	inv, err := r.Driver.List(r.context())
	r.must("List", err)
	return inv
}

// await sleeps only in Watch, so that a driver which fails to wake it times out.
func (r rig) await(what string, done func(nodegroup.Inventory) bool) nodegroup.Inventory {
	r.Helper()
	ctx := r.context()
	for {
		inv := r.observe()
		if done(inv) {
			return inv
		}
		if err := errors.Join(r.Driver.Watch(ctx, inv), ctx.Err()); err != nil {
			r.Fatalf("waiting for %s: %v\nlast seen: %+v", what, err, inv)
		}
	}
}

// awaitRunning waits until the group has n machines, all running, and returns them.
func (r rig) awaitRunning(n int) []nodegroup.Machine {
	r.Helper()
	return members(r.await("the group's machines to run", func(inv nodegroup.Inventory) bool {
		machines := members(inv)
		return len(machines) == n && !slices.ContainsFunc(machines, func(m nodegroup.Machine) bool { return m.State != nodegroup.Running })
	}))
}

// members lists the group's machines, the oldest first.
func members(inv nodegroup.Inventory) []nodegroup.Machine {
	machines := slices.DeleteFunc(slices.Clone(inv.Machines), func(m nodegroup.Machine) bool { return m.Group != groupName })
	slices.SortFunc(machines, func(a, b nodegroup.Machine) int {
		if order := a.Started.Compare(b.Started); order != 0 {
			return order
		}
		return strings.Compare(a.ID, b.ID)
	})
	return machines
}

func (r rig) machine(id string) nodegroup.Machine {
	r.Helper()
	m, found := r.observe().Machine(id)
	if !found {
		r.Fatalf("machine %s is gone", id)
	}
	return m
}

func (r rig) wantDesired(n int) {
	r.Helper()
	if group, _ := r.observe().Group(groupName); group.Desired != n {
		r.Fatalf("the group wants %d machines, not %d", group.Desired, n)
	}
}

func (r rig) wantGroup(spec provider.GroupConfig, desired int) {
	r.Helper()
	group, _ := r.observe().Group(groupName)
	if len(spec.Tags) == 0 && len(group.Tags) == 0 {
		group.Tags = spec.Tags
	}
	if !reflect.DeepEqual(group.GroupSpec, spec.GroupSpec) {
		r.Errorf("the group was put as\n%+v\nand reads back as\n%+v", spec, group.GroupSpec)
	}
	if group.Strategy == "" || group.Failure != "" {
		r.Errorf("the group has strategy %q and failure %q", group.Strategy, group.Failure)
	}
	r.wantDesired(desired)
}

// wantMachines checks that the group has these machines and no others, none of them disturbed.
func (r rig) wantMachines(want []nodegroup.Machine) {
	r.Helper()
	same := func(a, b nodegroup.Machine) bool {
		return a.ID == b.ID && a.Revision == b.Revision && a.State == b.State && a.Started.Equal(b.Started)
	}
	if got := members(r.observe()); !slices.EqualFunc(got, want, same) {
		r.Fatalf("the group's machines are\n%+v\nwant\n%+v", got, want)
	}
}

// terminate removes a machine, and repeats the call both at once and after the machine is gone.
func (r rig) terminate(id string, shrink bool, desired int) {
	r.Helper()
	r.must("Remove", r.Driver.Remove(r.context(), id, shrink))
	if m, found := r.observe().Machine(id); found && m.State != nodegroup.Terminating {
		r.Fatalf("a terminated machine is %s", m.State)
	}
	r.wantDesired(desired)
	repeat := func() {
		r.Helper()
		if err := r.Driver.Remove(r.context(), id, true); !errors.Is(err, nodegroup.ErrNotFound) {
			r.must("Remove, repeated", err)
		}
		r.wantDesired(desired)
	}
	repeat()
	r.await("the terminated machine to go", func(inv nodegroup.Inventory) bool {
		_, found := inv.Machine(id)
		return !found
	})
	repeat()
}

// removeGroup empties and deletes the group, whatever state a test left it in.
func (r rig) removeGroup() {
	r.Helper()
	if _, found := r.observe().Group(groupName); !found {
		return
	}
	r.await("the group to empty", func(inv nodegroup.Inventory) bool {
		group, _ := inv.Group(groupName)
		machines := members(inv)
		unlaunched := group.Desired
		for _, m := range machines {
			if m.State == nodegroup.Terminating {
				continue
			}
			unlaunched--
			if err := r.Driver.Remove(r.context(), m.ID, true); !errors.Is(err, nodegroup.ErrNotFound) {
				r.must("Remove", err)
			}
		}
		for range unlaunched {
			r.must("CancelAdd", r.Driver.CancelAdd(r.context(), groupName))
		}
		return group.Desired == 0 && len(machines) == 0
	})
	r.must("DeleteGroup", r.Groups.DeleteGroup(r.context(), groupName))
}
