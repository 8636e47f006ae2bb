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
	ids := s.clusterIDs(p.compartment, vcns)
	// A cluster that drover created has its VCN for longer than any pool. So for such a file, pools
	// without a VCN belong to a cluster of the same name in another compartment.
	if p.file.Attached() {
		poolIDs, err := s.clusterIDsOfPools(ctx)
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
func (s *scope) clusterIDs(compartment string, resources []oci.Header) (ids []string) {
	for _, h := range resources {
		id, sameName := strings.CutPrefix(h.Tags[clusterTag], s.file.Name+"/")
		if sameName && !h.Deleted() && h.CompartmentID == compartment {
			ids = append(ids, id)
		}
	}
	return ids
}

// clusterIDsOfPools leaves out a cluster that has a pool in another OKE cluster than the file's.
func (s *scope) clusterIDsOfPools(ctx context.Context) ([]string, error) {
	var ids, elsewhere []string
	for _, compartment := range s.fileCompartments() {
		instances, err := s.listInstances(ctx, compartment)
		if err != nil {
			return nil, err
		}
		poolResources, err := s.listPoolResources(ctx, compartment)
		if err != nil {
			return nil, err
		}
		headers := cloudkit.Map(poolResources, func(r poolResource) oci.Header { return r.Header })
		inOtherCluster := cloudkit.Filter(headers, func(h oci.Header) bool { return h.ClusterID != "" && h.ClusterID != s.file.OKE.Cluster })
		ids = append(ids, s.clusterIDs(compartment, append(headers, cloudkit.Map(instances, oci.HeaderOf)...))...)
		elsewhere = append(elsewhere, s.clusterIDs(compartment, inOtherCluster)...)
	}
	return cloudkit.Without(ids, elsewhere), nil
}

// poolResource is a pool's group or instance configuration.
type poolResource struct {
	oci.Header
	kind string
}

// listPoolResources lists those of every cluster. An attached cluster has no other resources before it has machines.
func (s *scope) listPoolResources(ctx context.Context, compartment string) (resources []poolResource, err error) {
	for _, listing := range []struct {
		kind    string
		headers func(context.Context) ([]oci.Header, error)
	}{
		{string(okeconfig.NodePool), s.nodePools(compartment).headers},
		{string(okeconfig.VirtualNodePool), s.virtualPools(compartment).headers},
		{string(okeconfig.InstancePool), s.instancePools(compartment).headers},
		{configurationKind, s.instanceConfigurations(compartment).headers},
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
