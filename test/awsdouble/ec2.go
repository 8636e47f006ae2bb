package awsdouble

import "strings"

type ec2State struct {
	entities         map[string]*entity // all that is in the tables, by id
	images           table[*image]
	imagesPublished  int
	vpcs             table[*vpc]
	subnets          table[*subnet]
	gateways         table[*internetGateway]
	nats             table[*natGateway]
	addresses        table[*elasticAddress]
	routeTables      table[*routeTable]
	endpoints        table[*vpcEndpoint]
	connectEndpoints table[*connectEndpoint]
	interfaces       table[*networkInterface]
	securityGroups   table[*securityGroup]
	rules            table[*groupRule]
	templates        table[*launchTemplate]
	volumes          table[*volume]
	instances        table[*instance]
	flowLogs         table[*flowLog]
	reservations     table[*reservation]
	keyPairs         []string
	tunnelHost       string
	publicAddresses  int // how many were given out
}

var (
	imageKind           = kind{"image", "ami", "InvalidAMIID.NotFound"}
	vpcKind             = kind{"vpc", "vpc", "InvalidVpcID.NotFound"}
	subnetKind          = kind{"subnet", "subnet", "InvalidSubnetID.NotFound"}
	gatewayKind         = kind{"internet-gateway", "igw", "InvalidInternetGatewayID.NotFound"}
	natKind             = kind{"natgateway", "nat", "NatGatewayNotFound"}
	addressKind         = kind{"elastic-ip", "eipalloc", "InvalidAllocationID.NotFound"}
	routeTableKind      = kind{"route-table", "rtb", "InvalidRouteTableID.NotFound"}
	endpointKind        = kind{"vpc-endpoint", "vpce", "InvalidVpcEndpointId.NotFound"}
	connectEndpointKind = kind{"instance-connect-endpoint", "eice", "InvalidInstanceConnectEndpointId.NotFound"}
	interfaceKind       = kind{"network-interface", "eni", "InvalidNetworkInterfaceID.NotFound"}
	securityGroupKind   = kind{"security-group", "sg", "InvalidGroup.NotFound"}
	ruleKind            = kind{"security-group-rule", "sgr", "InvalidSecurityGroupRuleId.NotFound"}
	templateKind        = kind{"launch-template", "lt", "InvalidLaunchTemplateId.NotFound"}
	volumeKind          = kind{"volume", "vol", "InvalidVolume.NotFound"}
	instanceKind        = kind{"instance", "i", "InvalidInstanceID.NotFound"}

	allKinds = []kind{
		imageKind, vpcKind, subnetKind, gatewayKind, natKind, addressKind, routeTableKind, endpointKind, connectEndpointKind,
		interfaceKind, securityGroupKind, ruleKind, templateKind, volumeKind, instanceKind, flowLogKind, reservationKind,
	}
)

func (c *Cloud) initEC2() {
	c.entities, c.tunnelHost = map[string]*entity{}, "127.0.0.1:1"
	c.images.init(c, imageKind)
	c.vpcs.init(c, vpcKind)
	c.subnets.init(c, subnetKind)
	c.gateways.init(c, gatewayKind)
	c.nats.init(c, natKind)
	c.addresses.init(c, addressKind)
	c.routeTables.init(c, routeTableKind)
	c.endpoints.init(c, endpointKind)
	c.connectEndpoints.init(c, connectEndpointKind)
	c.interfaces.init(c, interfaceKind)
	c.securityGroups.init(c, securityGroupKind)
	c.rules.init(c, ruleKind)
	c.templates.init(c, templateKind)
	c.volumes.init(c, volumeKind)
	c.instances.init(c, instanceKind)
	c.flowLogs.init(c, flowLogKind)
	c.reservations.init(c, reservationKind)
	c.publishBuiltInImages()
}

func ec2Service() *service {
	const (
		listed   = " Filter MaxResults NextToken"
		tagged   = " TagSpecification"
		token    = " ClientToken"
		template = "LaunchTemplateId LaunchTemplateName"
		routed   = "RouteTableId DestinationCidrBlock GatewayId NatGatewayId"
		rules    = "GroupId IpPermissions IpProtocol FromPort ToPort CidrIp"
	)
	operations := map[string]operation{
		"DescribeAvailabilityZones":        {describeZones, "Filter ZoneName AllAvailabilityZones"},
		"DescribeInstanceTypes":            {describeInstanceTypes, "InstanceType" + listed},
		"DescribeInstanceTypeOfferings":    {describeOfferings, "LocationType" + listed},
		"DescribeImages":                   {describeImages, "ImageId Owner IncludeDeprecated" + listed},
		"CreateVpc":                        {createVPC, "CidrBlock" + tagged},
		"DescribeVpcs":                     {describeVPCs, "VpcId" + listed},
		"DeleteVpc":                        {deleteVPC, "VpcId"},
		"ModifyVpcAttribute":               {modifyVPCAttribute, "VpcId EnableDnsSupport EnableDnsHostnames"},
		"DescribeVpcAttribute":             {describeVPCAttribute, "VpcId Attribute"},
		"CreateSubnet":                     {createSubnet, "VpcId CidrBlock AvailabilityZone" + tagged},
		"DescribeSubnets":                  {describeSubnets, "SubnetId" + listed},
		"ModifySubnetAttribute":            {modifySubnetAttribute, "SubnetId MapPublicIpOnLaunch PrivateDnsHostnameTypeOnLaunch"},
		"DeleteSubnet":                     {deleteSubnet, "SubnetId"},
		"CreateInternetGateway":            {createGateway, tagged},
		"DescribeInternetGateways":         {describeGateways, "InternetGatewayId" + listed},
		"AttachInternetGateway":            {attachGateway, "InternetGatewayId VpcId"},
		"DetachInternetGateway":            {detachGateway, "InternetGatewayId VpcId"},
		"DeleteInternetGateway":            {deleteGateway, "InternetGatewayId"},
		"AllocateAddress":                  {allocateAddress, "Domain" + tagged},
		"DescribeAddresses":                {describeAddresses, "AllocationId Filter"},
		"ReleaseAddress":                   {releaseAddress, "AllocationId"},
		"CreateNatGateway":                 {createNAT, "SubnetId AllocationId ConnectivityType" + tagged + token},
		"DescribeNatGateways":              {describeNATs, "NatGatewayId" + listed},
		"DeleteNatGateway":                 {deleteNAT, "NatGatewayId"},
		"CreateRouteTable":                 {createRouteTable, "VpcId" + tagged + token},
		"DescribeRouteTables":              {describeRouteTables, "RouteTableId" + listed},
		"DeleteRouteTable":                 {deleteRouteTable, "RouteTableId"},
		"AssociateRouteTable":              {associateRouteTable, "RouteTableId SubnetId"},
		"DisassociateRouteTable":           {disassociateRouteTable, "AssociationId"},
		"CreateRoute":                      {createRoute, routed},
		"ReplaceRoute":                     {replaceRoute, routed},
		"DeleteRoute":                      {deleteRoute, "RouteTableId DestinationCidrBlock"},
		"CreateVpcEndpoint":                {createEndpoint, "VpcId ServiceName VpcEndpointType RouteTableId SubnetId SecurityGroupId PrivateDnsEnabled PolicyDocument" + tagged + token},
		"DescribeVpcEndpoints":             {describeEndpoints, "VpcEndpointId" + listed},
		"ModifyVpcEndpoint":                {modifyEndpoint, "VpcEndpointId AddRouteTableId RemoveRouteTableId AddSubnetId RemoveSubnetId AddSecurityGroupId RemoveSecurityGroupId PrivateDnsEnabled PolicyDocument"},
		"DeleteVpcEndpoints":               {deleteEndpoints, "VpcEndpointId"},
		"CreateInstanceConnectEndpoint":    {createConnectEndpoint, "SubnetId SecurityGroupId PreserveClientIp IpAddressType" + tagged + token},
		"DescribeInstanceConnectEndpoints": {describeConnectEndpoints, "InstanceConnectEndpointId" + listed},
		"DeleteInstanceConnectEndpoint":    {deleteConnectEndpoint, "InstanceConnectEndpointId"},
		"DescribeNetworkInterfaces":        {describeInterfaces, "NetworkInterfaceId" + listed},
		"DeleteNetworkInterface":           {deleteInterface, "NetworkInterfaceId"},
		"CreateSecurityGroup":              {createSecurityGroup, "GroupName GroupDescription VpcId" + tagged},
		"DescribeSecurityGroups":           {describeSecurityGroups, "GroupId" + listed},
		"DeleteSecurityGroup":              {deleteSecurityGroup, "GroupId"},
		"AuthorizeSecurityGroupIngress":    {authorizeRules, rules + tagged},
		"AuthorizeSecurityGroupEgress":     {authorizeRules, "GroupId IpPermissions" + tagged},
		"RevokeSecurityGroupIngress":       {revokeRules, rules + " SecurityGroupRuleId"},
		"RevokeSecurityGroupEgress":        {revokeRules, "GroupId IpPermissions SecurityGroupRuleId"},
		"DescribeSecurityGroupRules":       {describeRules, "SecurityGroupRuleId" + listed},
		"CreateLaunchTemplate":             {createTemplate, "LaunchTemplateName LaunchTemplateData VersionDescription" + tagged + token},
		"DescribeLaunchTemplates":          {describeTemplates, template + listed},
		"ModifyLaunchTemplate":             {modifyTemplate, template + " SetDefaultVersion" + token},
		"DeleteLaunchTemplate":             {deleteTemplate, template},
		"CreateLaunchTemplateVersion":      {createTemplateVersion, template + " LaunchTemplateData VersionDescription SourceVersion" + token},
		"DescribeLaunchTemplateVersions":   {describeTemplateVersions, template + " LaunchTemplateVersion MinVersion MaxVersion" + listed},
		"CreateFlowLogs":                   {createFlowLogs, "ResourceId ResourceType TrafficType LogDestinationType LogDestination LogGroupName DeliverLogsPermissionArn LogFormat MaxAggregationInterval" + tagged + token},
		"DescribeFlowLogs":                 {describeFlowLogs, "FlowLogId" + listed},
		"DeleteFlowLogs":                   {deleteFlowLogs, "FlowLogId"},
		"DescribeCapacityReservations":     {describeReservations, "CapacityReservationId" + listed},
		"CreateVolume":                     {createVolume, "AvailabilityZone Size VolumeType Iops Throughput Encrypted KmsKeyId" + tagged + token},
		"DescribeVolumes":                  {describeVolumes, "VolumeId" + listed},
		"DeleteVolume":                     {deleteVolume, "VolumeId"},
		"AttachVolume":                     {attachVolume, "VolumeId InstanceId Device"},
		"DetachVolume":                     {detachVolume, "VolumeId InstanceId Device Force"},
		"DescribeInstances":                {describeInstances, "InstanceId" + listed},
		"DescribeInstanceTopology":         {describeTopology, "InstanceId" + listed},
		"ModifyInstanceAttribute":          {modifyInstanceAttribute, "InstanceId SourceDestCheck"},
		"TerminateInstances":               {terminateInstances, "InstanceId"},
		"GetConsoleOutput":                 {getConsoleOutput, "InstanceId Latest"},
		"CreateTags":                       {createTags, "ResourceId Tag"},
		"DeleteTags":                       {deleteTags, "ResourceId Tag"},
	}
	for action, op := range operations {
		operations[action] = operation{op.run, op.takes + " DryRun"}
	}
	return &service{name: "ec2", version: "2016-11-15", wireProtocol: ec2Protocol(), authorize: authorizeEC2, operations: operations}
}

// creates says what kind of resource an action makes, and so tags.
var creates = map[string]kind{
	"CreateVpc": vpcKind, "CreateSubnet": subnetKind, "CreateInternetGateway": gatewayKind, "AllocateAddress": addressKind,
	"CreateNatGateway": natKind, "CreateRouteTable": routeTableKind, "CreateVpcEndpoint": endpointKind,
	"CreateInstanceConnectEndpoint": connectEndpointKind, "CreateSecurityGroup": securityGroupKind,
	"AuthorizeSecurityGroupIngress": ruleKind, "AuthorizeSecurityGroupEgress": ruleKind,
	"CreateLaunchTemplate": templateKind, "CreateVolume": volumeKind, "CreateFlowLogs": flowLogKind,
}

// authorizeEC2 needs the action to be allowed on everything that it names, and on what it makes. The
// request's tags are in the context of only the latter.
func authorizeEC2(r *request) {
	if strings.HasPrefix(r.action, "Describe") && r.action != "DescribeVpcAttribute" {
		r.requireOn(anything)
	} else {
		for _, e := range r.namedEntities() {
			r.requireOn(e.resource().tagging(tagsOf(r.in.list("Tag"))))
		}
	}
	if made, found := creates[r.action]; found {
		added := r.newTags()
		on := made.aboutToCreate().tagging(added)
		if made != ruleKind || len(added) > 0 {
			r.requireOn(on)
		}
		if len(added) > 0 {
			r.require("ec2:CreateTags", on.with("ec2:CreateAction", r.action))
		}
	}
	if r.in.flag("DryRun", false) {
		code{412, "DryRunOperation"}.refuse("Request would have succeeded, but DryRun flag is set.")
	}
}

func (r *request) namedEntities() (found []*entity) {
	switch {
	case strings.HasSuffix(r.action, "Route"):
		return []*entity{r.entity(r.in.need("RouteTableId"))}
	case r.action == "DisassociateRouteTable":
		s := r.associatedSubnet()
		return []*entity{&s.entity, &s.routeTable.entity}
	case strings.Contains(r.action, "LaunchTemplate") && r.action != "CreateLaunchTemplate":
		return []*entity{&r.namedTemplate().entity}
	case r.action == "DeleteVpcEndpoints": // it reports unknown ids in its answer
		return mapSlice(filterSlice(r.in.strs("VpcEndpointId"), r.endpoints.exists), r.entity)
	}
	for _, name := range r.in.names() {
		if strings.HasSuffix(name, "Id") && !oneOf(name, "KmsKeyId", "SecurityGroupRuleId") {
			found = append(found, mapSlice(r.in.at(name).leaves(), r.entity)...)
		}
	}
	return found
}

// entity returns a resource of any kind.
func (c *Cloud) entity(id string) *entity {
	if e := c.entities[id]; e != nil && c.isVisible(e.createdAt) {
		return e
	}
	k := first(allKinds, func(k kind) bool { return strings.HasPrefix(id, k.prefix+"-") })
	if k == (kind{}) {
		refuse("InvalidID", "The ID '%s' is not valid", id)
	}
	k.missing(id)
	return nil
}
