package ocidouble

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

const maxMetadata = 32000

// check applies the rules that hold wherever in a body a field appears.
func (c *Cloud) check(body document) {
	walk("", encode(body), func(name string, data json.RawMessage) {
		switch {
		case string(data) == "null":
		case name == "freeformTags":
			checkFreeformTags(parse[map[string]string](data))
		case name == "definedTags":
			c.checkDefinedTags(parse[definedTags](data))
		case name == "metadata" || name == "nodeMetadata":
			if len(data) > maxMetadata {
				invalid("Metadata size is %d bytes and cannot be larger than %d bytes", len(data), maxMetadata)
			}
		case data[0] == '"':
			c.checkReference(name, parse[string](data))
		}
	})
}

func (c *Cloud) checkReference(field, text string) {
	switch field {
	case "compartmentId":
		checkCompartment(text)
	case "availabilityDomain":
		if !slices.Contains(zones, text) {
			invalid("The availability domain %q does not exist", text)
		}
	case "faultDomain", "faultDomains":
		if !slices.Contains(faultDomains, text) {
			invalid("The fault domain %q does not exist", text)
		}
	case "imageId":
		c.image(text)
	}
	if k := c.kindNamedBy(field, text); k != nil {
		if res := c.live(k, text); res.deletionStarted() || res.state == k.creating {
			incorrectState(res)
		}
	}
}

// kindNamedBy returns the kind that a field refers to, if it is one that is modelled.
func (c *Cloud) kindNamedBy(field, id string) *kind {
	switch strings.TrimSuffix(field, "s") {
	case "vcnId":
		return vcns
	case "subnetId", "podSubnetId", "primarySubnetId", "targetSubnetId", "serviceLbSubnetId":
		return subnets
	case "nsgId", "podNsgId", "backendNsgId":
		return securityGroups
	case "routeTableId":
		return routeTables
	case "securityListId":
		return securityLists
	case "dhcpOptionsId":
		return dhcpOptions
	case "clusterId":
		return clusters
	case "instanceConfigurationId":
		return configurations
	case "networkEntityId":
		for _, k := range []*kind{internetGateways, natGateways, serviceGateways} {
			if strings.HasPrefix(id, "ocid1."+strings.ToLower(k.name)+".") {
				return k
			}
		}
	}
	return nil
}

func checkCompartment(id string) {
	if id != Tenancy && id != Compartment && id != OtherCompartment {
		notFound()
	}
}

// mustBeUnused refuses while anything but its own parts refers to a resource.
func (c *Cloud) mustBeUnused(res *resource) {
	quoted := encode(res.id)
	for _, other := range c.resources {
		isOwnPart := other == res || other.owner == res
		if isOwnPart || other.isDeleted() || other.kind.weakReferences {
			continue
		}
		for field, data := range other.document {
			if bytes.Contains(data, quoted) && !strings.HasSuffix(field, "Tags") {
				refuse(http.StatusConflict, "Conflict", "The %s %s is in use by the %s %s", res.kind.name, res.name(), other.kind.name, other.name())
			}
		}
	}
}
