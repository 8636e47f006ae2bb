// Package preflight checks a plan against an AWS account before anything is made, and works out what it costs.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/smithy-go"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/prices"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

const (
	// checkTimeout bounds a check, which may have to list all of a large account's instances.
	checkTimeout = 20 * time.Second
	// noticeTimeout is shorter, since every plan and status waits for the notices.
	noticeTimeout = 5 * time.Second
)

// The kinds of resource that count against a quota, take addresses or are billed, as a plan names them.
const (
	vpcKind             = "vpc"
	addressKind         = "address"
	natKind             = "NAT gateway"
	endpointKind        = "endpoint"
	connectEndpointKind = "Instance Connect Endpoint"
	balancerKind        = "balancer"
	groupKind           = "group"
	eksKind             = "EKS cluster"
	bucketKind          = "bucket"
	storeKeyKind        = "key"
)

// Cluster has the checks of one cluster.
type Cluster struct {
	*infra.Cluster
	// Pools returns those of the latest plan.
	Pools func() *asg.Pools
	// ImageOf is optional. It returns the AMI that stands for a managed pool's release.
	ImageOf func(ctx context.Context, template provider.MachineTemplate) (string, error)
	// Cache is a directory for prices, or empty.
	Cache string
}

// A check looks at one thing, and makes no call unless the run touches that. Its error means that it could not tell.
type check struct {
	subject string
	run     func(context.Context, *checker) error
}

var checks = []check{
	{"the account's plan", checkFreePlan},
	{"the vCPU quotas", checkVCPUs},
	{"the quota of Elastic IP addresses", checkElasticIPs},
	{"the quota of VPCs", checkVPCs},
	{"the quota of Instance Connect Endpoints", checkConnectEndpoints},
	{"which zones offer the machine types", checkOfferings},
	{"the subnets' free addresses", checkAddresses},
	{"the subnets' routes", checkRoutes},
	{"the images", checkImages},
}

// checker is one check's view of a run, and its findings.
type checker struct {
	*asg.Pools
	provider.Findings
	run     provider.Run
	groups  []group
	imageOf func(context.Context, provider.MachineTemplate) (string, error)
}

// group is a pool, the control plane, etcd or the bastion.
type group struct {
	provider.PoolRun
	instance awsconfig.Instance
}

// Check is a provider.Preflight.
func (c Cluster) Check(ctx context.Context, run provider.Run) (all provider.Findings) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	shared := checker{Pools: c.Pools(), run: run, imageOf: c.ImageOf}
	shared.groups = shared.listGroups()
	found := make([]provider.Findings, len(checks))
	var running sync.WaitGroup
	running.Go(func() { all.Cost = shared.cost(ctx, prices.List{Config: c.Config, Cache: c.Cache}) })
	for i, check := range checks {
		running.Go(func() {
			own := shared
			if err := check.run(ctx, &own); err != nil {
				own.warn("%s", couldNotCheck(check.subject, err))
			}
			found[i] = own.Findings
		})
	}
	running.Wait()
	for _, findings := range found {
		all.Refusals = append(all.Refusals, findings.Refusals...)
		all.Warnings = append(all.Warnings, findings.Warnings...)
	}
	return all
}

func couldNotCheck(subject string, err error) string {
	cause := err.Error()
	if failed, is := errors.AsType[smithy.APIError](err); is {
		cause = failed.ErrorCode() + ": " + failed.ErrorMessage()
	}
	switch {
	case errors.Is(err, nodegroup.ErrDenied), awsapi.HasCode(err, "AccessDeniedException"):
		cause = "these credentials lack a permission, which `drover iam-policy` prints (" + cause + ")"
	case errors.Is(err, context.DeadlineExceeded):
		cause = "AWS did not answer in time"
	}
	return "could not check " + subject + ": " + cause
}

func (c *checker) listGroups() []group {
	groups := cloudkit.Map(c.run.Pools, func(pool provider.PoolRun) group { return group{pool, awsconfig.InstanceOf(pool.Template.Instance)} })
	if c.Settings.Bastion == nil {
		return groups
	}
	instance := c.Settings.Bastion.Instance()
	instance.Image = c.run.BastionImage
	bastion := provider.PoolRun{Name: string(nodegroup.Bastion), Role: nodegroup.Bastion, Size: 1, Want: 1, Max: 1}
	bastion.Template.Instance = spec.InstanceOf(instance)
	change, changes := c.change(groupKind, bastion.Name)
	bastion.Untried = changes
	if change.Action == resource.Create {
		bastion.Size = 0
	}
	return append(groups, group{bastion, instance})
}

func (c *checker) change(kind, name string) (resource.Change, bool) {
	return cloudkit.First(c.run.Resources, func(change resource.Change) bool { return change.Kind == kind && change.Name == name })
}

// created returns the names of the resources of a kind that the run creates.
func (c *checker) created(kind string) (names []string) {
	for _, change := range c.run.Resources {
		if change.Kind == kind && change.Action == resource.Create {
			names = append(names, change.Name)
		}
	}
	return names
}

func (c *checker) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

// refuse takes the path of the field to blame.
func (c *checker) refuse(path, format string, args ...any) {
	c.Refusals = append(c.Refusals, c.File.Problem(path, format, args...))
}

// lack reports a shortage, which is only a warning for a repair.
func (c *checker) lack(format string, args ...any) {
	if c.run.Repairs {
		c.warn(format, args...)
	} else {
		c.Refusals = append(c.Refusals, fmt.Errorf(format, args...))
	}
}

// grows is true of a group that gets machines from the run, or that the run lets an autoscaler give more.
func (g group) grows() bool { return g.Launches() > 0 || g.MaxRaised && g.Max > g.Want }

func (c *checker) growing() []group { return cloudkit.Filter(c.groups, group.grows) }

// untried returns the groups that are new, or whose machines change.
func (c *checker) untried() []group {
	return cloudkit.Filter(c.groups, func(g group) bool { return g.Untried })
}

// title names a group in a sentence.
func title(name string) string {
	switch nodegroup.Role(name) {
	case nodegroup.ControlPlane:
		return "the control plane"
	case nodegroup.Etcd:
		return "etcd"
	case nodegroup.Bastion:
		return "the bastion"
	}
	return "pool " + name
}

func (g group) title() string { return title(g.Name) }

// path is that of one of the group's fields in the file.
func (g group) path(field string) string {
	switch g.Role {
	case nodegroup.ControlPlane:
		return "controlPlane." + field
	case nodegroup.Etcd:
		return "etcd." + field
	case nodegroup.Bastion:
		return "aws.bastion." + field
	}
	return "pools." + g.Name + "." + field
}

func (g group) isControl() bool { return g.Role == nodegroup.ControlPlane || g.Role == nodegroup.Etcd }

func typesOf(groups []group) (types []string) {
	for _, g := range groups {
		types = append(types, g.instance.Types()...)
	}
	// A pool that is being deleted has no type.
	return cloudkit.Without(cloudkit.SortedSet(types), []string{""})
}
