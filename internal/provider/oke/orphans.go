package oke

import (
	"context"
	"strings"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// OrphanedClusterIDs also covers a store that these credentials may not read, which OCI reports as absent.
func (p okeProvider) OrphanedClusterIDs(ctx context.Context) ([]string, error) {
	s := newScope(p.environment, provider.Identity{})
	vcns, err := s.vcns().headers(ctx)
	if err != nil {
		return nil, err
	}
	ids := p.clusterIDs(p.compartment, vcns)
	// A cluster that drover created has its VCN for longer than any pool. So for such a file, pools
	// without a VCN belong to a cluster of the same name in another compartment.
	if p.file.Attached() {
		poolIDs, err := p.clusterIDsOfPools(ctx, newNodeGroups(s))
		if err != nil {
			return nil, err
		}
		ids = append(ids, poolIDs...)
	}
	if len(ids) == 0 {
		return nil, p.checkOtherRegions(ctx)
	}
	return cloudkit.SortedSet(ids), nil
}

// clusterIDs returns the ids of the clusters with the file's name that own any of the resources in a compartment.
func (p okeProvider) clusterIDs(compartment string, resources []oci.Header) (ids []string) {
	for _, h := range resources {
		id, sameName := strings.CutPrefix(h.Tags[clusterTag], p.file.Name+"/")
		if sameName && !h.Deleted() && h.CompartmentID == compartment {
			ids = append(ids, id)
		}
	}
	return ids
}

// clusterIDsOfPools leaves out a cluster that has a pool in another OKE cluster than the file's.
func (p okeProvider) clusterIDsOfPools(ctx context.Context, groups *nodeGroups) ([]string, error) {
	var ids, elsewhere []string
	for _, compartment := range p.fileCompartments() {
		instances, err := p.listInstances(ctx, compartment)
		if err != nil {
			return nil, err
		}
		poolResources, err := groups.listPoolResources(ctx, compartment)
		if err != nil {
			return nil, err
		}
		headers := cloudkit.Map(poolResources, func(r poolResource) oci.Header { return r.Header })
		inOtherCluster := cloudkit.Filter(headers, func(h oci.Header) bool { return h.ClusterID != "" && h.ClusterID != p.file.OKE.Cluster })
		ids = append(ids, p.clusterIDs(compartment, append(headers, cloudkit.Map(instances, oci.HeaderOf)...))...)
		elsewhere = append(elsewhere, p.clusterIDs(compartment, inOtherCluster)...)
	}
	return cloudkit.Without(ids, elsewhere), nil
}

// poolResource is a pool's group or instance configuration.
type poolResource struct {
	oci.Header
	kind string
}

// listPoolResources lists those of every cluster. An attached cluster has no other resources before it has machines.
func (n *nodeGroups) listPoolResources(ctx context.Context, compartment string) (resources []poolResource, err error) {
	for _, listing := range []struct {
		kind    string
		headers func(context.Context) ([]oci.Header, error)
	}{
		{string(okeconfig.NodePool), n.nodePools(compartment).headers},
		{string(okeconfig.VirtualNodePool), n.virtualPools(compartment).headers},
		{string(okeconfig.InstancePool), n.instancePools(compartment).headers},
		{configurationKind, n.instanceConfigurations(compartment).headers},
	} {
		headers, err := listing.headers(ctx)
		// A user who has none of a kind does not need the permission to list it.
		if err != nil && !oci.IsNotFound(err) {
			return nil, err
		}
		for _, h := range headers {
			if !h.DeletionStarted() {
				resources = append(resources, poolResource{h, listing.kind})
			}
		}
	}
	return resources, nil
}
