package kubeadm

import (
	"fmt"
	"slices"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

func (b loadBalancer) drift(state loadBalancerState) []resource.Drift {
	var added []string
	for _, current := range state.listeners {
		port := int(cloudkit.Deref(current.Port))
		if !slices.ContainsFunc(b.listeners, func(l listener) bool { return l.port == port }) {
			added = append(added, fmt.Sprint(current.Protocol, " ", port))
		}
	}
	listed, _ := cloudkit.First(b.listed.Peek(), func(other elbtypes.LoadBalancer) bool {
		return cloudkit.Deref(other.LoadBalancerArn) == state.arn
	})
	own := b.groups.IDs(b.securityGroup)
	return slices.Concat(
		cloudkit.Added("a listener for %s was added", added...),
		cloudkit.Added("the security group %s was attached", cloudkit.Without(listed.SecurityGroups, own)...),
		cloudkit.Added("its security group %s was detached", cloudkit.Without(own, listed.SecurityGroups)...))
}

func (b *bastion) drift(state bastionState) []resource.Drift {
	edit := b.pools.Fleet.TemplateEdit(state.Group)
	return append(cloudkit.RevertedIf(edit != "", edit), b.settings.Drift(state.GroupState)...)
}
