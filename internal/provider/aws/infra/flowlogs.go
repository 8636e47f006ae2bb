package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

const flowLogsRole = "flow-logs"

// flowLog is the VPC's. AWS cannot change one, so it is named after its settings, and other settings replace it.
type flowLog struct {
	*Network
	awsconfig.FlowLogs
	// name is empty if none is wanted.
	name string
}

// AddFlowLogs adds the flow log that the file asks for, with its role, and deletes any other of the cluster's.
func (n *Network) AddFlowLogs(roles *Roles) {
	f := flowLog{Network: n}
	if wanted := n.Settings.FlowLogs; wanted != nil && !n.Inputs.Destroy {
		f.FlowLogs = *wanted
		f.name = "vpc-" + resource.Digest(wanted)[:6]
	}
	if !n.OwnsVPC() && !n.Inputs.Destroy {
		return
	}
	listAgain := func(ctx context.Context) ([]ec2types.FlowLog, error) { return f.list(ctx, n.Owned()) }
	owned := cloudkit.NewLazy(listAgain)
	unused := Add(n.Stack, cloudkit.Leftovers("flow logs", "unused", f.others(owned.Get), f.others(listAgain), f.delete),
		Terraform[[]ec2types.FlowLog]{Obsolete: true}, n.VPC)
	if f.name == "" {
		return
	}
	needs := cloudkit.Dependencies{n.VPC, unused}
	if f.LogGroup != "" && f.RoleARN == "" {
		f.RoleARN = n.RoleARN(n.IAMName(flowLogsRole))
		needs = append(needs, roles.AddRole(RoleSpec{
			Name: n.IAMName(flowLogsRole), Title: "flow logs", Purpose: "writes them to CloudWatch", Inline: new(iampolicy.FlowLogs(n.Names, f.LogGroup)),
			Trust: func() iampolicy.Document { return iampolicy.TrustFlowLogs(n.Names) },
		}))
	}
	kind := &ec2Kind[ec2types.FlowLog]{name: "flow log", terraformType: "aws_flow_log", tagType: ec2types.ResourceTypeVpcFlowLog, list: f.list, owned: owned}
	added := kind.add(n.Stack, ec2Resource[ec2types.FlowLog]{
		name: f.name, purpose: fmt.Sprintf("%s traffic, to %s%s", f.TrafficType, f.bucketARN(), f.LogGroup), wanted: true, declare: f.declare,
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return f.create(ctx, tags, f.others(listAgain))
		},
	}, needs)
	n.AddCheck(f.checkDestination)
	n.Graph.Warn(func(ctx context.Context) []string {
		if state, _, _ := added.Get(ctx); cloudkit.Deref(state.DeliverLogsStatus) == "FAILED" {
			return []string{"AWS cannot deliver the VPC's flow logs: " + cloudkit.Deref(state.DeliverLogsErrorMessage)}
		}
		return nil
	})
}

func (f flowLog) list(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.FlowLog, error) {
	found, err := awsapi.AllPages(ctx, ec2.NewDescribeFlowLogsPaginator(f.EC2, &ec2.DescribeFlowLogsInput{Filter: filters}),
		func(page *ec2.DescribeFlowLogsOutput) []ec2types.FlowLog { return page.FlowLogs })
	if f.name == "" && errors.Is(err, nodegroup.ErrDenied) {
		// The policies that earlier versions printed allow neither this nor creating one.
		return nil, nil
	}
	return found, err
}

type flowLogListing = func(context.Context) ([]ec2types.FlowLog, error)

// others leaves the wanted one out of a listing.
func (f flowLog) others(list flowLogListing) flowLogListing {
	return func(ctx context.Context) ([]ec2types.FlowLog, error) {
		all, err := list(ctx)
		return cloudkit.Filter(all, func(one ec2types.FlowLog) bool { return awsapi.FromEC2(one.Tags)[awsapi.ResourceTag] != f.name }), err
	}
}

func (f flowLog) bucketARN() string {
	if f.Bucket == "" {
		return ""
	}
	return f.ARN("s3", "", "", f.Bucket)
}

func (f flowLog) destinationType() ec2types.LogDestinationType {
	if f.LogGroup == "" {
		return ec2types.LogDestinationTypeS3
	}
	return ec2types.LogDestinationTypeCloudWatchLogs
}

// checkDestination refuses a bucket or a role that does not exist.
func (f flowLog) checkDestination(ctx context.Context) error {
	if f.Settings.FlowLogs.RoleARN != "" {
		return f.CheckRole(ctx, "flowLogs.roleARN", f.RoleARN, iampolicy.FlowLogsService)
	}
	bucket, _, _ := strings.Cut(f.Bucket, "/")
	if bucket == "" {
		return nil
	}
	// It may be another account's, or in another region, so only this answer says anything.
	if _, err := f.S3.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &bucket}); awsapi.IsNotFound(err) {
		return f.File.Problem(settingPath(f.File, "flowLogs.bucket"), "there is no bucket %s", bucket)
	}
	return nil
}

func (f flowLog) create(ctx context.Context, tags []ec2types.TagSpecification, earlier flowLogListing) error {
	const duplicate = "FlowLogAlreadyExists"
	create := func() error {
		out, err := f.EC2.CreateFlowLogs(ctx, &ec2.CreateFlowLogsInput{
			ResourceType: ec2types.FlowLogsResourceTypeVpc, ResourceIds: []string{f.VPC.ID()}, TagSpecifications: tags,
			TrafficType: ec2types.TrafficType(f.TrafficType), MaxAggregationInterval: new(int32(f.Interval.Seconds())),
			LogFormat: cloudkit.NilIfZero(f.Format), LogDestinationType: f.destinationType(), LogDestination: cloudkit.NilIfZero(f.bucketARN()),
			LogGroupName: cloudkit.NilIfZero(f.LogGroup), DeliverLogsPermissionArn: cloudkit.NilIfZero(f.RoleARN),
		}, awsapi.NotIdempotent)
		if err != nil {
			return err
		}
		return firstFailure(out.Unsuccessful)
	}
	if err := create(); !awsapi.HasCode(err, duplicate) {
		return err
	}
	// AWS allows only one for the same traffic and destination, so the earlier one cannot overlap with this one.
	replaced, err := earlier(ctx)
	if err != nil {
		return err
	}
	if err := cloudkit.ForEach(replaced, func(one ec2types.FlowLog) error { return f.delete(ctx, one) }); err != nil {
		return err
	}
	return create()
}

// firstFailure converts an item that a successful call reports as failed.
func firstFailure(items []ec2types.UnsuccessfulItem) error {
	if len(items) == 0 {
		return nil
	}
	failure := cloudkit.Deref(items[0].Error)
	cause := &smithy.GenericAPIError{Code: cloudkit.Deref(failure.Code), Message: cloudkit.Deref(failure.Message)}
	return fmt.Errorf("%w: %w", awsapi.RejectedError("AWS refused it"), cause)
}

func (f flowLog) delete(ctx context.Context, one ec2types.FlowLog) error {
	out, err := f.EC2.DeleteFlowLogs(ctx, &ec2.DeleteFlowLogsInput{FlowLogIds: []string{cloudkit.Deref(one.FlowLogId)}})
	return awsapi.IgnoreNotFound(cmp.Or(err, firstFailure(cloudkit.Deref(out).Unsuccessful)))
}

func (f flowLog) declare(x *Export, b *tf.Block, _ ec2types.FlowLog) {
	destination := f.bucketARN()
	if f.LogGroup != "" {
		destination = f.ARN("logs", f.Region, f.Account, "log-group:"+f.LogGroup)
	}
	b.Set("vpc_id", f.VPCRef(x)).Set("traffic_type", tf.String(f.TrafficType)).Set("max_aggregation_interval", tf.Int(int(f.Interval.Seconds()))).
		Set("log_destination_type", tf.String(f.destinationType())).Set("log_destination", tf.String(destination)).
		Set("iam_role_arn", tf.Optional(f.RoleARN, x.Ref)).Set("log_format", tf.Optional(f.Format, tf.String))
}
