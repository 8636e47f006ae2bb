// Package prices reads list prices from AWS's Price List API, and caches them on disk.
package prices

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	pricingtypes "github.com/aws/aws-sdk-go-v2/service/pricing/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/calls"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	// timeout is the most that prices may delay a plan.
	timeout = 3 * time.Second
	// parallelCalls keeps within the API's burst of ten.
	parallelCalls = 10
)

// List is the prices of one region.
type List struct {
	Config aws.Config
	// Cache is a directory. If it is empty, nothing is cached.
	Cache string
}

// Currency is that of every price.
func (l List) Currency() string {
	if strings.HasPrefix(l.Config.Region, "cn-") {
		return "CNY"
	}
	return "USD"
}

// apiRegion is where the partition's API is, which has the prices of all its regions.
func (l List) apiRegion() (string, error) {
	switch region := l.Config.Region; {
	case strings.HasPrefix(region, "cn-"):
		return "cn-northwest-1", nil
	case strings.HasPrefix(region, "us-gov-"), strings.HasPrefix(region, "eusc-"), strings.Contains(region, "-iso"):
		return "", errors.New("drover reads no prices for " + region)
	}
	return "us-east-1", nil
}

// Monthly returns each product's price for a month, and leaves out those that AWS does not list.
func (l List) Monthly(ctx context.Context, products []Product) (map[Product]float64, error) {
	region, err := l.apiRegion()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := calls.NewPricing(pricing.NewFromConfig(l.Config, func(o *pricing.Options) {
		o.Region = region
		o.RetryMaxAttempts = 2
	}))
	cached := l.openCache()
	defer cached.save()
	err = cloudkit.ForEachLimit(parallelCalls, cloudkit.Filter(products, cached.isStale), func(p Product) error {
		price, err := l.read(ctx, client, p)
		if err == nil {
			cached.set(p, price)
		} else if cached.get(p) > 0 {
			// An old price is better than none.
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	monthly := map[Product]float64{}
	for _, p := range products {
		if price := cached.get(p); price > 0 {
			monthly[p] = price * p.perMonth
		}
	}
	return monthly, nil
}

// offer is what drover reads of an item of a price list.
type offer struct {
	Product struct {
		Attributes struct{ UsageType string }
	}
	Terms struct {
		OnDemand map[string]struct {
			PriceDimensions map[string]struct{ PricePerUnit map[string]string }
		}
	}
}

// regionPrefix matches the forms that it takes in usage types, such as EU-, USE2- and eu-west-1-. Some have none.
var regionPrefix = regexp.MustCompile(`^([A-Z]{2,4}\d*-|[a-z]{2}(-[a-z]+)+-\d+-)?$`)

// read returns the price of AWS's unit, or 0 if there is none.
func (l List) read(ctx context.Context, client *calls.Pricing, p Product) (price float64, _ error) {
	in := &pricing.GetProductsInput{ServiceCode: &p.service, FormatVersion: new("aws_v1")}
	for _, f := range append(p.filters[:], filter{"regionCode", l.Config.Region}) {
		if f.field != "" {
			in.Filters = append(in.Filters, pricingtypes.Filter{Type: pricingtypes.FilterTypeTermMatch, Field: &f.field, Value: &f.value})
		}
	}
	items, err := awsapi.AllPages(ctx, pricing.NewGetProductsPaginator(client, in),
		func(page *pricing.GetProductsOutput) []string { return page.PriceList })
	for _, item := range items {
		var o offer
		if err := json.Unmarshal([]byte(item), &o); err != nil {
			return 0, err
		}
		if prefix, matches := strings.CutSuffix(o.Product.Attributes.UsageType, p.usage); matches && regionPrefix.MatchString(prefix) {
			price = max(price, o.price(l.Currency()))
		}
	}
	return price, err
}

// price is the highest, which passes over a free allowance, discounts for volume, and capacity that is paid in advance.
func (o offer) price(currency string) (highest float64) {
	for _, term := range o.Terms.OnDemand {
		for _, dimension := range term.PriceDimensions {
			price, _ := strconv.ParseFloat(dimension.PricePerUnit[currency], 64) // one that is missing counts as 0
			highest = max(highest, price)
		}
	}
	return highest
}
