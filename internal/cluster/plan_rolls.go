package cluster

import (
	"errors"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
)

// This file plans what the operator does to a roll: asking for one, cancelling it and pausing it.

// chooseForced finds the machines that `drover roll` asks for, now or in an unfinished run.
func (w *work) chooseForced() error {
	for _, p := range w.pools {
		var all, unfinished []nodegroup.Machine
		for _, machine := range w.fleet.Machines {
			if machine.Group == p.name && machine.State != nodegroup.Terminating {
				all = append(all, machine)
				if slices.Contains(w.record.Pools[p.name].Forced, machine.ID) {
					unfinished = append(unfinished, machine)
				}
			}
		}
		if w.options.Cancel && slices.Contains(w.options.Pools, p.name) {
			if err := w.cancelRoll(p, all); err != nil {
				return err
			}
			continue
		}
		w.replace = append(w.replace, unfinished...)
		switch group, _ := w.fleet.Group(p.name); {
		case !w.options.Replace || !slices.Contains(w.options.Pools, p.name):
		case group.ProviderPicksMachine:
			return fmt.Errorf("pool %s has no machines that drover could replace: the cloud runs its nodes", p.name)
		case w.options.Node != "":
			machine, found := nodegroup.Inventory{Machines: all}.Machine(w.options.Node)
			if !found {
				return fmt.Errorf("pool %s has no node %q; `drover status` lists them", p.name, w.options.Node)
			}
			w.replace = append(w.replace, machine)
		case len(unfinished) == 0:
			w.replace = append(w.replace, all...)
			for _, machine := range all {
				w.forced = append(w.forced, machine.ID)
			}
		}
	}
	return nil
}

// cancelRoll withdraws the replacements that `drover roll` asked for.
func (w *work) cancelRoll(p pool, machines []nodegroup.Machine) error {
	stored := w.record.Pools[p.name]
	if stored.Good != p.revision && stored.Failed != p.revision {
		return fmt.Errorf("pool %s is rolling because the file changed (%s): put the old file back, and run `drover up`", p.name, w.whyReplaced(p, stored.Good))
	}
	if w.scope.Scope != roll.Everything {
		return errors.New("the cluster is paused, and cancelling removes the machines that the roll added: run `drover resume` first")
	}
	asked, added := len(stored.Forced) > 0, 0
	for _, machine := range machines {
		if machine.Marks.Replace {
			w.cancelled, asked = append(w.cancelled, machine), true
		}
		if machine.Marks.Surplus == nodegroup.Replaced {
			added++
		}
	}
	if asked || added > 0 {
		w.add(resource.Update, report.RollKind, "of "+p.name, fmt.Sprintf("cancel it: the old machines stay, and those added for them (%d) are removed", added), "")
	}
	return nil
}

// planPaused lists what `drover resume` would go on with.
func (w *work) planPaused(snapshot roll.Snapshot) {
	if w.paused == nil || w.restore != nil {
		return
	}
	snapshot.Options.Scope = roll.Everything
	for _, outlook := range roll.Preview(snapshot) {
		if left := len(outlook.Replace) + len(outlook.Remove) + len(outlook.Vacate); left > 0 {
			w.Pending = append(w.Pending, fmt.Sprintf("pool %s: machines still to replace, remove or drain: %d", outlook.Pool, left))
		} else if outlook.Unfinished || outlook.TemporaryCanary {
			w.Pending = append(w.Pending, fmt.Sprintf("pool %s: its roll is not finished", outlook.Pool))
		}
	}
}
