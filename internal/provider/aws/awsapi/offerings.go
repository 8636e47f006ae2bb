package awsapi

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Offerings has the zones that offer each instance type. A type that has none is not known, and counts as offered everywhere.
type Offerings map[string][]string

// Count is how many of the types a zone offers.
func (o Offerings) Count(zone string, types []string) int {
	return len(cloudkit.Filter(types, func(name string) bool { return len(o[name]) == 0 || slices.Contains(o[name], zone) }))
}

// Offerings looks up some instance types.
func (c *Clients) Offerings(ctx context.Context, types []string) (Offerings, error) {
	offerings := Offerings{}
	for batch := range slices.Chunk(cloudkit.SortedSet(types), 200) {
		in := &ec2.DescribeInstanceTypeOfferingsInput{
			LocationType: ec2types.LocationTypeAvailabilityZone, Filters: []ec2types.Filter{Filter("instance-type", batch...)},
		}
		found, err := AllPages(ctx, ec2.NewDescribeInstanceTypeOfferingsPaginator(c.EC2, in),
			func(page *ec2.DescribeInstanceTypeOfferingsOutput) []ec2types.InstanceTypeOffering {
				return page.InstanceTypeOfferings
			})
		if err != nil {
			return nil, err
		}
		for _, offering := range found {
			name := string(offering.InstanceType)
			offerings[name] = cloudkit.SortedSet(append(offerings[name], cloudkit.Deref(offering.Location)))
		}
	}
	return offerings, nil
}
