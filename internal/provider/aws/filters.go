package aws

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go/middleware"
)

// applyFilters applies a listing's filters again to its answer. Every client has it, since a server
// that ignores a filter would otherwise hand drover the resources of other clusters.
func applyFilters(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	out, metadata, err := next.HandleInitialize(ctx, in)
	filters := filtersOf(in.Parameters)
	if err != nil || len(filters) == 0 {
		return out, metadata, err
	}
	return out, metadata, dropUnmatched(out.Result, filters)
}

func filtersOf(input any) []ec2types.Filter {
	switch in := input.(type) {
	case *ec2.DescribeAvailabilityZonesInput:
		// No cluster owns a zone.
		return nil
	case *autoscaling.DescribeAutoScalingGroupsInput:
		filters := each(in.Filters, func(f scalingtypes.Filter) ec2types.Filter { return filter(value(f.Name), f.Values...) })
		return append(filters, filterIfAny(groupNameField, in.AutoScalingGroupNames)...)
	case *autoscaling.DescribeAutoScalingInstancesInput:
		return filterIfAny("instance-id", in.InstanceIds)
	case *ec2.DescribeNatGatewaysInput:
		return slices.Concat(in.Filter, filterIfAny("nat-gateway-id", in.NatGatewayIds))
	}
	// The SDK has no interface for inputs with filters, and a new kind of listing must not go unnoticed.
	for _, name := range []string{"Filters", "Filter"} {
		field := reflect.ValueOf(input).Elem().FieldByName(name)
		if field.IsValid() && field.Type() == reflect.TypeFor[[]ec2types.Filter]() {
			return field.Interface().([]ec2types.Filter)
		}
	}
	return nil
}

func filterIfAny(name string, values []string) []ec2types.Filter {
	if len(values) == 0 {
		return nil
	}
	return []ec2types.Filter{filter(name, values...)}
}

func dropUnmatched(output any, filters []ec2types.Filter) error {
	switch out := output.(type) {
	case *autoscaling.DescribeAutoScalingGroupsOutput:
		return keepMatching(&out.AutoScalingGroups, filters)
	case *autoscaling.DescribeAutoScalingInstancesOutput:
		return keepMatching(&out.AutoScalingInstances, filters)
	case *ec2.DescribeAddressesOutput:
		return keepMatching(&out.Addresses, filters)
	case *ec2.DescribeImagesOutput:
		return keepMatching(&out.Images, filters)
	case *ec2.DescribeInternetGatewaysOutput:
		return keepMatching(&out.InternetGateways, filters)
	case *ec2.DescribeLaunchTemplatesOutput:
		return keepMatching(&out.LaunchTemplates, filters)
	case *ec2.DescribeNatGatewaysOutput:
		return keepMatching(&out.NatGateways, filters)
	case *ec2.DescribeNetworkInterfacesOutput:
		return keepMatching(&out.NetworkInterfaces, filters)
	case *ec2.DescribeRouteTablesOutput:
		return keepMatching(&out.RouteTables, filters)
	case *ec2.DescribeSecurityGroupRulesOutput:
		return keepMatching(&out.SecurityGroupRules, filters)
	case *ec2.DescribeSecurityGroupsOutput:
		return keepMatching(&out.SecurityGroups, filters)
	case *ec2.DescribeSubnetsOutput:
		return keepMatching(&out.Subnets, filters)
	case *ec2.DescribeVolumesOutput:
		return keepMatching(&out.Volumes, filters)
	case *ec2.DescribeVpcEndpointsOutput:
		return keepMatching(&out.VpcEndpoints, filters)
	case *ec2.DescribeVpcsOutput:
		return keepMatching(&out.Vpcs, filters)
	case *ec2.DescribeInstancesOutput:
		for i := range out.Reservations {
			err := keepMatching(&out.Reservations[i].Instances, filters)
			if err != nil {
				return err
			}
		}
		return nil
	}
	return fmt.Errorf("drover cannot apply filters to a %T", output)
}

func keepMatching[T any](items *[]T, filters []ec2types.Filter) error {
	var kept []T
	for _, item := range *items {
		matches, err := summarize(item).matches(filters)
		if err != nil {
			return err
		}
		if matches {
			kept = append(kept, item)
		}
	}
	*items = kept
	return nil
}

func (s summary) matches(filters []ec2types.Filter) (bool, error) {
	for _, f := range filters {
		had, known := s.valuesFor(value(f.Name))
		if !known {
			return false, fmt.Errorf("drover cannot apply the filter %s to %s", value(f.Name), s.id)
		}
		if !slices.ContainsFunc(had, func(text string) bool { return accepts(f, text) }) {
			return false, nil
		}
	}
	return true, nil
}

// accepts knows one wildcard, at the end of an image's name. Tags and ids must match exactly.
func accepts(f ec2types.Filter, text string) bool {
	return slices.ContainsFunc(f.Values, func(wanted string) bool {
		prefix, isPattern := strings.CutSuffix(wanted, "*")
		if isPattern && value(f.Name) == "name" {
			return strings.HasPrefix(text, prefix)
		}
		return text == wanted
	})
}

func (s summary) valuesFor(filterName string) (values []string, known bool) {
	key, isTag := strings.CutPrefix(filterName, "tag:")
	switch {
	case isTag:
		text, has := s.tags[key]
		return either(has, []string{text}, nil), true
	case filterName == "tag-key":
		return sortedKeys(s.tags), true
	}
	values, known = s.fields[filterName]
	return values, known
}
