package aws

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

const (
	peopleKey = "aws/people.json"
	nodesKey  = "aws/nodes.json"
)

// grants lists, in the store, the principals that drover may have given access. A cluster can have
// hundreds of entries, each a call to read, and the rows of aws-auth take no tag.
type grants struct {
	*bucket
	key string
}

func (g grants) read(ctx context.Context) ([]string, error) {
	listed, _, err := store.Read[[]string](ctx, g.bucket, g.key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return listed, err
}

// note is called before access is given, and after it is taken away.
func (g grants) note(ctx context.Context, arn string, granted bool) error {
	listed, err := g.read(ctx)
	if err != nil || slices.Contains(listed, arn) == granted {
		return err
	}
	if listed = keep(listed, func(other string) bool { return other != arn }); granted {
		listed = append(listed, arn)
	}
	return errorOf(store.Write(ctx, g.bucket, g.key, listed, store.Always))
}

// describeEntry returns the zero value for one that does not exist.
func (l *layout) describeEntry(ctx context.Context, arn string) (ekstypes.AccessEntry, error) {
	out, err := l.eks.DescribeAccessEntry(ctx, &eks.DescribeAccessEntryInput{ClusterName: &l.HostedName, PrincipalArn: &arn})
	return value(value(out).AccessEntry), unlessAbsent(err)
}

func (l *layout) createEntry(ctx context.Context, in eks.CreateAccessEntryInput) error {
	in.ClusterName, in.Tags = &l.HostedName, tags{clusterTag: l.ID}
	return settleEKS(ctx, func() error { return unless(errorOf(l.eks.CreateAccessEntry(ctx, &in)), inUse) })
}

// deleteEntry leaves one that someone else has made since.
func (l *layout) deleteEntry(ctx context.Context, arn string) error {
	entry, err := l.describeEntry(ctx, arn)
	if err != nil || entry.Tags[clusterTag] != l.ID {
		return err
	}
	return unlessAbsent(errorOf(l.eks.DeleteAccessEntry(ctx, &eks.DeleteAccessEntryInput{ClusterName: &l.HostedName, PrincipalArn: &arn})))
}

var accessPolicies = map[string]string{
	"cluster-admin": "AmazonEKSClusterAdminPolicy", "admin": "AmazonEKSAdminPolicy", "edit": "AmazonEKSEditPolicy", "view": "AmazonEKSViewPolicy",
}

type personState struct {
	ekstypes.AccessEntry
	policies []ekstypes.AssociatedAccessPolicy
}

func (l *layout) peopleGrants() grants { return grants{l.store, peopleKey} }

func (n names) accessPolicyARN(policy string) string {
	return n.arn("eks", "", "aws", "cluster-access-policy/"+accessPolicies[policy])
}

func (l *layout) addPeople() {
	people, wanted := l.peopleGrants(), l.file.EKS.Access
	// In turn, since they share the list.
	var before several
	for _, arn := range sortedKeys(wanted) {
		p := add(l, &part[personState]{
			Description: resource.Description{Kind: "access", Name: arn, Purpose: describeAccess(wanted[arn])}, wanted: true,
			handover: handover[personState]{declare: declarePerson(arn, wanted[arn])},
			find: func(ctx context.Context) (state personState, _ bool, err error) {
				if reachable, err := l.reachable(ctx); !reachable {
					return state, false, err
				}
				if state.AccessEntry, err = l.describeEntry(ctx, arn); state.PrincipalArn == nil {
					return state, false, err
				}
				state.policies, err = collect(ctx, eks.NewListAssociatedAccessPoliciesPaginator(l.eks, &eks.ListAssociatedAccessPoliciesInput{ClusterName: &l.HostedName, PrincipalArn: &arn}),
					func(page *eks.ListAssociatedAccessPoliciesOutput) []ekstypes.AssociatedAccessPolicy {
						return page.AssociatedAccessPolicies
					})
				return state, true, err
			},
			create: func(ctx context.Context) (state personState, err error) {
				if err = people.note(ctx, arn, true); err == nil {
					err = l.createEntry(ctx, eks.CreateAccessEntryInput{PrincipalArn: &arn, KubernetesGroups: wanted[arn].Groups})
				}
				if err == nil {
					// It may be the creator's, which EKS has made.
					state.AccessEntry, err = l.describeEntry(ctx, arn)
				}
				return state, err
			},
			fixes: func(state personState) []fix { return l.personFixes(state, wanted[arn]) },
		}, l.cluster, before)
		before = several{p}
		l.graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
			found, err := p.found.get(ctx)
			if found.exists && found.state.Tags[clusterTag] != l.ID {
				return []string{"The access entry of " + arn + " is not drover's, and stays as it is."}, nil
			}
			return nil, err
		})
	}
	l.addRemovals("access", func(ctx context.Context) ([]string, error) {
		listed, err := people.read(ctx)
		return keep(listed, func(arn string) bool { _, is := wanted[arn]; return !is }), err
	}, func(ctx context.Context, arn string) error {
		if err := l.deleteEntry(ctx, arn); err != nil {
			return err
		}
		return people.note(ctx, arn, false)
	}, l.cluster, before)
}

func describeAccess(a awsconfig.Access) string {
	words := keep([]string{a.Policy, strings.Join(a.Namespaces, ", "), strings.Join(a.Groups, ", ")}, func(s string) bool { return s != "" })
	if len(a.Namespaces) > 0 {
		words[1] = "in " + words[1]
	}
	if len(a.Groups) > 0 {
		words[len(words)-1] = "as " + words[len(words)-1]
	}
	return strings.Join(words, " ")
}

func (l *layout) personFixes(state personState, wanted awsconfig.Access) []fix {
	if state.Tags[clusterTag] != l.ID {
		return nil
	}
	who, policyARN := state.PrincipalArn, l.accessPolicyARN(wanted.Policy)
	fixes := when(!sameSet(state.KubernetesGroups, wanted.Groups), "groups: "+cmp.Or(strings.Join(wanted.Groups, ", "), "none"), func(ctx context.Context) error {
		return errorOf(l.eks.UpdateAccessEntry(ctx, &eks.UpdateAccessEntryInput{ClusterName: &l.HostedName, PrincipalArn: who, KubernetesGroups: append([]string{}, wanted.Groups...)}))
	})
	has := slices.ContainsFunc(state.policies, func(p ekstypes.AssociatedAccessPolicy) bool {
		return value(p.PolicyArn) == policyARN && sameSet(value(p.AccessScope).Namespaces, wanted.Namespaces)
	})
	fixes = append(fixes, when(wanted.Policy != "" && !has, "allow "+describeAccess(awsconfig.Access{Policy: wanted.Policy, Namespaces: wanted.Namespaces}), func(ctx context.Context) error {
		scope := &ekstypes.AccessScope{Type: ekstypes.AccessScopeTypeCluster, Namespaces: wanted.Namespaces}
		if len(wanted.Namespaces) > 0 {
			scope.Type = ekstypes.AccessScopeTypeNamespace
		}
		return errorOf(l.eks.AssociateAccessPolicy(ctx, &eks.AssociateAccessPolicyInput{ClusterName: &l.HostedName, PrincipalArn: who, PolicyArn: &policyARN, AccessScope: scope}))
	})...)
	for _, p := range state.policies {
		// One that the file cannot name was set by hand.
		name := path.Base(value(p.PolicyArn))
		fixes = append(fixes, when(value(p.PolicyArn) != policyARN && slices.Contains(slices.Collect(maps.Values(accessPolicies)), name), "take away "+name, func(ctx context.Context) error {
			return unlessAbsent(errorOf(l.eks.DisassociateAccessPolicy(ctx, &eks.DisassociateAccessPolicyInput{ClusterName: &l.HostedName, PrincipalArn: who, PolicyArn: p.PolicyArn})))
		})...)
	}
	return fixes
}
