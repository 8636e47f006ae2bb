package eks

import (
	"context"
	"slices"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/preflight"
)

// Checks takes a directory in which to cache prices, which may be empty.
func (c *Cluster) Checks(cache string) preflight.Cluster {
	pools := func() *asg.Pools { return c.plan.Get().nodegroups.pools }
	return preflight.Cluster{Cluster: c.Cluster, Cache: cache, Pools: pools, ImageOf: c.recommendedImage}
}

// recommendedImage is the newest AMI of the family from which EKS takes a managed pool's release.
func (c *Cluster) recommendedImage(ctx context.Context, template provider.MachineTemplate) (string, error) {
	instance := awsconfig.InstanceOf(template.Instance)
	instance.Managed = false
	types, err := c.catalog.InstanceTypes(ctx, instance)
	if err != nil {
		return "", err
	}
	name := imageParameter(instance, template.Version, asg.ArchitectureOf(types[0]), slices.ContainsFunc(types, hasNVIDIA))
	return c.catalog.Parameter(ctx, name)
}
