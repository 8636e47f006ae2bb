package eks

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/store"
)

// grantList is the store key of a list of the principals that drover may have given access. A cluster can have
// hundreds of access entries, each a call to read, and the rows of aws-auth cannot be tagged.
type grantList string

const (
	userGrants grantList = "aws/people.json"
	nodeGrants grantList = "aws/nodes.json"
)

func (p *controlPlane) readGrants(ctx context.Context, list grantList) ([]string, error) {
	return infra.ReadList[string](ctx, p.Bucket, string(list))
}

// recordGrant is called before access is given, and after it is revoked.
func (p *controlPlane) recordGrant(ctx context.Context, list grantList, arn string, granted bool) error {
	arns, err := p.readGrants(ctx, list)
	if err != nil || slices.Contains(arns, arn) == granted {
		return err
	}
	arns = cloudkit.Without(arns, []string{arn})
	if granted {
		arns = append(arns, arn)
	}
	return cloudkit.Err(store.Write(ctx, p.Bucket, string(list), arns, store.Always))
}

// describeEntry returns the zero value for an access entry that does not exist.
func (p *controlPlane) describeEntry(ctx context.Context, arn string) (ekstypes.AccessEntry, error) {
	out, err := p.EKS.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: &p.HostedName, PrincipalArn: &arn})
	return cloudkit.Deref(cloudkit.Deref(out).AccessEntry), awsapi.IgnoreNotFound(err)
}

func (p *controlPlane) createEntry(ctx context.Context, in eks.CreateAccessEntryInput) error {
	in.ClusterName = &p.HostedName
	in.Tags = cloudkit.Tags{awsapi.ClusterTag: p.ID}
	return retryCreate(ctx, func() error { return cloudkit.Err(p.EKS.CreateAccessEntry(ctx, &in)) })
}

// revokeEntry leaves an access entry that someone else has created since.
func (p *controlPlane) revokeEntry(ctx context.Context, list grantList, arn string) error {
	entry, err := p.describeEntry(ctx, arn)
	if p.Owns(entry.Tags) {
		_, err = p.EKS.DeleteAccessEntry(ctx, &eks.DeleteAccessEntryInput{ClusterName: &p.HostedName, PrincipalArn: &arn})
	}
	if awsapi.IgnoreNotFound(err) != nil {
		return err
	}
	return p.recordGrant(ctx, list, arn, false)
}

func (p *controlPlane) declareEntry(x *infra.Export, title, arn string, exists bool) *tf.Block {
	return x.Resource("aws_eks_access_entry", title, infra.ImportID(exists, p.HostedName+":"+arn)).
		Set("cluster_name", p.nameRef(x)).Set("principal_arn", x.Ref(arn))
}

var accessPolicies = map[string]string{
	"cluster-admin": "AmazonEKSClusterAdminPolicy", "admin": "AmazonEKSAdminPolicy", "edit": "AmazonEKSEditPolicy", "view": "AmazonEKSViewPolicy",
}

// userAccess is the access entry of a principal that the file lists.
type userAccess struct {
	awsconfig.Access
	plane *controlPlane
	arn   string
}

type userAccessState struct {
	ekstypes.AccessEntry
	policies []ekstypes.AssociatedAccessPolicy
}

func addUserAccess(p *controlPlane) {
	arns := cloudkit.SortedKeys(p.File.EKS.Access)
	// Each needs the previous one, because they all write userGrants.
	var previous cloudkit.Dependencies
	for _, arn := range arns {
		u := userAccess{p.File.EKS.Access[arn], p, arn}
		added := infra.Add(p.Stack, &cloudkit.Resource[userAccessState]{
			Description: resource.Description{Kind: "access", Name: arn, Purpose: describeAccess(u.Access), Access: true},
			Wanted:      true, Find: u.find, Create: u.create, Fixes: u.fixes, Settings: u.settings,
		}, infra.Terraform[userAccessState]{Declare: u.declare}, p.resource, previous)
		previous = cloudkit.Dependencies{added}
		cloudkit.ReportDrift(added, u.drift)
		p.Graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
			state, exists, err := added.Get(ctx)
			if exists && !p.Owns(state.Tags) {
				return []string{"The access entry of " + arn + " is not drover's, and stays as it is."}, nil
			}
			return nil, err
		})
	}
	p.addRemovals("access", func(ctx context.Context) ([]string, error) {
		granted, err := p.readGrants(ctx, userGrants)
		return cloudkit.Without(granted, arns), err
	}, func(ctx context.Context, arn string) error { return p.revokeEntry(ctx, userGrants, arn) }, previous)
}

func describeAccess(a awsconfig.Access) string {
	text := a.Policy
	if len(a.Namespaces) > 0 {
		text += " in " + strings.Join(a.Namespaces, ", ")
	}
	if len(a.Groups) > 0 {
		text += " as " + strings.Join(a.Groups, ", ")
	}
	return strings.TrimSpace(text)
}

func (u userAccess) policyARN() string {
	return u.plane.ARN("eks", "", "aws", "cluster-access-policy/"+accessPolicies[u.Policy])
}

func (u userAccess) scope() *ekstypes.AccessScope {
	if len(u.Namespaces) > 0 {
		return &ekstypes.AccessScope{Type: ekstypes.AccessScopeTypeNamespace, Namespaces: u.Namespaces}
	}
	return &ekstypes.AccessScope{Type: ekstypes.AccessScopeTypeCluster}
}

func (u userAccess) association(state userAccessState) (ekstypes.AssociatedAccessPolicy, bool) {
	return cloudkit.First(state.policies, func(p ekstypes.AssociatedAccessPolicy) bool { return cloudkit.Deref(p.PolicyArn) == u.policyARN() })
}

func (u userAccess) find(ctx context.Context) (state userAccessState, exists bool, err error) {
	if reachable, err := u.plane.listable(ctx); !reachable {
		return state, false, err
	}
	state.AccessEntry, err = u.plane.describeEntry(ctx, u.arn)
	if state.PrincipalArn == nil {
		return state, false, err
	}
	in := &eks.ListAssociatedAccessPoliciesInput{ClusterName: &u.plane.HostedName, PrincipalArn: &u.arn}
	state.policies, err = awsapi.AllPages(ctx, eks.NewListAssociatedAccessPoliciesPaginator(u.plane.EKS, in),
		func(page *eks.ListAssociatedAccessPoliciesOutput) []ekstypes.AssociatedAccessPolicy {
			return page.AssociatedAccessPolicies
		})
	return state, true, err
}

func (u userAccess) create(ctx context.Context) (state userAccessState, err error) {
	if err := u.plane.recordGrant(ctx, userGrants, u.arn, true); err != nil {
		return state, err
	}
	if err := u.plane.createEntry(ctx, eks.CreateAccessEntryInput{PrincipalArn: &u.arn, KubernetesGroups: u.Groups}); err != nil {
		return state, err
	}
	// It may be the entry of the cluster's creator, which EKS has created.
	state.AccessEntry, err = u.plane.describeEntry(ctx, u.arn)
	return state, err
}

func (u userAccess) fixes(state userAccessState) []cloudkit.Fix {
	client, cluster := u.plane.EKS, &u.plane.HostedName
	if !u.plane.Owns(state.Tags) {
		return nil
	}
	groups := "groups: " + cmp.Or(strings.Join(u.Groups, ", "), "none")
	fixes := cloudkit.FixIf(!cloudkit.SameItems(state.KubernetesGroups, u.Groups), groups, func(ctx context.Context) error {
		in := &eks.UpdateAccessEntryInput{
			ClusterName: cluster, PrincipalArn: state.PrincipalArn, KubernetesGroups: append([]string{}, u.Groups...),
		}
		return cloudkit.Err(client.UpdateAccessEntry(ctx, in))
	})
	current, associated := u.association(state)
	differs := u.Policy != "" && (!associated || !cloudkit.SameItems(cloudkit.Deref(current.AccessScope).Namespaces, u.Namespaces))
	grant := describeAccess(awsconfig.Access{Policy: u.Policy, Namespaces: u.Namespaces})
	fixes = append(fixes, cloudkit.FixIf(differs, "allow "+grant, func(ctx context.Context) error {
		in := &eks.AssociateAccessPolicyInput{
			ClusterName: cluster, PrincipalArn: state.PrincipalArn, PolicyArn: new(u.policyARN()), AccessScope: u.scope(),
		}
		return cloudkit.Err(client.AssociateAccessPolicy(ctx, in))
	})...)
	for _, policy := range state.policies {
		// A policy that the file cannot name was associated by hand.
		name := path.Base(cloudkit.Deref(policy.PolicyArn))
		stale := cloudkit.Deref(policy.PolicyArn) != u.policyARN() && slices.Contains(slices.Collect(maps.Values(accessPolicies)), name)
		fixes = append(fixes, cloudkit.FixIf(stale, "remove "+name, func(ctx context.Context) error {
			in := &eks.DisassociateAccessPolicyInput{ClusterName: cluster, PrincipalArn: state.PrincipalArn, PolicyArn: policy.PolicyArn}
			return awsapi.IgnoreNotFound(cloudkit.Err(client.DisassociateAccessPolicy(ctx, in)))
		})...)
	}
	return fixes
}

func (u userAccess) declare(x *infra.Export, state userAccessState) {
	p, exists := u.plane, state.PrincipalArn != nil
	if exists && !p.Owns(state.Tags) {
		return
	}
	title := path.Base(u.arn) + " " + cloudkit.Hash(u.arn, 4)
	entry := p.declareEntry(x, title, u.arn, exists).
		Set("kubernetes_groups", tf.List(cloudkit.Map(u.Groups, tf.String)...)).Set("tags", tf.Map(cloudkit.Tags{awsapi.ClusterTag: p.ID}))
	if _, associated := u.association(state); u.Policy != "" {
		x.Resource("aws_eks_access_policy_association", title, infra.ImportID(associated, p.HostedName+"#"+u.arn+"#"+u.policyARN())).
			Set("cluster_name", p.nameRef(x)).Set("principal_arn", entry.Ref("principal_arn")).Set("policy_arn", tf.String(u.policyARN())).
			Block("access_scope").Set("type", tf.String(u.scope().Type)).Set("namespaces", tf.Strings(u.Namespaces))
	}
}
