package preflight

import (
	"context"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

func checkOfferings(ctx context.Context, c *checker) error {
	if len(c.untried()) == 0 {
		return nil
	}
	offerings, err := c.loadPlacement(ctx, c.untried())
	if err != nil {
		return err
	}
	for _, g := range c.untried() {
		allowed := c.allowedSubnets(g)
		zones, usable := zonesOf(allowed), zonesOf(asg.Offered(allowed, g.instance, offerings))
		types, lacking := strings.Join(g.instance.Types(), " or "), strings.Join(cloudkit.Without(zones, usable), " or ")
		offeredIn := strings.Join(offerings[g.instance.Machine], ", ")
		switch {
		case lacking == "", len(usable) > 0 && (g.isSingle() || g.Role == nodegroup.Bastion):
		case len(usable) == 0 && g.isSingle() && len(g.Zones) > 0:
			c.refuse(g.path("machine"), "%s is not offered in %s, where %s must stay with its etcd volume: choose another machine type",
				types, lacking, g.title())
		case len(usable) == 0:
			c.refuse(g.path("machine"), "%s cannot launch, since %s is not offered in %s: choose another machine type, or a zone that has it (%s)",
				g.title(), types, lacking, offeredIn)
		case g.isControl():
			c.warn("%s is not offered in %s, so %s runs only in %s, and the loss of one zone can stop the cluster",
				types, lacking, g.title(), strings.Join(usable, " and "))
		case len(cloudkit.Without(g.Zones, usable)) > 0:
			c.warn("%s is not offered in %s, so the machines of %s move to %s, where pods cannot use volumes of the zone that they leave",
				types, lacking, g.title(), strings.Join(usable, " and "))
		default:
			c.warn("%s is not offered in %s, so %s runs only in %s", types, lacking, g.title(), strings.Join(usable, " and "))
		}
	}
	return nil
}

// loadPlacement loads the subnets, and returns the offerings for some groups.
func (c *checker) loadPlacement(ctx context.Context, groups []group) (offerings awsapi.Offerings, err error) {
	read := func(ctx context.Context) (awsapi.Offerings, error) { return c.Catalog.Offerings(ctx, typesOf(groups)) }
	err = cloudkit.Concurrently(ctx, c.AllSubnets().Load, cloudkit.Into(&offerings, read))
	return offerings, err
}

// isSingle is true of a control plane, or etcd, of one machine, which stays in its zone.
func (g group) isSingle() bool { return g.isControl() && g.Max == 1 }

// allowedSubnets needs the subnets to be loaded.
func (c *checker) allowedSubnets(g group) []ec2types.Subnet {
	allowed := c.AllowedSubnets(g.instance)
	if !g.isSingle() || len(g.Zones) == 0 {
		return allowed
	}
	return cloudkit.Filter(allowed, func(s ec2types.Subnet) bool { return slices.Contains(g.Zones, cloudkit.Deref(s.AvailabilityZone)) })
}

func zonesOf(subnets []ec2types.Subnet) []string {
	return cloudkit.SortedSet(cloudkit.Map(subnets, func(s ec2types.Subnet) string { return cloudkit.Deref(s.AvailabilityZone) }))
}

func idsOf(subnets []ec2types.Subnet) []string {
	return cloudkit.SortedSet(cloudkit.Map(subnets, func(s ec2types.Subnet) string { return cloudkit.Deref(s.SubnetId) }))
}
