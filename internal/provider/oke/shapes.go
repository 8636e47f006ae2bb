package oke

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// offer is a shape in one availability domain.
type offer struct {
	core.Shape
	zone string
}

func (s *site) offersOf(ctx context.Context, name string) ([]offer, error) {
	all, err := s.shapes.Get(ctx)
	offers := slices.DeleteFunc(slices.Clone(all), func(o offer) bool { return value(o.Shape.Shape) != name })
	if len(offers) == 0 {
		return nil, cmp.Or(err, error(&provider.FieldError{Field: "machine", Message: "this tenancy has no shape " + name + " in " + s.Region}))
	}
	return offers, nil
}

func (s *site) shape(ctx context.Context, name string) (core.Shape, error) {
	offers, err := s.offersOf(ctx, name)
	if err != nil {
		return core.Shape{}, err
	}
	return offers[0].Shape, nil
}

// checkOffered does not narrow a pool's zones for it, since OKE ends nodes when those change.
func (s *site) checkOffered(ctx context.Context, pool okeconfig.Pool) error {
	offers, err := s.offersOf(ctx, pool.Machine)
	zones, zonesErr := s.zonesOf(ctx, pool.Zones)
	if err := cmp.Or(err, zonesErr); err != nil {
		return err
	}
	offered := slices.Compact(each(offers, func(o offer) string { return o.zone }))
	for _, zone := range zones {
		if !slices.Contains(offered, zone) {
			numbers := each(offered, func(name string) string { return name[len(name)-1:] })
			return &provider.FieldError{Field: "zones", Message: fmt.Sprintf("%s is not offered in %s; write zones: [%s]", pool.Machine, zone, strings.Join(numbers, ", "))}
		}
	}
	return nil
}

// podsPerInterface is how many addresses each interface but a machine's first has for native pods.
const podsPerInterface = 31

func (s *site) checkPodAddresses(ctx context.Context, pool okeconfig.Pool) error {
	if pool.PodSubnet == "" && s.file.OKE.PodNetwork != native {
		return nil
	}
	shape, err := s.shape(ctx, pool.Machine)
	interfaces := value(shape.MaxVnicAttachments)
	if ocpus, _ := (design{Instance: pool.Instance}).sizing(); ocpus != nil && shape.MaxVnicAttachmentOptions != nil {
		options := shape.MaxVnicAttachmentOptions
		interfaces = min(max(int(*ocpus*value(options.DefaultPerOcpu)), value(options.Min)), int(value(options.Max)))
	}
	if most := (interfaces - 1) * podsPerInterface; interfaces > 0 && pool.MaxPods > most {
		return &provider.FieldError{Field: "maxPods", Message: fmt.Sprintf("this machine has addresses for %d native pods; each further OCPU adds %d", most, podsPerInterface)}
	}
	return err
}

func (s *site) fetchShapes(ctx context.Context) (all []offer, err error) {
	zones, err := s.zonesOf(ctx, nil)
	for _, zone := range zones {
		shapes, err := pages(func(page *string) ([]core.Shape, *string, error) {
			out, err := s.compute.ListShapes(ctx, core.ListShapesRequest{CompartmentId: s.home, AvailabilityDomain: &zone, Page: page})
			return out.Items, out.OpcNextPage, err
		})
		if err != nil {
			return nil, err
		}
		all = append(all, each(shapes, func(shape core.Shape) offer { return offer{shape, zone} })...)
	}
	return all, err
}
