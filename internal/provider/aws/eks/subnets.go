package eks

import (
	"context"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// attachedNetwork is the VPC of a cluster that pools are about to be attached to.
type attachedNetwork struct {
	subnets []ec2types.Subnet
	tables  []ec2types.RouteTable
	// ofNodes and ofControlPlane are the ids of the subnets that those are in.
	ofNodes, ofControlPlane []string
}

// defaultSubnets chooses where an attached cluster's pools go unless they list subnets. The choice is recorded, so
// no pool moves later.
func defaultSubnets(ctx context.Context, a *infra.Account, cluster ekstypes.Cluster) (private, public []string, err error) {
	config := cloudkit.Deref(cluster.ResourcesVpcConfig)
	inVPC := awsapi.Filter("vpc-id", cloudkit.Deref(config.VpcId))
	n := attachedNetwork{ofControlPlane: config.SubnetIds}
	err = cloudkit.Concurrently(ctx, func(ctx context.Context) (err error) {
		n.subnets, err = a.Subnets(ctx, inVPC)
		return err
	}, func(ctx context.Context) error {
		// The control plane's subnets serve if this or the next cannot be read.
		n.tables, _ = a.RouteTables(ctx, inVPC)
		return nil
	}, func(ctx context.Context) error {
		tagged := awsapi.Filter("tag-key", "kubernetes.io/cluster/"+cloudkit.Deref(cluster.Name))
		nodes, _ := a.Instances(ctx, tagged, awsapi.Filter("instance-state-name", "running"))
		n.ofNodes = cloudkit.Map(nodes, func(i awsapi.Instance) string { return cloudkit.Deref(i.SubnetId) })
		return nil
	})
	region := a.File.EKS.Region
	n.subnets = cloudkit.Filter(n.subnets, func(s ec2types.Subnet) bool {
		// Local zones and Outposts have few machine types.
		return len(cloudkit.Deref(s.AvailabilityZone)) == len(region)+1 && s.OutpostArn == nil && s.CidrBlock != nil
	})
	return n.choose(false), n.choose(true), err
}

func (n attachedNetwork) isPublic(subnet ec2types.Subnet) bool {
	switch awsapi.EgressOf(subnet, n.tables) {
	case awsapi.GatewayEgress:
		return true
	case awsapi.PrivateEgress:
		return false
	}
	return cloudkit.Deref(subnet.MapPublicIpOnLaunch) || awsapi.FromEC2(subnet.Tags)["kubernetes.io/role/elb"] != ""
}

// choose prefers, in each zone, the subnets of the present nodes, since a control plane's often have no route out.
func (n attachedNetwork) choose(public bool) (chosen []string) {
	candidates := cloudkit.Filter(n.subnets, func(s ec2types.Subnet) bool { return n.isPublic(s) == public })
	among := func(ids []string) []ec2types.Subnet {
		return cloudkit.Filter(candidates, func(s ec2types.Subnet) bool { return slices.Contains(ids, cloudkit.Deref(s.SubnetId)) })
	}
	routed := func(subnets []ec2types.Subnet) []ec2types.Subnet {
		return cloudkit.Filter(subnets, func(s ec2types.Subnet) bool { return awsapi.EgressOf(s, n.tables) != awsapi.NoEgress })
	}
	var zones []string
	take := func(subnets []ec2types.Subnet) {
		subnets = cloudkit.Filter(subnets, func(s ec2types.Subnet) bool { return !slices.Contains(zones, cloudkit.Deref(s.AvailabilityZone)) })
		for _, subnet := range subnets {
			chosen = append(chosen, cloudkit.Deref(subnet.SubnetId))
			zones = append(zones, cloudkit.Deref(subnet.AvailabilityZone))
		}
	}
	ofNodes := among(n.ofNodes)
	take(ofNodes)
	take(routed(among(n.ofControlPlane)))
	if len(routed(ofNodes)) == 0 && len(ofNodes) > 0 {
		// Nodes work here without a route out.
		take(among(n.ofControlPlane))
	}
	if len(routed(among(n.ofControlPlane))) == 0 && !public {
		take(routed(cloudkit.Filter(candidates, func(s ec2types.Subnet) bool {
			return awsapi.FromEC2(s.Tags)["kubernetes.io/role/internal-elb"] != ""
		})))
	}
	if len(chosen) == 0 {
		take(among(n.ofControlPlane))
	}
	return chosen
}
