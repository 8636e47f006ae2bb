package oke

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/store"
)

// regionName also accepts a region's short code, as in older OCIDs.
func regionName(text string) string { return string(common.StringToRegion(text)) }

// regionOf uses the cluster's OCID if the record has no region. It is empty if neither tells.
func regionOf(recorded boot.Placement) string {
	if recorded.Region != "" {
		return recorded.Region
	}
	// ocid1.cluster.REALM.REGION.ID
	parts := strings.Split(recorded.Hosting.Name, ".")
	if len(parts) < 5 || parts[3] == "" {
		return ""
	}
	region := common.StringToRegion(parts[3])
	if _, err := region.RealmID(); err != nil {
		// A code that this SDK does not know may be that of the file's region.
		return ""
	}
	return string(region)
}

// checkPlacement refuses a file whose region or compartment is not the recorded one, as with a copied store.
func (p okeProvider) checkPlacement(_ context.Context, recorded boot.Placement) error {
	if region := regionOf(recorded); region != "" && region != regionName(p.Region) {
		return provider.WrongRegion(p.file.Cluster, region, p.Region)
	}
	if recorded.Account != "" && recorded.Account != p.compartment {
		return p.file.Problem("oke.compartment", "cluster %s is in the compartment %s, and the file says %s; a cluster cannot move", p.file.Name, recorded.Account, p.compartment)
	}
	return nil
}

// otherRegionsTimeout keeps a region that a proxy blocks from delaying a new cluster.
const otherRegionsTimeout = 15 * time.Second

// checkOtherRegions looks for the cluster's record in the tenancy's other regions. Each region has its own
// buckets, so in the wrong one the store would seem not to exist. A region that does not answer, or that
// these credentials may not read, is ignored: nothing there can be changed either.
func (p okeProvider) checkOtherRegions(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, otherRegionsTimeout)
	defer cancel()
	regions, _ := p.Regions(limited)
	err := cloudkit.ForEach(regions, func(region identity.RegionSubscription) error {
		name := cloudkit.Deref(region.RegionName)
		if name != regionName(p.Region) && p.hasRecordIn(limited, name) {
			return provider.WrongRegion(p.file.Cluster, name, p.Region)
		}
		return nil
	})
	return cmp.Or(err, context.Cause(ctx))
}

func (p okeProvider) hasRecordIn(ctx context.Context, region string) bool {
	clients, err := p.InRegion(region)
	if err != nil {
		return false
	}
	_, _, err = newEnvironment(p.file, clients).store.Get(ctx, store.RecordKey)
	return err == nil
}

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
