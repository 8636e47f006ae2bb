package unmanaged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// kept stands in for a last good revision. No template can be brought back, so after a failure it
// is the revision of every machine that is to stay, and the engine's rollback takes away the rest.
const kept = "as it was"

// groups shows foreign groups to the engine as pools. It implements nodegroup.Driver and roll.Ledger.
type groups struct {
	nodegroup.Groups
	view *kube.View
	stop context.CancelCauseFunc
	// planned are the machines that the plan saw. Any other was launched from the present template.
	planned map[string]bool

	mu    sync.Mutex
	pools []roll.Pool
	// By group, former is a revision that its machines had before, and using the one that the engine has asked for.
	former, using map[string]string
	latest        nodegroup.Inventory
	// blamed is the machine of the last failure, and staying are those that are kept after one.
	blamed  string
	staying map[string]bool
}

func newGroups(machines nodegroup.Groups, found nodegroup.Inventory, view *kube.View, settings spec.Roll, stop context.CancelCauseFunc) *groups {
	g := &groups{Groups: machines, view: view, stop: stop, planned: map[string]bool{}, former: map[string]string{}, using: map[string]string{}, staying: map[string]bool{}}
	for _, m := range found.Machines {
		g.planned[m.ID] = true
	}
	for _, group := range found.Groups {
		pool := roll.Pool{
			Name: group.Name, Min: group.Min, Max: group.Max, Revision: group.Revision, Changes: []string{group.Revision},
			History: roll.History{Good: group.Revision}, Roll: settings.Settings(),
		}
		for _, m := range found.Members(group.Name) {
			if m.Revision != group.Revision {
				pool.History.Good, g.former[group.Name] = kept, m.Revision
			}
		}
		g.pools = append(g.pools, pool)
	}
	return g
}

func (g *groups) pool(name string) *roll.Pool {
	if i := slices.IndexFunc(g.pools, func(p roll.Pool) bool { return p.Name == name }); i >= 0 {
		return &g.pools[i]
	}
	return nil
}

func failed(pool *roll.Pool) bool { return pool != nil && pool.History.Failed != "" }

func (g *groups) drop(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pools = slices.DeleteFunc(g.pools, func(p roll.Pool) bool { return p.Name == name })
}

func (g *groups) List(ctx context.Context) (nodegroup.Inventory, error) {
	found, err := g.Groups.List(ctx)
	if err != nil {
		return found, err
	}
	for _, pool := range g.Pools() {
		if group, _ := found.Group(pool.Name); group.Revision != pool.Revision {
			err := fmt.Errorf("group %s changed to %s during the roll; run the same command again", pool.Name, cmp.Or(group.Revision, "nothing"))
			g.stop(err)
			return found, err
		}
	}
	return g.present(found), nil
}

// present gives machines their nodes' names, and the revisions that the engine should see.
func (g *groups) present(found nodegroup.Inventory) nodegroup.Inventory {
	nodes := g.view.NodesByMachineID()
	g.mu.Lock()
	defer g.mu.Unlock()
	found.Groups, found.Machines = slices.Clone(found.Groups), slices.Clone(found.Machines)
	for i, group := range found.Groups {
		if pool := g.pool(group.Name); pool != nil {
			pool.Min, pool.Max = group.Min, group.Max
			found.Groups[i].Revision = cmp.Or(g.using[group.Name], group.Revision)
		}
	}
	for i := range found.Machines {
		m := &found.Machines[i]
		m.Node = cmp.Or(nodes[m.ID].Node, m.ID)
		if pool := g.pool(m.Group); g.staying[m.ID] {
			m.Revision = kept
		} else if pool != nil && !g.planned[m.ID] {
			m.Revision = pool.Revision
		}
	}
	g.latest = found
	return found
}

func (g *groups) Add(ctx context.Context, group, zone, token string) error {
	g.mu.Lock()
	refused := failed(g.pool(group))
	g.mu.Unlock()
	if refused {
		return fmt.Errorf("%w: the group still has the template that failed", nodegroup.ErrNoCapacity)
	}
	return g.Groups.Add(ctx, group, zone, token)
}

func (g *groups) Pools() []roll.Pool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.pools)
}

func (g *groups) hear(decision roll.Decision) {
	if decision.Failure != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.blamed = decision.Failure.Machine.ID
	}
}

func (g *groups) SaveHistory(_ context.Context, histories map[string]roll.History) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, history := range histories {
		pool := g.pool(name)
		if history.Failed != "" && !failed(pool) {
			g.chooseStaying(pool)
		}
		pool.History = history
	}
	return nil
}

// chooseStaying lets go of as many new machines as there are old ones to take their place again.
func (g *groups) chooseStaying(pool *roll.Pool) {
	members := g.latest.Members(pool.Name)
	group, _ := g.latest.Group(pool.Name)
	spare := min(0, len(members)-group.Desired)
	var fresh []nodegroup.Machine
	for _, m := range members {
		g.staying[m.ID] = true
		if m.Revision == pool.Revision {
			fresh = append(fresh, m)
		} else if m.Marks.Surplus == nodegroup.Replaced {
			spare++
		}
	}
	slices.SortFunc(fresh, func(a, b nodegroup.Machine) int { return b.Started.Compare(a.Started) })
	if i := slices.IndexFunc(fresh, func(m nodegroup.Machine) bool { return m.ID == g.blamed }); i > 0 {
		fresh[0], fresh[i] = fresh[i], fresh[0]
	}
	for _, m := range fresh[:min(max(spare, 0), len(fresh))] {
		delete(g.staying, m.ID)
	}
}

func (g *groups) SetAwaited(_ context.Context, name string, workloads roll.Baselines) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pool(name).Awaited = workloads
	return nil
}

// UseRevision only changes what the engine is shown.
func (g *groups) UseRevision(_ context.Context, group, revision string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.using[group] = revision
	return nil
}

func (g *groups) Paused(context.Context) (bool, error) { return false, nil }

// advice says what to revert after a failure.
func (g *groups) advice() error {
	var advice []error
	for _, pool := range g.Pools() {
		if failed(&pool) {
			advice = append(advice, fmt.Errorf("group %s still launches from %s: give it %s again, or one that works, and run the same command",
				pool.Name, pool.Revision, g.former[pool.Name]))
		}
	}
	return errors.Join(advice...)
}
