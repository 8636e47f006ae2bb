package awsapi

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// applyFilters applies a listing's filters again to its response. Every client has it, because a server
// that ignores a filter would otherwise return the resources of other clusters.
func applyFilters(_ context.Context, input any, next func() (any, error)) error {
	output, err := next()
	filters := filtersOf(input)
	if err != nil || len(filters) == 0 {
		return err
	}
	instances, nested := output.(*ec2.DescribeInstancesOutput)
	if !nested {
		return dropUnmatched(itemsOf(output), filters)
	}
	for i := range instances.Reservations {
		if err := dropUnmatched(reflect.ValueOf(&instances.Reservations[i].Instances).Elem(), filters); err != nil {
			return err
		}
	}
	return nil
}

// groupNameFilter is not a filter of AWS's. It takes the place of a listing's AutoScalingGroupNames.
const groupNameFilter = "auto-scaling-group-name"

func filtersOf(input any) []ec2types.Filter {
	switch in := input.(type) {
	case *ec2.DescribeAvailabilityZonesInput, *ec2.DescribeInstanceTypeOfferingsInput:
		// No cluster owns a zone or an offering.
		return nil
	case *autoscaling.DescribeAutoScalingGroupsInput:
		filters := cloudkit.Map(in.Filters, func(f scalingtypes.Filter) ec2types.Filter { return Filter(cloudkit.Deref(f.Name), f.Values...) })
		return append(filters, filterIfAny(groupNameFilter, in.AutoScalingGroupNames)...)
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
	return []ec2types.Filter{Filter(name, values...)}
}

// itemsOf returns the one list that the output of a Describe call has.
func itemsOf(output any) reflect.Value {
	for _, field := range reflect.ValueOf(output).Elem().Fields() {
		if field.Kind() == reflect.Slice {
			return field
		}
	}
	return reflect.ValueOf(new([]any)).Elem()
}

func dropUnmatched(items reflect.Value, filters []ec2types.Filter) error {
	kept := reflect.Zero(items.Type())
	for _, item := range items.Seq2() {
		summary := Summarize(item.Interface())
		if summary.Tags == nil {
			return fmt.Errorf("drover cannot apply filters to a %s", item.Type())
		}
		matches, err := summary.matches(filters)
		if err != nil {
			return err
		}
		if matches {
			kept = reflect.Append(kept, item)
		}
	}
	items.Set(kept)
	return nil
}

func (s Summary) matches(filters []ec2types.Filter) (bool, error) {
	for _, f := range filters {
		values, known := s.valuesFor(cloudkit.Deref(f.Name))
		if !known {
			return false, fmt.Errorf("drover cannot apply the filter %s to %s", cloudkit.Deref(f.Name), s.ID)
		}
		if !slices.ContainsFunc(values, func(text string) bool { return accepts(f, text) }) {
			return false, nil
		}
	}
	return true, nil
}

// wildcards turns EC2's into a regular expression, once they have been quoted. Its ? may match nothing.
var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".?")

// accepts supports wildcards in an image's name. Tags and ids must match exactly.
func accepts(f ec2types.Filter, text string) bool {
	return slices.ContainsFunc(f.Values, func(wanted string) bool {
		if cloudkit.Deref(f.Name) == "name" {
			return regexp.MustCompile("^" + wildcards.Replace(regexp.QuoteMeta(wanted)) + "$").MatchString(text)
		}
		return text == wanted
	})
}

func (s Summary) valuesFor(filterName string) (values []string, known bool) {
	if filterName == "tag-key" {
		return cloudkit.SortedKeys(s.Tags), true
	}
	key, isTag := strings.CutPrefix(filterName, "tag:")
	if text, has := s.Tags[key]; isTag && has {
		return []string{text}, true
	}
	values, known = s.fields[filterName]
	return values, known || isTag
}

// Summary is what filters and ownership checks need of a listed resource.
type Summary struct {
	ID     string
	Tags   cloudkit.Tags
	fields filterFields
}

// filterFields has the values that each filter compares, by the filter's name.
type filterFields map[string][]string

// Summarize takes an item of a listing. The result is zero for a type that it does not know.
func Summarize(item any) Summary {
	switch r := item.(type) {
	case scalingtypes.AutoScalingGroup:
		name := cloudkit.Deref(r.AutoScalingGroupName)
		return Summary{name, fromAutoScaling(r.Tags), filterFields{groupNameFilter: {name, cloudkit.Deref(r.AutoScalingGroupARN)}}}
	case scalingtypes.AutoScalingInstanceDetails:
		return ec2Summary(r.InstanceId, nil, filterFields{"instance-id": {cloudkit.Deref(r.InstanceId)}})
	case ec2types.Address:
		return ec2Summary(r.AllocationId, r.Tags, nil)
	case ec2types.Ec2InstanceConnectEndpoint:
		return ec2Summary(r.InstanceConnectEndpointId, r.Tags, nil)
	case ec2types.FlowLog:
		return ec2Summary(r.FlowLogId, r.Tags, nil)
	case ec2types.Image:
		return ec2Summary(r.ImageId, r.Tags, filterFields{
			"image-id": {cloudkit.Deref(r.ImageId)}, "name": {cloudkit.Deref(r.Name)}, "state": {string(r.State)},
		})
	case ec2types.Instance:
		state := string(cloudkit.Deref(r.State).Name)
		return ec2Summary(r.InstanceId, r.Tags, filterFields{"instance-id": {cloudkit.Deref(r.InstanceId)}, "instance-state-name": {state}})
	case ec2types.InternetGateway:
		return ec2Summary(r.InternetGatewayId, r.Tags, nil)
	case ec2types.LaunchTemplate:
		return ec2Summary(r.LaunchTemplateName, r.Tags, nil)
	case ec2types.NatGateway:
		return ec2Summary(r.NatGatewayId, r.Tags, filterFields{"nat-gateway-id": {cloudkit.Deref(r.NatGatewayId)}, "state": {string(r.State)}})
	case ec2types.NetworkInterface:
		groups := cloudkit.Map(r.Groups, func(g ec2types.GroupIdentifier) string { return cloudkit.Deref(g.GroupId) })
		return ec2Summary(r.NetworkInterfaceId, r.TagSet, filterFields{"subnet-id": {cloudkit.Deref(r.SubnetId)}, "group-id": groups})
	case ec2types.RouteTable:
		return ec2Summary(r.RouteTableId, r.Tags, filterFields{"vpc-id": {cloudkit.Deref(r.VpcId)}})
	case ec2types.SecurityGroup:
		return ec2Summary(r.GroupId, r.Tags, filterFields{
			"group-id":                      {cloudkit.Deref(r.GroupId)},
			"ip-permission.group-id":        referencedGroups(r.IpPermissions),
			"egress.ip-permission.group-id": referencedGroups(r.IpPermissionsEgress),
		})
	case ec2types.SecurityGroupRule:
		return ec2Summary(r.SecurityGroupRuleId, r.Tags, filterFields{"group-id": {cloudkit.Deref(r.GroupId)}})
	case ec2types.Subnet:
		return ec2Summary(r.SubnetId, r.Tags, filterFields{"subnet-id": {cloudkit.Deref(r.SubnetId)}, "vpc-id": {cloudkit.Deref(r.VpcId)}})
	case ec2types.Volume:
		return ec2Summary(r.VolumeId, r.Tags, nil)
	case ec2types.Vpc:
		return ec2Summary(r.VpcId, r.Tags, filterFields{"vpc-id": {cloudkit.Deref(r.VpcId)}})
	case ec2types.VpcEndpoint:
		return ec2Summary(r.VpcEndpointId, r.Tags, nil)
	}
	return Summary{}
}

func ec2Summary(id *string, tags []ec2types.Tag, fields filterFields) Summary {
	return Summary{cloudkit.Deref(id), FromEC2(tags), fields}
}

func referencedGroups(rules []ec2types.IpPermission) (ids []string) {
	for _, rule := range rules {
		for _, pair := range rule.UserIdGroupPairs {
			ids = append(ids, cloudkit.Deref(pair.GroupId))
		}
	}
	return ids
}
