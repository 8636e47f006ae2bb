// Package unmanaged rolls groups that drover did not create. They have no file and no store, and
// their templates are not drover's to change.
package unmanaged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

const (
	unfinished = "Finish the roll before Terraform or CloudFormation sets a group's size back, which would end a machine with no drain."
)

// Roll replaces the machines that are behind their group's template.
type Roll struct {
	Groups nodegroup.Driver
	// Cluster is the name of Client's, for messages.
	Cluster string
	Client  kubernetes.Interface
	// Holder is unique to this run, and tells others who has the lease.
	Holder   string
	Settings spec.Roll
	// Options has what the operator allows.
	Options  roll.Options
	Progress report.Progress
}

// Run shows its plan to agree, and carries it out. It can be cut off at any instant and run again.
func (r Roll) Run(ctx context.Context, agree func(*report.Plan) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	view := kube.Watch(ctx, r.Client)
	_, proposed, err := r.look(ctx, view, stop)
	if err != nil {
		return err
	}
	if err := agree(proposed); err != nil || len(proposed.Changes) == 0 {
		return err
	}
	r.Progress.Step("lease", "wait", false)
	return kube.WithLease(ctx, r.Client, kube.RollLease, r.Holder, func(ctx context.Context) error {
		r.Progress.Step("lease", "wait", true)
		// The question may have stood for a long time, and another roll may have had the lease.
		groups, plan, err := r.look(ctx, view, stop)
		if err != nil {
			return err
		}
		// What else it finds only tidies up.
		plan.Changes = slices.DeleteFunc(plan.Changes, func(change resource.Change) bool { return change.Action != resource.Replace })
		if err := plan.Within(proposed); err != nil {
			return err
		}
		for _, pool := range groups.Pools() {
			if err := r.Groups.Guard.Hold(ctx, pool.Name); err != nil {
				return fmt.Errorf("preparing group %s: %w", pool.Name, err)
			}
		}
		err = r.loop(groups, view).Run(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("%w\n%s", err, unfinished)
		}
		return errors.Join(err, groups.advice(), r.release(ctx, groups.Pools()))
	})
}

// look reads the groups and the cluster, and refuses what must not be done to them.
func (r Roll) look(ctx context.Context, view *kube.View, stop context.CancelCauseFunc) (*groups, *report.Plan, error) {
	if err := view.State().APIError; err != nil {
		return nil, nil, fmt.Errorf("reading cluster %s: %w", r.Cluster, err)
	}
	found, err := r.Groups.List(ctx)
	if err != nil {
		return nil, nil, err
	}
	err = cluster.CheckForeign(found, view.NodesByMachineID(), r.Cluster)
	if errors.Is(err, cluster.ErrOtherCluster) {
		return nil, nil, fmt.Errorf("%w: choose its cluster with --context", err)
	}
	if err != nil {
		return nil, nil, err
	}
	groups := newGroups(r.Groups.Groups, found, view, r.Settings, stop)
	plan := r.plan(groups, found, view)
	return groups, plan, plan.Refusal(r.Options)
}

// plan also drops the groups that need nothing.
func (r Roll) plan(groups *groups, found nodegroup.Inventory, view *kube.View) *report.Plan {
	plan := &report.Plan{Cluster: r.Cluster, Changes: []resource.Change{}}
	add := func(action resource.Action, kind, name, reason string) {
		plan.Changes = append(plan.Changes, resource.Change{Action: action, Kind: kind, Name: name, Reason: reason})
	}
	snapshot := roll.Snapshot{Now: time.Now(), Pools: groups.Pools(), Inventory: groups.present(found), Cluster: kube.Unowned{View: view}.State(), Options: r.Options}
	plan.Workloads = report.WorkloadsOf(roll.Forecast(snapshot), r.Options)
	for _, outlook := range roll.Preview(snapshot) {
		group, _ := found.Group(outlook.Pool)
		before := len(plan.Changes)
		for _, fate := range outlook.Replace {
			if m := fate.Machine; m.Revision != group.Revision {
				add(resource.Replace, "machine", m.Node, m.Revision+" → "+group.Revision)
				plan.Changes[len(plan.Changes)-1].Goal = resource.Digest(group.Revision)
			}
		}
		for _, fate := range outlook.Remove {
			add(resource.Delete, "machine", fate.Machine.Node, "an interrupted run left one too many")
		}
		if len(plan.Changes) == before && (outlook.Unfinished || group.Held) {
			add(resource.Update, "group", group.Name, report.TidyUp)
		}
		if len(plan.Changes) == before {
			groups.drop(group.Name)
			continue
		}
		plan.Warnings = append(plan.Warnings, outlook.Warnings...)
		for _, fate := range outlook.Unready {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is not healthy; it is waiting for: %s", fate.Machine.Node, fate.Problem))
		}
	}
	return plan
}

func (r Roll) loop(groups *groups, view *kube.View) *roll.Loop {
	driver := r.Groups
	driver.Groups = groups
	return &roll.Loop{
		Driver: driver, Kubernetes: kube.Unowned{View: view}, Pools: groups, Hooks: roll.NoHooks{}, Clock: cluster.Clock{Fleet: driver, Cluster: view.Changed()},
		Options: r.Options, Parallel: 16,
		Report: func(decision roll.Decision) {
			groups.hear(decision)
			r.Progress.Roll(decision)
		},
		Console: func(ctx context.Context, m nodegroup.Machine) string {
			console, err := r.Groups.Console(ctx, m.ID)
			if err != nil {
				return "  (the console cannot be read: " + err.Error() + ")"
			}
			return boot.LastLines(console)
		},
	}
}

// release gives the groups their own settings back, but for any that still has a machine too many.
func (r Roll) release(ctx context.Context, pools []roll.Pool) error {
	found, err := r.Groups.List(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if slices.ContainsFunc(found.Members(pool.Name), func(m nodegroup.Machine) bool { return m.Marks.Surplus != "" }) {
			err = cmp.Or(err, fmt.Errorf("group %s keeps a machine too many until the same command is run again\n%s", pool.Name, unfinished))
		} else if failed := r.Groups.Guard.Release(ctx, pool.Name); failed != nil {
			err = errors.Join(err, fmt.Errorf("giving group %s its settings back: %w", pool.Name, failed))
		}
	}
	return err
}
