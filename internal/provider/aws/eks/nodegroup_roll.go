package eks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// A managed pool has one launch template, as EKS requires, with a version for each revision. The node group's
// revision tag is set before an update to that revision is requested, and updateTag after.
const (
	// updateTag has the id of the last update, or updateRequested.
	updateTag       = awsapi.TagPrefix + "update"
	updateRequested = "asking"
	managedSuffix   = ".managed"
)

func (c *Cluster) nodegroupName(pool string) string   { return pool + "-" + c.ID }
func (c *Cluster) managedTemplate(pool string) string { return c.LongName(pool) + managedSuffix }

// describeNodegroup returns the zero value for one that does not exist.
func (c *Cluster) describeNodegroup(ctx context.Context, name string) (ekstypes.Nodegroup, error) {
	out, err := c.EKS.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &c.HostedName, NodegroupName: &name})
	return cloudkit.Deref(cloudkit.Deref(out).Nodegroup), awsapi.IgnoreNotFound(err)
}

// templateRevisions returns the revision of each version of a managed pool's template, by version number.
func (c *Cluster) templateRevisions(ctx context.Context, pool string) (map[string]string, error) {
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateName: new(c.managedTemplate(pool))}
	found, err := awsapi.AllPages(ctx, ec2.NewDescribeLaunchTemplateVersionsPaginator(c.EC2, in),
		func(page *ec2.DescribeLaunchTemplateVersionsOutput) []ec2types.LaunchTemplateVersion {
			return page.LaunchTemplateVersions
		})
	revisions := map[string]string{}
	for _, v := range found {
		revisions[fmt.Sprint(cloudkit.Deref(v.VersionNumber))] = cloudkit.Deref(v.VersionDescription)
	}
	return revisions, awsapi.IgnoreNotFound(err)
}

func templateVersion(n ekstypes.Nodegroup) string {
	return cloudkit.Deref(cloudkit.Deref(n.LaunchTemplate).Version)
}

func isBusy(n ekstypes.Nodegroup) bool {
	return n.Status == ekstypes.NodegroupStatusCreating || n.Status == ekstypes.NodegroupStatusUpdating
}

// isUnusable is true for a node group that can only be deleted.
func isUnusable(n ekstypes.Nodegroup) bool {
	return n.Status == ekstypes.NodegroupStatusCreateFailed || n.Status == ekstypes.NodegroupStatusDeleting
}

func healthIssues(n ekstypes.Nodegroup) string {
	return strings.Join(cloudkit.Map(cloudkit.Deref(n.Health).Issues, func(i ekstypes.Issue) string {
		return string(i.Code) + ": " + cloudkit.Deref(i.Message)
	}), "; ")
}

func createFailure(n ekstypes.Nodegroup) string {
	return "EKS could not create the node group: " + healthIssues(n) + ". The next `drover up` recreates it if it has no node, and otherwise rename the pool"
}

// isOlderRelease ignores the end of Bottlerocket's release names, which is a commit and not a date.
func isOlderRelease(i awsconfig.Instance, than string) bool {
	if i.OS == awsconfig.Bottlerocket {
		return component.Compare(strings.Split(i.Image, "-")[0], strings.Split(than, "-")[0]) < 0
	}
	return component.Compare(i.Image, than) < 0
}

// convertManagedGroup reports a revision that no file has when the engine must request an update again.
func (c *Cluster) convertManagedGroup(ctx context.Context, g awsapi.Group) (nodegroup.Group, error) {
	group := nodegroup.Group{
		GroupSpec: nodegroup.GroupSpec{Name: g.Pool(), Role: nodegroup.Worker}, Strategy: nodegroup.Delegated, Desired: g.Desired(),
	}
	n, err := c.describeNodegroup(ctx, g.Tags[awsapi.NodegroupTag])
	if err != nil {
		return group, err
	}
	group.Revision = n.Tags[awsapi.RevisionTag]
	group.Min, group.Max = asg.Bounds(g, 1)
	switch update := n.Tags[updateTag]; {
	case isBusy(n):
		group.Updating = true
		// EKS widens the real bounds while it rolls.
		_, _ = fmt.Sscanf(g.Tags[asg.BoundsTag], "%d-%d", &group.Min, &group.Max)
	case n.Status == ekstypes.NodegroupStatusCreateFailed:
		group.Failure = createFailure(n)
	case update == updateRequested:
		// A run was interrupted just before or after its request.
		revisions, err := c.templateRevisions(ctx, g.Pool())
		group.Revision = revisions[templateVersion(n)]
		if group.Revision == n.Tags[awsapi.RevisionTag] {
			group.Revision = "unfinished"
		}
		return group, err
	case update != "":
		out, err := c.EKS.DescribeUpdate(ctx, &eks.DescribeUpdateInput{Name: &c.HostedName, NodegroupName: n.NodegroupName, UpdateId: &update})
		if awsapi.IgnoreNotFound(err) != nil {
			return group, err
		}
		switch u := cloudkit.Deref(cloudkit.Deref(out).Update); u.Status {
		case ekstypes.UpdateStatusInProgress:
			group.Updating = true
		case ekstypes.UpdateStatusFailed, ekstypes.UpdateStatusCancelled:
			group.Failure = updateFailure(u)
			if _, byThisRun := c.startedUpdates.Load(update); !byThisRun {
				// Whatever blocked an earlier run's update may be gone.
				group.Revision = "whose " + group.Failure
			}
		}
	}
	if group.Failure == "" {
		group.Failure, err = c.Fleet.LaunchFailure(ctx, g, cloudkit.Deref(n.ModifiedAt))
	}
	return group, err
}

// put creates a node group, or starts its update to a revision.
func (n *nodegroups) put(ctx context.Context, wanted provider.GroupConfig) error {
	l, err := n.pools.LaunchSpec(ctx, wanted)
	if err != nil {
		return err
	}
	version, err := n.putTemplateVersion(ctx, l)
	if err != nil {
		return err
	}
	template := &ekstypes.LaunchTemplateSpecification{Name: new(n.cluster.managedTemplate(l.Name)), Version: &version}
	found, err := n.cluster.describeNodegroup(ctx, n.cluster.nodegroupName(l.Name))
	if isUnusable(found) && n.cluster.selector.hasManagedGroup(l.Name) {
		// It may have nodes, which only the engine may remove. The engine also reports the failure.
		if found.Tags[awsapi.RevisionTag] == l.Revision {
			return nil
		}
		return errors.New(createFailure(found))
	}
	if isUnusable(found) {
		err = n.cluster.deleteNodegroup(ctx, n.cluster.nodegroupName(l.Name))
	}
	if err == nil && (isUnusable(found) || found.NodegroupName == nil) {
		err = n.create(ctx, l, template)
	}
	if err != nil {
		return err
	}
	found, g, err := n.adoptGroup(ctx, l)
	if err != nil {
		return err
	}
	if err := n.setBounds(ctx, l, g); err != nil {
		return err
	}
	now, err := n.cluster.convertManagedGroup(ctx, g)
	if err != nil || now.Revision == l.Revision && found.Tags[updateTag] != updateRequested {
		return err
	}
	return n.startRoll(ctx, l, template)
}

// putTemplateVersion finds or creates the template's version for a revision, and returns its number.
func (n *nodegroups) putTemplateVersion(ctx context.Context, l asg.LaunchSpec) (string, error) {
	revisions, err := n.cluster.templateRevisions(ctx, l.Name)
	number, exists := versionOf(revisions, l.Revision)
	if exists || err != nil {
		return number, err
	}
	name := n.cluster.managedTemplate(l.Name)
	data, tags := n.templateData(l)
	if len(revisions) == 0 {
		return "1", n.pools.CreateTemplate(ctx, name, l.Revision, data, tags)
	}
	in := &ec2.CreateLaunchTemplateVersionInput{LaunchTemplateName: &name, LaunchTemplateData: data, VersionDescription: &l.Revision}
	out, err := n.EC2.CreateLaunchTemplateVersion(ctx, in)
	return fmt.Sprint(cloudkit.Deref(cloudkit.Deref(cloudkit.Deref(out).LaunchTemplateVersion).VersionNumber)), err
}

// adoptGroup waits for EKS to create the Auto Scaling group, and tags it as the pool's.
func (n *nodegroups) adoptGroup(ctx context.Context, l asg.LaunchSpec) (found ekstypes.Nodegroup, g awsapi.Group, err error) {
	err = awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (_ string, err error) {
		found, err = n.cluster.describeNodegroup(ctx, n.cluster.nodegroupName(l.Name))
		for _, created := range cloudkit.Deref(found.Resources).AutoScalingGroups {
			groups, err := n.GroupsNamed(ctx, cloudkit.Deref(created.Name))
			if err != nil {
				return "", err
			}
			if len(groups) > 0 {
				g = groups[0]
				return "", nil
			}
		}
		if found.Status == ekstypes.NodegroupStatusCreateFailed {
			return "", errors.New("EKS could not create the node group: " + healthIssues(found))
		}
		return "the node group has no Auto Scaling group", err
	})
	if err == nil {
		err = n.cluster.Fleet.TagGroup(ctx, g, n.groupTags(l))
	}
	if err == nil {
		n.cluster.selector.add(g)
	}
	return found, g, err
}

// scalingConfig has bounds that include the size, and a maximum of at least one, as EKS requires.
func scalingConfig(bounds nodegroup.GroupSpec, size int) *ekstypes.NodegroupScalingConfig {
	return &ekstypes.NodegroupScalingConfig{
		MinSize: new(int32(min(bounds.Min, size))), MaxSize: new(int32(max(bounds.Max, size, 1))), DesiredSize: new(int32(size)),
	}
}

// updateConfig makes the update that config returns, unless that is nil, and waits for it.
func (n *nodegroups) updateConfig(ctx context.Context, name string, config func() (*eks.UpdateNodegroupConfigInput, error)) error {
	return n.update(ctx, eks.DescribeUpdateInput{NodegroupName: &name}, func(ctx context.Context) (*ekstypes.Update, error) {
		in, err := config()
		if in == nil {
			return nil, err
		}
		in.ClusterName, in.NodegroupName = &n.HostedName, &name
		out, err := n.EKS.UpdateNodegroupConfig(ctx, in)
		return cloudkit.Deref(out).Update, err
	})
}

func (n *nodegroups) setBounds(ctx context.Context, l asg.LaunchSpec, g awsapi.Group) error {
	isCurrent := func(g awsapi.Group) bool {
		wanted := scalingConfig(l.GroupSpec, g.Desired())
		return cloudkit.Deref(g.MinSize) == *wanted.MinSize && cloudkit.Deref(g.MaxSize) == *wanted.MaxSize
	}
	if isCurrent(g) {
		return nil
	}
	return n.updateConfig(ctx, n.cluster.nodegroupName(l.Name), func() (*eks.UpdateNodegroupConfigInput, error) {
		// EKS learns late of an autoscaler's change, and would write its own stale size back.
		g, err := n.cluster.Fleet.Group(ctx, l.Name)
		if err != nil || isCurrent(g) {
			return nil, err
		}
		return &eks.UpdateNodegroupConfigInput{ScalingConfig: scalingConfig(l.GroupSpec, g.Desired())}, nil
	})
}

func (n *nodegroups) scaleToZero(ctx context.Context, g awsapi.Group) error {
	if err := n.pools.ScaleToZero(ctx, g); err != nil || !g.InNodegroup() {
		return err
	}
	// EKS would otherwise put its own minimum back.
	return n.updateConfig(ctx, g.Tags[awsapi.NodegroupTag], func() (*eks.UpdateNodegroupConfigInput, error) {
		return &eks.UpdateNodegroupConfigInput{ScalingConfig: scalingConfig(nodegroup.GroupSpec{}, 0)}, nil
	})
}

// startRoll requests the update, in which EKS respects PodDisruptionBudgets, and does not wait for it.
func (n *nodegroups) startRoll(ctx context.Context, l asg.LaunchSpec, template *ekstypes.LaunchTemplateSpecification) error {
	var found ekstypes.Nodegroup
	err := awsapi.Wait(ctx, updateTimeout, func() (_ string, err error) {
		found, err = n.cluster.describeNodegroup(ctx, n.cluster.nodegroupName(l.Name))
		if isBusy(found) {
			return "the node group is " + string(found.Status), err
		}
		return "", err
	})
	if err != nil {
		return err
	}
	machines, err := n.Instances(ctx, n.Owned(), awsapi.Filter("tag:"+awsapi.PoolTag, l.Name), awsapi.Filter("instance-state-name", "pending", "running"))
	if err != nil {
		return err
	}
	outdated := slices.ContainsFunc(machines, func(i awsapi.Instance) bool { return i.Tags[awsapi.RevisionTag] != l.Revision })
	if templateVersion(found) == *template.Version && !outdated {
		return n.tag(ctx, found.NodegroupArn, cloudkit.Tags{awsapi.RevisionTag: l.Revision, updateTag: ""})
	}
	if err := n.tag(ctx, found.NodegroupArn, cloudkit.Tags{awsapi.RevisionTag: l.Revision, updateTag: updateRequested}); err != nil {
		return err
	}
	in := &eks.UpdateNodegroupVersionInput{
		ClusterName: &n.HostedName, NodegroupName: found.NodegroupName, LaunchTemplate: template,
		Version: cloudkit.NilIfZero(l.Template.Version), ReleaseVersion: cloudkit.NilIfZero(l.Instance.Image),
	}
	olderVersion := component.Compare(l.Template.Version, cloudkit.Deref(found.Version)) < 0
	withControlPlane := olderVersion && l.Template.Version == n.Inputs.RollBackTo
	if !withControlPlane && (olderVersion || isOlderRelease(l.Instance, cloudkit.Deref(found.ReleaseVersion))) {
		// EKS downgrades these only for a rollback of the cluster's version, so a failed change is reverted in all but them.
		in.Version, in.ReleaseVersion = found.Version, found.ReleaseVersion
	}
	out, err := n.EKS.UpdateNodegroupVersion(ctx, in)
	if err != nil {
		return err
	}
	n.cluster.startedUpdates.Store(cloudkit.Deref(out.Update.Id), true)
	return n.tag(ctx, found.NodegroupArn, cloudkit.Tags{updateTag: cloudkit.Deref(out.Update.Id)})
}
