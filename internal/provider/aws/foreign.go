package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
)

const (
	// memberTag is Auto Scaling's own, on each instance.
	memberTag = "aws:autoscaling:groupName"
	// raisedTag has a foreign group's own maximum, and the highest that a roll has given it.
	raisedTag = tagPrefix + "raised"
	// suspendedTag has the processes that a roll has suspended.
	suspendedTag = tagPrefix + "suspended"
	// maxForeignGroups is as many as one call can name.
	maxForeignGroups = 50
)

// rollTags are all that a roll leaves on a foreign group until it is released.
var rollTags = []string{raisedTag, suspendedTag, growingTag, grownTag}

// foreignGroups are known by their names, which are also their pools'.
type foreignGroups []string

func (g foreignGroups) groupQuery() autoscaling.DescribeAutoScalingGroupsInput {
	return autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: g}
}
func (g foreignGroups) instanceQuery() ec2types.Filter     { return filter("tag:"+memberTag, g...) }
func (g foreignGroups) groupOf(pool string) string         { return pool }
func (g foreignGroups) poolOf(group string) (string, bool) { return group, slices.Contains(g, group) }

type foreignFleet struct{ *fleet }

// OpenForeign finds the groups that have one of the names, or all of the tags.
func OpenForeign(ctx context.Context, config sdk.Config, groupNames []string, wantedTags map[string]string) (nodegroup.Driver, error) {
	if config.Region == "" {
		return nodegroup.Driver{}, errors.New("no region is set: add --region, or set AWS_REGION")
	}
	s := connect(config)
	if _, err := s.account(ctx); err != nil {
		return nodegroup.Driver{}, err
	}
	chosen := slices.Clone(groupNames)
	if len(wantedTags) > 0 {
		var query autoscaling.DescribeAutoScalingGroupsInput
		for key, text := range wantedTags {
			query.Filters = append(query.Filters, byTag(key, text).Filters...)
		}
		tagged, err := s.describeGroups(ctx, query)
		if err != nil {
			return nodegroup.Driver{}, err
		}
		if len(tagged) == 0 {
			return nodegroup.Driver{}, fmt.Errorf("no Auto Scaling group in %s has those tags", config.Region)
		}
		chosen = append(chosen, each(tagged, group.name)...)
	}
	slices.Sort(chosen)
	if chosen = slices.Compact(chosen); len(chosen) == 0 || len(chosen) > maxForeignGroups {
		return nodegroup.Driver{}, fmt.Errorf("a roll takes 1 to %d groups, not %d", maxForeignGroups, len(chosen))
	}
	f := newFleet(s, names{Region: config.Region})
	f.holding = foreignGroups(chosen)
	found, err := s.describeGroups(ctx, f.groupQuery())
	if err != nil {
		return nodegroup.Driver{}, err
	}
	var problems []error
	for _, name := range chosen {
		if i := slices.IndexFunc(found, func(g group) bool { return g.name() == name && !g.deleting() }); i < 0 {
			problems = append(problems, fmt.Errorf("there is no Auto Scaling group %q in %s", name, config.Region))
		} else if obstacle := found[i].obstacle(); obstacle != "" {
			problems = append(problems, fmt.Errorf("group %s %s", name, obstacle))
		} else {
			problems = append(problems, s.checkNoRefresh(ctx, name))
		}
	}
	return foreignFleet{f}.driver(), errors.Join(problems...)
}

func (s *services) checkNoRefresh(ctx context.Context, name string) error {
	// The newest comes first, and only one runs at a time.
	out, err := s.scaling.DescribeInstanceRefreshes(ctx, &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: &name, MaxRecords: new(int32(1))})
	for _, refresh := range value(out).InstanceRefreshes {
		if slices.Contains([]string{"Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"}, string(refresh.Status)) {
			return fmt.Errorf("group %s has an instance refresh under way, which drains nothing: cancel it, or let it end", name)
		}
	}
	return err
}

// weighted groups count their capacity in something other than instances.
func (g group) weighted() bool {
	heavy := func(o scalingtypes.LaunchTemplateOverrides) bool {
		return cmp.Or(value(o.WeightedCapacity), "1") != "1"
	}
	return cmp.Or(value(g.DesiredCapacityType), "units") != "units" || slices.ContainsFunc(value(value(g.MixedInstancesPolicy).LaunchTemplate).Overrides, heavy)
}

// obstacle says why a group cannot be rolled as a foreign one, if it cannot.
func (g group) obstacle() string {
	switch {
	case !g.foreign():
		return "belongs to drover's cluster " + g.tags[nameTag] + ": use its file"
	case g.managed():
		return "belongs to the managed node group " + g.tags[nodegroupTag] + ", which EKS rolls"
	case g.WarmPoolConfiguration != nil:
		return "has a warm pool, which would supply old instances"
	case g.weighted():
		return "counts its capacity in weights, and not in instances"
	case g.suspends("Launch"), g.suspends("Terminate"):
		return "has its Launch or Terminate process suspended"
	}
	return ""
}

func (g group) suspends(process string) bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(p scalingtypes.SuspendedProcess) bool { return value(p.ProcessName) == process })
}

// ownMax is a foreign group's maximum without a roll's raise. One that someone else has set since stands.
func (g group) ownMax() int {
	var own, raised int
	most := int(value(g.MaxSize))
	if _, err := fmt.Sscan(g.tags[raisedTag], &own, &raised); err == nil && own < most && most <= raised {
		return own
	}
	return most
}

func (f *fleet) noteRaise(ctx context.Context, g group, most int) error {
	if !g.foreign() {
		return nil
	}
	return f.tagGroup(ctx, g, tags{raisedTag: fmt.Sprint(g.ownMax(), " ", most)})
}

func (f foreignFleet) Hold(ctx context.Context, name string) error {
	return f.withGroup(ctx, name, func(g group) error {
		processes := []string{"AZRebalance"}
		if strings.Contains(value(g.HealthCheckType), "ELB") {
			// It would end a machine that is out of its balancers and not yet drained.
			processes = append(processes, "ReplaceUnhealthy")
		}
		if processes = slices.DeleteFunc(processes, g.suspends); len(processes) == 0 {
			return nil
		}
		noted := slices.Compact(slices.Sorted(slices.Values(append(strings.Fields(g.tags[suspendedTag]), processes...))))
		if err := f.tagGroup(ctx, g, tags{suspendedTag: strings.Join(noted, " ")}); err != nil {
			return err
		}
		return errorOf(f.scaling.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: &name, ScalingProcesses: processes}))
	})
}

// narrow takes back as much of a raised maximum as is not in use, so that no autoscaler takes it.
func (f foreignFleet) narrow(ctx context.Context, g group) error {
	used := g.desired()
	f.remember(g.name(), func(p *poolState) { used += p.launching })
	if most := int32(max(g.ownMax(), used)); most < value(g.MaxSize) {
		return errorOf(f.scaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName, MaxSize: &most}))
	}
	return nil
}

func (f foreignFleet) Release(ctx context.Context, name string) error {
	return f.withGroup(ctx, name, func(g group) error {
		if g.desired() > g.ownMax() {
			return fmt.Errorf("it wants %d machines, and its own maximum is %d; run the same command again", g.desired(), g.ownMax())
		}
		if err := f.narrow(ctx, g); err != nil {
			return err
		}
		if processes := strings.Fields(g.tags[suspendedTag]); len(processes) > 0 {
			if _, err := f.scaling.ResumeProcesses(ctx, &autoscaling.ResumeProcessesInput{AutoScalingGroupName: &name, ScalingProcesses: processes}); err != nil {
				return err
			}
		}
		if left := g.leftByRoll(); len(left) > 0 {
			return errorOf(f.scaling.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: left.forGroup(name)}))
		}
		return nil
	})
}

func (g group) leftByRoll() tags {
	left := tags{}
	for _, key := range rollTags {
		if text, has := g.tags[key]; has {
			left[key] = text
		}
	}
	return left
}

// Remove leaves the group's hooks to whatever answers them.
func (f foreignFleet) Remove(ctx context.Context, id string, shrink bool) error {
	pool, _, err := f.membership(ctx, id)
	if err == nil {
		err = f.dismiss(ctx, id, shrink)
	}
	if err != nil {
		return err
	}
	return f.withGroup(ctx, pool, func(g group) error { return f.narrow(ctx, g) })
}

func (f foreignFleet) List(ctx context.Context) (nodegroup.Inventory, error) {
	l, err := f.list(ctx)
	if err != nil {
		return nodegroup.Inventory{}, err
	}
	launched := make(map[string]tags, len(l.instances))
	for _, i := range l.instances {
		launched[i.id()] = i.tags
	}
	revisions := map[string]string{}
	for _, g := range l.groups {
		sources, newest, err := f.sources(ctx, g)
		if err != nil {
			return nodegroup.Inventory{}, fmt.Errorf("reading the launch template of %s: %w", g.name(), err)
		}
		reported := nodegroup.Group{
			GroupSpec: nodegroup.GroupSpec{Name: g.name(), Role: nodegroup.Worker, Min: int(value(g.MinSize)), Max: g.ownMax(), Revision: strings.Join(sources, " and ")},
			Strategy:  nodegroup.Surge, Desired: g.desired(), Held: len(g.leftByRoll()) > 0,
		}
		if len(g.members()) < g.desired() {
			if reported.Failure, err = f.launchFailure(ctx, g, newest); err != nil {
				return nodegroup.Inventory{}, err
			}
		}
		l.Groups = append(l.Groups, reported)
		for _, member := range g.Instances {
			id := value(member.InstanceId)
			if revisions[id] = sourceOf(member, launched[id]); slices.Contains(sources, revisions[id]) {
				revisions[id] = reported.Revision
			}
		}
	}
	for i, m := range l.Machines {
		l.Machines[i].Revision, l.Machines[i].Boot = revisions[m.ID], nodegroup.BootStatus{Step: "its node to join", Done: true}
	}
	return l.Inventory, nil
}

func templateSource(id, version string) string { return "template " + id + " version " + version }

// sources names what a group launches from now, and says when the newest of that was made. An
// instance type of a mixed group may have a template of its own.
func (f foreignFleet) sources(ctx context.Context, g group) (sources []string, newest time.Time, err error) {
	if name := value(g.LaunchConfigurationName); name != "" {
		return []string{"launch configuration " + name}, newest, nil
	}
	templates := []scalingtypes.LaunchTemplateSpecification{g.template()}
	for _, override := range value(value(g.MixedInstancesPolicy).LaunchTemplate).Overrides {
		if override.LaunchTemplateSpecification != nil {
			templates = append(templates, *override.LaunchTemplateSpecification)
		}
	}
	for _, t := range templates {
		in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: t.LaunchTemplateId, Versions: []string{cmp.Or(value(t.Version), "$Default")}}
		if in.LaunchTemplateId == nil {
			in.LaunchTemplateName = t.LaunchTemplateName
		}
		out, err := f.ec2.DescribeLaunchTemplateVersions(ctx, in)
		if err != nil {
			return nil, newest, err
		}
		for _, version := range out.LaunchTemplateVersions {
			sources = append(sources, templateSource(value(version.LaunchTemplateId), fmt.Sprint(value(version.VersionNumber))))
			if made := value(version.CreateTime); made.After(newest) {
				newest = made
			}
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources), newest, nil
}

// sourceOf names what an instance was launched from. Its tags have a number where its group may say $Latest.
func sourceOf(member scalingtypes.Instance, t tags) string {
	if name := value(member.LaunchConfigurationName); name != "" {
		return "launch configuration " + name
	}
	said := value(member.LaunchTemplate)
	if id := cmp.Or(t["aws:ec2launchtemplate:id"], value(said.LaunchTemplateId)); id != "" {
		return templateSource(id, cmp.Or(t["aws:ec2launchtemplate:version"], value(said.Version)))
	}
	return "a launch configuration or template that is gone"
}

func (f foreignFleet) driver() nodegroup.Driver {
	return nodegroup.Driver{Groups: f, SetMarks: f.SetMarks, Watch: f.Watch, SetBalanced: f.SetBalanced, Console: f.Console, Guard: f}
}
