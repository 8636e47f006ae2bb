package kubeadm

import (
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/preflight"
)

// Checks takes a directory in which to cache prices, which may be empty.
func (c *Cluster) Checks(cache string) preflight.Cluster {
	return preflight.Cluster{Cluster: c.Cluster, Cache: cache, Pools: func() *asg.Pools { return c.plan.Get().pools }}
}
