package awsdouble

import (
	"path"
	"strings"
)

type flowLog struct {
	entity
	vpc                                                *vpc
	traffic, kind, destination, group, roleARN, format string
	seconds                                            int
}

var flowLogKind = kind{"vpc-flow-log", "fl", "InvalidFlowLogId.NotFound"}

const flowLogsPrincipal = "vpc-flow-logs.amazonaws.com"

func createFlowLogs(r *request) doc {
	r.in.choice("ResourceType", "", "VPC")
	f := &flowLog{
		vpc: r.vpcs.get(r.in.need("ResourceId.1")), traffic: r.in.choice("TrafficType", "", "ALL", "ACCEPT", "REJECT"),
		kind: r.in.choice("LogDestinationType", "cloud-watch-logs", "cloud-watch-logs", "s3"), format: r.in.str("LogFormat"),
		seconds: r.in.number("MaxAggregationInterval", 600, 60, 600),
	}
	r.in.choice("MaxAggregationInterval", "600", "60", "600")
	if f.kind == "s3" {
		if r.in.has("LogGroupName") || r.in.has("DeliverLogsPermissionArn") {
			refuse("InvalidParameter", "LogGroupName and DeliverLogsPermissionArn are not applicable for s3 delivery")
		}
		f.destination = r.in.need("LogDestination")
		r.require("logs:CreateLogDelivery", anything)
		if name, _, _ := strings.Cut(strings.TrimPrefix(f.destination, bucketARN("")), "/"); r.buckets[name] == nil {
			failure := doc{"code": "400", "message": "LogDestination: " + name + " does not exist"}
			return doc{"unsuccessful": []doc{{"resourceId": f.vpc.id, "error": failure}}}
		}
	} else {
		f.group, f.roleARN = r.in.need("LogGroupName"), r.in.need("DeliverLogsPermissionArn")
		r.require("iam:PassRole", resource{arn: f.roleARN}.with("iam:PassedToService", flowLogsPrincipal))
	}
	if r.flowLogs.has(func(o *flowLog) bool {
		return o.vpc == f.vpc && o.traffic == f.traffic && o.destination+o.group == f.destination+f.group
	}) {
		refuse("FlowLogAlreadyExists", "There is an existing Flow Log with the same configuration and log destination.")
	}
	return doc{"flowLogIdSet": []string{r.flowLogs.add(f, r.newTags(), f.vpc.id).id}}
}

// delivers evaluates the role of a flow log that goes to CloudWatch.
func (r *request) delivers(f *flowLog) bool {
	if f.kind == "s3" {
		return true
	}
	writer := r.roleNamed(path.Base(f.roleARN))
	if writer == nil || !writer.trust.trusts(flowLogsPrincipal) {
		return false
	}
	delivery := &request{Cloud: r.Cloud, service: r.service, caller: &identity{role: writer.name}}
	stream := resource{arn: regionalARN("logs", "log-group:"+f.group+":log-stream:eni")}
	return delivery.isAllowed("logs:CreateLogStream", stream) && delivery.isAllowed("logs:PutLogEvents", stream)
}

func describeFlowLogs(r *request) doc {
	return describe(r, &r.flowLogs, listing{"FlowLogId", "flowLogSet", 5, 1000, filters{"resource-id": "resourceId"}}, func(f *flowLog) doc {
		view := doc{
			"flowLogId": f.id, "resourceId": f.vpc.id, "trafficType": f.traffic, "logDestinationType": f.kind, "logDestination": opt(f.destination),
			"logGroupName": opt(f.group), "deliverLogsPermissionArn": opt(f.roleARN), "logFormat": opt(f.format), "maxAggregationInterval": f.seconds,
			"flowLogStatus": "ACTIVE", "deliverLogsStatus": "SUCCESS", "tagSet": r.tagSet(&f.entity),
		}
		if !r.delivers(f) {
			view.with(doc{"deliverLogsStatus": "FAILED", "deliverLogsErrorMessage": "Access error"})
		}
		return view
	})
}

func deleteFlowLogs(r *request) doc {
	doomed := mapSlice(r.in.strs("FlowLogId"), r.flowLogs.get)
	for _, f := range doomed {
		if f.kind == "s3" {
			r.require("logs:DeleteLogDelivery", anything)
		}
	}
	for _, f := range doomed {
		r.flowLogs.remove(f)
	}
	return doc{}
}
