package aws

import (
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// summary is what filters and ownership checks need of a listed resource.
type summary struct {
	id     string
	tags   tags
	fields filterFields
}

// filterFields has the values that each filter compares, by the filter's name.
type filterFields map[string][]string

// groupNameField stands for a listing's AutoScalingGroupNames.
const groupNameField = "auto-scaling-group-name"

// summarize is zero for an unknown kind, which then matches no filter and has no owner.
func summarize(item any) summary {
	switch r := item.(type) {
	case scalingtypes.AutoScalingGroup:
		name := value(r.AutoScalingGroupName)
		return summary{name, scalingTags(r.Tags), filterFields{groupNameField: {name, value(r.AutoScalingGroupARN)}}}
	case scalingtypes.AutoScalingInstanceDetails:
		return ec2Summary(r.InstanceId, nil, filterFields{"instance-id": {value(r.InstanceId)}})
	case ec2types.Address:
		return ec2Summary(r.AllocationId, r.Tags, nil)
	case ec2types.Ec2InstanceConnectEndpoint:
		return ec2Summary(r.InstanceConnectEndpointId, r.Tags, nil)
	case ec2types.Image:
		return ec2Summary(r.ImageId, r.Tags, filterFields{"name": {value(r.Name)}, "state": {string(r.State)}})
	case ec2types.Instance:
		return ec2Summary(r.InstanceId, r.Tags, filterFields{"instance-id": {value(r.InstanceId)}, "instance-state-name": {string(value(r.State).Name)}})
	case ec2types.InternetGateway:
		return ec2Summary(r.InternetGatewayId, r.Tags, nil)
	case ec2types.LaunchTemplate:
		return ec2Summary(r.LaunchTemplateName, r.Tags, nil)
	case ec2types.NatGateway:
		return ec2Summary(r.NatGatewayId, r.Tags, filterFields{"nat-gateway-id": {value(r.NatGatewayId)}, "state": {string(r.State)}})
	case ec2types.NetworkInterface:
		groups := each(r.Groups, func(g ec2types.GroupIdentifier) string { return value(g.GroupId) })
		return ec2Summary(r.NetworkInterfaceId, r.TagSet, filterFields{"subnet-id": {value(r.SubnetId)}, "group-id": groups})
	case ec2types.RouteTable:
		return ec2Summary(r.RouteTableId, r.Tags, nil)
	case ec2types.SecurityGroup:
		return ec2Summary(r.GroupId, r.Tags, filterFields{
			"group-id":                      {value(r.GroupId)},
			"ip-permission.group-id":        groupsNamedBy(r.IpPermissions),
			"egress.ip-permission.group-id": groupsNamedBy(r.IpPermissionsEgress),
		})
	case ec2types.SecurityGroupRule:
		return ec2Summary(r.SecurityGroupRuleId, r.Tags, filterFields{"group-id": {value(r.GroupId)}})
	case ec2types.Subnet:
		return ec2Summary(r.SubnetId, r.Tags, filterFields{"subnet-id": {value(r.SubnetId)}, "vpc-id": {value(r.VpcId)}})
	case ec2types.Volume:
		return ec2Summary(r.VolumeId, r.Tags, nil)
	case ec2types.Vpc:
		return ec2Summary(r.VpcId, r.Tags, filterFields{"vpc-id": {value(r.VpcId)}})
	case ec2types.VpcEndpoint:
		return ec2Summary(r.VpcEndpointId, r.Tags, nil)
	}
	return summary{}
}

func ec2Summary(id *string, list []ec2types.Tag, fields filterFields) summary {
	return summary{value(id), ec2Tags(list), fields}
}

func groupsNamedBy(rules []ec2types.IpPermission) (ids []string) {
	for _, rule := range rules {
		for _, pair := range rule.UserIdGroupPairs {
			ids = append(ids, value(pair.GroupId))
		}
	}
	return ids
}

func scalingTags(list []scalingtypes.TagDescription) tags {
	return tagsFrom(list, func(tag scalingtypes.TagDescription) (_, _ *string) { return tag.Key, tag.Value })
}
