package aws

import (
	"context"
	"encoding/base64"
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
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

// A managed pool keeps one launch template, as EKS wants, with a version for each revision. The node
// group's revisionTag is set before an update to that revision is asked for, and updateTag after.
const updateTag = tagPrefix + "update"

func (n names) nodegroupOf(pool string) string     { return pool + "-" + n.ID }
func (n names) managedTemplate(pool string) string { return n.of(pool) + managedSuffix }

const managedSuffix = ".managed"

// describeNodegroup returns the zero value for one that does not exist.
func (s *site) describeNodegroup(ctx context.Context, name string) (ekstypes.Nodegroup, error) {
	out, err := s.eks.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &s.HostedName, NodegroupName: &name})
	return value(value(out).Nodegroup), unlessAbsent(err)
}

func (s *site) ownNodegroups(ctx context.Context) ([]string, error) {
	all, err := collect(ctx, eks.NewListNodegroupsPaginator(s.eks, &eks.ListNodegroupsInput{ClusterName: &s.HostedName}), func(page *eks.ListNodegroupsOutput) []string { return page.Nodegroups })
	return keep(all, func(name string) bool { return strings.HasSuffix(name, s.nodegroupOf("")) }), unlessAbsent(err)
}

// templateVersions has each version's revision, by its number.
func (s *site) templateVersions(ctx context.Context, pool string) (map[string]string, error) {
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateName: new(s.managedTemplate(pool))}
	found, err := collect(ctx, ec2.NewDescribeLaunchTemplateVersionsPaginator(s.ec2, in),
		func(page *ec2.DescribeLaunchTemplateVersionsOutput) []ec2types.LaunchTemplateVersion {
			return page.LaunchTemplateVersions
		})
	revisions := map[string]string{}
	for _, v := range found {
		revisions[fmt.Sprint(value(v.VersionNumber))] = value(v.VersionDescription)
	}
	return revisions, unlessAbsent(err)
}

func busy(n ekstypes.Nodegroup) bool {
	return n.Status == ekstypes.NodegroupStatusCreating || n.Status == ekstypes.NodegroupStatusUpdating
}

// stillborn groups can only be deleted.
func stillborn(n ekstypes.Nodegroup) bool {
	return n.Status == ekstypes.NodegroupStatusCreateFailed || n.Status == ekstypes.NodegroupStatusDeleting
}

func stillbornAdvice(n ekstypes.Nodegroup) string {
	return "EKS could not create the node group: " + nodegroupIssues(n) + ". The next `drover up` makes it anew if it has no node, and otherwise rename the pool"
}

func nodegroupIssues(n ekstypes.Nodegroup) string {
	return strings.Join(each(value(n.Health).Issues, func(i ekstypes.Issue) string { return string(i.Code) + ": " + value(i.Message) }), "; ")
}

func (s *site) reportManaged(ctx context.Context, g group) (nodegroup.Group, error) {
	reported := nodegroup.Group{GroupSpec: nodegroup.GroupSpec{Name: g.pool(), Role: nodegroup.Worker}, Strategy: nodegroup.Delegated, Desired: g.desired()}
	n, err := s.describeNodegroup(ctx, g.tags[nodegroupTag])
	if err != nil {
		return reported, err
	}
	reported.Revision, reported.Updating = n.Tags[revisionTag], busy(n)
	if reported.Min, reported.Max = g.bounds(); reported.Updating {
		// EKS stretches them as it rolls.
		_, _ = fmt.Sscanf(g.tags[boundsTag], "%d-%d", &reported.Min, &reported.Max)
	}
	switch update := n.Tags[updateTag]; {
	case reported.Updating:
	case n.Status == ekstypes.NodegroupStatusCreateFailed:
		reported.Failure = stillbornAdvice(n)
	case update == asking:
		// A run was cut off around asking for it, so the engine must ask again.
		versions, err := s.templateVersions(ctx, g.pool())
		if reported.Revision = versions[value(value(n.LaunchTemplate).Version)]; reported.Revision == n.Tags[revisionTag] {
			reported.Revision = "unfinished"
		}
		return reported, err
	case update != "":
		out, err := s.eks.DescribeUpdate(ctx, &eks.DescribeUpdateInput{Name: &s.HostedName, NodegroupName: n.NodegroupName, UpdateId: &update})
		switch u := value(value(out).Update); u.Status {
		case ekstypes.UpdateStatusInProgress:
			reported.Updating = true
		case ekstypes.UpdateStatusFailed, ekstypes.UpdateStatusCancelled:
			if reported.Failure = updateFailure(u); !s.eksGroups().hasAsked(update) {
				// That was an earlier run's, and what stood in its way may have gone.
				reported.Revision = "whose " + reported.Failure
			}
		}
		if unlessAbsent(err) != nil {
			return reported, err
		}
	}
	if reported.Failure == "" && len(g.members()) < g.desired() {
		reported.Failure, err = s.launchFailure(ctx, g, value(n.ModifiedAt))
	}
	return reported, err
}

const asking = "asking"

func (l *layout) putNodegroup(ctx context.Context, wanted provider.GroupConfig) error {
	defer l.changed()
	d, err := l.design(ctx, wanted)
	if err != nil {
		return err
	}
	template, err := l.putVersion(ctx, d)
	if err != nil {
		return err
	}
	name := l.nodegroupOf(d.Name)
	n, err := l.describeNodegroup(ctx, name)
	if err == nil && stillborn(n) {
		if l.groupOf(d.Name) != l.of(d.Name) {
			// It may have nodes, which only the engine may remove. It reports the failure.
			return either(n.Tags[revisionTag] == d.Revision, nil, errors.New(stillbornAdvice(n)))
		}
		n, err = ekstypes.Nodegroup{}, l.deleteNodegroup(ctx, name)
	}
	if err == nil && n.NodegroupName == nil {
		err = l.createNodegroup(ctx, d, template)
	}
	if err != nil {
		return err
	}
	n, g, err := l.adoptGroup(ctx, d)
	if err != nil {
		return err
	}
	if err := l.boundNodegroup(ctx, d, g); err != nil {
		return err
	}
	if now, err := l.reportManaged(ctx, g); err != nil || now.Revision == d.Revision && n.Tags[updateTag] != asking {
		return err
	}
	return l.rollNodegroup(ctx, d, template)
}

// putVersion finds or makes the template's version for a revision.
func (l *layout) putVersion(ctx context.Context, d design) (*ekstypes.LaunchTemplateSpecification, error) {
	chosen := &ekstypes.LaunchTemplateSpecification{Name: new(l.managedTemplate(d.Name)), Version: new("1")}
	versions, err := l.templateVersions(ctx, d.Name)
	if err != nil {
		return nil, err
	}
	for _, number := range sortedKeys(versions) {
		if chosen.Version = &number; versions[number] == d.Revision {
			return chosen, nil
		}
	}
	data, own := l.managedData(d)
	if len(versions) == 0 {
		_, err := l.ec2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
			LaunchTemplateName: chosen.Name, LaunchTemplateData: data, VersionDescription: &d.Revision, TagSpecifications: own.on(ec2types.ResourceTypeLaunchTemplate),
		})
		return chosen, unless(err, templateExists)
	}
	out, err := l.ec2.CreateLaunchTemplateVersion(ctx, &ec2.CreateLaunchTemplateVersionInput{LaunchTemplateName: chosen.Name, LaunchTemplateData: data, VersionDescription: &d.Revision})
	chosen.Version = new(fmt.Sprint(value(value(value(out).LaunchTemplateVersion).VersionNumber)))
	return chosen, err
}

func (l *layout) managedData(d design) (*ec2types.RequestLaunchTemplateData, tags) {
	// EKS chooses the image and makes the profile, and takes user data only as it is.
	data, own := l.templateData(d, "/dev/xvda")
	data.ImageId, data.UserData = nil, new(base64.StdEncoding.EncodeToString([]byte(d.UserData)))
	if len(d.Instance.Alternatives) > 0 {
		data.InstanceType = ""
	}
	return data, own
}

func (l *layout) managedGroupTags(d design) tags {
	return l.poolTags(d.Name, nodegroup.Worker).with(l.autoscalerHints(d.Name)).with(tags{iamRoleTag: d.InstanceTags[iamRoleTag], boundsTag: d.groupTags()[boundsTag]})
}

func capacityOf(i awsconfig.Instance) ekstypes.CapacityTypes {
	return either(i.Spot != nil, ekstypes.CapacityTypesSpot, ekstypes.CapacityTypesOnDemand)
}

func (l *layout) amiType(ctx context.Context, instance awsconfig.Instance) (ekstypes.AMITypes, error) {
	types, err := l.typesOf(ctx, instance)
	if err != nil {
		return "", err
	}
	arch, gpu := either(architectureOf(types[0]) == "arm64", "ARM_64", "x86_64"), slices.ContainsFunc(types, hasNVIDIA)
	if instance.OS == awsconfig.Bottlerocket {
		return ekstypes.AMITypes("BOTTLEROCKET_" + arch + either(gpu, "_NVIDIA", "")), nil
	}
	return ekstypes.AMITypes("AL2023_" + arch + either(gpu, "_NVIDIA", "_STANDARD")), nil
}

// scalingOf has a maximum of at least one, as EKS wants.
func scalingOf(d design, size int) *ekstypes.NodegroupScalingConfig {
	return &ekstypes.NodegroupScalingConfig{MinSize: new(int32(min(d.Min, size))), MaxSize: new(int32(max(d.Max, size, 1))), DesiredSize: new(int32(size))}
}

func (l *layout) createNodegroup(ctx context.Context, d design, template *ekstypes.LaunchTemplateSpecification) error {
	subnets, err := l.subnetsFor(ctx, d, group{})
	if err != nil {
		return err
	}
	amiType, err := l.amiType(ctx, d.Instance)
	if err != nil {
		return err
	}
	s := l.nodegroupSettingsOf(d.Name)
	in := &eks.CreateNodegroupInput{
		ClusterName: &l.HostedName, NodegroupName: new(l.nodegroupOf(d.Name)), NodeRole: new(l.roleARN(d.InstanceTags[iamRoleTag])), Subnets: subnets,
		LaunchTemplate: template, AmiType: amiType, Version: optional(d.Template.Version), ReleaseVersion: optional(d.Instance.Image), ScalingConfig: scalingOf(d, d.Min),
		CapacityType: capacityOf(d.Instance),
		Labels:       s.labels, Taints: s.taints, UpdateConfig: s.update, NodeRepairConfig: s.repair, Tags: s.tags.with(tags{revisionTag: d.Revision}),
	}
	if len(d.Instance.Alternatives) > 0 {
		in.InstanceTypes = d.Instance.Types()
	}
	return settleEKS(ctx, func() error {
		return settle(ctx, func() error { return unless(errorOf(l.eks.CreateNodegroup(ctx, in)), inUse) })
	})
}

// adoptGroup waits for EKS to make the Auto Scaling group, and marks it as the pool's.
func (l *layout) adoptGroup(ctx context.Context, d design) (n ekstypes.Nodegroup, g group, err error) {
	err = await(ctx, patience, func() (string, error) {
		if n, err = l.describeNodegroup(ctx, l.nodegroupOf(d.Name)); err != nil {
			return "", err
		}
		for _, made := range value(n.Resources).AutoScalingGroups {
			if found, err := l.describeGroups(ctx, foreignGroups{value(made.Name)}.groupQuery()); err != nil || len(found) > 0 {
				g = append(found, g)[0]
				return "", err
			}
		}
		if n.Status == ekstypes.NodegroupStatusCreateFailed {
			return "", errors.New("EKS could not create the node group: " + nodegroupIssues(n))
		}
		return "the node group has no Auto Scaling group", nil
	})
	if err == nil {
		err = l.tagGroup(ctx, g, l.managedGroupTags(d))
	}
	if err == nil {
		l.eksGroups().learn([]group{g})
	}
	return n, g, err
}

func (l *layout) boundNodegroup(ctx context.Context, d design, g group) error {
	right := func(g group) bool {
		wanted := scalingOf(d, g.desired())
		return value(g.MinSize) == *wanted.MinSize && value(g.MaxSize) == *wanted.MaxSize
	}
	if right(g) {
		return nil
	}
	name := new(l.nodegroupOf(d.Name))
	return l.update(ctx, eks.DescribeUpdateInput{NodegroupName: name}, func(ctx context.Context) (*ekstypes.Update, error) {
		// EKS learns late of an autoscaler's change, and would write its own idea of the size back.
		g, err := l.group(ctx, d.Name)
		if err != nil || right(g) {
			return nil, err
		}
		out, err := l.eks.UpdateNodegroupConfig(ctx, &eks.UpdateNodegroupConfigInput{ClusterName: &l.HostedName, NodegroupName: name, ScalingConfig: scalingOf(d, g.desired())})
		return value(out).Update, err
	})
}

// rollNodegroup asks EKS for the update, which keeps to disruption budgets, and does not wait for it.
func (l *layout) rollNodegroup(ctx context.Context, d design, template *ekstypes.LaunchTemplateSpecification) error {
	var n ekstypes.Nodegroup
	err := await(ctx, eksPatience, func() (_ string, err error) {
		n, err = l.describeNodegroup(ctx, l.nodegroupOf(d.Name))
		return either(busy(n), "the node group is "+string(n.Status), ""), err
	})
	if err != nil {
		return err
	}
	machines, err := l.instances(ctx, l.owned(), filter("tag:"+poolTag, d.Name), filter("instance-state-name", "pending", "running"))
	if err != nil {
		return err
	}
	if value(value(n.LaunchTemplate).Version) == *template.Version && !slices.ContainsFunc(machines, func(i instance) bool { return i.tags[revisionTag] != d.Revision }) {
		return l.tagEKS(ctx, n.NodegroupArn, tags{revisionTag: d.Revision, updateTag: ""})
	}
	if err := l.tagEKS(ctx, n.NodegroupArn, tags{revisionTag: d.Revision, updateTag: asking}); err != nil {
		return err
	}
	in := &eks.UpdateNodegroupVersionInput{
		ClusterName: &l.HostedName, NodegroupName: n.NodegroupName, LaunchTemplate: template, Version: optional(d.Template.Version), ReleaseVersion: optional(d.Instance.Image),
	}
	if component.Compare(d.Template.Version, value(n.Version)) < 0 || olderRelease(d.Instance, value(n.ReleaseVersion)) {
		// EKS never goes back on these, so a rollback takes back only the rest.
		in.Version, in.ReleaseVersion = n.Version, n.ReleaseVersion
	}
	out, err := l.eks.UpdateNodegroupVersion(ctx, in)
	if err != nil {
		return err
	}
	l.eksGroups().noteAsked(value(out.Update.Id))
	return l.tagEKS(ctx, n.NodegroupArn, tags{updateTag: value(out.Update.Id)})
}

func (s *site) deleteNodegroup(ctx context.Context, name string) error {
	defer s.changed()
	defer s.eksGroups().forget(strings.TrimSuffix(name, s.nodegroupOf("")))
	asked := false
	return await(ctx, eksPatience, func() (string, error) {
		n, err := s.describeNodegroup(ctx, name)
		switch {
		case err != nil, n.NodegroupName == nil:
			return "", err
		case n.Status == ekstypes.NodegroupStatusDeleteFailed && asked:
			return "", fmt.Errorf("EKS could not delete node group %s: %s", name, nodegroupIssues(n))
		case n.Status != ekstypes.NodegroupStatusDeleting:
			_, err = s.eks.DeleteNodegroup(ctx, &eks.DeleteNodegroupInput{ClusterName: &s.HostedName, NodegroupName: &name})
			asked = err == nil
		}
		return "node group " + name + " is " + string(n.Status), unlessAbsent(unless(err, inUse))
	})
}

// olderRelease leaves out the end of Bottlerocket's, which is a commit and not a date.
func olderRelease(i awsconfig.Instance, than string) bool {
	if i.OS == awsconfig.Bottlerocket {
		return component.Compare(strings.Split(i.Image, "-")[0], strings.Split(than, "-")[0]) < 0
	}
	return component.Compare(i.Image, than) < 0
}

func checkTemplateChange(old, next provider.MachineTemplate) error {
	had, want := awsconfig.InstanceOf(old.Instance), awsconfig.InstanceOf(next.Instance)
	managed := had.Managed
	if managed && want.Managed && had.OS == want.OS && olderRelease(want, had.Image) {
		return fieldError("image", "EKS does not take a managed pool from %s back to %s", had.Image, want.Image)
	}
	return provider.CheckUnchanged(map[string]bool{
		"managed": had.Managed == want.Managed,
		"os":      !managed || had.OS == want.OS, "policies": !managed || old.OwnRole == next.OwnRole, "spot": !managed || (had.Spot == nil) == (want.Spot == nil),
		"alternatives": !managed || len(had.Alternatives)+len(want.Alternatives) == 0 || slices.Equal(had.Types(), want.Types()),
		"zones":        !managed || sameSet(had.Zones, want.Zones), "subnets": !managed || sameSet(had.Subnets, want.Subnets), "publicAddress": !managed || had.PublicAddress == want.PublicAddress,
	})
}
