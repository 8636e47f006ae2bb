package ocidouble

import (
	"cmp"
	"maps"
	"net/netip"

	"github.com/oracle/oci-go-sdk/v65/core"
)

var (
	attachedStates = states{"ATTACHING", "ATTACHED", "DETACHING", "DETACHED"}

	instances         = &kind{name: "Instance", path: coreAPI + "/instances", states: runningStates, weakReferences: true}
	configurations    = &kind{name: "InstanceConfiguration", path: coreAPI + "/instanceConfigurations", states: availableStates, weakReferences: true}
	vnics             = &kind{name: "Vnic", states: availableStates}
	vnicAttachments   = &kind{name: "VnicAttachment", path: coreAPI + "/vnicAttachments", states: attachedStates}
	volumes           = &kind{name: "Volume", path: coreAPI + "/volumes", states: availableStates}
	volumeAttachments = &kind{name: "VolumeAttachment", path: coreAPI + "/volumeAttachments", states: attachedStates}
)

// A machine is what an instance or a virtual node has that the API does not show on it.
type machine struct {
	pool, subnet *resource
	address      netip.Addr
	public       *string
	labels       map[string]string
	kubernetes   string
	volumes      []*resource // created with it
}

// Instance is a compute instance or a virtual node.
type Instance struct {
	// State is RUNNING while it runs. Pool is the OCID of its node pool, virtual pool or instance pool.
	ID, State, Zone, Shape, Image, Compartment, Pool string
	Name                                             string
	Address                                          netip.Addr
	// Tags has the defined tags too, as "namespace.key".
	Metadata, Tags map[string]string
	// Labels are its pool's initial labels when it was launched.
	Labels  map[string]string
	Virtual bool
}

// Instances returns all that were ever launched, oldest first.
func (c *Cloud) Instances() (all []Instance) {
	c.read(func() {
		for _, res := range filterSlice(c.resources, func(res *resource) bool { return res.machine != nil }) {
			i := Instance{
				ID: res.id, Name: res.name(), State: runningStates.like(res), Zone: res.text("availabilityDomain"), Shape: res.text("shape"),
				Image: res.text("imageId"), Compartment: res.compartment(), Address: res.machine.address, Virtual: res.kind == virtualNodes,
				Metadata: parse[map[string]string](res.document["metadata"]), Tags: tagsOf(res.document), Labels: maps.Clone(res.machine.labels),
			}
			if res.machine.pool != nil {
				i.Pool = res.machine.pool.id
			}
			all = append(all, i)
		}
	})
	return all
}

// like returns the state among s that corresponds to a resource's.
func (s states) like(res *resource) string {
	k := res.kind
	return map[string]string{k.creating: s.creating, k.ready: s.ready, k.deleting: s.deleting, k.deleted: s.deleted}[res.state]
}

// Crash terminates an instance without a request to its pool.
func (c *Cloud) Crash(id string) { c.change(func() { c.erase(c.byID[id]) }) }

// Stop powers an instance off.
func (c *Cloud) Stop(id string) { c.read(func() { c.byID[id].enter("STOPPED") }) }

func (c *Cloud) serveInstances() {
	c.serve(instances, behaviour{
		update: conforms[core.UpdateInstanceDetails], admit: admitInstanceUpdate, remove: func(r *request, res *resource) {
			r.terminate(res, r.query.Get("preserveDataVolumesCreatedAtLaunch") == "false")
		},
	})
	c.serve(configurations, behaviour{
		create: conforms[core.CreateInstanceConfigurationDetails],
		update: conforms[core.UpdateInstanceConfigurationDetails], created: readyAtOnce,
		remove: func(r *request, res *resource) {
			r.mustBeUnused(res)
			r.erase(res)
			// It has no lifecycle state, so it is no longer listed.
			res.kind = &kind{name: configurations.name, states: configurations.states}
		},
	})
	c.handle("LaunchInstanceConfiguration", "POST "+configurations.path+"/{id}/actions/launch", func(r *request) {
		configuration := r.parentOf(configurations)
		r.input(conforms[core.ComputeInstanceDetails])
		r.made = r.launch(configured(configuration, r.in))
		r.replyWith(r.made)
	})
	c.serve(volumes, behaviour{})
	c.serveConsoles()
	c.serveReads(vnicAttachments)
	c.serveReads(volumeAttachments)
	c.handle("GetVnic", "GET "+coreAPI+"/vnics/{id}", func(r *request) { r.replyWith(r.parentOf(vnics)) })
}

func admitInstanceUpdate(_ *request, res, old *resource) {
	for _, key := range []string{"user_data", "ssh_authorized_keys"} {
		if res.child("metadata").text(key) != old.child("metadata").text(key) {
			invalid("The metadata key %s cannot be changed after launch", key)
		}
	}
}

// configured returns a configuration's instance details with overrides.
func configured(configuration *resource, overrides document) document {
	details := configuration.child("instanceDetails").with(overrides, "launchDetails", "createVnicDetails")
	details.set("instanceConfigurationId", configuration.id)
	return details
}

// checkLaunch checks the details of a compute instance, which by now must be complete.
func (c *Cloud) checkLaunch(details document) {
	c.check(details)
	launch := details.child("launchDetails")
	for _, field := range []string{"compartmentId", "availabilityDomain", "shape", "sourceDetails", "createVnicDetails"} {
		if !launch.has(field) {
			missing("launchDetails." + field)
		}
	}
	c.checkHardware(launch.text("shape"), launch.child("shapeConfig"), launch.child("sourceDetails"))
	if !shapeNamed(launch.text("shape")).offeredIn(launch.text("availabilityDomain")) {
		invalid("The shape %s is unavailable in %s", launch.text("shape"), launch.text("availabilityDomain"))
	}
	if platform := launch.child("platformConfig").text("type"); platform != "" && platform != string(shapeNamed(launch.text("shape")).platform) {
		invalid("The platform configuration %s is not for the shape %s", platform, launch.text("shape"))
	}
	vnic := launch.child("createVnicDetails")
	subnet := c.live(subnets, vnic.text("subnetId"))
	c.mustBeIn(subnet.text("vcnId"), vnic.texts("nsgIds")...)
	if len(vnic.texts("nsgIds")) > 5 {
		invalid("A VNIC is in at most 5 network security groups")
	}
	if vnic.flag("assignPublicIp") && subnet.flag("prohibitPublicIpOnVnic") {
		invalid("The subnet %s prohibits public addresses", subnet.name())
	}
	zone := launch.text("availabilityDomain")
	for _, volume := range details.children("blockVolumes") {
		if cmp.Or(volume.child("createDetails").text("availabilityDomain"), zone) != zone {
			invalid("A volume must be in its instance's availability domain")
		}
	}
}

func (c *Cloud) launch(details document) *resource {
	c.checkLaunch(details)
	launch := details.child("launchDetails")
	vnic := launch.child("createVnicDetails")
	m := &machine{subnet: c.byID[vnic.text("subnetId")]}
	m.address = c.allocate(m.subnet)
	vnic.setDefault("assignPublicIp", !m.subnet.flag("prohibitPublicIpOnVnic"))
	if vnic.flag("assignPublicIp") {
		m.public = new(c.publicAddress())
	}
	delete(launch, "createVnicDetails")
	res := c.add(c.newResource(instances, launch.with(details.only("instanceConfigurationId"))))
	res.machine = m
	res.set("region", Region)
	res.set("imageId", launch.child("sourceDetails").text("imageId"))
	res.setDefault("faultDomain", faultDomains[0])

	placed := res.only("availabilityDomain", "compartmentId")
	primaryVnic := c.addPart(res, vnics, vnic.with(placed).with(documentOf(core.Vnic{
		IsPrimary: new(true), PrivateIp: new(m.address.String()), PublicIp: m.public,
	})))
	attachment := c.addPart(res, vnicAttachments, placed.with(documentOf(core.VnicAttachment{
		InstanceId: &res.id, VnicId: &primaryVnic.id, SubnetId: &m.subnet.id, NicIndex: new(0),
	})))
	for _, block := range details.children("blockVolumes") {
		c.attachVolume(res, placed, block)
	}
	attachment.state = attachedStates.creating
	c.after(c.opts.Boot, func() {
		res.enter(instances.ready)
		attachment.enter(attachedStates.ready)
	})
	return res
}

func (c *Cloud) attachVolume(instance *resource, placed, block document) {
	attachment := block.child("attachDetails").with(placed)
	attachment.set("attachmentType", cmp.Or(attachment.text("type"), "iscsi"))
	attachment.set("instanceId", instance.id)
	attachment.set("volumeId", block.text("volumeId"))
	attachment.set("isVolumeCreatedDuringLaunch", block.has("createDetails"))
	if block.has("createDetails") {
		volume := c.add(c.newResource(volumes, placed.with(block.child("createDetails"))))
		volume.setDefault("sizeInGBs", 1024)
		volume.set("sizeInMBs", 1024*volume.number("sizeInGBs"))
		volume.enter(volumes.ready)
		instance.machine.volumes = append(instance.machine.volumes, volume)
		attachment.set("volumeId", volume.id)
	}
	c.addPart(instance, volumeAttachments, attachment)
}

func (c *Cloud) terminate(res *resource, withVolumes bool) {
	if res.deletionStarted() {
		return
	}
	res.enter(res.kind.deleting)
	c.after(c.opts.Shutdown, func() {
		c.erase(res)
		if withVolumes {
			for _, volume := range res.machine.volumes {
				c.erase(volume)
			}
		}
	})
}
