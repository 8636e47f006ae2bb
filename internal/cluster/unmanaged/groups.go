package unmanaged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// parallel is how many calls are made at once.
const parallel = 16

// LeaseHolder names this process as the holder of kube.RollLease.
func LeaseHolder(command string) string {
	self := store.ThisProcess(command)
	return fmt.Sprintf("%s@%s (pid %d, since %s)", self.User, self.Host, self.Process.PID, self.Since.UTC().Format(time.RFC3339Nano))
}

// withNodeNames fills in the machines' node names, which only Kubernetes knows in such groups.
type withNodeNames struct {
	nodegroup.Groups
	// view is nil if there is no cluster yet.
	view *kube.View
}

func (g withNodeNames) List(ctx context.Context) (nodegroup.Inventory, error) {
	found, err := g.Groups.List(ctx)
	if err != nil {
		return found, err
	}
	var nodes map[string]kube.MachineNode
	if g.view != nil {
		nodes = g.view.NodesByMachineID()
	}
	found.Machines = slices.Clone(found.Machines)
	for i, m := range found.Machines {
		found.Machines[i].Node = cmp.Or(nodes[m.ID].Node, m.ID)
	}
	return found, nil
}

// pinnedTemplates stops a roll if a group's template changes.
type pinnedTemplates struct {
	nodegroup.Groups
	// planned has the groups that are rolled, and the machines that the plan saw.
	planned nodegroup.Inventory
	stop    context.CancelCauseFunc
}

func (g pinnedTemplates) List(ctx context.Context) (nodegroup.Inventory, error) {
	found, err := g.Groups.List(ctx)
	if err != nil {
		return found, err
	}
	for _, planned := range g.planned.Groups {
		if group, _ := found.Group(planned.Name); group.Revision != planned.Revision {
			err := fmt.Errorf("group %s changed to %s during the roll; run the same command again", planned.Name, cmp.Or(group.Revision, "nothing"))
			g.stop(err)
			return found, err
		}
	}
	existed := make(map[string]bool, len(g.planned.Machines))
	for _, m := range g.planned.Machines {
		existed[m.ID] = true
	}
	// Any other machine was launched from the pinned template, even if the cloud does not say so yet.
	for i, m := range found.Machines {
		if group, rolled := g.planned.Group(m.Group); rolled && !existed[m.ID] {
			found.Machines[i].Revision = group.Revision
		}
	}
	return found, nil
}

var errOtherCluster = errors.New("so the group is another cluster's")

// checkGroups refuses groups that the engine must not touch. In the wrong cluster, every machine
// would look broken and be terminated with no drain.
func checkGroups(found nodegroup.Inventory, view *kube.View, cluster string) error {
	nodes := view.NodesByMachineID()
	var problems []error
	for _, group := range found.Groups {
		members := found.Members(group.Name)
		stopped := slices.IndexFunc(members, func(m nodegroup.Machine) bool { return m.State == nodegroup.Dead })
		switch {
		case stopped >= 0:
			problems = append(problems, fmt.Errorf("instance %s of %s is stopped, and a roll would terminate it: start, detach or terminate it first", members[stopped].ID, group.Name))
		case slices.ContainsFunc(members, func(m nodegroup.Machine) bool { return nodes[m.ID].ControlPlane }):
			problems = append(problems, fmt.Errorf("group %s has control-plane nodes, and a roll could cost their etcd its quorum", group.Name))
		case len(members) > 0 && !slices.ContainsFunc(members, func(m nodegroup.Machine) bool { return nodes[m.ID].Node != "" }):
			problems = append(problems, fmt.Errorf("no node of cluster %s has the provider id of an instance of %s, %w", cluster, group.Name, errOtherCluster))
		}
	}
	return errors.Join(problems...)
}
