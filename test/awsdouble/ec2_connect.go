package awsdouble

// A connectEndpoint is an Instance Connect Endpoint.
type connectEndpoint struct {
	entity
	port           *networkInterface
	state, failure string
	preserveClient bool
}

const connectEndpointQuota = 5

// SetTunnelHost sets the DNS name of Instance Connect endpoints. It should lead to ServeHTTP.
func (c *Cloud) SetTunnelHost(hostport string) { c.read(func() { c.tunnelHost = hostport }) }

// FailNextConnectEndpoint leaves the next Instance Connect Endpoint create-failed.
func (c *Cloud) FailNextConnectEndpoint(message string) {
	c.read(func() { c.connectEndpointFailure = message })
}

func (c *Cloud) connectEndpointView(e *connectEndpoint) doc {
	s := e.port.subnet
	return doc{
		"instanceConnectEndpointId": e.id, "instanceConnectEndpointArn": e.arn(), "state": e.state, "ownerId": Account,
		"stateMessage": opt(e.failure),
		"dnsName":      c.tunnelHost, "publicDnsNames": doc{"ipv4": doc{"dnsName": c.tunnelHost}},
		"vpcId": s.vpc.id, "subnetId": s.id, "availabilityZone": s.zone, "createdAt": e.createdAt, "preserveClientIp": e.preserveClient,
		"networkInterfaceIdSet": []string{e.port.id}, "securityGroupIdSet": mapSlice(e.port.groups, idOf), "tagSet": c.tagSet(&e.entity),
	}
}

func createConnectEndpoint(r *request) doc {
	r.in.choice("IpAddressType", "ipv4", "ipv4")
	s := r.subnets.get(r.in.need("SubnetId"))
	groups := r.groupsIn(s.vpc, r.in.strs("SecurityGroupId"))
	e := &connectEndpoint{preserveClient: r.in.flag("PreserveClientIp", false)}
	r.require("ec2:CreateNetworkInterface", interfaceKind.aboutToCreate())
	r.requireLinkedRole("ec2-instance-connect.amazonaws.com", "AWSServiceRoleForEc2InstanceConnect")
	if r.connectEndpoints.has(func(other *connectEndpoint) bool { return other.port.subnet.vpc == s.vpc }) {
		refuse("ResourceLimitExceeded", "The VPC %s already has an Instance Connect Endpoint", s.vpc.id)
	}
	if len(r.connectEndpoints.where(func(*connectEndpoint) bool { return true })) >= connectEndpointQuota {
		refuse("ResourceLimitExceeded", "You've reached the quota for the maximum number of Instance Connect Endpoints for this account.")
	}
	s.requireRoom(1)
	r.connectEndpoints.add(e, r.newTags(), s.id)
	e.port = r.addManagedInterface(s, "ec2_instance_connect_endpoint", "EC2 Instance Connect Endpoint "+e.id, groups)
	final := "create-complete"
	if r.connectEndpointFailure != "" {
		final = "create-failed"
		e.failure = r.connectEndpointFailure
		r.connectEndpointFailure = ""
	}
	r.provisionFor(r.provisionTime(slowConnectEndpointDelay), &e.state, "create-in-progress", final)
	return doc{"instanceConnectEndpoint": r.connectEndpointView(e), "clientToken": opt(r.in.str("ClientToken"))}
}

func describeConnectEndpoints(r *request) doc {
	if r.opts.NoInstanceConnect {
		refuse("UnsupportedOperation", "The functionality you requested is not available in this region.")
	}
	return describe(r, &r.connectEndpoints, listing{"InstanceConnectEndpointId", "instanceConnectEndpointSet", 1, 50, filters{
		"instance-connect-endpoint-id": "instanceConnectEndpointId", "state": "state", "subnet-id": "subnetId", "vpc-id": "vpcId",
	}}, r.connectEndpointView)
}

func deleteConnectEndpoint(r *request) doc {
	c, e := r.Cloud, r.connectEndpoints.get(r.in.need("InstanceConnectEndpointId"))
	switch {
	case e.gone:
		e.kind.missing(e.id)
	case !oneOf(e.state, "create-complete", "create-failed"):
		refuse("IncorrectState", "The endpoint %s is in the state %s", e.id, e.state)
	}
	e.state = "delete-in-progress"
	c.after(c.opts.Provision, func() {
		e.state = "delete-complete"
		c.connectEndpoints.markDeleted(e)
		c.removeInterfacesLater(e.port)
	})
	return doc{"instanceConnectEndpoint": c.connectEndpointView(e)}
}
