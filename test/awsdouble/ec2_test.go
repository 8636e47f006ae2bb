package awsdouble

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

func networks(w *fixture) {
	s := w.testNetwork()
	inVPC := filtered("vpc-id", s.vpc)
	same(w, len(call(w, w.ec2.DescribeAvailabilityZones, "%s", filtered("zone-type", "availability-zone")).AvailabilityZones), 4)
	call(w, w.ec2.DescribeVpcs, "%s", filtered("tag:Name", "n*"))
	call(w, w.ec2.DescribeInternetGateways, "%s", filtered("attachment.vpc-id", s.vpc))
	refused(w, "InvalidSubnet.Conflict", w.ec2.CreateSubnet, `"VpcId":%q,"CidrBlock":"10.0.0.128/25"`, s.vpc)
	call(w, w.ec2.ModifySubnetAttribute, `"SubnetId":%q,"MapPublicIpOnLaunch":{"Value":true}`, s.subnets[0])

	address := *call(w, w.ec2.AllocateAddress, "%s", tagged("elastic-ip", "nat")).AllocationId
	const natInput = `"SubnetId":%q,"AllocationId":%q,"ClientToken":%q`
	nat := *call(w, w.ec2.CreateNatGateway, natInput, s.subnets[0], address, "t").NatGateway.NatGatewayId
	same(w, *call(w, w.ec2.CreateNatGateway, natInput, s.subnets[0], address, "t").NatGateway.NatGatewayId, nat)
	refused(w, "IdempotentParameterMismatch", w.ec2.CreateNatGateway, natInput, s.subnets[1], address, "t")
	refused(w, "InvalidParameterValue", w.ec2.CreateNatGateway, natInput, s.subnets[1], address, strings.Repeat("t", 65))
	call(w, w.ec2.CreateNatGateway, natInput, s.subnets[1], address, "doomed")

	table := *call(w, w.ec2.CreateRouteTable, `"VpcId":%q`, s.vpc).RouteTable.RouteTableId
	const route = `"RouteTableId":%q,"DestinationCidrBlock":"0.0.0.0/0"`
	association := *call(w, w.ec2.AssociateRouteTable, `"RouteTableId":%q,"SubnetId":%q`, table, s.subnets[1]).AssociationId
	call(w, w.ec2.CreateRoute, route+`,"GatewayId":%q`, table, s.gateway)
	refused(w, "RouteAlreadyExists", w.ec2.CreateRoute, route+`,"NatGatewayId":%q`, table, nat)
	call(w, w.ec2.ReplaceRoute, route+`,"NatGatewayId":%q`, table, nat)

	const endpointInput = `"VpcId":%q,"ServiceName":"com.amazonaws.eu-west-1.%s","VpcEndpointType":%q`
	gateway := *call(w, w.ec2.CreateVpcEndpoint, endpointInput+`,"RouteTableIds":[%q]`, s.vpc, "s3", "Gateway", table).VpcEndpoint.VpcEndpointId
	refused(w, "InvalidParameter enableDnsHostnames", w.ec2.CreateVpcEndpoint, endpointInput, s.vpc, "sts", "Interface")
	call(w, w.ec2.ModifyVpcAttribute, `"VpcId":%q,"EnableDnsHostnames":{"Value":true}`, s.vpc)
	same(w, *call(w, w.ec2.DescribeVpcAttribute, `"VpcId":%q,"Attribute":"enableDnsHostnames"`, s.vpc).EnableDnsHostnames.Value, true)
	private := *call(w, w.ec2.CreateVpcEndpoint, endpointInput, s.vpc, "sts", "Interface").VpcEndpoint.VpcEndpointId
	connect := *call(w, w.ec2.CreateInstanceConnectEndpoint, `"SubnetId":%q,"SecurityGroupIds":[%q]`, s.subnets[0], s.group).InstanceConnectEndpoint.InstanceConnectEndpointId
	refused(w, "ResourceLimitExceeded", w.ec2.CreateInstanceConnectEndpoint, `"SubnetId":%q`, s.subnets[1])
	stray := w.AddInterface(s.subnets[2], []string{s.group}, map[string]string{"by": "cni"}, "stray", 2*time.Minute, false)

	time.Sleep(time.Minute)
	call(w, w.ec2.ModifyVpcEndpoint, `"VpcEndpointId":%q,"AddSubnetIds":[%q]`, private, s.subnets[1])
	same(w, len(call(w, w.ec2.DescribeNatGateways, `"Filter":[{"Name":"state","Values":["failed"]}]`).NatGateways), 1)
	same(w, call(w, w.ec2.DescribeNatGateways, `"NatGatewayIds":[%q]`, nat).NatGateways[0].State, "available")
	same(w, len(call(w, w.ec2.DescribeVpcEndpoints, "%s", inVPC).VpcEndpoints), 2)
	same(w, len(call(w, w.ec2.DescribeRouteTables, "%s", inVPC).RouteTables), 2)
	same(w, len(call(w, w.ec2.DescribeNetworkInterfaces, "%s", inVPC).NetworkInterfaces), 4)
	call(w, w.ec2.DescribeInstanceConnectEndpoints, "%s", inVPC)
	call(w, w.ec2.DescribeAddresses, ``)

	refused(w, "InvalidNetworkInterface.InUse", w.ec2.DeleteNetworkInterface, `"NetworkInterfaceId":%q`, stray)
	refused(w, "DependencyViolation", w.ec2.DeleteRouteTable, `"RouteTableId":%q`, table)
	call(w, w.ec2.DeleteNatGateway, `"NatGatewayId":%q`, nat)
	call(w, w.ec2.DeleteInstanceConnectEndpoint, `"InstanceConnectEndpointId":%q`, connect)
	same(w, len(call(w, w.ec2.DeleteVpcEndpoints, `"VpcEndpointIds":[%q,%q,"vpce-0"]`, gateway, private).Unsuccessful), 1)
	refused(w, "InvalidIPAddress.InUse", w.ec2.ReleaseAddress, `"AllocationId":%q`, address)
	refused(w, "DependencyViolation", w.ec2.DetachInternetGateway, `"VpcId":%q,"InternetGatewayId":%q`, s.vpc, s.gateway)
	time.Sleep(time.Minute)
	same(w, call(w, w.ec2.DescribeRouteTables, `"RouteTableIds":[%q]`, table).RouteTables[0].Routes[1].State, "blackhole")
	call(w, w.ec2.ReleaseAddress, `"AllocationId":%q`, address)
	call(w, w.ec2.DeleteNetworkInterface, `"NetworkInterfaceId":%q`, stray)
	refused(w, "DependencyViolation", w.ec2.DeleteSubnet, `"SubnetId":%q`, s.subnets[0])
	refused(w, "DependencyViolation", w.ec2.DeleteSecurityGroup, `"GroupId":%q`, s.group)
	time.Sleep(time.Minute)
	call(w, w.ec2.DeleteRoute, route, table)
	call(w, w.ec2.DisassociateRouteTable, `"AssociationId":%q`, association)
	call(w, w.ec2.DeleteRouteTable, `"RouteTableId":%q`, table)
	call(w, w.ec2.DeleteSecurityGroup, `"GroupId":%q`, s.group)
	for _, id := range s.subnets {
		call(w, w.ec2.DeleteSubnet, `"SubnetId":%q`, id)
	}
	refused(w, "DependencyViolation", w.ec2.DeleteVpc, `"VpcId":%q`, s.vpc)
	call(w, w.ec2.DetachInternetGateway, `"VpcId":%q,"InternetGatewayId":%q`, s.vpc, s.gateway)
	call(w, w.ec2.DeleteInternetGateway, `"InternetGatewayId":%q`, s.gateway)
	call(w, w.ec2.DeleteVpc, `"VpcId":%q`, s.vpc)
	call(w, w.ec2.DeleteLaunchTemplate, `"LaunchTemplateName":"node"`)
	same(w, mapSlice(w.Remains(), func(line string) string { return strings.Fields(line)[0] }), []string{"instance-profile", "role"})
}

func securityRules(w *fixture) {
	s := w.testNetwork()
	other := *call(w, w.ec2.CreateSecurityGroup, `"VpcId":%q,"GroupName":"other","Description":"d"`, s.vpc).GroupId
	refused(w, "InvalidGroup.Duplicate", w.ec2.CreateSecurityGroup, `"VpcId":%q,"GroupName":"other","Description":"d"`, s.vpc)
	refused(w, "InvalidParameterValue", w.ec2.CreateSecurityGroup, `"VpcId":%q,"GroupName":"x","Description":"it's"`, s.vpc)
	const fromGroup = `"GroupId":%q,"IpPermissions":[{"IpProtocol":"6","FromPort":22,"ToPort":22,"UserIdGroupPairs":[{"GroupId":%q,"Description":"ssh"}]}]`
	call(w, w.ec2.AuthorizeSecurityGroupIngress, fromGroup+",%s", s.group, s.group, tagged("security-group-rule", "ssh"))
	refused(w, "InvalidPermission.Duplicate", w.ec2.AuthorizeSecurityGroupIngress, fromGroup, s.group, s.group)
	call(w, w.ec2.AuthorizeSecurityGroupEgress, fromGroup, s.group, other)
	refused(w, "DependencyViolation", w.ec2.DeleteSecurityGroup, `"GroupId":%q`, other)
	call(w, w.ec2.RevokeSecurityGroupEgress, fromGroup, s.group, other)
	refused(w, "InvalidPermission.NotFound", w.ec2.RevokeSecurityGroupIngress, fromGroup, s.group, other)

	const fromRange = `"GroupId":%q,"IpPermissions":[{"IpProtocol":"-1","IpRanges":[{"CidrIp":"192.0.2.%d/32"}]}]`
	var last string
	for n := range maxRulesPerGroup {
		last = *call(w, w.ec2.AuthorizeSecurityGroupIngress, fromRange, other, n).SecurityGroupRules[0].SecurityGroupRuleId
	}
	refused(w, "RulesPerSecurityGroupLimitExceeded", w.ec2.AuthorizeSecurityGroupIngress, fromRange, other, 99)
	call(w, w.ec2.RevokeSecurityGroupIngress, `"GroupId":%q,"SecurityGroupRuleIds":[%q]`, other, last)
	same(w, len(call(w, w.ec2.DescribeSecurityGroupRules, "%s", filtered("group-id", s.group)).SecurityGroupRules), 2)
	same(w, len(call(w, w.ec2.DescribeSecurityGroups, "%s", filtered("ip-permission.group-id", s.group)).SecurityGroups), 1)

	call(w, w.asg.CreateAutoScalingGroup, "%s", s.pool(1))
	i := w.Instances()[0]
	same(w, fmt.Sprint(w.Ingress(i.ID)), "[{tcp 22 22 [10.0.0.4/32]}]")
	member, stranger := w.PeerAt(i.Address), w.PeerAt(netip.MustParseAddr("192.0.2.1"))
	same(w, []bool{
		w.Admits(i.SecurityGroups, member, 22), w.Admits(i.SecurityGroups, member, 23),
		w.Admits(i.SecurityGroups, stranger, 22), w.Admits([]string{other}, stranger, 22),
	}, []bool{true, false, false, true})
}

func templates(w *fixture) {
	s := w.testNetwork()
	call(w, w.ec2.DescribeInstanceTypes, `"InstanceTypes":["g5.xlarge"]`)
	refused(w, "InvalidInstanceType", w.ec2.DescribeInstanceTypes, `"InstanceTypes":["m0.huge"]`)
	const version = `"LaunchTemplateId":%q,"SourceVersion":"1","LaunchTemplateData":{%q:%q}`
	refused(w, "InvalidUserData.Malformed", w.ec2.CreateLaunchTemplateVersion, version, s.template, "UserData", base64.StdEncoding.EncodeToString(make([]byte, maxUserData+1)))
	for _, bad := range [][3]string{
		{"KeyName", "none", "key pair"}, {"InstanceType", "m0.huge", "instance type"},
		{"ImageId", "ami-00000000", "does not exist"}, {"ImageId", w.PublishImage(Account, "own", "arm64"), "architecture"},
	} {
		call(w, w.ec2.CreateLaunchTemplateVersion, version, s.template, bad[0], bad[1])
		refused(w, "ValidationError "+bad[2], w.asg.CreateAutoScalingGroup, "%s", s.pool(1))
	}
	call(w, w.ec2.CreateLaunchTemplateVersion, version, s.template, "InstanceType", "t3.micro")
	call(w, w.ec2.ModifyLaunchTemplate, `"LaunchTemplateId":%q,"DefaultVersion":"2"`, s.template)
	same(w, *call(w, w.ec2.DescribeLaunchTemplates, `"LaunchTemplateNames":["node"]`).LaunchTemplates[0].LatestVersionNumber, 6)
	data := call(w, w.ec2.DescribeLaunchTemplateVersions, `"LaunchTemplateName":"node","Versions":["$Latest"]`).LaunchTemplateVersions[0].LaunchTemplateData
	same(w, []string{*data.UserData, data.NetworkInterfaces[0].Groups[0]}, []string{"aGk=", s.group})

	call(w, w.asg.CreateAutoScalingGroup, `%s,"Tags":[{"Key":"pool","Value":"a","PropagateAtLaunch":true}]`, s.pool(1))
	i := w.Instances()[0]
	same(w, []any{i.State, i.Type, i.Role, i.Public, i.HopLimit, string(i.UserData), i.Tags["Name"], i.Tags["pool"], i.Tags["aws:ec2launchtemplate:version"]},
		[]any{"pending", "t3.micro", "node", true, 2, "hi", "worker", "a", "6"})
	newVolume := func(zone string) string {
		return *call(w, w.ec2.CreateVolume, `"AvailabilityZone":%q,"Size":10,"VolumeType":"gp3",%s`, zone, tagged("volume", "etcd")).VolumeId
	}
	near, far := newVolume(i.Zone), newVolume(zones[3])
	const attach = `"VolumeId":%q,"InstanceId":%q,"Device":"/dev/sdf"`
	refused(w, "IncorrectState", w.ec2.AttachVolume, attach, near, i.ID)
	time.Sleep(w.opts.Boot)
	refused(w, "InvalidVolume.ZoneMismatch", w.ec2.AttachVolume, attach, far, i.ID)
	call(w, w.ec2.AttachVolume, attach, near, i.ID)
	call(w, w.ec2.DetachVolume, `"VolumeId":%q`, near)
	call(w, w.ec2.AttachVolume, attach, near, i.ID)
	refused(w, "VolumeInUse", w.ec2.DeleteVolume, `"VolumeId":%q`, near)
	call(w, w.ec2.DeleteVolume, `"VolumeId":%q`, far)
	same(w, len(call(w, w.ec2.DescribeVolumes, "%s", filtered("attachment.instance-id", i.ID)).Volumes), 2)
	call(w, w.ec2.ModifyInstanceAttribute, `"InstanceId":%q,"SourceDestCheck":{"Value":false}`, i.ID)
	call(w, w.ec2.DescribeInstanceTopology, `"InstanceIds":[%q]`, i.ID)
	call(w, w.ec2.DescribeNetworkInterfaces, "%s", filtered("attachment.instance-id", i.ID))
	described := call(w, w.ec2.DescribeInstances, `"InstanceIds":[%q]`, i.ID).Reservations[0].Instances[0]
	same(w, *described.PrivateDnsName, "ip-10-0-0-4.eu-west-1.compute.internal")
	w.SetConsole(i.ID, "hi")
	same(w, *call(w, w.ec2.GetConsoleOutput, `"InstanceId":%q`, i.ID).Output, "aGk=")

	call(w, w.ec2.TerminateInstances, `"InstanceIds":[%q]`, i.ID)
	time.Sleep(w.opts.Shutdown)
	same(w, call(w, w.ec2.DescribeInstances, `"InstanceIds":[%q]`, i.ID).Reservations[0].Instances[0].State.Name, "terminated")
	same(w, *call(w, w.ec2.DescribeVolumes, "%s", filtered("status", "available")).Volumes[0].VolumeId, near)
	same(w, mapSlice(w.Instances(), func(i Instance) string { return i.Address.String() }), []string{"10.0.0.5"})
}
