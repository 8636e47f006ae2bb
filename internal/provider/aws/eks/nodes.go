package eks

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/retry"
)

// selector selects the cluster's own groups, and those of its managed pools. EKS names the latter, and drover
// tags them, so that it can resize and drain them as cluster-autoscaler does.
type selector struct {
	asg.ClusterSelector
	mu sync.Mutex
	// managed has the groups' names, by pool.
	managed map[string]string
}

func (s *selector) add(groups ...awsapi.Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range groups {
		if g.InNodegroup() && !g.Deleting() {
			s.managed[g.Pool()] = g.Name()
		}
	}
}

func (s *selector) remove(pool string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.managed, pool)
}

func (s *selector) hasManagedGroup(pool string) bool {
	return s.GroupName(pool) != s.ClusterSelector.GroupName(pool)
}

func (s *selector) GroupName(pool string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.managed[pool], s.ClusterSelector.GroupName(pool))
}

func (s *selector) PoolName(group string) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for pool, name := range s.managed {
		if name == group {
			return pool, true
		}
	}
	return s.ClusterSelector.PoolName(group)
}

type nodes struct {
	*asg.Fleet
	cluster *Cluster
}

// Nodes returns the driver of the cluster's groups.
func (c *Cluster) Nodes() nodegroup.Driver { return c.Fleet.Driver(nodes{c.Fleet, c}) }

func (n nodes) List(ctx context.Context) (nodegroup.Inventory, error) {
	l, err := n.ListAll(ctx, func(ctx context.Context, g awsapi.Group) (nodegroup.Group, error) {
		if g.InNodegroup() {
			return n.cluster.convertManagedGroup(ctx, g)
		}
		return n.ConvertGroup(ctx, g)
	})
	if err != nil {
		return nodegroup.Inventory{}, err
	}
	n.cluster.selector.add(l.ASGs...)
	nodeNames := make(map[string]string, len(l.Instances))
	for _, i := range l.Instances {
		nodeNames[i.ID()] = cloudkit.Deref(i.PrivateDnsName)
	}
	for i := range l.Machines {
		m := &l.Machines[i]
		m.Node = cmp.Or(nodeNames[m.ID], m.ID)
		if m.Boot.Failure == "" {
			m.Boot = nodegroup.BootStatus{Step: "its node to join", Done: true}
		}
		if g, _ := l.Group(m.Group); g.Strategy == nodegroup.Delegated && m.Revision == "" {
			// EC2 does not list it yet.
			m.Revision = g.Revision
		}
	}
	return l.Inventory, nil
}

// Remove completes drover's lifecycle hook itself. The machine is drained by now, and may run nothing that could.
func (n nodes) Remove(ctx context.Context, id string, shrink bool) error {
	if _, err := n.TerminateInGroup(ctx, id, shrink); err != nil {
		return err
	}
	err := awsapi.Wait(ctx, 20*time.Second, func() (string, error) {
		pool, lifecycle, err := n.Membership(ctx, id)
		switch {
		case err != nil, n.cluster.selector.hasManagedGroup(pool), lifecycle == "Terminating:Proceed", lifecycle == "Terminated":
			return "", err
		case lifecycle != "Terminating:Wait":
			return "it is " + lifecycle, nil
		}
		// Its agent may have been first.
		return "", awsapi.IgnoreCodes(n.CompleteHook(ctx, pool, id), "ValidationError")
	})
	switch {
	case errors.Is(err, nodegroup.ErrNotFound):
		return nil
	case errors.Is(err, retry.ErrTimeout):
		// Its group is slow to start the hook, and would then wait for the hook's timeout.
		return n.Terminate(ctx, id)
	}
	return err
}

// Groups is the cluster's provider.Groups.
type Groups struct{ Cluster *Cluster }

// PutGroup implements provider.Groups.
func (g Groups) PutGroup(ctx context.Context, wanted provider.GroupConfig) error {
	defer g.Cluster.Fleet.Changed()
	n := g.Cluster.plan.Get().nodegroups
	if !g.Cluster.File.External() {
		if isManaged(wanted) {
			return n.put(ctx, wanted)
		}
		return n.pools.PutGroup(ctx, wanted)
	}
	l, group, err := n.pools.Resolve(ctx, wanted)
	switch {
	case err != nil:
		return err
	case group.InNodegroup():
		return n.setBounds(ctx, l, group)
	}
	return n.pools.SelectExportedTemplate(ctx, l, group)
}

// DeleteGroup implements provider.Groups.
func (g Groups) DeleteGroup(ctx context.Context, pool string) error {
	c, pools := g.Cluster, g.Cluster.plan.Get().nodegroups.pools
	if c.File.External() {
		return pools.DeleteGroup(ctx, pool)
	}
	found, err := c.describeNodegroup(ctx, c.nodegroupName(pool))
	if err != nil {
		return err
	}
	if found.NodegroupName == nil {
		// An interrupted run may have left a managed pool's template.
		if err := c.Fleet.DeleteTemplate(ctx, c.managedTemplate(pool)); err != nil {
			return err
		}
		return pools.DeleteGroup(ctx, pool)
	}
	// A node group whose Auto Scaling group was never tagged has had no machine that drover could see.
	group, err := c.Fleet.Group(ctx, pool)
	if err := cmp.Or(err, group.CheckEmpty()); err != nil && !errors.Is(err, nodegroup.ErrNotFound) {
		return err
	}
	if err := c.deleteNodegroup(ctx, *found.NodegroupName); err != nil {
		return err
	}
	return c.Fleet.DeleteTemplate(ctx, c.managedTemplate(pool))
}

func (p *controlPlane) completeLaunchSpec(ctx context.Context, l *asg.LaunchSpec) error {
	// EKS names nodes after their addresses.
	l.IPHostnames = true
	if needsHandler(l.Instance) {
		l.InstanceTags[handledTag(p.Names)] = "true"
	}
	if l.Instance.Managed && l.Instance.InstanceProfile == "" {
		// EKS creates the instance profile.
		l.Profile = ""
		l.InstanceTags[awsapi.IAMRoleTag] = p.cluster.nodeRole(l.GroupConfig)
	}
	if _, err := p.resource.Require(ctx); err != nil {
		return err
	}
	l.PrependSecurityGroup(p.nodeSecurityGroup())
	if len(l.SecurityGroups) == 1 {
		return nil
	}
	// Controllers cannot manage the load balancers of a node that has two groups with the cluster's tag.
	tagged, err := p.SecurityGroups(ctx, awsapi.Filter("group-id", l.SecurityGroups[1:]...), awsapi.Filter("tag-key", p.KubernetesTag()))
	switch {
	case len(tagged) == 1:
		l.SecurityGroups = l.SecurityGroups[1:]
	case len(tagged) > 1:
		return p.File.Problem("pools."+l.Name+".securityGroups", "%s and %s both have the tag %s, and a node may have only one such group",
			cloudkit.Deref(tagged[0].GroupId), cloudkit.Deref(tagged[1].GroupId), p.KubernetesTag())
	}
	return err
}
