//go:build e2e && linux

package aws

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/scale/kwok"
)

// follow gives each running instance a node that is named for its address, as on EKS.
func follow(t *testing.T, cloud *awsdouble.Cloud, cluster *kwok.Cluster,
	register func(awsdouble.Instance) (labels map[string]string, taints []corev1.Taint, joins bool),
) {
	joined := map[string]kwok.Node{}
	cluster.Follow(t, func() (nodes []kwok.Node) {
		cloud.Tick()
		for _, i := range cloud.Instances() {
			if _, has := joined[i.ID]; !has && i.State == "running" {
				if labels, taints, joins := register(i); joins {
					joined[i.ID] = kwok.Node{Name: i.PrivateDNSName, ProviderID: "aws:///" + i.Zone + "/" + i.ID, Labels: labels, Taints: taints}
				}
			}
			if node, has := joined[i.ID]; has && i.State == "running" {
				nodes = append(nodes, node)
			}
		}
		return nodes
	})
}
