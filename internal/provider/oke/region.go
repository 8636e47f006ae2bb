package oke

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

// regionName also takes a region's short code, as older OCIDs have it.
func regionName(text string) string { return string(common.StringToRegion(text)) }

// regionOf falls back on the OCID of the cluster, for a record that has no region. It is empty if there is none yet.
func regionOf(recorded boot.Placement) string {
	if recorded.Region != "" {
		return recorded.Region
	}
	// ocid1.cluster.REALM.REGION.ID
	words := strings.Split(recorded.Hosting.Name, ".")
	if len(words) < 5 || words[3] == "" {
		return ""
	}
	region := common.StringToRegion(words[3])
	_, err := region.RealmID()
	if err != nil {
		// A code that this SDK does not know may well be that of the file's region.
		return ""
	}
	return string(region)
}

// checkPlacement refuses a file that would look for the recorded cluster where it is not, as with a copied store.
func (p *place) checkPlacement(_ context.Context, recorded boot.Placement) error {
	region := regionOf(recorded)
	if region != "" && region != regionName(p.Region) {
		return provider.WrongRegion(p.file.Cluster, region, p.Region)
	}
	if recorded.Account != "" && recorded.Account != *p.home {
		return p.file.Problem("oke.compartment", "cluster %s is in the compartment %s, and the file says %s; a cluster cannot move", p.file.Name, recorded.Account, *p.home)
	}
	return nil
}

// otherRegionsTimeout keeps a region that a proxy does not let through from holding up a new cluster.
const otherRegionsTimeout = 15 * time.Second

// checkOtherRegions looks for the cluster's record in the tenancy's other regions. Each region has
// its own buckets, so in the wrong one the store would seem not to exist. A region that does not
// answer, or that these credentials may not see, is passed over: nothing there can be changed either.
func (p *place) checkOtherRegions(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, otherRegionsTimeout)
	defer cancel()
	subscribed, _ := p.identity.ListRegionSubscriptions(limited, identity.ListRegionSubscriptionsRequest{TenancyId: &p.tenancy})
	hasRecord := make([]bool, len(subscribed.Items))
	var reads sync.WaitGroup
	for i, region := range subscribed.Items {
		name := value(region.RegionName)
		if name != regionName(p.Region) {
			reads.Go(func() { hasRecord[i] = p.readRecordIn(limited, name) == nil })
		}
	}
	reads.Wait()
	for i, region := range subscribed.Items {
		if hasRecord[i] {
			return provider.WrongRegion(p.file.Cluster, value(region.RegionName), p.Region)
		}
	}
	return context.Cause(ctx)
}

func (p *place) readRecordIn(ctx context.Context, region string) error {
	config := p.Config
	config.Region = region
	there, err := newPlace(p.file.Cluster, config)
	if err != nil {
		return fmt.Errorf("connecting to %s: %w", region, err)
	}
	_, _, err = there.store.Get(ctx, store.RecordKey)
	return err
}
