package awsdouble

import (
	"fmt"
	"time"
)

type elasticAddress struct {
	entity
	public string
	user   *networkInterface
	// freed is when its gateway was deleted.
	freed time.Time
}

type natGateway struct {
	entity
	subnet  *subnet
	address *elasticAddress
	port    *networkInterface // nil if it failed
	state   string
	failure string
	deleted time.Time
}

// newPublicAddress draws on the range that is set aside for tests, 198.18.0.0/15.
func (c *Cloud) newPublicAddress() string {
	c.publicAddresses++
	return fmt.Sprintf("198.18.%d.%d", c.publicAddresses/250%256, c.publicAddresses%250+1)
}

func allocateAddress(r *request) doc {
	r.in.choice("Domain", "vpc", "vpc")
	r.checkAddressQuota()
	a := r.addresses.add(&elasticAddress{public: r.newPublicAddress()}, r.newTags(), "")
	return doc{"allocationId": a.id, "publicIp": a.public, "domain": "vpc"}
}

func describeAddresses(r *request) doc {
	l := listing{ids: "AllocationId", set: "addressesSet", filters: filters{
		"allocation-id": "allocationId", "public-ip": "publicIp", "network-interface-id": "networkInterfaceId",
	}}
	return describe(r, &r.addresses, l, func(a *elasticAddress) doc {
		view := doc{"allocationId": a.id, "publicIp": a.public, "domain": "vpc", "tagSet": r.tagSet(&a.entity)}
		if a.user == nil {
			return view
		}
		return view.with(doc{"associationId": "eipassoc-" + a.user.serial(), "networkInterfaceId": a.user.id, "privateIpAddress": a.user.address})
	})
}

func releaseAddress(r *request) doc {
	a := r.addresses.get(r.in.need("AllocationId"))
	if a.user != nil {
		refuse("InvalidIPAddress.InUse", "Address %s is in use.", a.public)
	}
	if !r.isVisible(a.freed) {
		refuse("InvalidNetworkInterfaceID.NotFound", "The networkInterface of address %s does not exist", a.public)
	}
	r.addresses.remove(a)
	return done()
}

func (c *Cloud) natView(n *natGateway) doc {
	address := doc{"allocationId": n.address.id}
	if n.port != nil {
		address.with(doc{"networkInterfaceId": n.port.id, "privateIp": n.port.address, "publicIp": n.address.public})
	}
	view := doc{
		"natGatewayId": n.id, "subnetId": n.subnet.id, "vpcId": n.subnet.vpc.id, "state": n.state, "connectivityType": "public",
		"createTime": n.createdAt, "deleteTime": n.deleted, "natGatewayAddressSet": []doc{address}, "tagSet": c.tagSet(&n.entity),
	}
	if n.state == "failed" {
		view.with(doc{"failureCode": n.failure, "failureMessage": natFailures[n.failure]})
	}
	return view
}

var natFailures = map[string]string{
	"Gateway.NotAttached":               "The network has no internet gateway attached",
	"Resource.AlreadyAssociated":        "The Elastic IP address is already associated",
	"InsufficientFreeAddressesInSubnet": "The subnet has no free address",
}

// createNAT accepts a gateway that cannot work, which then fails.
func createNAT(r *request) doc {
	r.in.choice("ConnectivityType", "public", "public")
	c := r.Cloud
	s := r.subnets.get(r.in.need("SubnetId"))
	a := r.addresses.get(r.in.need("AllocationId"))
	n := c.nats.add(&natGateway{subnet: s, address: a, state: "pending"}, r.newTags(), s.id)
	switch {
	case c.gatewayOf(s.vpc) == nil:
		n.failure = "Gateway.NotAttached"
	case a.user != nil:
		n.failure = "Resource.AlreadyAssociated"
	case s.free() == 0:
		n.failure = "InsufficientFreeAddressesInSubnet"
	default:
		n.port = c.addManagedInterface(s, "nat_gateway", "Interface for NAT Gateway "+n.id, nil)
		n.port.public, a.user = a.public, n.port
	}
	c.after(c.opts.Provision, func() {
		switch {
		case n.state != "pending":
		case n.failure == "":
			n.state = "available"
		default:
			n.state = "failed"
			c.nats.markDeleted(n)
		}
	})
	return doc{"natGateway": c.natView(n), "clientToken": opt(r.in.str("ClientToken"))}
}

func describeNATs(r *request) doc {
	return describe(r, &r.nats, listing{"NatGatewayId", "natGatewaySet", 5, 1000, filters{
		"nat-gateway-id": "natGatewayId", "subnet-id": "subnetId", "vpc-id": "vpcId", "state": "state",
	}}, r.natView)
}

func deleteNAT(r *request) doc {
	c, n := r.Cloud, r.nats.get(r.in.need("NatGatewayId"))
	if !n.gone && n.state != "deleting" {
		n.state = "deleting"
		c.after(c.opts.Provision, func() {
			n.state, n.deleted = "deleted", c.now
			c.nats.markDeleted(n)
			if n.port != nil {
				n.port.public = ""
				n.address.user = nil
				n.address.freed = c.now
				c.removeInterfacesLater(n.port)
			}
		})
	}
	return doc{"natGatewayId": n.id}
}
