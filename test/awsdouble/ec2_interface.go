package awsdouble

import (
	"net/netip"
	"strings"
	"time"
)

// A networkInterface is what keeps a subnet and a security group from being deleted.
type networkInterface struct {
	entity
	subnet           *subnet
	address          netip.Addr
	public           string
	use, description string
	groups           []*securityGroup
	inUse, managed   bool
	instance         *instance
}

func (c *Cloud) addInterface(s *subnet, description string, groups []*securityGroup, with tags) *networkInterface {
	made := &networkInterface{subnet: s, address: s.takeAddress(), use: "interface", description: description, groups: groups, inUse: true}
	return c.interfaces.add(made, with, s.id+description)
}

// addManagedInterface makes one that belongs to a service.
func (c *Cloud) addManagedInterface(s *subnet, use, description string, groups []*securityGroup) *networkInterface {
	n := c.addInterface(s, description, groups, nil)
	n.use, n.managed = use, true
	return n
}

func (c *Cloud) removeInterface(n *networkInterface) {
	if c.interfaces.byID[n.id] != nil {
		delete(n.subnet.taken, n.address)
		c.interfaces.remove(n)
	}
}

// removeInterfacesLater removes the interfaces of a deleted resource after a delay.
func (c *Cloud) removeInterfacesLater(interfaces ...*networkInterface) {
	for _, n := range interfaces {
		c.after(c.opts.Provision, func() { c.removeInterface(n) })
	}
}

// AddInterface makes a network interface as something else in the account would, such as a CNI plugin
// or a Lambda function. It is in use for a time, and then either vanishes or stays, available. It
// panics if the subnet or a group does not exist.
func (c *Cloud) AddInterface(
	subnetID string, groups []string, tags map[string]string, description string, inUseFor time.Duration, thenVanishes bool,
) (id string) {
	c.change(func() {
		s, members := c.subnets.byID[subnetID], mapSlice(groups, func(id string) *securityGroup { return c.securityGroups.byID[id] })
		if s == nil || len(without(members, nil)) < len(groups) {
			panic("awsdouble: AddInterface names a subnet or group that does not exist")
		}
		n := c.addInterface(s, description, members, nil)
		n.tags, id = n.tags.plus(tags), n.id
		c.after(inUseFor, func() {
			n.inUse = false
			if thenVanishes {
				c.removeInterface(n)
			}
		})
	})
	return id
}

func (n *networkInterface) mac() string {
	s := n.serial()
	return strings.Join([]string{"02", s[1:3], s[3:5], s[5:7], s[7:9], s[9:11]}, ":")
}

func privateDNSName(host string) string { return host + "." + Region + ".compute.internal" }

func addressHost(address netip.Addr) string {
	return "ip-" + strings.ReplaceAll(address.String(), ".", "-")
}

func groupSet(groups []*securityGroup) []doc {
	return mapSlice(groups, func(g *securityGroup) doc { return doc{"groupId": g.id, "groupName": g.name} })
}

// summary is how an interface appears within its instance.
func (n *networkInterface) summary() doc {
	name := privateDNSName(addressHost(n.address))
	view := doc{
		"networkInterfaceId": n.id, "subnetId": n.subnet.id, "vpcId": n.subnet.vpc.id, "ownerId": Account, "status": "available",
		"interfaceType": n.use, "description": n.description, "macAddress": n.mac(), "groupSet": groupSet(n.groups),
		"privateIpAddress": n.address, "privateDnsName": name,
		"privateIpAddressesSet": []doc{{"primary": true, "privateIpAddress": n.address, "privateDnsName": name}},
	}
	if n.public != "" {
		view["association"] = doc{"publicIp": n.public}
	}
	if n.inUse {
		view.with(doc{"status": "in-use", "attachment": n.attachment()})
	}
	return view
}

func (n *networkInterface) attachment() doc {
	view := doc{"attachmentId": "eni-attach-" + n.serial(), "status": "attached", "networkCardIndex": 0}
	if n.instance != nil {
		return view.with(doc{"deviceIndex": 0, "deleteOnTermination": true})
	}
	return view.with(doc{"deviceIndex": 1, "deleteOnTermination": false})
}

func describeInterfaces(r *request) doc {
	return describe(r, &r.interfaces, listing{"NetworkInterfaceId", "networkInterfaceSet", 5, 1000, filters{
		"network-interface-id": "networkInterfaceId", "vpc-id": "vpcId", "subnet-id": "subnetId", "status": "status",
		"group-id": "groupSet.groupId", "group-name": "groupSet.groupName", "description": "description",
		"interface-type": "interfaceType", "availability-zone": "availabilityZone", "requester-managed": "requesterManaged",
		"private-ip-address": "privateIpAddress", "attachment.instance-id": "attachment.instanceId", "attachment.status": "attachment.status",
	}}, func(n *networkInterface) doc {
		view := n.summary().with(doc{"availabilityZone": n.subnet.zone, "requesterManaged": n.managed, "tagSet": r.tagSet(&n.entity)})
		if n.instance != nil {
			view["attachment"] = n.attachment().with(doc{"instanceId": n.instance.id})
		}
		return view
	})
}

func deleteInterface(r *request) doc {
	n := r.interfaces.get(r.in.need("NetworkInterfaceId"))
	if n.inUse {
		refuse("InvalidNetworkInterface.InUse", "Network interface '%s' is currently in use.", n.id)
	}
	r.removeInterface(n)
	return done()
}

// ensureInterfaces returns one interface for each subnet, keeping those that it can and making the rest.
func (c *Cloud) ensureInterfaces(
	old []*networkInterface, subnets []*subnet, groups []*securityGroup, add func(*subnet) *networkInterface,
) []*networkInterface {
	now := mapSlice(subnets, func(s *subnet) *networkInterface {
		n := first(old, func(n *networkInterface) bool { return n.subnet == s })
		if n == nil {
			n = add(s)
		}
		n.groups = groups
		return n
	})
	c.removeInterfacesLater(without(old, now...)...)
	return now
}

func subnetsOf(interfaces []*networkInterface) []*subnet {
	return mapSlice(interfaces, func(n *networkInterface) *subnet { return n.subnet })
}

func inDistinctZones(subnets []*subnet) bool {
	return len(union(nil, mapSlice(subnets, func(s *subnet) string { return s.zone })...)) == len(subnets)
}
