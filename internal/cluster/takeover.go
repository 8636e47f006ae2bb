package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/store"
)

// takeover is a foreign group that a pool replaces. It is the roll engine's fleet and ledger while
// the group is emptied.
type takeover struct {
	driver nodegroup.Driver
	pool   pool
	view   *kube.View
	// group is as it was planned.
	group nodegroup.Group
	found nodegroup.Inventory
	// size is what the group is being brought down to.
	size int
}

// CheckForeign refuses groups that the engine must not touch. In the wrong cluster, every machine
// would look broken and go undrained.
func CheckForeign(found nodegroup.Inventory, nodes map[string]kube.MachineNode, cluster string) error {
	var problems []error
	for _, group := range found.Groups {
		members := found.Members(group.Name)
		switch stopped := slices.IndexFunc(members, func(m nodegroup.Machine) bool { return m.State == nodegroup.Dead }); {
		case stopped >= 0:
			problems = append(problems, fmt.Errorf("instance %s of %s is stopped, and a roll would terminate it: start, detach or terminate it first", members[stopped].ID, group.Name))
		case slices.ContainsFunc(members, func(m nodegroup.Machine) bool { return nodes[m.ID].ControlPlane }):
			problems = append(problems, fmt.Errorf("group %s has control-plane nodes, and a roll could cost their etcd its quorum", group.Name))
		case len(members) > 0 && !slices.ContainsFunc(members, func(m nodegroup.Machine) bool { return nodes[m.ID].Node != "" }):
			problems = append(problems, fmt.Errorf("no node of cluster %s has the provider id of an instance of %s, %w", cluster, group.Name, ErrOtherCluster))
		}
	}
	return errors.Join(problems...)
}

// ErrOtherCluster is CheckForeign's verdict on a group whose machines are not nodes.
var ErrOtherCluster = errors.New("so that is another cluster's")

func (w *work) findTakeovers(ctx context.Context) error {
	for _, p := range w.pools {
		name, path := w.File.Pools[p.name].Replaces, "pools."+p.name+".replaces"
		if name == "" || w.site.OpenReplaced == nil {
			continue
		}
		predecessor, err := w.site.OpenReplaced(ctx, w.File.Pools[p.name])
		if errors.Is(err, nodegroup.ErrNotFound) {
			w.Warnings = append(w.Warnings, fmt.Sprintf("pool %s replaces the group %s, which does not exist", p.name, name))
			continue
		} else if err != nil {
			return w.blame("pools."+p.name, err)
		}
		t := &takeover{driver: predecessor, pool: p, view: w.view}
		found, err := t.List(ctx)
		if err != nil {
			return err
		}
		t.group, _ = found.Group(name)
		switch {
		case t.group.Max == 0 && len(found.Members(name)) == 0 && !t.group.Held:
			continue
		case w.scope.Scope != roll.Everything:
			w.Warnings = append(w.Warnings, fmt.Sprintf("group %s keeps its machines for now", name))
			continue
		case w.kubernetes().APIError == nil:
			if err := CheckForeign(found, w.view.NodesByMachineID(), w.record.Hosting.Name); err != nil {
				return w.File.Problem(path, "%v", err)
			}
		}
		t.found = found
		w.takeovers = append(w.takeovers, t)
	}
	return nil
}

func (w *work) planTakeovers() {
	for _, t := range w.takeovers {
		p, name := t.pool, t.group.Name
		w.add(resource.Update, "group", name, "scale it to zero, and keep it there: pool "+p.name+" replaces it", "")
		for _, machine := range t.found.Members(name) {
			w.add(resource.Delete, report.MachineKind, machine.ID, "its pods move to pool "+p.name, "")
		}
		if p.max < t.group.Desired {
			w.Warnings = append(w.Warnings, fmt.Sprintf("pool %s has at most %d machines for the pods of %d", p.name, p.max, t.group.Desired))
		}
		snapshot := roll.Snapshot{Now: time.Now(), Pools: t.Pools(), Inventory: t.found, Cluster: w.kubernetes(), Options: w.scope}
		w.Warnings = append(w.Warnings, roll.Preview(snapshot)[0].Warnings...)
	}
}

// LeaseHolder names this process as the holder of kube.RollLease.
func LeaseHolder(command string) string {
	self := store.ThisProcess(command)
	return fmt.Sprintf("%s@%s (pid %d, since %s)", self.User, self.Host, self.Process.PID, self.Since.UTC().Format(time.RFC3339Nano))
}

// takeOver runs once the pools are healthy. It shares a lease with `drover roll --asg`, which
// knows nothing of the store's lock.
func (w *work) takeOver(ctx context.Context) error {
	if len(w.takeovers) == 0 {
		return nil
	}
	client, err := w.adminClient()
	if err != nil {
		return err
	}
	return kube.WithLease(ctx, client, kube.RollLease, LeaseHolder("up"), w.emptyPredecessors)
}

func (w *work) emptyPredecessors(ctx context.Context) error {
	for _, t := range w.takeovers {
		t.view = w.view
		if err := t.run(ctx, w); errors.Is(err, roll.ErrPaused) {
			return errPaused
		} else if err != nil {
			return fmt.Errorf("moving the pods of group %s to pool %s: %w", t.group.Name, t.pool.name, err)
		}
	}
	return nil
}

// run empties the group by as many machines at a time as the pool may surge, and no more
// than it has, so that an autoscaler can keep up, and pods that do not work in the pool stop it early.
func (t *takeover) run(ctx context.Context, w *work) error {
	name, step := t.group.Name, max(1, t.pool.roll.Surge.Up(t.group.Desired))
	for {
		if err := w.awaitAPI(ctx); err != nil {
			return err
		}
		found, err := t.List(ctx)
		if err == nil {
			err = CheckForeign(found, t.view.NodesByMachineID(), w.record.Hosting.Name)
		}
		guard := t.driver.Guard
		if err == nil && guard != nil {
			err = errors.Join(guard.Hold(ctx, name), guard.Cap(ctx, name))
		}
		if err != nil {
			return err
		}
		group, _ := found.Group(name)
		if group.Desired == 0 && len(found.Members(name)) == 0 {
			if guard == nil {
				return nil
			}
			return guard.Release(ctx, name)
		}
		own, err := w.site.Nodes.List(ctx)
		if err != nil {
			return err
		}
		state := t.view.State()
		if state.APIError != nil {
			continue
		}
		ready := state.Nodes
		serving := slices.DeleteFunc(own.Members(t.pool.name), func(m nodegroup.Machine) bool { return !ready[m.Node].Ready })
		if len(serving) == 0 {
			return errors.New("the pool has no Ready node to take them; give it a size, or a minimum, of at least 1")
		}
		t.size = max(0, group.Desired-min(step, len(serving)))
		nodes := shunned{kube.Unowned{View: t.view}}
		for _, machine := range found.Members(name) {
			if node, joined := ready[machine.Node]; joined && !node.Marks.Outdated {
				if err := nodes.MarkNode(ctx, machine.Node, node.Marks); err != nil {
					return err
				}
			}
		}
		driver, both := t.driver, withOwn{t.driver.Groups, t, own}
		driver.Groups, driver.Watch = both, both.Watch
		loop := roll.Loop{
			Driver: driver, Kubernetes: nodes, Pools: takeoverLedger{t, w.session}, Hooks: roll.NoHooks{}, Clock: Clock{Fleet: driver, Cluster: t.view.Changed()},
			Options: roll.Options{Scope: roll.Resize, Allow: w.options.Allow, Force: w.options.Force}, Parallel: parallel, Report: w.Progress.Roll,
		}
		if err := loop.Run(ctx); err != nil {
			return err
		}
	}
}

// List names machines for their nodes, and shows all as alike, since none is to be replaced.
func (t *takeover) List(ctx context.Context) (nodegroup.Inventory, error) {
	found, err := t.driver.List(ctx)
	var nodes map[string]kube.MachineNode
	if t.view != nil {
		nodes = t.view.NodesByMachineID()
	}
	for i := range found.Groups {
		found.Groups[i].Revision = t.pool.revision
	}
	for i, m := range found.Machines {
		found.Machines[i].Node, found.Machines[i].Revision = cmp.Or(nodes[m.ID].Node, m.ID), t.pool.revision
	}
	return found, err
}

func (t *takeover) Pools() []roll.Pool {
	settings := t.pool.roll
	// run sets the pace.
	settings.Surge = nodegroup.Percent(100)
	settings.BeforeDrain, settings.HealthGate = nil, nil
	return []roll.Pool{{Name: t.group.Name, Max: t.size, Revision: t.pool.revision, History: roll.History{Good: t.pool.revision}, Roll: settings.Settings()}}
}

// withOwn also shows drover's own machines, so that the engine knows the room that they have.
type withOwn struct {
	nodegroup.Groups
	*takeover
	own nodegroup.Inventory
}

func (f withOwn) List(ctx context.Context) (nodegroup.Inventory, error) {
	found, err := f.takeover.List(ctx)
	found.Groups, found.Machines = slices.Concat(found.Groups, f.own.Groups), slices.Concat(found.Machines, f.own.Machines)
	return found, err
}

func (f withOwn) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	seen.Groups = seen.Groups[:len(seen.Groups)-len(f.own.Groups)]
	seen.Machines = seen.Machines[:len(seen.Machines)-len(f.own.Machines)]
	return f.driver.Watch(ctx, seen)
}

// takeoverLedger has nothing to record, and heeds the cluster's pause.
type takeoverLedger struct {
	*takeover
	own *session
}

func (takeoverLedger) SaveHistory(context.Context, map[string]roll.History) error { return nil }
func (takeoverLedger) SetAwaited(context.Context, string, roll.Baselines) error   { return nil }
func (takeoverLedger) UseRevision(context.Context, string, string) error          { return nil }
func (l takeoverLedger) Paused(ctx context.Context) (bool, error)                 { return l.own.isPaused(ctx) }

// shunned keeps the soft taint on every node that it marks, so that a pod moves once.
type shunned struct{ kube.Unowned }

func (s shunned) MarkNode(ctx context.Context, name string, marks roll.NodeMarks) error {
	marks.Outdated = true
	return s.Unowned.MarkNode(ctx, name, marks)
}
