package asg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// ownVersion is the only version of a launch template that drover creates for a group of its own.
const ownVersion = "1"

func (f *Fleet) isTemplateOf(pool, template string) bool {
	return strings.HasPrefix(template, f.LongName(pool)+".")
}

// foreignSource names what a group or an instance launches from, unless that is drover's.
func (f *Fleet) foreignSource(g awsapi.Group, configuration *string, template scalingtypes.LaunchTemplateSpecification) string {
	name, version := cloudkit.Deref(template.LaunchTemplateName), cmp.Or(cloudkit.Deref(template.Version), "$Default")
	switch {
	case g.Unmanaged(), g.InNodegroup():
	case cloudkit.Deref(configuration) != "":
		return "the " + configurationName(*configuration)
	case name == "":
	case !f.isTemplateOf(g.Pool(), name):
		return "the launch template " + name
	case version != ownVersion:
		return "version " + version + " of its launch template"
	}
	return ""
}

// TemplateEdit says how someone has changed what a group launches, or is empty.
func (f *Fleet) TemplateEdit(g awsapi.Group) string {
	if source := f.foreignSource(g, g.LaunchConfigurationName, g.Template()); source != "" {
		return "someone pointed it at " + source
	}
	return ""
}

// EditedMembers returns the ids of the instances that a group launched after such an edit.
// They may have the tag of a revision all the same.
func (f *Fleet) EditedMembers(g awsapi.Group) (ids []string) {
	for _, member := range g.Instances {
		if f.foreignSource(g, member.LaunchConfigurationName, cloudkit.Deref(member.LaunchTemplate)) != "" {
			ids = append(ids, cloudkit.Deref(member.InstanceId))
		}
	}
	return ids
}

// joinEdited is joinMachines for groups that may have EditedMembers. Those that lack the cluster's tags are looked up by id,
// because their nodes must be drained too.
func (f *Fleet) joinEdited(ctx context.Context, l *Listing) error {
	edited := slices.Concat(cloudkit.Map(l.ASGs, f.EditedMembers)...)
	if len(edited) == 0 {
		f.joinMachines(l)
		return nil
	}
	for batch := range slices.Chunk(cloudkit.Without(edited, cloudkit.Map(l.Instances, awsapi.Instance.ID)), 200) {
		untagged, err := f.Instances(ctx, awsapi.Filter("instance-id", batch...))
		if err != nil {
			return fmt.Errorf("listing the machines: %w", err)
		}
		l.Instances = append(l.Instances, untagged...)
	}
	f.joinMachines(l)
	for i, m := range l.Machines {
		// One that has a revision's tag is left as its operator wanted it, and reported as drift.
		if slices.Contains(edited, m.ID) && m.Revision == "" {
			l.Machines[i].Revision = nodegroup.EditedRevision
		}
	}
	return nil
}

// readDefaultVersion is that of the group's template, if that is drover's. It is empty for one that is too new to be listed.
func (s GroupSettings) readDefaultVersion(ctx context.Context, g awsapi.Group) (string, error) {
	all, err := s.pools.templates.Get(ctx)
	template, found := findTemplate(all, g.TemplateName())
	if !found || template.DefaultVersionNumber == nil || !s.pools.Fleet.isTemplateOf(s.pool, g.TemplateName()) {
		return "", err
	}
	return fmt.Sprint(*template.DefaultVersionNumber), nil
}

func (g GroupState) defaultEdited() bool { return cmp.Or(g.defaultVersion, ownVersion) != ownVersion }

// defaultVersionFixes leaves the other version in place. Terraform does not manage the default, and no group of drover's follows it.
func (s GroupSettings) defaultVersionFixes(g GroupState) []cloudkit.Fix {
	reason := fmt.Sprintf("someone made version %s its launch template's default: go back to %s", g.defaultVersion, ownVersion)
	return cloudkit.FixIf(g.defaultEdited() && !s.pools.File.External(), reason, func(ctx context.Context) error {
		in := &ec2.ModifyLaunchTemplateInput{LaunchTemplateName: new(g.TemplateName()), DefaultVersion: new(ownVersion)}
		_, err := s.pools.EC2.ModifyLaunchTemplate(ctx, in)
		if errors.Is(err, nodegroup.ErrDenied) {
			// The policies that earlier versions printed do not allow it, and a roll must not wait for a new one.
			return nil
		}
		return awsapi.IgnoreNotFound(err)
	})
}

// Drift names what was added to a group by hand. The group's target groups must be loaded.
func (s GroupSettings) Drift(g GroupState) []resource.Drift {
	edit := cloudkit.DriftIf(g.defaultEdited(), fmt.Sprintf("someone made version %s its launch template's default", g.defaultVersion))
	for i := range edit {
		edit[i].Reverted = !s.pools.File.External()
	}
	return slices.Concat(edit, s.pools.GroupDrift(g.Group, s.loadBalancers()),
		cloudkit.Added("the lifecycle hook %s was added", g.otherHooks...),
		cloudkit.Added("the machine %s comes from a launch template that someone edited", s.pools.Fleet.EditedMembers(g.Group)...))
}

// GroupDrift is the part of Drift that also applies to the group of a managed pool.
func (p *Pools) GroupDrift(g awsapi.Group, loadBalancers []string) []resource.Drift {
	attached := cloudkit.Filter(cloudkit.Without(g.LoadBalancers(), loadBalancers), func(name string) bool {
		return !addedByDrover(g, name) && !p.isOwnTargetGroup(name)
	})
	suspended := cloudkit.Map(g.SuspendedProcesses, func(process scalingtypes.SuspendedProcess) string {
		return cloudkit.Deref(process.ProcessName)
	})
	lifetime := time.Duration(cloudkit.Deref(g.MaxInstanceLifetime)) * time.Second
	return slices.Concat(
		cloudkit.Added("the load balancer %s was attached", attached...),
		cloudkit.Added("its process %s was suspended", cloudkit.Without(suspended, []string{"AZRebalance"})...),
		cloudkit.DriftIf(lifetime > 0, "was given a maximum instance lifetime of "+lifetime.String()),
		cloudkit.DriftIf(g.WarmPoolConfiguration != nil, "was given a warm pool"))
}
