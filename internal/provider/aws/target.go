package aws

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// place is where a file's cluster is, or would be.
type place struct {
	*services
	file   *awsconfig.File
	amazon awsconfig.AWS
	// caller has the cluster's names, but for its id.
	caller *lazy[names]
	store  *bucket
}

// New returns the place of the cluster in file.
func New(file *spec.Cluster, config sdk.Config) provider.Provider { return newPlace(file, config) }

func newPlace(cluster *spec.Cluster, config sdk.Config) *place {
	file := awsconfig.FileOf(cluster)
	p := &place{services: connect(config), file: file, amazon: file.OnAWS()}
	p.caller = newLazy(func(ctx context.Context) (names, error) {
		account, err := p.account(ctx)
		if wanted := p.amazon.Account; err == nil && wanted != "" && wanted != account {
			err = file.Problem(keyOf(file, "account"), "the file is for account %s, and these credentials are for %s", wanted, account)
		}
		return names{Region: p.amazon.Region, Account: account, Name: file.Name}, err
	})
	p.store = newBucket(p.services, p.caller, tags(file.Tags).with(tags{nameTag: file.Name}))
	return p
}

// keyOf is the path of a setting that aws and eks share.
func keyOf(file *awsconfig.File, setting string) string { return string(file.Target()) + "." + setting }

func (p *place) Check(ctx context.Context) error       { return errorOf(p.caller.get(ctx)) }
func (p *place) Store() store.Backend                  { return provider.CheckPlacement(p.store, p.checkPlacement) }
func (p *place) Close() error                          { return nil }
func (p *place) DeleteStore(ctx context.Context) error { return p.store.forget(ctx, false) }

// OrphanedClusterIDs looks at what a cluster makes first and deletes last, as well as at its groups.
func (p *place) OrphanedClusterIDs(ctx context.Context) ([]string, error) {
	named := filter("tag:"+nameTag, p.file.Name)
	var networks, firewalls, groups []string
	err := together(func() error {
		found, err := p.vpcs(ctx, named)
		networks = each(found, func(vpc ec2types.Vpc) string { return ec2Tags(vpc.Tags)[clusterTag] })
		return err
	}, func() error {
		found, err := p.securityGroups(ctx, named)
		firewalls = each(found, func(group ec2types.SecurityGroup) string { return ec2Tags(group.Tags)[clusterTag] })
		return err
	}, func() error {
		found, err := p.groupsTagged(ctx, nameTag, p.file.Name)
		groups = each(found, func(g group) string { return g.tags[clusterTag] })
		return err
	})
	ids := keep(slices.Concat(networks, firewalls, groups), func(id string) bool { return id != "" })
	slices.Sort(ids)
	return slices.Compact(ids), err
}

func (p *place) newPlacement(ctx context.Context) (boot.Placement, error) {
	caller, err := p.caller.get(ctx)
	return boot.Placement{Region: caller.Region, Account: caller.Account}, err
}

func (p *place) Place(ctx context.Context) (boot.Placement, error) {
	placement, err := p.newPlacement(ctx)
	if err != nil {
		return placement, err
	}
	if p.amazon.VPC != nil {
		return p.chooseBorrowed(ctx, placement)
	}
	placement.Nodes, placement.Zones = provider.NodeRange(p.file.Network), p.amazon.Zones
	out, err := p.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{
		Filters: []ec2types.Filter{filter("zone-type", "availability-zone"), filter("state", "available")},
	})
	if err != nil {
		return placement, fmt.Errorf("listing the region's zones: %w", err)
	}
	var usual []string
	for _, zone := range out.AvailabilityZones {
		// The first has no current machine type, and EKS is in none of them.
		lacking := either(p.file.EKS == nil, []string{"use1-az3"}, []string{"use1-az3", "usw1-az2", "cac1-az3"})
		if !slices.Contains(lacking, value(zone.ZoneId)) || slices.Contains(placement.Zones, value(zone.ZoneName)) {
			usual = append(usual, value(zone.ZoneName))
		}
	}
	slices.Sort(usual)
	for i, zone := range placement.Zones {
		if !slices.Contains(usual, zone) {
			return placement, p.file.Problem(keyOf(p.file, fmt.Sprint("zones.", i)), "this account has no zone %s; it has %v", zone, usual)
		}
	}
	if len(placement.Zones) == 0 {
		placement.Zones = usual[:min(zoneSlots, len(usual))]
	}
	if len(placement.Zones) == 0 {
		return placement, errors.New("the region has no zone that is available")
	}
	return placement, nil
}

// overlap names the cluster's range that another overlaps, if there is one.
func (p *place) overlap(other netip.Prefix) (path string) {
	switch {
	case p.file.Network.Pods.Overlaps(other):
		return "network.pods"
	case p.file.Network.Services.Overlaps(other):
		return "network.services"
	}
	return ""
}

func (p *place) chooseBorrowed(ctx context.Context, placement boot.Placement) (boot.Placement, error) {
	borrowed := p.amazon.VPC
	found, err := p.vpcs(ctx, filter("vpc-id", borrowed.ID))
	if err != nil {
		return placement, err
	}
	if len(found) == 0 {
		return placement, p.file.Problem(keyOf(p.file, "vpc.id"), "there is no VPC %s in %s", borrowed.ID, p.amazon.Region)
	}
	blocks := append([]*string{found[0].CidrBlock}, each(found[0].CidrBlockAssociationSet, func(a ec2types.VpcCidrBlockAssociation) *string { return a.CidrBlock })...)
	for _, block := range blocks {
		nodes, _ := netip.ParsePrefix(value(block))
		if path := p.overlap(nodes); path != "" {
			return placement, p.file.Problem(path, "%s overlaps %s, a range of %s", path, nodes, borrowed.ID)
		}
	}
	placement.Subnets = slices.Sorted(slices.Values(borrowed.Private))
	placement.Nodes, err = netip.ParsePrefix(value(found[0].CidrBlock))
	return placement, err
}
