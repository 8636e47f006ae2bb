package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

// systemTag has the OS of a group on EKS.
const systemTag = tagPrefix + "os"

// eksGroups are a cluster's own, and those of its managed pools. EKS names the latter, and drover
// tags them, so that it can size and drain them as cluster-autoscaler does.
type eksGroups struct {
	ownGroups
	mu sync.Mutex
	// managed has groups' names by pool.
	managed map[string]string
	// asked are the updates that this run has begun.
	asked []string
}

func (e *eksGroups) noteAsked(update string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.asked = append(e.asked, update)
}

func (e *eksGroups) hasAsked(update string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Contains(e.asked, update)
}

func (g group) managed() bool { return g.tags[nodegroupTag] != "" }

const nodegroupTag = "eks:nodegroup-name"

func (e *eksGroups) learn(groups []group) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, g := range groups {
		if g.managed() && !g.deleting() {
			e.managed[g.pool()] = g.name()
		}
	}
}

func (e *eksGroups) forget(pool string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.managed, pool)
}

func (e *eksGroups) groupOf(pool string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return cmp.Or(e.managed[pool], e.ownGroups.groupOf(pool))
}

func (e *eksGroups) poolOf(group string) (string, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for pool, name := range e.managed {
		if name == group {
			return pool, true
		}
	}
	return e.ownGroups.poolOf(group)
}

func (s *site) eksGroups() *eksGroups { return s.holding.(*eksGroups) }

func (s eksSite) List(ctx context.Context) (nodegroup.Inventory, error) {
	l, err := s.observe(ctx, func(ctx context.Context, g group) (nodegroup.Group, error) {
		if g.managed() {
			return s.reportManaged(ctx, g)
		}
		return s.report(ctx, g)
	})
	if err != nil {
		return nodegroup.Inventory{}, err
	}
	s.eksGroups().learn(l.groups)
	nodes := make(map[string]string, len(l.instances))
	for _, i := range l.instances {
		nodes[i.id()] = nodeName(i.Instance)
	}
	for i, m := range l.Machines {
		if l.Machines[i].Node = cmp.Or(nodes[m.ID], m.ID); m.Boot.Failure == "" {
			l.Machines[i].Boot = nodegroup.BootStatus{Step: "its node to join", Done: true}
		}
		if g, _ := l.Group(m.Group); g.Strategy == nodegroup.Delegated && m.Revision == "" {
			// EC2 does not list it yet.
			l.Machines[i].Revision = g.Revision
		}
	}
	return l.Inventory, nil
}

func (s eksSite) PutGroup(ctx context.Context, wanted provider.GroupConfig) error {
	if awsconfig.InstanceOf(wanted.Template.Instance).Managed && !s.file.External() {
		return s.layout().putNodegroup(ctx, wanted)
	}
	return s.site.PutGroup(ctx, wanted)
}

func (s eksSite) DeleteGroup(ctx context.Context, pool string) error {
	if s.file.External() {
		return s.site.DeleteGroup(ctx, pool)
	}
	found, err := s.describeNodegroup(ctx, s.nodegroupOf(pool))
	if err != nil {
		return err
	} else if found.NodegroupName == nil {
		// An interrupted run may have left a managed pool's template.
		if err := s.deleteTemplates(ctx, []string{s.managedTemplate(pool)}); err != nil {
			return err
		}
		return s.site.DeleteGroup(ctx, pool)
	}
	// One that never got as far as its tags has had no machine that drover could see.
	if g, err := s.group(ctx, pool); err == nil && g.desired()+len(g.members()) > 0 {
		return fmt.Errorf("group %s still has machines", g.name())
	} else if err != nil && !errors.Is(err, nodegroup.ErrNotFound) {
		return err
	}
	if err := s.deleteNodegroup(ctx, *found.NodegroupName); err != nil {
		return err
	}
	return s.deleteTemplates(ctx, []string{s.managedTemplate(pool)})
}

// Remove answers drover's hook itself: the machine is drained by now, and may have nothing on it that could.
func (s eksSite) Remove(ctx context.Context, id string, shrink bool) error {
	if err := s.dismiss(ctx, id, shrink); err != nil {
		return err
	}
	err := await(ctx, 20*time.Second, func() (string, error) {
		pool, lifecycle, err := s.membership(ctx, id)
		switch {
		case err != nil, s.groupOf(pool) != s.of(pool), lifecycle == "Terminating:Proceed", lifecycle == "Terminated":
			return "", err
		case lifecycle != "Terminating:Wait":
			return "it is " + lifecycle, nil
		}
		_, err = s.scaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: new(s.of(pool)), LifecycleHookName: new(hookName), InstanceId: &id, LifecycleActionResult: new("CONTINUE"),
		})
		// Its agent may have been first.
		return "", unless(err, "ValidationError")
	})
	if errors.Is(err, nodegroup.ErrNotFound) {
		return nil
	} else if notYet(err) {
		// Its group is slow to call the hook, and would then wait out the timeout.
		return s.terminateAll(ctx, []string{id})
	}
	return err
}
