package asg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// OSTag has the operating system of a group's machines, if the file chooses one.
const OSTag = awsapi.TagPrefix + "os"

// Pools creates, updates and deletes the Auto Scaling groups of one stack. It is a provider.Groups.
type Pools struct {
	*infra.Network
	PoolOptions
	templates *cloudkit.Lazy[[]ec2types.LaunchTemplate]
}

// PoolOptions are what Pools needs from its provider.
type PoolOptions struct {
	Fleet   *Fleet
	Catalog *Catalog
	// Complete sets a launch spec's SecurityGroups, and whatever else is specific to the provider.
	Complete func(context.Context, *LaunchSpec) error
	// OwnTargetGroups has the wanted target groups of the cluster's load balancers, by their machines' role.
	OwnTargetGroups map[nodegroup.Role][]TargetGroup
}

// TargetGroup is a resource whose id is a target group's ARN.
type TargetGroup interface {
	ID() string
	// CheckExists loads it.
	CheckExists(ctx context.Context) error
}

// NewPools adds no resource.
func NewPools(network *infra.Network, options PoolOptions) *Pools {
	return &Pools{network, options, cloudkit.NewLazy(network.LaunchTemplates)}
}

// PutGroup implements provider.Groups.
func (p *Pools) PutGroup(ctx context.Context, wanted provider.GroupConfig) error {
	l, g, err := p.Resolve(ctx, wanted)
	switch {
	case err != nil:
		return err
	case p.File.External():
		return p.SelectExportedTemplate(ctx, l, g)
	case g.Name() == "":
		return p.createGroup(ctx, l)
	}
	return p.updateGroup(ctx, l, g)
}

var errNotExported = errors.New("it does not exist, and the infrastructure is external: run `drover export terraform`, and apply that")

// Resolve returns a group's launch spec, and the group, which is zero if drover has yet to create it.
func (p *Pools) Resolve(ctx context.Context, wanted provider.GroupConfig) (l LaunchSpec, g awsapi.Group, err error) {
	l, err = p.LaunchSpec(ctx, wanted)
	if err != nil {
		return l, g, err
	}
	g, err = p.Fleet.Group(ctx, l.Name)
	if !errors.Is(err, nodegroup.ErrNotFound) {
		return l, g, err
	}
	if p.File.External() {
		return l, g, fmt.Errorf("group %s: %w", l.Name, errNotExported)
	}
	return l, g, nil
}

// GroupTags are the group's tags that follow from its launch spec.
func (l LaunchSpec) GroupTags() cloudkit.Tags {
	tags := cloudkit.Tags{BoundsTag: fmt.Sprint(l.Min, "-", l.Max), awsapi.IAMRoleTag: l.InstanceTags[awsapi.IAMRoleTag]}
	if l.Instance.OS != "" {
		tags[OSTag] = string(l.Instance.OS)
	}
	return tags
}

// launchSource refers to a template directly, or through a policy with a choice of instance types and Spot.
func (l LaunchSpec) launchSource(name string) (*scalingtypes.LaunchTemplateSpecification, *scalingtypes.MixedInstancesPolicy) {
	template := &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: &name, Version: new("1")}
	if l.Instance.Spot == nil && len(l.Instance.Alternatives) == 0 {
		return template, nil
	}
	spot := cmp.Or(l.Instance.Spot, &awsconfig.Spot{OnDemandPercent: 100})
	overrides := cloudkit.Map(l.Instance.Types(), func(name string) scalingtypes.LaunchTemplateOverrides {
		return scalingtypes.LaunchTemplateOverrides{InstanceType: &name}
	})
	return nil, &scalingtypes.MixedInstancesPolicy{
		InstancesDistribution: &scalingtypes.InstancesDistribution{
			OnDemandAllocationStrategy: new("prioritized"), SpotAllocationStrategy: new("price-capacity-optimized"),
			OnDemandBaseCapacity: new(int32(spot.OnDemandBase)), OnDemandPercentageAboveBaseCapacity: new(int32(spot.OnDemandPercent)),
		},
		LaunchTemplate: &scalingtypes.LaunchTemplate{LaunchTemplateSpecification: template, Overrides: overrides},
	}
}

func (p *Pools) createGroup(ctx context.Context, l LaunchSpec) error {
	defer p.Fleet.Changed()
	settings := p.GroupSettings(l.Name, l.Role)
	subnets, err := p.SubnetsFor(ctx, l, awsapi.Group{})
	if err != nil {
		return err
	}
	if err := cloudkit.ForEach(settings.targetGroups, func(g TargetGroup) error { return g.CheckExists(ctx) }); err != nil {
		return err
	}
	if err := p.createTemplate(ctx, l); err != nil {
		return err
	}
	name, loadBalancers := p.LongName(l.Name), settings.loadBalancers()
	in := &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, MinSize: new(int32(l.Min)), MaxSize: new(int32(l.Max)), DesiredCapacity: new(int32(l.Min)),
		VPCZoneIdentifier: new(strings.Join(subnets, ",")), TerminationPolicies: settings.TerminationPolicies,
		TargetGroupARNs: cloudkit.Filter(loadBalancers, isTargetGroup), LoadBalancerNames: settings.ClassicBalancers,
		HealthCheckType: new(settings.healthCheck()), HealthCheckGracePeriod: new(int32(settings.Health.Grace.Seconds())),
		Tags: toGroupTags(name, settings.tags.With(l.GroupTags()).With(cloudkit.Tags{addedTag: settings.added(loadBalancers)})),
	}
	in.LaunchTemplate, in.MixedInstancesPolicy = l.launchSource(l.templateName(p.Names))
	err = awsapi.RetryNotFound(ctx, func() error { return cloudkit.Err(p.AutoScaling.CreateAutoScalingGroup(ctx, in)) })
	if awsapi.IgnoreCodes(err, "AlreadyExists") != nil {
		return err
	}
	g, err := p.Fleet.awaitGroup(ctx, l.Name)
	if err != nil {
		return err
	}
	state, err := settings.Read(ctx, g)
	if err != nil {
		return err
	}
	return p.Apply(ctx, settings.Fixes(state))
}

func (p *Pools) updateGroup(ctx context.Context, l LaunchSpec, g awsapi.Group) error {
	current, err := p.Fleet.ReadTemplate(ctx, g)
	if err != nil {
		return err
	}
	name := l.templateName(p.Names)
	if name != g.TemplateName() || current.userData != l.UserData {
		switch err := p.createTemplate(ctx, l); {
		case errors.Is(err, provider.ErrNoImage) && revisionOf(g.TemplateName()) == l.Revision:
			// The group can launch nothing, and must still shrink, or be rolled to another image.
			name = g.TemplateName()
		case err != nil:
			return err
		}
	}
	// Machines are retagged before the template is switched, because the template records that they are done.
	if err := p.retagMachines(ctx, l, current); err != nil {
		return err
	}
	subnets, err := p.SubnetsFor(ctx, l, g)
	if err != nil {
		return err
	}
	if err := p.Fleet.TagGroup(ctx, g, l.GroupTags()); err != nil {
		return err
	}
	if err := p.setTemplate(ctx, l, name, subnets); err != nil || name == g.TemplateName() || !p.Fleet.isTemplateOf(l.Name, g.TemplateName()) {
		return err
	}
	// Machines may have been launched from the old template meanwhile.
	return errors.Join(p.Fleet.DeleteTemplate(ctx, g.TemplateName()), p.retagMachines(ctx, l, current))
}

// SelectExportedTemplate updates a group that Terraform manages. It changes only what an export leaves to rolls.
func (p *Pools) SelectExportedTemplate(ctx context.Context, l LaunchSpec, g awsapi.Group) error {
	current, err := p.Fleet.ReadTemplate(ctx, g)
	if err != nil {
		return err
	}
	templates, err := p.LaunchTemplates(ctx)
	if err != nil {
		return err
	}
	name := l.templateName(p.Names)
	if _, exported := findTemplate(templates, name); !exported {
		if _, inFile := p.File.Pools[l.Name]; inFile || l.Role != nodegroup.Worker {
			return fmt.Errorf("launch template %s: %w", name, errNotExported)
		}
		// A pool that is being emptied keeps the template that it has.
		name = g.TemplateName()
	}
	subnets, err := p.SubnetsFor(ctx, l, g)
	if err != nil {
		return err
	}
	if err := p.retagMachines(ctx, l, current); err != nil {
		return err
	}
	if err := p.setTemplate(ctx, l, name, subnets); err != nil {
		return err
	}
	return p.retagMachines(ctx, l, current)
}

// setTemplate gives a group its template, subnets and bounds.
func (p *Pools) setTemplate(ctx context.Context, l LaunchSpec, name string, subnets []string) error {
	return awsapi.RetryNotFound(ctx, func() error {
		return p.Fleet.withGroup(ctx, l.Name, func(g awsapi.Group) error {
			in := &autoscaling.UpdateAutoScalingGroupInput{
				AutoScalingGroupName: g.AutoScalingGroupName, VPCZoneIdentifier: new(strings.Join(subnets, ",")),
				// Narrower bounds would change its size.
				MinSize: new(int32(min(l.Min, g.Desired()))), MaxSize: new(int32(max(l.Max, g.Desired()))),
			}
			in.LaunchTemplate, in.MixedInstancesPolicy = l.launchSource(name)
			_, err := p.AutoScaling.UpdateAutoScalingGroup(ctx, in)
			if name == g.TemplateName() && awsapi.HasMessage(err, "the image id", "invalidamiid") {
				// AWS checks a template that is named, even one that the group has and whose image is gone.
				in = &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: in.AutoScalingGroupName, MinSize: in.MinSize, MaxSize: in.MaxSize}
				_, err = p.AutoScaling.UpdateAutoScalingGroup(ctx, in)
			}
			return err
		})
	})
}

// retagMachines gives the file's tags to a pool's instances, and to their own disks and network interfaces.
func (p *Pools) retagMachines(ctx context.Context, l LaunchSpec, current Template) error {
	wanted := cloudkit.Tags(l.Tags).With(cloudkit.Tags{"Name": l.InstanceTags["Name"]})
	set, remove := wanted.Diff(awsapi.UserTags(current.Tags).With(cloudkit.Tags{"Name": current.Tags["Name"]}), func(string) bool { return true })
	if len(set)+len(remove) == 0 {
		return nil
	}
	instances, err := p.Instances(ctx, p.Owned(), awsapi.Filter("tag:"+awsapi.PoolTag, l.Name), awsapi.NotTerminated)
	var ids []string
	for _, i := range instances {
		ids = append(ids, i.ID())
		for _, device := range i.BlockDeviceMappings {
			if volume := cloudkit.Deref(device.Ebs); cloudkit.Deref(volume.DeleteOnTermination) {
				ids = append(ids, cloudkit.Deref(volume.VolumeId))
			}
		}
		for _, eni := range i.NetworkInterfaces {
			if cloudkit.Deref(cloudkit.Deref(eni.Attachment).DeviceIndex) == 0 {
				ids = append(ids, cloudkit.Deref(eni.NetworkInterfaceId))
			}
		}
	}
	for batch := range slices.Chunk(ids, 200) {
		if err := p.UpdateEC2Tags(ctx, batch, set, remove); err != nil {
			return err
		}
	}
	return err
}

// DeleteGroup implements provider.Groups.
func (p *Pools) DeleteGroup(ctx context.Context, pool string) error {
	return p.Fleet.withGroup(ctx, pool, func(g awsapi.Group) error {
		if err := g.CheckEmpty(); err != nil || p.File.External() {
			return err
		}
		return p.DestroyGroup(ctx, g)
	})
}

// DestroyGroup deletes a group, its machines and its template, without waiting for any lifecycle hook.
func (p *Pools) DestroyGroup(ctx context.Context, g awsapi.Group) error {
	defer p.Fleet.Changed()
	if !g.Deleting() {
		in := &autoscaling.DeleteAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName, ForceDelete: new(true)}
		if err := awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(p.AutoScaling.DeleteAutoScalingGroup(ctx, in)) }); err != nil {
			return err
		}
	}
	// The group would first wait for its load balancers' deregistration delay.
	ids := cloudkit.Map(g.Instances, func(i scalingtypes.Instance) string { return cloudkit.Deref(i.InstanceId) })
	if err := p.Terminate(ctx, ids...); err != nil {
		return err
	}
	err := awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (string, error) {
		left, err := p.GroupsNamed(ctx, g.Name())
		if len(left) > 0 {
			return "group " + g.Name() + " is still being deleted", err
		}
		return "", err
	})
	if err != nil {
		return err
	}
	if !p.Fleet.isTemplateOf(g.Pool(), g.TemplateName()) {
		return nil
	}
	return p.Fleet.DeleteTemplate(ctx, g.TemplateName())
}

// AddDestroyAll makes `down` delete every group, machine and launch template, before the resources in needs.
// deletions lists a call for each group, or for whatever owns it.
func (p *Pools) AddDestroyAll(deletions func(context.Context, []awsapi.Group) ([]func(context.Context) error, error),
	needs ...cloudkit.Dependency,
) {
	type calls = []func(context.Context) error
	infra.Add(p.Stack, infra.WhileMachinesExist(p.Stack, &cloudkit.Resource[calls]{
		Description: resource.Description{Kind: "groups", Name: "all"},
		Find: func(ctx context.Context) (calls, bool, error) {
			groups, err := p.Groups.Get(ctx)
			if err != nil {
				return nil, false, err
			}
			found, err := deletions(ctx, groups)
			return found, len(groups)+len(found) > 0, err
		},
		Delete: func(ctx context.Context, found calls) error {
			if err := cloudkit.Concurrently(ctx, found...); err != nil {
				return err
			}
			return p.terminateMachines(ctx)
		},
	}), infra.Terraform[calls]{Obsolete: true}, append(needs, p.AddUnusedTemplates())...)
}

// Deletions returns a call of DestroyGroup for each group.
func (p *Pools) Deletions(_ context.Context, groups []awsapi.Group) ([]func(context.Context) error, error) {
	return cloudkit.Map(groups, func(g awsapi.Group) func(context.Context) error {
		return func(ctx context.Context) error { return p.DestroyGroup(ctx, g) }
	}), nil
}

// AddScaleToZero makes `down` terminate the machines of external infrastructure, before it deletes the resources in needs.
func (p *Pools) AddScaleToZero(scaleToZero func(context.Context, awsapi.Group) error, needs ...cloudkit.Dependency) {
	infra.Add(p.Stack, infra.WhileMachinesExist(p.Stack, &cloudkit.Resource[[]awsapi.Group]{
		Description: resource.Description{Kind: "machines", Name: "all"},
		Find: func(ctx context.Context) ([]awsapi.Group, bool, error) {
			groups, err := p.Groups.Get(ctx)
			groups = cloudkit.Filter(groups, func(g awsapi.Group) bool { return g.Desired() > 0 && !g.Deleting() })
			return groups, len(groups) > 0, err
		},
		Delete: func(ctx context.Context, groups []awsapi.Group) error {
			if err := cloudkit.ForEach(groups, func(g awsapi.Group) error { return scaleToZero(ctx, g) }); err != nil {
				return err
			}
			return p.terminateMachines(ctx)
		},
	}), infra.Terraform[[]awsapi.Group]{NotExported: true}, needs...)
}

// ScaleToZero sets a group's minimum and desired capacity to zero.
func (p *Pools) ScaleToZero(ctx context.Context, g awsapi.Group) error {
	return p.Fleet.widenBounds(ctx, g, 0, true)
}

func (p *Pools) terminateMachines(ctx context.Context) error {
	return awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (string, error) {
		left, err := p.OwnInstances(ctx)
		if len(left) == 0 {
			return "", err
		}
		// Some may have been detached from their group.
		running := cloudkit.Filter(left, func(i awsapi.Instance) bool { return i.StateName() != ec2types.InstanceStateNameShuttingDown })
		return left[0].ID() + " still exists", p.Terminate(ctx, cloudkit.Map(running, awsapi.Instance.ID)...)
	})
}
