package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drover-project/drover/internal/cluster/estimate"
	"github.com/drover-project/drover/internal/cluster/maintenance"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/review"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/cluster/unmanaged"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/op"
	"github.com/drover-project/drover/internal/roll/rollstatus"
	"github.com/drover-project/drover/internal/roll/timebox"
)

// poolActions is what applying a plan does to machines, beyond what the pools' revisions imply.
type poolActions struct {
	options roll.Options
	// replace has the ids of the machines to replace although their revision is right, and cancelled
	// those whose mark `drover roll --cancel` removes.
	replace, cancelled sets.Set[string]
	// forced has the ids of each whole pool that `drover roll` asks for.
	forced map[string][]string
	// previews are in the order of the pools.
	previews []rollstatus.PoolPreview
	// idle is set if the roll engine has nothing to do.
	idle bool
}

func (p planner) planPools(earlier *report.Plan, takeovers []*unmanaged.Takeover) (report.Plan, poolActions, error) {
	plan, actions, err := p.planForcedRolls()
	if err != nil {
		return plan, actions, err
	}
	snapshot := newSnapshot(p.in.Observed, p.in.Pools, actions)
	snapshot.Options = p.rollOptions(earlier)
	if p.options.goal != nil {
		snapshot = timebox.New(timebox.Limits{OldestAllowed: p.options.oldestAllowed}).Limit(snapshot)
	}
	// Such a run stops at the control plane, and never reaches the workers.
	stuck := p.in.Scope == roll.Everything && p.in.Upgrading && p.in.ControlRolledBack()
	if !stuck {
		whole := snapshot
		for _, takeover := range takeovers {
			whole = takeover.AddTo(whole)
		}
		prediction := roll.Forecast(whole)
		plan.Workloads = report.WorkloadsOf(prediction, snapshot.Options)
		snapshot.Options.Sizes = prediction.Sizes
	}
	previews := roll.Preview(snapshot)
	for i, preview := range previews {
		pool, history := p.in.Pools[i], snapshot.Pools[i].History
		if stuck && !pool.IsControl() {
			plan.Warn("pool %s is left as it is until the upgrade is retried or reverted", pool.Name)
			previews[i] = rollstatus.PoolPreview{Pool: pool.Name, Kept: preview.Kept}
			continue
		}
		group, err := p.planGroup(pool, history, preview)
		if err != nil {
			return plan, actions, err
		}
		machines, broken := p.planMachines(pool, history, preview)
		review.DescribeMachines(machines.Changes, p.File, p.in, pool)
		plan.Merge(group, planReturns(preview), machines)
		actions.replace.Insert(broken...)
		for _, removal := range preview.Remove {
			snapshot.Options.Planned[removal.Machine.Node] = true
		}
	}
	actions.previews = previews
	plan.Pending = p.pausedWork(snapshot)
	plan.Rolls = report.RollsOf(estimate.Input{Snapshot: snapshot, Previews: previews, DeregistrationDelay: p.Infra.Nodes.DeregistrationDelay})

	decision := roll.Decide(snapshot)
	for _, task := range decision.Tasks {
		if orphan, ok := task.Actions[0].(op.DeleteNode); ok {
			plan.Add(resource.Delete, report.NodeKind, orphan.Node, "its machine is gone", "")
		}
	}
	if err := p.in.Kubernetes.APIError; err != nil && p.in.Exists() && p.in.Restore == nil {
		plan.Warn("this plan does not cover nodes and pods, because the API does not answer: %v", err)
	} else if p.in.Exists() {
		actions.idle = !decision.Busy && len(decision.Blocked) == 0 && !slices.ContainsFunc(p.in.Pools, p.rollSettingsChanged)
		plan.Warnings = append(plan.Warnings, brokenDaemonWarnings(decision)...)
	}
	actions.options = snapshot.Options
	return plan, actions, nil
}

func (p planner) rollOptions(earlier *report.Plan) roll.Options {
	o := p.options
	options := roll.Options{Scope: p.in.Scope, NoWait: o.NoWait, Allow: o.Allow, Force: o.Force, Cancel: o.Cancel, Planned: map[string]bool{}}
	options.AgentsEndKeep = p.plane.RunsControllers()
	for _, change := range cmp.Or(earlier, &report.Plan{}).Changes {
		if change.Kind == report.MachineKind && change.Action == resource.Delete {
			options.Planned[change.Name] = true
		}
	}
	return options
}

// newSnapshot is the cluster as the roll engine would first see it.
func newSnapshot(observed state.Observed, pools []state.Pool, actions poolActions) roll.Snapshot {
	now := time.Now()
	snapshot := roll.Snapshot{Now: now, Inventory: observed.Inventory, Cluster: observed.Kubernetes, State: roll.State{Started: now}}
	for _, pool := range pools {
		goal := observed.Record.Goal(pool)
		if pool.Retry {
			goal.History = goal.History.WithFailureOf(nodegroup.History{})
		}
		snapshot.Pools = append(snapshot.Pools, goal)
	}
	snapshot.Inventory.Machines = slices.Clone(observed.Inventory.Machines)
	for i, machine := range snapshot.Inventory.Machines {
		snapshot.Inventory.Machines[i].Marks.Replace = actions.replaceMark(machine)
	}
	return snapshot
}

// replaceMark is the Replace mark that a machine should have.
func (a poolActions) replaceMark(machine nodegroup.Machine) bool {
	return (machine.Marks.Replace || a.replace.Has(machine.ID)) && !a.cancelled.Has(machine.ID)
}

func brokenDaemonWarnings(decision roll.Decision) (warnings []string) {
	for _, name := range decision.BrokenDaemons {
		warnings = append(warnings, "DaemonSet "+name+" is ready on no node, so drover does not wait for it on new machines")
	}
	return warnings
}

// rollSettingsChanged is true if the record needs updating. That changes nothing in the cluster, so no plan lists it.
func (p planner) rollSettingsChanged(pool state.Pool) bool {
	if pool.IsControl() || pool.Deleted {
		return false
	}
	if stored := p.in.Record.Pools[pool.Name].Roll; stored != nil {
		return len(state.Differences(*stored, pool.RecordedRoll())) > 0
	}
	return len(pool.Roll.BeforeDrain) > 0
}

// planForcedRolls finds the machines that `drover roll` asks for or cancels, now or in an unfinished run.
func (p planner) planForcedRolls() (plan report.Plan, actions poolActions, _ error) {
	actions.replace, actions.cancelled = sets.New[string](), sets.New[string]()
	actions.forced = map[string][]string{}
	resuming := slices.ContainsFunc(p.in.Pools, func(pool state.Pool) bool {
		return p.options.chooses(pool.Name) && len(p.stillForced(pool.Name)) > 0
	})
	for _, pool := range p.in.Pools {
		group, _ := p.in.Inventory.Group(pool.Name)
		members := p.in.Inventory.Members(pool.Name)
		chosen := p.options.chooses(pool.Name) && (!p.options.All || !pool.Deleted && !group.ProviderPicksMachine)
		if chosen && p.options.Cancel {
			cancel, marked, err := p.planCancel(pool, members)
			if err != nil {
				return plan, actions, err
			}
			plan.Merge(cancel)
			actions.cancelled.Insert(marked...)
			continue
		}
		actions.replace.Insert(p.stillForced(pool.Name)...)
		switch {
		case !chosen || !p.options.Replace:
		case group.ProviderPicksMachine:
			return plan, actions, fmt.Errorf("pool %s has no machines that drover could replace: the cloud runs its nodes", pool.Name)
		case p.options.Node != "":
			machine, found := nodegroup.Inventory{Machines: members}.Machine(p.options.Node)
			if !found {
				return plan, actions, fmt.Errorf("pool %s has no node %q; `drover status` lists them", pool.Name, p.options.Node)
			}
			actions.replace.Insert(machine.ID)
		case resuming && len(p.in.Record.Pools[pool.Name].Forced) > 0:
			// The same command is run again, so a pool that it has finished stays as it is.
		default:
			for _, machine := range members {
				actions.replace.Insert(machine.ID)
				actions.forced[pool.Name] = append(actions.forced[pool.Name], machine.ID)
			}
		}
	}
	return plan, actions, nil
}

// stillForced lists the machines that an unfinished `drover roll` has yet to replace.
func (p planner) stillForced(pool string) []string {
	forced := p.in.Record.Pools[pool].Forced
	return idsOf(p.in.Inventory.Members(pool), func(m nodegroup.Machine) bool { return slices.Contains(forced, m.ID) })
}

func idsOf(machines []nodegroup.Machine, match func(nodegroup.Machine) bool) (ids []string) {
	for _, machine := range machines {
		if match(machine) {
			ids = append(ids, machine.ID)
		}
	}
	return ids
}

// planCancel cancels the replacements that `drover roll` asked for, and returns the ids of the marked machines.
func (p planner) planCancel(pool state.Pool, members []nodegroup.Machine) (plan report.Plan, marked []string, _ error) {
	stored := p.in.Record.Pools[pool.Name]
	if stored.Good != pool.Revision && stored.Failed != pool.Revision {
		return plan, nil, fmt.Errorf("pool %s is rolling because the file changed (%s): put the old file back, and run `drover up`",
			pool.Name, p.in.Record.WhyReplaced(pool, stored.Good))
	}
	if p.in.Scope != roll.Everything {
		return plan, nil, errors.New("the cluster is paused, and cancelling removes the machines that the roll added: run `drover resume` first")
	}
	marked = idsOf(members, func(m nodegroup.Machine) bool { return m.Marks.Replace })
	added := idsOf(members, func(m nodegroup.Machine) bool { return m.Marks.Surplus == nodegroup.Replaced })
	if len(marked)+len(added)+len(stored.Forced) > 0 {
		reason := fmt.Sprintf("cancel it: the old machines stay, and those added for them (%d) are removed", len(added))
		plan.Add(resource.Update, report.RollKind, "of "+pool.Name, reason, "")
	}
	return plan, marked, nil
}

// pausedWork lists what `drover resume` would continue with.
func (p planner) pausedWork(snapshot roll.Snapshot) (pending []string) {
	if p.in.PausedBy == nil || p.in.Restore != nil {
		return nil
	}
	snapshot.Options.Scope = roll.Everything
	for _, preview := range roll.Preview(snapshot) {
		if left := len(preview.Replace) + len(preview.Remove) + len(preview.Vacate); left > 0 {
			pending = append(pending, fmt.Sprintf("pool %s: machines still to replace, remove or drain: %d", preview.Pool, left))
		} else if preview.Unfinished || preview.TemporaryCanary {
			pending = append(pending, fmt.Sprintf("pool %s: its roll is not finished", preview.Pool))
		}
	}
	return pending
}

func (p planner) planGroup(pool state.Pool, history nodegroup.History, preview rollstatus.PoolPreview) (plan report.Plan, _ error) {
	record := p.in.Record
	wanted := state.NewInPlace(pool.Min, pool.Max, pool.Tags, pool.Settings)
	goal := resource.Digest(wanted) + "-" + pool.Revision
	group, exists := p.in.Inventory.Group(pool.Name)
	switch {
	case pool.Deleted && p.in.Scope == roll.Grow:
		plan.Warn("pool %s is not in the file, and stays for now", pool.Name)
		return plan, nil
	case pool.Deleted:
		reason := "it is not in the file"
		if len(pool.Roll.BeforeDrain) > 0 && len(preview.Remove) > 0 {
			reason += "; its last beforeDrain hook runs for each machine"
		}
		plan.Add(resource.Delete, report.PoolKind, pool.Name, reason, "")
		return plan, nil
	case !exists, neverUsed(p.File, record, group):
		reason := "size " + wanted.Size
		if pin, follows := p.in.Catalog.Followed[pool.Name]; follows {
			reason += ", image " + pin.ID
		}
		plan.Add(resource.Create, report.PoolKind, pool.Name, reason, goal)
		return plan, nil
	}

	group = withoutRoomForKept(p.in.Observed, pool, group)
	if size := group.Desired - len(preview.Kept); size > pool.Max && p.in.Scope == roll.Grow {
		plan.Warn("pool %s keeps its %d machines for now", pool.Name, size)
		if group.Min == pool.Min {
			group.Max = pool.Max
		}
	}
	if group.Edited != "" {
		group.Tags = pool.Tags
		group.Revision = cmp.Or(record.RevisionFor(group), pool.Revision)
	}
	settings := p.in.Settings.Pools[pool.Name]
	current := state.NewInPlace(group.Min, group.Max, group.Tags, settings)
	reasons := state.Differences(current, wanted)
	var rolled []resource.Value
	if len(preview.Relabel) > 0 && settings.SameLabelsAndTaints(pool.Settings) && p.in.Scope != roll.Grow {
		reasons = append(reasons, "labels or taints are not as in the file on "+strings.Join(preview.Relabel, ", "))
	}
	config, err := p.plane.Group(p.in, pool, group.Revision, 0)
	if err != nil {
		return plan, err
	}
	// Where user data has the labels and taints, the reasons so far explain its change.
	explained := len(reasons) > 0 && pool.Settings.SetByKubelet
	switch {
	case group.Edited != "":
		reasons = append(reasons, group.Edited+": go back to drover's")
	case explained || userDataIsFixed(group) || group.UserData == config.UserData:
	case group.Failure != "" && group.UserData == "":
		reasons = append(reasons, "try again, after: "+group.Failure)
	default:
		reasons = append(reasons, "new machines start with this drover")
	}
	switch {
	case history.Failed == pool.Revision:
		plan.Failed = append(plan.Failed, record.FailedChange(pool))
		if group.Revision != history.Good {
			reasons = append(reasons, "go back to the last good revision")
		}
	case group.Revision == pool.Revision:
	case p.in.Scope == roll.Everything, history.Good == "", history.Good == pool.Revision:
		reasons = append(reasons, record.WhyReplaced(pool, group.Revision))
		rolled = review.TemplateChanges(p.File, record, pool, group.Revision)
	default:
		plan.Warn("pool %s: left for a later roll: %s", pool.Name, record.WhyReplaced(pool, group.Revision))
	}
	if preview.Unfinished && len(reasons)+len(preview.Replace)+len(preview.Remove) == 0 {
		reasons = []string{report.TidyUp}
	}
	if len(reasons) > 0 {
		plan.Add(resource.Update, report.PoolKind, pool.Name, strings.Join(reasons, "; "), goal)
		plan.Changes[0].Values = append(review.InPlaceChanges(p.File, current, wanted), rolled...)
	}
	return plan, nil
}

// userDataIsFixed is true of a group that the cloud would roll if its user data changed.
func userDataIsFixed(group nodegroup.Group) bool {
	return group.Strategy == nodegroup.Delegated && !group.ProviderPicksMachine
}

// planMachines also returns the ids of the machines that are replaced because they are broken.
func (p planner) planMachines(
	pool state.Pool, history nodegroup.History, preview rollstatus.PoolPreview,
) (plan report.Plan, broken []string) {
	plan.Warnings = preview.Warnings
	revision := pool.Revision
	if history.Failed == revision {
		revision = history.Good
	}
	resize := fmt.Sprintf("size: %d → %d", preview.Size, preview.Want)
	for n := preview.Size + 1; n <= preview.Want; n++ {
		reason := resize
		if n > pool.Min {
			reason += ", for the pods that move there"
		}
		plan.Add(resource.Create, report.MachineKind, fmt.Sprintf("%s #%d", pool.Name, n), reason, revision)
	}
	switch group, _ := p.in.Inventory.Group(pool.Name); {
	case len(preview.Remove) == 0 || pool.Deleted:
	case pool.IsControl() && pool.Min < group.Min:
		plan.Protected = append(plan.Protected, fmt.Sprintf("shrink %s from %d to %d machines", pool.Name, group.Min, pool.Min))
	case pool.Max == 0 && group.Max > 0:
		plan.Protected = append(plan.Protected, "empty pool "+pool.Name)
	}
	if len(preview.Vacate) > 0 {
		plan.Add(resource.Update, report.PodsKind, "of "+pool.Name, fmt.Sprintf("those that do not tolerate its taints move off its nodes (%d), and the machines stay", len(preview.Vacate)), "")
	}
	if preview.TemporaryCanary {
		plan.Add(resource.Create, report.MachineKind, pool.Name+" canary", "tries the change, and is then removed", revision)
	}
	for _, change := range preview.Remove {
		reason := resize
		switch {
		case pool.Deleted:
			reason = "its pool is deleted"
		case change.Machine.Unlisted:
			reason = "its host is not in the file"
		case isKept(p.in.Observed, change.Machine.Node):
			reason = report.KeepOver
		case preview.Size <= preview.Want:
			reason = "an interrupted run was removing it"
		}
		plan.Add(resource.Delete, report.MachineKind, change.Machine.Node, reason+p.dataLoss(change.Machine), "")
	}
	for _, change := range preview.Replace {
		reason := report.RollRequested
		group, _ := p.in.Inventory.Group(pool.Name)
		since := timebox.Since(change.Machine, group, p.in.Kubernetes.Nodes[change.Machine.Node])
		switch {
		case change.Machine.Revision != revision && revision != pool.Revision:
			reason = "it has the change that failed"
		case change.Machine.Revision != revision:
			reason = p.in.Record.WhyReplaced(pool, change.Machine.Revision)
		case change.Problem != "":
			reason = change.Problem
			broken = append(broken, change.Machine.ID)
		case since.Before(p.options.oldestAllowed):
			reason = maintenance.WhyTooOld(p.File.Maintenance, since)
		}
		plan.Add(resource.Replace, report.MachineKind, change.Machine.Node, reason+p.dataLoss(change.Machine), revision)
	}
	for _, change := range preview.Unready {
		if p.in.Kubernetes.APIError == nil && p.in.Restore == nil {
			plan.Warn("%s is not healthy; it is waiting for: %s", change.Machine.Node, change.Problem)
		}
	}
	return plan, broken
}

// dataLoss names what is deleted with a machine, by its own revision and not the file's.
func (p planner) dataLoss(machine nodegroup.Machine) string {
	if p.Infra.PoolRules.DataLoss == nil {
		return ""
	}
	template := p.in.Record.Pools[machine.Group].Revisions[machine.Revision].Template
	return strings.TrimSuffix("; "+p.Infra.PoolRules.DataLoss(template.MachineTemplate), "; ")
}
