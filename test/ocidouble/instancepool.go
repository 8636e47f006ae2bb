package ocidouble

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/workrequests"
)

var (
	instancePools   = &kind{name: "InstancePool", path: coreAPI + "/instancePools", states: runningStates}
	clusterNetworks = &kind{name: "ClusterNetwork", path: coreAPI + "/clusterNetworks", states: runningStates}
)

func (c *Cloud) serveInstancePools() {
	c.serve(instancePools, behaviour{
		create: conforms[core.CreateInstancePoolDetails], update: conforms[core.UpdateInstancePoolDetails],
		admit: admitInstancePool, created: startInstancePool, updated: scale,
		remove: func(r *request, pool *resource) {
			if pool.owner != nil {
				conflict("The instance pool %s belongs to a cluster network", pool.name())
			}
			terminatePool(r, pool)
		},
	})
	c.handle("ListWorkRequests", "GET "+coreAPI+"/workRequests", func(r *request) {
		checkCompartment(r.need("compartmentId"))
		replyPage(r, r.failures[r.query.Get("resourceId")])
	})
	c.handle("ListWorkRequestErrors", "GET "+coreAPI+"/workRequests/{id}/errors", func(r *request) {
		r.reply([]workrequests.WorkRequestError{{Code: new("InternalError"), Message: new("Out of host capacity."), Timestamp: r.timestamp()}})
	})
	c.handle("ListInstancePoolInstances", "GET "+instancePools.path+"/{id}/instances", listPoolInstances)
	c.handle("DetachInstancePoolInstance", "POST "+instancePools.path+"/{id}/actions/detachInstance", detachInstance)
	c.serve(clusterNetworks, behaviour{
		create: conforms[core.CreateClusterNetworkDetails], update: conforms[core.UpdateClusterNetworkDetails], admit: admitClusterNetwork,
		created: func(r *request, network *resource) {
			pool := r.add(r.newResource(instancePools, network.children("instancePools")[0]))
			pool.owner = network
			delete(network.document, "instancePools")
			startInstancePool(r, pool)
		},
		updated: func(r *request, network *resource) {
			pool := r.poolOf(network)
			pool.document = network.children("instancePools")[0]
			pool.version++
			delete(network.document, "instancePools")
			scale(r, pool)
		},
		remove: func(r *request, network *resource) { terminatePool(r, r.poolOf(network)) },
	})
}

func (c *Cloud) poolOf(network *resource) *resource {
	return filterSlice(c.all(instancePools), func(pool *resource) bool { return pool.owner == network })[0]
}

// enterPool changes the state of a pool, and of its cluster network.
func enterPool(pool *resource, state string) {
	pool.enter(state)
	if pool.owner != nil {
		pool.owner.enter(state)
	}
}

// placed returns the details of an instance of a pool.
func (c *Cloud) placed(pool *resource, placement document, serial int) document {
	subnet := cmp.Or(placement.child("primaryVnicSubnets").text("subnetId"), placement.text("primarySubnetId"))
	launch := documentOf(core.InstanceConfigurationLaunchInstanceDetails{
		CompartmentId: new(pool.compartment()), AvailabilityDomain: new(placement.text("availabilityDomain")),
		FaultDomain: faultDomainOf(placement.texts("faultDomains"), serial), DisplayName: new(fmt.Sprintf("inst-%05d-%s", serial, pool.name())),
		CreateVnicDetails: &core.InstanceConfigurationCreateVnicDetails{SubnetId: &subnet},
	})
	details := configured(c.live(configurations, pool.text("instanceConfigurationId")), document{"launchDetails": encode(launch)})
	blocks := details.children("blockVolumes")
	for _, block := range blocks {
		if block.has("createDetails") {
			block.set("createDetails", block.child("createDetails").with(placement.only("availabilityDomain")))
		}
	}
	details.set("blockVolumes", blocks)
	return details
}

func admitInstancePool(r *request, pool, _ *resource) {
	placements := pool.children("placementConfigurations")
	checkSize(pool.number("size"), placements)
	var domains []string
	for _, placement := range placements {
		if slices.Contains(domains, placement.text("availabilityDomain")) {
			invalid("An instance pool has one placement for each availability domain")
		}
		r.checkLaunch(r.placed(pool, placement, 0))
		domains = append(domains, placement.text("availabilityDomain"))
	}
	pool.set("availabilityDomains", domains)
}

func startInstancePool(r *request, pool *resource) {
	pool.members = &members{
		size:       pool.number("size"),
		placements: func() []document { return pool.children("placementConfigurations") },
		launch: func(placement document, serial int) *resource {
			details := r.placed(pool, placement, serial)
			if details.child("launchDetails").text("shape") == r.exhausted {
				r.failures[pool.id] = []workrequests.WorkRequestSummary{{
					Id: new(r.newOCID("coreservicesworkrequest", pool.id)), Status: "FAILED", TimeAccepted: r.timestamp(), TimeFinished: r.timestamp(),
				}}
				conflict("Out of host capacity")
			}
			delete(r.failures, pool.id)
			res := r.launch(details)
			if pool.ready() {
				r.untilSteady(pool, "SCALING")
			}
			return res
		},
	}
	r.untilSteady(pool, instancePools.creating)
}

// untilSteady keeps a pool in a state for as long as machines come or go.
func (c *Cloud) untilSteady(pool *resource, state string) {
	enterPool(pool, state)
	c.when(pool.members.steady, func() { enterPool(pool, instancePools.ready) })
}

func scale(r *request, pool *resource) {
	if size := pool.number("size"); size != pool.members.size {
		pool.members.size = size
		r.untilSteady(pool, "SCALING")
	}
}

func terminatePool(r *request, pool *resource) {
	pool.members.size = 0
	enterPool(pool, instancePools.deleting)
	r.when(pool.members.steady, func() { enterPool(pool, instancePools.deleted) })
}

func listPoolInstances(r *request) {
	checkCompartment(r.need("compartmentId"))
	rows := filterSlice(r.find(instancePools, r.httpRequest.PathValue("id")).members.machines, func(res *resource) bool {
		return !res.isDeleted() && res.compartment() == r.query.Get("compartmentId")
	})
	summaries := []document{}
	for _, res := range page(r, rows, func(i int) int { return rows[i].rank }) {
		summary := res.only("id", "availabilityDomain", "compartmentId", "instanceConfigurationId", "region", "timeCreated", "displayName", "faultDomain", "shape")
		summary.set("state", res.state[:1]+strings.ToLower(res.state[1:])) // free text here, such as Running
		summaries = append(summaries, summary)
	}
	r.reply(summaries)
}

func detachInstance(r *request) {
	pool := r.parentOf(instancePools)
	r.input(conforms[core.DetachInstancePoolInstanceDetails])
	res, m := r.member(pool, r.in.text("instanceId")), pool.members
	pool.mustBeReady()
	m.machines, res.machine.pool = filterSlice(m.machines, func(other *resource) bool { return other != res }), nil
	r.in.setDefault("isDecrementSize", true)
	if r.in.flag("isDecrementSize") {
		m.size = max(m.size-1, 0)
		pool.set("size", m.size)
	}
	if r.in.flag("isAutoTerminate") {
		r.terminate(res, false)
	}
	enterPool(pool, "SCALING")
	r.after(r.opts.Provision, func() { r.untilSteady(pool, "SCALING") })
	r.status = http.StatusAccepted
}

// admitClusterNetwork puts the new settings of the network's pool in instancePools.
func admitClusterNetwork(r *request, network, old *resource) {
	given := r.in.children("instancePools")
	if len(given) > 1 || old == nil && len(given) == 0 {
		invalid("A cluster network has one instance pool")
	}
	pool := &resource{document: network.only("compartmentId", "displayName")}
	pool.set("placementConfigurations", []document{network.child("placementConfiguration")})
	id := ""
	if old != nil {
		pool.document, id = r.poolOf(old).with(nil), r.poolOf(old).id
	}
	for _, changes := range given {
		if changes.text("id") != id {
			notFound()
		}
		pool.document = pool.with(changes)
	}
	admitInstancePool(r, pool, nil)
	if name := r.byID[pool.text("instanceConfigurationId")].child("instanceDetails").child("launchDetails").text("shape"); shapeNamed(name).rdmaPorts == 0 {
		invalid("The shape %s does not support cluster networks", name)
	}
	network.set("instancePools", []document{pool.document})
	network.set("timeUpdated", r.timestamp())
}

// Exhaust makes instance pools run out of capacity for one shape. They have work requests only for those failures.
func (c *Cloud) Exhaust(shape string) { c.change(func() { c.exhausted = shape }) }
