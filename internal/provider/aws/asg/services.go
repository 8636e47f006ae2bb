package asg

import (
	"context"
	"fmt"
	"slices"
	"time"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// serviceListInterval is how long a listing of the Services' target groups is used. It reads the whole region's.
const serviceListInterval = time.Minute

type serviceTargetGroups struct {
	arns []string
	at   time.Time
}

// serviceTargetGroups lists those with instance targets that the cluster's controllers have created.
func (f *Fleet) serviceTargetGroups(ctx context.Context) ([]string, error) {
	if last := f.services.Load(); last != nil && time.Since(last.at) < serviceListInterval {
		return last.arns, nil
	}
	all, err := f.TargetGroups(ctx)
	if err != nil {
		return nil, err
	}
	all = cloudkit.Filter(all, func(g elbtypes.TargetGroup) bool {
		return g.TargetType == elbtypes.TargetTypeEnumInstance && len(g.LoadBalancerArns) > 0
	})
	arns := cloudkit.Map(all, func(g elbtypes.TargetGroup) string { return cloudkit.Deref(g.TargetGroupArn) })
	tags, err := f.ELBTags(ctx, arns...)
	if err != nil {
		return nil, err
	}
	arns = cloudkit.Filter(arns, func(arn string) bool { return f.CreatedByController(tags[arn]) })
	f.services.Store(&serviceTargetGroups{arns, time.Now()})
	return arns, nil
}

// findServiceTargets sets ServiceTarget on the machines that are being removed. Without any, it makes no call.
func (f *Fleet) findServiceTargets(ctx context.Context, machines []nodegroup.Machine) error {
	leaving := func(m nodegroup.Machine) bool {
		return m.State == nodegroup.Running && !m.Marks.RemovalStarted.IsZero()
	}
	if !slices.ContainsFunc(machines, leaving) {
		return nil
	}
	var arns []string
	// Someone may delete a target group between its listing and the reading of its tags.
	err := awsapi.RetryNotFound(ctx, func() (err error) {
		arns, err = f.serviceTargetGroups(ctx)
		return err
	})
	// A policy from before this wait may not allow it.
	if awsapi.IgnoreCodes(err, "AccessDenied") != nil {
		return fmt.Errorf("listing the target groups of Services: %w", err)
	}
	var targets cache[bool]
	err = cloudkit.ForEach(arns, func(arn string) error {
		states, err := f.readTargetGroupHealth(ctx, arn)
		for id, state := range states {
			if state != nodegroup.Deregistered && state != nodegroup.NoLoadBalancer {
				targets.set(id, true)
			}
		}
		// Its Service may have been deleted.
		return awsapi.IgnoreNotFound(err)
	})
	for i, m := range machines {
		machines[i].ServiceTarget = leaving(m) && targets.get(m.ID)
	}
	return err
}
