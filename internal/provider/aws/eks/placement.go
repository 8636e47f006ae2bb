package eks

import (
	"context"
	"encoding/base64"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// describeCluster returns the zero value for one that does not exist.
func describeCluster(ctx context.Context, clients *awsapi.Clients, name string) (ekstypes.Cluster, error) {
	out, err := clients.EKS.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
	return cloudkit.Deref(cloudkit.Deref(out).Cluster), awsapi.IgnoreNotFound(err)
}

func usable(c ekstypes.Cluster) bool {
	return c.Status == ekstypes.ClusterStatusActive || c.Status == ekstypes.ClusterStatusUpdating
}

// DeleteStore keeps the store's KMS key for a control plane that outlives the store, whose Secrets it may encrypt.
func DeleteStore(ctx context.Context, a *infra.Account) (err error) {
	var remaining ekstypes.Cluster
	if a.File.External() && !a.File.Attached() {
		remaining, err = describeCluster(ctx, a.Clients, clusterName(a.File))
		if err != nil {
			return err
		}
	}
	return a.Bucket.Destroy(ctx, remaining.Name != nil)
}

// Place picks a new cluster's network, or finds that of the cluster to attach to.
func Place(ctx context.Context, a *infra.Account) (placement boot.Placement, err error) {
	name := clusterName(a.File)
	found, err := describeCluster(ctx, a.Clients, name)
	switch {
	case err != nil:
		return placement, err
	// One with drover's name tag came from an export. Any other would have been reported as orphaned.
	case !a.File.Attached() && found.Name != nil && found.Tags[awsapi.NameTag] != a.File.Name:
		return placement, a.File.Problem("name", "an EKS cluster named %s exists already; choose another name, or add pools to it with `cluster: %[1]s` under eks", name)
	case !a.File.Attached():
		// EKS does not support these zones.
		placement, err = a.PlaceAvoiding(ctx, "use1-az3", "usw1-az2", "cac1-az3")
		placement.Hosting.Name = name
		return placement, err
	case found.Name == nil:
		return placement, a.File.Problem("eks.cluster", "there is no EKS cluster %s in %s", name, a.File.EKS.Region)
	case !usable(found):
		return placement, a.File.Problem("eks.cluster", "the EKS cluster %s is %s", name, found.Status)
	case cloudkit.Deref(found.KubernetesNetworkConfig).IpFamily == ekstypes.IpFamilyIpv6:
		return placement, a.File.Problem("eks.cluster", "the EKS cluster %s uses IPv6, and drover supports only IPv4", name)
	}
	placement, err = a.BasePlacement(ctx)
	if err != nil {
		return placement, err
	}
	network := cloudkit.Deref(found.ResourcesVpcConfig)
	placement.Hosting = boot.Hosting{Name: name, Attached: true, Network: cloudkit.Deref(network.VpcId)}
	placement.Subnets, placement.Hosting.PublicSubnets, err = defaultSubnets(ctx, a, found)
	return withEndpoint(placement, found), err
}

// withEndpoint adds what EKS chooses when it creates a cluster.
func withEndpoint(placement boot.Placement, c ekstypes.Cluster) boot.Placement {
	ca, _ := base64.StdEncoding.DecodeString(cloudkit.Deref(cloudkit.Deref(c.CertificateAuthority).Data)) // a bad one fails when it is used
	placement.Server = cloudkit.Deref(c.Endpoint)
	placement.Issuer = cloudkit.Deref(cloudkit.Deref(cloudkit.Deref(c.Identity).Oidc).Issuer)
	placement.Hosting.CACertificate = string(ca)
	placement.Hosting.ServiceCIDR = cloudkit.Deref(cloudkit.Deref(c.KubernetesNetworkConfig).ServiceIpv4Cidr)
	return placement
}

// isThisCluster is false for another EKS cluster that has taken the name.
func (c *Cluster) isThisCluster(found ekstypes.Cluster) bool {
	if server := c.Placement().Server; c.attached() {
		return found.Name != nil && (server == "" || server == cloudkit.Deref(found.Endpoint))
	}
	return found.Name != nil && c.Owns(found.Tags)
}

// Locator is the cluster's provider.Locator.
type Locator struct{ Cluster *Cluster }

// PlacementChanged implements provider.Locator.
func (l Locator) PlacementChanged() bool { return l.Cluster.Placement().Server == "" }

// Locate implements provider.Locator.
func (l Locator) Locate(ctx context.Context) (boot.Placement, error) {
	found, err := l.Cluster.plan.Get().controlPlane.resource.Require(ctx)
	if err == nil {
		placement := withEndpoint(l.Cluster.Placement(), found)
		placement.Hosting = l.Cluster.withSSH(placement.Hosting)
		l.Cluster.SetPlacement(placement)
	}
	return l.Cluster.Placement(), err
}
