package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

func (s *site) PutGroup(ctx context.Context, wanted provider.GroupConfig) error {
	if s.file.External() {
		return s.layout().steerGroup(ctx, wanted)
	}
	return s.layout().putGroup(ctx, wanted)
}

func (s *site) DeleteGroup(ctx context.Context, pool string) error {
	if s.file.External() {
		return s.withGroup(ctx, pool, group.checkEmpty)
	}
	return s.fleet.DeleteGroup(ctx, pool)
}

func (l *layout) putGroup(ctx context.Context, wanted provider.GroupConfig) error {
	d, err := l.design(ctx, wanted)
	if err != nil {
		return err
	}
	g, err := l.group(ctx, d.Name)
	if errors.Is(err, nodegroup.ErrNotFound) {
		return l.createGroup(ctx, d)
	} else if err != nil {
		return err
	}
	had, err := l.readTemplate(ctx, g)
	if err != nil {
		return err
	}
	name, former := d.templateName(l.names), value(g.template().LaunchTemplateName)
	if name != former || had.userData != d.UserData {
		if err := l.createTemplate(ctx, d); err != nil {
			return err
		}
	}
	// The template is switched after the machines, since it is what says that they are done. It is
	// done again after, for any that were launched meanwhile.
	retag := func() error { return l.retagMachines(ctx, d, had) }
	if err := retag(); err != nil {
		return err
	}
	subnets, err := l.subnetsFor(ctx, d, g)
	if err != nil {
		return err
	}
	if err := l.tagGroup(ctx, g, d.groupTags()); err != nil {
		return err
	}
	err = l.pointGroup(ctx, d, name, subnets)
	if err != nil || name == former {
		return err
	}
	if strings.HasPrefix(former, l.of("")) {
		err = l.deleteTemplates(ctx, []string{former})
	}
	return errors.Join(err, retag())
}

// pointGroup gives a group a template, and its bounds.
func (l *layout) pointGroup(ctx context.Context, d design, name string, subnets []string) error {
	return settle(ctx, func() error {
		return l.withGroup(ctx, d.Name, func(g group) error {
			in := &autoscaling.UpdateAutoScalingGroupInput{
				AutoScalingGroupName: g.AutoScalingGroupName, VPCZoneIdentifier: new(strings.Join(subnets, ",")),
				// Narrower bounds would change its size.
				MinSize: new(int32(min(d.Min, g.desired()))), MaxSize: new(int32(max(d.Max, g.desired()))),
			}
			in.LaunchTemplate, in.MixedInstancesPolicy = d.source(name)
			return errorOf(l.scaling.UpdateAutoScalingGroup(ctx, in))
		})
	})
}

func (d design) groupTags() tags {
	t := tags{boundsTag: fmt.Sprint(d.Min, "-", d.Max), iamRoleTag: d.InstanceTags[iamRoleTag]}
	if d.Instance.OS != "" {
		t[systemTag] = string(d.Instance.OS)
	}
	return t
}

func (l *layout) createGroup(ctx context.Context, d design) error {
	defer l.changed()
	settings := l.settingsOf(d.Name, d.Role)
	subnets, err := l.subnetsFor(ctx, d, group{})
	if err != nil {
		return err
	}
	balancers, err := l.balancersOf(ctx, settings)
	if err != nil {
		return err
	}
	if err := l.createTemplate(ctx, d); err != nil {
		return err
	}
	name := l.of(d.Name)
	in := &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, MinSize: new(int32(d.Min)), MaxSize: new(int32(d.Max)), DesiredCapacity: new(int32(d.Min)),
		VPCZoneIdentifier: new(strings.Join(subnets, ",")), Tags: settings.tags.with(d.groupTags()).with(tags{addedTag: settings.added(balancers)}).forGroup(name),
		TargetGroupARNs: keep(balancers, isTargetGroup), LoadBalancerNames: settings.ClassicBalancers, TerminationPolicies: settings.TerminationPolicies,
		HealthCheckType: new(settings.healthCheck()), HealthCheckGracePeriod: new(int32(settings.Health.Grace.Seconds())),
	}
	in.LaunchTemplate, in.MixedInstancesPolicy = d.source(d.templateName(l.names))
	if err := settle(ctx, func() error { return unless(errorOf(l.scaling.CreateAutoScalingGroup(ctx, in)), "AlreadyExists") }); err != nil {
		return err
	}
	g, err := l.group(ctx, d.Name)
	if err != nil {
		return err
	}
	state, err := l.readSettings(ctx, g, settings)
	if err != nil {
		return err
	}
	return applyFixes(ctx, l.settingsFixes(state, settings))
}

// source is how a group is given its template: by itself, or with a choice of types and markets.
func (d design) source(name string) (*scalingtypes.LaunchTemplateSpecification, *scalingtypes.MixedInstancesPolicy) {
	template := &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: &name, Version: new("1")}
	spot := d.Instance.Spot
	if spot == nil && len(d.Instance.Alternatives) == 0 {
		return template, nil
	}
	mix := &scalingtypes.InstancesDistribution{
		OnDemandAllocationStrategy: new("prioritized"), SpotAllocationStrategy: new("price-capacity-optimized"),
		OnDemandBaseCapacity: new(int32(0)), OnDemandPercentageAboveBaseCapacity: new(int32(100)),
	}
	if spot != nil {
		mix.OnDemandBaseCapacity, mix.OnDemandPercentageAboveBaseCapacity = new(int32(spot.OnDemandBase)), new(int32(spot.OnDemandPercent))
	}
	return nil, &scalingtypes.MixedInstancesPolicy{InstancesDistribution: mix, LaunchTemplate: &scalingtypes.LaunchTemplate{
		LaunchTemplateSpecification: template,
		Overrides: each(d.Instance.Types(), func(name string) scalingtypes.LaunchTemplateOverrides {
			return scalingtypes.LaunchTemplateOverrides{InstanceType: &name}
		}),
	}}
}

func (l *layout) design(ctx context.Context, wanted provider.GroupConfig) (design, error) {
	d := design{GroupConfig: wanted, Instance: awsconfig.InstanceOf(wanted.Template.Instance)}
	firewall, err := l.firewallFor(ctx, wanted.Role)
	if err != nil {
		return d, err
	}
	d.SecurityGroups = append([]string{firewall}, keep(d.Instance.SecurityGroups, func(id string) bool { return id != firewall })...)
	if l.HostedName != "" && len(d.SecurityGroups) > 1 {
		// Controllers give up on the balancers of a node that has two groups with the cluster's tag.
		tagged, err := l.securityGroups(ctx, filter("group-id", d.SecurityGroups[1:]...), filter("tag-key", l.kubernetesTag()))
		if err != nil {
			return d, err
		} else if len(tagged) > 1 {
			return d, l.file.Problem("pools."+d.Name+".securityGroups", "%s and %s both have the tag %s, and a node may have one such", value(tagged[0].GroupId), value(tagged[1].GroupId), l.kubernetesTag())
		}
		d.SecurityGroups = d.SecurityGroups[len(tagged):]
	}
	d.InstanceTags = tags(wanted.Tags).with(wanted.Template.FixedTags).with(l.poolTags(wanted.Name, wanted.Role)).with(tags{revisionTag: wanted.Revision})
	if handled(d.Instance) {
		d.InstanceTags[l.handledTag()] = "true"
	}
	if _, named := d.InstanceTags["Name"]; !named {
		d.InstanceTags["Name"], d.InstanceTags[namedTag] = l.Name+"-"+wanted.Name, "true"
	}
	switch {
	case wanted.Role == nodegroup.Bastion:
		delete(d.InstanceTags, l.kubernetesTag())
	case d.Instance.InstanceProfile != "":
		role, err := l.profileRole(ctx, d.Instance.InstanceProfile)
		if err != nil {
			return d, err
		}
		d.Profile, d.InstanceTags[iamRoleTag] = d.Instance.InstanceProfile, value(role.RoleName)
	case d.Instance.Managed:
		d.InstanceTags[iamRoleTag] = l.nodeRole(wanted.Name, wanted.Template)
	default:
		if d.Profile = l.iamName(string(wanted.Role)); wanted.Template.OwnRole {
			d.Profile = l.poolRole(wanted.Name)
		}
		d.InstanceTags[iamRoleTag] = d.Profile
	}
	return d, nil
}

func (l *layout) firewallFor(ctx context.Context, role nodegroup.Role) (string, error) {
	if l.HostedName != "" {
		_, err := l.cluster.need(ctx)
		return l.clusterFirewall(), err
	}
	firewall, err := l.firewallOf(role).need(ctx)
	return value(firewall.GroupId), err
}

func (n names) poolTags(pool string, role nodegroup.Role) tags {
	return tags{clusterTag: n.ID, nameTag: n.Name, poolTag: pool, roleTag: string(role), n.kubernetesTag(): "owned"}
}

// subnetsFor returns the subnets of a group, which is zero if it is yet to be made.
func (l *layout) subnetsFor(ctx context.Context, d design, g group) ([]string, error) {
	if len(d.Instance.Subnets) > 0 {
		return d.Instance.Subnets, nil
	}
	if err := l.subnetList().look(ctx); err != nil {
		return nil, err
	}
	subnets, zones := l.subnets(d.Instance.PublicAddress), d.Instance.Zones
	if len(subnets) > 0 && (d.Role == nodegroup.ControlPlane && l.file.ControlPlane.Size == 1 || d.Role == nodegroup.Etcd && value(l.file.Etcd).Size == 1) {
		// A sole machine's successor must be in the zone of its volume.
		if zones = each(g.members(), func(i scalingtypes.Instance) string { return value(i.AvailabilityZone) }); len(zones) == 0 {
			zones = g.AvailabilityZones
		}
		if len(zones) == 0 {
			zones = []string{value(subnets[0].AvailabilityZone)}
		}
	}
	subnets = keep(subnets, func(s ec2types.Subnet) bool {
		return len(zones) == 0 || slices.Contains(zones, value(s.AvailabilityZone))
	})
	if len(subnets) == 0 {
		return nil, fmt.Errorf("the cluster has no subnet for it in %s", cmp.Or(strings.Join(zones, " or "), "any zone"))
	}
	return each(subnets, func(s ec2types.Subnet) string { return value(s.SubnetId) }), nil
}

// retagMachines gives a pool's instances, with their own disks and interfaces, the file's tags.
func (l *layout) retagMachines(ctx context.Context, d design, had template) error {
	wanted := tags(d.Tags).with(tags{"Name": d.InstanceTags["Name"]})
	former := had.userTags().with(tags{"Name": had.tags["Name"]})
	set, remove := wanted.against(former, func(string) bool { return true })
	if len(set)+len(remove) == 0 {
		return nil
	}
	instances, err := l.instances(ctx, l.owned(), filter("tag:"+poolTag, d.Name), notTerminated)
	var ids []string
	for _, i := range instances {
		ids = append(ids, i.id())
		for _, device := range i.BlockDeviceMappings {
			if volume := value(device.Ebs); value(volume.DeleteOnTermination) {
				ids = append(ids, value(volume.VolumeId))
			}
		}
		for _, link := range i.NetworkInterfaces {
			if value(value(link.Attachment).DeviceIndex) == 0 {
				ids = append(ids, value(link.NetworkInterfaceId))
			}
		}
	}
	for batch := range slices.Chunk(ids, 200) {
		if err == nil {
			err = l.retagEC2(ctx, batch, set, remove)
		}
	}
	return err
}

func (s *services) retagEC2(ctx context.Context, ids []string, set tags, remove []string) (err error) {
	if len(set) > 0 {
		_, err = s.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: set.forEC2()})
	}
	if err == nil && len(remove) > 0 {
		_, err = s.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: each(remove, func(key string) ec2types.Tag { return ec2types.Tag{Key: &key} })})
	}
	return err
}

func (f *fleet) DeleteGroup(ctx context.Context, pool string) error {
	return f.withGroup(ctx, pool, func(g group) error {
		if err := g.checkEmpty(); err != nil {
			return err
		}
		return f.destroyGroup(ctx, g)
	})
}

func (g group) checkEmpty() error {
	if g.desired()+len(g.members()) > 0 {
		return fmt.Errorf("group %s still has machines", g.name())
	}
	return nil
}

// destroyGroup ends a group, its machines and its template, without waiting for any hook.
func (f *fleet) destroyGroup(ctx context.Context, g group) error {
	defer f.changed()
	err := release(ctx, func() error {
		if g.deleting() {
			return nil
		}
		return errorOf(f.scaling.DeleteAutoScalingGroup(ctx, &autoscaling.DeleteAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName, ForceDelete: new(true)}))
	})
	if ids := each(g.Instances, func(i scalingtypes.Instance) string { return value(i.InstanceId) }); err == nil {
		// The group would first wait out its balancers' delay.
		err = f.terminateAll(ctx, ids)
	}
	if err != nil {
		return err
	}
	err = await(ctx, patience, func() (string, error) {
		left, err := f.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{g.name()}})
		if len(left) > 0 {
			return "group " + g.name() + " is still being deleted", err
		}
		return "", err
	})
	if name := value(g.template().LaunchTemplateName); err == nil && strings.HasPrefix(name, f.of("")) {
		return f.deleteTemplates(ctx, []string{name})
	}
	return err
}

func (f *fleet) terminateAll(ctx context.Context, ids []string) error {
	for batch := range slices.Chunk(ids, 200) {
		if _, err := f.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: batch}); unlessAbsent(err) != nil {
			return err
		}
	}
	return nil
}
