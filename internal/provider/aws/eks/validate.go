package eks

import (
	"cmp"
	"context"
	"slices"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// userDataMargin is room for a new cluster's CA certificates, which are not known yet, and for what EKS adds to the
// user data of a managed pool.
const userDataMargin = 2048

// Validate implements provider.Cluster.
func (c *Cluster) Validate(groups []provider.GroupConfig) error {
	if c.HostedName != clusterName(c.File) || c.attached() != c.File.Attached() {
		return c.File.Problem("eks.cluster", "these pools are in the EKS cluster %s, and cannot move; nor can a cluster change between drover's and attached", c.HostedName)
	}
	if c.attached() && c.wantsSSH() && len(c.ExistingVPC.Private) == 0 {
		return c.File.Problem("eks.ssh", "the Instance Connect Endpoint needs a private subnet, and %s has none", c.HostedName)
	}
	for _, g := range groups {
		instance, subnets := awsconfig.InstanceOf(g.Template.Instance), cloudkit.Deref(c.ExistingVPC).Private
		if instance.PublicAddress {
			subnets = cloudkit.Deref(c.ExistingVPC).Public
		}
		if c.attached() && len(instance.Subnets)+len(subnets) == 0 {
			return c.File.Problem("pools."+g.Name, "none of the subnets of %s suits pool %s: list its subnets, and with public ones set publicAddress", c.HostedName, g.Name)
		}
	}
	ownLimit := asg.UserDataLimit{Margin: userDataMargin}
	if c.Placement().Hosting.CACertificate != "" {
		ownLimit.Margin = 0
	}
	selfManaged := slices.DeleteFunc(slices.Clone(groups), isManaged)
	return cmp.Or(asg.Validate(c.Cluster, selfManaged, ownLimit),
		asg.Validate(c.Cluster, cloudkit.Filter(groups, isManaged), asg.UserDataLimit{Margin: userDataMargin, Uncompressed: isManaged}))
}

func isManaged(group provider.GroupConfig) bool {
	return awsconfig.InstanceOf(group.Template.Instance).Managed
}

// ValidateChange is for provider.PoolRules.
func (c *Cluster) ValidateChange(change provider.PoolChange) (problems spec.Problems) {
	managed := func(t *provider.PoolTemplate) bool { return t != nil && awsconfig.InstanceOf(t.Instance).Managed }
	if !change.Exists && managed(change.New) && component.Compare(change.New.Version, change.NextVersion) < 0 {
		problems = append(problems, c.File.Problem("pools."+change.Name,
			"a new managed pool must have the control plane's version: set `kubernetes: %s`", change.NextVersion))
	}
	skewed := change.OldestVersion != "" && (change.OldestVersion != change.RunningVersion || change.NewestVersion != change.RunningVersion)
	if managed(change.Old) && change.Upgrading && skewed {
		problems = append(problems, c.File.Problem("kubernetes",
			"the cloud upgrades a cluster only once its managed pools run %s too, and pool %s runs %s: run `drover up` with %[1]s first",
			change.RunningVersion, change.Name, change.OldestVersion))
	}
	if change.Old == nil || change.New == nil {
		return problems
	}
	err := checkTemplateChange(*change.Old, *change.New, change.RollingBack)
	return slices.Concat(problems, provider.NeedsNewPool(c.File.Cluster, change.Name, err), asg.ValidateSpotChange(c.File, change))
}

// checkTemplateChange returns a *provider.FieldError for what EKS cannot change in a node group.
func checkTemplateChange(oldTemplate, newTemplate provider.PoolTemplate, rollingBack bool) error {
	old, next := awsconfig.InstanceOf(oldTemplate.Instance), awsconfig.InstanceOf(newTemplate.Instance)
	if !old.Managed {
		return provider.CheckUnchanged(map[string]bool{"managed": !next.Managed})
	}
	olderRelease := next.Managed && old.OS == next.OS && isOlderRelease(next, old.Image)
	if olderRelease && !rollingBack {
		return provider.FieldErrorf("image", "EKS does not take a managed pool from %s back to %s", old.Image, next.Image)
	}
	err := provider.CheckUnchanged(map[string]bool{
		"managed": next.Managed, "os": old.OS == next.OS, "policies": oldTemplate.OwnRole == newTemplate.OwnRole,
		"spot": (old.Spot == nil) == (next.Spot == nil), "publicAddress": old.PublicAddress == next.PublicAddress,
		"zones": cloudkit.SameItems(old.Zones, next.Zones), "subnets": cloudkit.SameItems(old.Subnets, next.Subnets),
		"alternatives": len(old.Alternatives)+len(next.Alternatives) == 0 || slices.Equal(old.Types(), next.Types()),
	})
	if err == nil && oldTemplate.Arch != newTemplate.Arch {
		return provider.FieldErrorf("machine", "a managed pool cannot change its architecture, or whether it has GPUs")
	}
	return err
}

// OpenReplaced opens the group that a pool replaces, with clients that have no ownership guard. It refuses a group
// whose load balancers would be left with no machine.
func OpenReplaced(ctx context.Context, clients *awsapi.Clients, pool awsconfig.Pool) (none nodegroup.Driver, err error) {
	found, err := clients.GroupsNamed(ctx, pool.Replaces)
	if len(found) == 0 || found[0].Deleting() {
		return none, cmp.Or(err, nodegroup.ErrNotFound)
	}
	g := found[0]
	if err := asg.CheckRollable(g); err != nil {
		return none, provider.FieldErrorf("replaces", "%v", err)
	}
	if lost := cloudkit.Without(g.LoadBalancers(), slices.Concat(pool.TargetGroups, pool.ClassicBalancers)); len(lost) > 0 && g.Desired() > 0 {
		return none, provider.FieldErrorf("replaces", "group %s serves %s, which the pool would not: add that to its targetGroups or classicBalancers, or detach it from the group", g.Name(), lost[0])
	}
	return asg.UnmanagedDriver(clients, g.Name()), asg.CheckNoRefresh(ctx, clients, g.Name())
}
