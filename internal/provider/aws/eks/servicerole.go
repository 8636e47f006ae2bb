package eks

import (
	"cmp"
	"context"
	"strings"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const serviceRoleSetting = "iam.serviceRoleARN"

// clusterRoleARN is the file's, or drover's own.
func (p *controlPlane) clusterRoleARN() string {
	return cmp.Or(p.Settings.IAM.ServiceRoleARN, p.RoleARN(p.IAMName(clusterRole)))
}

// addServiceRoleCheck refuses a role that EKS could not assume.
func (p *controlPlane) addServiceRoleCheck() {
	if arn := p.Settings.IAM.ServiceRoleARN; arn != "" {
		p.AddCheck(func(ctx context.Context) error { return p.CheckRole(ctx, serviceRoleSetting, arn, "eks.amazonaws.com") })
	}
}

// checkServiceRole also stops an export, with which Terraform would replace the cluster.
func (p *controlPlane) checkServiceRole(c ekstypes.Cluster) error {
	current := cloudkit.Deref(c.RoleArn)
	if current == "" || p.cluster.attached() || current == p.clusterRoleARN() {
		return nil
	}
	advice := "write that role's ARN there"
	if strings.Contains(current, p.IAMName("")) {
		advice = "leave it out"
	}
	return p.File.Problem("eks."+serviceRoleSetting, "the cluster's role is %s, and EKS cannot change that: in serviceRoleARN, %s", current, advice)
}
