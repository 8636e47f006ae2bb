package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
)

// checkPlacement refuses a file that would look for the recorded cluster where it is not. S3 usually
// refuses first, but an endpoint of the user's own may not, and a store can be copied.
func (p *place) checkPlacement(ctx context.Context, recorded boot.Placement) error {
	region := regionOf(recorded)
	if region != "" && region != p.amazon.Region {
		return provider.WrongRegion(p.file.Cluster, region, p.amazon.Region)
	}
	caller, err := p.caller.get(ctx)
	if err != nil {
		return err
	}
	if recorded.Account != "" && recorded.Account != caller.Account {
		return p.file.Problem(keyOf(p.file, "account"), "cluster %s was made in account %s, and these credentials are for %s; a cluster cannot move", p.file.Name, recorded.Account, caller.Account)
	}
	return nil
}

const regionPattern = `([a-z]{2,4}(?:-[a-z]+)+-\d+)`

var (
	regionInZone = regexp.MustCompile(`^` + regionPattern)
	regionInHost = regexp.MustCompile(`\.` + regionPattern + `\.(?:eks\.|elb\.)?amazonaws\.com`)
)

// regionOf falls back on the zones and host names of a record that has no region. It is empty if none of them tells.
func regionOf(recorded boot.Placement) string {
	if recorded.Region != "" {
		return recorded.Region
	}
	var matches [][]string
	for _, zone := range recorded.Zones {
		matches = append(matches, regionInZone.FindStringSubmatch(zone))
	}
	for _, address := range []string{recorded.Endpoint, recorded.Server, recorded.Issuer} {
		matches = append(matches, regionInHost.FindStringSubmatch(address))
	}
	first := slices.IndexFunc(matches, func(match []string) bool { return match != nil })
	if first < 0 {
		return ""
	}
	return matches[first][1]
}

// wrongRegion explains S3's refusal of a call that was sent to, or signed for, another region than the bucket's.
func (b *bucket) wrongRegion(err error) error {
	region := "another region"
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if answered && response.Response.Header.Get(bucketRegionHeader) != "" {
		region = response.Response.Header.Get(bucketRegionHeader)
	}
	return fmt.Errorf("%s is in %s, and the file says %s; a cluster cannot move, so put the region back, or use another name", b.Location(), region, b.config.Region)
}

const bucketRegionHeader = "X-Amz-Bucket-Region"
