package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

// List implements nodegroup.Driver.
func (w *World) List(ctx context.Context) (inv nodegroup.Inventory, err error) {
	w.Advance(time.Millisecond)
	if w.run.kill != nil && w.now.After(w.run.limit) {
		w.violate("the run has not ended after %s", longestRun)
		w.run.kill(errors.New("it never ends"))
	}
	err = w.call(ctx, Call{Verb: Observe}, func() error {
		inv = w.inventory()
		return nil
	})
	return inv, err
}

func (w *World) inventory() nodegroup.Inventory {
	inv := nodegroup.Inventory{At: w.now, Cursor: strconv.Itoa(w.version), Machines: make([]nodegroup.Machine, 0, len(w.machines))}
	for _, g := range w.groups {
		inv.Groups = append(inv.Groups, g.Group)
		g.lost = 0
	}
	for _, m := range w.machines {
		inv.Machines = append(inv.Machines, m.Machine)
	}
	return inv
}

// Watch implements nodegroup.Driver. It fails if nothing is ever going to happen.
func (w *World) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	for ctx.Err() == nil && seen.Cursor == strconv.Itoa(w.version) {
		if len(w.events) == 0 {
			return context.DeadlineExceeded
		}
		w.step(w.events[0].at)
	}
	return ctx.Err()
}

// PutGroup implements nodegroup.Driver.
func (w *World) PutGroup(ctx context.Context, spec provider.GroupConfig) error {
	return w.call(ctx, Call{Verb: PutGroup, Subject: spec.Name}, func() error {
		w.putGroup(spec.GroupSpec)
		return nil
	})
}

// DeleteGroup implements nodegroup.Driver.
func (w *World) DeleteGroup(ctx context.Context, name string) error {
	return w.onGroup(ctx, Call{Verb: DeleteGroup, Subject: name}, func(g *group) error {
		if g.Desired > 0 || len(w.Machines(name)) > 0 {
			return fmt.Errorf("group %s is not empty", name)
		}
		w.groups = slices.DeleteFunc(w.groups, func(other *group) bool { return other == g })
		return nil
	})
}

// Add implements nodegroup.Driver.
func (w *World) Add(ctx context.Context, name, zone, token string) error {
	if w.tokens[token] {
		return w.onGroup(ctx, Call{Verb: Relaunch, Subject: name, Detail: zone}, func(*group) error { return nil })
	}
	return w.onGroup(ctx, Call{Verb: Launch, Subject: name, Detail: zone}, func(g *group) error {
		if g.flaw().Kind == Refused {
			return fmt.Errorf("%w: %s", nodegroup.ErrNoCapacity, NoSpot)
		}
		w.tokens[token] = true
		g.add(zone)
		if zone == "" && g.Min != g.Max && w.isMovingPods() {
			// It grows for the pods of another pool.
			g.most = max(g.most, min(g.Max, g.Desired))
		}
		g.checkSurge(zone == "")
		return nil
	})
}

// CancelAdd implements nodegroup.Driver.
func (w *World) CancelAdd(ctx context.Context, name string) error {
	return w.onGroup(ctx, Call{Verb: CancelLaunch, Subject: name}, func(g *group) error {
		g.cancelLaunch()
		return nil
	})
}

// Remove implements nodegroup.Driver.
func (w *World) Remove(ctx context.Context, id string, shrink bool) error {
	return w.onMachine(ctx, Call{Verb: Terminate, Subject: id}, func(m *machine) {
		if m.State == nodegroup.Terminating {
			return
		}
		if m.group.Strategy != nodegroup.Delegated {
			m.checkEmptied(true)
		}
		if m.group.quorum && slices.ContainsFunc(w.etcd.members, func(s *etcdMember) bool { return s.host == m }) {
			w.violate("%s was terminated while it was a member of etcd", id)
		}
		w.etcd.guard("terminating "+id, w.etcd.faults, func() { m.terminate(shrink) })
	})
}

// Reconfigure implements nodegroup.Driver.
func (w *World) Reconfigure(ctx context.Context, id string) error {
	return w.onMachine(ctx, Call{Verb: Reconfigure, Subject: id}, func(m *machine) {
		m.checkEmptied(false)
		if len(w.etcd.members) == 1 {
			// A sole member cannot be restarted without an outage.
			m.boot()
			w.etcd.elect()
			return
		}
		w.etcd.guard("reconfiguring "+id, w.run.faultsSeen, m.boot)
	})
}

// SetMarks implements nodegroup.Driver.
func (w *World) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	detail := fmt.Sprintf("replace=%t surplus=%s leaving=%t relieves=%s", marks.Replace, marks.Surplus, !marks.RemovalStarted.IsZero(), marks.TakesSurplusFrom)
	return w.onMachine(ctx, Call{Verb: Mark, Subject: id, Detail: detail}, func(m *machine) {
		if m.Marks.RemovalStarted.IsZero() && !marks.RemovalStarted.IsZero() {
			m.checkOneAtATime()
		}
		m.accountForMarks(marks)
		m.Marks = marks
	})
}

// SetBalanced implements nodegroup.Driver.
func (w *World) SetBalanced(ctx context.Context, id string, member bool) error {
	if member {
		return w.onMachine(ctx, Call{Verb: Register, Subject: id}, (*machine).register)
	}
	return w.onMachine(ctx, Call{Verb: Deregister, Subject: id}, func(m *machine) {
		m.checkCordoned("deregistered")
		m.deregister()
	})
}

func (w *World) onGroup(ctx context.Context, c Call, effect func(*group) error) error {
	return w.call(ctx, c, func() error {
		if g := w.group(c.Subject); g != nil {
			return effect(g)
		}
		return fmt.Errorf("group %s: %w", c.Subject, nodegroup.ErrNotFound)
	})
}

func (w *World) onMachine(ctx context.Context, c Call, effect func(*machine)) error {
	return w.call(ctx, c, func() error {
		m := w.machine(c.Subject)
		if m == nil {
			return fmt.Errorf("machine %s: %w", c.Subject, nodegroup.ErrNotFound)
		}
		effect(m)
		return nil
	})
}

func (w *World) group(name string) *group {
	return find(w.groups, func(g *group) bool { return g.Name == name })
}

func (w *World) machine(id string) *machine {
	return find(w.machines, func(m *machine) bool { return m.ID == id })
}

func find[T any](all []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i]
	}
	return nil
}

func without[T comparable](all []T, gone T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == gone })
}

func count[T any](all []T, match func(T) bool) int {
	n := 0
	for _, each := range all {
		if match(each) {
			n++
		}
	}
	return n
}

// Driver returns the world's groups as the engine takes them.
func (w *World) Driver() nodegroup.Driver {
	return nodegroup.Driver{
		Groups: w, SetMarks: w.SetMarks, Watch: w.Watch, SetBalanced: w.SetBalanced, Reconfigure: w.Reconfigure,
		Console: func(_ context.Context, id string) (string, error) { return "console of " + id, nil },
	}
}
