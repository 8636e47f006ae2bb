package asg

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// A roll holds a cluster's own group, so that AWS terminates none of its machines, just before the first step
// that needs it. A tag records each hold before it is made, so that any later run can release it.

// healthCheckTag has the group's health check type while a roll has reduced that to EC2.
const healthCheckTag = awsapi.TagPrefix + "health-check"

// healthCheckOf returns the type that a group has when it is not held.
func healthCheckOf(g awsapi.Group) string {
	if held := g.Tags[healthCheckTag]; held != "" {
		return held
	}
	return cloudkit.Deref(g.HealthCheckType)
}

func (f *Fleet) setHealthCheck(ctx context.Context, g awsapi.Group, check string) error {
	in := &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: g.AutoScalingGroupName, HealthCheckType: &check}
	return cloudkit.Err(f.AutoScaling.UpdateAutoScalingGroup(ctx, in))
}

// holdHealthCheck comes before a machine is deregistered, for which AWS would terminate it undrained. Suspending
// the check would also keep the group from replacing a machine that has really stopped.
func (f *Fleet) holdHealthCheck(ctx context.Context, g awsapi.Group) error {
	check := cloudkit.Deref(g.HealthCheckType)
	if g.Unmanaged() || !strings.Contains(check, "ELB") {
		return nil
	}
	if err := f.TagGroup(ctx, g, cloudkit.Tags{healthCheckTag: check}); err != nil {
		return err
	}
	return f.setHealthCheck(ctx, g, "EC2")
}

// holdRebalancing comes before drover adds or removes a machine of an EKS node group, as EKS's own updates do.
// drover's other groups never rebalance.
func (f *Fleet) holdRebalancing(ctx context.Context, g awsapi.Group) error {
	if g.Unmanaged() || !g.InNodegroup() {
		return nil
	}
	return f.suspend(ctx, g, "AZRebalance")
}

// suspend suspends those of the processes that are running, and records them.
func (f *Fleet) suspend(ctx context.Context, g awsapi.Group, processes ...string) error {
	processes = slices.DeleteFunc(processes, g.Suspends)
	if len(processes) == 0 {
		return nil
	}
	recorded := cloudkit.SortedSet(append(strings.Fields(g.Tags[suspendedTag]), processes...))
	if err := f.TagGroup(ctx, g, cloudkit.Tags{suspendedTag: strings.Join(recorded, " ")}); err != nil {
		return err
	}
	in := &autoscaling.SuspendProcessesInput{AutoScalingGroupName: g.AutoScalingGroupName, ScalingProcesses: processes}
	return cloudkit.Err(f.AutoScaling.SuspendProcesses(ctx, in))
}

// resume resumes the processes that suspend has recorded.
func (f *Fleet) resume(ctx context.Context, g awsapi.Group) error {
	processes := strings.Fields(g.Tags[suspendedTag])
	if len(processes) == 0 {
		return nil
	}
	in := &autoscaling.ResumeProcessesInput{AutoScalingGroupName: g.AutoScalingGroupName, ScalingProcesses: processes}
	return cloudkit.Err(f.AutoScaling.ResumeProcesses(ctx, in))
}

func isHeld(g awsapi.Group) bool {
	return !g.Unmanaged() && !g.Deleting() && g.Tags[healthCheckTag]+g.Tags[suspendedTag] != ""
}

// releases returns a fix for each hold that no machine needs any more. It makes calls only if there is a hold.
func (f *Fleet) releases(ctx context.Context, groups []awsapi.Group) (fixes []cloudkit.Fix, err error) {
	if !slices.ContainsFunc(groups, isHeld) {
		return nil, nil
	}
	l, err := f.ListMachines(ctx)
	if err != nil {
		return nil, err
	}
	deregistered := func(m nodegroup.Machine) bool {
		return !m.Marks.RemovalStarted.IsZero() && m.LoadBalancer != nodegroup.Healthy && m.LoadBalancer != nodegroup.NoLoadBalancer
	}
	surplus := func(m nodegroup.Machine) bool { return m.Marks.Surplus != "" }
	for _, g := range cloudkit.Filter(l.ASGs, isHeld) {
		release := func(tag string, needed func(nodegroup.Machine) bool, reason string, undo func(context.Context) error) {
			due := g.Tags[tag] != "" && !slices.ContainsFunc(l.Members(g.Pool()), needed)
			fixes = append(fixes, cloudkit.FixIf(due, reason+" of pool "+g.Pool(), func(ctx context.Context) error {
				if err := undo(ctx); err != nil {
					return err
				}
				return f.untagGroup(ctx, g, []string{tag})
			})...)
		}
		release(healthCheckTag, deregistered, "restore the health check", func(ctx context.Context) error {
			return f.setHealthCheck(ctx, g, healthCheckOf(g))
		})
		release(suspendedTag, surplus, "resume AZRebalance", func(ctx context.Context) error { return f.resume(ctx, g) })
	}
	return fixes, nil
}

// release implements nodegroup.Driver.Release.
func (f *Fleet) release(ctx context.Context) error {
	groups, err := f.selector.Groups(ctx)
	if err != nil {
		return err
	}
	fixes, err := f.releases(ctx, groups)
	if err != nil {
		return err
	}
	return new(cloudkit.Set).Apply(ctx, fixes)
}

// AddReleases plans the release of the holds that an interrupted roll has left.
func (p *Pools) AddReleases() {
	p.AddTasks("groups", "after a roll", func(ctx context.Context) ([]cloudkit.Fix, error) {
		groups, err := p.Groups.Get(ctx)
		if err != nil {
			return nil, err
		}
		return p.Fleet.releases(ctx, groups)
	})
}

// healthCheckToSet returns the type to give a group now. If a roll holds it, the new type is recorded for the release.
func (s GroupSettings) healthCheckToSet(ctx context.Context, name string) (check string, err error) {
	g, err := s.pools.Fleet.Group(ctx, name)
	if err != nil || g.Tags[healthCheckTag] == "" {
		return s.healthCheck(), err
	}
	return "EC2", s.pools.Fleet.TagGroup(ctx, g, cloudkit.Tags{healthCheckTag: s.healthCheck()})
}
