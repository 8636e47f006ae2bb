package awsdouble

import (
	"regexp"
	"slices"
	"time"
)

type volume struct {
	entity
	volumeSpec
	zone       string
	creating   bool
	attachment *attachment
}

type volumeSpec struct {
	class, key            string
	gib, iops, throughput int
	encrypted             bool
}

type attachment struct {
	instance            *instance
	device, state       string
	since               time.Time
	deleteOnTermination bool
	late                bool // made after the launch, and so reported to Machines
}

var deviceName = regexp.MustCompile(`^/dev/(sd|xvd)[a-z]{1,2}$`)

// volumeSpecOf reads CreateVolume's input or a block device's, which name the size differently.
func volumeSpecOf(in *params, size, class string) volumeSpec {
	v := volumeSpec{
		class: in.choice("VolumeType", class, "gp2", "gp3", "io1", "io2", "st1", "sc1", "standard"),
		gib:   in.number(size, 0, 1, 65536), key: in.str("KmsKeyId"), encrypted: in.flag("Encrypted", false),
	}
	switch {
	case v.key != "" && !v.encrypted:
		refuse("InvalidParameterDependency", "KmsKeyId needs Encrypted")
	case v.class == "gp3":
		v.iops, v.throughput = in.number("Iops", 3000, 3000, 80000), in.number("Throughput", 125, 125, 2000)
	case in.has("Throughput") || in.has("Iops") != oneOf(v.class, "io1", "io2"):
		refuse("InvalidParameterCombination", "Iops and Throughput do not suit the volume type %s", v.class)
	default:
		v.iops = in.number("Iops", 0, 100, 256000)
	}
	return v
}

func (v *volume) state() string {
	switch {
	case v.creating:
		return "creating"
	case v.attachment != nil:
		return "in-use"
	}
	return "available"
}

// attachmentSummary is how an attachment appears within its instance.
func (v *volume) attachmentSummary() doc {
	a := v.attachment
	return doc{"volumeId": v.id, "status": a.state, "attachTime": a.since, "deleteOnTermination": a.deleteOnTermination}
}

func (v *volume) attachmentView() doc {
	return v.attachmentSummary().with(doc{"instanceId": v.attachment.instance.id, "device": v.attachment.device})
}

func (c *Cloud) volumeView(v *volume) doc {
	var attachments []doc
	if v.attachment != nil {
		attachments = []doc{v.attachmentView()}
	}
	return doc{
		"volumeId": v.id, "availabilityZone": v.zone, "status": v.state(), "createTime": v.createdAt, "size": v.gib, "volumeType": v.class,
		"iops": opt(v.iops), "throughput": opt(v.throughput), "encrypted": v.encrypted, "kmsKeyId": opt(v.key),
		"attachmentSet": attachments, "tagSet": c.tagSet(&v.entity),
	}
}

func createVolume(r *request) doc {
	r.in.need("Size")
	v := &volume{volumeSpec: volumeSpecOf(r.in, "Size", "gp2"), zone: checkZone(r.in.need("AvailabilityZone")), creating: true}
	r.requireVolumeKey(v.key)
	r.volumes.add(v, r.newTags(), v.zone)
	r.after(0, func() { v.creating = false })
	return r.volumeView(v)
}

func describeVolumes(r *request) doc {
	return describe(r, &r.volumes, listing{"VolumeId", "volumeSet", 5, 1 << 30, filters{
		"volume-id": "volumeId", "status": "status", "availability-zone": "availabilityZone", "volume-type": "volumeType",
		"attachment.instance-id": "attachmentSet.instanceId", "attachment.device": "attachmentSet.device",
		"attachment.status": "attachmentSet.status", "attachment.delete-on-termination": "attachmentSet.deleteOnTermination",
	}}, r.volumeView)
}

func (v *volume) requireDetached() {
	if v.attachment != nil {
		refuse("VolumeInUse", "%s is already attached to the instance %s", v.id, v.attachment.instance.id)
	}
}

func deleteVolume(r *request) doc {
	v := r.volumes.get(r.in.need("VolumeId"))
	v.requireDetached()
	r.volumes.remove(v)
	return done()
}

func attachVolume(r *request) doc {
	v, i := r.volumes.get(r.in.need("VolumeId")), r.instances.get(r.in.need("InstanceId"))
	device := r.in.matching("Device", deviceName)
	v.requireDetached()
	r.requireVolumeKey(v.key)
	switch {
	case !oneOf(i.state, running, stopped):
		refuse("IncorrectState", "Instance '%s' is not 'running'.", i.id)
	case v.zone != i.subnet.zone:
		refuse("InvalidVolume.ZoneMismatch", "The volume '%s' is not in the same availability zone as instance '%s'", v.id, i.id)
	case slices.ContainsFunc(i.volumes, func(other *volume) bool { return other.attachment.device == device }):
		invalidValue.refuse("Attachment point %s is already in use", device)
	}
	a := &attachment{instance: i, device: device, state: "attaching", since: r.now, late: true}
	v.attachment, i.volumes = a, append(i.volumes, v)
	r.callMachines(i, func(m Machines) { m.Attach(i.id, v.id) }, func() {
		if a.state == "attaching" {
			a.state = "attached"
		}
	})
	return v.attachmentView()
}

func detachVolume(r *request) doc {
	v := r.volumes.get(r.in.need("VolumeId"))
	a := v.attachment
	switch {
	case a == nil:
		refuse("IncorrectState", "Volume '%s' is in the 'available' state.", v.id)
	case r.in.text("InstanceId", a.instance.id) != a.instance.id || r.in.text("Device", a.device) != a.device:
		refuse("InvalidAttachment.NotFound", "The volume '%s' is not attached there", v.id)
	case a.device == a.instance.image.root:
		refuse("IncorrectState", "Unable to detach root volume '%s' from instance '%s'", v.id, a.instance.id)
	case a.state != "detaching":
		r.detach(v)
	}
	return v.attachmentView()
}

func (c *Cloud) detach(v *volume) {
	a := v.attachment
	a.state = "detaching"
	c.callMachines(a.instance, func(m Machines) {
		if a.late {
			m.Detach(a.instance.id, v.id)
		}
	}, func() {
		v.attachment, a.instance.volumes = nil, without(a.instance.volumes, v)
	})
}
