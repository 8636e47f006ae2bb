package asg

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

func zoneOf(subnet ec2types.Subnet) string { return cloudkit.Deref(subnet.AvailabilityZone) }

// Offered returns the subnets whose zone has one of a group's types. EKS fails a managed group for any type that a
// zone lacks, so that gets the zones with all of them, if there are such.
func Offered(subnets []ec2types.Subnet, instance awsconfig.Instance, offerings awsapi.Offerings) []ec2types.Subnet {
	types := instance.Types()
	having := func(count int) []ec2types.Subnet {
		return cloudkit.Filter(subnets, func(s ec2types.Subnet) bool { return offerings.Count(zoneOf(s), types) >= count })
	}
	if complete := having(len(types)); instance.Managed && len(complete) > 0 {
		return complete
	}
	return having(1)
}

// SubnetsFor returns the subnets of a group, which is zero if it does not exist yet.
func (p *Pools) SubnetsFor(ctx context.Context, l LaunchSpec, g awsapi.Group) ([]string, error) {
	if err := p.AllSubnets().Load(ctx); err != nil {
		return nil, err
	}
	// Without offerings a group gets every subnet, and Auto Scaling tries one zone after another.
	offerings, _ := p.Catalog.Offerings(ctx, l.Instance.Types())
	if len(l.Instance.Subnets) > 0 {
		named := p.AllowedSubnets(l.Instance)
		if offered := Offered(named, l.Instance, offerings); len(offered) > 0 {
			return cloudkit.Map(offered, subnetID), nil
		}
		return l.Instance.Subnets, nil
	}
	subnets, zones := p.ClusterSubnets(l.Instance.PublicAddress), l.Instance.Zones
	sizes := map[nodegroup.Role]int{nodegroup.ControlPlane: p.File.ControlPlane.Size, nodegroup.Etcd: cloudkit.Deref(p.File.Etcd).Size}
	if sizes[l.Role] == 1 && len(subnets) > 0 {
		// The replacement of a single machine must be in the zone of its etcd volume.
		zones = cloudkit.Map(g.Members(), func(i scalingtypes.Instance) string { return cloudkit.Deref(i.AvailabilityZone) })
		if len(zones) == 0 {
			zones = g.AvailabilityZones
		}
		if len(zones) == 0 {
			zones = []string{zoneOf(append(Offered(subnets, l.Instance, offerings), subnets...)[0])}
		}
	}
	subnets = cloudkit.Filter(subnets, func(s ec2types.Subnet) bool { return len(zones) == 0 || slices.Contains(zones, zoneOf(s)) })
	if len(subnets) == 0 {
		return nil, fmt.Errorf("the cluster has no subnet for it in %s", cmp.Or(strings.Join(zones, " or "), "any zone"))
	}
	if offered := Offered(subnets, l.Instance, offerings); len(offered) > 0 {
		subnets = offered
	}
	return cloudkit.Map(subnets, subnetID), nil
}

func subnetID(subnet ec2types.Subnet) string { return cloudkit.Deref(subnet.SubnetId) }
