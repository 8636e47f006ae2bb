package iampolicy

import (
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// FlowLogsService assumes the role that writes flow logs to CloudWatch.
const FlowLogsService = "vpc-flow-logs.amazonaws.com"

// TrustFlowLogs is the trust policy of that role, for this account's flow logs only.
func TrustFlowLogs(n awsapi.Names) Document {
	return document(TrustService(FlowLogsService).Statement[0].when("StringEquals", "aws:SourceAccount", n.Account))
}

// FlowLogs lets that role write to one log group, and create it.
func FlowLogs(n awsapi.Names, logGroup string) Document {
	group := n.ARN("logs", n.Region, n.Account, "log-group:"+logGroup)
	return document(allow("logs", "CreateLogGroup", "CreateLogStream", "DescribeLogStreams", "PutLogEvents").on(group, group+":*"), allow("logs", "DescribeLogGroups"))
}

// removeOptions is for flow logs and grants that the file no longer has, and so is in every operator's policy.
// Only a grant that names the account as its retiring principal can be retired.
func removeOptions() Statement {
	return allow("ec2", "DeleteFlowLogs").and(allow("logs", "DeleteLogDelivery")).and(allow("kms", "RetireGrant"))
}

// createOptions covers the file's flow logs, the keys of its disks, and the roles that it gives to AWS's services.
func createOptions(n awsapi.Names, file *awsconfig.File) (statements []Statement) {
	settings := file.OnAWS()
	switch logs := settings.FlowLogs; {
	case logs == nil:
	case logs.LogGroup == "":
		statements = append(statements, allow("ec2", "CreateFlowLogs").and(allow("logs", "CreateLogDelivery")).ifRegion(n.Region))
	default:
		statements = append(statements, allow("ec2", "CreateFlowLogs").ifRegion(n.Region))
	}
	if keys := cloudkit.SortedKeys(file.DiskKeys()); len(keys) > 0 && !settings.IAM.SkipKeyGrants {
		statements = append(statements, allow("kms", "CreateGrant").on(keys...).when("StringLike", "kms:GranteePrincipal", n.ScalingRoleARN()))
	}
	roles := cloudkit.Without([]string{settings.IAM.ServiceRoleARN, cloudkit.Deref(settings.FlowLogs).RoleARN}, []string{""})
	if len(roles) > 0 {
		statements = append(statements, allow("iam", "PassRole").on(roles...))
	}
	return statements
}

// namesProfiles reports whether any machine has a role that is not drover's. Its ARN is not in the file.
func namesProfiles(file *awsconfig.File) bool {
	for _, instance := range file.ControlInstances() {
		if awsconfig.InstanceOf(instance).InstanceProfile != "" {
			return true
		}
	}
	return slices.ContainsFunc(cloudkit.SortedKeys(file.Pools), func(name string) bool {
		return file.Pools[name].InstanceProfile != "" || file.Pools[name].Replaces != ""
	})
}

// ForMachines is Machine with what the file adds, on aws. Without an id in n, it suits any cluster of that name.
func ForMachines(n awsapi.Names, file *awsconfig.File, role nodegroup.Role) Document {
	policy := Machine(n, role, file.AWS.CloudController)
	if role != nodegroup.ControlPlane {
		return policy
	}
	if n.ID != "" {
		return policy.WithCopies(n, file.Cluster)
	}
	// The key of the tag on Services' load balancers has the cluster's id, and a condition's key cannot have a wildcard.
	for i, statement := range policy.Statement {
		equal := statement.Condition["StringEquals"]
		if equal["aws:RequestTag/"+n.KubernetesTag()]+equal["aws:ResourceTag/"+n.KubernetesTag()] != "" {
			statement.Condition = nil
			policy.Statement[i] = statement.ifRegion(n.Region)
		}
	}
	n.ID = "*"
	return policy.WithCopies(n, file.Cluster)
}
