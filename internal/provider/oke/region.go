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
