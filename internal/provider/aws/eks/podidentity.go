package eks

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// associations are Pod Identity associations, by service account.
type associations map[string]ekstypes.PodIdentityAssociation

// podIdentities are drover's associations. Others are left alone.
type podIdentities struct {
	plane    *controlPlane
	accounts []string
	resource cloudkit.Dependency
	// exported has their blocks in an export.
	exported []*tf.Block
}

func addPodIdentities(plane *controlPlane, roles cloudkit.Dependency) *podIdentities {
	all := plane.Settings.ServiceAccounts
	p := &podIdentities{
		plane: plane, accounts: cloudkit.Filter(cloudkit.SortedKeys(all), func(account string) bool { return !all[account].OIDC }),
	}
	p.resource = infra.Add(plane.Stack, &cloudkit.Resource[associations]{
		Description: resource.Description{Kind: "pod identities", Name: "all", Access: true},
		Wanted:      true, Find: p.find, Fixes: p.fixes,
	}, infra.Terraform[associations]{Declare: p.declare}, plane.resource, roles)
	return p
}

func (p *podIdentities) find(ctx context.Context) (associations, bool, error) {
	plane, own := p.plane, associations{}
	if reachable, err := plane.listable(ctx); !reachable {
		return own, true, err
	}
	in := &eks.ListPodIdentityAssociationsInput{ClusterName: &plane.HostedName}
	all, err := awsapi.AllPages(ctx, eks.NewListPodIdentityAssociationsPaginator(plane.EKS, in),
		func(page *eks.ListPodIdentityAssociationsOutput) []ekstypes.PodIdentityAssociationSummary {
			return page.Associations
		})
	if err != nil {
		return own, true, err
	}
	var mu sync.Mutex
	err = cloudkit.ForEach(all, func(summary ekstypes.PodIdentityAssociationSummary) error {
		in := &eks.DescribePodIdentityAssociationInput{ClusterName: &plane.HostedName, AssociationId: summary.AssociationId}
		out, err := plane.EKS.DescribePodIdentityAssociation(ctx, in)
		mu.Lock()
		defer mu.Unlock()
		account := cloudkit.Deref(summary.Namespace) + "/" + cloudkit.Deref(summary.ServiceAccount)
		switch found := cloudkit.Deref(cloudkit.Deref(out).Association); {
		case err != nil:
		case plane.Owns(found.Tags):
			own[account] = found
		case slices.Contains(p.accounts, account):
			return plane.File.Problem("eks.serviceAccounts."+account, "%s has a pod identity already, which is not drover's", account)
		}
		return awsapi.IgnoreNotFound(err)
	})
	return own, true, err
}

func (p *podIdentities) roleARN(account string) string {
	return p.plane.RoleARN(p.plane.cluster.serviceAccountRole(account))
}

func (p *podIdentities) fixes(own associations) (fixes []cloudkit.Fix) {
	plane := p.plane
	for _, account := range p.accounts {
		namespace, name, _ := strings.Cut(account, "/")
		fixes = append(fixes, cloudkit.FixIf(own[account].AssociationId == nil, "give "+account+" its role", func(ctx context.Context) error {
			return retryCreate(ctx, func() error {
				return cloudkit.Err(plane.EKS.CreatePodIdentityAssociation(ctx, &eks.CreatePodIdentityAssociationInput{
					ClusterName: &plane.HostedName, Namespace: &namespace, ServiceAccount: &name,
					RoleArn: new(p.roleARN(account)), Tags: cloudkit.Tags{awsapi.ClusterTag: plane.ID},
				}))
			})
		})...)
	}
	for _, account := range cloudkit.Without(cloudkit.SortedKeys(own), p.accounts) {
		fixes = append(fixes, cloudkit.Fix{Reason: "remove the role of " + account, Apply: func(ctx context.Context) error {
			in := &eks.DeletePodIdentityAssociationInput{ClusterName: &plane.HostedName, AssociationId: own[account].AssociationId}
			return awsapi.IgnoreNotFound(cloudkit.Err(plane.EKS.DeletePodIdentityAssociation(ctx, in)))
		}})
	}
	return fixes
}

func (p *podIdentities) declare(x *infra.Export, own associations) {
	for _, account := range p.accounts {
		namespace, name, _ := strings.Cut(account, "/")
		id := cloudkit.Deref(own[account].AssociationId)
		p.exported = append(p.exported, x.Resource("aws_eks_pod_identity_association", account, infra.ImportID(id != "", p.plane.HostedName+","+id)).
			Set("cluster_name", p.plane.nameRef(x)).Set("namespace", tf.String(namespace)).Set("service_account", tf.String(name)).
			Set("role_arn", x.Ref(p.roleARN(account))).Set("tags", tf.Map(cloudkit.Tags{awsapi.ClusterTag: p.plane.ID})))
	}
}
