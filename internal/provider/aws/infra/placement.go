package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/s3store"
	"github.com/drover-project/drover/internal/spec"
)

// maxZones is the most zones that drover's own VPC has. Each has a quarter of the VPC's range as its private
// subnet, and the last quarter is divided into the public ones.
const maxZones = 3

// BasePlacement returns a placement with only the region, the account and the store.
func (a *Account) BasePlacement(ctx context.Context) (boot.Placement, error) {
	names, err := a.names.Get(ctx)
	return boot.Placement{
		Region: names.Region, Account: names.Account, Store: names.UserStore(),
		IAMPathPrefix: a.File.OnAWS().IAM.PathPrefix(),
	}, err
}

// PlaceAvoiding picks a new cluster's network. It uses a zone with one of the ids only if the file names it.
func (a *Account) PlaceAvoiding(ctx context.Context, zoneIDs ...string) (boot.Placement, error) {
	placement, err := a.BasePlacement(ctx)
	if err != nil {
		return placement, err
	}
	settings := a.File.OnAWS()
	if settings.VPC != nil {
		return a.placeInExistingVPC(ctx, placement, *settings.VPC)
	}
	var preference zonePreference
	var reading sync.WaitGroup
	if len(settings.Zones) == 0 {
		reading.Go(func() { preference = a.readZonePreference(ctx) })
	}
	out, err := a.EC2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{
		Filters: []ec2types.Filter{awsapi.Filter("zone-type", "availability-zone"), awsapi.Filter("state", "available")},
	})
	reading.Wait()
	if err != nil {
		return placement, fmt.Errorf("listing the region's zones: %w", err)
	}
	var usable []string
	for _, zone := range out.AvailabilityZones {
		if !slices.Contains(zoneIDs, cloudkit.Deref(zone.ZoneId)) || slices.Contains(settings.Zones, cloudkit.Deref(zone.ZoneName)) {
			usable = append(usable, cloudkit.Deref(zone.ZoneName))
		}
	}
	slices.Sort(usable)
	for i, zone := range settings.Zones {
		if !slices.Contains(usable, zone) {
			return placement, a.File.Problem(settingPath(a.File, fmt.Sprint("zones.", i)), "this account has no zone %s; it has %v", zone, usable)
		}
	}
	placement.Nodes = provider.NodeRange(a.File.Network)
	placement.Zones = settings.Zones
	if len(placement.Zones) == 0 {
		placement.Zones = preference.choose(usable)
	}
	if len(placement.Zones) == 0 {
		return placement, errors.New("the region has no available zone")
	}
	return placement, nil
}

func (a *Account) placeInExistingVPC(ctx context.Context, placement boot.Placement, vpc awsconfig.VPC) (boot.Placement, error) {
	found, err := a.VPCs(ctx, awsapi.Filter("vpc-id", vpc.ID))
	if err != nil {
		return placement, err
	}
	if len(found) == 0 {
		return placement, a.File.Problem(settingPath(a.File, "vpc.id"), "there is no VPC %s in %s", vpc.ID, placement.Region)
	}
	associated := cloudkit.Map(found[0].CidrBlockAssociationSet, func(a ec2types.VpcCidrBlockAssociation) *string { return a.CidrBlock })
	for _, block := range append([]*string{found[0].CidrBlock}, associated...) {
		nodes, _ := netip.ParsePrefix(cloudkit.Deref(block))
		if a.File.Network.Pods.Overlaps(nodes) {
			return placement, a.File.Problem("network.pods", "network.pods overlaps %s, a range of %s", nodes, vpc.ID)
		}
		if a.File.Network.Services.Overlaps(nodes) {
			return placement, a.File.Problem("network.services", "network.services overlaps %s, a range of %s", nodes, vpc.ID)
		}
	}
	placement.Subnets = slices.Sorted(slices.Values(vpc.Private))
	placement.Nodes, err = netip.ParsePrefix(cloudkit.Deref(found[0].CidrBlock))
	return placement, err
}

// checkPlacement refuses a file that names another region, store or account than the cluster's record. S3 usually
// refuses first, but a custom endpoint may not, and a store can be copied.
func (a *Account) checkPlacement(ctx context.Context, recorded boot.Placement) error {
	region, wanted := regionOf(recorded), a.File.OnAWS().Region
	if region != "" && region != wanted {
		return provider.WrongRegion(a.File.Cluster, region, wanted)
	}
	if err := a.checkStore(ctx, recorded.Store); err != nil {
		return err
	}
	caller, err := a.names.Get(ctx)
	if err != nil || recorded.Account == "" || recorded.Account == caller.Account {
		return err
	}
	return a.File.Problem(settingPath(a.File, "account"),
		"cluster %s was made in account %s, and these credentials are for %s; a cluster cannot move", a.File.Name, recorded.Account, caller.Account)
}

// checkStore refuses a file that names another store than the cluster has, which is empty for drover's own bucket.
func (a *Account) checkStore(ctx context.Context, actual string) error {
	names, err := a.names.Get(ctx)
	if err != nil || actual == names.UserStore() {
		return err
	}
	return s3store.ChangedError(a.File.Cluster, cmp.Or(actual, "a bucket that drover created"))
}

const regionPattern = `([a-z]{2,4}(?:-[a-z]+)+-\d+)`

var (
	regionInZone = regexp.MustCompile(`^` + regionPattern)
	regionInHost = regexp.MustCompile(`\.` + regionPattern + `\.(?:eks\.|elb\.)?amazonaws\.com`)
)

// regionOf derives the region from the zones and host names of a record that has none. It is empty if that fails.
func regionOf(recorded boot.Placement) string {
	if recorded.Region != "" {
		return recorded.Region
	}
	for _, zone := range recorded.Zones {
		if match := regionInZone.FindStringSubmatch(zone); match != nil {
			return match[1]
		}
	}
	for _, address := range []string{recorded.Endpoint, recorded.Server, recorded.Issuer} {
		if match := regionInHost.FindStringSubmatch(address); match != nil {
			return match[1]
		}
	}
	return ""
}

// ValidatePlacement refuses a file that would move the cluster to other subnets or zones.
func (c *Cluster) ValidatePlacement() spec.Problems {
	placement := c.Placement()
	if !cloudkit.SameItems(cloudkit.Deref(c.ExistingVPC).Private, placement.Subnets) {
		current := cmp.Or(strings.Join(placement.Subnets, ", "), "a VPC of its own")
		return spec.Problems{c.File.Problem(settingPath(c.File, "vpc"), "the cluster is in %s, and cannot move", current)}
	}
	if len(c.Settings.Zones) > 0 && !cloudkit.SameItems(c.Settings.Zones, placement.Zones) {
		current := strings.Join(placement.Zones, ", ")
		return spec.Problems{c.File.Problem(settingPath(c.File, "zones"), "the cluster's zones are %s, and cannot change", current)}
	}
	return c.validateIAMPath()
}
