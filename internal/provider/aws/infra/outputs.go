package infra

import (
	"context"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Outputs returns those that aws and eks share. It also loads more, for the caller to read.
func (n *Network) Outputs(ctx context.Context, groups *SecurityGroups, roleOf func(account string) string, more ...cloudkit.Dependency,
) (provider.Outputs, error) {
	out := provider.Outputs{Store: n.Bucket.Location(), Endpoint: n.Placement().Server}
	if err := cloudkit.Dependencies(append(more, n.VPC, n.AllSubnets(), groups.All(), n.Groups)).Load(ctx); err != nil {
		return out, err
	}
	out.Network = n.VPCID()
	out.PrivateSubnets, out.PublicSubnets = n.SubnetIDs(false), n.SubnetIDs(true)
	out.SecurityGroups = groups.Outputs()
	for _, g := range n.Groups.Peek() {
		out.Groups = append(out.Groups, provider.NamedID{Name: g.Pool(), ID: g.Name()})
		if role := g.Tags[awsapi.IAMRoleTag]; role != "" {
			out.Roles = append(out.Roles, provider.NamedID{Name: g.Pool(), ID: role})
		}
	}
	if n.Settings.OIDC {
		out.Issuer = n.Placement().Issuer
	}
	for _, account := range cloudkit.SortedKeys(n.Settings.ServiceAccounts) {
		out.Roles = append(out.Roles, provider.NamedID{Name: account, ID: n.RoleARN(roleOf(account))})
	}
	return out, nil
}
