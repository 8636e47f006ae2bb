package eks

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/calls"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const logRetentionDays = 90

// createLogGroup comes before logging is turned on, since the group that EKS would create never expires. A group
// that exists keeps its retention, which may be the only thing that keeps an earlier cluster's audit log.
func (p *controlPlane) createLogGroup(ctx context.Context) error {
	if len(p.File.EKS.Logs) == 0 {
		return nil
	}
	logs, name := calls.NewLogs(cloudwatchlogs.NewFromConfig(p.Config)), p.EKSLogGroup()
	_, err := logs.CreateLogGroup(ctx, &cloudwatchlogs.CreateLogGroupInput{LogGroupName: &name, Tags: p.tags()})
	ours := err == nil
	if awsapi.HasCode(err, "ResourceAlreadyExistsException") {
		// An interrupted run may have created it.
		var listed *cloudwatchlogs.ListTagsForResourceOutput
		listed, err = logs.ListTagsForResource(ctx, &cloudwatchlogs.ListTagsForResourceInput{ResourceArn: new(p.EKSLogGroupARN())})
		ours = !p.resource.Exists() && p.Owns(cloudkit.Deref(listed).Tags)
	}
	if ours {
		in := &cloudwatchlogs.PutRetentionPolicyInput{LogGroupName: &name, RetentionInDays: new(int32(logRetentionDays))}
		err = awsapi.RetryNotFound(ctx, func() error { return cloudkit.Err(logs.PutRetentionPolicy(ctx, in)) })
	}
	// An older policy lacks these permissions, and the cluster works without them.
	if err == nil || errors.Is(err, nodegroup.ErrDenied) {
		return nil
	}
	return fmt.Errorf("setting up the log group %s: %w", name, err)
}

func enabledLogs(c ekstypes.Cluster) (enabled []string) {
	setups := cloudkit.Deref(c.Logging).ClusterLogging
	for _, setup := range cloudkit.Filter(setups, func(s ekstypes.LogSetup) bool { return cloudkit.Deref(s.Enabled) }) {
		enabled = append(enabled, cloudkit.Map(setup.Types, func(t ekstypes.LogType) string { return string(t) })...)
	}
	return enabled
}

// noteLogGroup is for `down`. Logging may have been on earlier, so it does not go by the present settings alone.
func (p *controlPlane) noteLogGroup() {
	p.Graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
		found, _, err := p.resource.Get(ctx)
		subject := "The CloudWatch log group " + p.EKSLogGroup() + " stays"
		if len(enabledLogs(found)) == 0 {
			subject += ", if the cluster has ever had logs"
		}
		return []string{fmt.Sprintf("%s. `aws logs delete-log-group --region %s --log-group-name %s` deletes it.", subject, p.Region, p.EKSLogGroup())}, err
	})
}
