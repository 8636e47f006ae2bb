package ocidouble

import (
	"fmt"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/containerengine"
)

var (
	virtualPools = &kind{name: "VirtualNodePool", path: engineAPI + "/virtualNodePools", states: activeStates}
	virtualNodes = &kind{name: "VirtualNode", states: activeStates}
)

func (c *Cloud) serveVirtualPools() {
	c.serve(virtualPools, behaviour{
		create: conforms[containerengine.CreateVirtualNodePoolDetails], update: conforms[containerengine.UpdateVirtualNodePoolDetails],
		admit: admitVirtualPool, remove: deletePool,
		created: func(r *request, pool *resource) {
			pool.members = &members{
				placements: func() []document { return pool.children("placementConfigurations") },
				launch:     func(placement document, serial int) *resource { return r.launchVirtual(pool, placement, serial) },
			}
			r.poolWork(pool, "CREATE", pool.number("size"))
		},
		updated: func(r *request, pool *resource) { r.poolWork(pool, "UPDATE", pool.number("size")) },
	})
	c.handle("ListVirtualNodes", "GET "+virtualPools.path+"/{id}/virtualNodes", func(r *request) {
		r.replyList(r.find(virtualPools, r.httpRequest.PathValue("id")).members.machines)
	})
}

func admitVirtualPool(r *request, pool, _ *resource) {
	cluster, pods := r.clusterOf(pool), pool.child("podConfiguration")
	mustBeEnhanced(cluster, "Virtual nodes")
	if podNetworkOf(cluster) != vcnNative {
		invalid("Virtual nodes need VCN-native pod networking")
	}
	if !strings.HasPrefix(pods.text("shape"), "Pod.") {
		invalid("%q is not a pod shape, such as Pod.Standard.E4.Flex", pods.text("shape"))
	}
	if pool.number("size") < 1 {
		invalid("A virtual node pool has at least one node")
	}
	checkSize(pool.number("size"), pool.children("placementConfigurations"))
	for _, placement := range pool.children("placementConfigurations") {
		r.mustBeIn(cluster.text("vcnId"), placement.text("subnetId"), pods.text("subnetId"))
	}
	pool.set("kubernetesVersion", cluster.text("kubernetesVersion"))
}

func (c *Cloud) launchVirtual(pool *resource, placement document, serial int) *resource {
	m := &machine{subnet: c.byID[placement.text("subnetId")], labels: labelsOf(pool.children("initialVirtualNodeLabels"))}
	m.address = c.allocate(m.subnet)
	node := c.add(c.newResource(virtualNodes, documentOf(containerengine.VirtualNode{
		DisplayName: new(fmt.Sprintf("%s-%d", pool.name(), serial)), VirtualNodePoolId: &pool.id, PrivateIp: new(m.address.String()),
		FaultDomain: faultDomainOf(placement.texts("faultDomain"), serial),
	}).with(placement.only("availabilityDomain", "subnetId")).with(pool.only("compartmentId", "kubernetesVersion", "nsgIds")).
		with(pool.child("virtualNodeTags")).with(pool.child("podConfiguration").only("shape"))))
	node.machine = m
	c.after(c.opts.Boot, func() { node.enter(virtualNodes.ready) })
	return node
}
