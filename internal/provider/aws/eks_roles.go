package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

const (
	clusterRole = "cluster"
	// managedRole is apart from other nodes', since EKS takes a role's access away with its last managed group.
	managedRole = "managed"
)

// roles are some that a layout wants.
type roles struct {
	names []string
	parts []*part[roleState]
}

func (r *roles) add(l *layout, title, purpose string, d roleDesign, needs ...needed) {
	if !slices.Contains(r.names, d.name) {
		r.names, r.parts = append(r.names, d.name), append(r.parts, l.addRole(title, purpose, d, needs...))
	}
}

func (n names) roleARN(name string) string {
	return n.arn("iam", "", n.Account, "role"+n.iamPath()+name)
}

func (n names) awsPolicies(policies ...string) []string {
	return each(policies, func(name string) string { return n.arn("iam", "", "aws", "policy/"+name) })
}

func trustService(service string, actions ...string) statement {
	return statement{Effect: "Allow", Principal: principals{"Service": service}, Action: append([]string{"sts:AssumeRole"}, actions...)}
}

func (l *layout) addClusterRole() (r roles) {
	if !l.attached() {
		r.add(l, clusterRole, "for the control plane", roleDesign{
			name: l.iamName(clusterRole), trust: func() statement { return trustService("eks.amazonaws.com") }, attached: l.awsPolicies("AmazonEKSClusterPolicy"),
		})
	}
	return r
}

// nodeRole is the name of a pool's role, if that is drover's.
func (n names) nodeRole(pool string, m provider.MachineTemplate) string {
	switch {
	case m.OwnRole:
		return n.poolRole(pool)
	case awsconfig.InstanceOf(m.Instance).Managed:
		return n.iamName(managedRole)
	}
	return n.iamName(string(nodegroup.Worker))
}

func (l *layout) addNodeRoles() (r roles) {
	for _, name := range sortedKeys(l.file.Pools) {
		pool := l.file.Pools[name]
		if pool.InstanceProfile != "" {
			continue
		}
		d := roleDesign{
			name: l.nodeRole(name, provider.MachineTemplate{Instance: pool.Pool.Instance, OwnRole: len(pool.Policies) > 0}), trust: l.trustMachines,
			attached: append(l.awsPolicies("AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"), pool.Policies...),
		}
		if !pool.Managed {
			d.inline = new(l.nodePolicy())
		}
		r.add(l, strings.Replace(strings.TrimPrefix(d.name, l.iamName("")), "pool-", "pool ", 1), "for those machines", d)
	}
	return r
}

func (l *layout) addEKSProvider() needed {
	return l.addProvider(func(ctx context.Context) (string, error) {
		if l.attached() {
			return "", nil
		}
		err := l.cluster.look(ctx)
		return l.eksIssuer(), err
	}, l.cluster)
}

func (l *layout) eksIssuer() string { return located(boot.Placement{}, l.cluster.known()).Issuer }

// accountRoleOf differs by how the role is assumed, since a role's trust is set only as it is made.
func (s *site) accountRoleOf(account string) string {
	if s.HostedName != "" && !s.amazon.ServiceAccounts[account].OIDC {
		return s.accountRole(account + "/pod")
	}
	return s.accountRole(account)
}

func (l *layout) addAccountRoles(provider needed) (r roles) {
	for _, account := range sortedKeys(l.amazon.ServiceAccounts) {
		settings := l.amazon.ServiceAccounts[account]
		r.add(l, account, "for that service account", roleDesign{name: l.accountRoleOf(account), attached: settings.Policies, inline: l.presetPolicy(account), pods: true, trust: func() statement {
			switch namespace, name, _ := strings.Cut(account, "/"); {
			case l.HostedName == "":
				return l.trustToken(l.issuer(), account)
			case settings.OIDC:
				return l.trustToken(l.eksIssuer(), account)
			default:
				return trustService("pods.eks.amazonaws.com", "sts:TagSession").tagging("eks-cluster-arn", l.arn("eks", l.Region, l.Account, "cluster/"+l.HostedName)).
					tagging("kubernetes-namespace", namespace).tagging("kubernetes-service-account", name)
			}
		}}, provider)
	}
	return r
}

func (l *layout) podIdentities() []string {
	return keep(sortedKeys(l.amazon.ServiceAccounts), func(account string) bool { return !l.amazon.ServiceAccounts[account].OIDC })
}

// associations are by service account.
type associations map[string]ekstypes.PodIdentityAssociation

// addPodIdentities leaves alone those that lead to a role which is not drover's.
func (l *layout) addPodIdentities(accountRoles needed) needed {
	wanted := l.podIdentities()
	return add(l, &part[associations]{
		Description: resource.Description{Kind: "pod identities", Name: "all"}, wanted: true, handover: handover[associations]{declare: declarePodIdentities},
		find: func(ctx context.Context) (associations, bool, error) {
			own := associations{}
			if reachable, err := l.reachable(ctx); !reachable {
				return own, true, err
			}
			all, err := collect(ctx, eks.NewListPodIdentityAssociationsPaginator(l.eks, &eks.ListPodIdentityAssociationsInput{ClusterName: &l.HostedName}),
				func(page *eks.ListPodIdentityAssociationsOutput) []ekstypes.PodIdentityAssociationSummary {
					return page.Associations
				})
			var mu sync.Mutex
			return own, true, cmp.Or(err, inParallel(all, func(summary ekstypes.PodIdentityAssociationSummary) error {
				out, err := l.eks.DescribePodIdentityAssociation(ctx, &eks.DescribePodIdentityAssociationInput{ClusterName: &l.HostedName, AssociationId: summary.AssociationId})
				mu.Lock()
				defer mu.Unlock()
				switch found, account := value(value(out).Association), value(summary.Namespace)+"/"+value(summary.ServiceAccount); {
				case err != nil:
				case found.Tags[clusterTag] == l.ID:
					own[account] = found
				case slices.Contains(wanted, account):
					return l.file.Problem("eks.serviceAccounts."+account, "%s has a pod identity already, which is not drover's", account)
				}
				return unlessAbsent(err)
			}))
		},
		fixes: func(own associations) (fixes []fix) {
			for _, account := range wanted {
				namespace, name, _ := strings.Cut(account, "/")
				fixes = append(fixes, when(own[account].AssociationId == nil, "give "+account+" its role", func(ctx context.Context) error {
					return settleEKS(ctx, func() error {
						return unless(errorOf(l.eks.CreatePodIdentityAssociation(ctx, &eks.CreatePodIdentityAssociationInput{
							ClusterName: &l.HostedName, Namespace: &namespace, ServiceAccount: &name, RoleArn: new(l.roleARN(l.accountRoleOf(account))), Tags: tags{clusterTag: l.ID},
						})), inUse)
					})
				})...)
			}
			for _, account := range sortedKeys(own) {
				fixes = append(fixes, when(!slices.Contains(wanted, account), "take the role of "+account+" away", func(ctx context.Context) error {
					return unlessAbsent(errorOf(l.eks.DeletePodIdentityAssociation(ctx, &eks.DeletePodIdentityAssociationInput{ClusterName: &l.HostedName, AssociationId: own[account].AssociationId})))
				})...)
			}
			return fixes
		},
	}, l.cluster, accountRoles)
}
